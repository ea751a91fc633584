"""Walk about, grab food and leave poison: hybrid actions and a buffer sensor."""

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, RED, YELLOW, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, length
from unity_rl.spec import ActionSpec, Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions

STRIDE = 0.1
REACH = 0.2
REGROWTH = 5  # ticks
VALUES = np.array([1] * 6 + [-1] * 2)  # each item's reward: food, then poison
KINDS = np.stack([VALUES > 0, VALUES < 0], axis=1)  # each item's kind, one-hot
SENSORS = SensorSpec("BufferSensor", (8, 4)), SensorSpec("VectorSensor_size2", (2,))


class Forage(Scene):
    casts = (Cast(BrainSpec("Forager?team=0", SENSORS, ActionSpec(2, (2,)))),)
    default_arenas = 16
    max_ticks = 100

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
        rows[..., :2] = self.items - self.position
        rows[..., 2:] = KINDS
        absent = self.wait > 0
        rows[absent] = 0
        # A buffer sensor has its entities first, and its padding after them.
        packed = rows[np.arange(self.arenas)[:, None], absent.argsort(axis=1, kind="stable")]
        return [[packed[:, None], self.position]]

    def _distances(self) -> Array:
        return np.where(self.wait > 0, np.inf, length(self.items - self.position))

    def advance(self, actions: list[Actions]) -> Outcome:
        # The grab comes before the move, so it acts on what the agent saw.
        self.grabbing = actions[0].discrete[:, 0, 0] == 1
        distances = self._distances()
        nearest = distances.argmin(1)
        took = self.grabbing & (distances.min(1) < REACH)
        self.wait[self.wait > 0] -= 1
        if took.any():
            self.wait[took, nearest[took]] = REGROWTH
            self.items[took, nearest[took]] = self.rng.uniform(-1, 1, (took.sum(), 2))
            self.taken[took] += KINDS[nearest[took]]
        self.position = (self.position + STRIDE * actions[0].continuous.clip(-1, 1)).clip(-1, 1)
        miss_penalty = -0.01 * self.grabbing
        return Outcome([np.where(took, VALUES[nearest], miss_penalty)[:, None]])

    def scores(self) -> dict[str, Array]:
        return {"Forage/Food": self.taken[:, 0], "Forage/Poison": self.taken[:, 1]}

    def expert(self) -> list[Actions]:
        """Grab food in reach, and walk to the nearest that is left."""
        arenas = np.arange(self.arenas)
        distances = self._distances()
        nearest = distances.argmin(1)
        grab = (distances.min(1) < REACH) & (VALUES[nearest] > 0)
        distances[grab, nearest[grab]] = distances[:, VALUES < 0] = np.inf
        velocity = (self.items[arenas, distances.argmin(1), None] - self.position) / STRIDE
        return [Actions(velocity.clip(-1, 1).astype(np.float32), grab[:, None, None].astype(np.int64))]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(1.15)
        position = self.position[arena, 0]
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
