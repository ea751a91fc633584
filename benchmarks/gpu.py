"""Checks and times a GPU: `python benchmarks/gpu.py`. It needs only the package, and runs on any system.

Each kind of update trains briefly on the device, resumes on the CPU and then on the device again, and its export is
played. Then a camera scene and a body are timed on both. The exit status is the number of failures.
"""

import argparse
import sys
import tempfile
import traceback
from statistics import fmean

import torch

import unity_rl
from unity_rl.errors import BadInputError
from unity_rl.hardware import choose_device

CHECKS = [
    *(("ball", algo, {}) for algo in ("ddpg", "td3", "ppo")),
    ("arms", "sac", {}),
    *(("grid", algo, {}) for algo in ("sac", "dqn", "ppo")),
    *(("herd", algo, {}) for algo in ("masac", "maddpg", "matd3", "mappo", "poca")),
    *(("hallway", algo, {"agent.memory": {}}) for algo in ("sac", "dqn", "ppo")),
    ("grid-sparse", "ppo", {"agent.curiosity": {}, "agent.rnd": {}}),
]
CHECK_STEPS = 600
TIMED = {"grid": 60_000, "arms": 60_000}
PLAIN = {"env.in_process": True, "gif.final": False}


def score_of(run):
    return fmean(own.mean for own in unity_rl.evaluate(run, episodes=100, seed=999, settings=PLAIN).brains.values())


def check(scene, algo, settings, device):
    with tempfile.TemporaryDirectory() as folder:
        where = {"run_id": "check", "results_dir": folder, "quiet": True}
        first = settings | PLAIN | {"run.device": device}
        unity_rl.train(env=scene, algo=algo, steps=CHECK_STEPS, settings=first, **where)
        for part, other in enumerate(["cpu", device], 2):
            run = unity_rl.train(steps=part * CHECK_STEPS, resume=True, settings={"run.device": other}, **where)
        assert run.steps >= 3 * CHECK_STEPS
        score_of(run)


def count_failures(device):
    failures = 0
    for scene, algo, settings in CHECKS:
        try:
            check(scene, algo, settings, device)
            verdict = "ok"
        except Exception:
            failures, verdict = failures + 1, f"FAILED\n{traceback.format_exc()}"
        print(f"{' '.join([scene, algo, *settings])}: {verdict}", flush=True)
    return failures


def time_on(device, share):
    for scene, steps in TIMED.items():
        with tempfile.TemporaryDirectory() as folder:
            settings = PLAIN | {"run.device": device}
            run = unity_rl.train(env=scene, steps=int(share * steps), results_dir=folder, settings=settings, quiet=True)
            print(f"{scene} on {device}: {run.steps / run.seconds:,.0f} steps a second, return {score_of(run):.3g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="or mps, or cuda:1")
    parser.add_argument("--share", type=float, default=1, help="of the timed runs' length")
    options = parser.parse_args()
    try:
        choose_device(options.device, [])
    except BadInputError as error:
        sys.exit(str(error))
    name = torch.cuda.get_device_name(options.device) if options.device.startswith("cuda") else options.device
    print(f"torch {torch.__version__} on {name}")
    failed = count_failures(options.device)
    for each in dict.fromkeys(["cpu", options.device]):
        time_on(each, options.share)
    sys.exit(failed)
