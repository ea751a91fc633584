"""Five jointed arms follow moving targets: a task of Crawler's size. Each arm has its own frame, pointing along x."""

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, ORANGE, PURPLE, RED, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, length, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

ARMS = 5
JOINTS = 4  # of each arm
LINK = 0.25  # the length between two joints
LIMIT = 0.8  # on a joint's angle, in radians
STIFFNESS, MOMENTUM = 0.25, 0.3  # of a joint's drive, for each tick
TOLERANCE = 0.21  # the distance at which closeness is a half
RATE = 10  # ticks a second, which brings observed velocities to the size of the other values


def _links(angles: Array) -> Array:
    """Return each link's direction."""
    headings = angles.cumsum(-1)
    return np.stack([np.cos(headings), np.sin(headings)], axis=-1)


class Arms(Scene):
    casts = (Cast(vector_brain("Arms?team=0", 24 * ARMS, ActionSpec(ARMS * JOINTS))),)
    default_arenas = 10
    max_ticks = 100
    target_return = 7.5
    tick_seconds = 1 / RATE

    def build(self) -> None:
        self.angles, self.speeds, self.phases, self.paces = np.zeros((4, self.arenas, ARMS, JOINTS))
        self.targets, self.previous_targets = np.zeros((2, self.arenas, ARMS, 2))
        self.links = _links(self.angles)

    def restart(self, arenas: Array) -> None:
        shape = (len(arenas), ARMS, JOINTS)
        self.angles[arenas] = self.speeds[arenas] = 0
        self.links[arenas] = 1, 0
        self.phases[arenas] = self.rng.uniform(0, 2 * np.pi, shape)
        self.paces[arenas] = self.rng.uniform(0.03, 0.1, shape)
        self.targets[arenas] = self._targets(0)[arenas]
        self.previous_targets[arenas] = self._targets(-1)[arenas]

    def _pose(self, ticks_ahead: float) -> Array:
        """Return the hidden joint angles whose tips are the targets, which keeps those reachable."""
        return np.asarray(0.9 * LIMIT * np.sin(self.phases + ticks_ahead * self.paces))

    def _targets(self, ticks_ahead: float) -> Array:
        return np.asarray(LINK * _links(self._pose(ticks_ahead)).sum(2))

    def _misses(self) -> Array:
        """Return the offset from each arm's tip to its target."""
        return np.asarray(self.targets - LINK * self.links.sum(2))

    def observe(self) -> list[list[Array]]:
        misses = self._misses()
        drift = RATE * (self.targets - self.previous_targets)
        links = self.links.reshape(self.arenas, ARMS, -1)
        parts = [self.angles, RATE * self.speeds, links, self.targets - misses, self.targets, drift, misses]
        return [[np.concatenate(parts, axis=2).reshape(self.arenas, 1, -1)]]

    def advance(self, actions: list[Actions]) -> Outcome:
        wanted = LIMIT * actions[0].continuous.clip(-1, 1).reshape(self.angles.shape)
        angles = (self.angles + MOMENTUM * self.speeds + STIFFNESS * (wanted - self.angles)).clip(-LIMIT, LIMIT)
        self.speeds = angles - self.angles
        self.angles = angles
        self.links = _links(angles)
        self.phases += self.paces
        self.previous_targets = self.targets
        self.targets = self._targets(0)
        closeness = 1 / (1 + (self._misses() ** 2).sum(2) / TOLERANCE**2)
        return Outcome([0.1 * closeness.mean(1, keepdims=True)])

    def scores(self) -> dict[str, Array]:
        return {"Arms/Final Distance": length(self._misses()).mean(1)}

    def expert(self) -> list[Actions]:
        """Ask for the hidden pose, early by as much as the drive lags."""
        return [continuous(self._pose((1 - MOMENTUM) / STIFFNESS).reshape(self.arenas, 1, -1) / LIMIT)]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(1.3, centre=(0, 0.05))
        hub = np.array([0.17, 0])
        canvas.disc((0, 0), 0.2, INK)
        for arm, colour in enumerate((BLUE, ORANGE, GREEN, PURPLE, RED)):
            heading = 2 * np.pi * (arm / ARMS + 0.25)
            outward = np.array([(np.cos(heading), np.sin(heading)), (-np.sin(heading), np.cos(heading))])
            canvas.disc((hub + self.targets[arena, arm]) @ outward, 0.1, FLOOR, colour)
            joints = np.vstack([hub, LINK * self.links[arena, arm]]).cumsum(0) @ outward
            canvas.line(joints, 0.06, colour)
            for joint in joints[:-1]:
                canvas.disc(joint, 0.04, "white", INK)
            canvas.disc(joints[-1], 0.05, colour)
        return canvas.finish()
