"""The gRPC server that one player calls. Messages pass through as bytes."""

import queue
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import grpc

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
    except OSError:
        return None


class Transport:
    """Listens on loopback only. The first client with a valid handshake is the player; others are turned away."""

    def __init__(self, port: int | None, is_handshake: Callable[[Call], bool]) -> None:
        self.on_call: Callable[[], None] = lambda: None
        self._is_handshake = is_handshake
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._peer: str | None = None
        self._lock = threading.Lock()
        self._closed = False
        for _ in range(1 if port else 20):
            if self._listen(port):
                return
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
        self._workers = ThreadPoolExecutor(max_workers=2)  # one for the player, one to refuse others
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
        if context.peer() != self._peer:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "This port belongs to another player.")
        if self._closed:
            return _CLOSING
        self._calls.put(call)
        self.on_call()
        return self._replies.get()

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
        for _ in range(2):
            self._replies.put(_CLOSING)

    def close(self) -> None:
        self.dismiss()
        self._server.stop(grace=0.5).wait()
        self._workers.shutdown()
