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

STRETCH = 30  # the least number of episodes whose returns are averaged together
MEANS_UP = 2  # high means that show learning; among the many of a run, one can be luck
STRETCHES_DOWN = 5  # low stretches in a row that make a fall
READINGS_DOWN = 2  # likewise against a fixed opponent, which is played less often
GAPS = 3  # evaluations in a row that make a gap between sampled and deterministic play
CERTAIN = 3.0  # standard errors
WIDEST, NARROWEST = 1.5, 0.01  # deviations of continuous actions
NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # at a deviation of 1
TEMPERATURE_TAGS = ("Policy/Continuous Entropy Coeff", "Policy/Discrete Entropy Coeff")


class Mean(NamedTuple):
    """The mean return of some episodes."""

    mean: float
    deviation: float
    episodes: int

    def exceeds(self, other: "Mean") -> bool:
        """Say whether this mean is clearly the higher.

        A few episodes can lie close together by chance, so both are given the wider deviation.
        """
        error = max(self.deviation, other.deviation) * math.sqrt(1 / self.episodes + 1 / other.episodes)
        return self.mean - other.mean > CERTAIN * error + 1e-6 * abs(other.mean)


class LearningCurves:
    """One behaviour's returns over the run, averaged in stretches of at least `least_steps`."""

    def __init__(self, least_steps: int) -> None:
        self.stretches: list[Mean] = []
        self.evaluations: list[tuple[Mean, Mean | None]] = []  # each with the training returns of that time
        self.figures: dict[str, deque[float]] = {}  # the algorithm's latest, by tag
        # Against each fixed opponent, by the step of the policy. None stands for random play.
        self.readings: dict[int | None, dict[int, Mean]] = {}
        self._returns: list[float] = []
        self._least_steps = least_steps
        self._stretch_start = 0

    def add_return(self, total: float, steps: int) -> None:
        self._returns.append(total)
        if len(self._returns) >= STRETCH and steps - self._stretch_start >= self._least_steps:
            self.stretches.append(self._open_stretch())
            self._returns = []
            self._stretch_start = steps

    def _open_stretch(self) -> Mean:
        return Mean(fmean(self._returns), float(np.std(self._returns)), len(self._returns))

    def add_evaluation(self, score: Mean) -> None:
        self.evaluations.append((score, self.stretches[-1] if self.stretches else None))

    def add_reading(self, opponent_step: int | None, step: int, score: Mean) -> None:
        """Add a score against a fixed opponent. One of an earlier policy, such as the run's best, is left out."""
        scores = self.readings.setdefault(opponent_step, {})
        if step > max(scores, default=-1):
            scores[step] = score

    def add_figures(self, figures: Mapping[str, float]) -> None:
        for tag, value in figures.items():
            self.figures.setdefault(tag, deque(maxlen=3)).append(value)

    @property
    def improving(self) -> bool | None:
        """Whether later returns have more than once been clearly above the first stretch's.

        None while there are too few episodes to tell, or only one high mean.
        """
        later = [*self.stretches[1:], *(score for score, _ in self.evaluations)]
        if len(self._returns) >= STRETCH / 3:
            later.append(self._open_stretch())
        means_up = sum(mean.exceeds(self.stretches[0]) for mean in later) if self.stretches else 0
        if means_up >= MEANS_UP:
            return True
        return False if len(self.stretches) >= 2 and not means_up else None

    @property
    def improving_against_fixed_opponents(self) -> bool | None:
        """Whether a score against some fixed opponent is clearly above the first against it.

        The run's first returns count as against random play, since the other side had learnt nothing by then. None
        while there are too few episodes to tell.
        """
        curves = {opponent: list(scores.values()) for opponent, scores in self.readings.items()}
        against_random = curves[None] = [*self.stretches[:1], *curves.get(None, [])]
        if any(score.exceeds(curve[0]) for curve in curves.values() for score in curve[1:]):
            return True
        later = against_random[1:]
        return False if len(later) >= 2 and sum(score.episodes for score in later) >= STRETCH else None

    def recent_range(self, tag: str) -> tuple[float, float]:
        """Return the least and the most of a figure's latest values; NaN until there are enough."""
        values = self.figures.get(tag, ())
        if len(values) < 3:
            return math.nan, math.nan
        return min(values), max(values)


class TrainingFacts(NamedTuple):
    """What the doctor knows of how a behaviour is trained."""

    gamma: float
    reward_weight: float  # infinite where learned rewards add to the scene's
    steady: bool  # no opponent or lesson changes what a return means
    samples: bool  # its evaluations sample their actions too
    early: bool  # the run is in its first half
    from_scratch: bool
    has_yardstick: bool = False  # it has rivals, so its scores against fixed opponents stand in for its returns


def examine_learning(name: str, evidence: Evidence, curves: LearningCurves, facts: TrainingFacts) -> Iterator[Finding]:
    """Find stuck actions, exploding or collapsing entropy, diverging values, and returns that fell or need sampling."""
    stalled = facts.steady and facts.from_scratch and curves.improving is not True
    if facts.has_yardstick:
        stalled = facts.from_scratch and curves.improving_against_fixed_opponents is False
        yield from _fallen_against_fixed_opponents(name, curves)
    yield from _saturated_actions(name, evidence, stalled)
    yield from _entropy_faults(name, evidence, curves, stalled and facts.early)
    yield from _diverging_values(name, evidence, curves, facts)
    if facts.steady:
        yield from _fallen_return(name, curves)
    if facts.steady and not facts.samples:
        yield from _sampling_gap(name, curves)


def _saturated_actions(name: str, evidence: Evidence, stalled: bool) -> Iterator[Finding]:
    if len(evidence.at_bounds) < 2:
        return
    lasting_shares = np.min(list(evidence.at_bounds)[-2:], axis=0)  # for each bound and action, in both chunks
    stuck = np.flatnonzero(lasting_shares.max(0) > 0.8)
    if len(stuck):
        yield Finding(
            "saturated_actions",
            name,
            f"Its continuous actions are stuck at one bound, at {listed(stuck, evidence.spec.actions.names)}.",
            "An action that never varies explores nothing, and its best value may lie beyond the bound.",
            "Scale the action up in OnActionReceived if the bound is too weak. Otherwise lower the learning rates, and "
            "keep agent.normalize on.",
            indices=tuple(stuck.tolist()),
            harmless=not stalled and len(stuck) < evidence.spec.actions.continuous,
        )


def _entropy_faults(name: str, evidence: Evidence, curves: LearningCurves, stalled_early: bool) -> Iterator[Finding]:
    actions = evidence.spec.actions
    least, most = curves.recent_range("Policy/Entropy")
    uniform_entropy = sum(map(math.log, actions.branches))
    ceiling = actions.continuous * (NORMAL_ENTROPY + math.log(WIDEST)) + uniform_entropy + 1e-3
    floor = actions.continuous * (NORMAL_ENTROPY + math.log(NARROWEST)) + 0.01 * uniform_entropy
    temperature = max(np.nan_to_num([curves.recent_range(tag)[0] for tag in TEMPERATURE_TAGS]))
    if least > ceiling or temperature > 100:
        at_temperature = f" at a temperature of {temperature:.3g}" if temperature else ""
        yield Finding(
            "exploding_entropy",
            name,
            f"Its entropy has exploded, to {least:.3g}{at_temperature}.",
            "The bonus for randomness outweighs the reward, so its actions are noise.",
            "Lower agent.temperature and the target entropy." if temperature else "Lower agent.entropy_bonus (beta).",
        )
    temperatures = [values for tag, values in curves.figures.items() if tag.endswith("Entropy Coeff")]
    mending = any(values[-1] > values[0] for values in temperatures)  # SAC raises a low entropy by itself
    if stalled_early and not mending and most < floor:
        yield Finding(
            "collapsed_entropy",
            name,
            f"Its entropy has collapsed, to {most:.3g}, before its return improved.",
            "It repeats the same actions, so it will find nothing better.",
            f"Lower the learning rates, or raise agent.{'temperature' if temperature else 'entropy_bonus (beta)'}.",
        )


def _diverging_values(name: str, evidence: Evidence, curves: LearningCurves, facts: TrainingFacts) -> Iterator[Finding]:
    estimates = [curves.figures.get(f"Policy/Extrinsic Value{ending}", ()) for ending in ("", " Estimate")]
    value = max((median(map(abs, values)) for values in estimates if len(values) == 3), default=0)
    reward = max(map(abs, evidence.rewards))
    entropy = np.nan_to_num(np.abs(curves.recent_range("Policy/Entropy"))).max()
    temperature = np.nan_to_num([curves.recent_range(tag) for tag in TEMPERATURE_TAGS]).max()
    most_per_step = facts.reward_weight * max(reward, 0.1) + temperature * entropy * max(3 * reward, 1)
    possible = most_per_step / max(1 - facts.gamma, 1e-4)
    if value > 5 * possible:
        yield Finding(
            "diverging_values",
            name,
            f"Its value estimates are diverging: they reach {value:.3g}, where the rewards allow {possible:.3g}.",
            "The actor follows a critic that no longer means anything.",
            "Lower the learning rates and agent.gamma, and keep agent.layer_norm and agent.normalize_rewards on.",
        )


def _fallen_return(name: str, curves: LearningCurves) -> Iterator[Finding]:
    earlier = curves.stretches[:-STRETCHES_DOWN]
    latest = curves.stretches[-STRETCHES_DOWN:]
    if len(earlier) < 2:
        return
    peak = max(map(min, itertools.pairwise(earlier)))  # two stretches in a row, so that it was no luck
    start = earlier[0].mean
    if peak.mean <= start:  # it never rose, so the fall is measured down to its lowest
        start = min(start, *(stretch.mean for stretch in latest))
    halfway = peak.mean - max((peak.mean - start) / 2, peak.deviation)
    is_down = all(stretch.mean < halfway and peak.exceeds(stretch) for stretch in latest)
    if is_down and (not curves.evaluations or curves.evaluations[-1][0].mean < halfway):
        recent_mean = fmean(stretch.mean for stretch in latest)
        yield Finding(
            "score_fell",
            name,
            f"Its return fell from {peak.mean:.4g} to {recent_mean:.4g}, and stayed down.",
            "Its updates have undone what it learnt, or the scene has changed under it. The best model is kept.",
            "Look for state that the scene does not reset between episodes. Otherwise lower the learning rates.",
        )


def _fallen_against_fixed_opponents(name: str, curves: LearningCurves) -> Iterator[Finding]:
    """Look at random play and the latest past opponent. Earlier ones are played no more, so no recovery would show."""
    latest_past = max(filter(None, curves.readings), default=None)
    for opponent_step in dict.fromkeys([None, latest_past]):
        curve = list(curves.readings.get(opponent_step, {}).values())
        earlier, latest = curve[:-READINGS_DOWN], curve[-READINGS_DOWN:]
        if not earlier:
            continue
        peak = max(earlier)
        untrained = curves.stretches[:1] if opponent_step is None else []
        start = min(score.mean for score in (*untrained, *curve))
        halfway = peak.mean - max((peak.mean - start) / 2, peak.deviation)
        if all(score.mean < halfway and peak.exceeds(score) for score in latest):
            opponent = "random play" if opponent_step is None else f"its rivals of step {opponent_step:,}"
            yield Finding(
                "score_fell",
                name,
                f"Its return against {opponent} fell from {peak.mean:.4g} to {latest[-1].mean:.4g}, and stayed down.",
                "That opponent has not changed, so it has lost skill, or has fitted itself to its latest rivals alone.",
                "Train with --self-play, or with a larger self_play.window. Otherwise lower the learning rates.",
            )
            return


def _sampling_gap(name: str, curves: LearningCurves) -> Iterator[Finding]:
    pairs = [(deterministic, sampled) for deterministic, sampled in curves.evaluations[-GAPS:] if sampled]
    if len(pairs) < GAPS:
        return
    first_deterministic, _ = pairs[0]
    last_deterministic, last_sampled = pairs[-1]
    if last_deterministic.exceeds(first_deterministic):  # it is catching up
        return
    if all(
        sampled.exceeds(deterministic) and sampled.mean - deterministic.mean > 0.75 * sampled.deviation
        for deterministic, sampled in pairs
    ):
        yield Finding(
            "sampling_gap",
            name,
            f"It returns {last_sampled.mean:.4g} while it samples its actions, and {last_deterministic.mean:.4g} as "
            "the deterministic policy that Unity gets.",
            "It relies on chance, often to get out of places that look alike.",
            "Train with --sample, or let it tell those places apart with more observations or agent.memory.",
        )
