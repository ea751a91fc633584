"""Exploration: who is deciding, and noise with a state for each slot."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unity_rl.spec import Array


class Deciding(NamedTuple):
    """The agents of one role that ask for an action."""

    inputs: Mapping[str, Array]
    slots: Array  # within the role
    slot_ids: Array  # unique among the playing agents
    starting: Array  # true at an episode's first decision


def linear_schedule(start: float, end: float, share: float, progress: float) -> float:
    """From `start` to `end` over that share of the run."""
    return start + (end - start) * min(progress / share, 1.0)


class SlotNoise:
    """An Ornstein-Uhlenbeck process of unit deviation. With theta 1 it is independent Gaussian noise."""

    def __init__(self, size: int, theta: float) -> None:
        self._kept = 1 - theta
        self._state = np.zeros((0, size), np.float32)

    def sample(self, slot_ids: Array, starting: Array, rng: np.random.Generator) -> Array:
        """An agent that is starting an episode forgets its slot's past."""
        if (extra := int(slot_ids.max()) + 1 - len(self._state)) > 0:
            self._state = np.pad(self._state, [(0, extra), (0, 0)])
        kept = np.where(starting, 0, self._kept)[:, None]
        shocks = rng.standard_normal((len(slot_ids), self._state.shape[1]))
        self._state[slot_ids] = kept * self._state[slot_ids] + np.sqrt(1 - kept**2) * shocks
        return np.asarray(self._state[slot_ids])
