"""Saves a run: its settings, then its weights, then its models."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from unity_rl.config.arguments import as_resolved
from unity_rl.errors import UnityRLError
from unity_rl.files import unless_held
from unity_rl.runs.checkpoints import Saver
from unity_rl.runs.folder import RunFolder, write_models
from unity_rl.runs.plan import Plan
from unity_rl.training.imitation import NoScene
from unity_rl.training.runner import Callback, Runner
from unity_rl.training.team_trainer import TeamTrainer
from unity_rl.training.trainer_group import export_all

log = logging.getLogger(__name__)


def write_run_models(folder: RunFolder, trainers: Sequence[TeamTrainer], sample: bool) -> list[Path]:
    """The latest policies, then the best. Returns the files of the best that are now up to date."""
    remedy = "It is out of date until the next save, or `unity-rl export`."
    write_models(folder.final, export_all(trainers, 3, best=False, sample=sample), remedy)
    return write_models(folder.path, export_all(trainers, 3, best=True, sample=sample), remedy)


class Checkpointer(Callback):
    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.models: list[Path] = []  # the best policies, but for any that could not be brought up to date
        self._saver = Saver(runner.folder, self.group.saved)
        self._described: list[Plan] = []
        self._due, self._saved_trainers = 0.0, 0
        self._loss = ""  # what it costs if the save that is under way fails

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
            log.info(self._loss)
        if failed:
            log.info(f"The policies learnt so far are in {self.runner.folder.path}. --resume goes on from there.")

    def save(self) -> None:
        runner, group, folder = self.runner, self.group, self.runner.folder
        self._loss = "The latest state is not saved, so the checkpoint before it stands."
        if self._described != [trainer.plan for trainer in group.trainers]:
            with unless_held():
                self._describe()
        states = {callback.name: callback.state() for callback in runner.callbacks if callback.name}
        with unless_held():
            group.save(self._saver, episodes=runner.episodes.state(), callbacks=states)
            self._loss = "The latest state is saved, but its models are not written."
        with unless_held():
            folder.write_status(runner.status())
        self.models = write_run_models(folder, group.trainers, group.config.run.sample)
        self._due, self._saved_trainers = time.monotonic() + group.config.run.checkpoint_seconds, len(group.trainers)
        runner.wants_checkpoint = False

    def _describe(self) -> None:
        config, folder, settings, counts = self.group.config, self.runner.folder, {}, {}
        for trainer in self.group.trainers:
            for role, actor in zip(trainer.team.roles, trainer.algorithm.actors, strict=True):
                for spec in role.brains:
                    settings[spec.behavior], counts[spec.behavior] = trainer.plan.as_agent_section(), actor.copies
        resolved = as_resolved(config.replace(run={"id": folder.path.name}), settings)
        if isinstance(self.runner.env, NoScene) and "path" not in config.env.model_fields_set:
            resolved["env"] = config.env.model_dump(mode="json", exclude_defaults=True)
        folder.describe(resolved, [asdict(trainer.team) for trainer in self.group.trainers], counts)
        self._described = [trainer.plan for trainer in self.group.trainers]
