"""Scores a policy, with an equal number of episodes from each agent so that short episodes do not crowd out long."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Protocol, Self

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.evaluation.play import play
from unity_rl.evaluation.results import Outcomes, Result, ResultTracker
from unity_rl.experience.episodes import Episode, EpisodeTracker
from unity_rl.experience.slots import PLAYING, SlotAssignment
from unity_rl.experience.team import Role, Team
from unity_rl.onnx_export.model import Model
from unity_rl.spec import Actions, BrainSpec, Step, behavior_of, side_of

DEVIATIONS = 1.645  # chance exceeds this many one time in twenty


class Player(Protocol):
    """A `Policy`, or a `Match` of two. The brains that it has models for are scored."""

    def models_for(self, brain: str) -> Sequence[Model]: ...

    def act(self, step: Step) -> dict[str, Actions]: ...


@dataclass(frozen=True)
class Score:
    mean: float
    std: float
    episodes: int
    length: float
    unfinished: int  # episodes that the step cap cut short, counted with their return so far
    error: float | None = None  # the mean's standard error, with a group's episode counted once; None if there is one

    @property
    def is_whole(self) -> bool:
        return self.episodes > 0 and not self.unfinished

    @classmethod
    def of(cls, episodes: Sequence[Episode], unfinished: int = 0, trials: Sequence[Hashable] = ()) -> Self:
        """`trials` is equal for episodes that shared their luck. By default none did."""
        totals, lengths = np.array([(episode.total, episode.length) for episode in episodes] or [(0.0, 0)]).T
        deviations: dict[Hashable, float] = defaultdict(float)
        for trial, deviation in zip(trials or range(len(totals)), totals - totals.mean(), strict=True):
            deviations[trial] += deviation
        count = len(deviations)
        error = math.hypot(*deviations.values()) * math.sqrt(count / (count - 1)) / len(totals) if count > 1 else None
        return cls(float(totals.mean()), float(totals.std()), len(episodes), float(lengths.mean()), unfinished, error)


def beats(first: Collection[Score], second: Collection[Score]) -> bool:
    """Whether one team's mean exceeds the other's by more than luck explains. Teammates' errors add up in full."""
    errors = [fmean(math.inf if own.error is None else own.error for own in team) for team in (first, second)]
    return fmean(own.mean for own in first) - fmean(own.mean for own in second) > DEVIATIONS * math.hypot(*errors)


@dataclass(frozen=True)
class Evaluation:
    brains: dict[str, Score]
    stats: dict[str, float]  # the means of the scene's own statistics
    steps: int
    outcomes: dict[str, Outcomes] = field(default_factory=dict)  # by brain, in a scene with opposing teams
    measures: dict[str, Score] = field(default_factory=dict)  # those statistics, with their spread
    trials: dict[str, int] = field(default_factory=dict)  # by brain: its episodes, with a group's counted once

    @property
    def judged(self) -> dict[str, Score]:
        """The brains whose scores rest on whole episodes."""
        return {brain: score for brain, score in self.brains.items() if score.is_whole}


class _Tally:
    """One brain's episodes. Quotas belong to slots, which a new id inherits from a lost one."""

    def __init__(self, spec: BrainSpec, agents: int, episodes: int) -> None:
        self._name = spec.name
        self._slots = SlotAssignment(Team((Role(spec.name, (spec,)),)))
        self._quota = math.ceil(episodes / agents)
        self._wanted = self._quota * agents
        self._started: Counter[int] = Counter()
        self.running: dict[int, int] = {}  # the slots of agents whose current episode counts
        self.episodes: list[Episode] = []
        self.points: list[float] = []
        self._trial_of: dict[int, Hashable] = {}  # by running agent
        self._open_trials: dict[int, Hashable] = {}  # by group
        self._trials: list[Hashable] = []  # by episode

    @property
    def complete(self) -> bool:
        return len(self.episodes) >= self._wanted and not self.running

    @property
    def trials(self) -> int:
        return len(set(self._trials))

    def update(self, step: Step, ended: list[Episode], results: list[Result]) -> None:
        for agent in list(filter(step.abandons, self.running)):
            self._started[self.running.pop(agent)] -= 1
        self.points += [r.points for r in results if r.brain == self._name and r.agent in self.running]
        for episode in ended:
            if episode.brain == self._name and self.running.pop(episode.agent, None) is not None:
                self.episodes.append(episode)
                self._trials.append(self._trial_of[episode.agent])
        own = {self._name: step.brains[self._name]} if self._name in step.brains else {}
        for assigned in self._slots.place(Step(own, (), step.restarted, step.dropped)).decisions.values():
            if (starting := assigned.arrivals != PLAYING).any():
                columns = assigned.records.ids, assigned.records.groups, assigned.instances
                self._start(*(column[starting].tolist() for column in columns))

    def _start(self, agents: list[int], groups: list[int], slots: list[int]) -> None:
        """A group's trial lasts until none of its counted episodes is running."""
        going_on = set(map(self._trial_of.__getitem__, self.running))
        self._open_trials = {group: trial for group, trial in self._open_trials.items() if trial in going_on}
        for agent, group, slot in zip(agents, groups, slots, strict=True):
            if self._started[slot] < self._quota and len(self.episodes) < self._wanted:
                self._started[slot] += 1
                self.running[agent] = slot
                self._trial_of[agent] = self._open_trials.setdefault(group, object()) if group else object()

    def score(self, tracker: EpisodeTracker) -> Score:
        # An agent that has finished an episode has had its say, unless it is now in a longer one than any that ended.
        longest = max((episode.length for episode in self.episodes), default=0)
        cut = [
            agent
            for agent, slot in self.running.items()
            if self._started[slot] == 1 or tracker.so_far(self._name, agent).length > longest
        ]
        episodes = self.episodes + [tracker.so_far(self._name, agent) for agent in cut]
        return Score.of(episodes, len(cut), [*self._trials, *map(self._trial_of.__getitem__, cut)])


def run_evaluation(
    env: Env,
    policy: Player,
    episodes: int,
    max_steps: int,
    expected: Collection[str] = (),
    patience: float = math.inf,
    ending: Collection[str] = (),
) -> Evaluation:
    """Resets `env`, and leaves it in need of another reset.

    It waits for the `expected` behaviours to appear, but only for `patience` decisions on a brain whose episodes
    have not ended yet, and that is not among those known to be `ending`.
    """
    result_tracker, steps = ResultTracker(), 0
    tallies: dict[str, _Tally] = {}
    stats: dict[str, list[float]] = {}
    for exchange in play(env, policy.act):
        step = exchange.step
        for brain, (_, decisions) in step.brains.items():
            if brain not in tallies and len(decisions) and policy.models_for(brain):
                tallies[brain] = _Tally(env.brains[brain], len(decisions), episodes)
        results = result_tracker.update(step) if len(set(map(side_of, env.brains))) > 1 else []
        for tally in tallies.values():
            tally.update(step, exchange.ended, results)
        for stat in step.stats:
            stats.setdefault(stat.name, []).append(stat.value)
        awaited = {behavior_of(brain) for brain, tally in tallies.items() if not tally.complete}
        awaited |= set(expected).difference(map(behavior_of, tallies))
        if steps >= patience:
            awaited &= {behavior_of(brain) for brain in (*ending, *(b for b in tallies if tallies[b].episodes))}
        if steps >= max_steps or (not awaited and (tallies or steps >= patience)):
            break
        steps += step.decision_count
    scores = {brain: tally.score(exchange.episodes) for brain, tally in tallies.items()}
    outcomes = {brain: Outcomes.of(tally.points) for brain, tally in tallies.items() if tally.points}
    measures = {name: Score.of([Episode(name, 0, value, 0) for value in values]) for name, values in stats.items()}
    trials = {brain: tally.trials for brain, tally in tallies.items()}
    return Evaluation(scores, {name: own.mean for name, own in measures.items()}, steps, outcomes, measures, trials)
