"""A walker is sent to one of several places, and only a goal sensor says which."""

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, GREEN, INK, ORANGE, PURPLE, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, length
from unity_rl.spec import ActionSpec, Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions

PLACES = 3
STRIDE = 0.1
REACH = 0.15
SENSORS = SensorSpec("GoalSensor", (PLACES,), goal=True), SensorSpec(f"VectorSensor_size{2 * PLACES}", (2 * PLACES,))


class Errands(Scene):
    casts = (Cast(BrainSpec("Errands?team=0", SENSORS, ActionSpec(2))),)
    default_arenas = 12
    max_ticks = 40

    def build(self) -> None:
        self.ways = np.zeros((self.arenas, PLACES, 2))  # from the walker to each place
        self.goal = np.zeros(self.arenas, np.int64)

    def restart(self, arenas: Array) -> None:
        self.ways[arenas] = self.rng.uniform(-1, 1, (len(arenas), PLACES, 2))
        self.goal[arenas] = self.rng.integers(PLACES, size=len(arenas))

    @property
    def _way(self) -> Array:
        """The offset from each walker to its goal."""
        return np.asarray(self.ways[np.arange(self.arenas), self.goal])

    def observe(self) -> list[list[Array]]:
        return [[np.eye(PLACES)[self.goal][:, None], self.ways.reshape(self.arenas, 1, -1).copy()]]

    def advance(self, actions: list[Actions]) -> Outcome:
        distance_before = length(self._way)
        self.ways -= STRIDE * actions[0].continuous.clip(-1, 1)
        arrived = length(self._way) < REACH
        progress = distance_before - length(self._way)
        reward = np.where(arrived, 1, 0) + 0.5 * progress - 0.01
        return Outcome([reward[:, None]], ended=arrived)

    def scores(self) -> dict[str, Array]:
        return {"Errands/Arrived": length(self._way) < REACH}

    def expert(self) -> list[Actions]:
        return [continuous(self._way[:, None] / STRIDE)]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(1.6)
        colours = (ORANGE, PURPLE, GREEN)
        for way, colour in zip(self.ways[arena], colours, strict=True):
            canvas.disc(way, REACH, colour)
        canvas.disc((0, 0), 0.1, BLUE, INK)
        canvas.disc((0, 0), 0.05, colours[int(self.goal[arena])])
        return canvas.finish()
