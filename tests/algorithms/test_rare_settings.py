"""Settings that exist because mlagents-learn's files ask for them."""

import numpy as np
import pytest
import torch

from tests.toy_envs import HYBRID, Cues, make, play, train
from unity_rl.algorithms.reward_signals.gail import CODE_SIZE, MOST_INFORMATION, Bottleneck
from unity_rl.algorithms.reward_signals.rnd import RND
from unity_rl.experience.decisions import Decisions
from unity_rl.settings.reward_signals import SignalSettings
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec


def test_ppo_learns_with_its_critic_on_the_actors_layers():
    env = Cues({"Cue": (HYBRID, 2)}, delayed=True)
    agent = train(env, make(env, "ppo", 8000, shared_body=True))
    assert [tuple(own.shape) for own in agent.trainers[0].algorithm.critic.parameters()] == [(32, 1), (1, 1)]
    assert play(env, agent) > 0.7


@pytest.mark.parametrize("algo", ["ppo", "sac", "ddpg"])
def test_deterministic_training_takes_the_exported_action(algo):
    env = Cues({"Cue": (HYBRID, 2)})
    agent, step = make(env, algo, deterministic=True), env.reset()
    taken, best = agent.act(step)["Cue"], agent.policy().act(step)["Cue"]
    np.testing.assert_allclose(taken.continuous, best.continuous, atol=1e-5)
    assert taken.discrete.tolist() == best.discrete.tolist()


def test_a_reward_with_its_own_discount_has_that_value_under_the_algorithms():
    class Constant(RND):
        def reward(self, scores, ended, gamma, progress):
            return torch.ones_like(scores)

    torch.manual_seed(0)
    spec = BrainSpec("Same", (SensorSpec("one", (1,)),), ActionSpec(1))
    signal = Constant(spec, SignalSettings(gamma=0.5, strength=1, lr=0.01), np.random.default_rng(0))
    seen = {"vector": torch.ones(1, 4, 1)}
    batch = Decisions(seen, seen, torch.zeros(1, 4))
    for _ in range(300):
        signal.update(batch)
    value = (1 + signal.correction(batch, gamma=0.9)) / (1 - 0.9)
    torch.testing.assert_close(value, torch.full((1, 4), 1 / (1 - 0.5)), atol=0.1, rtol=0)


def test_the_bottlenecks_weight_follows_the_excess_of_information():
    bottleneck = Bottleneck()
    assert bottleneck.information(torch.ones(3, CODE_SIZE)).item() == pytest.approx(CODE_SIZE / 2)
    assert bottleneck.constrain(torch.tensor(0.0)) == 0
    assert bottleneck.constrain(torch.tensor(MOST_INFORMATION + 2)).item() == pytest.approx(2 * 2 * 5e-4)
