"""A game that is seen through a camera, for the race. No default of the trainer is tuned on it."""

import numpy as np

from unity_rl.scenes.common.scene import Cast, Outcome, Scene, discrete
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec

SIDE = 36  # pixels
FALLING, BASKET_SPEED, HALF_BASKET = 3, 3, 4
SKY, APPLE, WASP, BASKET = (0.5, 0.7, 0.9), (0.9, 0.1, 0.1), (0.9, 0.8, 0.1), (0.4, 0.25, 0.1)


class Orchard(Scene):
    """Move a basket under falling apples, which pay 1, and away from wasps, which cost 1."""

    casts = (
        Cast(
            BrainSpec(
                "Orchard?team=0", (SensorSpec("CameraSensor", (3, SIDE, SIDE), pixels=True),), ActionSpec(0, (3,))
            )
        ),
    )
    default_arenas, max_ticks = 8, 100
    draw = None

    def build(self):
        self.basket = np.zeros(self.arenas, int)
        self.rows, self.columns, self.worth = np.zeros((3, self.arenas, FALLING), int)

    def restart(self, arenas):
        self.basket[arenas] = SIDE // 2
        self.rows[arenas] = -np.arange(FALLING) * (SIDE // FALLING)
        self._renew(np.isin(np.arange(self.arenas), arenas)[:, None].repeat(FALLING, 1))

    def _renew(self, which):
        self.columns[which] = self.rng.integers(2, SIDE - 2, which.sum())
        self.worth[which] = self.rng.choice([1, 1, -1], which.sum())

    def observe(self):
        frames = np.tile(np.float32(SKY), (self.arenas, SIDE, SIDE, 1))
        for frame, basket, *falling in zip(frames, self.basket, self.rows, self.columns, self.worth, strict=True):
            frame[-2:, basket - HALF_BASKET : basket + HALF_BASKET] = BASKET
            for row, column, worth in zip(*falling, strict=True):
                frame[max(row - 3, 0) : max(row, 0), column - 2 : column + 2] = APPLE if worth > 0 else WASP
        return [[frames.transpose(0, 3, 1, 2)[:, None]]]

    def advance(self, actions):
        moves = BASKET_SPEED * (actions[0].discrete[:, 0, 0] - 1)
        self.basket = (self.basket + moves).clip(HALF_BASKET, SIDE - HALF_BASKET)
        self.rows += 2
        has_landed = self.rows >= SIDE
        is_caught = has_landed & (abs(self.columns - self.basket[:, None]) <= HALF_BASKET + 1)
        reward = (self.worth * is_caught).sum(1, keepdims=True).astype(float)
        self.rows[has_landed] = 0
        self._renew(has_landed)
        return Outcome([reward])

    def expert(self):
        """Go under the lowest thing if it is an apple, and otherwise to the far side."""
        lowest = np.arange(self.arenas), self.rows.argmax(1)
        column = self.columns[lowest]
        wanted = np.where(self.worth[lowest] > 0, column, (column + SIDE // 2) % SIDE)
        return [discrete((np.sign((wanted - self.basket) / BASKET_SPEED // 1) + 1)[:, None])]
