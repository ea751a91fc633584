"""What steering a behaviour achieves: `python -m benchmarks.steering [smooth limits dial fog] [--seeds 12 13 14]`.

Models of the C# scenes are scored in Unity's model runner, on a fresh seed. The body is Gymnasium's, so `eval` scores
it. Each figure is a median over the seeds. Runs are kept in `--folder`, and are not made again. It needs Linux, Mono
and MuJoCo.
"""

import argparse
import json
import re
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

import unity_rl
from benchmarks.shipping import FRESH_SEED, QUIET, recorded_jitter
from tests import csharp
from unity_rl.settings.steering import Limit


class Task(NamedTuple):
    scene: str  # of tests/unity/scenes, or a Gymnasium id
    steps: int
    episodes: int  # to score on, counted over all agents
    behavior: str = ""
    flags: tuple[str, ...] = ()


RACER = Task("racer", 30_000, 40, "Kart")
STYLED_RACER = RACER._replace(flags=("--style", "daring"), steps=2 * RACER.steps)  # as many as both ends get
MARINE = Task("arena", 80_000, 4000, "Marine", ("--scripted-zombies", "--areas", "16"))
BODY = Task("gym:HalfCheetah-v5", 40_000, 8)
FOG = Task("fog", 24_000, 400, "Boat")
LIMITS = {  # the limits, and the sweep of fixed weights that they are compared with
    RACER: (["skid<=3"], [{}, {"skid": 20}, {"skid": 40}]),
    MARINE: (["miss<=0.25", "hit_taken<=0.02"], [{}, {"ammunition": 6, "bitten": 3}]),
}
DIAL_PART, DIAL_WEIGHTS, DIAL_MEASURE = "skid", (20, 0), "skid"
DIAL_VALUES = (0, 25, 50, 75, 100)
FOG_LEARNT = 0.5  # a return about 60% of the way from random play's to the script's


class Bench:
    """Trains and scores each variant once for each seed."""

    def __init__(self, folder, seeds, effort):
        self._folder = folder.absolute() / f"effort-{effort}"
        self._effort = effort
        self.seeds = seeds

    def _env(self, task):
        return task.scene if task.scene.startswith("gym:") else csharp.build(task.scene, self._folder / "players")

    def run(self, task, seed, settings):
        """Return the folder of a finished run."""
        name = re.sub(r"[^\w.]+", "-", f"{task.scene} {task.flags} {settings} {task.steps} {seed}")
        path = self._folder / name
        if not (path / "finished").exists():
            scene = {"env.args": task.flags} if task.behavior else {"env.num_areas": 8}
            named = {"steps": task.steps, "seed": seed, "effort": self._effort, "results_dir": self._folder}
            settings = QUIET | scene | settings
            run = unity_rl.train(env=self._env(task), run_id=name, settings=settings, force=True, quiet=True, **named)
            if run.stopped_because == "interrupted":
                raise KeyboardInterrupt
            (path / "finished").touch()
        return path

    def _play(self, task, run, flags):
        if not task.behavior:
            (score,) = unity_rl.evaluate(run, episodes=task.episodes, seed=FRESH_SEED).brains.values()
            return {"return": score.mean, "jitter": score.continuous_jitter}
        with tempfile.TemporaryDirectory() as demos:
            printed = csharp.output_of(
                *(self._env(task), *task.flags, *flags, "--seed", FRESH_SEED, "--episodes", task.episodes),
                *("--model", run / f"{task.behavior}.onnx", "--demo", demos),
            )
            jitter = recorded_jitter(next(Path(demos).glob(f"{task.behavior}*.demo")))
        lines = re.findall(rf"^{task.behavior}\S*: (?:mean|event) (\S+) (\S+)", printed, re.MULTILINE)
        return {name: float(value) for name, value in lines} | {"jitter": jitter.continuous or jitter.choices or 0.0}

    def figures(self, task, settings=None, flags=()):
        """Print and return the medians of the return, the jitter and each event. `flags` are for scoring alone."""
        by_seed = []
        for seed in self.seeds:
            run = self.run(task, seed, settings or {})
            kept = run / f"figures{''.join(flags)}.json"
            if not kept.exists():
                kept.write_text(json.dumps(self._play(task, run, flags)))
            by_seed.append(json.loads(kept.read_text()))
        names = sorted({name for figures in by_seed for name in figures})
        medians = {name: median(figures.get(name, 0.0) for figures in by_seed) for name in names}
        listed = ", ".join(f"{name} {value:.4g}" for name, value in medians.items())
        print(f"  {task.scene} {settings or 'as it is'} {' '.join(flags)}: {listed}", flush=True)
        return medians


def report(claim, is_met):
    print(f"{'MET' if is_met else 'MISSED'}: {claim}", flush=True)


def smooth(bench, tasks=(RACER, MARINE, BODY)):
    for task in tasks:
        plain, smoothed = bench.figures(task), bench.figures(task, {"agent.smooth": True})
        jitter, score = (smoothed[name] / plain[name] for name in ("jitter", "return"))
        report(
            f"{task.scene} has {jitter:.0%} of the jitter at {score:.0%} of the score", jitter <= 0.25 and score >= 0.9
        )


def _keeps(figures, limits, slack=0.0):
    parsed = map(Limit.parse, limits)
    return all(limit.excess(figures.get(limit.event, 0.0)) <= slack * abs(limit.bound) for limit in parsed)


def limits(bench, tasks=(RACER, MARINE)):
    for task in tasks:
        bounds, sweep = LIMITS[task]
        limited = bench.figures(task, {"agent.limits": bounds})
        report(f"{task.scene} keeps {' and '.join(bounds)} within 20%", _keeps(limited, bounds, slack=0.2))
        fixed = [bench.figures(task, {"agent.reward_weights": weights} if weights else {}) for weights in sweep]
        within = [figures for figures in fixed if _keeps(figures, bounds)]
        share = limited["return"] / max(figures["return"] for figures in within or fixed)
        rivals = "within the limits" if within else "of all, none of which keeps the limits"
        report(f"it scores {share:.0%} of the best fixed weights {rivals}", share >= 0.85)


def dial(bench):
    ranged = {"agent.reward_weights": {DIAL_PART: DIAL_WEIGHTS}}
    turned = [bench.figures(STYLED_RACER, ranged, ("--dial", str(value))) for value in DIAL_VALUES]
    measures = [figures.get(DIAL_MEASURE, 0.0) for figures in turned]
    report(f"{DIAL_MEASURE} rises in order: {measures}", measures == sorted(set(measures)))
    for weight, figures in zip(DIAL_WEIGHTS, (turned[0], turned[-1]), strict=True):
        alone = bench.figures(RACER, {"agent.reward_weights": {DIAL_PART: weight}})
        share = figures["return"] / alone["return"]
        report(f"the end with the weight {weight} scores {share:.0%} of a run for it alone", abs(share - 1) <= 0.15)


def _steps_to_learn(run):
    """Return the step of the first evaluation that reached `FOG_LEARNT`."""
    rows = (line.split(",") for line in (run / "metrics.csv").read_text().splitlines()[1:])
    reached = [int(step) for step, _, _, kind, total, *_ in rows if kind == "eval" and float(total) >= FOG_LEARNT]
    return min(reached, default=float("inf"))


def fog(bench):
    steps, settings = [], {"eval.every": FOG.steps // 15, "eval.episodes": 16}
    for task in (FOG, FOG._replace(flags=("--no-critic",))):
        bench.figures(task, settings)  # with no trainer there is no critic's sensor, so the model loads without it
        steps.append(median(_steps_to_learn(bench.run(task, seed, settings)) for seed in bench.seeds))
    told, untold = steps
    claim = f"fog is learnt in {told:,} steps with the critic's observation, and in {untold:,} without"
    report(claim, told <= min(untold, FOG.steps) / 2)


def main():
    parts = {part.__name__: part for part in (smooth, limits, dial, fog)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[[], *parts], metavar="PART", help="Default: all.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[12, 13, 14])
    parser.add_argument("--effort", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=Path("models/steering"))
    arguments = parser.parse_args()
    bench = Bench(arguments.folder, arguments.seeds, arguments.effort)
    for name in arguments.parts or parts:
        parts[name](bench)


if __name__ == "__main__":
    main()
