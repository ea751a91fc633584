"""Faults at random moments: `python benchmarks/faults.py kills` and `python benchmarks/faults.py soak`."""

import argparse
import contextlib
import csv
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil


def start(results, *arguments):
    command = [sys.executable, "-m", "unity_rl", "train", "--run-id", "run", "--results-dir", str(results), *arguments]
    with (results / "output.txt").open("w") as output:
        return psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)


def wait_until(condition, trainer, results):
    deadline = time.monotonic() + 120
    while not condition():
        assert trainer.poll() is None and time.monotonic() < deadline, (results / "output.txt").read_text()
        time.sleep(0.01)


def newest_checkpoint(results):
    return max((int(path.name) for path in (results / "run/checkpoints").glob("[0-9]*")), default=0)


def kills(results, rounds, seed=0):
    """Saves follow one another almost without pause, so many kills land inside one. Returns how many did."""
    rng, inside_a_save = random.Random(seed), 0
    first = ["--steps", "10000000", "--set", "run.checkpoint_seconds=0.03", "--set", "agent.warmup_steps=100"]
    for number in range(rounds + 1):
        before = newest_checkpoint(results)
        trainer = start(results, *(["--resume"] if number else first))
        try:
            wait_until(lambda before=before: newest_checkpoint(results) > before, trainer, results)
            time.sleep(rng.uniform(0, 0.4))
            players = trainer.children(recursive=True)
        finally:
            trainer.kill()
            trainer.wait()
        assert players
        output = (results / "output.txt").read_text()
        assert "Warning" not in output and ("Resuming" in output) == bool(number), output
        inside_a_save += any((results / "run").rglob("*.partial*"))
        deadline = time.monotonic() + 10
        while any(map(is_alive, players)):
            assert time.monotonic() < deadline, "a player outlived its trainer"
            time.sleep(0.01)
    rows = csv.DictReader((results / "run/metrics.csv").read_text().splitlines()[:-1])
    steps = [int(row["step"]) for row in rows]
    assert steps == sorted(steps), "metrics.csv holds a stretch twice"
    return inside_a_save


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def soak(results, minutes):
    """Two players of `herd`, whose ids churn, with one of them killed every few seconds."""
    settings = {
        "env.max_restarts": 10**6,
        "agent.replay_size": 20_000,
        "agent.update_every": 256,
        "run.checkpoint_seconds": 30,
    }
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    trainer = start(
        results, "--env", "herd", "--num-envs", "2", "--steps", "1e9", *flags, "--env-args", "--sleep-ms", "50"
    )
    rng, began, killed, memory = random.Random(0), time.monotonic(), 0, {}
    try:
        wait_until(lambda: newest_checkpoint(results), trainer, results)
        while (minute := int((time.monotonic() - began) / 60)) < minutes:
            time.sleep(rng.uniform(5, 25))
            assert trainer.poll() is None, (results / "output.txt").read_text()
            if players := [player for watchdog in trainer.children() for player in watchdog.children()]:
                rng.choice(players).kill()
                killed += 1
            memory[minute + 1] = round(trainer.memory_info().rss / 1e6)
    finally:
        trainer.terminate()
    print(f"{killed} players killed; exit status {trainer.wait()}; MB by minute: {memory}")
    print(*(line for line in (results / "output.txt").read_text().splitlines() if line.startswith("Stopped")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["kills", "soak"])
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--minutes", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as results:
        if options.check == "soak":
            soak(Path(results), options.minutes)
        else:
            inside = kills(Path(results), options.rounds)
            print(f"{options.rounds} kills, {inside} of them during a save: each resumed, and no player was left.")


if __name__ == "__main__":
    main()
