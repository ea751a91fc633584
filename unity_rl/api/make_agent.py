"""An agent for a loop of the user's own: the verbs `make_agent` and `load_agent`."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from unity_rl.adapters.base import Env
from unity_rl.adapters.guard import Guard
from unity_rl.config.arguments import configure
from unity_rl.errors import BadInputError
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.files import PathLike, WarnOnFailure, user_path
from unity_rl.hardware import choose_threads
from unity_rl.onnx_export.policy import Policy
from unity_rl.plugins import allow
from unity_rl.runs import checkpoints
from unity_rl.runs.claiming import claim
from unity_rl.runs.folder import MANIFEST, RunFolder
from unity_rl.runs.needs import FOR_LOADING, FOR_RESUMING
from unity_rl.runs.saver import Saver
from unity_rl.settings.config import Config, EnvSettings
from unity_rl.steps import Actions, Step
from unity_rl.training.callbacks.checkpointer import EXPORT_FAILED, describe_run, require_models, write_run_models
from unity_rl.training.surveying import look_at
from unity_rl.training.trainer_group import Resumption, TrainerGroup


class Agent(TrainerGroup):
    """In each round: `act`, send, `observe`, `update`, receive. It can be passed to evaluate, record and export."""

    saved_in: Path | None = None  # the folder that it may write over
    _best: tuple[object, Policy] | None = None
    _scratch: tuple[object, "TemporaryDirectory[str]"] | None = None

    @property
    def _version(self) -> object:
        return self.steps, [trainer.algorithm.updates for trainer in self.trainers]

    def act(self, step: Step, deterministic: bool = False) -> dict[str, Actions]:
        """With `deterministic`, the best actions, as Unity gets them. Do not `observe` those."""
        if not deterministic:
            return super().act(step)
        if not self._best or self._best[0] != self._version:
            models = self.policy()
            self._best = self._version, Policy(self.brains, models.models, models.teams, sample=False)
        return self._best[1].act(step)

    def save(self, path: PathLike, *, force: bool = False) -> Path:
        """As a run folder, with replay and ONNX files. `force` replaces a run that this agent did not write."""
        folder = RunFolder(user_path(path).absolute())
        is_own = folder.path == self.saved_in
        place = self.config.replace(run={"id": folder.path.name, "results_dir": str(folder.path.parent)})
        with claim(place, force or is_own, False):
            if folder.is_run and not is_own:
                folder.clear()
            self._write(folder, self.config.run.save_replay)
        self.saved_in = folder.path
        return folder.path

    def as_run(self) -> Path:
        """A temporary run folder of how it is now."""
        if not self._scratch or self._scratch[0] != self._version:
            scratch = TemporaryDirectory(ignore_cleanup_errors=True)
            if self._scratch:  # it keeps its token, so that the user's list of trusted runs does not grow each time
                shutil.copy(Path(self._scratch[1].name, MANIFEST), scratch.name)
            self._write(RunFolder(Path(scratch.name)), with_replay=False)
            self._scratch = self._version, scratch
        return Path(self._scratch[1].name)

    def _write(self, folder: RunFolder, with_replay: bool) -> None:
        describe_run(folder, self, has_scene=False)
        callbacks = {"evaluation": {"at": 0}, "reports": {"seconds": 0}, "self_play": self.self_play.state()}
        self.checkpoint(Saver(folder, None, with_replay), episodes={"count": 0}, callbacks=callbacks)
        require_models(
            folder, write_run_models(folder, self.trainers, self.config.run.sample, WarnOnFailure(EXPORT_FAILED))[1]
        )


def make_agent(
    env: Env,
    algo: str | type | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Agent:
    """An agent for a loop of your own. It resets `env` to look at it, so reset it again before you start.

    `steps` is the length that schedules are fitted to, and `settings` takes dotted keys, as `--set` does. It sets
    torch's thread count for this process (`run.threads`): more threads than a small network needs slow it greatly.
    """
    config = configure(None, settings, algo=algo, steps=steps or (settings or {}).get("run.steps", 500_000), seed=seed)
    if config.curriculum:
        raise BadInputError("A curriculum belongs to train(). In a loop of your own, call env.set_parameters().")
    if config.run.callbacks or config.run.sinks:
        raise BadInputError(
            "Callbacks and sinks belong to train(). In a loop of your own, update() returns the losses."
        )
    if isinstance(env, Guard):  # so that it is evaluated in the same scene
        config = config.model_copy(update={"env": env.settings})
    scene = tracked(env, env.recording)
    torch.set_num_threads(choose_threads(config, env.brains.values()))
    look = look_at(scene, config, quiet=True, may_abandon=False)
    agent = Agent(env.brains, config, look.seen, origins=look.origins, player_seconds=look.player_seconds)
    env.reset()
    return agent


def load_agent(path: PathLike, env: Env, *, plugins: Sequence[Any] = ()) -> Agent:
    """A saved agent, or a run's latest, to go on with in `env`, which it resets. `plugins` may be imported."""
    allow(plugins)
    folder = RunFolder.find(path)
    folder.trust().require(FOR_LOADING)
    config, first = folder.config(), env.reset()
    if folder.trust().refused(FOR_RESUMING):  # or saving the agent would pass those settings off as this user's own
        config = config.model_copy(update={"env": env.settings if isinstance(env, Guard) else EnvSettings()})
        config = config.replace(run={"callbacks": (), "sinks": ()})
    torch.set_num_threads(choose_threads(config, env.brains.values()))
    agent = Agent(env.brains, config, [first], Resumption(checkpoints.newest(folder), Config()))
    agent.saved_in = None if folder.metrics.exists() else folder.path.absolute()
    for trainer in agent.trainers:
        trainer.best = None
    return agent
