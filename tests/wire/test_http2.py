"""Our HTTP/2 against the h2 package's client, which refuses whatever breaks the protocol."""

import contextlib

import pytest
from h2 import events
from h2.connection import H2Connection
from h2.settings import SettingCodes
from hypothesis import given, settings
from hypothesis import strategies as st

from unity_rl.wire.http2 import FRAME, PREFACE, Cancelled, Data, Http2, Opened, ProtocolError, header_block

REQUEST = [(":method", "POST"), (":scheme", "http"), (":authority", "localhost"), (":path", "/Exchange")]
HEADERS, TRAILERS = header_block((":status", "200")), header_block(("grpc-status", "0"))


def connected():
    client, server = H2Connection(), Http2()
    client.initiate_connection()
    return client, server


def pass_on(client, server, piece=10**9):
    sent = client.data_to_send()
    return [event for at in range(0, len(sent), piece) for event in server.receive(sent[at : at + piece])]


@pytest.mark.parametrize("piece", [1, 7, 10**9])
def test_padding_priorities_and_continued_headers_are_read_in_pieces_of_any_size(piece):
    client, server = connected()
    client.send_headers(1, [*REQUEST, ("long", "\\" * 20_000)])
    client.send_data(1, b"one", pad_length=9)
    client.send_data(1, b"two", end_stream=True)
    client.send_headers(3, REQUEST, end_stream=True, priority_weight=3)
    client.ping(b"12345678")
    assert pass_on(client, server, piece) == [
        *(Opened(1, "/Exchange"), Data(1, b"one", False), Data(1, b"two", True)),
        *(Opened(3, "/Exchange"), Data(3, b"", True)),
    ]
    answers = client.receive_data(bytes(server.to_send()))
    assert {events.SettingsAcknowledged, events.PingAckReceived} <= set(map(type, answers))


def test_an_answer_keeps_within_a_window_that_shrinks_and_grows():
    (client, server), body, received = connected(), bytes(range(256)) * 1000, []
    client.send_headers(1, REQUEST, end_stream=True)
    client.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1000})
    pass_on(client, server)
    server.respond(1, HEADERS, body, TRAILERS)
    for turn in range(100):
        for event in client.receive_data(bytes(server.to_send())):
            received.append(event)
            if isinstance(event, events.DataReceived):
                client.acknowledge_received_data(event.flow_controlled_length, 1)
        if turn == 3:
            client.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 10**6})
        pass_on(client, server)
    assert b"".join(own.data for own in received if isinstance(own, events.DataReceived)) == body
    assert events.StreamEnded in map(type, received)


def test_a_cancelled_call_gets_no_answer():
    client, server = connected()
    client.send_headers(1, REQUEST, end_stream=True)
    client.reset_stream(1)
    assert pass_on(client, server)[-1] == Cancelled(1)
    server.to_send()
    server.respond(1, HEADERS, b"late", TRAILERS)
    assert not server.to_send()


def test_a_frame_over_the_limit_is_refused_before_it_has_arrived():
    with pytest.raises(ProtocolError):
        list(Http2().receive(PREFACE + (FRAME + 1).to_bytes(3) + bytes(6)))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 63), st.integers(0, 2), st.binary(max_size=12))))
def test_any_frames_are_read_or_refused(frames):
    server = Http2()
    data = b"".join(len(own).to_bytes(3) + bytes([kind, flags, 0, 0, 0, to]) + own for kind, flags, to, own in frames)
    with contextlib.suppress(ProtocolError):
        assert all(event.stream for event in server.receive(PREFACE + data))
