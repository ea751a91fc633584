"""Measures which observations a policy relies on, by how much its actions change when one of them tells it nothing.

An observation is swapped for its value at another decision. Zeros would not do: a zero can mean "touching the wall".
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unity_rl.evaluation.jitter import ACTION_RANGE
from unity_rl.onnx_export.model import Model
from unity_rl.spec import Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions, Records

MOST_OF_A_SENSOR = 32  # observations that are tried one by one; more are tried in runs of neighbours
_PART_OF_A_NAME = re.compile(r"(\.[xyzw]|\[\d+\])?( #\d+)?( \(\d+ earlier\))?$")


class Observation(NamedTuple):
    """The values of one sensor that belong together, such as a vector's x, y and z in every frame of a stack."""

    label: str
    sensor: int
    columns: list[int] | None  # None for all of a sensor that is no vector


def value_labels(spec: BrainSpec, sensor: SensorSpec) -> list[str]:
    """Return a label for each value of a vector sensor. One without a name gets its index within its frame."""
    if sensor.style:
        return [sensor.style]
    has_several = sum(spec.sensors[index].kind == "vector" for index in spec.sensed) > 1
    prefix = sensor.unstacked_name if has_several else "value"
    frame_size = max(sensor.shape[0] // sensor.stacked_frames, 1)
    labels = []
    for index, name in enumerate(sensor.value_names or [""] * sensor.shape[0]):
        age = (sensor.shape[0] - 1 - index) // frame_size
        labels.append(name or f"{prefix} {index % frame_size}" + (f" ({age} earlier)" if age else ""))
    return labels


def observations_of(spec: BrainSpec) -> list[Observation]:
    """Return all that the brain's policy reads."""
    observations = []
    for index in spec.sensed:
        sensor = spec.sensors[index]
        if sensor.kind != "vector":
            observations.append(Observation(sensor.unstacked_name, index, None))
            continue
        columns: dict[str, list[int]] = {}
        for column, label in enumerate(value_labels(spec, sensor)):
            columns.setdefault(_PART_OF_A_NAME.sub(r"\2", label, count=1), []).append(column)
        names = list(columns)
        run = -(-len(names) // MOST_OF_A_SENSOR) or 1
        for first in range(0, len(names), run):
            joined = names[first : first + run]
            label = joined[0] if len(joined) == 1 else f"{joined[0]} to {joined[-1]}"
            observations.append(Observation(label, index, [column for name in joined for column in columns[name]]))
    return observations


def measure_reliance(spec: BrainSpec, models: Sequence[Model], decisions: Records) -> list[tuple[Observation, float]]:
    """Return each observation with the mean change of the actions without it, from 0 to 1, the largest first.

    Where a team has a model for each slot, the models share the decisions. Playing moves a model's random numbers on,
    so these must not be the ones that play in the scene.
    """
    observations = observations_of(spec)
    rng = np.random.default_rng(0)
    order = rng.permutation(len(decisions))
    changes = []
    for model, rows in zip(models, np.array_split(order, len(models)), strict=True):
        if len(rows) < 2:
            continue
        seen, others = decisions.take(rows), decisions.take(np.roll(rows, 1))
        usual = _best_actions(model, spec, seen.observations, seen.allowed)
        swapped = (_with_swapped(observation, seen, others) for observation in observations)
        changes.append([_change(usual, _best_actions(model, spec, values, seen.allowed)) for values in swapped])
    if not changes:
        return []
    return sorted(zip(observations, np.mean(changes, axis=0).tolist(), strict=True), key=lambda pair: -pair[1])


def _best_actions(model: Model, spec: BrainSpec, observations: Sequence[Array], allowed: Array) -> Actions:
    return model.act(spec, observations, allowed, sample=False)[0]


def _with_swapped(observation: Observation, own: Records, others: Records) -> list[Array]:
    """Return the sensors of `own`, with that observation taken from `others`."""
    sensors = list(own.observations)
    _, sensor, columns = observation
    if columns is None:
        sensors[sensor] = others.observations[sensor]
    else:
        sensors[sensor] = sensors[sensor].copy()
        sensors[sensor][:, columns] = others.observations[sensor][:, columns]
    return sensors


def _change(first: Actions, second: Actions) -> float:
    """Return the mean over all actions: of the share of its range that one moves, or whether a choice is another."""
    changes = np.hstack(
        [np.abs(first.continuous - second.continuous) / ACTION_RANGE, first.discrete != second.discrete]
    )
    return float(changes.mean()) if changes.size else 0.0
