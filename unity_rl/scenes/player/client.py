"""The stand-in player: a process that takes Unity's launch arguments and serves a built-in scene over its wire."""

import contextlib
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import grpc

from unity_rl.errors import BadInputError
from unity_rl.scenes.player.academy import Academy
from unity_rl.scenes.player.legacy_wire import LegacyWire
from unity_rl.scenes.player.modern_wire import ModernWire
from unity_rl.scenes.player.options import PlayerOptions, parse_options
from unity_rl.steps import Step
from unity_rl.wire import GRPC_OPTIONS, QUIT, RESET, STEP

_EMPTY = b"\x0a\x03\x08\xc8\x01"  # a header with status 200, and nothing else


class _EpisodeLog:
    """The player's own account of training, the same whichever trainer drives it."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._start = time.monotonic()
        self._returns: dict[int, float] = {}
        self._decisions = 0

    def note(self, step: Step, was_reset: bool) -> None:
        """Follow a step, and append a line for each episode that it ends."""
        if was_reset:
            self._returns.clear()
        lines = []
        for terminals, decisions in step.brains.values():
            for agent, reward in zip(terminals.ids.tolist(), terminals.rewards.tolist(), strict=True):
                if agent in self._returns:
                    total = self._returns.pop(agent) + reward
                    lines.append(f"{time.monotonic() - self._start:.3f},{self._decisions},{total:.4f}\n")
            for agent, reward in zip(decisions.ids.tolist(), decisions.rewards.tolist(), strict=True):
                self._returns[agent] = self._returns[agent] + reward if agent in self._returns else 0.0
        self._decisions += step.decision_count
        if lines:
            with self._path.open("a") as file:
                file.writelines(lines)


def serve(options: PlayerOptions) -> None:
    """Call the trainer, and play the scene for it until it says to quit."""
    wire = LegacyWire(options) if options.legacy else ModernWire(options)
    if wire.port is None:
        raise BadInputError("This player is started by a trainer, which passes it a port: unity-rl train --env PATH")
    with grpc.insecure_channel(f"localhost:{wire.port}", GRPC_OPTIONS) as channel:
        exchange = channel.unary_unary(wire.method)
        academy = Academy(wire.build_scene(exchange(wire.greeting())), options.camera, options.behavior_name)
        episodes = _EpisodeLog(options.episode_log) if options.episode_log else None
        print(f"Serving {options.scene} in {academy.scene.arenas} arenas")
        command, actions = wire.decode(exchange(_EMPTY), academy.scene)
        while command != QUIT:
            step = academy.reset() if command == RESET else academy.step(actions)
            if episodes:
                episodes.note(step, command == RESET)
            if options.sleep_ms:
                time.sleep(options.sleep_ms / 1000)
            message = wire.encode(step, academy.brains)
            if message:
                command, actions = wire.decode(exchange(message), academy.scene)
            else:  # a legacy player has nothing to send, and plays on
                command, actions = STEP, {}


def main(arguments: Sequence[str]) -> int:
    """Run the player with these command-line arguments, and return its exit status."""
    try:
        options = parse_options(arguments)
        with contextlib.ExitStack() as stack:
            if options.log_file and options.log_file != "-":
                log = stack.enter_context(Path(options.log_file).open("w", buffering=1, encoding="utf-8"))
                stack.enter_context(contextlib.redirect_stdout(log))
            serve(options)
    except BadInputError as error:
        print(error, file=sys.stderr)
        return error.exit_status
    except grpc.RpcError as error:
        print(f"The trainer is gone: {error.details()}", file=sys.stderr)
    return 0
