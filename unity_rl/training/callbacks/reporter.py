"""Feeds a run's episodes, losses and statistics to the CSV file, TensorBoard, the plot and the progress bar."""

import contextlib
import time
from collections import defaultdict
from statistics import fmean

from unity_rl.evaluation.scores import Evaluation
from unity_rl.experience.episodes import RETURN, Finished
from unity_rl.files import Spared, safe_name
from unity_rl.report.board import Board
from unity_rl.report.live import LiveWindow
from unity_rl.report.metrics import MetricsFile
from unity_rl.report.progress import Progress
from unity_rl.report.refresher import PlotRefresher
from unity_rl.runs.migrations import Json
from unity_rl.runs.plan import Plan
from unity_rl.spec import Stat, Step
from unity_rl.training.runner import Callback, Runner, Scalars


class Reporter(Callback):
    name = "reports"

    def __init__(self, runner: Runner, stack: contextlib.ExitStack, quiet: bool) -> None:
        """`stack` closes its files and windows."""
        super().__init__(runner)
        folder, steps, length = runner.folder, self.group.steps, self.group.counter.length
        self._started: float = time.monotonic() - self.saved.get("seconds", 0)
        self._next_flush = self.seconds_at_end = 0.0
        self._summary_every = self._next_summary = min(max(length // 100, 1), 5000)
        self._pending: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._losses: Scalars = defaultdict(dict)
        self._stats: list[Stat] = []
        self._means: dict[str, float] = {}
        self._note = ""
        self._spared = Spared("Some of the run's reports are missing or out of date; training goes on.")
        self._described: list[Plan] = []
        self._metrics = MetricsFile(folder.metrics, self.saved.get("metrics_bytes", 0))
        stack.callback(self._close, self._metrics)
        self._board = Board(folder.path / "tensorboard", steps if self.saved else None)
        stack.callback(self._close, self._board)
        self._plot = PlotRefresher(folder.metrics, folder.path.name, folder.plot)
        stack.callback(self._plot.close)
        if self.group.config.run.live:
            stack.callback(LiveWindow(folder.metrics, folder.path.name).close)
        self._progress = stack.enter_context(Progress(length, steps, quiet))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        with self._spared:
            self._report(step, finished, scalars)

    def _report(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        steps = self.group.steps
        for episode in finished.episodes:
            self._metrics.add(steps, self.seconds, episode.brain, "train", episode.total, episode.length)
        for brain in {episode.brain for episode in finished.episodes}:
            self._means[brain] = fmean(total for total, _ in self.runner.episodes.recent[brain])
        for behavior, tag, value in finished.scalars():
            self._pending[behavior][tag].append(value)
        for behavior, own in scalars.items():
            self._losses[behavior] |= own
        self._stats += step.stats
        self._progress.update(steps, self._means, self._note)
        if steps >= self._next_summary:
            self._next_summary = steps + self._summary_every
            self._summarise(steps)
        if (now := time.monotonic()) >= self._next_flush:
            self._next_flush = now + 1
            self._flush()
            self._plot.poll()

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        with self._spared:
            asked_to_cut = self.group.config.eval.max_steps
            for brain, score in (evaluation.brains if asked_to_cut else evaluation.judged).items():
                self._metrics.add(self.group.steps, self.seconds, brain, "eval", score.mean, score.length)
            for behavior, own in scalars.items():
                self._board.scalars(safe_name(behavior), self.group.steps, {tag: float(v) for tag, v in own.items()})
        if evaluation.judged:
            self._note = "evaluated " + ", ".join(f"{score.mean:.4g}" for score in evaluation.judged.values())

    def on_end(self, failed: bool) -> None:
        with self._spared:
            self._plot.draw()
        self.seconds_at_end = self.seconds
        self._progress.__exit__()

    def state(self) -> Json:
        """Write out all that is pending, and say where a resumed run takes over."""
        with self._spared:
            self._describe()
            self._summarise(self.group.steps)
            self._flush()
        return {"seconds": self.seconds, "metrics_bytes": self._metrics.flushed}

    def _close(self, writer: MetricsFile | Board) -> None:
        with self._spared:
            writer.close()

    def _describe(self) -> None:
        """The settings of each trainer that is new, or whose settings have changed."""
        plans = [trainer.plan for trainer in self.group.trainers]
        for plan in (plan for plan in plans if plan not in self._described):
            text = "\n".join(f"\t{key}: {value}" for key, value in plan.as_agent_section().items())
            for behavior in plan.team.role_of:
                self._board.text(safe_name(behavior), "Hyperparameters", text)
        self._described = plans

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
                    self._board.histogram(name, steps, f"{tag}_hist", values)
            self._board.scalars(name, steps, scalars)
            if RETURN in pending:
                self._board.histogram(name, steps, f"{RETURN}_hist", pending[RETURN])
        self._stats = self._stats if not self._losses else []

    def _flush(self) -> None:
        self._metrics.flush()
        self._board.flush()
