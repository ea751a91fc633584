"""Measures jitter: how much of a change in an agent's actions it takes back at its very next decision.

It is 0 for an agent that holds its actions or sweeps them one way, and 1 for one that flips every action between two
extremes at every decision.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

ACTION_RANGE = 2.0  # from -1 to 1
MOST_HELD = 256  # decisions that a meter holds before it sums them up


def continuous_reversals(actions: Array) -> Array:
    """Return the share of each action's range that is taken back, at each decision from the third on.

    `actions` is (decisions, actions). Of two changes in opposite directions, the smaller one is taken back.
    """
    changes = np.diff(actions, axis=0)
    earlier, later = changes[:-1], changes[1:]
    taken_back = np.where(earlier * later < 0, np.minimum(np.abs(earlier), np.abs(later)), 0)
    return np.asarray(taken_back / ACTION_RANGE)


def choice_reversals(spec: ActionSpec, choices: Array, allowed: Array) -> Array:
    """Return whether each branch goes back to the choice that it has just left, at each decision from the third on.

    `choices` is (decisions, branches), and `allowed` holds each decision's mask. A change that the mask forces does
    not count, such as not firing while a gun reloads.
    """
    first, second, third = choices[:-2], choices[1:-1], choices[2:]
    starts = [span.start for span in spec.branch_slices]
    left_freely = np.take_along_axis(allowed[1:-1], first + starts, axis=1)
    returned_freely = np.take_along_axis(allowed[2:], second + starts, axis=1)
    return np.asarray((first != second) & (third == first) & left_freely & returned_freely)


class Reversals(NamedTuple):
    """Sums over some decisions, from which their jitter follows. A kind of action that the agent lacks has None."""

    decisions: int = 0  # those that had two decisions of the same episode before them
    continuous: float | None = None  # each decision adds its mean over the actions
    choices: float | None = None  # likewise, over the branches


class Jitter(NamedTuple):
    """The jitter of each kind of action. It is None for a kind that the agent lacks, or with too few decisions."""

    continuous: float | None = None
    choices: float | None = None

    @classmethod
    def of(cls, parts: Iterable[Reversals]) -> "Jitter":
        """Return the jitter over all those decisions, each with the same weight."""
        total = add_up(parts)
        return cls(
            continuous=None if total.continuous is None else total.continuous / total.decisions,
            choices=None if total.choices is None else total.choices / total.decisions,
        )

    @classmethod
    def highest(cls, jitters: Iterable["Jitter"]) -> "Jitter":
        """Return the highest of each kind."""
        by_kind = zip(*jitters, strict=True)
        return cls(*(max((value for value in values if value is not None), default=None) for values in by_kind))

    def __str__(self) -> str:
        kinds = {"continuous actions": self.continuous, "choices": self.choices}
        known = {kind: jitter for kind, jitter in kinds.items() if jitter is not None}
        if len(known) == 1:
            return f"{known.popitem()[1]:.1%}"
        return " and ".join(f"{jitter:.1%} in {kind}" for kind, jitter in known.items())


def add_up(parts: Iterable[Reversals]) -> Reversals:
    parts = list(parts)
    continuous = [part.continuous for part in parts if part.continuous is not None]
    choices = [part.choices for part in parts if part.choices is not None]
    return Reversals(
        decisions=sum(part.decisions for part in parts),
        continuous=sum(continuous) if continuous else None,
        choices=sum(choices) if choices else None,
    )


class JitterMeter:
    """Follows one agent through one episode. Give it each of that agent's decisions, in order."""

    def __init__(self, spec: ActionSpec) -> None:
        self._spec = spec
        self._held: list[tuple[Array, Array, Array]] = []  # continuous actions, choices and mask of each decision
        self._summed = Reversals()

    def add(self, actions: Actions, allowed: Array, row: int) -> None:
        """Take in the decision in that row of a brain's actions and masks."""
        self._held.append((actions.continuous[row].copy(), actions.discrete[row].copy(), allowed[row].copy()))
        if len(self._held) >= MOST_HELD:
            self._summed = self.reversals()
            self._held = self._held[-2:]  # the next decision is compared with these

    def reversals(self) -> Reversals:
        """Return the sums over all decisions so far."""
        if len(self._held) < 3:
            return self._summed
        spec = self._spec
        continuous, choices, allowed = map(np.stack, zip(*self._held, strict=True))
        latest = Reversals(
            decisions=len(self._held) - 2,
            continuous=float(continuous_reversals(continuous).mean(1).sum()) if spec.continuous else None,
            choices=float(choice_reversals(spec, choices, allowed).mean(1).sum()) if spec.branches else None,
        )
        return add_up([self._summed, latest])
