"""One behaviour's past policies, as the ONNX models that Unity would get, with their ratings."""

import zlib
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime

from unity_rl.files import safe_name
from unity_rl.onnx_export.model import Model
from unity_rl.settings.config import SelfPlaySettings
from unity_rl.training.team_trainer import TeamTrainer


@dataclass
class Snapshot:
    steps: int
    rating: float
    files: dict[str, bytes]  # one model, or one for each slot

    @cached_property
    def models(self) -> list[Model]:
        # ONNX Runtime otherwise seeds a model's sampling from the clock, and the run would not repeat.
        onnxruntime.set_seed(zlib.crc32(b"".join(self.files.values())))
        return [Model(data, name) for name, data in self.files.items()]

    def describe(self) -> dict[str, Any]:
        return {"steps": self.steps, "rating": self.rating, "files": list(self.files)}


class OpponentPool:
    def __init__(self, behavior: str, trainer: TeamTrainer, settings: SelfPlaySettings, steps: int) -> None:
        self.behavior, self.trainer, self.settings = behavior, trainer, settings
        self.rating = settings.initial_elo  # of the current policy
        self.first = self._snapshot(steps)
        self.pool = deque([self.first], maxlen=settings.window)
        self.chosen: Snapshot | None = None  # None stands for the current policy
        self.saved_at = self.turn_began_at = steps
        self.played = 0  # decisions as an opponent since the last swap
        self._current = trainer.algorithm.updates, self.first

    def _snapshot(self, steps: int) -> Snapshot:
        stem = f"{safe_name(self.behavior)}-{steps:09d}"
        models = enumerate(self.trainer.export()[self.behavior])
        return Snapshot(
            steps, self.rating, {f"{stem}-{zlib.crc32(data):08x}-{slot}.onnx": data for slot, data in models}
        )

    def save_if_due(self, steps: int) -> None:
        if steps - self.saved_at >= self.settings.save_steps:
            self.saved_at = steps
            self.pool.append(self._snapshot(steps))

    def swap(self, steps: int, rng: np.random.Generator) -> list[Model]:
        """Choose who plays this behaviour as an opponent next."""
        self.played = 0
        if rng.random() >= self.settings.play_against_latest_model_ratio:
            self.chosen = self.pool[rng.integers(len(self.pool))]
            return self.chosen.models
        self.chosen = None
        if self._current[0] != self.trainer.algorithm.updates:
            self._current = self.trainer.algorithm.updates, self._snapshot(steps)
        return self._current[1].models

    @property
    def chosen_rating(self) -> float:
        return (self.chosen or self).rating

    def concede(self, points: float) -> None:
        """The chosen opponent loses that much of its rating."""
        (self.chosen or self).rating -= points

    def files(self) -> dict[str, bytes]:
        return {name: data for snapshot in (self.first, *self.pool) for name, data in snapshot.files.items()}

    def state(self) -> dict[str, Any]:
        return {
            "rating": self.rating,
            "first": self.first.describe(),
            "pool": [snapshot.describe() for snapshot in self.pool],
            "saved_at": self.saved_at,
            "turn_began_at": self.turn_began_at,
        }

    def restore(self, state: Mapping[str, Any], read: Callable[[str], bytes | None]) -> None:
        """A snapshot with a damaged file is left out. If none is whole, the current policy stays in the pool."""

        def whole(saved: Mapping[str, Any]) -> Snapshot | None:
            files = {name: data for name in saved["files"] if (data := read(name))}
            return Snapshot(saved["steps"], saved["rating"], files) if len(files) == len(saved["files"]) else None

        self.rating, self.saved_at, self.turn_began_at = state["rating"], state["saved_at"], state["turn_began_at"]
        self.pool = deque(list(filter(None, map(whole, state["pool"]))) or self.pool, maxlen=self.settings.window)
        self.first = whole(state["first"]) or self.pool[0]
