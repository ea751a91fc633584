"""Distributional critics, robust normalisers, effort, and the choice of the default."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import unity_rl
from tests.toy_envs import BRANCHES, CONTINUOUS, HYBRID, Cues, make, play, train
from unity_rl.networks.normaliser import RETURN_UNITS, Normaliser, RewardScale
from unity_rl.runs.folder import RunFolder
from unity_rl.steps import Actions, BrainStep, Step

QUICK = {"env.in_process": True, "gif.final": False, "eval.max_steps": 20}


@pytest.mark.parametrize(
    ("algo", "actions"), [("sac", HYBRID), ("td3", CONTINUOUS), ("maddpg", CONTINUOUS), ("dqn", BRANCHES)]
)
def test_a_distribution_and_residual_layers_learn_a_delayed_reward(algo, actions):
    env, layers = (
        Cues({"A": (actions, 1)}, delayed=True, grouped=algo == "maddpg"),
        {"layers" if algo == "dqn" else "actor_layers": [32, 32]},
    )
    assert play(env, train(env, make(env, algo, 7000, bins=21, residual=True, **layers))) > 0.6


@pytest.mark.parametrize(("at", "agents"), [(0, 1), (0, 32), (5, 32), (400, 1), (50, 32)])
def test_one_huge_observation_hardly_moves_the_normaliser(at, agents):
    normaliser, values = Normaliser(2), np.random.default_rng(0).normal(3, 2, (2000 // agents, agents, 2))
    values[at, 0, 0] = 1e4
    for some in values:
        normaliser.update(some)
    assert_close(normaliser.mean, torch.full((2,), 3.0), atol=0.2, rtol=0)
    assert_close(normaliser.inverse_deviation, torch.full((2,), 0.5), atol=0.05, rtol=0)


def test_a_sensor_that_wakes_up_late_is_followed():
    normaliser, rng = Normaliser(1), np.random.default_rng(0)
    for time in range(400):
        normaliser.update(rng.normal(0, 1000, (32, 1)) * (time >= 40))
    assert 1 / normaliser.inverse_deviation == pytest.approx(1000, rel=0.25)


def test_a_huge_reward_counts_only_once_it_keeps_coming():
    scale = RewardScale()
    scale.update(np.full(1000, 0.1))
    usual = scale.unit
    for _ in range(2):
        scale.update(np.array([0.1, -1e4]))
        assert scale.unit < 1.2 * usual and scale.limit == pytest.approx(1)
    scale.update(np.array([1e4]))
    assert (scale.unit, scale.limit) == (pytest.approx(1e4 / 3), math.inf)


@pytest.mark.parametrize("algo", ["sac", "ppo"])
@pytest.mark.parametrize("glitch", ["observations", "rewards"])
def test_one_glitch_does_not_end_learning(algo, glitch):
    class Glitching(Cues):
        def receive(self):
            step = super().receive()
            if self._exchanges == 20:
                terminals, decisions = step.brains["A"]
                (decisions.observations[0] if glitch == "observations" else terminals.rewards)[0] = 1e6
            return step

    env = Glitching({"A": (CONTINUOUS, 1)})
    assert play(env, train(env, make(env, algo))) > 0.6


def test_the_return_scale_covers_values_beyond_a_time_limit():
    class Steady(Cues):
        def receive(self):
            ((name, (ended, deciding)),) = super().receive().brains.items()
            return Step(
                {name: BrainStep(replace(ended, rewards=0 * ended.rewards + 1, truncated=~ended.truncated), deciding)}
            )

    env = Steady({"A": (CONTINUOUS, 1)})
    (trainer,) = train(env, make(env, "sac", bins=21, gamma=0.99), 400).trainers
    assert trainer.reward_scale.unit * RETURN_UNITS == pytest.approx(100, rel=0.01)


def test_sacs_entropy_stays_near_its_target_where_one_choice_is_plainly_best():
    env = Cues({"A": (BRANCHES, 1)})
    small = {"agent.actor_layers": [16], "agent.critic_layers": [16, 16]}
    agent = train(env, make(env, None, 2500, small | {"agent.discrete_entropy": 0.3}))
    algorithm = agent.trainers[0].algorithm
    entropies = [algorithm.learner.update(algorithm.sample()).get("Policy/Entropy") for algorithm.updates in range(10)]
    # One choice of each branch is masked.
    wanted = float(algorithm.learner.scalars["discrete_entropy"]) * math.log(2 * 3)
    assert fmean(float(entropy) for entropy in entropies if entropy is not None) == pytest.approx(wanted, rel=0.35)


@pytest.mark.parametrize(("algo", "updates"), [("sac", [5, 10, 40]), ("ppo", [8, 12, 24])])
def test_effort_sets_the_updates_for_each_decision(algo, updates):
    env = Cues({"A": (CONTINUOUS, 1)})
    assert [train(env, make(env, algo, effort=e), 416).trainers[0].algorithm.updates for e in (1, 2, 4)] == updates


@pytest.mark.parametrize("algo", ["sac", "dqn"])
def test_correlated_noise_holds_an_exploring_choice(algo):
    def changes(correlation):
        with unity_rl.open_env("hallway", in_process=True) as env:
            agent, step = make(env, algo, warmup_steps=0, update_every=1e9, noise_correlation=correlation), env.reset()
            chosen = []
            for _ in range(8):
                agent.observe(step, actions := agent.act(step))
                chosen += [own.discrete for own in actions.values()]
                step = env.step({brain: Actions.zeros(env.brains[brain].actions, 16) for brain in actions})
        return np.mean(np.diff(chosen, axis=0) != 0)

    assert changes(0.95) < changes(0) / 2


def test_starting_from_a_run_of_ddpg_selects_ddpg(tmp_path):
    first = unity_rl.train(steps=24, results_dir=tmp_path, settings=QUICK | {"agent.algo": "ddpg"})
    second = unity_rl.train(steps=24, results_dir=tmp_path, settings=QUICK | {"run.initialize_from": first})
    assert RunFolder(second.path).config().agent["algo"] == "ddpg"


def test_the_discount_in_use_is_logged():
    env = Cues({"A": (CONTINUOUS, 1)})
    agent, step = train(env, make(env, "sac", gamma=0.97), 400), env.reset()
    for _ in range(2):
        agent.observe(step, actions := agent.act(step))
        step = env.step(actions)
    assert agent.update()["A"]["Policy/Discount"] == 0.97


def test_at_a_higher_effort_each_update_moves_less_unless_told_otherwise():
    with unity_rl.open_env("arms", in_process=True) as env:
        usual, high, told = (
            make(env, None, more=given).trainers[0].plan.settings
            for given in ({}, {"agent.effort": 4}, {"agent.effort": 4, "agent.tau": 0.1})
        )
    assert (high.actor_lr, high.critic_lr) == (usual.actor_lr / 2, usual.critic_lr / 2)
    assert high.tau == pytest.approx(usual.tau / 4, abs=1e-4)
    assert usual.weight_decay == 0 < high.weight_decay and told.tau == 0.1
