"""The gRPC server that one player calls. Messages pass through as bytes."""

import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple

import grpc
import psutil

from unity_rl.errors import BadInputError
from unity_rl.wire import GRPC_OPTIONS, LEGACY_METHOD, MODERN_METHOD

# Field 1 (the header) holding field 1 (the status) as 400, which is the same in every protocol version.
_CLOSING = b"\x0a\x03\x08\x90\x03"


class Call(NamedTuple):
    method: str
    message: bytes


def _can_bind(host: str, port: int) -> int | None:
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except (OSError, OverflowError):  # the second for a port above 65535
        return None


class _Workers:
    """Daemon threads for gRPC. Python would wait at exit for a ThreadPoolExecutor that holds an unanswered call."""

    COUNT = 2  # one for the player, one to refuse others

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        for _ in range(self.COUNT):
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        for future, job in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except Exception as error:
                future.set_exception(error)

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((future, partial(job, *arguments)))
        return future

    def shutdown(self) -> None:
        for _ in range(self.COUNT):
            self._jobs.put(None)


class Transport:
    """Listens on loopback only. The first client with a valid handshake is the player; others are turned away."""

    def __init__(self, port: int | None, is_handshake: Callable[[Call], bool]) -> None:
        self.on_call: Callable[[], None] = lambda: None
        self._is_handshake = is_handshake
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._peer: str | None = None
        self._lock = threading.Lock()
        self._closed = self._in_call = False
        self._workers = _Workers()
        for _ in range(1 if port else 20):
            if self._listen(port):
                return
        self._workers.shutdown()
        raise BadInputError(
            f"Cannot listen on port {port or 'any'}: another program, perhaps another trainer, is using it. "
            "Stop that program, or choose another port with --base-port."
        )

    def _listen(self, wanted: int | None) -> bool:
        hosts = ["127.0.0.1", "::1"] if _can_bind("::1", 0) else ["127.0.0.1"]
        port = wanted or _can_bind(hosts[0], 0)
        if not port or not all(_can_bind(host, port) for host in hosts):
            return False
        self.port = port
        self._server = grpc.server(self._workers, options=[*GRPC_OPTIONS, ("grpc.so_reuseport", 0)])
        for method in (MODERN_METHOD, LEGACY_METHOD):
            _, service, name = method.split("/")
            handlers = {name: grpc.unary_unary_rpc_method_handler(partial(self._exchange, method))}
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
        try:
            for host in hosts:
                self._server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        except RuntimeError:  # taken since the probe
            return False
        self._server.start()
        return True

    def _exchange(self, method: str, message: bytes, context: Any) -> bytes:
        call = Call(method, message)
        with self._lock:
            if self._peer is None and self._is_handshake(call):
                self._peer = context.peer()
            # Two clients in one process can share a connection, but a player makes one call at a time.
            admitted = context.peer() == self._peer and not self._in_call
            self._in_call |= admitted
        if not admitted:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "This port belongs to another player.")
        try:
            if self._closed:
                return _CLOSING
            self._calls.put(call)
            self.on_call()
            return self._replies.get()
        finally:
            with self._lock:
                self._in_call = False

    def player_hung_up(self) -> bool:
        """Whether the player's connection is gone. gRPC does not tell between calls, so ask the system."""
        if self._peer is None:
            return False
        try:
            sockets = [s for s in psutil.Process().net_connections("tcp") if s.laddr and s.laddr.port == self.port]
        except (psutil.Error, OSError):
            return False
        # Without even our listening socket in the list, the system is hiding them.
        return bool(sockets) and not any(
            s.status == psutil.CONN_ESTABLISHED and s.raddr and self._peer.endswith(f":{s.raddr.port}") for s in sockets
        )

    def has_call(self) -> bool:
        return not self._calls.empty()

    def next_call(self, timeout: float) -> Call | None:
        try:
            return self._calls.get(timeout=timeout)
        except queue.Empty:
            return None

    def reply(self, message: bytes) -> None:
        self._replies.put(message)

    def dismiss(self) -> None:
        """Answer the player's waiting call, and any later one, with the closing status."""
        self._closed = True
        self._replies.put(_CLOSING)

    def close(self) -> None:
        self.dismiss()
        self._server.stop(grace=0.5).wait()
        self._workers.shutdown()
