"""Reads what the Unity package in `unity/` adds to each agent's record. Its Report.cs describes the bytes."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from unity_rl.adapters.names import critic_sensor, named_actions, named_sensor
from unity_rl.errors import BadInputError, PlayerError
from unity_rl.spec import BrainSpec, SensorSpec
from unity_rl.steps import POSE_SIZE, NamedColumns, Records

REPORT_SENSOR = "zzzz_UnityRLReport"
# The package sends nothing until it finds this environment parameter, which mlagents-learn never sets.
FORMAT_PARAMETER, FORMAT = "unity_rl_report_format", 1
MISSING_LINK_STAT = "UnityRL/Agent Without Trainer Link"
_LENGTH = struct.Struct("<i")


@dataclass(slots=True)
class Report:
    """What one agent reports with one decision or ending."""

    reward_parts: dict[str, float]
    events: dict[str, float]
    critic_values: dict[str, float]
    pose: list[float]  # empty if the agent reports none
    names: bytes  # of its values and actions, in an agent's first report only

    def absorb(self, void: "Report") -> None:
        """Take over the reward parts and events of a decision that Unity will never act on."""
        for sums, earlier in ((self.reward_parts, void.reward_parts), (self.events, void.events)):
            for name, value in earlier.items():
                sums[name] = sums.get(name, 0.0) + value


def report_position(record: Any) -> int | None:
    """Return the position of the report among a record's observations, or None if it has none."""
    names = [observation.name for observation in record.observations]
    return names.index(REPORT_SENSOR) if REPORT_SENSOR in names else None


def take_report(record: Any, position: int, brain: str) -> Report:
    """Remove the report from a record, which is then as it would be without the package, and return the report."""
    observations = record.observations
    if len(observations) <= position or observations[position].name != REPORT_SENSOR:
        raise BadInputError(
            f"The agents of {brain} differ in their sensors. Give each of them a Trainer Link, and give each kind of "
            "agent its own behaviour name."
        )
    try:
        report = _parse(observations[position].compressed_data)
    except (struct.error, ValueError) as error:
        raise _unreadable(brain, error) from None
    del observations[position]
    return report


def _unreadable(brain: str, error: Exception) -> PlayerError:
    return PlayerError(
        f"A report of {brain} cannot be read: {error}. Build with the Unity package of this release of unity-rl."
    )


def _parse(data: bytes) -> Report:
    column_text, names_start = _text_at(data, 0)
    names, values_start = _text_at(data, names_start)
    columns = _columns(column_text)
    values = struct.unpack(f"<{len(columns)}f", data[values_start:])
    by_kind: dict[str, dict[str, float]] = defaultdict(dict)
    for (kind, name), value in zip(columns, values, strict=True):
        by_kind[kind][name] = value
    if len(by_kind["p"]) not in (0, POSE_SIZE):
        raise ValueError(f"its pose has {len(by_kind['p'])} values")
    return Report(by_kind["r"], by_kind["e"], by_kind["c"], list(by_kind["p"].values()), names)


def _text_at(data: bytes, offset: int) -> tuple[bytes, int]:
    """Return the length-prefixed text at that offset, and where it ends."""
    (length,) = _LENGTH.unpack_from(data, offset)
    start = offset + _LENGTH.size
    if not 0 <= length <= len(data) - start:
        raise ValueError("it is cut short")
    return data[start : start + length], start + length


def _entries(text: bytes, width: int) -> list[tuple[str, ...]]:
    """Split a text of zero-ended fields into entries of `width` fields each."""
    fields = text.decode().split("\0")[:-1]
    return list(zip(*(fields[start::width] for start in range(width)), strict=True))


@lru_cache(maxsize=1024)  # an agent sends the same text with nearly every report
def _columns(text: bytes) -> list[tuple[str, ...]]:
    return _entries(text, 2)


def described_by(spec: BrainSpec, first: Report) -> BrainSpec:
    """Return the brain with the names, the pace and the critic's sensor that its first report gives."""
    value_names: dict[str, dict[int, str]] = defaultdict(dict)  # by sensor and position
    action_names = []
    decision_seconds = None
    try:
        for kind, sensor, position, name in _entries(first.names, 4):
            if kind == "a":
                action_names.append(name)
            elif kind == "t":
                decision_seconds = float(name) if 0 < float(name) < np.inf else None
            else:
                value_names[sensor][int(position)] = name
    except ValueError as error:
        raise _unreadable(spec.name, error) from None
    sensors = [_with_names(sensor, value_names) for sensor in spec.sensors]
    if first.critic_values:
        sensors.append(critic_sensor(list(first.critic_values)))
    actions = spec.actions
    if action_names:
        actions = named_actions(actions, action_names, f"NameActions of {spec.name}")
    return replace(spec, sensors=tuple(sensors), actions=actions, decision_seconds=decision_seconds)


def _with_names(sensor: SensorSpec, value_names: dict[str, dict[int, str]]) -> SensorSpec:
    """Return the sensor with its values' names. The package knows a stacked sensor by the name of the one inside."""
    names = value_names.get(sensor.unstacked_name)
    if not names or sensor.kind != "vector":
        return sensor
    frame_size = sensor.shape[0] // sensor.stacked_frames
    # Unity cuts off the values that exceed the Space Size, and so their names go too.
    return named_sensor(sensor, [names.get(position, "") for position in range(frame_size)]) if frame_size else sensor


def with_reports(records: Records, reports: Sequence[Report], spec: BrainSpec) -> Records:
    """Return the records with what their reports hold, the critic's sensor included."""
    critic_names = spec.sensors[-1].value_names if spec.sensors and spec.sensors[-1].trainer_only else ()
    known = set(critic_names)
    for report in reports:
        if late := report.critic_values.keys() - known:
            raise BadInputError(
                f"{spec.name} gives the critic '{min(late)}', which its first decision did not. A network's inputs "
                "are fixed, so call ObserveForCritic with the same names at every decision of every agent."
            )
    observations = list(records.observations)
    if critic_names:
        rows = [[report.critic_values.get(name, 0.0) for name in critic_names] for report in reports]
        observations.append(np.array(rows, np.float32))
    poses = None
    if any(report.pose for report in reports):
        poses = np.array([report.pose or [np.nan] * POSE_SIZE for report in reports], np.float32)
    return replace(
        records,
        observations=observations,
        reward_parts=NamedColumns.of([report.reward_parts for report in reports]),
        events=NamedColumns.of([report.events for report in reports]),
        poses=poses,
    )
