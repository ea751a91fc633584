"""One brain of any opened environment for Gymnasium's trainers."""

from typing import TYPE_CHECKING, Any

from unity_rl.adapters.base import Env
from unity_rl.adapters.extra import require

if TYPE_CHECKING:
    from gymnasium.vector import VectorEnv


def as_gymnasium(env: Env, brain: str | None = None) -> "VectorEnv[Any, Any, Any]":
    """One brain's agents as a vector environment, while other brains idle. Closing it closes `env`."""
    require("gymnasium")
    from unity_rl.adapters.views.vector import VectorView

    return VectorView(env, brain)
