"""The bare `unity-rl train`, timed from launch to exit with nothing else running: `python benchmarks/ball.py`."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import unity_rl


def measure(seed, folder):
    began, memory = time.monotonic(), 0
    command = [sys.executable, "-m", "unity_rl", "train", "--seed", str(seed)]
    trainer = psutil.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    while trainer.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            memory = max(memory, sum(p.memory_info().rss for p in [trainer, *trainer.children(recursive=True)]))
        time.sleep(0.2)
    seconds, run = time.monotonic() - began, folder / "models" / "ball"
    assert trainer.returncode == 0 and all(
        (run / name).exists() for name in ("Ball.onnx", "rewards.png", "episode.gif")
    )
    (score,) = unity_rl.evaluate(
        run, episodes=96, seed=seed + 100, settings={"env.in_process": True, "env.num_areas": 96}
    ).brains.values()
    print(
        f"| {seed} | {score.mean:.1f} | {trainer.stdout.read().split()[2]} | {seconds:.0f} | {memory / 1e6:.0f} |",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    print("| Seed | Return, 96 episodes | Steps | Seconds | Peak MB, both processes |\n| --: | --: | --: | --: | --: |")
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as scratch:
            measure(seed, Path(scratch))
