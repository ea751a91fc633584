"""Opens the environment that `env.path` names."""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from unity_rl import plugins
from unity_rl.adapters.base import Env
from unity_rl.adapters.foreign.making import make, user_environment
from unity_rl.adapters.guard import Guard
from unity_rl.adapters.in_process import InProcessScene
from unity_rl.adapters.pool import Pool
from unity_rl.adapters.unity.player import UnityPlayer
from unity_rl.adapters.unity.process import BUILDS_FOLDER, find_build
from unity_rl.errors import BadInputError, suggest
from unity_rl.files import user_path
from unity_rl.scenes import SCENES
from unity_rl.scenes.player.options import parse_options
from unity_rl.settings.config import ENGINE_KEYS, MOST_PLAYERS, EnvSettings

Launch = Callable[[int, int], Env]  # from a player's number and its seed

_PROCESS_KEYS = ("no_graphics", "timeout_wait", "max_restarts")
_WIRE_KEYS = (*ENGINE_KEYS, "base_port", "listen_address", "train_mode", "realtime", "float_image_order")
_GYM_KEYS = ("pixels", "frame_stack")
_RAY_KEYS = ("players_per_actor", "ship_build")


def open_players(
    settings: EnvSettings, seed: int, logs: Path | None = None, side_channels: Sequence[Any] = ()
) -> Guard:
    """Launch the players. The first `reset` waits for them."""
    if side_channels and (settings.num_envs > 1 or not speaks_unity(settings)):
        raise BadInputError("Side channels belong to one Unity player. Use one, with env.num_envs=1.")
    if side_channels and settings.ray:
        raise BadInputError("Side channels live in this process, so they cannot reach a player on Ray. Remove env.ray.")
    check_players(settings)
    if is_foreign(settings):  # each copy is a player of its own, so that its agents meet no others
        copies = settings.num_envs * (settings.num_areas or 1)
        settings = settings.model_copy(update={"num_envs": copies, "num_areas": None})
    if settings.ray:
        pool = _remote_pool(settings, seed, logs)
    else:
        launch = _launcher(settings, logs, side_channels)
        max_restarts = math.inf if settings.path == "editor" else settings.max_restarts
        pool = Pool(
            lambda number, launched: launch(number, (seed + 1000 * launched) % 2**31), settings.num_envs, max_restarts
        )
    pool.set_parameters(settings.parameters)
    return Guard(pool, settings)


def check_players(settings: EnvSettings) -> None:
    """Refuse what can be found wrong without launching anything."""
    _launcher(settings, None)
    if not settings.ray:
        _refuse(settings, "players on this machine, only to those hosted with --ray", *_RAY_KEYS)
    elif not is_build(settings):
        _refuse(settings, f"{settings.path}, which is not a build", "ship_build")


def _remote_pool(settings: EnvSettings, seed: int, logs: Path | None) -> Pool:
    from unity_rl.adapters.remote.pool import RemotePool

    plugins.require_importable(settings.path, "A player on Ray")
    executable = _executable_of(settings.path) if is_build(settings) else None
    return RemotePool(_remote_launcher, settings, seed, logs, executable)


def _remote_launcher(settings: EnvSettings, logs: Path | None) -> Launch:
    plugins.trust(settings.path)  # the trainer has checked it
    return _launcher(settings, logs)


def is_build(settings: EnvSettings) -> bool:
    """Say whether `env.path` names a Unity build."""
    return not (is_foreign(settings) or settings.path in SCENES or settings.path == "editor")


def is_foreign(settings: EnvSettings) -> bool:
    """Say whether `env.path` names a Gymnasium or PettingZoo environment."""
    return settings.path.startswith(("gym:", "pettingzoo:", plugins.USER_ENVIRONMENT))


def speaks_unity(settings: EnvSettings) -> bool:
    """Say whether the players talk over Unity's wire, as builds, the Editor and the stand-in player do."""
    return not (settings.in_process or is_foreign(settings))


def _refuse(settings: EnvSettings, kind: str, *keys: str) -> None:
    """Refuse any of these settings that the user has changed, since none applies to this kind of environment."""
    if unusable := settings.changed(*keys):
        raise BadInputError(f"env.{unusable[0]} does not apply to {kind}. Remove it.")


def _launcher(settings: EnvSettings, logs: Path | None, side_channels: Sequence[Any] = ()) -> Launch:
    """Check the settings against the kind of environment, and return the function that launches one player."""
    if is_foreign(settings):
        return _foreign_launcher(settings)
    command: list[str] | None = None
    if settings.path in SCENES:
        _refuse(settings, "a built-in scene, whose sensors are fixed", *_GYM_KEYS)
        arguments = [settings.path]
        if settings.num_areas:
            arguments += ["--arenas", str(settings.num_areas)]
        options = parse_options([*arguments, *settings.args])
        SCENES[settings.path].check_parameters(settings.parameters)
        if settings.in_process:
            _refuse(settings, "a scene simulated in this process", *_WIRE_KEYS, *_PROCESS_KEYS)
            options.check_needs_no_wire()
            return lambda _, seed: InProcessScene(options, settings, seed)
        command = [sys.executable, "-P", "-m", "unity_rl.scenes", *arguments]
    elif settings.path == "editor":
        kind = "the Editor, which is started by hand"
        _refuse(settings, kind, "num_envs", "in_process", "ray", "args", *_PROCESS_KEYS, *_GYM_KEYS)
    else:
        command = [str(_executable_of(settings.path))]
        _refuse(settings, "a build. In Unity, set the sensor's own size and stacking", *_GYM_KEYS)
        _refuse(settings, "a build", "in_process")

    def launch(number: int, seed: int) -> Env:
        port = settings.base_port + number if settings.base_port else None
        log_file = logs / f"player-{number}.log" if logs else None
        return UnityPlayer(command, settings, seed, port, log_file, side_channels)

    return launch


def _foreign_launcher(settings: EnvSettings) -> Launch:
    kind = "a Gymnasium or PettingZoo environment"
    if settings.num_envs * (settings.num_areas or 1) > MOST_PLAYERS:
        raise BadInputError(f"At most {MOST_PLAYERS:,} copies of {kind} can run. Lower env.num_areas or env.num_envs.")
    _refuse(settings, f"{kind}, which takes KEY=VALUE in env.args", "parameters")
    _refuse(settings, kind, *_WIRE_KEYS, *_PROCESS_KEYS, "in_process", "record_only", "critic_only")
    if settings.path.startswith(plugins.USER_ENVIRONMENT) and not callable(user_environment(settings.path)):
        made = "an environment that is made already. Give a function that makes one"
        _refuse(settings, made, "num_envs", "num_areas", "args")

    def launch(_: int, seed: int) -> Env:
        env = make(settings.path, settings.args)
        from unity_rl.adapters.foreign.player import ForeignPlayer  # needs Gymnasium, which `make` has checked for

        return ForeignPlayer(env, settings, seed)

    return launch


def _executable_of(name: str) -> Path:
    if executable := find_build(name):
        return executable
    if (user_path(name) / "ProjectSettings").is_dir():
        raise BadInputError(
            f"'{name}' is a Unity project, and no build. Build it and give that path, or give --env editor and press "
            "Play."
        )
    builds = [path.stem for path in sorted(BUILDS_FOLDER.glob("*")) if path.suffix != ".yaml"]
    raise BadInputError(
        f"No build was found at '{name}' or under {BUILDS_FOLDER}/, and no built-in scene has that name. "
        f"Give the path of the executable or of its folder. {suggest(name, [*SCENES, 'editor', *builds])}"
    )
