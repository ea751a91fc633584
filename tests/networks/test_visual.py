"""The default encoder for cameras, and the returns that it learns from."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import unity_rl
from tests.toy_envs import BRANCHES, CONTINUOUS, Cues, make, train
from unity_rl.networks.visual import PooledImageEncoder
from unity_rl.spec import SensorSpec


@pytest.mark.parametrize("shape", [(3, 20, 20), (3, 21, 31), (5, 7, 9)])
def test_a_bright_background_changes_only_the_features_for_the_mean_colour(shape):
    torch.manual_seed(0)
    encoder, dark, channels = PooledImageEncoder(shape), torch.zeros(2, *shape), shape[0]
    dark[0, 0, 1, 1] = dark[1, 0, -3, -3] = 0.3
    background = torch.linspace(0.3, 0.7, channels)[:, None, None]
    before, after = (encoder(frames, None) for frames in (dark, dark + background))
    assert before.shape == (2, encoder.size)
    assert_close(after[:, :-channels], before[:, :-channels], atol=1e-4, rtol=0)
    assert (after[:, -channels:] - before[:, -channels:]).min() > 1
    assert not torch.allclose(after[0], after[1], atol=1e-3), "where a thing is must still show"


def test_large_floats_leave_every_feature_small():
    assert PooledImageEncoder((1, 8, 8))(1000 * torch.rand(4, 1, 8, 8), None).abs().max() < 6


@pytest.mark.parametrize(
    ("sensors", "actions", "expected"),
    [((), BRANCHES, 3), *(((SensorSpec("eye", (1, 4, 4)),), actions, 1) for actions in (BRANCHES, CONTINUOUS))],
)
def test_with_images_returns_are_short_in_short_episodes(sensors, actions, expected):
    env = Cues({"A": (actions, 1)}, sensors=sensors)
    experience = train(env, make(env, None, more={"agent.warmup_steps": 10**5}), 400).trainers[0].experience
    assert experience.buffer.trajectory_length == pytest.approx(1, abs=0.05)
    assert experience.n_step == expected


def test_with_images_returns_are_as_long_as_usual_in_long_episodes():
    with unity_rl.open_env("grid", in_process=True) as env:
        agent = make(env, None, more={"agent.warmup_steps": 10**5})
        step = env.reset()
        for _ in range(100):  # the same step again and again, so that no episode ends
            agent.observe(step, agent.act(step))
            step = type(step)(step.brains)
    experience = agent.trainers[0].experience
    experience.measure_reward_gap()
    assert np.isclose(experience.buffer.trajectory_length, 99) and experience.n_step == 5
