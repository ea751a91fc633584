"""A scripted Unity client. It writes protobuf by field number, so it shares no schema with the code under test."""

import contextlib
import io
import queue
import socket
import struct
import threading
import uuid
from collections import defaultdict
from pathlib import Path

import grpc
import numpy as np
import pytest
from PIL import Image

from unity_rl.adapters.opening import open_players
from unity_rl.settings.config import EnvSettings
from unity_rl.steps import Actions

MODERN = "/communicator_objects.UnityToExternalProto/Exchange"
LEGACY = "/communicator_objects.UnityToExternal/Exchange"
BRAIN = "Walker?team=0"
PATIENCE = 20


def sample(name):
    path = Path(__file__).resolve().parents[2] / "shared" / "unity-samples" / name
    if not path.exists():
        pytest.skip(f"Unity's sample file ../shared/unity-samples/{name} is absent")
    return path


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_varint(data, at):
    number = shift = 0
    while True:
        number, shift, at = number | (data[at] & 127) << shift, shift + 7, at + 1
        if data[at - 1] < 128:
            return number, at


def pack(fields):
    """A message from {number: value}. A list repeats the field, and a dict nests a message."""
    out = []
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                out += [varint(number << 3), varint(value)]
            elif isinstance(value, float):
                out += [varint(number << 3 | 5), struct.pack("<f", value)]
            else:
                body = pack(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
                out += [varint(number << 3 | 2), varint(len(body)), body]
    return b"".join(out)


def unpack(data, *path):
    """The fields of the message that the field numbers in `path` lead to, each as a list."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        tag, at = read_varint(data, at)
        if tag & 7 == 5:
            value, at = struct.unpack_from("<f", data, at)[0], at + 4
        else:
            value, at = read_varint(data, at)
            if tag & 7 == 2:
                value, at = data[at : at + value], at + value
        fields[tag >> 3].append(value)
    return unpack(b"".join(fields[path[0]]), *path[1:]) if path else fields


def floats(values):
    return np.asarray(values, "<f4").tobytes()


def picture(pixels, kind="PNG"):
    """A file from (height, width, 3) bytes."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file, kind)
    return file.getvalue()


def sensor(values, name="Vector", shape=None, properties=()):
    return {1: list(shape or np.shape(values)), 4: {1: floats(values)}, 6: list(properties), 8: name}


def camera(files, shape, name="CameraSensor", mapping=(), properties=()):
    return {1: list(shape), 2: 1, 3: b"".join(map(picture, files)), 5: list(mapping), 6: list(properties), 8: name}


def record(agent, *sensors, reward=0.0, done=False, timed_out=False, mask=(), group=0, group_reward=0.0):
    """Without sensors, the agent observes its own id."""
    seen = list(sensors) or [sensor([agent])]
    return {7: reward, 8: done, 9: timed_out, 10: agent, 11: list(mask), 13: seen, 14: group, 15: group_reward}


def brain(name=BRAIN, continuous=1, branches=()):
    return {7: name, 8: True, 9: {1: continuous, 2: len(branches), 3: list(branches)}}


def greeting(communicator="1.5.0", package="3.0.0"):
    return pack({1: {1: 200}, 2: {2: {1: "Academy", 2: communicator, 7: package, 8: {1: True}}}})


def report(records, new=(), side=b"", global_done=False):
    """A step message, modern or legacy. `new` holds the parameters of brains that report for the first time."""
    lists = [{1: name, 2: {1: rows}} for name, rows in records.items()]
    output = {1: {2: lists, 3: side} | ({1: True} if global_done else {})} | ({2: {5: list(new)}} if new else {})
    return pack({1: {1: 200}, 2: output})


def first(*records, **actions):
    """The first report of a scene with one brain."""
    return report({BRAIN: list(records)}, [brain(**actions)])


def later(*records, side=b""):
    return report({BRAIN: list(records)}, side=side)


QUITTING = pack({1: {1: 400}})


def text(name):
    return struct.pack("<i", len(name)) + name.encode()


def frame(channel, payload):
    return uuid.UUID(channel).bytes_le + struct.pack("<i", len(payload)) + payload


class Reply:
    """What the trainer answered to a step."""

    def __init__(self, data):
        self.data, self.fields = data, unpack(data, 3, 1)
        self.status, self.command = unpack(data, 1)[1][0], sum(self.fields[4])

    def actions(self, name=BRAIN, field=6):
        """Field 1 has the old floats, 6 the continuous actions and 7 the discrete ones."""
        (entry,) = [entry for entry in self.fields[1] if unpack(entry)[1] == [name.encode()]]
        rows = [b"".join(unpack(action)[field]) for action in unpack(entry, 2)[1]]
        return [list(row) if field == 7 else np.frombuffer(row, "<f4").tolist() for row in rows]

    def payloads(self, channel):
        data, found = b"".join(self.fields[5]), []
        while data:
            end = 20 + struct.unpack_from("<i", data, 16)[0]
            found += [data[20:end]] * (data[:16] == uuid.UUID(channel).bytes_le)
            data = data[end:]
        return found


def connect(port, host="127.0.0.1", own_connection=True):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", int(own_connection))]
    backoff = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]
    return grpc.insecure_channel(f"{host}:{port}", options + backoff)


RECONNECT = object()  # among a player's messages: close the connection here, and dial again


class FakePlayer(threading.Thread):
    """Shakes hands, waits for the reset, and sends the messages in turn. After the last reply it hangs up."""

    def __init__(self, port, messages, hello=None, method=MODERN, **connection):
        super().__init__(daemon=True)
        self.port, self._replies = port, queue.Queue()
        self._messages, self._hello, self._method = messages, hello or greeting(), method
        self._channel = connect(port, **connection)
        self.start()

    def run(self):
        with contextlib.ExitStack() as channels, contextlib.suppress(grpc.RpcError):
            channels.enter_context(self._channel)
            exchange = self._channel.unary_unary(self._method)
            self.welcome = exchange(self._hello, wait_for_ready=True, timeout=PATIENCE)
            if unpack(self.welcome, 1)[1] != [200]:
                return
            self.first_reset = Reply(exchange(pack({1: {1: 200}}), timeout=PATIENCE))
            for message in self._messages:
                if message is RECONNECT:
                    channels.close()
                    exchange = channels.enter_context(connect(self.port)).unary_unary(self._method)
                    continue
                self._replies.put(reply := Reply(exchange(message, timeout=PATIENCE)))
                if reply.status != 200:
                    return

    def reply(self):
        """The answer to the next of the messages."""
        return self._replies.get(timeout=PATIENCE)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def playing(*messages, settings=None, side_channels=(), script=None, **player):
    """The adapter in Editor mode on a free port, and a fake player that calls it."""
    port = free_port()
    with open_players(EnvSettings(path="editor", base_port=port, **settings or {}), 7, None, side_channels) as env:
        # After a fault, Editor mode would wait for ever for the next Play.
        env.pool.on_fault = _refuse_to_wait
        yield env, FakePlayer(port, script or messages, **player)


class UnexpectedFaultError(Exception):
    pass


def _refuse_to_wait():
    raise UnexpectedFaultError


def idle(env, step):
    return {name: Actions.zeros(env.brains[name].actions, len(part.decisions)) for name, part in step.brains.items()}


def act(continuous=None, discrete=None):
    rows = len(continuous or discrete)
    return Actions(np.array(continuous or [[]] * rows, np.float32), np.array(discrete or [[]] * rows, np.int64))
