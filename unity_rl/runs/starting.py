"""Settles how a run starts, from the flags and from what an mlagents-learn file says."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unity_rl import plugins
from unity_rl.config import brains as routing
from unity_rl.config.loading import Job, is_a_runs_config, load_job
from unity_rl.config.mlagents.translation import Mode
from unity_rl.errors import BadInputError, UnityRLError
from unity_rl.files import PathLike, user_path
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.needs import FOR_REPEATING
from unity_rl.runs.origins import policies_in
from unity_rl.scenes import SCENES
from unity_rl.settings.config import Config

log = logging.getLogger(__name__)


def load_users_job(source: PathLike | Mapping[str, Any] | None, overrides: Mapping[str, Any]) -> Job:
    """Load what the user gave. A run's config.yaml is held to what that run is allowed; any other file is theirs."""
    if isinstance(source, str) and source in SCENES and not user_path(source).is_file():
        raise BadInputError(f"{source} is a scene, and not a configuration file. Give it as --env {source}.")
    if not (isinstance(source, str | os.PathLike) and is_a_runs_config(user_path(source))):
        return load_job(source, overrides, "user")
    if load_job(source, None, "run").from_mlagents:  # such a file can say `force`, and no run of ours holds one
        raise BadInputError(
            f"{source} is in mlagents-learn's form, so unity-rl did not write it into that run. Read it, and train "
            "from a copy outside the run's folder."
        )
    plugins.trust(overrides)
    replaced = {key for key, value in overrides.items() if not isinstance(value, Mapping)}  # a mapping is merged
    RunFolder(user_path(source).parent).trust().require(FOR_REPEATING - replaced)
    return load_job(source, overrides, "program")


def given_keys(config: Config) -> set[str]:
    """Return the dotted `env` and `run` keys that the user gave, which replace those of a stored run."""
    return {f"{name}.{key}" for name in ("env", "run") for key in getattr(config, name).model_fields_set}


def settle_mode(job: Job, flags: Mode, initializes: bool) -> tuple[Config, Mode]:
    """Return the settings and what to do with the run, in mlagents-learn's order of precedence.

    `initializes` says that a flag names the run to start from.
    """
    config = job.config
    written = job.mode
    resume = flags.resume or (written.resume and not initializes)
    force = flags.force or written.force
    inference = flags.inference or written.inference
    deterministic = flags.deterministic or written.deterministic
    if written.resume and not resume:
        log.warning("checkpoint_settings.resume gives way to --initialize-from.")
    if resume and force and job.from_mlagents:
        log.warning("Both resume and force are set, so the run is resumed.")
        force = False
    if resume and config.run.initialize_from:
        log.warning(f"The run is resumed, so it does not start from {config.run.initialize_from}.")
        config = config.replace(run={"initialize_from": None})
    if flags.deterministic and not inference:
        brains = {
            name: section if section.get("frozen") else section | {"deterministic": True}
            for name, section in config.brains.items()
        }
        config = config.model_copy(update={"agent": config.agent | {"deterministic": True}, "brains": brains})
    return config, Mode(resume, force, inference, deterministic)


def check_before_launch(config: Config, fresh: bool) -> None:
    """Refuse a missing earlier policy, or a parameter that a built-in scene lacks, before any player is launched."""
    start = routing.starting_run(config) if fresh else None
    if start:
        policies_in(start)
    if scene := SCENES.get(config.env.path):
        scene.check_parameters(config.curriculum)


def refuse_to_replace_by_accident(given: Config, folder: RunFolder) -> None:
    """Refuse to let --force put the default scene in the place of a run of another, when no scene was named."""
    if "path" in given.env.model_fields_set:
        return
    try:
        its_scene = folder.config().env.path
    except UnityRLError:  # a damaged run is what --force is for
        return
    if its_scene != given.env.path:
        raise BadInputError(
            f"{folder.path} was trained in {its_scene}, and with no --env, --force would replace it with a run of the "
            f"built-in {given.env.path}. Name the scene with --env."
        )


def refuse_to_replace_inputs(config: Config, folder: Path) -> None:
    """Refuse to let --force delete or overwrite what the new run reads."""
    inputs = {"run.initialize_from": routing.starting_run(config)}
    sections = {"agent": config.agent} | {f"brains.{name}": section for name, section in config.brains.items()}
    for prefix, section in sections.items():
        for key in ("frozen", "init_actors", "init_critics"):
            if not routing.is_within_start(config, section.get(key)):
                inputs[f"{prefix}.{key}"] = section.get(key)
    for key, name in inputs.items():
        if name:
            path = user_path(name) if key.endswith(".frozen") else next(iter(policies_in(name).values())).path
            if any(place.exists() and place.samefile(folder) for place in (path, *path.resolve().parents)):
                raise BadInputError(
                    f"{key} reads {path}, and --force would replace {folder}. Copy it to another folder and name the "
                    "copy, or give another --run-id."
                )
