"""The modern protocol's agent records and actions, converted a whole brain at a time."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import Any

import numpy as np

from unity_rl.adapters.unity.codec import allowed_actions
from unity_rl.adapters.unity.observations import PNG, decode_image, shaped
from unity_rl.errors import PlayerError
from unity_rl.spec import Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions, Records
from unity_rl.wire.schema import build_message

# Protobuf merges the repeats of a field that is declared single. Read like this, a list of records therefore becomes
# one list of every observation's packed floats, without a Python object for each message on the way.
_Merged = build_message(
    {
        "List": ["1 Record record"],
        "Record": ["13 Observation observation"],
        "Observation": ["4 Floats floats"],
        "Floats": ["1 bytes* packed"],
    }
)
_SCALARS = attrgetter("id", "reward", "group_id", "group_reward", "max_step_reached")
_LIST_ITEM, _ALL_AS_FLOATS, _CONTINUOUS, _DISCRETE = 1, 1, 6, 7  # field numbers
_VARINT_SHIFTS = np.array([0, 7, 14])
_VARINT_FLAGS = np.array([0x80, 0x80, 0])


def varint(number: int) -> bytes:
    """Encode a number as protobuf does: seven bits in each byte, with the top bit set on all but the last."""
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def _field_header(number: int, size: int) -> bytes:
    """Return the bytes that go before a length-delimited field of that size."""
    return bytes([number << 3 | 2]) + varint(size)


def _as_list(records: Sequence[Any]) -> bytes:
    """Serialise records as one list message."""
    parts = (record.SerializeToString() for record in records)
    return b"".join(chain.from_iterable((_field_header(_LIST_ITEM, len(part)), part) for part in parts))


def decode_records(
    records: Sequence[Any], spec: BrainSpec, recording: bool = True, list_message: Any = None
) -> Records:
    """Convert one brain's records to arrays. It saves time to pass the `list_message` that holds just these records."""
    if not records:
        return Records.empty(spec)
    by_agent = list(map(attrgetter("observations"), records))
    if set(map(len, by_agent)) != {len(spec.sensors)}:
        raise PlayerError(f"The agents of {spec.name} differ in their sensors. Give each kind its own behaviour name.")
    uncompressed = {
        index: sensor for index, sensor in enumerate(spec.sensors) if by_agent[0][index].compression_type != PNG
    }
    serialised = _as_list(records) if list_message is None else list_message.SerializeToString()
    floats = _read_floats(serialised, uncompressed, by_agent)
    observations = []
    for index, sensor in enumerate(spec.sensors):
        if sensor.group == "recording" and not recording:
            observations.append(np.broadcast_to(np.float32(0), (len(records), *sensor.shape)))
        elif index in floats:
            observations.append(shaped(floats[index], sensor, spec.float_image_order))
        else:
            images = [agent[index] for agent in by_agent]
            frames = [decode_image(image.compressed_data, sensor, image.compressed_channel_mapping) for image in images]
            observations.append(np.stack(frames))
    table = np.fromiter(chain.from_iterable(map(_SCALARS, records)), np.float64).reshape(len(records), -1)
    return Records(  # the table's columns are in the order of _SCALARS
        ids=table[:, 0].astype(np.int64),
        observations=observations,
        rewards=table[:, 1].astype(np.float32),
        groups=table[:, 2].astype(np.int64),
        group_rewards=table[:, 3].astype(np.float32),
        allowed=allowed_actions(records, spec),
        truncated=table[:, 4].astype(bool),
    )


def _read_floats(serialised: bytes, sensors: dict[int, SensorSpec], by_agent: Sequence[Any]) -> dict[int, Array]:
    """Read an array (agents, values) for each of the uncompressed `sensors`. Both are keyed by the sensor's index."""
    sizes = [math.prod(sensor.shape) for sensor in sensors.values()]
    packed = _Merged.FromString(serialised).record.observation.floats.packed[:]
    expected_bytes = [4 * size for size in sizes if size] * len(by_agent)
    if list(map(len, packed)) != expected_bytes:
        for (index, sensor), size in zip(sensors.items(), sizes, strict=True):
            if any(len(agent[index].float_data.data) != size for agent in by_agent):
                raise PlayerError(f"Sensor {sensor.name} should send {size} values for each agent, and did not.")
        raise PlayerError("A sensor is compressed for some agents only. Give each kind its own behaviour name.")
    values = np.frombuffer(bytearray().join(packed), "<f4").reshape(len(by_agent), sum(sizes))
    ends = accumulate(sizes)
    return {index: values[:, end - size : end] for index, size, end in zip(sensors, sizes, ends, strict=True)}


def without_void_records(records: Sequence[Any], pass_on: Callable[[int, int], None] | None = None) -> dict[int, Any]:
    """Return the records that count, by their position, and leave out the decisions that Unity will never act on.

    An agent can be ended after it has asked for a decision, as from another's CollectObservations. That decision is
    void, so its rewards pass to the terminal. If the agent had ended just before, that was an episode without an
    action, and both records are left out. `pass_on` is told the position of each void decision and of its terminal.
    """
    kept: dict[int, Any] = {}
    decision_rows: dict[int, int] = {}
    ended: set[int] = set()
    for row, record in enumerate(records):
        if not record.done:
            decision_rows[record.id] = row
        elif record.id in decision_rows:
            void_row = decision_rows.pop(record.id)
            void = kept.pop(void_row)
            record.reward += void.reward
            record.group_reward += void.group_reward
            if pass_on:
                pass_on(void_row, row)
        if not (record.done and record.id in ended):
            kept[row] = record
        if record.done:
            ended.add(record.id)
    return kept


def encode_actions(actions: Actions) -> bytes:
    """Encode a list message with one action for each row. Players without hybrid actions read the first field."""
    continuous, discrete = np.asarray(actions.continuous), np.asarray(actions.discrete)
    fields = {
        _ALL_AS_FLOATS: np.concatenate([continuous, discrete], axis=1, dtype="<f4"),
        _CONTINUOUS: continuous.astype("<f4"),
    }
    if discrete.size:  # three bytes for each, so that all rows are equally long
        seven_bit_parts = (discrete[..., None].astype(np.int64) >> _VARINT_SHIFTS) & 0x7F
        fields[_DISCRETE] = (seven_bit_parts | _VARINT_FLAGS).astype("u1")
    # Lay out one action with zeros for its values, repeat it for each agent, and then fill in the values.
    template = b""
    blocks = {}  # each field's bytes for all agents, by where they start in the template
    for number, values in fields.items():
        if values.size:
            block = np.ascontiguousarray(values).view(np.uint8).reshape(len(values), -1)
            template += _field_header(number, block.shape[1])
            blocks[len(template)] = block
            template += bytes(block.shape[1])
    header = _field_header(_LIST_ITEM, len(template))
    rows = np.frombuffer(bytearray(header + template) * len(continuous), np.uint8).reshape(len(continuous), -1)
    for offset, block in blocks.items():
        start = len(header) + offset
        rows[:, start : start + block.shape[1]] = block
    return rows.tobytes()
