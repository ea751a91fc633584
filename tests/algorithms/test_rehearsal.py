"""Batches hold more of the decisions that led to rare rewards, and hardly more where that would mislead."""

import numpy as np
import pytest

from tests.toy_envs import CONTINUOUS, Cues, make
from unity_rl.algorithms.rehearsal import LEAD_UP, Rehearsal
from unity_rl.errors import BadInputError
from unity_rl.experience.buffer import Column, TrajectoryBuffer

MOST_SHARE = 0.3


def replay(episodes, length):
    """Return a buffer of episodes that lie end to end, each with that many transitions."""
    columns = {"reward": Column((1,), np.float32), "flags": Column((1, 4), bool)}
    rows = np.arange(episodes * (length + 1))
    buffer = TrajectoryBuffer(columns, len(rows))
    buffer.written[0] = len(rows)
    blank = {"reward": np.ones((len(rows), 1)), "flags": np.ones((len(rows), 1, 4), bool)}
    buffer.restore({"serial": rows, "previous": np.where(rows % (length + 1), rows - 1, -1), **blank})
    buffer.relink()
    return buffer


def rehearsal_of(buffer, gap, scale=1.0, shaping=0.0):
    """Return the rehearsal where every `gap`th transition pays, and those rows."""
    rng, rows = np.random.default_rng(0), np.flatnonzero(buffer.next >= 0)
    is_paid = np.arange(len(rows)) % gap == gap - 1
    rehearsal = Rehearsal(buffer, rng)
    rehearsal.refill(rows, scale * (is_paid + shaping * rng.random(len(rows))), MOST_SHARE)
    return rehearsal, rows[is_paid]


def test_it_draws_the_decisions_up_to_a_rare_reward():
    buffer = replay(500, 100)
    rehearsal, paid = rehearsal_of(buffer, gap=1000)
    rows = buffer.draw(5000, np.random.default_rng(1))
    mixed = rehearsal.mixed_into(rows)
    is_rehearsed = mixed != rows
    waits = paid[np.searchsorted(paid, mixed[is_rehearsed])] - mixed[is_rehearsed]
    assert set(waits) == set(range(LEAD_UP))
    assert is_rehearsed.mean() == pytest.approx(0.25, abs=0.03)


def test_neither_a_scale_nor_a_trace_of_shaping_changes_its_share():
    buffer = replay(500, 100)
    shares = [rehearsal_of(buffer, 1000, *more)[0].share for more in ((), (1e4,), (1.0, 1e-4))]
    assert shares == pytest.approx([shares[0]] * 3, rel=0.05)


@pytest.mark.parametrize(
    ("episodes", "length", "gap", "most"),
    [(20, 100, 1, 1.01), (200, 100, 20, 1.05), (20_000, 1, 50, 1.2), (5000, 100, 100, 1.05)],
    ids=["dense", "frequent", "a lottery of one step", "many"],
)
def test_it_hardly_makes_luck_look_likelier_unless_rewards_are_rare_and_few(episodes, length, gap, most):
    buffer = replay(episodes, length)
    rehearsal, paid = rehearsal_of(buffer, gap)
    rows = rehearsal.mixed_into(buffer.draw(500_000, np.random.default_rng(1)))
    assert np.isin(rows, paid).mean() * gap < most


def test_a_pool_that_outlasts_its_replay_draws_only_rows_that_hold_transitions():
    stored = rehearsal_of(replay(500, 100), gap=1000)[0].arrays()
    smaller = replay(40, 2)
    rehearsal = Rehearsal(smaller, np.random.default_rng(0))
    rehearsal.load(stored)
    rows = smaller.draw(1000, np.random.default_rng(1))
    mixed = rehearsal.mixed_into(rows)
    assert (mixed != rows).any() and (smaller.next[mixed] >= 0).all()


def test_even_a_large_team_that_earns_apart_draws_some_rows_evenly():
    buffer = replay(100, 500)
    rows, rehearsal = np.flatnonzero(buffer.next >= 0), Rehearsal(buffer, np.random.default_rng(0))
    rehearsal.refill(rows, (np.arange(len(rows)) % 10_000 == 400).astype(float), MOST_SHARE, earners_apart=32)
    assert 0.7 < rehearsal.share <= 0.75


def test_a_sampler_replaces_it():
    env, sampler = Cues({"A": (CONTINUOUS, 1)}), "unity_rl.experience.samplers:Prioritised"
    assert make(env, None, more={"agent.sampler": sampler}).trainers[0].plan.settings.rehearsal == 0
    with pytest.raises(BadInputError, match="give one of the two"):
        make(env, "sac", sampler=sampler, rehearsal=0.2)
