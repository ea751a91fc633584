"""A step as it crosses the network: with a byte for each pixel's value, in place of a float's four."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import BrainStep, Step

LEVELS = np.float32(255)


def packed(step: Step, brains: Mapping[str, BrainSpec]) -> Step:
    """Return the step with its pictures as bytes. One that bytes would change stays as it is."""

    def pack(brain: str, sensor: int, values: Array) -> Array:
        if not brains[brain].sensors[sensor].pixels:
            return values
        as_bytes = np.rint(values * LEVELS).astype(np.uint8)
        return as_bytes if np.array_equal(as_bytes / LEVELS, values) else values

    with np.errstate(invalid="ignore"):  # a value that is no number makes some byte, and so is sent as it is
        return _with_each_observation(step, pack)


def unpacked(step: Step) -> Step:
    """Return the step that was packed."""
    return _with_each_observation(step, lambda _, __, values: values / LEVELS if values.dtype == np.uint8 else values)


def _with_each_observation(step: Step, change: Callable[[str, int, Array], Array]) -> Step:
    brains = {}
    for brain, terminals_and_decisions in step.brains.items():
        changed = [
            replace(records, observations=[change(brain, *sensor) for sensor in enumerate(records.observations)])
            for records in terminals_and_decisions
        ]
        brains[brain] = BrainStep(*changed)
    return replace(step, brains=brains)
