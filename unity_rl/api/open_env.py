"""The verbs that give an environment: `open_env` and `player`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.config.arguments import configure
from unity_rl.files import PathLike, user_path
from unity_rl.reporting.console import speaking
from unity_rl.scenes.player.launcher import write_launcher


def open_env(
    env: PathLike | object = "ball", *, seed: int = 1, side_channels: Sequence[Any] = (), **settings: Any
) -> Env:
    """Launch an environment. The keywords are the `env` settings; `brains` fills at the first `reset`."""
    config = configure({"env": settings}, None, env=env, seed=seed)
    with speaking():
        return open_players(config.env, seed, side_channels=side_channels)


def player(scene: str, out: PathLike, args: Sequence[str] = ()) -> Path:
    """Write an executable that any ML-Agents client can launch as a build of a built-in scene."""
    return write_launcher(scene, user_path(out), args)
