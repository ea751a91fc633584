"""Our gRPC server against grpcio's client, which shares its core with Unity's."""

import contextlib
import socket

import grpc
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unity_rl.adapters.unity.records import encode_actions
from unity_rl.adapters.unity.transport import Transport
from unity_rl.steps import Actions
from unity_rl.wire import GRPC_OPTIONS, MODERN_METHOD, rpc

NARROW_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]


@contextlib.contextmanager
def connected(options=(), method=MODERN_METHOD, **channel):
    with (
        contextlib.closing(Transport(None, lambda _: True)) as transport,
        grpc.insecure_channel(f"localhost:{transport.port}", [*GRPC_OPTIONS, *options], **channel) as client,
    ):
        yield transport, client.unary_unary(method)


def echo(transport, exchange, message):
    answer = exchange.future(message, timeout=60)
    transport.reply(transport.next_call(60).message[::-1])
    return answer.result()[::-1]


@pytest.mark.parametrize("client", [{}, {"options": NARROW_WINDOW}, {"compression": grpc.Compression.Gzip}])
def test_messages_of_any_size_pass_both_ways(client):
    pattern = np.random.default_rng(0).bytes(1009)
    with connected(**client) as (transport, exchange):
        for size in (0, 1, 16_379, 16_380, 65_531, 2**18, 2**24 + 1, *[7] * 300):
            message = (pattern * (size // len(pattern) + 1))[:size]
            assert echo(transport, exchange, message) == message


def test_a_message_over_the_limit_is_refused_and_the_next_one_served(monkeypatch):
    monkeypatch.setattr(rpc, "MAX_MESSAGE_BYTES", 2**20)
    with connected() as (transport, exchange):
        assert "larger than 1 MiB" in exchange.future(bytes(2**22)).exception(60).details()
        assert echo(transport, exchange, b"small") == b"small"


def test_another_service_is_refused():
    with connected(method="/other.Service/Call") as (transport, exchange):
        assert exchange.future(b"").exception(60).code() == grpc.StatusCode.UNIMPLEMENTED
        assert not transport.has_call()


def test_a_client_that_speaks_no_grpc_is_dropped_and_the_player_served():
    with connected() as (transport, exchange), socket.create_connection(("127.0.0.1", transport.port), 60) as browser:
        browser.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        while browser.recv(4096):
            pass
        assert echo(transport, exchange, b"hello") == b"hello"


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(1, 5), st.sampled_from([0, 1, 31, 32, 5000]), st.integers(0, 3), st.sampled_from([2, 129, 10**6]))
def test_unitys_schema_reads_our_actions(agents, size, branches, choices):
    from mlagents_envs.communicator_objects.unity_rl_input_pb2 import UnityRLInputProto

    rng = np.random.default_rng(size)
    actions = Actions(rng.random((agents, size), np.float32), rng.integers(choices, size=(agents, branches)))
    read = UnityRLInputProto.ListAgentActionProto.FromString(encode_actions(actions)).value
    assert [row.continuous_actions for row in read] == actions.continuous.tolist()
    assert [row.discrete_actions for row in read] == actions.discrete.tolist()
    assert [row.vector_actions_deprecated for row in read] == np.hstack([actions.continuous, actions.discrete]).tolist()
