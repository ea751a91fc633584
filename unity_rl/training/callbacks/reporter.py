"""Feeds a run's episodes, losses and statistics to the CSV file, TensorBoard, the plot and the progress bar."""

import contextlib
import logging
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from unity_rl.errors import BadInputError
from unity_rl.evaluation.breakdown import means_by_name, tagged
from unity_rl.evaluation.readings import Reading
from unity_rl.evaluation.scores import Evaluation
from unity_rl.evaluation.scoring import Scoring
from unity_rl.experience.episodes import RETURN, Episode
from unity_rl.files import WarnOnFailure
from unity_rl.reporting.board import Board
from unity_rl.reporting.console import FILE_ONLY
from unity_rl.reporting.metrics import MEASURES, MeasuresFile, MetricsFile
from unity_rl.reporting.progress import Progress, standings
from unity_rl.reporting.recent import RecentReturns
from unity_rl.reporting.refresher import PlotRefresher
from unity_rl.reporting.sinks import Sink
from unity_rl.runs.comparing import flattened
from unity_rl.runs.migrations import Json
from unity_rl.runs.plan import Plan
from unity_rl.runs.sharing import shareable_settings
from unity_rl.spec import behavior_of
from unity_rl.steps import Stat, Step
from unity_rl.training.episode_history import Finished
from unity_rl.training.runner import Callback, Runner, Scalars
from unity_rl.training.trainer_group import TrainerGroup

log = logging.getLogger(__name__)


def start_sinks(sinks: Sequence[Sink], group: TrainerGroup, run: Path) -> None:
    """Start the user's sinks, and give them the run's settings without what may be private."""
    settings = group.config.model_dump(mode="json", exclude={"agent", "brains"})
    settings["brains"] = {
        name: trainer.plan.as_agent_section() for trainer in group.trainers for name in trainer.team.role_of
    }
    settings["resumed"] = bool(group.saved)
    for sink in sinks:
        try:
            sink.start(run, shareable_settings(dict(flattened(settings))))
        except Exception as error:  # each tracker has errors of its own
            raise BadInputError(f"The sink {type(sink).__name__} cannot start: {error}") from error


def _aggregate(values: Sequence[float], aggregation: str) -> float:
    if aggregation == "latest":
        return values[-1]
    if aggregation == "sum":
        return float(sum(values))
    return sum(values) / len(values)


class Reporter(Callback):
    name = "reports"

    def __init__(self, runner: Runner, stack: contextlib.ExitStack, quiet: bool, sinks: Sequence[Sink] = ()) -> None:
        """Open the run's report files and its progress bar, which `stack` closes."""
        super().__init__(runner)
        folder = runner.folder
        steps = self.group.steps
        length = self.group.counter.length
        self._started: float = time.monotonic() - self.saved.get("seconds", 0)
        self.seconds_at_end = 0.0
        self._next_flush = 0.0
        self._summary_every = min(max(length // 100, 1), 5000)
        self._next_summary = self._summary_every
        self._pending: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._episodes: dict[str, list[Episode]] = defaultdict(list)  # since the last summary, by behaviour
        self._breakdown_tags: dict[str, set[str]] = defaultdict(set)  # all that have been logged, by behaviour
        self._losses: Scalars = defaultdict(dict)
        self._stats: list[Stat] = []
        self._recent: dict[str, RecentReturns] = defaultdict(RecentReturns)  # this and the next two are by brain
        self._means: dict[str, float] = {}
        self._scores: dict[str, str] = {}
        self._warn_on_failure = WarnOnFailure("Some of the run's reports are missing or out of date; training goes on.")
        self._described: list[Plan] = []
        self._metrics = MetricsFile(folder.metrics, self.saved.get("metrics_bytes", 0))
        stack.callback(self._close, self._metrics)
        self._measures = MeasuresFile(folder.path / MEASURES, self.saved.get("measures_bytes", 0))
        stack.callback(self._close, self._measures)
        self.recent_stats: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=100))
        self._next_log = 0
        self._board = Board(folder.path / "tensorboard", steps if self.saved else None)
        stack.callback(self._close, self._board)
        self._sinks = {
            sink: WarnOnFailure(f"{type(sink).__name__} misses some metrics.") for sink in (self._board, *sinks)
        }
        for sink in sinks:
            stack.callback(self._close, sink)
        self._plot = PlotRefresher(folder.metrics, folder.path.name, folder.plot)
        stack.callback(self._plot.close)
        minutes = self.group.config.run.minutes
        seconds_left = max(60 * minutes - self.seconds, 1e-3) if minutes else None
        progress = Progress(self.group.counter.most_steps, steps, quiet, exploring=True, seconds_limit=seconds_left)
        self.progress = stack.enter_context(progress)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        with self._warn_on_failure:
            self._report(finished, scalars)

    def _report(self, finished: Finished, scalars: Scalars) -> None:
        steps = self.group.steps
        for episode in finished.episodes:
            self._metrics.add(steps, self.seconds, episode.brain, "train", episode.total, episode.length)
            self._episodes[behavior_of(episode.brain)].append(episode)
            self._recent[episode.brain].add(steps, episode.total)
        for brain in {episode.brain for episode in finished.episodes}:
            self._means[brain] = self._recent[brain].mean
        for behavior, tag, value in finished.scalars():
            self._pending[behavior][tag].append(value)
        for behavior, figures in scalars.items():
            self._losses[behavior] |= figures
        self._stats += finished.stats
        for stat in finished.stats:
            self.recent_stats[stat.name].append(stat.value)
        self.progress.update(steps, self._means, self._scores)
        if self.runner.may_be_done:
            self.progress.pause_for("checking whether the target is met")
        if steps >= self._next_summary:
            self._next_summary = steps + self._summary_every
            self._summarise(steps)
        if steps >= self._next_log:
            self._next_log = steps + 5 * self._summary_every
            self._log_standings()
        now = time.monotonic()
        if now >= self._next_flush:
            self._next_flush = now + 1
            self._flush()
            self._plot.poll()

    def on_scoring(self, scoring: Scoring) -> None:
        self.progress.pause_for(f"evaluating: {scoring}")

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        with self._warn_on_failure:
            for brain, score in evaluation.judged.items():
                self._metrics.add(evaluation.policy_step, self.seconds, brain, "eval", score.mean, score.length)
            for behavior, figures in scalars.items():
                self._write(behavior, {tag: float(value) for tag, value in figures.items()}, evaluation.policy_step)
        measure = self.group.config.eval.measure
        measured = f" ({measure} {evaluation.stats[measure]:.4g})" if measure and measure in evaluation.stats else ""
        for brain, score in evaluation.judged.items():
            self._scores[brain] = f"score {score.mean:.4g}{measured} at step {evaluation.policy_step:,}"
        if evaluation.judged:
            self.progress.update(self.group.steps, self._means, self._scores)
            self._log_standings()

    def _log_standings(self) -> None:
        for row in standings(self._means, self._scores):
            log.info(f"Step {self.group.steps:,}, {self.seconds:.0f} s: {row}", extra=FILE_ONLY)

    def on_yardstick(self, reading: Reading) -> None:
        with self._warn_on_failure:
            self._write(reading.behavior, reading.scalars(), reading.step)

    def _write(self, behavior: str, scalars: Mapping[str, float], step: int) -> None:
        """Log figures that belong to that step. Sinks get them at the current one, since some cannot go back."""
        self._measures.add(step, self.seconds, behavior, scalars)
        for sink, warn_on_failure in self._sinks.items():
            with warn_on_failure:
                sink.scalars(behavior, self.group.steps, scalars)

    def on_end(self, failed: bool) -> None:
        with self._warn_on_failure:
            self._plot.draw()
        self.seconds_at_end = self.seconds
        self.progress.__exit__()

    def state(self) -> Json:
        """Write out all that is pending, and say where a resumed run takes over."""
        with self._warn_on_failure:
            self._describe()
            self._summarise(self.group.steps)
            self._flush()
        return {
            "seconds": self.seconds,
            "metrics_bytes": self._metrics.flushed,
            "measures_bytes": self._measures.flushed,
        }

    def _close(self, writer: MetricsFile | MeasuresFile | Sink) -> None:
        with self._warn_on_failure:
            writer.close()

    def _describe(self) -> None:
        """Write to TensorBoard the settings of each trainer that is new, or whose settings have changed."""
        plans = [trainer.plan for trainer in self.group.trainers]
        for plan in plans:
            if plan in self._described:
                continue
            text = "\n".join(f"\t{key}: {value}" for key, value in plan.as_agent_section().items())
            for behavior in plan.team.role_of:
                self._board.text(behavior, "Hyperparameters", text)
        self._described = plans

    def _summarise(self, steps: int) -> None:
        """Log the means of all that has come in since the last summary."""
        stats: dict[tuple[str, str], list[float]] = defaultdict(list)
        for stat in self._stats:
            stats[stat.name, stat.aggregation].append(stat.value)
        for trainer in self.group.trainers:
            for behavior in trainer.team.role_of:
                if self._losses.get(behavior):
                    self._losses[behavior] |= trainer.gradient_norms()
        for behavior in sorted(self._pending.keys() | self._losses.keys()):
            pending = self._pending.pop(behavior, {})
            scalars = {tag: fmean(values) for tag, values in pending.items()}
            scalars |= self._take_breakdown(behavior)
            scalars |= {tag: float(value) for tag, value in self._losses[behavior].items()}
            self._losses[behavior] = {}
            for (tag, aggregation), values in stats.items():
                scalars[tag] = _aggregate(values, aggregation)
                if aggregation == "histogram":
                    self._board.histogram(behavior, steps, f"{tag}_hist", values)
            self._write(behavior, scalars, steps)
            if RETURN in pending:
                self._board.histogram(behavior, steps, f"{RETURN}_hist", pending[RETURN])
        if self._losses:  # otherwise no behaviour has been logged yet, and the statistics wait for one
            self._stats = []

    def _take_breakdown(self, behavior: str) -> dict[str, float]:
        """Return the mean reward parts and events of the behaviour's episodes since the last summary, by their tags."""
        episodes = self._episodes.pop(behavior, [])
        if not episodes:
            return {}
        figures = tagged(
            means_by_name([episode.reward_parts for episode in episodes]),
            means_by_name([episode.events for episode in episodes]),
            fmean(episode.total for episode in episodes),
        )
        # What has stopped happening is logged as 0, or its curve would end at its last value.
        self._breakdown_tags[behavior].update(figures)
        return {tag: figures.get(tag, 0.0) for tag in sorted(self._breakdown_tags[behavior])}

    def _flush(self) -> None:
        self._metrics.flush()
        self._measures.flush()
        for sink, warn_on_failure in self._sinks.items():
            with warn_on_failure:
                sink.flush()
