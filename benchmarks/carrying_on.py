"""Runs that start from earlier work: `python -m benchmarks.carrying_on [CASE...]`. It needs Linux and Mono.

`roller` also needs --mlagents-learn, and a network namespace for it, as benchmarks/speed.py explains.
"""

import argparse
import csv
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import unity_rl
from tests import csharp
from unity_rl.config.loading import parse_assignments
from unity_rl.scenes import SCENES
from unity_rl.scenes.common.scene import Cast, Outcome, length
from unity_rl.scenes.errands import SENSORS, STRIDE, Errands
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Actions

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "unity-samples"
QUIET = {"run.threads": 1, "gif.final": False}
ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class CarefulErrands(Errands):
    """It gains two observations and an action, a lantern: keeping it as bright as the hour asks pays a little."""

    casts = (Cast(BrainSpec("Errands?team=0", (SENSORS[0], SensorSpec("VectorSensor_size8", (8,))), ActionSpec(3))),)
    gusts = 0.0

    def build(self):
        super().build()
        self.weather = np.zeros((self.arenas, 2))

    def restart(self, arenas):
        super().restart(arenas)
        self.weather[arenas] = self.rng.uniform(-1, 1, (len(arenas), 2))

    def observe(self):
        ((goal, ways),) = super().observe()
        return [[goal, np.concatenate([ways, self.weather[:, None]], 2)]]

    def advance(self, actions):
        before, moves = length(self._way), actions[0].continuous.clip(-1, 1)
        self.ways -= STRIDE * self.gusts * self.weather[:, None]
        blown, lantern = 0.5 * (before - length(self._way)), -0.004 * np.abs(moves[:, 0, 2] - self.weather[:, 0])
        outcome = super().advance([Actions(moves[..., :2], actions[0].discrete)])
        return Outcome([outcome.rewards[0] + (blown + lantern)[:, None]], ended=outcome.ended)


class WindyErrands(CarefulErrands):
    """The weather also blows the walker about, so the old skill itself must change."""

    gusts = 0.3


def evaluations(run):
    rows = csv.DictReader((run.path / "metrics.csv").read_text().splitlines())
    return [(int(row["step"]), float(row["return"])) for row in rows if row["kind"] == "eval"]


def keeps_skill(source, teacher, env, steps, seed, folder, settings):
    (skill,) = unity_rl.evaluate(teacher, env=env, episodes=200, seed=seed + 100).brains.values()
    settings = settings | {"run.initialize_from": source, "eval.every": steps // 15}
    scores = [score for _, score in evaluations(train(env, steps, seed, folder, settings))]
    print(
        f"{Path(source).name} seed {seed}: it scores {skill.mean:.3g}; the least of {len(scores)} evaluations is "
        f"{min(scores) / skill.mean:.0%} of that, and the last {scores[-1] / skill.mean:.0%}",
        flush=True,
    )


def train(env, steps, seed, folder, settings):
    return unity_rl.train(env=env, steps=steps, seed=seed, results_dir=folder, settings=settings, quiet=True)


def ball(options, folder, settings):
    model = SAMPLES / "3DBall.onnx"
    for seed in options.seeds:
        keeps_skill(model, model, "ball", 20_000, seed, folder, settings | {"env.in_process": True})


def roller(options, folder, settings):
    player, file = csharp.build("roller", folder), folder / "roller.yaml"
    text = (SAMPLES / "configs/official-3DBall-ppo.yaml").read_text()
    file.write_text(text.replace("3DBall", "Roller").replace("500000", "100000").replace("12000", "2048"))
    command = [options.mlagents_learn, file, "--env", player, "--results-dir", folder / "results", "--seed", "1"]
    subprocess.run([*ISOLATED, *map(str, command)], check=True, capture_output=True)
    results = folder / "results/ppo"
    for seed, source in zip(options.seeds, [results, results / "Roller/checkpoint.pt", results], strict=False):
        keeps_skill(source, results / "Roller.onnx", player, 20_000, seed, folder, settings | {"eval.episodes": 200})


def changed(options, folder, settings, scene=CarefulErrands):
    SCENES["changed"] = scene
    settings = settings | {"env.in_process": True, "eval.episodes": 240}
    for seed in options.seeds:
        first = train("errands", 60_000, seed, folder, settings)
        wanted = 0.95 * first.scores["Errands?team=0"].mean
        until = settings | {"eval.every": 1000, "run.target_return": wanted}
        runs = [train("changed", 60_000, seed, folder, until | start) for start in ({"run.initialize_from": first}, {})]
        carried, fresh = (f"{run.steps:,} ({run.stopped_because})" for run in runs)
        print(
            f"{scene.__name__} seed {seed}: to {wanted:.3f}, {carried} steps carried on and {fresh} afresh", flush=True
        )


def windy(options, folder, settings):
    changed(options, folder, settings, WindyErrands)


def goals(options, folder, settings):
    for kind in ("hyper", "none"):
        for seed in options.seeds:
            run = train(
                "errands", 60_000, seed, folder, settings | {"agent.goal_conditioning": kind, "env.in_process": True}
            )
            print(f"{kind} seed {seed}: {unity_rl.evaluate(run, episodes=1200, seed=seed + 100).stats}", flush=True)


CASES = {case.__name__: case for case in (ball, roller, changed, windy, goals)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    parser.add_argument("--mlagents-learn", default="peers/mlagents/bin/mlagents-learn")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    for name in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            CASES[name](arguments, Path(scratch), QUIET | parse_assignments(arguments.set))
