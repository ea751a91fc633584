"""Feeds a run's episodes, losses and statistics to the CSV file, TensorBoard, the plot and the progress bar."""

import contextlib
import time
from collections import defaultdict, deque
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from unity_rl.agents.learner import Metrics
from unity_rl.config.settings import RunSettings
from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.experience.group_rewards import GroupRewards
from unity_rl.files import safe_name
from unity_rl.report.board import Board
from unity_rl.report.live import LiveWindow
from unity_rl.report.metrics import MetricsFile
from unity_rl.report.progress import Progress
from unity_rl.report.refresher import PlotRefresher
from unity_rl.spec import Stat, Step, behavior_of
from unity_rl.training.evaluation import Evaluation
from unity_rl.training.folder import RunFolder

RETURN, GROUP_RETURN = "Environment/Cumulative Reward", "Environment/Group Cumulative Reward"


class Reporter(contextlib.ExitStack):
    def __init__(
        self, folder: RunFolder, run: RunSettings, quiet: bool, checkpoint: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        assert run.steps
        steps, saved = (checkpoint["steps"], checkpoint["reporter"]) if checkpoint else (0, {})
        self.episodes: int = saved.get("episodes", 0)
        self.recent: dict[str, deque[tuple[float, int]]] = defaultdict(lambda: deque(maxlen=100))  # return and length
        self._tracker, self._group_rewards = EpisodeTracker(), GroupRewards()
        for brain, episodes in saved.get("recent", {}).items():
            self.recent[brain].extend(map(tuple, episodes))
        self._started: float = time.monotonic() - saved.get("seconds", 0)
        self._next_flush = 0.0
        self._summary_every = self._next_summary = min(max(run.steps // 100, 1), 5000)
        self._pending: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._losses: dict[str, Metrics] = defaultdict(dict)
        self._stats: list[Stat] = []
        self._means: dict[str, float] = {}
        self._note = ""
        self._metrics = self.enter_context(
            contextlib.closing(MetricsFile(folder.metrics, saved.get("metrics_bytes", 0)))
        )
        self.board = self.enter_context(
            contextlib.closing(Board(folder.path / "tensorboard", steps if checkpoint else None))
        )
        self._progress = self.enter_context(Progress(run.steps, steps, quiet))
        self._plot = self.enter_context(
            contextlib.closing(PlotRefresher(folder.metrics, folder.path.name, folder.plot))
        )
        if run.live:
            self.enter_context(contextlib.closing(LiveWindow(folder.metrics, folder.path.name)))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def note_step(self, step: Step, steps: int, losses: Mapping[str, Metrics]) -> None:
        ended = self._tracker.update(step)
        for episode in ended:
            self._metrics.add(steps, self.seconds, episode.brain, "train", episode.total, episode.length)
            self.recent[episode.brain].append((episode.total, episode.length))
            pending = self._pending[behavior_of(episode.brain)]
            pending[RETURN].append(episode.total)
            pending["Environment/Episode Length"].append(episode.length)
        for brains, total in self._group_rewards.update(step).ended:
            for behavior in set(map(behavior_of, brains)):
                self._pending[behavior][GROUP_RETURN].append(total)
        self.episodes += len(ended)
        for brain in {episode.brain for episode in ended}:
            self._means[brain] = fmean(total for total, _ in self.recent[brain])
        for behavior, metrics in losses.items():
            self._losses[behavior] |= metrics
        self._stats += step.stats
        self._progress.update(steps, self._means, self._note)
        if steps >= self._next_summary:
            self._next_summary = steps + self._summary_every
            self._summarise(steps)
        if (now := time.monotonic()) >= self._next_flush:
            self._next_flush = now + 1
            self._flush()
            self._plot.poll()

    def note_evaluation(self, evaluation: Evaluation, steps: int) -> None:
        for brain, score in evaluation.brains.items():
            self._metrics.add(steps, self.seconds, brain, "eval", score.mean, score.length)
            scalars = {"Evaluation/Cumulative Reward": score.mean, "Evaluation/Episode Length": score.length}
            scalars |= {f"Evaluation/{name}": value for name, value in evaluation.stats.items()}
            self.board.scalars(safe_name(behavior_of(brain)), steps, scalars)
        self._note = "evaluated " + ", ".join(f"{score.mean:.4g}" for score in evaluation.brains.values())

    def _summarise(self, steps: int) -> None:
        stats: dict[tuple[str, str], list[float]] = defaultdict(list)
        for stat in self._stats:
            stats[stat.name, stat.aggregation].append(stat.value)
        for behavior in self._pending.keys() | self._losses.keys():
            name, pending = safe_name(behavior), self._pending.pop(behavior, {})
            scalars = {tag: fmean(values) for tag, values in pending.items()}
            scalars |= {tag: float(value) for tag, value in self._losses[behavior].items()}
            self._losses[behavior] = {}
            for (tag, how), values in stats.items():
                scalars[tag] = values[-1] if how == "latest" else sum(values) / (1 if how == "sum" else len(values))
                if how == "histogram":
                    self.board.histogram(name, steps, f"{tag}_hist", values)
            self.board.scalars(name, steps, scalars)
            if RETURN in pending:
                self.board.histogram(name, steps, f"{RETURN}_hist", pending[RETURN])
        self._stats = self._stats if not self._losses else []

    def _flush(self) -> int:
        self.board.flush()
        return self._metrics.flush()

    def plot(self) -> None:
        self._plot.draw()

    def state(self, steps: int) -> dict[str, Any]:
        """Write out all that is pending, and say where a resumed run takes over."""
        self._summarise(steps)
        recent = {brain: list(episodes) for brain, episodes in self.recent.items()}
        return {"episodes": self.episodes, "seconds": self.seconds, "metrics_bytes": self._flush(), "recent": recent}
