"""The brain protocols of ML-Agents 0.4 to 0.10: API-4 to API-10."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unity_rl.adapters.unity.codec import Codec, allowed_actions, single_kind_actions
from unity_rl.adapters.unity.observations import decode_image, sensor_group
from unity_rl.errors import BadInputError, PlayerError, suggest
from unity_rl.settings.config import ENGINE_KEYS, EnvSettings
from unity_rl.spec import BrainSpec, ParameterDistribution, Parameters, SensorSpec, drawer_of
from unity_rl.steps import Actions, BrainStep, Records, Step
from unity_rl.wire import OK, RESET, STEP, legacy_schema

log = logging.getLogger(__name__)


def version_in(handshake: bytes) -> str:
    """Return the protocol version that a legacy handshake states, such as API-4."""
    message = legacy_schema.message_class(legacy_schema.VERSIONS[-1]).FromString(handshake)
    return str(message.unity_output.rl_initialization_output.version)


class LegacyCodec(Codec):
    """The conversation with a legacy player.

    Its agents restart before they report, so a done record is both a terminal and the next episode's decision.
    """

    def __init__(self, handshake: bytes, settings: EnvSettings, side_channels: Sequence[Any]) -> None:
        self._version = version_in(handshake)
        if self._version not in legacy_schema.VERSIONS:
            raise BadInputError(
                f"The player speaks '{self._version}', and unity-rl speaks API-4 to API-10 and communicator 1.x. "
                "Rebuild it with ML-Agents 1.0 or later."
            )
        unusable = [f"env.{key}" for key in settings.changed(*ENGINE_KEYS, "num_areas")]
        if unusable or side_channels:
            raise BadInputError(
                f"A legacy build ({self._version}) takes no {', '.join(unusable) or 'side channels'}. Remove that; "
                "env.train_mode chooses between the build's own training and inference speeds."
            )
        self._message = legacy_schema.message_class(self._version)
        greeting = self._message.FromString(handshake).unity_output.rl_initialization_output
        self.brains = {}
        self.description = f"legacy brain protocol {self._version}"
        self._settings = settings
        self._declared = {brain.name: brain for brain in greeting.brains if self._is_external(brain)}
        if not self._declared:
            raise BadInputError("No brain of this build is controlled from Python. Make one External and rebuild.")
        self._parameters = {entry.key: drawer_of(entry.key, entry.value, 0) for entry in greeting.parameters.floats}
        self._seed = 0
        self._last_observations: dict[int, list[Any]] = {}  # each agent's observations at its latest decision
        self._needs_reset = self._was_reset = False

    def _is_external(self, brain: Any) -> bool:
        if self._version == "API-4":
            return bool(brain.brain_type == legacy_schema.EXTERNAL)
        if self._version == "API-5":  # there, this field holds the brain type
            return bool(brain.is_training == legacy_schema.EXTERNAL)
        return bool(brain.is_training == 1)

    def welcome(self, seed: int) -> bytes:
        self._seed = seed
        message = self._message(header={"status": OK}, unity_input={"rl_initialization_input": {"seed": seed}})
        return bytes(message.SerializeToString())

    def set_parameters(self, parameters: Parameters) -> None:
        for name in parameters:
            if name not in self._parameters:
                raise BadInputError(f"This build has no reset parameter '{name}'. {suggest(name, self._parameters)}")
        for name, value in parameters.items():
            self._parameters[name] = drawer_of(name, value, self._seed)
            if isinstance(value, ParameterDistribution):
                log.warning(f"A legacy build has no samplers, so '{name}' is drawn only when the whole scene resets.")

    def encode_reset(self) -> bytes:
        self._needs_reset = False
        self._was_reset = True
        self._last_observations.clear()
        floats = [{"key": name, "value": float(draw(1)[0])} for name, draw in self._parameters.items()]
        return self._encode(command=RESET, parameters={"floats": floats})

    def encode_actions(self, actions: Mapping[str, Actions]) -> bytes:
        if self._needs_reset:
            return self.encode_reset()
        brains = []
        for name, rows in actions.items():
            vectors = np.hstack([rows.continuous, rows.discrete]).tolist()
            brains.append({"key": name, "value": {"value": [{"vector": vector} for vector in vectors]}})
        return self._encode(command=STEP, brains=brains)

    def _encode(self, **fields: Any) -> bytes:
        step = {"is_training": self._settings.train_mode and not self._settings.realtime, **fields}
        return bytes(self._message(header={"status": OK}, unity_input={"rl_input": step}).SerializeToString())

    def decode(self, message: bytes, recording: bool) -> Step | None:
        parsed = self._message.FromString(message)
        if parsed.header.status != OK:
            return None
        output = parsed.unity_output.rl_output
        # The academy's done flag can linger in the answer to the reset that it caused.
        self._needs_reset = output.global_done and not self._was_reset
        brains = {}
        for entry in sorted(output.brains, key=lambda entry: entry.key):
            records = list(entry.value.value)
            if entry.key in self._declared and records:
                spec = self.brains.get(entry.key) or self._add_brain(entry.key, records[0])
                brains[entry.key] = self._split(records, spec)
        restarted = (0,) if self._was_reset else ()
        self._was_reset = False
        return Step(brains, restarted=restarted)

    def _add_brain(self, name: str, record: Any) -> BrainSpec:
        brain = self._declared[name]
        sensors = []
        for index, camera in enumerate(brain.cameras):
            sensor = f"visual_observation_{index}"
            shape = (1 if camera.grey else 3, camera.height, camera.width)
            sensors.append(SensorSpec(sensor, shape, pixels=True, group=sensor_group(sensor, shape, self._settings)))
        if record.vector:
            sensors.append(SensorSpec("vector_observation", (len(record.vector),)))
        sizes = brain.action_sizes if legacy_schema.has_branches(self._version) else [brain.action_size]
        actions = single_kind_actions(sizes, brain.action_type == legacy_schema.CONTINUOUS)
        self.brains[name] = BrainSpec(name, tuple(sensors), actions, "legacy")
        return self.brains[name]

    def _observations(self, record: Any, spec: BrainSpec) -> list[Any]:
        cameras = [sensor for sensor in spec.sensors if sensor.kind == "image"]
        vector_size = sum(sensor.shape[0] for sensor in spec.sensors if sensor.kind == "vector")
        if (len(record.images), len(record.vector)) != (len(cameras), vector_size):
            raise PlayerError(f"Agent {record.id} of {spec.name} sent observations that do not fit {spec}.")
        images = [decode_image(data, camera) for data, camera in zip(record.images, cameras, strict=True)]
        return [*images, list(record.vector)] if vector_size else images

    def _split(self, records: list[Any], spec: BrainSpec) -> BrainStep:
        """Turn one brain's records into terminals and decisions."""
        observations = [self._observations(record, spec) for record in records]
        decisions = Records.of(
            spec,
            [record.id for record in records],
            list(zip(*observations, strict=True)),
            rewards=[record.reward for record in records],
            allowed=allowed_actions(records, spec),
        )
        ending = np.array(
            [(record.done or self._needs_reset) and record.id in self._last_observations for record in records]
        )
        ended = [record for record, ends in zip(records, ending, strict=True) if ends]
        # The true last observation is lost. The one before it stands in: the new episode's must never be used.
        terminals = Records.of(
            spec,
            [record.id for record in ended],
            [[self._last_observations[record.id][index] for record in ended] for index in range(len(spec.sensors))],
            rewards=[record.reward for record in ended],
            truncated=[record.max_step_reached or not record.done for record in ended],
        )
        self._last_observations.update(zip((record.id for record in records), observations, strict=True))
        if self._needs_reset:
            return BrainStep(terminals, Records.empty(spec))
        return BrainStep(terminals, dataclasses.replace(decisions, rewards=np.where(ending, 0, decisions.rewards)))
