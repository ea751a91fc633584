"""Judges from a sample of stored rewards which of them stand out, and how rare those are."""

from typing import NamedTuple, Self

import numpy as np

from unity_rl.spec import Array

LOST_REWARDS = 25  # an episode's true end counts as the loss of that many usual rewards
PENALTY_SHARE = 0.04  # of a reward; in a scene with nothing but penalties, the search for rewards must end too
RARE_GAP = 100  # decisions between rewards, at which they count as half rare
ROUNDING = 1e-3  # rewards that differ from the usual one by less than this share of it are the same


def gap_between(sizes: Array) -> float:
    """Return how far apart the values lie that stand out from zero. At least one must be above it.

    If one in n stands out, the mean square is n times the squared mean. A trace of shaping hardly changes that, and
    values that vary all the time give about 1.
    """
    return float(np.mean(sizes**2) / sizes.mean() ** 2)


def rarity(gap: float) -> float:
    """Return how rare rewards are that lie this many decisions apart, from 0 to 1."""
    return gap / (gap + RARE_GAP)


def _earners_apart(sizes: Array, valued: Array) -> float:
    """Return how many times as often a team meets a reward as one of its members does, given (rows, slots) of sizes."""
    if not sizes.any():
        return 1.0
    return max(float(sizes.max(1).mean() / sizes[valued].mean()), 1.0)


class RewardSample(NamedTuple):
    """Some decisions that were drawn evenly from storage, by what their rewards tell."""

    rows: Array  # where each is stored
    surprises: Array  # by how much its outcome beats the usual one, or falls short of it
    gains: Array  # its reward, without any usual cost of time, and 0 for a penalty
    earners_apart: float  # 1 for lone agents and for members who are paid together, and up to the team's size

    @classmethod
    def of(cls, rows: Array, valued: Array, rewards: Array, has_ended: Array) -> Self:
        """Take the decisions in these rows. All else is (rows, slots), and only the `valued` slots count."""
        rewards = rewards[valued].astype(np.float64)
        usual = np.median(rewards)
        rewards = np.where(np.isclose(rewards, usual, rtol=ROUNDING, atol=0), usual, rewards)
        surprises = rewards - usual - LOST_REWARDS * usual * has_ended[valued]
        sizes = np.zeros(valued.shape)
        sizes[valued] = np.abs(surprises)
        gains = (rewards - min(usual, 0)).clip(min=0)
        return cls(rows.repeat(valued.sum(1)), surprises, gains, _earners_apart(sizes, valued))

    @property
    def gap(self) -> float | None:
        """The decisions between surprises, or None if the sample holds none."""
        return gap_between(np.abs(self.surprises)) if self.surprises.any() else None

    @property
    def share_of_gains(self) -> float:
        """How far the surprises are gains. A penalty shows what to avoid and not where to go, so it counts little."""
        if not self.surprises.any():
            return 0.0
        return float(max(min(self.gains.mean() / np.abs(self.surprises).mean(), 1) ** 2, PENALTY_SHARE))
