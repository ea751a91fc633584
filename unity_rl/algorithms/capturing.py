"""Decides which parts of a team's training are captured, and says when one cannot be."""

import logging
import platform
from collections.abc import Callable
from typing import TypeVar

import torch

from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.capture.errors import CannotCaptureError, TooLargeError
from unity_rl.capture.replay import Captured
from unity_rl.capture.timing import replay_is_faster
from unity_rl.settings.agent import ActorCriticSettings, PlayingSettings, RecurrentSettings

log = logging.getLogger(__name__)
T = TypeVar("T")


def gains_from_capture(device: torch.device) -> bool:
    """Return whether a captured update is faster than torch on this device.

    On x86 it is. Other processors are timed, since torch's matrix products may win there, as with Apple's Accelerate.
    """
    if device.type != "cpu":
        return device.type == "cuda"
    return platform.machine().lower() in ("x86_64", "amd64") or replay_is_faster()


class Capturing:
    """Wraps functions so that they are replayed where that is possible."""

    def __init__(self, experience: BatchSource, is_built_in: bool) -> None:
        self._experience = experience
        self._has_warned = False
        settings = experience.settings
        self._is_enabled = (
            isinstance(settings, PlayingSettings)
            and settings.capture
            # A user's algorithm or losses may count their calls, which a replay would not make.
            and is_built_in
            and not settings.losses
            and not settings.group(RecurrentSettings).memory  # sequences vary in length
            and gains_from_capture(experience.device)
        )
        has_users_body = settings.actor_body or settings.group(ActorCriticSettings).critic_body
        self._has_users_networks = bool(settings.encoders or has_users_body)
        self._has_users_code = self._has_users_networks or bool(settings.group(PlayingSettings).objectives)

    def wrap(self, function: Callable[..., T], is_worthwhile: bool = True) -> Captured[T]:
        """Return the function, captured if this team's training can be and that is worthwhile."""
        return Captured(
            function,
            self._report_fallback,
            enabled=self._is_enabled and is_worthwhile,
            threads=self._experience.threads,
            rechecks=self._has_users_code,  # which may read numbers that change
            device=self._experience.device,
        )

    def _report_fallback(self, reason: Exception) -> None:
        """Tell the user that an update or acting could not be captured. Only the first such failure is a warning."""
        behaviors = " + ".join(self._experience.team.role_of)
        if isinstance(reason, TooLargeError):
            log.info(f"Capture is off for {behaviors}, since {reason}. So large a call gains little from it.")
        elif self._has_users_networks and isinstance(reason, CannotCaptureError):
            log.info(f"Capture is off for a part of the training of {behaviors}, since {reason}. It runs in torch.")
        elif not self._has_warned:
            self._has_warned = True
            cause = reason if isinstance(reason, CannotCaptureError) else f"recording it failed with {reason!r:.200}"
            log.warning(
                f"Capture is off for a part of the training of {behaviors}, since {cause}. That part runs in torch "
                f"{torch.__version__}, which is slower but computes the same. Install the versions of torch and "
                "onnxruntime in constraints.txt, or set agent.capture=false to hide this warning."
            )
