"""Sensors that only critics read."""

import numpy as np
import onnx
import pytest

from tests.toy_envs import Toy, make
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step


class Lottery(Toy):
    """Each one-step episode pays what only the critic's sensor shows, in units that need normalising."""

    def __init__(self, members):
        sensors = (SensorSpec("noise", (2,)), SensorSpec("prize", (1,), group="critic"))
        self._spec = BrainSpec("Lottery", sensors, ActionSpec(0, (2,)))
        self.brains, self._rng = {"Lottery": self._spec}, np.random.default_rng(0)
        self._groups = (np.arange(16) // members + 1) * (members > 1)

    def reset(self):
        return Step({"Lottery": BrainStep(Records.empty(self._spec), self._deal())}, restarted=[0])

    def send(self, actions):
        pass

    def receive(self):
        return Step({"Lottery": BrainStep(self._records(self._prizes), self._deal())})

    def _deal(self):
        self._prizes = self._rng.choice([-1.0, 1.0], 16)
        return self._records(0)

    def _records(self, rewards):
        observations = [self._rng.normal(size=(16, 2)), 5000 + 100 * self._prizes[:, None]]
        return Records.of(self._spec, range(16), observations, rewards=rewards, groups=self._groups)


@pytest.mark.parametrize(("algo", "members"), [("sac", 1), ("ddpg", 1), ("ppo", 1), ("masac", 2), ("mappo", 2)])
def test_every_critic_reads_them_and_no_export_does(algo, members):
    env = Lottery(members)
    agent, step, losses = make(env, algo, 3000, normalize_rewards=False), env.reset(), []
    while agent.steps < 3000:
        agent.observe(step, actions := agent.act(step))
        losses += [float(figures["Losses/Value Loss"]) for figures in agent.update().values()]
        step = env.step(actions)
    assert losses[-1] < 0.2  # a blind critic's is 1
    (data,) = agent.export()["Lottery"]
    read = {name for node in onnx.load_from_string(data).graph.node for name in node.input}
    assert read & {"obs_0", "obs_1"} == {"obs_0"}


def test_an_algorithm_without_a_critic_says_that_nothing_reads_them(caplog):
    make(Lottery(1), "dqn", 100)
    assert "Nothing reads the critic-only sensors of Lottery" in caplog.text
