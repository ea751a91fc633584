"""A team counts and rehearses each member's rare rewards, and its critic does not learn the first ones by heart."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.toy_envs import CONTINUOUS, Cues, make, train

MEMBERS, REWARDS = 4, 20


def team(algo="masac", **given):
    """Return the trainer of a team of four that has filled its replay, and has not learnt."""
    env = Cues({"A": (CONTINUOUS, MEMBERS)}, grouped=True)
    settings = {"algo": algo, "warmup_steps": 10**5} | given
    agent = make(env, None, 10**5, {f"agent.{key}": value for key, value in settings.items()})
    return train(env, agent, 8000).trainers[0]


def batch_after_paying(trainer, rewards, together=False):
    """Leave that many rewards in replay, each for one member or for all, and draw a batch."""
    buffer = trainer.buffer
    paid_rows = np.random.default_rng(0).choice(buffer.next[buffer.next >= 0], rewards, replace=False)
    buffer.columns["reward"][:] = 0
    buffer.columns["reward"][paid_rows, slice(None) if together else np.arange(rewards) % MEMBERS] = 1
    for _ in range(30):  # the count is smoothed
        batch = trainer.algorithm.sample()
    return batch


@pytest.mark.parametrize("together", [False, True])
def test_a_reward_counts_once_whether_it_pays_one_member_or_all(together):
    trainer = team()
    batch_after_paying(trainer, REWARDS, together)
    assert trainer.experience.rewards_met == pytest.approx(REWARDS, rel=0.2)


def test_more_rows_are_rehearsed_where_each_shows_only_one_members_reward():
    apart, together = team(), team()
    batch_after_paying(apart, REWARDS)
    batch_after_paying(together, REWARDS, together=True)
    assert apart.experience.rehearsal.share > 3 * together.experience.rehearsal.share > 0


@pytest.mark.parametrize(("algo", "given"), [("masac", {}), ("maddpg", {}), ("masac", {"memory": {}})])
def test_while_rewards_are_few_most_critics_do_not_see_their_teammates(algo, given):
    trainer = team(algo, **given)
    batch = batch_after_paying(trainer, REWARDS)
    assert batch.now.sees_teammates is batch.then.sees_teammates
    assert 0.1 < batch.now.sees_teammates.mean() < 0.6
    assert all(np.isfinite(float(loss)) for loss in trainer.algorithm.learner.update(batch).values())


@pytest.mark.parametrize(
    ("rewards", "given"),
    [(1000, {}), (REWARDS, {"rehearsal": 0}), (REWARDS, {"critic_input": "central"})],
    ids=["many rewards", "no rehearsal", "the paper's critic"],
)
def test_otherwise_all_see_them(rewards, given):
    assert batch_after_paying(team(**given), rewards).now.sees_teammates is None


def test_members_who_are_paid_together_always_see_each_other():
    assert batch_after_paying(team(), REWARDS, together=True).now.sees_teammates is None


def test_a_hidden_teammate_has_no_part_in_a_critics_input():
    trainer = team()
    algorithm, now = trainer.algorithm, batch_after_paying(trainer, REWARDS).now
    (features,), (actions,) = algorithm.encode(now), algorithm.stored_actions(now)
    is_teammate = (torch.arange(MEMBERS) > 0)[:, None, None]
    before, after = (
        algorithm.critic_input([features + change], [actions + change], now)[0] for change in (0, is_teammate)
    )
    sees = now.sees_teammates[0] > 0
    assert_close(before[~sees], after[~sees])
    assert (before[sees] != after[sees]).any(1).all()
