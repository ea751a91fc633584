"""Scores exported models in a scene as it runs, with no reset.

An episode counts if the lineup plays all of it, and also plays every agent that it might meet. Each seat gives its
first such episodes, the same number for all. So episodes are chosen by when they began, and short ones are not
favoured. One that outlasts the horizon is counted with its return by then, and its agent may start a new count.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from unity_rl.evaluation.jitter import JitterMeter, Reversals
from unity_rl.evaluation.roster import Arena, Changes, Lineup, LiveEpisode, Roster, Seat
from unity_rl.evaluation.scores import Sample, Tally
from unity_rl.spec import BrainSpec, behavior_of, side_of
from unity_rl.steps import Actions, Step

STALLED_AFTER = 20_000  # exchanges in which no count began or ended, or 20 horizons if that is more


@dataclass(frozen=True)
class Horizons:
    """The most decisions that are counted of one episode."""

    usual: int
    by_brain: Mapping[str, int] = field(default_factory=dict)

    def of(self, brain: str) -> int:
        return self.by_brain.get(brain, self.usual)

    def is_outlasted_by(self, episode: LiveEpisode) -> bool:
        """Return whether the episode has gone on for so long that it may have no end."""
        return episode.length >= self.of(episode.seat.brain)


@dataclass(frozen=True)
class ScoringPlan:
    """How much a scoring plays."""

    episodes: int  # for each brain
    horizons: Horizons
    allowance: float = math.inf  # decisions after which each seat gives only one episode
    max_steps: float = math.inf  # decisions, from the first counted one, after which it begins no count
    expected: Collection[str] = ()  # behaviours to wait for
    arena: Arena = "player"  # agents can meet only within one of these
    most_arenas: int | None = None  # the agents of any others go on training


class Witness(Protocol):
    """Is shown a scoring as it is played, and changes nothing."""

    def note_actions(self, step: Step, actions: Mapping[str, Actions]) -> None:
        """Take in a step with the actions that answer it."""

    def note_endings(self, step: Step) -> None:
        """Take in a step that has just arrived, and has ended some episodes."""

    def note_count(self, episode: LiveEpisode, first_exchange: int, sample: Sample) -> None:
        """Take in an episode that has been counted from that exchange until now."""

    def note_finish(self) -> None:
        """Hear that the scoring has been played to its end."""


class _CountStart(NamedTuple):
    """Where the counted part of an episode began."""

    exchange: int
    total: float
    length: int
    luck: Hashable  # equal for the members of a group; see `Sample`
    earned: dict[str, float]  # by brain: the mean reward of its seats until then
    reward_parts: dict[str, float]
    events: dict[str, float]


def _gained(sums: Mapping[str, float], before: Mapping[str, float]) -> dict[str, float]:
    return {name: value - before.get(name, 0.0) for name, value in sums.items()}


class Scoring:
    """One scoring of a lineup, under way.

    For each step call `update`, and then `begin_episodes` unless it `is_over`.
    """

    def __init__(self, roster: Roster, lineup: Lineup, plan: ScoringPlan) -> None:
        self.lineup = lineup
        self.plan = plan
        self._roster = roster
        self.decisions = 0
        self.witness: Witness | None = None
        self._arenas = self._choose_arenas()
        # The seats that each give a quota. One that fills later joins only while its brain is short of episodes.
        self._panel = {seat for seats in roster.seats.values() for seat in seats if self._includes(seat)}
        self._counts: dict[LiveEpisode, _CountStart] = {}
        self._meters: dict[LiveEpisode, JitterMeter] = {}  # of the episodes that are being counted
        self._styles: dict[LiveEpisode, dict[str, float]] = {}  # likewise
        self._begun: Counter[Seat] = Counter()  # counts, finished or not
        self._episodes: dict[str, list[Sample]] = defaultdict(list)
        self._stats: dict[str, list[Sample]] = defaultdict(list)
        self._earned: dict[str, float] = defaultdict(float)  # by brain: the mean reward of its seats so far
        self._first_count_at: int | None = None  # in decisions
        self._last_event_at = roster.exchanges

    def _arena_of(self, seat: Seat) -> Hashable:
        return seat.arena(self.plan.arena)

    def _choose_arenas(self) -> set[Hashable] | None:
        """Return the arenas to score, or None for all. They are spread evenly, in case arenas differ."""
        arenas = list({self._arena_of(seat): None for seats in self._roster.seats.values() for seat in seats})
        if self.plan.most_arenas is None or self.plan.most_arenas >= len(arenas):
            return None
        return {arenas[index * len(arenas) // self.plan.most_arenas] for index in range(self.plan.most_arenas)}

    def _includes(self, seat: Seat) -> bool:
        return self._arenas is None or self._arena_of(seat) in self._arenas

    @property
    def _scored_brains(self) -> list[str]:
        return [brain for brain in self._roster.seats if self.lineup.is_scored(brain)]

    @property
    def _wanted(self) -> int:
        """The episodes that each brain must give."""
        return self.plan.episodes if self.decisions < self.plan.allowance else 1

    def _quota(self) -> int:
        """Return how many episodes each seat gives.

        It is the same for all brains, so that they play the same matches.
        """
        seats = Counter(seat.brain for seat in self._panel)
        fewest_seats = min((seats[brain] for brain in self._scored_brains if brain in seats), default=1)
        return math.ceil(self._wanted / fewest_seats)

    def _owes_episodes(self, brain: str, quota: int) -> bool:
        """Return whether an agent of the brain that is playing has yet to give its quota."""
        seats = (episode.seat for episode in self._roster.playing[brain].values())
        return any(self._begun[seat] < quota and seat in self._panel for seat in seats)

    @property
    def progress(self) -> tuple[int, int]:
        """The episodes that have been counted, and about how many will be."""
        done = sum(map(len, self._episodes.values()))
        return done, max(self._wanted * len(self._scored_brains), done + len(self._counts))

    def __str__(self) -> str:
        done, total = self.progress
        return f"{done:,}/{total:,} episodes  {self.decisions:,} decisions"

    def begin_episodes(self, step: Step) -> None:
        """Hand the episodes that begin in this step to the lineup, and count those that are wanted."""
        beginning = [episode for episode in self._at_a_beginning(step) if self._includes(episode.seat)]
        if not beginning or self._counted_decisions >= self.plan.max_steps:
            return
        for episode in beginning:
            self._roster.hand_over(episode, self.lineup)
        unready_arenas = {
            self._arena_of(episode.seat) for episode in self._roster.episodes() if not self._plays(episode)
        }
        scored = self._scored_brains
        short_brains = [brain for brain in scored if self._missing(brain) > 0]
        self._panel.update(episode.seat for episode in beginning if episode.seat.brain in short_brains)
        quota = self._quota()
        luck_by_group = {episode.seat.group: count.luck for episode, count in self._counts.items()}
        # A brain whose agents have become fewer must take more episodes from those that are left.
        missing = {brain: 0 if self._owes_episodes(brain, quota) else self._missing(brain) for brain in scored}
        for episode in beginning:
            seat = episode.seat
            is_wanted = (
                seat in self._panel and seat.brain in scored and (self._begun[seat] < quota or missing[seat.brain] > 0)
            )
            if is_wanted and self._arena_of(seat) not in unready_arenas:
                missing[seat.brain] -= 1
                luck = luck_by_group.setdefault(seat.group, object()) if seat.group else None
                self._begin_count(episode, luck)

    def _at_a_beginning(self, step: Step) -> list[LiveEpisode]:
        """Return the episodes that have just begun, and those so long that they may have no end."""
        episodes = list(self._roster.changes.begun)
        for brain, (_, decisions) in step.brains.items():
            for agent in decisions.ids.tolist():
                episode = self._roster.playing[brain][agent]
                if self.plan.horizons.is_outlasted_by(episode) and episode not in self._counts:
                    episodes.append(episode)
        return episodes

    def _plays(self, episode: LiveEpisode) -> bool:
        """Return whether the lineup plays this episode as Unity would."""
        is_clean = episode.is_whole and not episode.is_mixed and episode.lesson == self._roster.lesson
        return episode.lineup is self.lineup and (is_clean or self.plan.horizons.is_outlasted_by(episode))

    def _missing(self, brain: str) -> int:
        """Return how many more episodes of the brain must begin to be counted."""
        running = sum(episode.seat.brain == brain for episode in self._counts)
        return self._wanted - len(self._episodes.get(brain, ())) - running

    def _begin_count(self, episode: LiveEpisode, luck: Hashable) -> None:
        self._counts[episode] = _CountStart(
            self._roster.exchanges,
            episode.total,
            episode.length,
            luck,
            dict(self._earned),
            dict(episode.reward_parts),
            dict(episode.events),
        )
        self._begun[episode.seat] += 1
        self._last_event_at = self._roster.exchanges
        if self._first_count_at is None:
            self._first_count_at = self.decisions

    def note_actions(self, step: Step, actions: Mapping[str, Actions], brains: Mapping[str, BrainSpec]) -> None:
        """Take in the actions that answer this step, for the jitter of the episodes that are being counted."""
        if self.witness:
            self.witness.note_actions(step, actions)
        for brain, (_, decisions) in step.brains.items():
            for row, agent in enumerate(decisions.ids.tolist()):
                episode = self._roster.playing[brain][agent]
                if episode in self._counts:
                    if episode not in self._meters:
                        self._meters[episode] = JitterMeter(brains[brain].actions)
                        dials = zip(brains[brain].sensors, decisions.observations, strict=False)
                        self._styles[episode] = {one.style: float(values[row, 0]) for one, values in dials if one.style}
                    self._meters[episode].add(actions[brain], decisions.allowed, row)

    def update(self, step: Step, changes: Changes) -> None:
        """Take in what the lineup's latest actions led to."""
        if self.witness and changes.ended:
            self.witness.note_endings(step)
        for episode in changes.abandoned:
            self._panel.discard(episode.seat)
            self._meters.pop(episode, None)
            self._styles.pop(episode, None)
            if self._counts.pop(episode, None):
                self._begun[episode.seat] -= 1
        self._take_stats(step, changes.ended)
        if len(self._roster.seats) > 1:
            for brain, brain_step in step.brains.items():
                paid = sum(float(records.rewards.sum() + records.group_rewards.sum()) for records in brain_step)
                self._earned[brain] += paid / max(len(self._roster.seats.get(brain, ())), 1)
        for episode in changes.ended:
            if episode in self._counts:
                self._finish(episode, self._sample(episode)._replace(points=episode.points))
        for episode, count in list(self._counts.items()):
            horizon = self.plan.horizons.of(episode.seat.brain)
            if episode.length - count.length >= horizon:
                sample = self._sample(episode)._replace(points=self._points_so_far(episode), horizon=horizon)
                self._finish(episode, sample)

    def _take_stats(self, step: Step, ended: Sequence[LiveEpisode]) -> None:
        """Keep the step's statistics, if they are the lineup's.

        Unity does not say whose a statistic is, so it goes with the episodes that end beside it, if any do.
        """
        if not (step.stats and self._counts):
            return
        if ended:
            is_ours = any(episode in self._counts for episode in ended) and all(map(self._plays, ended))
        else:
            is_ours = all(map(self._plays, self._roster.episodes()))
        if is_ours:
            for stat in step.stats:
                self._stats[stat.name].append(Sample(stat.value))

    def _sample(self, episode: LiveEpisode) -> Sample:
        count = self._counts[episode]
        return Sample(
            episode.total - count.total,
            episode.length - count.length,
            count.luck,
            reward_parts=_gained(episode.reward_parts, count.reward_parts),
            events=_gained(episode.events, count.events),
            reversals=self._meters[episode].reversals() if episode in self._meters else Reversals(),
            styles=self._styles.get(episode, {}),
        )

    def _points_so_far(self, episode: LiveEpisode) -> float | None:
        """Judge a match that has not ended by what the other sides have earned meanwhile."""
        before = self._counts[episode].earned
        side = side_of(episode.seat.brain)
        rivals = [earned - before.get(brain, 0) for brain, earned in self._earned.items() if side_of(brain) != side]
        return self._roster.referee.by_returns(self._sample(episode).total, float(np.mean(rivals))) if rivals else None

    def _finish(self, episode: LiveEpisode, sample: Sample) -> None:
        count = self._counts.pop(episode)
        if self.witness:
            self.witness.note_count(episode, count.exchange, sample)
        self._meters.pop(episode, None)
        self._styles.pop(episode, None)
        self._episodes[episode.seat.brain].append(sample)
        self._last_event_at = self._roster.exchanges

    @property
    def has_begun(self) -> bool:
        """Whether it has begun to count any episode."""
        return self._first_count_at is not None

    @property
    def _counted_decisions(self) -> float:
        """The decisions since the first count began. Waiting for that may itself take `max_steps`."""
        if self._first_count_at is None:
            return self.decisions - self.plan.max_steps
        return self.decisions - self._first_count_at

    @property
    def is_over(self) -> bool:
        """Whether it has all the episodes that it wants, or all that it can get."""
        plan = self.plan
        waited = self._roster.exchanges - self._last_event_at
        has_stalled = waited > max(STALLED_AFTER, 20 * plan.horizons.usual)
        if has_stalled or self._counted_decisions >= 2 * plan.max_steps:
            return True
        if self._counts:
            return False
        if self._counted_decisions >= plan.max_steps:
            return True
        quota = self._quota()
        scored = self._scored_brains
        if any(self._owes_episodes(brain, quota) for brain in scored):
            return False
        lacks_episodes = any(
            self._missing(brain) > 0 and (brain in self._episodes or self._roster.playing[brain]) for brain in scored
        )
        absent_behaviors = set(plan.expected) - set(map(behavior_of, self._episodes))
        if lacks_episodes or absent_behaviors or not self._episodes:
            return waited > plan.horizons.usual
        return True

    def tally(self, interrupted: bool = False) -> Tally:
        """Return what has been counted.

        If it stops early, leaving out every running episode would favour short ones. So one is kept, as cut short,
        unless its seat has given another and it is still shorter than the longest that ended.
        """
        episodes = {brain: list(samples) for brain, samples in self._episodes.items()}
        longest = {brain: max(sample.length for sample in samples) for brain, samples in episodes.items()}
        for episode in self._counts:
            sample = self._sample(episode)
            brain = episode.seat.brain
            if self._begun[episode.seat] == 1 or sample.length > longest.get(brain, 0):
                episodes.setdefault(brain, []).append(sample._replace(cut_short=True))
        ordered = {brain: episodes[brain] for brain in self._roster.seats if brain in episodes}
        beside_learners = self._arenas is not None
        return Tally(
            ordered, dict(self._stats), self.decisions, beside_learners=beside_learners, interrupted=interrupted
        )
