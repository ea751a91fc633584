"""Remote players on a real two-node Ray cluster: `python benchmarks/cluster.py [CASE...]`. Linux only.

It makes a network namespace with loopback only, and runs `ray start` twice in it for each case.

ball     trains the default job on two players, and kills the worker node part of the way
tennis   trains envs/TennisScene.yaml on two players, judged as in learning.py
kill     counts the episodes that the players finished and the trainer never got, across a node's death
scaling  collects from 1 and from 16 players that sleep 20 ms a step
cost     measures the trainer's CPU time for each decision, with 20 such players of 12 agents

With --distant, the nodes have a namespace each, a packet takes 2 ms between them, and all players are on the far one.
"""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import learning
import psutil
from distant_cluster import DistantCluster

import unity_rl
from tests import ray_cluster
from tests.ray_cluster import Cluster, eventually, is_running, players

SLEEP_MS, AGENTS = 20, 12
COST_PLAYERS = 20  # about as many as a learner should feed: its batches and its updates follow their number


def idle(env, step):
    return {b: unity_rl.Actions.zeros(env.brains[b].actions, len(own.decisions)) for b, own in step.brains.items()}


def ball(cluster, out, seed):
    metrics, at_kill = out / "ball" / "metrics.csv", {}

    def kill_part_way():
        def rows():
            return metrics.read_text().splitlines()[1:-1] if metrics.exists() else []

        eventually(lambda: rows() and int(rows()[-1].split(",")[0]) > 4000, 600)
        at_kill.update(rows=rows(), lost=len(players(cluster.worker)))
        ray_cluster.kill(cluster.worker)

    threading.Thread(target=kill_part_way, daemon=True).start()
    settings = {"env.ray": cluster.address, "gif.final": False}
    run = unity_rl.train(seed=seed, num_envs=2, run_id="ball", results_dir=out, settings=settings, quiet=True)
    assert at_kill["lost"] == 1 and not players()
    assert metrics.read_text().splitlines()[1 : len(at_kill["rows"]) + 1] == at_kill["rows"]
    alone = {"env.in_process": True, "env.num_areas": 96}
    (score,) = unity_rl.evaluate(run, episodes=96, seed=seed + 100, settings=alone).brains.values()
    killed_at = int(at_kill["rows"][-1].split(",")[0])
    print(f"ball: {score.mean:.1f} after {run.steps:,} steps and {run.seconds:.0f} s; node killed at {killed_at:,}")


def tennis(cluster, out, seed):
    learning.measure(
        "tennis-shared", seed, out, {"env.in_process": False, "env.ray": cluster.address, "env.num_envs": 2}
    )


def kill(cluster, out, seed):
    account, received, killed_at, back = out / "episodes.csv", 0, None, None
    arguments = ["--episode-log", str(account), "--sleep-ms", str(SLEEP_MS)]
    with unity_rl.open_env(seed=seed, ray=cluster.address, num_envs=2, args=arguments) as env:
        step, kept = env.reset(), players(cluster.head)
        while not back or received < back[1] + 200:
            step = env.step(idle(env, step))
            received += sum(len(own.terminals) for own in step.brains.values())
            if received > 200 and not killed_at:
                ray_cluster.kill(cluster.worker)
                killed_at = time.monotonic()
            if step.restarted:
                back = time.monotonic() - killed_at, received
        assert len(kept) == 1 and is_running(kept[0]) and env.pool.restarts == 1
    finished = len(account.read_text().splitlines())
    print(f"kill: {received:,} episodes received of {finished:,} finished; the player was back after {back[0]:.0f} s")


def measure(env, turn, seconds):
    """Decisions a second, and this process's CPU seconds for each."""
    step, decisions = env.reset(), 0
    began, cpu = time.monotonic(), time.process_time()
    while time.monotonic() < began + seconds:
        step = turn(step)
        decisions += step.decision_count
    return decisions / (time.monotonic() - began), (time.process_time() - cpu) / decisions


def sleepers(cluster, count, agents, seed):
    arguments = ["--sleep-ms", str(SLEEP_MS)]
    return unity_rl.open_env(
        seed=seed, ray=cluster.address, num_envs=count, num_areas=agents, args=arguments, timeout_wait=300
    )


def cpu_of_all():
    return sum(sum(times[:2]) for p in psutil.process_iter(["cpu_times"]) if (times := p.info["cpu_times"]))


def scaling(cluster, out, seed):
    rates = {}
    for count in (1, 16):
        with sleepers(cluster, count, 1, seed) as env:
            env.reset()
            before = cpu_of_all()
            rates[count], _ = measure(env, lambda step: env.step(idle(env, step)), 10)
            print(f"scaling: {count} player(s) and the cluster kept {(cpu_of_all() - before) / 10:.2f} cores busy")
    print(f"scaling: {rates[1]:.1f} decisions a second from 1, {rates[16]:.1f} from 16: {rates[16] / rates[1]:.1f}x")


def cost(cluster, out, seed):
    def learn(step):
        actions = agent.act(step)
        env.send(actions)
        agent.observe(step, actions)
        agent.update()
        return env.receive()

    with sleepers(cluster, COST_PLAYERS, AGENTS, seed) as env:
        costs = {"collecting alone": measure(env, lambda step: env.step(idle(env, step)), 5)[1]}
        for algo in ("sac", "ddpg", "ppo"):
            agent, step = unity_rl.make_agent(env, algo, steps=100_000, seed=seed), env.reset()
            while agent.steps < 12_000:  # past the warm-up
                step = learn(step)
            costs[algo] = measure(env, learn, 10)[1]
    for name, seconds in costs.items():
        fed = SLEEP_MS / 1000 / AGENTS / seconds
        print(f"cost, {name}: {seconds * 1e6:.0f} us a decision, {1 / seconds:,.0f} a second, {fed:.1f} such players")


CASES = {case.__name__: case for case in (ball, tennis, kill, scaling, cost)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--distant", action="store_true", help="for the cases tennis, scaling and cost")
    options = parser.parse_args()
    if set(options.cases) - CASES.keys():
        parser.error(f"no such case. Choose from: {', '.join(CASES)}")
    if options.distant and {"ball", "kill"} & set(options.cases):
        parser.error("ball and kill need players on both nodes. Leave out --distant, or name other cases.")
    if ray_cluster.is_isolated() and len(options.cases) == 1:
        with (DistantCluster if options.distant else Cluster)() as cluster, tempfile.TemporaryDirectory() as out:
            CASES[options.cases[0]](cluster, Path(out), options.seed)
        return
    if reason := ray_cluster.why_no_namespace():
        sys.exit(reason)
    for name in options.cases:  # each in its own process, since Ray keeps the first cluster's token for good
        command = [*ray_cluster.UNSHARE, sys.executable, "-u", __file__, name, "--seed", str(options.seed)]
        subprocess.run([*command, *(["--distant"] if options.distant else [])], check=True)


if __name__ == "__main__":
    main()
