"""Counts the decisions that each behaviour has learnt from, against its own `max_steps`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from unity_rl.config import brains as routing
from unity_rl.config.settings import Config
from unity_rl.spec import Step, behavior_of


def saved_counts(state: Mapping[str, Any]) -> dict[str, int]:
    """From a checkpoint. One without these counts has each learner's, which stand in for them."""
    by_learner = {
        brain["name"]: squad["counters"]["steps"]
        for squad in state["squads"]
        for role in squad["team"]["roles"]
        for brain in role["brains"]
    }
    return {behavior_of(brain): steps for brain, steps in by_learner.items()} | dict(state.get("behavior_steps", {}))


class Quotas:
    def __init__(self, config: Config, done: Mapping[str, int]) -> None:
        self.done = Counter(done)
        self._config = config
        self._limits: dict[str, int | None] = {}

    def enlist(self, behaviors: Iterable[str]) -> None:
        self._limits |= {behavior: routing.step_limit(self._config, behavior) for behavior in behaviors}

    def count(self, step: Step, retired: set[str]) -> int:
        """Add the step's decisions, but for those of retired behaviours, and return how many that was."""
        counted = 0
        for brain, (_, decisions) in step.brains.items():
            if (behavior := behavior_of(brain)) not in retired:
                self.done[behavior] += len(decisions)
                counted += len(decisions)
        return counted

    def share_done(self, behaviors: Iterable[str] | None = None) -> float:
        """That of the behaviour which is furthest from its limit; 0 if one has no limit."""
        names = self._limits if behaviors is None else behaviors
        return min((self.done[n] / limit if (limit := self._limits.get(n)) else 0.0 for n in names), default=0.0)

    @property
    def length(self) -> int:
        """The steps that the run is expected to take."""
        return self._config.run.steps or routing.learning_length(self._config, self._limits)
