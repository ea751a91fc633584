"""What both views do with the agents that the user does not steer, and with pictures."""

import logging

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.errors import RunError
from unity_rl.spec import Array
from unity_rl.steps import Actions, Step

log = logging.getLogger(__name__)
MAX_SILENT_EXCHANGES = 20_000


class SeedWarning:
    """Says once that a seed given to `reset` cannot reach the scene, since runs would only seem to differ."""

    def __init__(self) -> None:
        self._is_given = False

    def give_for(self, seed: int | None) -> None:
        """Warn if `reset` was given a seed, unless that was said before."""
        if seed is not None and not self._is_given:
            self._is_given = True
            log.warning("reset(seed=...) does not reach the scene, which is seeded at its launch: open_env(seed=...).")


def idle_actions(env: Env, step: Step) -> dict[str, Actions]:
    """Return an idle action for every agent that decides in this step."""
    return {
        name: Actions.idle(env.brains[name].actions, decisions.allowed) for name, (_, decisions) in step.brains.items()
    }


def check_patience(exchanges: int, awaited: str, remedy: str) -> None:
    """Give up on the `awaited` agents once they have been silent for too many exchanges."""
    if exchanges >= MAX_SILENT_EXCHANGES:
        raise RunError(f"{awaited} asked for no decision in {exchanges:,} exchanges. {remedy}")


def picture(env: Env, step: Step) -> Array | None:
    """Return a picture from the renderer, or else from a deciding agent's recording camera, or else any camera."""
    frame = env.render()
    if frame is not None:
        return frame
    cameras = [
        (sensor, values[0])
        for name, (_, decisions) in step.brains.items()
        for sensor, values in zip(env.brains[name].sensors, decisions.observations, strict=True)
        if sensor.pixels and len(decisions)
    ]
    if not cameras:
        return None
    recording_cameras = [(sensor, planes) for sensor, planes in cameras if sensor.group == "recording"]
    _, planes = (recording_cameras or cameras)[0]
    newest = planes[-3:] if len(planes) % 3 == 0 else planes[[-1, -1, -1]]
    return np.ascontiguousarray(np.rint(newest.transpose(1, 2, 0) * 255), np.uint8)
