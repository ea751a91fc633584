"""One Unity player, launched from a build or started in the Editor."""

import dataclasses
import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from unity_rl.adapters.base import Env
from unity_rl.adapters.unity import legacy, modern
from unity_rl.adapters.unity.codec import Codec
from unity_rl.adapters.unity.process import PlayerProcess, fresh_log, quarantine_advice
from unity_rl.adapters.unity.transport import Transport
from unity_rl.errors import PlayerError
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import Parameter, Parameters
from unity_rl.steps import Actions, Step
from unity_rl.wire import LEGACY_METHOD, MAX_MESSAGE_BYTES, UNITY_MAX_REPLY_BYTES
from unity_rl.wire.rpc import Call

EDITOR_PORT = 5004
POLL_SECONDS = 0.1
EDITOR_ADVICE_SECONDS = 30.0
_DECISION_ADVICE = "Give each agent a Decision Requester or call RequestDecision, and set its Behavior Type to Default."
log = logging.getLogger(__name__)


def _is_handshake(call: Call) -> bool:
    try:
        if call.method == LEGACY_METHOD:
            return bool(legacy.version_in(call.message))
        return bool(modern.greeting_in(call.message).communication_version)
    except DecodeError:
        return False


def _why_no_editor_calls(port: int) -> str:
    return (
        f"No Editor has called in {EDITOR_ADVICE_SECONDS:g} s, and the wait goes on. If you have pressed Play, check "
        "these, then press it again:\n"
        "  - A proxy. Unity sends even a call to localhost through http_proxy. Start Unity with no_proxy=localhost, "
        "written without spaces.\n"
        f"  - The port. In Project Settings > ML-Agents, Connect to Trainer must be on and the port must be {port}. "
        "For another, such as a legacy Editor's 5005, pass --base-port.\n"
        "  - The agents. The scene needs an active Agent whose Behavior Type is Default.\n"
        "  - A container. If unity-rl runs in one, publish the port and set env.listen_address=0.0.0.0."
    )


class UnityPlayer(Env):
    """One player as an environment.

    It starts at once and shakes hands on first use, so that several players load side by side.
    """

    def __init__(
        self,
        command: Sequence[str] | None,
        settings: EnvSettings,
        seed: int,
        port: int | None = None,
        log_file: Path | None = None,
        side_channels: Sequence[Any] = (),
    ) -> None:
        """Open a port and launch the command. Without a command, wait for the Editor."""
        self.brains = {}
        self.description = "not connected"
        self._settings = settings
        self._seed = seed
        self._side_channels = side_channels
        self._parameters: dict[str, Parameter] = {}
        self._codec: Codec | None = None
        self._process: PlayerProcess | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._owes_reply = self._has_stepped = self._resetting = self._closed = False
        self._reply_bytes = 0  # of the latest one
        default_port = None if command else EDITOR_PORT  # None is any free one
        self._transport = Transport(port or default_port, _is_handshake, settings.listen_address)
        self._waiting_since = time.monotonic()
        try:
            if command:
                self._launch(command, log_file)
            else:
                log.info(f"Listening on port {self._transport.port}: press Play in the Unity Editor.")
        except BaseException:
            self.close()
            raise

    def _launch(self, command: Sequence[str], log_file: Path | None) -> None:
        if log_file is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="unity-rl-", ignore_cleanup_errors=True)
            log_file = Path(self._scratch.name) / "player.log"
        log_file = fresh_log(log_file)
        port = str(self._transport.port)
        arguments = ["-nographics", "-batchmode"] if self._settings.no_graphics else []
        arguments += ["--mlagents-port", port, "--port", port]  # modern and legacy players each look for their own
        if "-logfile" not in map(str.lower, self._settings.args):
            arguments += ["-logFile", str(log_file.absolute())]
        self._process = PlayerProcess([*command, *arguments, *self._settings.args], log_file)

    def set_parameters(self, parameters: Parameters) -> None:
        self._parameters |= parameters

    def notify(self, on_ready: Callable[[], None]) -> None:
        self._transport.on_call = on_ready

    def ready(self) -> bool:
        if self._codec is None and self._transport.has_call():
            self._shake_hands(self._next_call())
        if self._codec and not self._resetting and not self._has_stepped and self._transport.has_call():
            self._next_call()  # the empty message that waits for the first reset
            self._send_reset()
        has_step = self._transport.has_call() and (self._resetting or self._has_stepped)
        return has_step or self._fault() is not None

    def reset(self) -> Step:
        if self._has_stepped:
            if not self._owes_reply:
                self.receive()
            self._send_reset()
        return self.receive()

    def send(self, actions: Mapping[str, Actions]) -> None:
        self._reply(self._codec_with_parameters().encode_actions(actions))

    def receive(self) -> Step:
        if self._codec is None:
            self._shake_hands(self._next_call())
        if not self._has_stepped and not self._resetting:
            self._next_call()
            self._send_reset()
        assert self._codec
        try:
            step = self._codec.decode(self._next_call().message, self.recording)
        except DecodeError as error:
            raise PlayerError(f"The player sent a message that cannot be read: {error}") from None
        if step is None:
            raise self._error("The player quit." if self._process else "Play was stopped in the Editor.")
        self._has_stepped = True
        if self._resetting:
            self._resetting = False
            return dataclasses.replace(step, restarted=(0,))
        return step

    def _shake_hands(self, call: Call) -> None:
        codec_class = legacy.LegacyCodec if call.method == LEGACY_METHOD else modern.ModernCodec
        self._codec = codec_class(call.message, self._settings, self._side_channels)
        self.brains = self._codec.brains
        self.description = self._codec.description
        self._reply(self._codec.welcome(self._seed))

    def _codec_with_parameters(self) -> Codec:
        """Hand the parameters that were set meanwhile to the codec, and return it."""
        assert self._codec
        self._codec.set_parameters(self._parameters)
        self._parameters = {}
        return self._codec

    def _send_reset(self) -> None:
        self._reply(self._codec_with_parameters().encode_reset())
        self._resetting = True

    def _reply(self, message: bytes) -> None:
        self._owes_reply = False
        self._waiting_since = time.monotonic()
        self._reply_bytes = len(message)
        self._transport.reply(message)

    def _next_call(self) -> Call:
        """Wait for the player's next call, and raise PlayerError once it is clear that none will come."""
        had_fault = False
        owes_advice = self._process is None and not self._has_stepped
        while (call := self._transport.next_call(POLL_SECONDS)) is None:
            if owes_advice and time.monotonic() - self._waiting_since > EDITOR_ADVICE_SECONDS:
                owes_advice = False
                self._advise_on_the_editor()
            fault = self._fault()
            if fault and had_fault:
                raise self._error(fault)
            had_fault = fault is not None  # look once more: after Ctrl-Z, the time is up while the call is on its way
        self._owes_reply = True
        return call

    def _advise_on_the_editor(self) -> None:
        if self._codec is None:
            log.warning(_why_no_editor_calls(self._transport.port))
        else:
            log.warning(
                f"The Editor is connected, but no agent has asked for a decision in {EDITOR_ADVICE_SECONDS:g} s. "
                f"Check that it is not paused. {_DECISION_ADVICE}"
            )

    def _fault(self) -> str | None:
        """Say why no further call will come, if that is known."""
        if size := self._transport.refused_bytes():
            return (
                f"The player sent a message of {size / 2**20:,.1f} MiB, and the limit is {MAX_MESSAGE_BYTES >> 20} "
                "MiB. Use fewer agents in each player, smaller or compressed sensors, or less side-channel data."
            )
        if self._process is None:  # an Editor may be paused for as long as its user likes
            return "The Editor closed or crashed." if self._transport.player_hung_up() else None
        status = self._process.exit_status()
        if status is not None:
            exited = f"The player exited with status {status}"
            if 128 < status < 160:
                exited += f" (signal {status - 128})"
            if self._codec is None:
                return f"{exited} before it connected.{self._display_advice()}"
            return f"{exited}. It {'crashed' if status else 'quit'}."
        timeout = self._settings.timeout_wait
        if time.monotonic() - self._waiting_since < timeout:
            return None
        if self._codec is None:
            return (
                f"The player never connected in {timeout:g} s. Check that the build's first scene has an Agent, or "
                f"raise --timeout-wait if it loads slowly.{self._display_advice()}"
            )
        if not self._has_stepped:
            return f"The player connected, but no agent asked for a decision in {timeout:g} s. {_DECISION_ADVICE}"
        return (
            f"The player hung: no agent asked for a decision in {timeout:g} s. A scene whose last agent is destroyed "
            "or disabled goes silent like this. Raise --timeout-wait if it is only slow."
        )

    def _display_advice(self) -> str:
        headless = sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
        if headless and not self._settings.no_graphics:
            return " This machine has no display: pass --no-graphics, or use xvfb-run."
        return ""

    def _error(self, cause: str) -> PlayerError:
        """Build the error for this cause, with any advice and the end of the player's log."""
        # Such a reply is sent all the same, since a client other than Unity's may take it.
        if self._reply_bytes > UNITY_MAX_REPLY_BYTES:
            cause += (
                f" The last reply to it had {self._reply_bytes / 2**20:,.1f} MiB, and Unity takes at most "
                f"{UNITY_MAX_REPLY_BYTES >> 20} MiB. Use fewer agents in each player, or less side-channel data."
            )
        if self._process is None:
            return PlayerError(cause)
        advice = None if self._codec else quarantine_advice(self._process.executable)
        return PlayerError("\n".join(filter(None, [cause, advice, self._process.log_tail()])))

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._transport.dismiss()
        try:
            if self._process:
                # Only a stepping player obeys the closing status; one that is hung or has not been reset runs on.
                will_obey = self._has_stepped and (self._owes_reply or not self._fault())
                self._process.stop(grace=5 if will_obey else 0)
        finally:
            self._transport.close()
            if self._scratch:
                self._scratch.cleanup()
