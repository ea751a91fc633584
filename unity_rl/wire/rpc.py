"""The server's side of unary gRPC calls on one HTTP/2 connection.

grpcio's server hands each call between three threads, which costs more than all the rest of an exchange and competes
with learning for the interpreter. Here one thread reads, and whoever has the answer writes it.
"""

import contextlib
import socket
import struct
import threading
import zlib
from collections.abc import Callable
from typing import NamedTuple

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import H2Error
from h2.settings import SettingCodes

from unity_rl.wire import MAX_MESSAGE_BYTES

RESOURCE_EXHAUSTED, FAILED_PRECONDITION, UNIMPLEMENTED = 8, 9, 12
SEND_SECONDS = 60.0
_WINDOW, _FRAME = 2**24, 2**18
_PREFIX = struct.Struct(">?I")  # of each message: whether it is compressed, and its length
_HEADERS = [(b":status", b"200"), (b"content-type", b"application/grpc")]
_CONFIGURATION = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)


class Call(NamedTuple):
    method: str
    message: bytes
    stream: int


class _Http(H2Connection):
    MAX_CLOSED_STREAMS = 64  # by default it remembers megabytes of them


class Connection:
    def __init__(self, peer: socket.socket, on_call: Callable[["Connection", Call], None]) -> None:
        self.is_open = True
        self._socket, self._on_call = peer, on_call
        self._http, self._lock = _Http(_CONFIGURATION), threading.RLock()
        self._arriving: dict[int, tuple[str, bytearray]] = {}
        self._leaving: dict[int, memoryview] = {}  # what the client's window has not let through yet

    def serve(self) -> None:
        """Read calls until the client hangs up or breaks the protocol."""
        buffer = memoryview(bytearray(_FRAME))
        try:
            self._greet()
            while True:
                with contextlib.suppress(TimeoutError):  # the limit is meant for sending
                    if not (size := self._socket.recv_into(buffer)):
                        return
                    for call in self._digest(bytes(buffer[:size])):
                        self._on_call(self, call)
        except (OSError, H2Error, zlib.error):
            return
        finally:
            with self._lock:
                self.is_open = False
                self._socket.close()

    def _greet(self) -> None:
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(SEND_SECONDS)
        self._http.initiate_connection()
        self._http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: _WINDOW, SettingCodes.MAX_FRAME_SIZE: _FRAME})
        self._http.max_inbound_frame_size = _FRAME  # a large frame can arrive in one read with the acknowledgement
        self._http.increment_flow_control_window(_WINDOW)
        self._flush()

    def _digest(self, data: bytes) -> list[Call]:
        calls = []
        with self._lock:
            for event in self._http.receive_data(data):
                match event:
                    case events.RequestReceived(stream_id=stream, headers=headers):
                        self._arriving[stream] = dict(headers).get(b":path", b"").decode("latin-1"), bytearray()
                    case events.DataReceived(stream_id=stream):
                        self._http.acknowledge_received_data(event.flow_controlled_length, stream)
                        self._collect(stream, event.data)
                    case events.StreamEnded(stream_id=stream) if stream in self._arriving:
                        method, body = self._arriving.pop(stream)
                        calls.append(Call(method, _unpacked(body), stream))
                    case events.StreamReset(stream_id=stream):
                        self._arriving.pop(stream, None)
                        self._leaving.pop(stream, None)
            self._flush()
        return calls

    def _collect(self, stream: int, data: bytes) -> None:
        if stream in self._arriving:
            _, body = self._arriving[stream]
            body += data
            if len(body) >= _PREFIX.size and max(_PREFIX.unpack_from(body)[1], len(body) - 5) > MAX_MESSAGE_BYTES:
                del self._arriving[stream]
                self.refuse(stream, RESOURCE_EXHAUSTED, f"The message is larger than {MAX_MESSAGE_BYTES >> 20} MiB.")

    def answer(self, stream: int, message: bytes) -> None:
        """A client that has cancelled the call or gone is no error here."""
        with self._lock, contextlib.suppress(H2Error):
            self._http.send_headers(stream, _HEADERS)
            self._leaving[stream] = memoryview(_PREFIX.pack(False, len(message)) + message)
            self._flush()

    def refuse(self, stream: int, status: int, reason: str) -> None:
        with self._lock, contextlib.suppress(H2Error):
            verdict = [(b"grpc-status", b"%d" % status), (b"grpc-message", reason.encode())]
            self._http.send_headers(stream, _HEADERS + verdict, end_stream=True)
            self._flush()

    def _flush(self) -> None:
        http = self._http
        for stream in list(self._leaving):
            rest = self._leaving.pop(stream)
            while (size := min(len(rest), http.local_flow_control_window(stream), http.max_outbound_frame_size)) > 0:
                http.send_data(stream, bytes(rest[:size]))
                rest = rest[size:]
            if rest:
                self._leaving[stream] = rest
            else:
                http.send_headers(stream, [(b"grpc-status", b"0")], end_stream=True)
        if data := http.data_to_send():
            try:
                self._socket.sendall(data)
            except OSError:
                self.hang_up()

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


def _unpacked(body: bytearray) -> bytes:
    message = bytes(memoryview(body)[_PREFIX.size :])
    is_compressed = body[:1] == b"\x01"
    return zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(message, MAX_MESSAGE_BYTES) if is_compressed else message
