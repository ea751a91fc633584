"""A T-maze after Unity's Hallway: a sign at the entrance shows which way to turn at the far end."""

from typing import ClassVar

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, ORANGE, PURPLE, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, discrete, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

WAIT, FORWARD, LEFT, RIGHT = range(4)


class Hallway(Scene):
    """The hallway is one cell wide and has no clock, so an agent cannot keep the sign in where it stands, or when."""

    casts = (Cast(vector_brain("Hallway?team=0", 4, ActionSpec(branches=(4,)))),)
    default_arenas = 16
    max_ticks = 100
    parameters: ClassVar = {"length": 10.0}

    def build(self) -> None:
        self.cell, self.end, self.sign, self.turn = np.zeros((4, self.arenas), np.int64)

    def restart(self, arenas: Array) -> None:
        self.cell[arenas] = 0
        self.turn[arenas] = WAIT
        self.end[arenas] = self.parameter("length", len(arenas)).clip(1, self.max_ticks).round()
        self.sign[arenas] = self.rng.choice([LEFT, RIGHT], len(arenas))

    def observe(self) -> list[list[Array]]:
        sign = [(self.cell == 0) & (self.sign == side) for side in (LEFT, RIGHT)]
        return [[np.stack([*sign, self.cell / self.end, self.cell == self.end], axis=1)[:, None]]]

    def advance(self, actions: list[Actions]) -> Outcome:
        move = actions[0].discrete[:, 0, 0]
        turning = (self.cell == self.end) & (move >= LEFT)
        self.turn[:] = np.where(turning, move, WAIT)
        self.cell[(move == FORWARD) & (self.cell < self.end)] += 1
        turn_reward = np.where(move == self.sign, 1, -0.1)
        return Outcome([np.where(turning, turn_reward, -0.01)[:, None]], ended=turning)

    def scores(self) -> dict[str, Array]:
        return {"Hallway/Right": self.turn == self.sign}

    def expert(self) -> list[Actions]:
        return [discrete(np.where(self.cell == self.end, self.sign, FORWARD)[:, None])]

    def draw(self, arena: int) -> Image.Image:
        end = int(self.end[arena])
        colours = {LEFT: ORANGE, RIGHT: PURPLE}
        canvas = Canvas(max(0.4 * end + 0.7, 2), centre=(end / 2, 0))
        for x in range(end + 1):
            canvas.box(x - 0.47, -0.47, x + 0.47, 0.47, GREEN if x == end else FLOOR)
        for side, y in ((LEFT, 1), (RIGHT, -1)):
            canvas.box(end - 0.47, y - 0.47, end + 0.47, y + 0.47, colours[side])
        canvas.disc((0, 1), 0.35, colours[int(self.sign[arena])])
        canvas.disc((self.cell[arena], 0), 0.3, BLUE, INK)
        return canvas.finish()
