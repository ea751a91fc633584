"""From a run or ONNX files to a policy, and the scene to play it in."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, Protocol, runtime_checkable

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import is_build, speaks_unity
from unity_rl.adapters.unity.process import KNOWN_SUFFIXES
from unity_rl.config.arguments import as_overrides, configure, refuse_other_settings
from unity_rl.config.brains import frozen_model
from unity_rl.errors import BadInputError
from unity_rl.files import PathLike, checksummed, safe_name, user_path
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy, require_fit
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.model_files import by_behavior
from unity_rl.runs.needs import FOR_PLAYING
from unity_rl.settings.config import Config, EnvSettings
from unity_rl.settings.parameters import as_written
from unity_rl.spec import BrainSpec

log = logging.getLogger(__name__)


@runtime_checkable
class Savable(Protocol):
    """An agent of the user's own loop."""

    def as_run(self) -> Path: ...


Source = PathLike | Sequence[PathLike] | Savable  # a run, ONNX files, or an agent
FINAL_NEEDS_RUN = "--final chooses among a run's policies. Give a run folder, or leave it out."
# The env settings that change scores.
_TASK_KEYS = ("args", "parameters", "record_only", "critic_only", "float_image_order", "pixels", "frame_stack")


def split_source(source: Source) -> tuple[RunFolder | None, list[Path]]:
    """Return the run folder that the source names, or else None and its ONNX files."""
    source = source.as_run() if isinstance(source, Savable) else source
    paths = [user_path(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]
    if len(paths) == 1 and not RunFolder(paths[0]).is_run and not (paths[0] / "run_logs").exists():
        paths = sorted(paths[0].glob("*.onnx")) or paths  # such as one level of a ladder
    if len(paths) == 1 and paths[0].suffix.lower() != ".onnx" and not paths[0].is_file():
        return RunFolder.find_policy(paths[0]), []
    if not paths or any(path.is_dir() for path in paths):
        raise BadInputError("Give one run folder, or one or more .onnx files. `eval --against` takes an opponent.")
    return None, paths


def run_with_the_scene(source: Source, env: PathLike | None) -> RunFolder | None:
    """Return the run that the source names. For ONNX files with no `env` to play in, return any run that holds them."""
    folder, files = split_source(source)
    if folder or env is not None:
        return folder
    around = map(RunFolder, files[0].absolute().parents)
    return next((run for run in around if run.is_run), None)


def find_models(
    named: Mapping[str, Sequence[Model]], brains: Mapping[str, BrainSpec], in_match: bool, spec: BrainSpec
) -> Sequence[Model]:
    """Return the models whose file is named after the behaviour, or else the only spare ones that fit it."""
    stem = safe_name(spec.behavior)
    for name in (checksummed(spec.behavior), spec.behavior, stem):
        if name in named:
            return named[name]
    taken = {name for other in brains.values() for name in (other.behavior, safe_name(other.behavior))}
    spare = [models for name, models in named.items() if name not in taken]
    fitting = [models for models in spare if models[0].fits(spec)]
    if len(fitting) > 1:
        raise BadInputError(
            f"Several of the models fit {spec.behavior}. Name the one to use {stem}.onnx, or give "
            "the other with --against."
        )
    if fitting:
        return fitting[0]
    if len(spare) == len(named) and not any(models[0].fits(other) for models in spare for other in brains.values()):
        require_fit(spare[0][0], spec)  # nothing would be played at all, so say why
    if not in_match:
        log.warning(f"No model is named after {spec.behavior} or fits it, so its agents stay idle.")
    return ()


def frozen_files(folder: RunFolder) -> dict[str, list[Path]]:
    """Return the model file of each behaviour that the run played without training it."""
    config = folder.config()
    paths = {name: frozen_model(config, name) for name in config.brains}
    return {name: [user_path(path)] for name, path in paths.items() if path}


def policy_maker(source: Source, sample: bool | None, final: bool, in_match: bool = False) -> Callable[[Env], Policy]:
    """Return a function that makes the source's policy for a scene.

    The files are read at once, so that a bad one is found before a player is launched.
    """
    folder, files = split_source(source)
    if final and not (folder or in_match):
        raise BadInputError(FINAL_NEEDS_RUN)
    paths = by_behavior(files)
    teams = folder.teams() if folder else []
    if folder:
        paths = frozen_files(folder) | folder.models(final)
    named = {name: [Model(path) for path in slot_paths] for name, slot_paths in paths.items()}
    for models in named.values():
        if sample is None and models[0].needs_box_ticked:
            remedy = " `unity-rl export` rewrites a run's own models to need no box." if folder else ""
            log.warning(
                f"{models[0].name} is played as with Deterministic Inference ticked. Without that, Unity samples its "
                f"actions, as --sample does.{remedy}"
            )

    def make(env: Env) -> Policy:
        if not env.brains:
            env.reset()
        policy = Policy(env.brains, named, teams, sample, partial(find_models, named, env.brains, in_match))
        for brain in env.brains:
            policy.models_for(brain)  # a misfit is refused now, not at the first decision
        return policy

    return make


def config_for(source: Source, env: PathLike | None, seed: int | None, settings: Mapping[str, Any] | None) -> Config:
    """Return the settings to play with: for a run, one player here, in its latest lessons, if the user allows that.

    In another scene, the run's env settings do not apply.
    """
    refuse_other_settings(settings, ("env", "gif"), "Playing takes env.* settings, and `record` gif.* too.")
    given = as_overrides(settings, env=env)
    folder = run_with_the_scene(source, given.get("env.path"))
    if not folder:
        return configure(None, settings, env=env, seed=seed)
    config = folder.config()
    reached = config.parameters_at(folder.status().get("lessons", {}))
    stored = config.env.model_dump() | {"num_envs": 1, "ray": None, "players_per_actor": None, "ship_build": None}
    stored["parameters"] = {name: as_written(value) for name, value in reached.items()}
    if "env.path" not in given or is_same_scene(os.fspath(given["env.path"]), config.env):
        folder.trust().require(FOR_PLAYING - given.keys())
    else:
        _warn_of_settings_left_behind(folder, stored, given)
        stored = {}
    return configure({"env": stored, "gif": config.gif.model_dump()}, settings, env=env, seed=seed)


def is_same_scene(named: str, stored: EnvSettings) -> bool:
    """Say whether the user named the run's own scene. A build is the same by its name, in any folder or system."""
    if is_build(stored) and is_build(stored.model_copy(update={"path": named})):
        return _build_name(named) == _build_name(stored.path)
    return named == stored.path


def _build_name(path: str) -> str:
    file = PureWindowsPath(path)  # it takes both kinds of separator
    return file.stem if file.suffix in KNOWN_SUFFIXES else file.name


def _warn_of_settings_left_behind(folder: RunFolder, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    defaults = EnvSettings().model_dump()
    given_names = {key.split(".")[1] for key in given if key.startswith("env.")}
    left = [f"env.{key}" for key in _TASK_KEYS if stored[key] != defaults[key] and key not in given_names]
    if left:
        log.warning(
            f"{given['env.path']} is not the scene of {folder.path}, so it is played without the run's "
            f"{', '.join(left)}. Give any that it needs with --set: {folder.config_file} has their values."
        )


def at_real_speed(settings: EnvSettings, given: Mapping[str, Any] | None) -> EnvSettings:
    """Return the settings with a Unity scene at its real speed, unless the user gave a time scale."""
    if not speaks_unity(settings) or "env.time_scale" in (given or {}):
        return settings
    return settings.model_copy(update={"realtime": True})
