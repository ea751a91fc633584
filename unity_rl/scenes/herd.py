"""Herders, who come and go, round up one stray after another. Two work far faster than one."""

from typing import ClassVar

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, ORANGE, PURPLE, RED, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, length, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

SLOTS = np.arange(4)
STRIDE = 0.1
REACH = 0.25
WANDER = 0.015
PASTURE = 0.8
EFFORT = np.array([0, 1 / 64, 1 / 8, 1 / 8, 1 / 8])  # a tick, by the number of herders in reach; sums exactly to 1
LEAVING_CHANCE = 0.01  # the chance that a herder leaves in a tick
GATE = (0, -1)  # where herders come in


class Herd(Scene):
    casts = (Cast(vector_brain("Herder?team=0", 8, ActionSpec(2)), count=4, group=1),)
    default_arenas = 8
    max_ticks = 100
    parameters: ClassVar = {"herders": 4.0}

    def build(self) -> None:
        self.position = np.zeros((self.arenas, 4, 2))
        self.wait = np.zeros((self.arenas, 4))  # ticks until a slot is filled: 0 if it is, infinite beyond the cap
        self.stray = np.zeros((self.arenas, 2))
        self.heading, self.effort, self.penned = np.zeros((3, self.arenas))

    def restart(self, arenas: Array) -> None:
        count = len(arenas)
        self.position[arenas] = self.rng.uniform(-1, 1, (count, 4, 2))
        cap = self.parameter("herders", count).round().clip(1)[:, None]
        delays = np.where(SLOTS == 3, self._delays(count)[:, None], 0)  # the last herder comes late
        self.wait[arenas] = np.where(cap > SLOTS, delays, np.inf)
        self.stray[arenas] = self.rng.uniform(-PASTURE, PASTURE, (count, 2))
        self.heading[arenas] = self.rng.uniform(0, 2 * np.pi, count)
        self.effort[arenas] = self.penned[arenas] = 0

    def _delays(self, count: int) -> Array:
        return self.rng.integers(5, 16, count)

    def present(self, cast: int = 0) -> Array:
        return np.asarray(self.wait == 0)

    def observe(self) -> list[list[Array]]:
        offsets = self.position[:, None] - self.position[:, :, None]
        mates = self.present()[:, None] & (SLOTS[:, None] != SLOTS)
        nearest_mate = np.where(mates, length(offsets), np.inf).argmin(2)
        to_mate = offsets[np.arange(self.arenas)[:, None], SLOTS, nearest_mate]
        has_mate = mates.any(2, keepdims=True)
        effort = self.effort.repeat(4).reshape(-1, 4, 1)
        parts = [self.position, self.stray[:, None] - self.position, effort, to_mate * has_mate, has_mate]
        return [[np.concatenate(parts, axis=2)]]

    def advance(self, actions: list[Actions]) -> Outcome:
        self.position = (self.position + STRIDE * actions[0].continuous.clip(-1, 1)).clip(-1, 1)
        self.heading += self.rng.normal(0, 0.4, self.arenas)
        self.stray += WANDER * np.stack([np.cos(self.heading), np.sin(self.heading)], axis=1)
        self.stray = self.stray.clip(-PASTURE, PASTURE)
        working = self.present() & (length(self.position - self.stray[:, None]) < REACH)
        gain = np.minimum(EFFORT[working.sum(1)], 1 - self.effort)
        self.effort += gain
        done = self.effort >= 1
        if done.any():
            # A shift that wraps around the pasture puts the next stray out of reach of this spot.
            shift = self.rng.uniform(0.4, 2 * PASTURE - 0.4, (done.sum(), 2))
            self.stray[done] = (self.stray[done] + shift + PASTURE) % (2 * PASTURE) - PASTURE
            self.effort[done] = 0
            self.penned[done] += 1
        self._come_and_go()
        return Outcome([0], [gain[:, None]])

    def _come_and_go(self) -> None:
        present = self.present()
        self.position[self.wait == 1] = GATE
        self.wait[~present] -= 1
        lost = present & (self.rng.random(present.shape) < LEAVING_CHANCE)
        if lost.any():
            lost &= (present & ~lost).any(1, keepdims=True)  # somebody always stays
            self.wait[lost] = self._delays(lost.sum())

    def scores(self) -> dict[str, Array]:
        return {"Herd/Penned": self.penned + self.effort}

    def expert(self) -> list[Actions]:
        """Send each herder to a different side of the stray."""
        posts = self.stray[:, None] + 0.1 * np.array([(1, 1), (-1, -1), (-1, 1), (1, -1)])
        return [continuous((posts - self.position) / STRIDE)]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(1.15, centre=(0.15, 0))
        stray = self.stray[arena]
        canvas.box(-1.07, -1.07, 1.07, 1.07, "#cfe8c8")
        fence = [(-0.16, -1.07), (-1.07, -1.07), (-1.07, 1.07), (1.07, 1.07), (1.07, -1.07), (0.16, -1.07)]
        canvas.line(fence, 0.03, "#a07c54")
        canvas.disc(stray, REACH, "#e6f3e1")
        turns = np.linspace(0, 2 * np.pi * self.effort[arena], 40)
        canvas.line(stray + REACH * np.stack([np.sin(turns), np.cos(turns)], axis=1), 0.035, GREEN)
        canvas.disc(stray, 0.085, "white", INK)
        canvas.disc(stray + 0.085 * np.array([np.cos(self.heading[arena]), np.sin(self.heading[arena])]), 0.04, INK)
        for slot in np.flatnonzero(self.present()[arena]):
            canvas.disc(self.position[arena, slot], 0.06, (BLUE, ORANGE, PURPLE, RED)[slot], INK)
        canvas.box(1.2, -1.07, 1.5, 1.07, FLOOR)
        for index in range(int(self.penned[arena])):
            canvas.disc((1.35, -0.94 + 0.19 * index), 0.08, "white", INK)
        return canvas.finish()
