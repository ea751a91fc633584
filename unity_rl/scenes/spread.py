"""MPE's simple_spread: three agents cover three landmarks without bumping into each other."""

from itertools import permutations

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, INK, ORANGE, PURPLE, Canvas
from unity_rl.scenes.common.particles import THRUST, glide, steer
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, length, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

RADIUS = 0.15
STIFFNESS, SOFTNESS = 100.0, 1e-3  # of a contact between two agents
OTHERS = np.array([[1, 2], [0, 2], [0, 1]])  # each agent's teammates
PAIRINGS = np.array(list(permutations(range(3))))  # every way to give each agent a landmark
PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])  # each action's direction


class Spread(Scene):
    casts = (Cast(vector_brain("Spread?team=0", 18, ActionSpec(5)), count=3, group=1),)
    default_arenas = 32
    max_ticks = 25

    def build(self) -> None:
        self.position, self.velocity, self.landmarks = np.zeros((3, self.arenas, 3, 2))

    def restart(self, arenas: Array) -> None:
        self.position[arenas], self.landmarks[arenas] = self.rng.uniform(-1, 1, (2, len(arenas), 3, 2))
        self.velocity[arenas] = 0

    def _to_landmarks(self) -> Array:
        return self.landmarks[:, None] - self.position[:, :, None]

    def _to_others(self) -> Array:
        return self.position[:, OTHERS] - self.position[:, :, None]

    def observe(self) -> list[list[Array]]:
        silence = np.zeros((self.arenas, 3, 4))  # MPE's channel for words, which these agents never use
        parts = self.velocity, self.position, self._to_landmarks(), self._to_others(), silence
        return [[np.concatenate([part.reshape(self.arenas, 3, -1) for part in parts], axis=2)]]

    def advance(self, actions: list[Actions]) -> Outcome:
        offsets = self._to_others()
        distance = np.maximum(length(offsets), 1e-12)
        overlap = SOFTNESS * np.logaddexp(0, (2 * RADIUS - distance) / SOFTNESS)
        contact = -STIFFNESS * (offsets * (overlap / distance)[..., None]).sum(2)
        strengths = (actions[0].continuous.clip(-1, 1) + 1) / 2
        glide(self.position, self.velocity, THRUST * strengths @ PUSHES + contact)
        collisions = (length(self._to_others()) < 2 * RADIUS).sum(2)
        return Outcome([-0.5 * collisions], [-0.5 * self._gaps().sum(1, keepdims=True)])

    def _gaps(self) -> Array:
        """Return the distance from each landmark to its nearest agent."""
        return np.asarray(length(self._to_landmarks()).min(1))

    def scores(self) -> dict[str, Array]:
        return {"Spread/Covered": (self._gaps() < RADIUS).mean(1)}

    def expert(self) -> list[Actions]:
        """Take the pairing with the least squared travel, whose paths seldom cross, and keep clear of the others."""
        paths = self._to_landmarks()[:, np.arange(3), PAIRINGS]
        path = paths[np.arange(self.arenas), (paths**2).sum((2, 3)).argmin(1)]
        others = self._to_others() + 0.25 * (self.velocity[:, OTHERS] - self.velocity[:, :, None])
        distance = np.maximum(length(others), 1e-12)[..., None]
        crowding = (others / distance * np.maximum(2.4 * RADIUS - distance, 0)).sum(2)
        return [continuous(steer(path - 2 * crowding, self.velocity) @ PUSHES.T)]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(1.3)
        for landmark in self.landmarks[arena]:
            canvas.disc(landmark, 1.3 * RADIUS, FLOOR)
            canvas.disc(landmark, 0.04, INK)
        for slot, colour in enumerate((BLUE, ORANGE, PURPLE)):
            position = self.position[arena, slot]
            canvas.line([position, position - 0.25 * self.velocity[arena, slot]], 0.04, colour)
            canvas.disc(position, RADIUS, colour, INK)
        return canvas.finish()
