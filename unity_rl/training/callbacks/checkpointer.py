"""Saves a run: its settings, then its weights, then its models."""

import itertools
import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from unity_rl.config.arguments import as_resolved
from unity_rl.errors import FileHeldError, RunError, UnityRLError
from unity_rl.files import WarnOnFailure, unless_held
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.model_files import model_files, write_models
from unity_rl.runs.plan import Plan
from unity_rl.runs.saver import Saver
from unity_rl.training.imitation import NoScene
from unity_rl.training.runner import Callback, Runner
from unity_rl.training.team_trainer import TeamTrainer
from unity_rl.training.trainer_group import TrainerGroup

log = logging.getLogger(__name__)
NOT_SAVED = "The latest state is not saved, so the checkpoint before it stands."
LAST_TRIES = 10  # of the final save, which has no next one to wait for
EXPORT_FAILED = "That model is out of date until an export succeeds. The weights are saved."


def _model_counts(trainers: Sequence[TeamTrainer]) -> dict[str, int]:
    return {behavior: count for trainer in trainers for behavior, count in trainer.model_counts.items()}


def write_run_models(
    folder: RunFolder, trainers: Sequence[TeamTrainer], sample: bool | None, warn_on_failure: WarnOnFailure
) -> tuple[list[Path], Exception | None]:
    """The latest policies, then the best. Returns the files of the best that are now up to date, and any failure."""
    remedy, files = "It is out of date until the next save, or `unity-rl export`.", model_files(_model_counts(trainers))
    written, failure = [], None
    for trainer, best in itertools.product(trainers, (False, True)):
        with warn_on_failure:
            paths = write_models(folder.path if best else folder.final, trainer.export(3, best, sample), remedy, files)
            written += paths if best else []
        failure = failure or warn_on_failure.failure
    return written, failure


def describe_run(folder: RunFolder, group: TrainerGroup, has_scene: bool) -> None:
    config, trainers = group.config, group.trainers
    settings = {behavior: trainer.plan.as_agent_section() for trainer in trainers for behavior in trainer.team.role_of}
    resolved = as_resolved(config.replace(run={"id": folder.path.name}), settings)
    if not has_scene and "path" not in config.env.model_fields_set:
        resolved["env"] = config.env.model_dump(mode="json", exclude_defaults=True)
    folder.describe(resolved, [asdict(trainer.team) for trainer in trainers], _model_counts(trainers))


def require_models(folder: RunFolder, failure: Exception | None) -> None:
    if failure:
        raise RunError(
            f"A model could not be written: {str(failure).rstrip('.')}. The weights are saved: once the cause is "
            f"mended, `unity-rl export {folder.path}` writes it."
        ) from failure


class Checkpointer(Callback):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.models: list[Path] = []  # the best policies, but for any that could not be brought up to date
        self._saver = Saver(runner.folder, self.group.saved, self.group.config.run.save_replay)
        self._warn_on_export_failure = WarnOnFailure(EXPORT_FAILED)
        self._warn_on_status_failure = WarnOnFailure("status.json is out of date until the next save.")
        self.export_failure: Exception | None = None  # at the latest save
        self._described: list[Plan] = []
        self._due, self._saved_trainers = 0.0, 0

    def on_start(self) -> None:
        self.save()

    def on_step(self) -> None:
        is_due = time.monotonic() >= self._due or len(self.group.trainers) > self._saved_trainers
        if (is_due or self.runner.wants_checkpoint) and not self.runner.stop_reason:
            self.save()

    def on_end(self, failed: bool) -> None:
        try:
            self.save()
        except (UnityRLError, OSError):
            if not failed:
                raise
            log.info(NOT_SAVED)
        if failed:
            log.info(f"The policies learnt so far are in {self.runner.folder.path}. --resume goes on from there.")

    def save(self) -> None:
        runner, group, folder = self.runner, self.group, self.runner.folder
        if self._described != [trainer.plan for trainer in group.trainers]:
            with unless_held():
                self._describe()
        states = {callback.name: callback.state() for callback in runner.callbacks if callback.name}
        for tries_left in reversed(range(LAST_TRIES if runner.stop_reason else 1)):
            try:
                group.checkpoint(self._saver, episodes=runner.episodes.state(), callbacks=states)
                break
            except FileHeldError as error:
                if not tries_left:
                    log.warning(f"{error} {NOT_SAVED if runner.stop_reason else 'The next save tries again.'}")
        with self._warn_on_status_failure:
            folder.write_status(runner.status())
        self.models, self.export_failure = write_run_models(
            folder, group.trainers, group.config.run.sample, self._warn_on_export_failure
        )
        self._due, self._saved_trainers = time.monotonic() + group.config.run.checkpoint_seconds, len(group.trainers)
        runner.wants_checkpoint = False

    def _describe(self) -> None:
        describe_run(self.runner.folder, self.group, has_scene=not isinstance(self.runner.env.inner, NoScene))
        self._described = [trainer.plan for trainer in self.group.trainers]
