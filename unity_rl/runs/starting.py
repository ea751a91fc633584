"""Settles how a run starts, from the flags and from what an mlagents-learn file says."""

import logging
from pathlib import Path

from unity_rl.config import brains as routing
from unity_rl.config.loading import Job
from unity_rl.config.mlagents.translation import Mode
from unity_rl.errors import BadInputError
from unity_rl.files import user_path
from unity_rl.runs.origins import policies_in
from unity_rl.scenes import SCENES
from unity_rl.settings.config import Config

log = logging.getLogger(__name__)


def settle_mode(job: Job, flags: Mode, initializes: bool) -> tuple[Config, Mode]:
    """With mlagents-learn's order of precedence. `initializes` says that a flag names the run to start from."""
    config, written = job.config, job.mode
    resume, force = flags.resume or (written.resume and not initializes), flags.force or written.force
    inference, deterministic = flags.inference or written.inference, flags.deterministic or written.deterministic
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
            name: own if own.get("frozen") else own | {"deterministic": True} for name, own in config.brains.items()
        }
        config = config.model_copy(update={"agent": config.agent | {"deterministic": True}, "brains": brains})
    return config, Mode(resume, force, inference, deterministic)


def check_before_launch(config: Config, fresh: bool) -> None:
    if fresh and (start := routing.starting_run(config)):
        policies_in(start)
    if scene := SCENES.get(config.env.path):
        scene.check_parameters(config.curriculum)


def refuse_to_replace_inputs(config: Config, folder: Path) -> None:
    """--force must not delete or overwrite what the new run reads."""
    inputs = {"run.initialize_from": routing.starting_run(config)}
    for at, own in {"agent": config.agent, **{f"brains.{name}": own for name, own in config.brains.items()}}.items():
        keys = ("frozen", "init_actors", "init_critics")
        inputs |= {f"{at}.{key}": own.get(key) for key in keys if not routing.is_within_start(config, own.get(key))}
    for key, name in inputs.items():
        if name:
            path = user_path(name) if key.endswith(".frozen") else next(iter(policies_in(name).values())).path
            if any(place.exists() and place.samefile(folder) for place in (path, *path.resolve().parents)):
                raise BadInputError(
                    f"{key} reads {path}, and --force would replace {folder}. Copy it to another folder and name the "
                    "copy, or give another --run-id."
                )
