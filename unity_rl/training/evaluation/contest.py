"""Decides between a run's best policies so far, the champion, and newer ones, the challenger.

A candidate's merit is a mean over the trained brains:

- Of their returns when it plays them all; or `eval.measure`, if that is given.
- Where behaviours or teams learn apart, of their returns with both candidates as the others. For rivals this asks who
  wins when the two meet, and for partners who does better together, with no need to know which they are.
- Under self-play, of their returns against the run's history.

Returns are taken under the run's reward weights. Limits come before merit: the candidate that breaks fewer wins.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import NamedTuple

from unity_rl.evaluation.results import Outcomes
from unity_rl.evaluation.roster import Lineup
from unity_rl.evaluation.scores import Evaluation, Sample, Score, Tally, count_independent
from unity_rl.reporting.intervals import student_quantile
from unity_rl.runs.migrations import Json
from unity_rl.settings.config import EvalSettings
from unity_rl.spec import behavior_of
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.evaluation.steering import Breaches, reweighted

MOST_SCORINGS = 4  # of one pairing
CONFIDENCE = 0.95
INDIFFERENCE = 0.02  # a share of the merit that is not worth more episodes
MOST_HIDDEN_LOSS = 0.05  # a share of the merit


@dataclass(frozen=True)
class Pairing:
    """Who plays in one scoring: the rival its own brains, and the candidate all others."""

    candidate: Candidate
    rival: Candidate | Lineup | None = None
    rival_brains: frozenset[str] = frozenset()

    def is_played_by(self, candidate: Candidate, brain: str) -> bool:
        return (self.rival if brain in self.rival_brains else self.candidate) is candidate


class Merit(NamedTuple):
    """The number by which candidates are compared, with its standard error. Higher is better."""

    mean: float
    error: float  # infinite with a single sample
    samples: int  # independent ones
    is_fair: bool  # no episode was cut short

    @classmethod
    def of(cls, parts: Sequence[Sequence[Sample]], sign: int = 1) -> "Merit":
        """Average the means of several lists of samples. They may share their luck, so their errors add up in full."""
        scores = [Score.of(samples) for samples in parts]
        return cls(
            mean=sign * fmean(score.mean for score in scores),
            error=fmean(math.inf if score.error is None else score.error for score in scores),
            samples=min(map(count_independent, parts)),
            is_fair=all(score.is_fair for score in scores),
        )

    @property
    def hidden_loss(self) -> float:
        """What failures may cost that no sample has shown. A few flawless episodes have no spread, yet prove little."""
        return abs(self.mean) * min(1 / (self.samples + 2), MOST_HIDDEN_LOSS)


def error_of_difference(first: Merit, second: Merit) -> float:
    """Return the standard error of the gap between two merits, with their spreads pooled."""
    known = [merit for merit in (first, second) if merit.samples > 1]
    if not known:
        return math.inf
    squares = sum(merit.error**2 * merit.samples * (merit.samples - 1) for merit in known)
    variance = squares / sum(merit.samples - 1 for merit in known)
    return math.sqrt(variance * (1 / first.samples + 1 / second.samples))


def is_settled(first: Merit, second: Merit) -> bool:
    """Return whether luck cannot explain the gap between two merits, or cannot hide one that matters."""
    freedom = first.samples + second.samples - 2
    if freedom < 2:
        return False
    margin = student_quantile(freedom, CONFIDENCE) * error_of_difference(first, second)
    return abs(first.mean - second.mean) > margin or margin <= INDIFFERENCE * max(abs(first.mean), abs(second.mean))


def is_clearly_above(first: Merit, second: Merit) -> bool:
    """Return whether the first merit is higher by a gap that matters, and that luck cannot explain."""
    least_gap = INDIFFERENCE * max(abs(first.mean), abs(second.mean))
    return first.mean - second.mean > least_gap and is_settled(first, second)


class Contest:
    """The scorings that decide between a champion and a challenger.

    Ask `next_pairing`, have it scored, and `record` the result, until there is no next one.
    """

    def __init__(
        self,
        challenger: Candidate,
        champion: Candidate | None,
        champion_tally: Tally | None,
        pairings: Mapping[Candidate, Sequence[Pairing]],
        reports: Sequence[Pairing],
        settings: EvalSettings,
        is_last: bool,
    ) -> None:
        """Open a contest.

        `pairings` make up each candidate's merit, and `reports` are the challenger's against self-play's first.
        `champion_tally` is from the champion's earlier contests. A champion that has no challenger stands in for one.
        """
        self.challenger = challenger
        self.champion = champion
        self.is_last = is_last
        self._pairings = dict(pairings)
        self._reports = reports
        self._settings = settings
        self._unfair_repeats: Counter[Pairing] = Counter()
        self.tallies: dict[Pairing, Tally] = {}
        if champion_tally:
            self.tallies[Pairing(champion or challenger)] = champion_tally

    def record(self, pairing: Pairing, tally: Tally) -> None:
        """Add a scoring to the pairing's tally.

        An unfair one only counts as a scoring. A fair one replaces a tally that was unfair and, if it took all agents,
        one that was taken beside learners.
        """
        earlier = self.tallies.get(pairing)
        if earlier and not _is_fair(tally):
            self._unfair_repeats[pairing] += 1
            self.tallies[pairing] = earlier.joined(Tally(beside_learners=tally.beside_learners))
        elif earlier and _is_fair(earlier) and (tally.beside_learners or not earlier.beside_learners):
            self.tallies[pairing] = earlier.joined(tally)
        else:
            self.tallies[pairing] = tally

    def is_worth_retrying(self, pairing: Pairing) -> bool:
        """Return whether scoring the pairing again may improve its tally. Some scenes cut every scoring short."""
        return self._unfair_repeats[pairing] < MOST_SCORINGS

    def concede(self) -> None:
        """Let the challenger win with no more matches."""
        self.champion = None
        self._pairings = {self.challenger: [Pairing(self.challenger)]}

    @property
    def can_report(self) -> bool:
        """Whether all that is logged of the challenger has been scored."""
        return all(pairing in self.tallies for pairing in (Pairing(self.challenger), *self._reports))

    def evaluation(self, candidate: Candidate) -> Evaluation:
        """Return what the candidate's policies score with each other, and against self-play's opponents."""
        together = self.tallies[Pairing(candidate)].evaluation(candidate.step)
        against: dict[str, dict[str, Outcomes]] = {}
        for pairing in self._reports:
            if pairing.candidate is candidate and pairing in self.tallies:
                for brain, outcomes in self.tallies[pairing].evaluation().outcomes.items():
                    latest = {"latest": together.outcomes[brain]} if brain in together.outcomes else {}
                    against[behavior_of(brain)] = {"first": outcomes, **latest}
        return replace(together, against=against)

    def against(self, candidate: Candidate) -> Json:
        """Return the candidate's shares of the matches under self-play, as plain data."""
        return {
            behavior: {opponent: asdict(outcomes) for opponent, outcomes in by_opponent.items()}
            for behavior, by_opponent in self.evaluation(candidate).against.items()
        }

    def merit(self, candidate: Candidate) -> Merit | None:
        """Return the candidate's merit, or None if its pairings have not all been scored, or gave nothing."""
        if any(pairing not in self.tallies for pairing in self._pairings[candidate]):
            return None
        parts = list(self._samples(candidate))
        return Merit.of(parts, -1 if self._settings.minimise else 1) if parts else None

    def _samples(self, candidate: Candidate) -> Iterator[Sequence[Sample]]:
        if measure := self._settings.measure:
            if values := self.tallies[Pairing(candidate)].stats.get(measure):
                yield values
            return
        # A brain that came and went counts only if both candidates have played it.
        played = [self._brains_played_by(other) for other in self._pairings]
        common = set.intersection(*filter(None, played)) if any(played) else set()
        for pairing in self._pairings[candidate]:
            for brain, samples in self.tallies[pairing].episodes.items():
                if brain in common and pairing.is_played_by(candidate, brain):
                    yield [reweighted(candidate.actors, brain, sample) for sample in samples]

    def _brains_played_by(self, candidate: Candidate) -> set[str]:
        return {
            brain
            for pairing in self._pairings[candidate]
            for brain in self.tallies.get(pairing, Tally()).episodes
            if pairing.is_played_by(candidate, brain) and behavior_of(brain) in candidate.files
        }

    @property
    def is_informed(self) -> bool:
        """Whether every pairing has been scored once."""
        needed = [*self._judged_by_limits, *(pairing for pairings in self._pairings.values() for pairing in pairings)]
        return all(pairing in self.tallies for pairing in needed)

    @property
    def _judged_by_limits(self) -> list[Pairing]:
        """The pairings in which each candidate must keep the run's limits, if it has any."""
        has_limits = any(trainer.steering.limits for trainer in self.challenger.actors)
        return [Pairing(candidate) for candidate in self._pairings] if has_limits else []

    def _leader_by_limits(self) -> Candidate | None:
        """Return the candidate that clearly keeps the limits better, if one does."""
        tallies = {pairing.candidate: self.tallies[pairing] for pairing in self._judged_by_limits}
        breaches = {one: Breaches.of(one.actors, tally.evaluation().brains) for one, tally in tallies.items()}
        for candidate, tally in tallies.items():
            # Episodes that were cut short have had less time to break a limit.
            if _is_fair(tally) and any(map(breaches[candidate].is_clearly_less_than, breaches.values())):
                return candidate
        return None

    @property
    def leader(self) -> Candidate:
        """The candidate to hand over if no more is learnt."""
        if not self.champion:
            return self.challenger
        if not self.is_informed:
            return self.champion
        if by_limits := self._leader_by_limits():
            return by_limits
        old = self.merit(self.champion)
        new = self.merit(self.challenger)
        if not (old and old.is_fair):
            return self.challenger
        if not (new and new.is_fair):  # where rewards are positive, episodes that were cut short would have earned more
            return self.challenger if new and new.mean > max(old.mean, 0) else self.champion
        # Learning mostly improves, so the last policy gets the benefit of the doubt. If every challenger did, a slow
        # decline would be followed step by step.
        error = error_of_difference(old, new)
        is_last_and_newer = self.is_last and self.challenger.step > self.champion.step
        doubt = max(error, old.hidden_loss) if is_last_and_newer and error < math.inf else 0.0
        return self.challenger if new.mean + doubt >= old.mean or math.isclose(new.mean, old.mean) else self.champion

    @property
    def in_doubt(self) -> Candidate:
        """The candidate to score again, which is usually the leader.

        A challenger that is behind must not win only because the champion's merit rests on a single episode.
        """
        old = self.merit(self.champion) if self.champion else None
        new = self.merit(self.challenger)
        if self.champion and old and new and old.samples == 1 and new.mean < old.mean:
            return self.champion
        return self.leader

    def next_pairing(self, may_repeat: bool) -> Pairing | None:
        """Return what to score next: whatever is missing, and then the leader again until its lead is settled."""
        needed = [Pairing(self.challenger), *self._reports]
        if self.champion:
            needed += [*self._pairings[self.challenger], *self._pairings[self.champion], *self._judged_by_limits]
        needed.append(Pairing(self.leader))  # its score is the one that is printed
        for pairing in needed:
            if pairing not in self.tallies:
                return pairing
        printed = Pairing(self.leader)
        if self.is_last and self.tallies[printed].beside_learners and self.is_worth_retrying(printed):
            return printed
        old = self.merit(self.champion) if self.champion else None
        new = self.merit(self.challenger)
        if not (old and old.is_fair and new and new.is_fair and may_repeat):
            return None
        pairing = min(self._pairings[self.in_doubt], key=lambda pairing: self.tallies[pairing].scorings)
        scorings = self.tallies[pairing].scorings
        # The best of many was lucky, so a champion that has been scored only once must win on new episodes too.
        is_unproven = self.leader is self.champion and scorings == 1
        return pairing if is_unproven or (scorings < MOST_SCORINGS and not is_settled(old, new)) else None


def _is_fair(tally: Tally) -> bool:
    """Return whether the tally has episodes, and none of them was cut short."""
    return bool(tally.episodes) and not any(sample.cut_short for sample in tally.samples())
