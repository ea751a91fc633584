"""The numbers in Gymnasium's and PettingZoo's `info`, as statistics of each agent's episode."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from unity_rl.steps import Stat

NUMBERS = (int, float, np.number, np.bool_)


class Infos:
    """Sums the numbers in each agent's infos over its episode."""

    def __init__(self) -> None:
        self._running: dict[Hashable, dict[Any, tuple[float, int, float]]] = {}  # each key's sum, count and latest

    def add(self, agent: Hashable, info: Mapping[Any, Any] | None) -> None:
        running = self._running.setdefault(agent, {})
        for key, value in (info or {}).items():
            if not isinstance(value, NUMBERS):
                continue
            number = float(value)
            if math.isfinite(number):
                total, count, _ = running.get(key, (0.0, 0, 0.0))
                running[key] = total + number, count + 1, number

    def end(self, agent: Hashable) -> list[Stat]:
        """End an agent's episode, and return each key's mean over it and its last value."""
        stats = []
        for key, (total, count, last) in self._running.pop(agent, {}).items():
            stats += [Stat(f"Info/{key}", total / count), Stat(f"Info/{key}/Final", last)]
        return stats
