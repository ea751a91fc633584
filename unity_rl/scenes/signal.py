"""A speaker that knows the goal tells a listener that can move."""

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, ORANGE, Canvas
from unity_rl.scenes.common.particles import THRUST, glide, steer
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, discrete, length, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

REACHED = 0.15
SILENCE = 3
ONE_HOT = np.eye(4, 3)  # silence is all zeros


class Signal(Scene):
    casts = (
        Cast(vector_brain("Speaker?team=0", 3, ActionSpec(branches=(3,))), group=1),
        Cast(vector_brain("Listener?team=0", 11, ActionSpec(2)), group=1),
    )
    default_arenas = 16
    max_ticks = 25

    def build(self) -> None:
        self.position, self.velocity = np.zeros((2, self.arenas, 2))
        self.landmarks = np.zeros((self.arenas, 3, 2))
        self.goal, self.word = np.zeros((2, self.arenas), np.int64)

    def restart(self, arenas: Array) -> None:
        count = len(arenas)
        self.position[arenas] = self.rng.uniform(-1, 1, (count, 2))
        self.velocity[arenas] = 0
        self.landmarks[arenas] = self.rng.uniform(-1, 1, (count, 3, 2))
        self.goal[arenas] = self.rng.integers(3, size=count)
        self.word[arenas] = SILENCE

    def observe(self) -> list[list[Array]]:
        landmarks = (self.landmarks - self.position[:, None]).reshape(-1, 6)
        listener = np.concatenate([self.velocity, landmarks, ONE_HOT[self.word]], axis=1)
        return [[ONE_HOT[self.goal, None]], [listener[:, None]]]

    def advance(self, actions: list[Actions]) -> Outcome:
        self.word[:] = actions[0].discrete[:, 0, 0]
        glide(self.position, self.velocity, THRUST * actions[1].continuous[:, 0].clip(-1, 1))
        reward = -self._distance()[:, None]
        return Outcome([0, 0], [reward, reward])

    def _distance(self) -> Array:
        return length(self.landmarks[np.arange(self.arenas), self.goal] - self.position)

    def scores(self) -> dict[str, Array]:
        return {"Signal/Reached": self._distance() < REACHED}

    def expert(self) -> list[Actions]:
        """Say word n for landmark n, and steer there.

        Until it hears one, the listener heads for the landmarks' centre.
        """
        places = np.concatenate([self.landmarks, self.landmarks.mean(1, keepdims=True)], axis=1)
        thrust = steer(places[np.arange(self.arenas), self.word] - self.position, self.velocity)
        return [discrete(self.goal[:, None]), continuous(thrust[:, None])]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(1.3, centre=(-0.3, 0))
        colours = (BLUE, ORANGE, GREEN)
        canvas.disc(self.landmarks[arena, self.goal[arena]], REACHED + 0.05, FLOOR, INK)
        for landmark, colour in zip(self.landmarks[arena], colours, strict=True):
            canvas.disc(landmark, 0.11, colour)
        canvas.disc((-1.7, 0.4), 0.15, colours[self.goal[arena]], INK)
        word = self.word[arena]
        if word != SILENCE:  # dots, because a learned word need not match its landmark
            canvas.polygon([(-1.68, 0.58), (-1.66, 0.8), (-1.5, 0.8)], "white")
            canvas.disc((-1.55, 0.93), 0.24, "white")
            for dot in range(word + 1):
                canvas.disc((-1.55 + 0.12 * (dot - word / 2), 0.93), 0.04, INK)
        position = self.position[arena]
        canvas.line([position, position - 0.2 * self.velocity[arena]], 0.03, INK)
        canvas.disc(position, 0.075, "white", INK)
        return canvas.finish()
