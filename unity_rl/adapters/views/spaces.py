"""A brain's sensors and actions as Gymnasium spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from unity_rl.errors import BadInputError
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Actions, Records


class BrainSpaces:
    """One brain's spaces, and the conversions between their members and the brain's arrays."""

    def __init__(self, spec: BrainSpec) -> None:
        self.spec = spec
        self._sensors: dict[str, int] = {}
        for index in spec.sensed:
            name = spec.sensors[index].name
            self._sensors[f"{name}_{index}" if name in self._sensors else name] = index

    def observation_space(self) -> spaces.Space[Any]:
        boxes: dict[str, spaces.Space[Any]] = {}
        for name, index in self._sensors.items():
            sensor = self.spec.sensors[index]
            low, high = (0.0, 1.0) if sensor.pixels else (-np.inf, np.inf)
            boxes[name] = spaces.Box(low, high, sensor.shape, np.float32)
        return next(iter(boxes.values())) if len(boxes) == 1 else spaces.Dict(boxes)

    def action_space(self) -> spaces.Space[Any]:
        size = self.spec.actions.continuous
        branches = self.spec.actions.branches
        box = spaces.Box(-1, 1, (size,), np.float32)
        if not branches:
            return box
        choices = spaces.Discrete(branches[0]) if len(branches) == 1 else spaces.MultiDiscrete(list(branches))
        return spaces.Dict({"continuous": box, "discrete": choices}) if size else choices

    def observation(self, records: Records, row: int | slice = 0) -> Any:
        """Return a copy of these rows as a member of the observation space, or of a batch of it."""
        values = {name: records.observations[index][row].copy() for name, index in self._sensors.items()}
        return next(iter(values.values())) if len(values) == 1 else values

    def mask(self, allowed: Array) -> Any:
        """Return one agent's mask as its action space's `sample` takes it."""
        parts = tuple(allowed[span].astype(np.int8) for span in self.spec.actions.branch_slices)
        mask = parts[0] if len(parts) == 1 else parts
        return {"continuous": None, "discrete": mask} if self.spec.actions.continuous else mask

    def actions(self, given: Any, count: int, who: str) -> Actions:
        """Convert the user's actions for `count` agents.

        They are checked first, so that a refused step changes nothing.
        """
        spec = self.spec.actions
        try:
            if spec.continuous and spec.branches:
                if not isinstance(given, Mapping):
                    raise TypeError
                continuous, discrete = given["continuous"], given["discrete"]
            elif spec.branches:
                continuous, discrete = [], given
            else:
                continuous, discrete = given, []
            values = np.array(continuous, np.float32).reshape(count, spec.continuous)
            choices = np.array(discrete, np.float64).reshape(count, len(spec.branches))
            is_choice = (choices >= 0) & (choices < spec.branches) & (choices % 1 == 0)
            if np.isfinite(values).all() and is_choice.all():
                return Actions(values, choices.astype(np.int64))
        except (KeyError, TypeError, ValueError):
            pass
        raise BadInputError(f"{given!r:.80} is no action for {who}. Each agent takes one from {self.action_space()}.")
