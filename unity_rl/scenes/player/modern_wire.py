"""Unity's side of the modern protocol."""

import io
import struct
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from mlagents_envs.communicator_objects.observation_pb2 import ObservationProto
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.side_channel import IncomingMessage, OutgoingMessage
from PIL import Image

from unity_rl.scenes.common.scene import Scene
from unity_rl.scenes.player.options import PlayerOptions
from unity_rl.spec import ActionSpec, Array, BrainSpec, ParameterDistribution, SensorSpec
from unity_rl.steps import Actions, Records, Stat, Step
from unity_rl.wire import FIRST_PACKAGE_WITH_AREAS, LAST_HWC_PACKAGE, MODERN_METHOD, OK, QUIT, version_numbers

# The ids of Unity's side channels.
ENGINE = uuid.UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = uuid.UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = uuid.UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
CAPABILITIES_SINCE = {  # the communicator's minor version
    "baseRLCapabilities": 0,
    "concatenatedPngObservations": 1,
    "compressedChannelMapping": 2,
    "hybridActions": 3,
    "variableLengthObservation": 5,
    "multiAgentGroups": 5,
}


def encode_png(image: Array) -> bytes:
    """Encode a channels-first image as one RGB file for each three channels."""
    planes = np.rint(image * 255).astype(np.uint8)
    planes = planes.repeat(3, 0) if len(planes) == 1 else np.pad(planes, [(0, -len(planes) % 3), (0, 0), (0, 0)])
    files = io.BytesIO()
    for start in range(0, len(planes), 3):
        file = io.BytesIO()
        Image.fromarray(planes[start : start + 3].transpose(1, 2, 0)).save(file, "PNG", compress_level=1)
        files.write(file.getvalue())
    return files.getvalue()


def actions_from_floats(rows: list[list[float]], spec: ActionSpec) -> Actions:
    """Make actions of rows that hold each agent's continuous values and then its choices."""
    floats = np.array(rows, np.float32).reshape(len(rows), spec.continuous + len(spec.branches))
    return Actions(floats[:, : spec.continuous], floats[:, spec.continuous :].astype(np.int64))


@cache
def _observation_header(sensor: SensorSpec, compressed: bool, channels_first: bool, minor: int) -> bytes:
    """Serialise all of an observation but its data. Uncompressed, it ends just where the floats begin."""
    shape = list(sensor.shape)
    properties = {"vector": [1], "buffer": [4, 1], "image": [1, 2, 2]}[sensor.kind]
    if sensor.kind == "image" and not channels_first:
        shape = shape[1:] + shape[:1]
        properties = [2, 2, 1]
    header = ObservationProto(shape=shape, compression_type=int(compressed))
    if minor >= 5:
        header.name = sensor.name
        header.observation_type = int(sensor.goal)
        header.dimension_properties.extend(properties)
    if compressed:
        return bytes(header.SerializeToString())
    size = int(np.prod(shape))
    floats = ObservationProto(float_data={"data": [0.0] * size}).SerializeToString()
    return bytes(header.SerializeToString() + floats[: len(floats) - 4 * size])


def add_records(target: Any, spec: BrainSpec, records: Records, done: bool, options: PlayerOptions) -> None:
    """Append the records to a repeated AgentInfoProto field."""
    minor = version_numbers(options.communicator)[1]
    package = version_numbers(options.package_version)
    channels_first = package >= (3,)
    hwc_floats = package <= LAST_HWC_PACKAGE and spec.float_image_order == "hwc"
    columns = (records.ids, records.rewards, records.truncated, records.groups, records.group_rewards)
    infos = []
    for agent, reward, truncated, group, group_reward in zip(*(column.tolist() for column in columns), strict=True):
        info = target.add(id=agent, reward=reward, done=done, max_step_reached=truncated)
        if group and minor >= 5:
            info.group_id = group
            info.group_reward = group_reward
        infos.append(info)
    for row in np.flatnonzero(~records.allowed.all(1)):
        infos[row].action_mask.extend((~records.allowed[row]).tolist())
    for sensor, values in zip(spec.sensors, records.observations, strict=True):
        compressed = sensor.pixels and not options.float_images
        header = _observation_header(sensor, compressed, channels_first, minor)
        if sensor.pixels and options.no_graphics:
            values = np.full_like(values, 205 / 255)  # the flat grey of a player that does not render
        if sensor.kind == "image" and not compressed and hwc_floats:
            values = values.transpose(0, 2, 3, 1)  # whatever the declared shape
        for info, row in zip(infos, values, strict=True):
            observation = info.observations.add()
            observation.MergeFromString(header if compressed else header + row.tobytes())
            if compressed:
                observation.compressed_data = encode_png(row)


def describe_brain(target: Any, spec: BrainSpec, hybrid: bool = True) -> None:
    """Fill a BrainParametersProto."""
    target.brain_name = spec.name
    target.is_training = True
    continuous = spec.actions.continuous
    branches = spec.actions.branches
    if hybrid:
        target.action_spec.num_continuous_actions = continuous
        target.action_spec.num_discrete_actions = len(branches)
        target.action_spec.discrete_branch_sizes.extend(branches)
    if not (continuous and branches):
        target.vector_action_size_deprecated.extend(branches or [continuous])
        target.vector_action_space_type_deprecated = int(not branches)


def _side_channel_messages(data: bytes) -> Iterator[tuple[uuid.UUID, Any]]:
    """Yield each message with its channel's id. On the wire, 16 bytes of id and 4 of length go before it."""
    while data:
        (size,) = struct.unpack_from("<i", data, 16)
        yield uuid.UUID(bytes_le=data[:16]), IncomingMessage(data[20 : 20 + size])
        data = data[20 + size :]


def _stat_message(stat: Stat) -> bytes:
    message = OutgoingMessage()
    message.write_string(stat.name)
    message.write_float32(stat.value)
    message.write_int32(0)
    return STATS.bytes_le + struct.pack("<i", len(message.buffer)) + bytes(message.buffer)


def _read_sampler(message: Any) -> Callable[[int], Any]:
    """Read an environment parameter, and return the function that draws its values."""
    if message.read_int32() == 0:  # a plain number
        value = message.read_float32()
        return lambda _: value
    seed = message.read_int32()
    kind = message.read_int32()
    if kind < 2:  # 0 is uniform, 1 Gaussian, and 2 several ranges
        pair = message.read_float32(), message.read_float32()
        return ParameterDistribution("gaussian" if kind else "uniform", (pair,)).drawer(seed)
    bounds = message.read_float32_list()
    return ParameterDistribution("ranges", tuple(zip(bounds[::2], bounds[1::2], strict=True))).drawer(seed)


class ModernWire:
    """The player's end of the conversation: steps go out as bytes, and commands and actions come back."""

    method = MODERN_METHOD

    def __init__(self, options: PlayerOptions) -> None:
        self.port = options.mlagents_port
        self._options = options
        self._minor = version_numbers(options.communicator)[1]
        self._announced: dict[str, BrainSpec] = {}
        self._deciding: dict[str, int] = {}

    def greeting(self) -> bytes:
        message = UnityMessageProto(header={"status": OK})
        greeting = message.unity_output.rl_initialization_output
        greeting.name = "AcademySingleton"
        greeting.package_version = self._options.package_version
        greeting.communication_version = self._options.communicator
        for capability, since in CAPABILITIES_SINCE.items():
            setattr(greeting.capabilities, capability, self._minor >= since)
        return bytes(message.SerializeToString())

    def build_scene(self, reply: bytes) -> Scene:
        """Build the scene with the seed and the number of areas in the trainer's reply to the greeting."""
        welcome = UnityMessageProto.FromString(reply).unity_input.rl_initialization_input
        has_replicator = version_numbers(self._options.package_version) >= FIRST_PACKAGE_WITH_AREAS
        return self._options.build_scene(welcome.seed, welcome.num_areas if has_replicator else 1)

    def encode(self, step: Step, brains: Mapping[str, BrainSpec]) -> bytes | None:
        message = UnityMessageProto(header={"status": OK})
        output = message.unity_output
        for name in step.brains.keys() - self._announced.keys():
            describe_brain(output.rl_initialization_output.brain_parameters.add(), brains[name], self._minor >= 3)
            self._announced[name] = brains[name]
        for name, spec in self._announced.items():
            target = output.rl_output.agentInfos[name].value  # an idle behaviour is sent as an empty list
            for records, done in zip(step.brains.get(name, ()), (True, False), strict=False):
                if len(records):
                    add_records(target, spec, records, done, self._options)
        output.rl_output.side_channel = b"".join(map(_stat_message, step.stats))
        self._deciding = {name: len(brain.decisions) for name, brain in step.brains.items()}
        return bytes(message.SerializeToString())

    def decode(self, reply: bytes, scene: Scene) -> tuple[int, dict[str, Actions]]:
        """Return the command and the actions in the trainer's reply, and apply its side channels to the scene."""
        message = UnityMessageProto.FromString(reply)
        if message.header.status != OK:
            return QUIT, {}
        step = message.unity_input.rl_input
        for channel, payload in _side_channel_messages(step.side_channel):
            if channel == PARAMETERS:
                name = payload.read_string()
                scene.samplers[name] = _read_sampler(payload)
            elif channel == ENGINE:
                kind = payload.read_int32()
                print(f"Engine setting {kind}: {payload.read_float32() if kind == 2 else payload.read_int32()}")
            else:
                print(f"Unknown side channel data received. Channel type: {channel}")
        actions = {}
        for name, count in self._deciding.items():
            rows = step.agent_actions[name].value[:count]  # extras are ignored; none means zeros
            if not rows:
                continue
            if len(rows) < count:
                raise IndexError(f"{name} got {len(rows)} actions for {count} agents")
            if self._minor < 3:
                floats = [list(row.vector_actions_deprecated) for row in rows]
            else:
                floats = [[*row.continuous_actions, *row.discrete_actions] for row in rows]
            actions[name] = actions_from_floats(floats, self._announced[name].actions)
        return step.command, actions
