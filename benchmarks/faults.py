"""Faults at random moments: `python benchmarks/faults.py kills` and `python benchmarks/faults.py soak`."""

import argparse
import contextlib
import csv
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import psutil

from unity_rl import cli

SELF_PLAY = ["--env", "soccer", "--self-play", "--set", "agent.self_play={save_steps: 300, team_change: 600}"]
LESSONS = [
    {"name": f"l{n}", "value": 1 + n / 50, "completion_criteria": {"measure": "progress", "threshold": (n + 1) / 10**4}}
    for n in range(40)
]
JOBS = {
    "sac": [],
    "ddpg": ["--algo", "ddpg"],
    "td3": ["--algo", "td3"],
    "ppo": ["--algo", "ppo", "--set", "agent.rollout_size=256"],
    "dqn": ["--env", "grid-vector", "--algo", "dqn"],
    "maddpg": ["--env", "signal", "--algo", "maddpg"],
    "masac": ["--env", "herd"],
    "poca": ["--env", "herd", "--algo", "poca", "--set", "agent.rollout_size=256"],
    "self-play": [*SELF_PLAY, "--algo", "mappo", "--set", "agent.rollout_size=256"],
    "lessons": ["--set", f"curriculum.mass={json.dumps([*LESSONS, {'name': 'last', 'value': 2}])}"],
}


def run_command(arguments, output):
    with output.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.argv = ["unity-rl", *arguments]
    cli.main()


def start(results, *arguments):
    """Where it can, it forks a process that has torch loaded, which saves seconds on each start."""
    (output := results / "output.txt").write_text("")
    context = multiprocessing.get_context("forkserver" if hasattr(os, "fork") else "spawn")
    multiprocessing.set_forkserver_preload(["unity_rl.api.train", "unity_rl.training.session", "unity_rl.cli.commands"])
    command = ["train", "--run-id", "run", "--results-dir", str(results), *arguments]
    trainer = context.Process(target=run_command, args=(command, output))
    trainer.start()
    return trainer


def wait_until(condition, trainer, results):
    deadline = time.monotonic() + 120
    while not condition():
        assert trainer.is_alive() and time.monotonic() < deadline, (results / "output.txt").read_text()
        time.sleep(0.01)


def newest_checkpoint(results):
    return max((int(path.name) for path in (results / "run/checkpoints").glob("[0-9]" * 8)), default=0)


def kills(results, rounds, job=(), seed=0):
    """Saves follow one another almost without pause, so many kills land inside one. Returns how many did."""
    rng, inside_a_save = random.Random(seed), 0
    first = ["--steps", "10000000", "--set", "run.checkpoint_seconds=0.03", *job]
    for number in range(rounds + 1):
        before = newest_checkpoint(results)
        trainer = start(results, *(["--resume"] if number else first))
        try:
            wait_until(lambda before=before: newest_checkpoint(results) > before, trainer, results)
            time.sleep(rng.uniform(0, 0.4))
            players = psutil.Process(trainer.pid).children(recursive=True)
        finally:
            trainer.kill()
            trainer.join()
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
            assert trainer.is_alive(), (results / "output.txt").read_text()
            if players := [
                player for watchdog in psutil.Process(trainer.pid).children() for player in watchdog.children()
            ]:
                rng.choice(players).kill()
                killed += 1
            memory[minute + 1] = round(psutil.Process(trainer.pid).memory_info().rss / 1e6)
    finally:
        trainer.terminate()
        trainer.join()
    print(f"{killed} players killed; exit status {trainer.exitcode}; MB by minute: {memory}")
    print(*(line for line in (results / "output.txt").read_text().splitlines() if line.startswith("Stopped")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["kills", "soak"])
    parser.add_argument("--rounds", type=int, default=50, help="kills of each job")
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=JOBS)
    parser.add_argument("--minutes", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as results:
        if options.check == "soak":
            soak(Path(results), options.minutes)
        for name in options.jobs if options.check == "kills" else ():
            (folder := Path(results) / name).mkdir()
            inside = kills(folder, options.rounds, JOBS[name])
            print(
                f"{name}: {options.rounds} kills, {inside} during a save; each resumed, and no player was left.",
                flush=True,
            )


if __name__ == "__main__":
    main()
