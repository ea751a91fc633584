"""`agent.smooth`: which decisions it compares, what it measures, and that it works on the captured path."""

import numpy as np
import pytest
import torch

from tests import toy_envs
from unity_rl.algorithms.steering import smoothing
from unity_rl.errors import BadInputError
from unity_rl.evaluation import jitter
from unity_rl.experience.streaks import find_streaks
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step


class Flicker(toy_envs.Toy):
    """Each agent sees a slow cue, which pays much to follow, and one that flickers, which pays next to nothing."""

    def __init__(self, grouped=False):
        self._spec = BrainSpec("Flicker", (SensorSpec("cues", (2,)),), ActionSpec(2, (2, 2)))
        self.brains, self._ids = {"Flicker": self._spec}, np.arange(16)
        self._groups = (self._ids // 2 + 1) * grouped
        self.clock = 0

    def cues(self):
        time = self.clock + self._ids
        return np.stack([time // 8 % 2, time % 2], 1)

    def _step(self, rewards=0, **more):
        records = Records.of(self._spec, self._ids, [self.cues()], rewards=rewards, groups=self._groups)
        return Step({"Flicker": BrainStep(Records.empty(self._spec), records)}, **more)

    def reset(self):
        return self._step(restarted=[0])

    def send(self, actions):
        chosen, cues = actions["Flicker"], self.cues()
        self._rewards = ((chosen.discrete == cues) - (chosen.continuous - (cues - 0.5)) ** 2) @ [1, 0.02]

    def receive(self):
        self.clock += 1
        return self._step(self._rewards)


def test_a_streak_follows_each_members_own_decisions():
    successors = np.array([1, 2, 3, 4, 5, -1])
    acted = np.array([[1, 1], [1, 0], [1, 1], [1, 0], [1, 1], [1, 0]], bool)  # the second decides half as often
    rows, is_whole = find_streaks(np.repeat([0, 1, 4], 20), successors, acted, np.random.default_rng(0))
    found = {(*streak, *whole) for streak, whole in zip(rows.T.tolist(), is_whole.tolist(), strict=True) if any(whole)}
    assert found == {(0, 1, 2, True, False), (0, 2, 4, False, True), (1, 2, 3, True, False)}


def test_the_objective_measures_the_jitter_that_scores_report():
    continuous = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    streaks = torch.tensor(np.concatenate([continuous[:-2], continuous[1:-1], continuous[2:]]))[None]
    of_continuous = smoothing.continuous_reversals(streaks)
    np.testing.assert_allclose(of_continuous[0], jitter.continuous_reversals(continuous).mean(1), atol=1e-12)


def jitter_and_reward(smooth):
    env = Flicker()
    agent = toy_envs.train(env, toy_envs.make(env, "sac", 6000, smooth=smooth, gamma=0.5))
    policy, step, meter, rewards = agent.policy(), env.reset(), jitter.JitterMeter(env.brains["Flicker"].actions), []
    for _ in range(32):
        actions = policy.act(step)
        meter.add(actions["Flicker"], step.brains["Flicker"].decisions.allowed, 0)
        step = env.step(actions)
        rewards.append(step.brains["Flicker"].decisions.rewards.mean())
    return jitter.Jitter.of([meter.reversals()]), np.mean(rewards)


def test_it_gives_up_what_pays_little_and_jitters_much():
    (plain, plain_reward), (smooth, reward) = jitter_and_reward(False), jitter_and_reward(True)
    assert smooth.continuous < plain.continuous / 4
    assert smooth.choices < plain.choices / 4
    assert reward > 0.9 * plain_reward > 0.7


@pytest.mark.parametrize("algo", ["masac", "td3", "poca"])
def test_it_stays_on_the_captured_path(algo):
    env = Flicker(grouped=algo != "td3")
    agent = toy_envs.train(env, toy_envs.make(env, algo, 400, smooth=True))
    (trainer,) = agent.trainers
    assert any(isinstance(objective, smoothing.Smoothness) for objective in trainer.algorithm.learner.objectives)
    assert trainer.algorithm.updates and trainer.algorithm.learner.run_stages.enabled


@pytest.mark.parametrize(
    ("algo", "more", "message"),
    [("dqn", {}, "agent.smooth does not apply to dqn.*--algo"), ("sac", {"memory": {}}, "memory needs sequences")],
)
def test_it_is_refused_where_it_cannot_work(algo, more, message):
    with pytest.raises(BadInputError, match=message):
        toy_envs.make(Flicker(), algo, smooth=True, **more)
