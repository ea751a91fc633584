"""Faults that show in how a behaviour learns: in its returns, its actions and the algorithm's own figures."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

from unity_rl.diagnosis.evidence import Evidence
from unity_rl.diagnosis.findings import Finding, listed

STRETCH, STRETCHES_DOWN, GAPS = 30, 5, 3  # episodes in a stretch; stretches, and evaluations, that make a pattern
CERTAIN = 3.0  # standard errors
WIDEST, NARROWEST = 1.5, 0.01  # deviations of continuous actions
NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


class Mean(NamedTuple):
    mean: float
    deviation: float
    episodes: int

    def exceeds(self, other: "Mean") -> bool:
        """A few episodes can lie close together by chance, so both are given the wider deviation."""
        error = max(self.deviation, other.deviation) * math.sqrt(1 / self.episodes + 1 / other.episodes)
        return self.mean - other.mean > CERTAIN * error + 1e-6 * abs(other.mean)


class Course:
    """One behaviour's returns over the run."""

    def __init__(self, least_steps: int) -> None:
        self.stretches: list[Mean] = []
        self.evaluations: list[tuple[Mean, Mean | None]] = []  # each with the training returns of that time
        self.figures: dict[str, deque[float]] = {}  # the algorithm's latest, by tag
        self._returns: list[float] = []
        self._least_steps, self._since = least_steps, 0

    def add_return(self, total: float, steps: int) -> None:
        self._returns.append(total)
        if len(self._returns) >= STRETCH and steps - self._since >= self._least_steps:
            self.stretches.append(self._open_stretch())
            self._returns, self._since = [], steps

    def _open_stretch(self) -> Mean:
        return Mean(fmean(self._returns), float(np.std(self._returns)), len(self._returns))

    def add_evaluation(self, score: Mean) -> None:
        self.evaluations.append((score, self.stretches[-1] if self.stretches else None))

    def add_figures(self, figures: Mapping[str, float]) -> None:
        for tag, value in figures.items():
            self.figures.setdefault(tag, deque(maxlen=3)).append(value)

    @property
    def improving(self) -> bool | None:
        """None while there are too few episodes to tell."""
        later = [*self.stretches[1:], *(score for score, _ in self.evaluations)]
        later += [self._open_stretch()] if len(self._returns) >= STRETCH / 3 else []
        if self.stretches and any(own.exceeds(self.stretches[0]) for own in later):
            return True
        return False if len(self.stretches) >= 2 else None

    def always(self, tag: str) -> tuple[float, float]:
        """The least and the most of a figure's latest values; NaN until there are enough."""
        values = own if len(own := self.figures.get(tag, ())) == 3 else [math.nan]
        return min(values), max(values)


class Learner(NamedTuple):
    gamma: float
    reward_weight: float  # infinite where learned rewards add to the scene's
    steady: bool  # no opponent or lesson changes what a return means
    samples: bool  # its evaluations sample their actions too
    early: bool
    from_scratch: bool


def examine_learning(name: str, evidence: Evidence, course: Course, learner: Learner) -> Iterator[Finding]:
    stalled = learner.steady and learner.from_scratch and course.improving is not True
    yield from _saturation(name, evidence, stalled)
    yield from _entropy(name, evidence, course, stalled and learner.early)
    yield from _values(name, evidence, course, learner)
    if learner.steady:
        yield from _collapse(name, course)
    if learner.steady and not learner.samples:
        yield from _gap(name, course)


def _saturation(name: str, evidence: Evidence, stalled: bool) -> Iterator[Finding]:
    if len(evidence.at_bounds) < 2:
        return
    stuck = np.flatnonzero(np.min(list(evidence.at_bounds)[-2:], axis=0).max(0) > 0.8)
    if len(stuck):
        yield Finding(
            "saturated_actions",
            name,
            f"Its continuous actions are stuck at one bound, at {listed(stuck)}.",
            "An action that never varies explores nothing, and its best value may lie beyond the bound.",
            "Scale the action up in OnActionReceived if the bound is too weak. Otherwise lower the learning rates, and "
            "keep agent.normalize on.",
            indices=tuple(stuck.tolist()),
            harmless=not stalled and len(stuck) < evidence.spec.actions.continuous,
        )


def _entropy(name: str, evidence: Evidence, course: Course, stalled_early: bool) -> Iterator[Finding]:
    actions, (least, most) = evidence.spec.actions, course.always("Policy/Entropy")
    choosing = sum(map(math.log, actions.branches))
    temperature = max(
        np.nan_to_num([course.always(f"Policy/{kind} Entropy Coeff")[0] for kind in ("Continuous", "Discrete")])
    )
    if least > actions.continuous * (NORMAL_ENTROPY + math.log(WIDEST)) + choosing + 1e-3 or temperature > 100:
        yield Finding(
            "exploding_entropy",
            name,
            f"Its entropy has exploded, to {least:.3g}"
            + f" at a temperature of {temperature:.3g}" * bool(temperature)
            + ".",
            "The bonus for randomness outweighs the reward, so its actions are noise.",
            "Lower agent.temperature and the target entropy." if temperature else "Lower agent.entropy_bonus (beta).",
        )
    temperatures = [own for tag, own in course.figures.items() if tag.endswith("Entropy Coeff")]
    mending = any(own[-1] > own[0] for own in temperatures)  # SAC raises a low entropy by itself
    if (
        stalled_early
        and not mending
        and most < actions.continuous * (NORMAL_ENTROPY + math.log(NARROWEST)) + 0.01 * choosing
    ):
        yield Finding(
            *("collapsed_entropy", name, f"Its entropy has collapsed, to {most:.3g}, before its return improved."),
            "It repeats the same actions, so it will find nothing better.",
            f"Lower the learning rates, or raise agent.{'temperature' if temperature else 'entropy_bonus (beta)'}.",
        )


def _values(name: str, evidence: Evidence, course: Course, learner: Learner) -> Iterator[Finding]:
    estimates = [course.figures.get(f"Policy/Extrinsic Value{ending}", ()) for ending in ("", " Estimate")]
    value = max((median(map(abs, own)) for own in estimates if len(own) == 3), default=0)
    reward = max(map(abs, evidence.rewards))
    entropy = np.nan_to_num(np.abs(course.always("Policy/Entropy"))).max()
    temperature = np.nan_to_num(
        [course.always(f"Policy/{kind} Entropy Coeff") for kind in ("Continuous", "Discrete")]
    ).max()
    possible = (learner.reward_weight * max(reward, 0.1) + temperature * entropy * max(3 * reward, 1)) / max(
        1 - learner.gamma, 1e-4
    )
    if value > 5 * possible:
        yield Finding(
            "diverging_values",
            name,
            f"Its value estimates are diverging: they reach {value:.3g}, where the rewards allow {possible:.3g}.",
            "The actor follows a critic that no longer means anything.",
            "Lower the learning rates and agent.gamma, and keep agent.layer_norm and agent.normalize_rewards on.",
        )


def _collapse(name: str, course: Course) -> Iterator[Finding]:
    earlier, latest = course.stretches[:-STRETCHES_DOWN], course.stretches[-STRETCHES_DOWN:]
    if len(earlier) < 2:
        return
    peak = max(map(min, itertools.pairwise(earlier)))  # two stretches in a row, so that it was no luck
    start = min(earlier[0].mean, *(own.mean for own in latest)) if peak.mean <= earlier[0].mean else earlier[0].mean
    halfway = peak.mean - max((peak.mean - start) / 2, peak.deviation)
    is_down = all(own.mean < halfway and peak.exceeds(own) for own in latest)
    if is_down and (not course.evaluations or course.evaluations[-1][0].mean < halfway):
        yield Finding(
            "score_fell",
            name,
            f"Its return fell from {peak.mean:.4g} to {fmean(own.mean for own in latest):.4g}, and stayed down.",
            "Its updates have undone what it learnt, or the scene has changed under it. The best model is kept.",
            "Look for state that the scene does not reset between episodes. Otherwise lower the learning rates.",
        )


def _gap(name: str, course: Course) -> Iterator[Finding]:
    pairs = [(best, sampled) for best, sampled in course.evaluations[-GAPS:] if sampled]
    if len(pairs) < GAPS or pairs[-1][0].exceeds(pairs[0][0]):
        return
    if all(sampled.exceeds(best) and sampled.mean - best.mean > 0.75 * sampled.deviation for best, sampled in pairs):
        yield Finding(
            "sampling_gap",
            name,
            f"It returns {pairs[-1][1].mean:.4g} while it samples its actions, and {pairs[-1][0].mean:.4g} as the "
            "deterministic policy that Unity gets.",
            "It relies on chance, often to get out of places that look alike.",
            "Train with --sample, or let it tell those places apart with more observations or agent.memory.",
        )
