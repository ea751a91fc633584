"""What a decision costs in groups of 6 and of 64: `python -m benchmarks.team_size [ALGO...]`. It needs Linux."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

import unity_rl
from tests.toy_envs import train
from tests.unruly import Unruly

AGENTS, STEPS, WARM_UP, MEASURED = 192, 500_000, 2500, 8192


def measure(algo, size):
    """Microseconds for each decision early in a long run, and the peak memory in MB."""
    torch.set_num_threads(1)
    env = Unruly(agents=AGENTS, group_size=size, length=50)
    agent = train(env, unity_rl.make_agent(env, algo, steps=STEPS, seed=1), WARM_UP)
    began, before = time.process_time(), agent.steps
    train(env, agent, WARM_UP + MEASURED)
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    return 1e6 * (time.process_time() - began) / (agent.steps - before), peak


if __name__ == "__main__":
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for algo in sys.argv[1:] or ["masac", "maddpg", "poca"]:
            (small, small_peak), (large, large_peak) = pool.map(measure, [algo] * 2, (6, 64))
            print(f"{algo}: {small:.0f} and {large:.0f} µs; {small_peak:.0f} and {large_peak:.0f} MB")
