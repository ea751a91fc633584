"""As much of a server's HTTP/2 (RFC 9113) as unary gRPC calls need: bytes in, requests and bytes out.

The h2 package takes longer over one call than all the rest of an exchange does.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import hpack

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 8, 9
END_STREAM, ACK, END_HEADERS, PADDED, PRIORITY = 1, 1, 4, 8, 32
INITIAL_WINDOW_SIZE, MAX_FRAME_SIZE = 4, 5
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
WINDOW, FRAME = 2**24, 2**18  # ours
_FIRST_WINDOW, _LEAST_FRAME = 2**16 - 1, 2**14
_HEAD, _SETTING, _NUMBER = struct.Struct(">IBI"), struct.Struct(">HI"), struct.Struct(">I")


class ProtocolError(Exception):
    pass


class Opened(NamedTuple):
    stream: int
    path: str


class Data(NamedTuple):
    stream: int
    data: bytes
    is_last: bool


class Cancelled(NamedTuple):
    stream: int


def header_block(*headers: tuple[str, str]) -> bytes:
    """It neither reads nor fills the dynamic table, so it can be sent again and again."""
    return hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*own) for own in headers], huffman=False)


class Http2:
    def __init__(self) -> None:
        self._unread, self._unsent, self._is_greeted = bytearray(), bytearray(), False
        self._decoder, self._block = hpack.Decoder(), b""
        self._opening: tuple[int, bool] | None = None  # while headers arrive: their stream, and whether they end it
        self._room, self._first_room = {0: _FIRST_WINDOW}, _FIRST_WINDOW  # the client's windows; 0 is the connection's
        self._received: dict[int, int] = {0: 0}  # since our windows were last widened
        self._leaving: dict[int, tuple[memoryview, bytes]] = {}  # what the client's windows have not let through
        self._write(SETTINGS, 0, 0, _SETTING.pack(INITIAL_WINDOW_SIZE, WINDOW) + _SETTING.pack(MAX_FRAME_SIZE, FRAME))
        self._write(WINDOW_UPDATE, 0, 0, _NUMBER.pack(WINDOW))

    def receive(self, data: bytes | memoryview) -> Iterator[Opened | Data | Cancelled]:
        unread = self._unread
        unread += data
        if not self._is_greeted:
            if not PREFACE.startswith(unread[: len(PREFACE)]):
                raise ProtocolError("This is no HTTP/2.")
            if len(unread) < len(PREFACE):
                return
            self._is_greeted, unread[: len(PREFACE)] = True, b""
        while len(unread) >= _HEAD.size:
            size_and_kind, flags, stream = _HEAD.unpack_from(unread)
            size, kind = divmod(size_and_kind, 256)
            if size > FRAME:
                raise ProtocolError("A frame is too large.")
            if len(unread) < (end := _HEAD.size + size):
                return
            payload, unread[:end] = bytes(unread[_HEAD.size : end]), b""
            try:
                yield from self._read(kind, flags, stream & 0x7FFFFFFF, payload)
            except (struct.error, IndexError, hpack.HPACKError) as error:
                raise ProtocolError("A frame is broken.") from error

    def _read(self, kind: int, flags: int, stream: int, payload: bytes) -> Iterator[Opened | Data | Cancelled]:
        if (kind == CONTINUATION) != bool(self._opening) or (kind in (DATA, HEADERS, RESET) and not stream):
            raise ProtocolError("A frame is out of place.")
        if kind == DATA:
            self._widen_for(stream, len(payload))
            yield Data(stream, _unpadded(payload, flags), bool(flags & END_STREAM))
        elif kind == HEADERS:
            self._opening = stream, bool(flags & END_STREAM)
            yield from self._read_headers(_unpadded(payload, flags)[5 if flags & PRIORITY else 0 :], flags)
        elif kind == CONTINUATION:
            yield from self._read_headers(payload, flags)
        elif kind == RESET:
            self._forget(stream)
            yield Cancelled(stream)
        elif kind == WINDOW_UPDATE and stream in self._room:
            self._room[stream] += _NUMBER.unpack(payload)[0] & 0x7FFFFFFF
        elif kind == SETTINGS and not flags & ACK:
            size = dict(_SETTING.iter_unpack(payload)).get(INITIAL_WINDOW_SIZE, self._first_room)
            self._room |= {own: room + size - self._first_room for own, room in self._room.items() if own}
            self._first_room = size
            self._write(SETTINGS, ACK, 0, b"")
        elif kind == PING and not flags & ACK:
            self._write(PING, ACK, 0, payload)

    def _read_headers(self, fragment: bytes, flags: int) -> Iterator[Opened | Data]:
        self._block += fragment
        if len(self._block) > FRAME:
            raise ProtocolError("The headers are too large.")
        if flags & END_HEADERS and self._opening:
            (stream, is_last), headers = self._opening, self._decoder.decode(self._block, raw=True)
            self._opening, self._block = None, b""
            self._room[stream], self._received[stream] = self._first_room, 0
            yield Opened(stream, dict(headers).get(b":path", b"").decode("latin-1"))
            if is_last:
                yield Data(stream, b"", True)

    def _widen_for(self, stream: int, size: int) -> None:
        for own in self._received.keys() & {0, stream}:
            self._received[own] += size
            if self._received[own] > WINDOW // 2:
                self._write(WINDOW_UPDATE, 0, own, _NUMBER.pack(self._received[own]))
                self._received[own] = 0

    def respond(self, stream: int, headers: bytes, body: bytes, trailers: bytes) -> None:
        """Nothing is sent on a stream that the client has cancelled."""
        if stream in self._room:
            self._write(HEADERS, END_HEADERS, stream, headers)
            self._leaving[stream] = memoryview(body), trailers

    def to_send(self) -> bytearray:
        for stream, (rest, trailers) in list(self._leaving.items()):
            while (size := min(len(rest), self._room[0], self._room[stream], _LEAST_FRAME)) > 0:
                self._write(DATA, 0, stream, rest[:size])
                self._room[0], self._room[stream], rest = self._room[0] - size, self._room[stream] - size, rest[size:]
            self._leaving[stream] = rest, trailers
            if not rest:
                self._write(HEADERS, END_HEADERS | END_STREAM, stream, trailers)
                self._forget(stream)
        unsent, self._unsent = self._unsent, bytearray()
        return unsent

    def _forget(self, stream: int) -> None:
        for by_stream in (self._room, self._received, self._leaving):
            by_stream.pop(stream, None)

    def _write(self, kind: int, flags: int, stream: int, payload: bytes | memoryview) -> None:
        self._unsent += _HEAD.pack(len(payload) << 8 | kind, flags, stream)
        self._unsent += payload


def _unpadded(payload: bytes, flags: int) -> bytes:
    return payload[1 : len(payload) - payload[0]] if flags & PADDED else payload
