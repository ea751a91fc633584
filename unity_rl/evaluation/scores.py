"""Scores a policy, with an equal number of episodes from each agent so that short episodes do not crowd out long."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.evaluation.play import play
from unity_rl.evaluation.results import Outcomes, Result, ResultTracker
from unity_rl.experience.episodes import Episode, EpisodeTracker
from unity_rl.experience.slots import PLAYING, SlotAssignment
from unity_rl.experience.team import Role, Team
from unity_rl.onnx_export.model import Model
from unity_rl.spec import Actions, BrainSpec, Step, side_of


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

    @classmethod
    def of(cls, episodes: Sequence[Episode], unfinished: int = 0) -> Self:
        totals, lengths = np.array([(episode.total, episode.length) for episode in episodes] or [(0.0, 0)]).T
        return cls(float(totals.mean()), float(totals.std()), len(episodes), float(lengths.mean()), unfinished)


@dataclass(frozen=True)
class Evaluation:
    brains: dict[str, Score]
    stats: dict[str, float]  # the means of the scene's own statistics
    steps: int
    outcomes: dict[str, Outcomes] = field(default_factory=dict)  # by brain, in a scene with opposing teams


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

    @property
    def complete(self) -> bool:
        return len(self.episodes) >= self._wanted and not self.running

    def update(self, step: Step, ended: list[Episode], results: list[Result]) -> None:
        for agent in list(filter(step.abandons, self.running)):
            self._started[self.running.pop(agent)] -= 1
        self.points += [r.points for r in results if r.brain == self._name and r.agent in self.running]
        self.episodes += [e for e in ended if e.brain == self._name and self.running.pop(e.agent, None) is not None]
        own = {self._name: step.brains[self._name]} if self._name in step.brains else {}
        for assigned in self._slots.place(Step(own, (), step.restarted, step.dropped)).decisions.values():
            starting = assigned.arrivals != PLAYING
            for agent, slot in zip(
                assigned.records.ids[starting].tolist(), assigned.instances[starting].tolist(), strict=True
            ):
                if self._started[slot] < self._quota and len(self.episodes) < self._wanted:
                    self._started[slot] += 1
                    self.running[agent] = slot

    def score(self, tracker: EpisodeTracker) -> Score:
        # An agent that has finished an episode has had its say; only one that never did is judged unfinished.
        cut = [tracker.so_far(self._name, agent) for agent, slot in self.running.items() if self._started[slot] == 1]
        return Score.of(self.episodes + cut, len(cut))


def run_evaluation(env: Env, policy: Player, episodes: int, max_steps: int) -> Evaluation:
    """Resets `env`, and leaves it in need of another reset."""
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
        if steps >= max_steps or (tallies and all(tally.complete for tally in tallies.values())):
            break
        steps += step.decision_count
    scores = {brain: tally.score(exchange.episodes) for brain, tally in tallies.items()}
    outcomes = {brain: Outcomes.of(tally.points) for brain, tally in tallies.items() if tally.points}
    return Evaluation(scores, {name: float(np.mean(values)) for name, values in stats.items()}, steps, outcomes)
