"""unity-rl beside its peers: `python benchmarks/speed.py --peers FOLDER [CASE...]`, with nothing else running.

FOLDER holds an environment for each peer (mlagents, sb3, agilerl); docs/performance.md says how to make them. A peer
that is missing is left out. mlagents-learn listens on every interface, so all runs in a network namespace (Linux).
"""

import argparse
import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import psutil

from unity_rl.scenes.player.launcher import write_launcher

WORKLOADS = Path(__file__).resolve().parent / "workloads"
OFFICIAL = Path(__file__).resolve().parents[2] / "shared/unity-samples/configs"
TRAIN = [sys.executable, "-m", "unity_rl", "train"]
SEEDS = (1, 2, 3)
RATE_DECISIONS = 36_500  # three of PPO's rollouts, with their updates
LONGEST_RUN = 600


def episodes(log):
    """(seconds since the handshake, decisions, return), from the player's own log."""
    return [tuple(map(float, line.split(","))) for line in log.read_text().split("\n")[:-1]] if log.exists() else []


def solved_at(rows):
    ends = (end for end in range(20, len(rows) + 1) if fmean(row[2] for row in rows[end - 20 : end]) >= 90)
    return next((rows[end - 1][0] for end in ends), math.inf)


def is_solved(rows):
    return solved_at(rows) < math.inf


def rate(rows):
    return next((decisions / seconds for seconds, decisions, _ in rows if decisions >= RATE_DECISIONS), None)


def train_on_ball(command, seed, is_enough, limit=LONGEST_RUN):
    """The player's log of a run that is stopped once the log shows enough."""
    with tempfile.TemporaryDirectory() as scratch:
        log, output = Path(scratch, "episodes.csv"), Path(scratch, "output.txt")
        build = write_launcher("ball", Path(scratch, "ball"), ["--behavior-name", "3DBall", "--episode-log", str(log)])
        command = [*map(str, command), "--env", str(build), "--seed", str(seed)]
        with output.open("w") as file:
            trainer = psutil.Popen(command, cwd=scratch, stdout=file, stderr=file)
        try:
            while not is_enough(rows := episodes(log)) and (not rows or rows[-1][0] < limit):
                if trainer.poll() is not None:
                    assert trainer.returncode == 0, output.read_text()
                    break
                time.sleep(1)
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in [trainer, *trainer.children(recursive=True)]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            trainer.wait()
        return rows


def number(python, workload, *arguments):
    if python is None:
        return None
    done = subprocess.run([python, WORKLOADS / workload, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return next(float(line) for line in reversed(done.stdout.splitlines()) if line[:1].isdigit())


def ours(*arguments):
    return number(sys.executable, "ours.py", *arguments)


def report(work, pairs, more_is_better=False):
    """`pairs` holds (ours, the other) for each repeat."""
    mine, theirs = zip(*pairs, strict=True)
    cells = [f"{median(own):.4g} ({', '.join(f'{v:.4g}' for v in own)})" for own in (mine, theirs) if None not in own]
    ratio = "" if None in theirs else f"{(median(mine) / median(theirs)) ** (1 if more_is_better else -1):.2f}x"
    print(f"| {work} | {cells[0]} | {''.join(cells[1:])} | {ratio} |", flush=True)


def rates(peers):
    """We and the peer take turns, seed by seed, since a shared machine's speed drifts."""
    learn = peers["mlagents"] and peers["mlagents"].with_name("mlagents-learn")
    for algo in ("ppo", "sac"):
        file, pairs = peers["configs"] / f"official-3DBall-{algo}.yaml", []
        for seed in SEEDS:
            # Evaluation makes decisions without learning from them, which would flatter our rate.
            our_rate = rate(train_on_ball([*TRAIN, file, "--set", "eval.every=1e9"], seed, rate))
            pairs.append((our_rate, learn and rate(train_on_ball([learn, file], seed, rate))))
        report(f"Decisions a second, {algo}", pairs, more_is_better=True)


def solving(peers):
    """Our defaults against the better of mlagents-learn's two files."""
    mine, best = [solved_at(train_on_ball(TRAIN, seed, is_solved)) for seed in SEEDS], [None] * len(SEEDS)
    limit = LONGEST_RUN
    for algo in ("ppo", "sac") if peers["mlagents"] else ():
        command = [peers["mlagents"].with_name("mlagents-learn"), peers["configs"] / f"official-3DBall-{algo}.yaml"]
        theirs = [solved_at(train_on_ball(command, seed, is_solved, limit)) for seed in SEEDS]
        print(f"mlagents-learn, {algo}: solved at {theirs} s; a run ends after {limit:.0f} s", flush=True)
        if median(theirs) < limit:
            best, limit = theirs, median(theirs)
    report("Seconds until 20 episodes average 90", list(zip(mine, best, strict=True)))


def ceiling(_):
    with tempfile.TemporaryDirectory() as scratch:
        build = write_launcher("ball", Path(scratch, "ball"))
        report("Decisions a second, idle actions", [(ours("ceiling", build), None) for _ in SEEDS])


def exchange(peers):
    for agents in (12, 512):
        with tempfile.TemporaryDirectory() as scratch:
            build = write_launcher("ball", Path(scratch, "ball"), ["--arenas", str(agents)])
            pairs = [(ours("exchange", build), number(peers["mlagents"], "stock_client.py", build)) for _ in SEEDS]
        report(f"CPU ms for an exchange, {agents} agents", pairs)


def ddpg(peers):
    rows = [(ours("ddpg", False), ours("ddpg", True), number(peers["sb3"], "sb3_ddpg.py")) for _ in SEEDS]
    report("DDPG update, ms, the same networks", [(plain, peer) for plain, _, peer in rows])
    report("DDPG update, ms, ours with layer norm", [(normed, peer) for _, normed, peer in rows])


def maddpg(peers):
    for agents in (2, 8):
        pairs = [(ours("maddpg", agents), number(peers["agilerl"], "agilerl_maddpg.py", agents)) for _ in SEEDS]
        report(f"MADDPG update, ms, {agents} agents", pairs)


def start(_):
    def seconds():
        began = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("unity-rl"), "--help"], capture_output=True, check=True)
        return time.perf_counter() - began

    report("Seconds for --help", [(seconds(), None) for _ in SEEDS])


def players(_):
    rows = [(ours("sleeping", 8, 0), ours("sleeping", 1, 20), ours("sleeping", 1, 0)) for _ in SEEDS]
    report("Decisions a second, 8 players against 1", [(eight, one) for eight, _, one in rows], True)
    report("Decisions a second, 20 ms of learning against none", [(busy, one) for _, busy, one in rows], True)


def growth(_):
    report(
        "Microseconds a decision, 1,000 agents against 100",
        [(ours("decision_cost", 1000), ours("decision_cost", 100)) for _ in SEEDS],
    )
    report("An update's time, 1M rows over 100k", [(ours("update_growth"), None) for _ in SEEDS])
    # With fewer rows, the allocator's own swings of a few megabytes would swamp the result.
    for rows, agents in ((10**6, 100), (10**6, 1000), (10**7, 1000)):
        memories = [(ours("memory", rows, agents), None) for _ in SEEDS]
        report(f"Memory over the raw arrays, {rows:,} rows, {agents} agents", memories)
    for kind in ("time", "memory"):
        report(f"A decision's {kind}, ten times further into a run", [(ours("run_growth", kind), None) for _ in SEEDS])


CASES = {case.__name__: case for case in (solving, rates, ceiling, exchange, ddpg, maddpg, start, players, growth)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--peers", type=Path, default=Path("peers"))
    parser.add_argument("--configs", type=Path, default=OFFICIAL, help="holds official-3DBall-{ppo,sac}.yaml")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(unknown)}")
    pythons = {name: options.peers.absolute() / name / "bin/python" for name in ("mlagents", "sb3", "agilerl")}
    peers = {name: python if python.exists() else None for name, python in pythons.items()}
    if peers["mlagents"] and "LOOPBACK_ONLY" not in os.environ:
        isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", isolated, os.environ | {"LOOPBACK_ONLY": "1"})
    print("| Work | unity-rl: median (each) | Against | Advantage |\n| --- | --- | --- | --: |")
    for name in options.cases:
        CASES[name](peers | {"configs": options.configs.absolute()})


if __name__ == "__main__":
    main()
