"""Keeps policies from along the run."""

import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

from unity_rl.config import brains as routing
from unity_rl.evaluation.scores import Evaluation
from unity_rl.files import WarnOnFailure
from unity_rl.runs.history import Snapshot, least_telling
from unity_rl.runs.migrations import Json
from unity_rl.runs.model_files import model_files, write_models
from unity_rl.spec import behavior_of
from unity_rl.steps import Step
from unity_rl.training.episode_history import Finished
from unity_rl.training.runner import Callback, Runner, Scalars

KEPT = 20
KEPT_AT_INTERVALS = 5
GROWTH = 0.3  # skill changes fastest at first, so the gaps grow with the steps
LEAST_GAP = 500
LEAST_SNAPSHOTS = 30
SPARE_BYTES = 2**26  # history gives way to checkpoints


class History(Callback):
    name = "history"

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._kept_at: dict[str, int] = self.saved.get("kept_at", {})  # each behaviour's own steps at its latest
        self._snapshots: list[Snapshot] = []
        self._returns: dict[str, list[float]] = defaultdict(list)
        self._warn_on_failure = WarnOnFailure("The run's history misses that policy.")
        self._next_look = 0  # the step before which no snapshot is due

    def on_start(self) -> None:
        with self._warn_on_failure:
            self._snapshots = self.runner.folder.history() if self.group.saved else []
            after_the_checkpoint = [snapshot for snapshot in self._snapshots if snapshot.step > self.group.steps]
            self._drop(after_the_checkpoint)

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        for episode in finished.episodes:
            self._returns[behavior_of(episode.brain)].append(episode.total)

    def on_export(self, models: Mapping[str, Sequence[bytes]]) -> None:
        self._keep_those_due(models)

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        scores = {behavior_of(brain): score.mean for brain, score in evaluation.judged.items()}
        evaluated = [snapshot for snapshot in self._snapshots if snapshot.step == evaluation.policy_step]
        for snapshot in evaluated:
            for name in scores.keys() & snapshot.files.keys():
                snapshot.evaluation.setdefault(name, scores[name])  # a second score is of the other form
        with self._warn_on_failure:
            if evaluated:
                self.runner.folder.write_history(self._snapshots)

    def on_step(self) -> None:
        if self.group.steps >= self._next_look or self.runner.stop_reason:
            self._keep_those_due(None)

    def _keep_those_due(self, evaluated: Mapping[str, Sequence[bytes]] | None) -> None:
        """Keep a snapshot of the behaviours for which one is due.

        `evaluated` holds the latest models if they are about to be scored, which makes them worth keeping.
        """
        group = self.group
        by_rule = defaultdict(list)
        for behavior in group.trained:
            by_rule[self._rule(behavior)].append(behavior)
        waits = []
        for (interval, most), behaviors in by_rule.items():
            is_due = self._wait(behaviors, interval) <= 0 or self.runner.stop_reason or (evaluated and not interval)
            is_kept = any(kept.step == group.steps and behaviors[0] in kept.files for kept in self._snapshots)
            if most and is_due and not is_kept:
                with self._warn_on_failure:
                    self._keep(behaviors, interval, most, evaluated or group.export())
            waits.append(self._wait(behaviors, interval) if most else LEAST_GAP)
        self._next_look = group.steps + min(waits)

    def _rule(self, behavior: str) -> tuple[int, int]:
        """Return the interval between the behaviour's snapshots, or 0 to span the run, and how many to keep."""
        settings = routing.run_settings_of(self.group.config, behavior)
        usual = KEPT_AT_INTERVALS if settings.checkpoint_interval or settings.even_checkpoints else KEPT
        most = usual if settings.keep_checkpoints is None else settings.keep_checkpoints
        if settings.even_checkpoints:
            return max(routing.learning_length(self.group.config, [behavior]) // max(most, 1), 1), most
        return settings.checkpoint_interval or 0, most

    def _wait(self, behaviors: list[str], interval: int) -> int:
        """Return the decisions until the next snapshot of these behaviours is due."""
        widest = max(self.group.counter.length, self.group.steps) / LEAST_SNAPSHOTS

        def due(last: int) -> float:
            if interval:
                return (last // interval + 1) * interval
            return last + max(min(GROWTH * last, widest), LEAST_GAP)

        return int(min(due(self._kept_at.get(name, 0)) - self.group.counter.done[name] for name in behaviors))

    def _keep(self, behaviors: list[str], interval: int, most: int, models: Mapping[str, Sequence[bytes]]) -> None:
        group = self.group
        folder = self.runner.folder
        self._kept_at |= {name: group.counter.done[name] for name in behaviors}
        if shutil.disk_usage(folder.path).free < SPARE_BYTES:
            raise OSError("The disk is nearly full")
        files = model_files({name: len(slot_models) for name, slot_models in models.items()})
        scores = {}
        for name in behaviors:
            if returns := self._returns.pop(name, None):
                scores[name] = fmean(returns)
        scores |= {name: rating for name, rating in group.self_play.ratings().items() if name in behaviors}
        snapshot = Snapshot(group.steps, {name: files[name] for name in behaviors}, scores)
        snapshot_folder = snapshot.paths(folder.path)[behaviors[0]][0].parent
        write_models(snapshot_folder, {name: models[name] for name in behaviors}, files=files)
        self._snapshots.append(snapshot)
        series = [other for other in self._snapshots if other.files.keys() <= snapshot.files.keys()]
        surplus = []
        while len(series) > most:
            dropped = series[0] if interval else least_telling(series)
            series.remove(dropped)
            surplus.append(dropped)
        self._drop(surplus)

    def _drop(self, surplus: list[Snapshot]) -> None:
        """Write the index without these snapshots, and remove their files.

        The index goes first, so that it never names a file that is gone.
        """
        if self._snapshots:
            self._snapshots = [kept for kept in self._snapshots if kept not in surplus]
            self.runner.folder.write_history(self._snapshots)
        for snapshot in surplus:
            snapshot.remove_from(self.runner.folder.path)

    def state(self) -> Json:
        return {"kept_at": self._kept_at}
