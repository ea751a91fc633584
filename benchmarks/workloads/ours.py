"""unity-rl's side of each comparison: `ours.py WORKLOAD ARGUMENTS...`."""

import sys
import tempfile
import time

import numpy as np
import psutil
from timing import milliseconds_each

import unity_rl
from unity_rl.adapters.base import Env
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Actions, BrainStep, Records, Step


def idle(env, step):
    return {name: Actions.zeros(env.brains[name].actions, len(part.decisions)) for name, part in step.brains.items()}


def exchange(build):
    """Milliseconds of CPU, all threads counted. Without gravity no ball falls, so each exchange holds every agent."""
    with unity_rl.open_env(build, parameters={"gravity": 0}) as env:
        steps = [env.reset()]
        return milliseconds_each(lambda: steps.append(env.step(idle(env, steps.pop()))), 3, clock=time.process_time)


def ceiling(build):
    """Decisions a second with no policy and no learning: all that the player and the wire allow."""
    with unity_rl.open_env(build, parameters={"gravity": 0}) as env:
        steps = [env.reset()]
        return (
            steps[0].decision_count * 1000 / milliseconds_each(lambda: steps.append(env.step(idle(env, steps.pop()))))
        )


class Noise(Env):
    """Agents that see noise and never finish. It costs next to nothing, so what is timed is the trainer."""

    def __init__(self, agents, width):
        spec = BrainSpec("Noise", (SensorSpec("noise", (width,)),), ActionSpec(2))
        rng = np.random.default_rng(0)
        records = [
            Records.of(spec, range(agents), [rng.normal(size=(agents, width))], rewards=rng.random(agents))
            for _ in range(7)
        ]
        self.brains, self.description, self.ticks = {"Noise": spec}, "noise", 0
        self._parts = [BrainStep(Records.empty(spec), decisions) for decisions in records]

    def receive(self):
        self.ticks += 1
        return Step({"Noise": self._parts[self.ticks % 7]})

    reset = receive

    def send(self, actions):
        """Ignore the actions."""

    def set_parameters(self, parameters):
        """It has none."""

    def close(self):
        """It holds nothing open."""


def collect(env, agent):
    step = env.receive()
    agent.observe(step, agent.act(step))


def filled(agents, width, algo, rows, **settings):
    env = Noise(agents, width)
    given = {f"agent.{key}": value for key, value in settings.items()}
    agent = unity_rl.make_agent(env, algo, settings=given | {"run.threads": 1})  # as the peers have
    while agent.steps < rows:
        collect(env, agent)
    return env, agent


def time_update(agent, sampling=True):
    algorithm = agent.trainers[0].algorithm
    fixed = algorithm.sample()

    def update():
        algorithm.learner.update(algorithm.sample() if sampling else fixed)

    from unity_rl.hardware import flushing_denormals

    with flushing_denormals():
        return milliseconds_each(update)


def ddpg(layer_norm):
    return time_update(filled(12, 8, "ddpg", 1000, layer_norm=layer_norm)[1])


def maddpg(agents):
    """An actor and a critic for each agent, as deep as the peer's. Like it, we are handed the batch."""
    networks = {"actors": "per_agent", "critics": "per_agent", "actor_layers": [128] * 3}
    networks |= {"critic_input": "central", "batch_size": 128}
    return time_update(filled(int(agents), 24, "maddpg", 1000, **networks)[1], sampling=False)


def decision_cost(agents):
    """Microseconds to act and store, for each decision."""
    env, agent = filled(int(agents), 8, "ddpg", 2000)
    return milliseconds_each(lambda: collect(env, agent)) * 1000 / int(agents)


def update_growth():
    """An update's time at 1M rows over that at 100k. They take turns, since the machine drifts by more than that."""
    agents = [filled(1000, 8, "ddpg", rows, replay_size=rows, warmup_steps=10**7)[1] for rows in (10**5, 10**6)]
    small, large = np.mean([[time_update(agent) for agent in agents] for _ in range(6)], axis=0)
    return large / small


def memory(rows, agents):
    """What filling replay adds to the process, over each row's observation, action, reward and done flag."""
    env, agent = filled(int(agents), 8, "ddpg", 5000, replay_size=int(rows), warmup_steps=10**7)
    before, start = psutil.Process().memory_info().rss, agent.steps
    while agent.steps < int(rows):
        collect(env, agent)
    return (psutil.Process().memory_info().rss - before) / ((agent.steps - start) * (4 * (8 + 2 + 1) + 1))


def run_growth(kind):
    """CPU time for each decision, or the process's memory, at 200,000 steps of a whole run over that at 20,000."""
    marks = []

    class Meter(unity_rl.Callback):
        def on_step(self):
            if self.steps >= 10_000 * (len(marks) + 1):
                marks.append((time.process_time(), psutil.Process().memory_info().rss))

    settings = {"env.in_process": True, "agent.replay_size": 10_000, "agent.update_every": 48, "run.threads": 1}
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"eval.every": 10_000, "gif.final": False}
        unity_rl.train(
            env="forage", steps=220_000, results_dir=folder, settings=settings, callbacks=[Meter()], quiet=True
        )
    seconds, held = np.array(marks).T
    return (seconds[20] - seconds[18]) / (seconds[2] - seconds[0]) if kind == "time" else held[19] / held[1]


def sleeping(players, update_ms):
    """Decisions a second from players that sleep 20 ms a step, with that much learning for each exchange."""
    with unity_rl.open_env("spread", num_envs=int(players), num_areas=4, args=["--sleep-ms", "20"]) as env:
        agent = unity_rl.make_agent(env, "ddpg", settings={"agent.warmup_steps": 0})
        (trainer,), steps = agent.trainers, [env.reset()]

        def turn():
            step = steps.pop()
            actions = agent.act(step)
            env.send(actions)
            until = time.perf_counter() + float(update_ms) / 1000
            agent.observe(step, actions)
            while time.perf_counter() < until and trainer.buffer.transitions:
                trainer.algorithm.learner.update(trainer.algorithm.sample())
            steps.append(env.receive())

        milliseconds_each(turn, 0.5)
        before, began = agent.steps, time.perf_counter()
        milliseconds_each(turn, 3, warmup=0)
        return (agent.steps - before) / (time.perf_counter() - began)


if __name__ == "__main__":
    print(globals()[sys.argv[1]](*sys.argv[2:]))
