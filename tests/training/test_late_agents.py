"""Agents that spawn long after the start get what they would have had from the start."""

import dataclasses

import numpy as np
import pytest

from tests.toy_envs import CONTINUOUS, Toy, make, train
from unity_rl.config.loading import load_config
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.saver import Saver
from unity_rl.spec import BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step
from unity_rl.training.trainer_group import Resumption, TrainerGroup


class Crowd(Toy):
    """One agent, and `count` of them from the exchange `at` on."""

    def __init__(self, count, at):
        self.brains = {"A": BrainSpec("A", (SensorSpec("clock", (1,)),), CONTINUOUS)}
        self._count, self._at, self._clock = count, at, 0

    def reset(self):
        return dataclasses.replace(self.receive(), restarted=[0])

    def send(self, actions):
        self._clock += 1

    def receive(self):
        spec, ids = self.brains["A"], np.arange(self._count if self._clock >= self._at else 1)
        return Step({"A": BrainStep(Records.empty(spec), Records.of(spec, ids, [ids + self._clock], rewards=1))})


def trained(at, algo, count, **settings):
    env = Crowd(count, at)
    more = {"agent.algo": algo} | {f"agent.{key}": value for key, value in settings.items()}
    return train(env, make(env, None, steps=40_000, more=more), steps=at + max(3 * count, 1200))


@pytest.mark.parametrize(
    ("algo", "count", "settings"),
    [
        ("ppo", 2500, {"epochs": 1}),
        ("ppo", 40, {"memory": {"sequence_length": 16}, "epochs": 1}),
        ("ddpg", 12, {"replay": "per_agent"}),
        ("ddpg", 600, {"batch_size": 8}),
        ("ddpg", 12, {"update_every": 100}),
    ],
)
def test_latecomers_get_the_update_ratio_and_storage_of_founders(algo, count, settings):
    early, late = (trained(at, algo, count, **settings).trainers[0] for at in (0, 150))
    assert late.algorithm.settings == early.algorithm.settings
    assert (late.buffer.buffer_size, len(late.buffer.written)) == (
        early.buffer.buffer_size,
        len(early.buffer.written),
    )
    assert late.algorithm.updates > 0


def test_replay_that_grew_between_checkpoints_resumes_whole(tmp_path):
    env, folder = Crowd(3, 50), RunFolder(tmp_path)
    agent, saver = make(env, "ddpg", replay="per_agent"), Saver(folder, None)
    for steps in (20, 200):
        train(env, agent, steps).checkpoint(saver)
    kept, resumption = (
        agent.trainers[0].buffer,
        Resumption(checkpoints.Checkpoint(checkpoints.numbered(folder)[0]), load_config()),
    )
    loaded = TrainerGroup(env.brains, agent.config, [env.reset()], resumption).trainers[0].buffer
    assert len(kept.written) == 3
    assert np.array_equal(loaded.next, kept.next)
    assert np.array_equal(loaded.columns["0.vector"], kept.columns["0.vector"])
