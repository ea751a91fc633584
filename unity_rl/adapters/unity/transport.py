"""The port that one player calls. Messages pass through as bytes."""

import contextlib
import queue
import selectors
import socket
import threading
from collections.abc import Callable

from unity_rl.errors import BadInputError
from unity_rl.wire import LEGACY_METHOD, MODERN_METHOD
from unity_rl.wire.rpc import FAILED_PRECONDITION, UNIMPLEMENTED, Call, Connection

# Field 1 (the header) holding field 1 (the status) as 400, which is the same in every protocol version.
_CLOSING = b"\x0a\x03\x08\x90\x03"
PARTING_SECONDS = 0.5


def _listeners(port: int) -> list[socket.socket]:
    """On IPv4's loopback and, where the machine has it, the same port of IPv6's. Port 0 is any that is free."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", port)))]
        if _has_ipv6():
            address = "::1", sockets[0].getsockname()[1]
            sockets.append(stack.enter_context(socket.create_server(address, family=socket.AF_INET6)))
        stack.pop_all()
        return sockets


def _has_ipv6() -> bool:
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def _listen(port: int | None) -> list[socket.socket]:
    for _ in range(1 if port else 20):
        with contextlib.suppress(OSError, OverflowError):  # the second for a port above 65535
            return _listeners(port or 0)
    raise BadInputError(
        f"Cannot listen on port {port or 'any'}: another program, perhaps another trainer, is using it. "
        "Stop that program, or choose another port with --base-port."
    )


class Transport:
    """Listens on loopback only. The first client with a valid handshake is the player; others are turned away."""

    def __init__(self, port: int | None, is_handshake: Callable[[Call], bool]) -> None:
        self.on_call: Callable[[], None] = lambda: None
        self._is_handshake = is_handshake
        self._listeners = _listen(port)
        self.port: int = self._listeners[0].getsockname()[1]
        self._calls: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._readers: dict[Connection, threading.Thread] = {}
        self._player: Connection | None = None
        self._unanswered: Call | None = None
        self._dismissed = False
        self._lock = threading.Lock()
        self._waker, self._woken = socket.socketpair()  # closing a listener does not wake a thread that waits on it
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            for listener in (*self._listeners, self._woken):
                listener.setblocking(False)
                selector.register(listener, selectors.EVENT_READ, listener)
            while (ready := selector.select()[0][0].data) is not self._woken:
                with contextlib.suppress(OSError):
                    connection = Connection(ready.accept()[0], self._admit)
                    reader = threading.Thread(target=connection.serve, daemon=True)
                    reader.start()
                    self._readers = {c: t for c, t in self._readers.items() if c.is_open} | {connection: reader}

    def _admit(self, connection: Connection, call: Call) -> None:
        if call.method not in (MODERN_METHOD, LEGACY_METHOD):
            connection.refuse(call.stream, UNIMPLEMENTED, "This port speaks only the ML-Agents protocol.")
            return
        with self._lock:
            if self._player is None and self._is_handshake(call):
                self._player = connection
            # Two clients in one process can share a connection, but a player makes one call at a time.
            admitted, dismissed = connection is self._player and self._unanswered is None, self._dismissed
            if admitted:
                self._unanswered = call
        if not admitted:
            connection.refuse(call.stream, FAILED_PRECONDITION, "This port belongs to another player.")
        elif dismissed:
            self.reply(_CLOSING)
        else:
            self._calls.put(call)
            self.on_call()

    def player_hung_up(self) -> bool:
        return self._player is not None and not self._player.is_open

    def has_call(self) -> bool:
        return not self._calls.empty()

    def next_call(self, timeout: float) -> Call | None:
        try:
            return self._calls.get(timeout=timeout)
        except queue.Empty:
            return None

    def reply(self, message: bytes) -> None:
        with self._lock:
            call, self._unanswered = self._unanswered, None
        if call and self._player:
            self._player.answer(call.stream, message)

    def dismiss(self) -> None:
        """Answer the player's waiting call, and any later one, with the closing status."""
        self._dismissed = True
        self.reply(_CLOSING)

    def close(self) -> None:
        self.dismiss()
        self._waker.send(b".")
        self._acceptor.join()
        for listener in (*self._listeners, self._woken, self._waker):
            listener.close()
        for connection, reader in self._readers.items():
            if connection is self._player:
                reader.join(PARTING_SECONDS)  # time to read the closing status and hang up by itself
            connection.hang_up()
            reader.join()
