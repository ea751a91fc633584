"""What runs in an actor: a pool of players on that node's loopback."""

import logging
import logging.handlers
import os
import pickle
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from unity_rl.adapters.base import Env
from unity_rl.adapters.pool import Pool
from unity_rl.adapters.remote.packing import packed
from unity_rl.adapters.remote.shipping import Build, Delivery, Piece
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import Array, BrainSpec, Parameters
from unity_rl.steps import Actions, Step

# From the settings and a folder for logs, to what launches a player from its number and its seed.
Launcher = Callable[[EnvSettings, Path | None], Callable[[int, int], Env]]
Restart = tuple[str, str]  # the fault, and whom it befell
LOG_BYTES = 2**20  # of each log's end
MOST_LINGER_SECONDS = 0.02
_PLAYERS_LOG = logging.getLogger("unity_rl.adapters.unity")


class Request(NamedTuple):
    """What the trainer sends to an actor at each step."""

    actions: Mapping[str, Actions] | None  # None asks for a reset
    parameters: Parameters
    recording: bool


class Report(NamedTuple):
    """What an actor answers: the step, and all else that has happened since its last answer."""

    step: Step  # with its pictures as bytes
    new_brains: dict[str, BrainSpec]
    description: str
    restarts: list[Restart]
    warnings: list[str]


class _HostedPool(Pool):
    """A pool that replaces its own players, and leaves the warning and the run's count to the trainer."""

    def __init__(self, launch: Callable[[int, int], Env], numbers: range, max_restarts: int) -> None:
        self.unreported_restarts: list[Restart] = []
        self._numbers = numbers
        super().__init__(launch, len(numbers), max_restarts)

    def _name(self, number: int) -> str:
        return super()._name(self._numbers[number])

    def _count_restart(self, fault: str, name: str) -> None:
        super()._count_restart(fault, name)
        self.unreported_restarts.append((fault, name))


class Host:
    """The object that lives in a Ray actor. `Actor` calls its methods from the trainer."""

    def __init__(self) -> None:
        self._logs = tempfile.TemporaryDirectory(prefix="unity-rl-", ignore_cleanup_errors=True)
        self._pool: _HostedPool | None = None
        self._reported_brains: set[str] = set()
        self._answered_at = time.monotonic()
        # Nobody sees an actor's output, so what it has to say about the scene goes to the trainer.
        self._warnings = logging.handlers.BufferingHandler(capacity=1000)
        self._warnings.setLevel(logging.WARNING)
        _PLAYERS_LOG.addHandler(self._warnings)

    def greet(self) -> None:
        """Do nothing. The call returns once the actor has started."""

    def find_build(self, build: Build, ship: bool | None) -> Path | None:
        """Return the build's executable on this node, or None if it has to be sent in pieces."""
        self._delivery = Delivery(build)
        return self._delivery.find(ship)

    def take_piece(self, piece: Piece) -> None:
        self._delivery.take(piece)

    def finish_build(self) -> Path:
        return self._delivery.finish()

    def open(self, launcher: Launcher, settings: EnvSettings, numbers: range, seed: int) -> None:
        """Launch the players with these numbers."""
        launch = launcher(settings, Path(self._logs.name))

        def launch_hosted(index: int, launched: int) -> Env:
            # First launches get the seeds of players on one machine; replacements get those in between.
            return launch(numbers[index], (seed + 1000 * index + launched - index) % 2**31)

        self._pool = _HostedPool(launch_hosted, numbers, settings.max_restarts)

    def exchange(self, message: bytes) -> bytes:
        """Answer a `Request` with a `Report`: one call for all the players that are ready.

        Both are plain pickles, since Ray's would make each array read-only.
        """
        pool = self._pool
        request = pickle.loads(message)
        assert pool
        if request.parameters:
            pool.set_parameters(request.parameters)
        pool.recording = request.recording
        # Fuller calls cost the trainer less. A player that just misses one would wait for as long as the trainer takes
        # to come back, so the others may as well wait that long for it.
        pool.linger_seconds = min(time.monotonic() - self._answered_at, MOST_LINGER_SECONDS)
        step = pool.reset() if request.actions is None else pool.step(request.actions)
        self._answered_at = time.monotonic()
        new_brains = {name: spec for name, spec in pool.brains.items() if name not in self._reported_brains}
        self._reported_brains |= new_brains.keys()
        restarts, pool.unreported_restarts = pool.unreported_restarts, []
        warnings = [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        return pickle.dumps(
            Report(packed(step, pool.brains), new_brains, pool.description, restarts, warnings), pickle.HIGHEST_PROTOCOL
        )

    def render(self) -> Array | None:
        assert self._pool
        return self._pool.render()

    def close(self) -> dict[str, bytes]:
        """Close the players, and return the ends of their logs by file name."""
        _PLAYERS_LOG.removeHandler(self._warnings)
        if self._pool:
            self._pool.close()
        logs = {}
        with self._logs:
            for path in Path(self._logs.name).iterdir():
                with path.open("rb") as file:
                    file.seek(-min(path.stat().st_size, LOG_BYTES), os.SEEK_END)
                    logs[path.name] = file.read()
        return logs
