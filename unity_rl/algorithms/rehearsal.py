"""Rehearses the decisions that led to rare rewards, which an even draw from replay would hardly ever hold.

Drawing by the outcome makes luck look likelier than it is. So it fades as rewards grow common, or many.
"""

from collections.abc import Mapping

import numpy as np

from unity_rl.algorithms.rarity import gap_between, rarity
from unity_rl.experience.buffer import TrajectoryBuffer
from unity_rl.spec import Array

LEAD_UP = 30  # the decisions before a reward that are rehearsed with it
POOL = 2048  # rows that are picked at a time
FEW_REWARDS, MANY_REWARDS = 5, 1000  # in replay; it has half of its share at either
MOST_TEAM_SHARE = 0.75  # however many members earn apart, some rows are drawn evenly
LEAST_SHARE = 0.01  # about one row of a batch


def _worth(gains: Array, transitions: float) -> float:
    """Return how much rehearsal these gains call for, from 0 to 1, in a replay of that many transitions."""
    if not gains.any():
        return 0.0
    gap = gap_between(gains)
    rewards = transitions / gap
    variety = rewards / (rewards + FEW_REWARDS)  # the very first would be learnt by heart
    return rarity(gap) * variety / (1 + (rewards / MANY_REWARDS) ** 2)


class Rehearsal:
    """A pool of rows that led to rewards, and the share of each batch that is drawn from it."""

    def __init__(self, buffer: TrajectoryBuffer, rng: np.random.Generator) -> None:
        self._buffer = buffer
        self._rng = rng
        self._pool = np.zeros(0, np.int64)
        self.share = 0.0

    def refill(self, rows: Array, gains: Array, most_share: float, earners_apart: float = 1.0) -> None:
        """Pick a new pool, given an even sample of replay's rows and by how much each one's reward beats the usual.

        Where a team's members earn apart, a row rehearses only one of them, so more rows are rehearsed.
        """
        share_of_members = most_share * _worth(gains, self._buffer.transitions * earners_apart)
        self.share = min(1 - (1 - share_of_members) ** earners_apart, max(MOST_TEAM_SHARE, share_of_members))
        if self.share < LEAST_SHARE:
            self.share = 0.0
            return
        weights = gains**2  # so that a trace of shaping is not rehearsed
        rewarded = self._rng.choice(rows, POOL, p=weights / weights.sum())
        lead_ups = self._buffer.path(rewarded, LEAD_UP, backwards=True)
        back, each = self._rng.integers(LEAD_UP, size=POOL), np.arange(POOL)
        # A path repeats an episode's first row. Leaving those out rehearses a short episode no more than a long one.
        is_new = (back == 0) | (lead_ups[back, each] != lead_ups[back - 1, each])
        self._pool = lead_ups[back, each][is_new]
        self.share *= float(is_new.mean())

    def mixed_into(self, rows: Array) -> Array:
        """Return these rows, with a share of them replaced by rows of the pool."""
        if not self.share:
            return rows
        # Replay may have been overwritten, resized or lost since the pool was picked.
        picked = self._rng.choice(self._pool, len(rows)) % len(self._buffer.next)
        is_rehearsed = (self._rng.random(len(rows)) < self.share) & (self._buffer.next[picked] >= 0)
        return np.where(is_rehearsed, picked, rows)

    def arrays(self) -> dict[str, Array]:
        """Return the pool and its share for a checkpoint, so that a resumed run goes on as it would have."""
        return {"rehearsal.pool": self._pool, "rehearsal.share": np.array([self.share])} if self.share else {}

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Take over the pool among a checkpoint's arrays."""
        if "rehearsal.pool" in arrays:
            self._pool = arrays["rehearsal.pool"].copy()
            self.share = float(arrays["rehearsal.share"][0])
