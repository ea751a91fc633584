"""Counts a run's steps by behaviour, against its limits."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from unity_rl.config import brains as routing
from unity_rl.settings.config import Config
from unity_rl.spec import Step, behavior_of


class StepCounter:
    def __init__(self, config: Config, done: Mapping[str, int]) -> None:
        self.done = Counter({behavior_of(name): steps for name, steps in done.items()})
        self.episodes = 0  # for a run whose length is in episodes
        self._config = config
        self._limits: dict[str, int | None] = {}

    def add_behaviors(self, behaviors: Iterable[str]) -> None:
        self._limits |= {behavior: routing.step_limit(self._config, behavior) for behavior in behaviors}

    def count(self, step: Step, finished: Collection[str]) -> None:
        for brain, (_, decisions) in step.brains.items():
            if (behavior := behavior_of(brain)) not in finished:
                self.done[behavior] += len(decisions)

    def share_done(self, behaviors: Iterable[str] | None = None) -> float:
        """Of `max_steps`, for the behaviour which is furthest from its own; 0 if one has none."""
        names = self._limits if behaviors is None else behaviors
        return min((self.done[n] / limit if (limit := self._limits.get(n)) else 0.0 for n in names), default=0.0)

    @property
    def episode_progress(self) -> float:
        return self.episodes / self._config.run.episodes if self._config.run.episodes else 0

    def progress(self, behaviors: Iterable[str] | None = None) -> float:
        """The share of their learning that these behaviours, or all, have done. The first limit to be met counts."""
        of_run = self.done.total() / self._config.run.steps if self._config.run.steps else 0
        return min(1.0, max(self.episode_progress, of_run, self.share_done(behaviors)))

    @property
    def length(self) -> int:
        """The steps that the run is expected to take."""
        return self._config.run.steps or routing.learning_length(self._config, self._limits)
