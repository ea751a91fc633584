"""Memory, learned rewards and cloning: `python benchmarks/hard_scenes.py [CASE...]`. A name selects all that it begins.

Runs go one at a time, with one thread and the scene in this process. Each has its scene's own length, and default
settings but for its case's. Figures come from its exported ONNX files, played with another seed. Seconds are CPU time.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

import unity_rl
from unity_rl.config.loading import parse_assignments
from unity_rl.evaluation.demos import record_episodes
from unity_rl.scenes import SCENES
from unity_rl.scenes.player.academy import Academy

DEMONSTRATIONS = 10  # episodes of the scripted expert
STATISTICS = {"hallway": "Hallway/Right", "grid-sparse": "Grid/Goal"}  # for other scenes, the return


class Case(NamedTuple):
    env: str
    algo: str
    parts: tuple[str, ...] = ()
    settings: dict | None = None
    episodes: int = 480


ONLY_GAIL = {"agent.extrinsic_strength": 0}
MORE_UPDATES = {"agent.update_every": 8}  # with the default's 4,700 updates, DQN finds the goal and loses it again
CASES = {
    "hallway-plain": Case("hallway", "ppo"),
    "hallway-memory": Case("hallway", "ppo", ("memory",)),
    "sparse-ppo-plain": Case("grid-sparse", "ppo"),
    **{f"sparse-ppo-{part}": Case("grid-sparse", "ppo", (part,)) for part in ("curiosity", "rnd", "gail", "cloning")},
    "sparse-dqn-plain": Case("grid-sparse", "dqn", (), MORE_UPDATES),
    "sparse-dqn-rnd": Case("grid-sparse", "dqn", ("rnd",), MORE_UPDATES),
    "only-gail-sparse": Case("grid-sparse", "ppo", ("gail",), ONLY_GAIL),
    "only-gail-ball": Case("ball", "ppo", ("gail",), ONLY_GAIL | {"run.steps": 60_000}, episodes=24),
}


def record_expert(scene, seed, path):
    academy = Academy(SCENES[scene](DEMONSTRATIONS, np.random.default_rng(seed + 200)))
    (spec,) = academy.brains.values()
    record_episodes(academy, academy.reset(), lambda _: academy.expert_actions(), spec, path, DEMONSTRATIONS)


def measure(name, seed, out, overrides):
    case, run_id = CASES[name], f"{name}-{seed}"
    settings = {
        "run.threads": 1,
        "gif.final": False,
        "env.in_process": True,
        "run.steps": SCENES[case.env].preset["steps"],
    }
    for part in case.parts:
        settings[f"agent.{part}"] = {}
        if part in ("gail", "cloning"):
            record_expert(case.env, seed, out / f"{run_id}.demo")
            settings[f"agent.{part}.demos"] = out / f"{run_id}.demo"
    settings |= (case.settings or {}) | overrides
    began = time.process_time()
    run = unity_rl.train(
        env=case.env, algo=case.algo, seed=seed, run_id=run_id, results_dir=out, settings=settings, quiet=True
    )
    seconds, figures = time.process_time() - began, []
    for final in (False, True):
        result = unity_rl.evaluate(run, episodes=case.episodes, seed=seed + 100, final=final)
        returns = [score.mean for score in result.brains.values()]
        figures.append(result.stats[STATISTICS[case.env]] if case.env in STATISTICS else fmean(returns))
    print(f"{run_id}: best {figures[0]:.3g}, final {figures[1]:.3g}, {run.steps:,} steps, {seconds:.0f} s", flush=True)
    return *figures, run.steps, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[""], help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, help="where to keep the runs; default: a new temporary folder")
    options = parser.parse_args()
    names = [name for name in CASES if name.startswith(tuple(options.cases))]
    if not names:
        parser.error(f"no such case. Choose from: {', '.join(CASES)}")
    out, overrides = options.out or Path(tempfile.mkdtemp(prefix="hard-scenes-")), parse_assignments(options.set)
    results = {name: [measure(name, seed, out, overrides) for seed in options.seeds] for name in names}
    print("\n| Case | Best policy | By seed | Final policy | Steps | Seconds |\n| --- | --: | --- | --: | --: | --: |")
    for name, runs in results.items():
        best, final, steps, seconds = map(fmean, zip(*runs, strict=True))
        each = ", ".join(f"{run[0]:.3g}" for run in runs)
        print(f"| `{name}` | {best:.3g} | {each} | {final:.3g} | {steps:,.0f} | {seconds:.0f} |")
    print(f"\nThe runs are in {out}")


if __name__ == "__main__":
    main()
