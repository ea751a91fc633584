"""The protocol of ML-Agents 1.0 and later: communicator 1.0 to 1.5."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, Final

import numpy as np
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.exception import UnityException
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

from unity_rl.adapters.unity.areas import AreaCheck
from unity_rl.adapters.unity.codec import Codec, single_kind_actions
from unity_rl.adapters.unity.observations import describe_sensor, float_order, order_dependent
from unity_rl.adapters.unity.records import decode_records, encode_actions, without_void_records
from unity_rl.adapters.unity.reports import (
    FORMAT,
    FORMAT_PARAMETER,
    MISSING_LINK_STAT,
    Report,
    described_by,
    report_position,
    take_report,
    with_reports,
)
from unity_rl.errors import BadInputError, PlayerError
from unity_rl.scenes import SCENES
from unity_rl.settings.config import ENGINE_KEYS, EnvSettings
from unity_rl.spec import ActionSpec, BrainSpec, ParameterDistribution, Parameters
from unity_rl.steps import Actions, BrainStep, Records, Stat, Step
from unity_rl.wire import OK, RESET, STEP, version_numbers

log = logging.getLogger(__name__)
COMMUNICATOR = "1.5.0"
# Unity's package 1.0.8 refuses a Python package above 0.25.999; later packages only log the number.
PYTHON_PACKAGE = "0.25.0"
CAPABILITIES = (
    "baseRLCapabilities",
    "concatenatedPngObservations",
    "compressedChannelMapping",
    "hybridActions",
    "variableLengthObservation",
    "multiAgentGroups",
)
_AGGREGATIONS: Final = ("mean", "latest", "sum", "histogram")


def _is_new(warning: logging.LogRecord) -> bool:
    new = warning.getMessage() not in _warned
    _warned.add(warning.getMessage())
    return new


# mlagents-envs warns about each message on a channel that nobody reads, and a scene may send one at every step.
_warned: set[str] = set()
logging.getLogger(SideChannelManager.__module__).addFilter(_is_new)


def greeting_in(message: bytes) -> Any:
    """Return the part of a handshake in which the player introduces itself."""
    return UnityMessageProto.FromString(message).unity_output.rl_initialization_output


def describe_brain(parameters: Any, record: Any, package: tuple[int, ...], settings: EnvSettings) -> BrainSpec:
    """Describe a brain from its parameters, which give its actions, and a record, which alone gives its sensors."""
    declared = parameters.action_spec
    actions = ActionSpec(declared.num_continuous_actions, tuple(declared.discrete_branch_sizes))
    if actions == ActionSpec():
        sizes = parameters.vector_action_size_deprecated
        actions = single_kind_actions(sizes, continuous=parameters.vector_action_space_type_deprecated == 1)
    if actions.continuous < 0 or min(actions.branches, default=1) < 1 or actions.continuous + actions.choices > 10**6:
        raise PlayerError(f"{parameters.brain_name} declares {actions}. Correct its actions in Behavior Parameters.")
    sentis = package >= (3,)
    sensors = tuple(
        describe_sensor(observation, index, sentis, settings) for index, observation in enumerate(record.observations)
    )
    order = float_order(package) if settings.float_image_order == "auto" else settings.float_image_order
    return BrainSpec(parameters.brain_name, sensors, actions, "sentis" if sentis else "barracuda", order)


@cache  # once, however many players and teams have the sensor
def _tell_float_order(sensor: str, order: str, package: tuple[int, ...]) -> None:
    reading = f"The uncompressed image {sensor} is read in {order} order"
    usual = float_order(package)
    writer = f"ML-Agents {'.'.join(map(str, package))}"
    if order == usual:
        log.info(f"{reading}, as {writer} writes it. env.float_image_order changes that.")
    else:
        log.warning(f"{reading}, as env.float_image_order says, but the sensors of {writer} write {usual}.")


class ModernCodec(Codec):
    """The conversation with a player of ML-Agents 1.0 or later, side channels included."""

    def __init__(self, handshake: bytes, settings: EnvSettings, side_channels: Sequence[Any]) -> None:
        greeting = greeting_in(handshake)
        self._communicator = version_numbers(greeting.communication_version)
        if self._communicator[:1] != (1,):
            raise BadInputError(
                f"The player speaks communicator '{greeting.communication_version}', and unity-rl speaks 1.x and "
                "API-4 to API-10. Rebuild it with ML-Agents 1.0 or later."
            )
        if not settings.train_mode:
            raise BadInputError("env.train_mode is for legacy builds. For this one, set env.time_scale.")
        self.brains = {}
        self.description = f"ML-Agents {greeting.package_version}, communicator {greeting.communication_version}"
        self._settings = settings
        self._package = version_numbers(greeting.package_version)
        self._declared = {parameters.brain_name: parameters for parameters in greeting.brain_parameters}
        self._empty: dict[str, Records] = {}
        self._report_positions: dict[str, int | None] = {}  # by brain: where the Unity package's sensor lies
        # For each brain that has void decisions in the latest step: whether each of its decisions was passed on.
        self._kept_decisions: dict[str, list[bool]] = {}
        self._seed = 0
        self._area_check = None if settings.path in SCENES else AreaCheck(settings, self._package)
        self._open_channels(side_channels)

    def _open_channels(self, user_channels: Sequence[Any]) -> None:
        engine = EngineConfigurationChannel()
        self._parameters = EnvironmentParametersChannel()
        self._parameters.set_float_parameter(FORMAT_PARAMETER, FORMAT)
        self._stats = StatsSideChannel()
        values = {key: getattr(self._settings, key) for key in ENGINE_KEYS}
        if self._settings.realtime:  # with a capture frame rate, game time would follow the frames and not the clock
            values |= {"time_scale": 1.0, "capture_frame_rate": 0}
            if not self._settings.changed("width", "height"):
                values |= {"width": 1280, "height": 720}  # large enough to watch
        engine.set_configuration_parameters(**values)
        # The user's channel may be of a kind that we use too. Ours writes first, so theirs has the last word.
        self._writers = [SideChannelManager([engine, self._parameters])]
        try:
            self._writers.append(SideChannelManager(list(user_channels)))
        except UnityException as error:
            raise BadInputError(f"{error} Give each side channel once.") from None
        channels_by_id = {channel.channel_id: channel for channel in [self._stats, *user_channels]}
        self._reader = SideChannelManager(list(channels_by_id.values()))

    def welcome(self, seed: int) -> bytes:
        self._seed = seed
        message = UnityMessageProto(header={"status": OK})
        welcome = message.unity_input.rl_initialization_input
        welcome.seed = seed
        welcome.num_areas = self._settings.num_areas or 1
        welcome.communication_version = COMMUNICATOR
        welcome.package_version = PYTHON_PACKAGE
        for capability in CAPABILITIES:
            setattr(welcome.capabilities, capability, True)
        return bytes(message.SerializeToString())

    def set_parameters(self, parameters: Parameters) -> None:
        channel = self._parameters
        for name, value in parameters.items():
            if not isinstance(value, ParameterDistribution):
                channel.set_float_parameter(name, value)
            elif value.kind == "uniform":
                channel.set_uniform_sampler_parameters(name, *value.pairs[0], value.seed_for(name, self._seed))
            elif value.kind == "gaussian":
                channel.set_gaussian_sampler_parameters(name, *value.pairs[0], value.seed_for(name, self._seed))
            else:
                channel.set_multirangeuniform_sampler_parameters(name, value.pairs, value.seed_for(name, self._seed))

    def encode_reset(self) -> bytes:
        return self._encode(RESET, {})

    def encode_actions(self, actions: Mapping[str, Actions]) -> bytes:
        return self._encode(STEP, actions)

    def _encode(self, command: int, actions: Mapping[str, Actions]) -> bytes:
        message = UnityMessageProto(header={"status": OK})
        step = message.unity_input.rl_input
        step.SetInParent()
        step.command = command
        step.side_channel = b"".join(writer.generate_side_channel_messages() for writer in self._writers)
        for brain, rows in actions.items():
            if kept := self._kept_decisions.get(brain):
                # Unity matches actions by position, so each void decision gets a copy of a neighbour's, and drops it.
                rows = rows.take((np.cumsum(kept) - 1).clip(0))
            step.agent_actions[brain].MergeFromString(encode_actions(rows))
        return bytes(message.SerializeToString())

    def decode(self, message: bytes, recording: bool) -> Step | None:
        parsed = UnityMessageProto.FromString(message)
        if parsed.header.status != OK:
            return None
        output = parsed.unity_output
        for parameters in output.rl_initialization_output.brain_parameters:
            self._declared[parameters.brain_name] = parameters
        brains = {}
        self._kept_decisions = {}
        for name in sorted(output.rl_output.agentInfos):  # a protobuf map's order changes from process to process
            list_message = output.rl_output.agentInfos[name]
            if records := list_message.value[:]:
                reports = self._take_reports(name, records)
                spec = self.brains.get(name) or self._add_brain(name, records[0], reports)
                brains[name] = self._split(list_message, records, reports, spec, recording)
        step = Step(brains, self._read_side_channels(output.rl_output.side_channel))
        if self._area_check:
            self._area_check.watch(step)
        return step

    def _take_reports(self, name: str, records: list[Any]) -> list[Report]:
        """Take the Unity package's reports out of a brain's records. A brain without the package has none."""
        if name not in self._report_positions:
            self._report_positions[name] = report_position(records[0])
        position = self._report_positions[name]
        return [] if position is None else [take_report(record, position, name) for record in records]

    def _split(
        self, list_message: Any, records: list[Any], reports: list[Report], spec: BrainSpec, recording: bool
    ) -> BrainStep:
        """Turn one brain's records, which are those of `list_message`, into terminals and decisions."""

        def decode(rows: Sequence[int]) -> Records:
            if not rows:
                return self._empty[spec.name]
            if len(rows) == len(records):
                decoded = decode_records(records, spec.without_trainer, recording, list_message)
            else:
                decoded = decode_records([records[row] for row in rows], spec.without_trainer, recording)
            return with_reports(decoded, [reports[row] for row in rows], spec) if reports else decoded

        def pass_on(void: int, terminal: int) -> None:
            reports[terminal].absorb(reports[void])

        if not any(record.done for record in records):
            return BrainStep(decode([]), decode(range(len(records))))
        kept = without_void_records(records, pass_on if reports else None)
        if len(kept) < len(records):
            self._kept_decisions[spec.name] = [row in kept for row, record in enumerate(records) if not record.done]
        ended = [row for row, record in kept.items() if record.done]
        deciding = [row for row, record in kept.items() if not record.done]
        return BrainStep(decode(ended), decode(deciding))

    def _add_brain(self, name: str, record: Any, reports: list[Report]) -> BrainSpec:
        if name not in self._declared:
            raise PlayerError(f"The player sent agents of {name} without that behaviour's parameters.")
        spec = describe_brain(self._declared[name], record, self._package, self._settings)
        self.brains[name] = described_by(spec, reports[0]) if reports else spec
        self._empty[name] = Records.empty(self.brains[name])
        for sensor in order_dependent(spec, record):
            _tell_float_order(sensor.name, spec.float_image_order, self._package)
        return self.brains[name]

    def _read_side_channels(self, data: bytes) -> list[Stat]:
        if not data:
            return []
        try:
            self._reader.process_side_channel_message(data)
        except (UnityException, UnicodeDecodeError) as error:
            raise PlayerError(f"The player sent a broken side-channel message: {error}") from None
        stats = self._stats.get_and_reset_stats()
        if stats.pop(MISSING_LINK_STAT, None):
            log.warning(
                "An agent uses the Unity package without a Trainer Link, so its names, reward parts, events, pose and "
                "values for the critic do not arrive. Add that component beside its Agent. The player's log names it."
            )
        return [
            Stat(name, value, _AGGREGATIONS[method.value]) for name, values in stats.items() for value, method in values
        ]
