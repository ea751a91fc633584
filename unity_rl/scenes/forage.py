"""Walk about, grab food and leave poison: hybrid actions and a buffer sensor."""

from typing import ClassVar

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, RED, YELLOW, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, length
from unity_rl.spec import Actions, ActionSpec, Array, BrainSpec, SensorSpec

STRIDE, REACH, REGROWTH = 0.1, 0.2, 5
VALUES = np.array([1] * 6 + [-1] * 2)
KINDS = np.stack([VALUES > 0, VALUES < 0], axis=1)
SENSORS = SensorSpec("BufferSensor", (8, 4)), SensorSpec("VectorSensor_size2", (2,))


class Forage(Scene):
    casts = (Cast(BrainSpec("Forager?team=0", SENSORS, ActionSpec(2, (2,)))),)
    default_arenas, max_ticks = 16, 100
    preset: ClassVar = {"steps": 300_000}

    def build(self) -> None:
        self.position = np.zeros((self.arenas, 1, 2))
        self.items = np.zeros((self.arenas, 8, 2))
        self.wait = np.zeros((self.arenas, 8), np.int64)  # ticks until a taken item is back
        self.taken = np.zeros((self.arenas, 2))  # food, poison
        self.grabbing = np.zeros(self.arenas, bool)

    def restart(self, arenas: Array) -> None:
        self.position[arenas] = self.rng.uniform(-1, 1, (len(arenas), 1, 2))
        self.items[arenas] = self.rng.uniform(-1, 1, (len(arenas), 8, 2))
        self.wait[arenas] = self.taken[arenas] = self.grabbing[arenas] = 0

    def observe(self) -> list[list[Array]]:
        rows = np.empty((self.arenas, 8, 4))
        rows[..., :2], rows[..., 2:] = self.items - self.position, KINDS
        absent = self.wait > 0
        rows[absent] = 0
        packed = rows[np.arange(self.arenas)[:, None], absent.argsort(axis=1, kind="stable")]
        return [[packed[:, None], self.position]]

    def _distances(self) -> Array:
        return np.where(self.wait > 0, np.inf, length(self.items - self.position))

    def advance(self, actions: list[Actions]) -> Outcome:
        # The grab comes before the move, so it acts on what the agent saw.
        self.grabbing = actions[0].discrete[:, 0, 0] == 1
        distances = self._distances()
        nearest, took = distances.argmin(1), self.grabbing & (distances.min(1) < REACH)
        self.wait -= self.wait > 0
        if took.any():
            self.wait[took, nearest[took]] = REGROWTH
            self.items[took, nearest[took]] = self.rng.uniform(-1, 1, (took.sum(), 2))
            self.taken[took] += KINDS[nearest[took]]
        self.position = (self.position + STRIDE * actions[0].continuous.clip(-1, 1)).clip(-1, 1)
        return Outcome([np.where(took, VALUES[nearest], -0.01 * self.grabbing)[:, None]])

    def scores(self) -> dict[str, Array]:
        return {"Forage/Food": self.taken[:, 0], "Forage/Poison": self.taken[:, 1]}

    def expert(self) -> list[Actions]:
        """Grab food in reach, and walk to the nearest that is left."""
        arenas, distances = np.arange(self.arenas), self._distances()
        nearest = distances.argmin(1)
        grab = (distances.min(1) < REACH) & (VALUES[nearest] > 0)
        distances[grab, nearest[grab]] = distances[:, VALUES < 0] = np.inf
        velocity = (self.items[arenas, distances.argmin(1), None] - self.position) / STRIDE
        return [Actions(velocity.clip(-1, 1).astype(np.float32), grab[:, None, None].astype(np.int64))]

    def draw(self, arena: int) -> Image.Image:
        canvas, position = Canvas(1.15), self.position[arena, 0]
        canvas.box(-1.09, -1.09, 1.09, 1.09, FLOOR)
        canvas.disc(position, REACH, YELLOW if self.grabbing[arena] else "white")
        for index in np.flatnonzero(self.wait[arena] == 0):
            item = self.items[arena, index]
            if VALUES[index] > 0:
                canvas.disc(item, 0.055, GREEN)
            else:
                canvas.polygon(item + 0.075 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]), RED)
        canvas.disc(position, 0.075, BLUE, INK)
        return canvas.finish()
