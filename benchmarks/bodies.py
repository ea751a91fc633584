"""Hard bodies with no settings but --steps: `python benchmarks/bodies.py [Hopper Ant HalfCheetah]`.

It needs `pip install "gymnasium[mujoco]"`. Ten copies of the environment run in the trainer's process, on one thread.
The score is the exported model's over ten episodes with another seed, and seconds are CPU time.
"""

import argparse
import csv
import tempfile
import time
import warnings

import unity_rl
from unity_rl.config.loading import parse_assignments

SIMBA_V2 = {"Hopper": 3132, "Ant": 5041, "HalfCheetah": 8305}  # published, at 150,000 steps


def measure(body, seed, steps, overrides):
    settings = {"run.threads": 1, "gif.final": False, **overrides}
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        run = unity_rl.train(
            env=f"gym:{body}-v4", steps=steps, seed=seed, num_envs=10, results_dir=folder, settings=settings, quiet=True
        )
        seconds = time.process_time() - began
        rows = [
            row for row in csv.DictReader((run.path / "metrics.csv").read_text().splitlines()) if row["kind"] == "train"
        ]
        (score,) = unity_rl.evaluate(run, episodes=10, seed=seed + 100).brains.values()
    fifths = [
        [float(row["return"]) for row in rows if (int(row["step"]) - 1) * 5 // steps == part] for part in range(5)
    ]
    curve = [round(sum(own) / len(own)) for own in fifths if own]
    share = f" ({score.mean / SIMBA_V2[body]:.0%})" if body in SIMBA_V2 else ""
    print(f"{body} seed {seed} {overrides or ''}: {score.mean:.0f}{share}, {seconds:.0f} s; training by fifths {curve}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bodies", nargs="*", default=list(SIMBA_V2))
    parser.add_argument("--seeds", type=int, nargs="+", default=[31, 32, 33])
    parser.add_argument("--steps", type=int, default=150_000)
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    warnings.simplefilter("ignore", DeprecationWarning)  # the published scores are of v4
    for seed in options.seeds:
        for body in options.bodies:
            measure(body, seed, options.steps, parse_assignments(options.set))
