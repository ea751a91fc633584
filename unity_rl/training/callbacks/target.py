"""Stops a run once its training episodes reach the target, as Udacity's projects are judged."""

from collections import deque
from statistics import fmean

from unity_rl.spec import behavior_of
from unity_rl.steps import Step
from unity_rl.training.episode_history import Finished
from unity_rl.training.runner import Callback, Runner, Scalars


class TrainingTarget(Callback):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._windows: dict[str, deque[float]] = {}  # by behaviour, or the one measure
        self._lesson = 0

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        measure = self.group.config.eval.measure
        finished = self.runner.episodes.in_this_lesson
        if self._lesson != self.runner.env.roster.lesson:
            self._lesson = self.runner.env.roster.lesson
            self._windows = {}
        if measure:
            values = [(stat.name, stat.value) for stat in finished.stats if stat.name == measure]
        else:
            values = [(behavior_of(episode.brain), episode.total) for episode in finished.episodes]
        if not values:
            return
        for name, value in values:
            self._windows.setdefault(name, deque(maxlen=self.group.config.run.target_window)).append(value)
        names = [measure] if measure else self.group.trained
        is_reached = all(map(self._is_at_target, names))
        if is_reached and all(callback.allows_early_stop() for callback in self.runner.callbacks):
            self.runner.stop_reason = "target reached"

    def _is_at_target(self, name: str) -> bool:
        """Return whether that window is full, and its mean has reached the target."""
        config = self.group.config
        window = self._windows.get(name, ())
        if len(window) != config.run.target_window:
            return False
        target = config.run.target_return or 0
        return fmean(window) <= target if config.eval.minimise else fmean(window) >= target
