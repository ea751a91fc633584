"""Reads from Gymnasium's and PettingZoo's `info` what the Unity package reports for a Unity agent."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unity_rl.adapters.foreign.infos import NUMBERS
from unity_rl.adapters.names import critic_sensor, named_actions, named_sensor
from unity_rl.errors import BadInputError, suggest
from unity_rl.spec import STYLE_DIAL, Array, BrainSpec, SensorSpec
from unity_rl.steps import INFO_EVENT, POSE_SIZE

KEY = "unity_rl"  # everything lies under this one key, since environments use plainer ones for their own ends
FIELDS = ("reward_parts", "events", "position", "heading", "critic", "styles", "observation_names", "action_names")


class Report(NamedTuple):
    """What one info says of the step that it comes with."""

    reward_parts: Mapping[str, float] = {}
    events: Mapping[str, float] = {}
    pose: Sequence[float] = ()  # empty if it gives none


def fields_of(info: Mapping[Any, Any] | None) -> Mapping[str, Any]:
    """Return what an info holds under our key, after checking that each field is known."""
    fields = info.get(KEY, {}) if info else {}
    if not isinstance(fields, Mapping):
        raise BadInputError(f"info['{KEY}'] is a {type(fields).__name__}. Give a dict with any of {', '.join(FIELDS)}.")
    for field in fields:
        if field not in FIELDS:
            raise BadInputError(f"info['{KEY}'] has no field '{field}'. {suggest(str(field), FIELDS)}")
    return fields


def read_report(info: Mapping[Any, Any] | None) -> Report:
    """Return an info's reward parts, events and pose. Each of its own numeric keys is an event too."""
    if not info:
        return Report()
    events = {
        f"{INFO_EVENT}{key}": float(value)
        for key, value in info.items()
        if isinstance(value, NUMBERS) and math.isfinite(value)
    }
    fields = fields_of(info)
    if not fields:
        return Report(events=events)
    return Report(_named_numbers(fields, "reward_parts"), events | _named_numbers(fields, "events"), _pose(fields))


def _named_numbers(fields: Mapping[str, Any], field: str, flatten: bool = False) -> dict[str, float]:
    """Return a field that maps names to numbers. With `flatten`, a list gives name[0], name[1] and so on."""
    given = fields.get(field, {})
    numbers: dict[str, float] = {}
    try:
        for name, value in given.items():
            if flatten and np.ndim(value):
                numbers |= {f"{name}[{index}]": float(item) for index, item in enumerate(np.ravel(value))}
            else:
                numbers[str(name)] = float(np.asarray(value).item())
    except (AttributeError, TypeError, ValueError):
        raise BadInputError(
            f"info['{KEY}']['{field}'] is {given!r:.80}. Give a dict from names to numbers, such as {{'speed': 0.5}}."
        ) from None
    return numbers


def _pose(fields: Mapping[str, Any]) -> list[float]:
    """Return the position and the heading, each as x, y and z. A flat world's second axis is z, as in Unity."""
    if "position" not in fields and "heading" not in fields:
        return []
    pose = []
    for field, default in (("position", None), ("heading", (0, 0))):
        given = fields.get(field, default)
        try:
            vector = [float(value) for value in given]
        except (TypeError, ValueError):
            vector = []
        if len(vector) not in (2, 3):
            raise BadInputError(f"info['{KEY}']['{field}'] is {given!r:.80}. Give a vector of two or three numbers.")
        pose += vector if len(vector) == 3 else [vector[0], 0.0, vector[1]]
    return pose


def poses_of(reports: Sequence[Report]) -> Array | None:
    """Return the `poses` of the records that these reports belong to."""
    if not any(report.pose for report in reports):
        return None
    return np.array([report.pose or [np.nan] * POSE_SIZE for report in reports], np.float32)


def described_by(spec: BrainSpec, info: Mapping[Any, Any] | None, stack: int) -> BrainSpec:
    """Return the brain with the names, the style dials and the critic's sensor that its first info gives."""
    fields = fields_of(info)
    if not fields:
        return spec
    sensors = _named_sensors(spec.sensors, fields.get("observation_names", {}), stack)
    sensors += [SensorSpec(f"{STYLE_DIAL}{style}", (1,)) for style in _named_numbers(fields, "styles")]
    if critic_values := _named_numbers(fields, "critic", flatten=True):
        sensors.append(critic_sensor(list(critic_values)))
    actions = spec.actions
    if "action_names" in fields:
        actions = named_actions(actions, _names(fields["action_names"], "action_names"), f"info['{KEY}']")
    return replace(spec, sensors=tuple(sensors), actions=actions)


def _names(given: Any, field: str) -> list[str]:
    if not isinstance(given, list | tuple) or not all(isinstance(name, str) for name in given):
        raise BadInputError(f"info['{KEY}']['{field}'] holds {given!r:.80}. Give a list of strings.")
    return list(given)


def _named_sensors(sensors: Sequence[SensorSpec], given: Any, stack: int) -> list[SensorSpec]:
    """Return the sensors with their values' names, which are given by sensor, or as one list if there is just one."""
    named = {sensor.name: sensor for sensor in sensors}
    vectors = [sensor.name for sensor in sensors if sensor.kind == "vector"]
    place = f"info['{KEY}']['observation_names']"
    if not isinstance(given, Mapping):
        if not vectors:  # as under env.pixels, where a picture takes the observation's place
            return list(sensors)
        if len(vectors) > 1:
            raise BadInputError(f"{place} is one list, for several vectors. Give a dict with keys from {vectors}.")
        given = {vectors[0]: given}
    for name, value_names in given.items() if vectors else ():
        if name not in vectors:
            raise BadInputError(f"{place} names '{name}', which is no vector. {suggest(str(name), vectors)}")
        names = _names(value_names, "observation_names")
        size = named[name].shape[0] // stack
        if len(names) != size or not size:
            raise BadInputError(
                f"{place} has {len(names)} name(s) for the {size} value(s) of '{name}'. Give one for each, or '' for a "
                "value without a name."
            )
        named[name] = named_sensor(named[name], names)
    return list(named.values())


def added_observations(
    added: Sequence[SensorSpec], info: Mapping[Any, Any] | None, previous: Sequence[Array] | None
) -> list[Array]:
    """Return the values of the sensors that `described_by` has `added`.

    A value that the info leaves out is what it was at the episode's `previous` step, and 0 at its first.
    """
    fields = fields_of(info)
    if not (added or "styles" in fields or "critic" in fields):
        return []
    given = {"styles": _named_numbers(fields, "styles"), "critic": _named_numbers(fields, "critic", flatten=True)}
    observations = []
    for position, sensor in enumerate(added):
        field, names = ("styles", (sensor.style,)) if sensor.style else ("critic", sensor.value_names)
        held = previous[position].tolist() if previous else [0.0] * len(names)
        values = [given[field].pop(name, before) for name, before in zip(names, held, strict=True)]
        observations.append(np.array(values, np.float32))
    for field, unknown in given.items():
        if unknown:
            raise BadInputError(
                f"info['{KEY}']['{field}'] has '{min(unknown)}', which the first info of reset() did not have. A "
                "network's inputs are fixed, so give the same names from the start."
            )
    return observations
