"""The trainer's end of one actor."""

import contextlib
import dataclasses
import math
import pickle
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from unity_rl.adapters.base import Env
from unity_rl.adapters.pool import POLL_SECONDS
from unity_rl.adapters.remote.cluster import Node, placed_on
from unity_rl.adapters.remote.host import Host, Report, Request, Restart
from unity_rl.adapters.remote.packing import unpacked
from unity_rl.errors import PlayerError, RunError, UnityRLError
from unity_rl.spec import Array, Parameter, Parameters
from unity_rl.steps import Actions, Step

CLOSING_SECONDS = 10.0
SETUP_SECONDS = 300.0


class Actor(Env):
    """One actor's players as one environment.

    `prepare` runs in the background, so the other actors play on meanwhile.
    """

    def __init__(
        self, ray: Any, node: Node, name: str, logs: Path | None, prepare: Callable[["Actor"], None], timeout: float
    ) -> None:
        """Start the actor on that node.

        `timeout` is a player's. The actor gets the time to wait out a hung one, and to launch another.
        """
        self._patience = 2 * timeout + CLOSING_SECONDS
        self._deadline = math.inf
        self.brains = {}
        self.description = ""
        self.name = name
        self.closed = False
        self.restarts: list[Restart] = []  # of single players, for the pool to take
        self.warnings: list[str] = []  # about the scene, likewise
        self._ray = ray
        self._logs = logs
        self.start_on(node)
        self._parameters: dict[str, Parameter] = {}
        self._on_ready: Callable[[], None] = lambda: None
        self._pending: Future[Any] | None = None
        self._prepared: Future[Any] = Future()
        self._has_stepped = False
        threading.Thread(target=self._prepare, args=[prepare], daemon=True).start()

    def start_on(self, node: Node) -> None:
        options = placed_on(node) | {"enable_task_events": False}  # or Ray keeps a record of every step
        self._handle = self._ray.remote(Host).options(**options).remote()
        self.node = node

    def _prepare(self, prepare: Callable[["Actor"], None]) -> None:
        try:
            prepare(self)
            self._prepared.set_result(None)
        except Exception as error:
            self._prepared.set_exception(error)
        self._on_ready()

    def call(self, method: str, *arguments: Any) -> Any:
        """Call one of `Host`'s methods in the actor, and wait for its result."""
        if self.closed:  # Ray would start afresh for a call that came after its shutdown
            raise PlayerError(f"The run has closed {self.name}.")
        future = getattr(self._handle, method).remote(*arguments).future()
        return self._result(future, time.monotonic() + max(self._patience, SETUP_SECONDS))

    def _result(self, future: Future[Any], deadline: float = math.inf) -> Any:
        while not future.done():  # in short waits, which Ctrl-C can break on any system
            if wait([future], POLL_SECONDS).not_done and time.monotonic() > deadline:
                raise PlayerError(
                    f"On the Ray node {self.node.address}, {self.name} has frozen: it did not answer in time. Raise "
                    "--timeout-wait if that node is only slow."
                )
        with self._explaining():
            return future.result()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn Ray's errors into ours, with the node's address."""
        try:
            yield
        except self._ray.exceptions.RayTaskError as error:
            place = f"On the Ray node {self.node.address}"
            cause = error.cause
            if isinstance(cause, UnityRLError):
                raise type(cause)(f"{place}: {cause}") from error
            raise RunError(f"{place}: {cause!r}. Mend that there; --debug shows where it arose.") from error
        except self._ray.exceptions.RayError as error:
            lines = str(error).strip().splitlines() or [type(error).__name__]
            remedy = "" if self._has_stepped else "\nCheck that every node has this version of unity-rl installed."
            raise PlayerError(
                f"Ray lost {self.name} on the node {self.node.address}: {lines[-1].strip()}{remedy}"
            ) from error

    def set_parameters(self, parameters: Parameters) -> None:
        self._parameters |= parameters

    def notify(self, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready

    def _request(self, actions: Mapping[str, Actions] | None) -> None:
        """Ask the actor for its next step, without waiting. None in place of actions asks for a reset."""
        message = pickle.dumps(Request(actions, self._parameters, self.recording), pickle.HIGHEST_PROTOCOL)
        self._parameters = {}
        self._deadline = time.monotonic() + self._patience
        future = self._pending = self._handle.exchange.remote(message).future()
        future.add_done_callback(lambda _: self._on_ready())

    def ready(self) -> bool:
        if self._pending is None and self._prepared.done():  # a replacement, which nobody has reset
            if self._prepared.exception():
                return True
            self._request(None)
        return self._pending is not None and (self._pending.done() or time.monotonic() > self._deadline)

    def reset(self) -> Step:
        if self._pending:
            self.receive()  # for its news of brains and restarts
        return self.receive()

    def send(self, actions: Mapping[str, Actions]) -> None:
        self._request({brain: dataclasses.replace(rows, notes={}) for brain, rows in actions.items()})

    def receive(self) -> Step:
        if self._pending is None:
            self._result(self._prepared)
            self._request(None)
        assert self._pending
        report: Report = pickle.loads(self._result(self._pending, self._deadline))
        self._pending = None
        self._has_stepped = True
        self.brains |= report.new_brains
        self.description = f"{report.description}, hosted on Ray"
        self.restarts += report.restarts
        self.warnings += report.warnings
        return unpacked(report.step)

    def render(self) -> Array | None:
        picture: Array | None = self.call("render")
        return picture

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        logs = {}
        with contextlib.suppress(self._ray.exceptions.RayError):
            try:
                logs = self._ray.get(self._handle.close.remote(), timeout=CLOSING_SECONDS)
            finally:
                self._ray.kill(self._handle)  # if players are left, their watchdogs then end them
        if self._logs and logs:
            with contextlib.suppress(OSError):
                self._logs.mkdir(parents=True, exist_ok=True)
                for name, text in logs.items():
                    (self._logs / name).write_bytes(text)
