"""Counts a run's steps by behaviour, against its limits."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from unity_rl.config import brains as routing
from unity_rl.settings.config import Config
from unity_rl.spec import behavior_of
from unity_rl.steps import Step


class StepCounter:
    def __init__(self, config: Config, done: Mapping[str, int]) -> None:
        self.done = Counter({behavior_of(name): steps for name, steps in done.items()})
        self.episodes = 0  # for a run whose length is in episodes
        self.seconds = 0.0  # likewise for one in minutes
        self.is_open_ended = routing.is_open_ended(config)
        self._config = config
        self._limits: dict[str, int | None] = {}

    def add_behaviors(self, behaviors: Iterable[str]) -> None:
        self._limits |= {behavior: routing.step_limit(self._config, behavior) for behavior in behaviors}

    def count(self, step: Step, finished: Collection[str]) -> None:
        """Count the step's decisions, but for those of the behaviours that have `finished` learning."""
        for brain, (_, decisions) in step.brains.items():
            behavior = behavior_of(brain)
            if behavior not in finished:
                self.done[behavior] += len(decisions)

    def share_done(self, behaviors: Iterable[str] | None = None) -> float:
        """Return the least share of its `max_steps` that any of these behaviours, or of all, has done.

        A behaviour without `max_steps` has done 0.
        """
        shares = []
        for behavior in self._limits if behaviors is None else behaviors:
            limit = self._limits.get(behavior)
            shares.append(self.done[behavior] / limit if limit else 0.0)
        return min(shares, default=0.0)

    @property
    def episode_progress(self) -> float:
        return self.episodes / self._config.run.episodes if self._config.run.episodes else 0

    @property
    def time_progress(self) -> float:
        return self.seconds / (60 * self._config.run.minutes) if self._config.run.minutes else 0

    def progress(self, behaviors: Iterable[str] | None = None) -> float:
        """Return the share of their learning that these behaviours, or all, have done.

        The first limit to be met counts. In a run without a length it is 0.
        """
        of_run = self.done.total() / self._config.run.steps if self._config.run.steps else 0
        return min(1.0, max(self.episode_progress, self.time_progress, of_run, self.share_done(behaviors)))

    @property
    def most_steps(self) -> int | None:
        """The steps after which the run ends at the latest, if there is such a limit."""
        return self.length if self._config.run.steps or any(self._limits.values()) else None

    @property
    def length(self) -> int:
        """The steps that the run is expected to take, or the usual length if it was given none in steps."""
        return self._config.run.steps or routing.learning_length(self._config, self._limits)
