"""Unity's 3DBall: tilt a cube so that a ball stays on top."""

from itertools import product
from typing import ClassVar

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import INK, ORANGE, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, length, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

TICK = 0.02
HALF_SIDE = 2.5
TURN = np.radians(2)
TILT_LIMIT = 0.25  # on a quaternion component
FRICTION = 0.6  # of Unity's default material
ANGULAR_DRAG = 0.01  # as in 3DBall
MAX_SPIN = 7.0  # PhysX's default limit
X, Y, Z, W = range(4)


def _product_tensors() -> tuple[Array, Array, Array]:
    """Build the constant tensors that turn cross products, quaternion products and rotations into one einsum each."""
    cross = np.cross(np.eye(3)[:, None], np.eye(3))
    multiply = np.zeros((4, 4, 4))
    multiply[:3, :3, :3] = cross
    multiply[:3, :3, W] = -np.eye(3)
    multiply[W] = np.eye(4)
    multiply[:, W] = np.eye(4)
    rotate = np.einsum("ajm,mbi,b->abij", multiply, multiply, [-1, -1, -1, 1])[:, :, :3, :3]
    return cross, multiply, rotate


_CROSS, _MULTIPLY, _ROTATE = _product_tensors()


def _cross(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ni,nj,ijk->nk", left, right, _CROSS))


def _turned(rotation: Array, axis: int, angle: Array) -> Array:
    """Return the quaternions after a turn about one of their local axes."""
    half = angle[:, None] / 2
    return np.asarray(rotation * np.cos(half) + (rotation @ _MULTIPLY[:, axis]) * np.sin(half))


def _matrices(rotation: Array) -> Array:
    """Return the rotation matrix of each quaternion."""
    pairs = (rotation[:, :, None] * rotation[:, None]).reshape(-1, 16)
    return np.asarray(pairs @ _ROTATE.reshape(16, 9)).reshape(-1, 3, 3)


class Ball(Scene):
    casts = (Cast(vector_brain("Ball?team=0", 8, ActionSpec(2))),)
    default_arenas = 12
    max_ticks = 5000
    decision_period = 5
    tick_seconds = TICK
    sets_reward = True
    target_return = 99.0
    parameters: ClassVar = {"mass": 1.0, "scale": 1.0, "gravity": 9.81}

    def build(self) -> None:
        self.rotation = np.zeros((self.arenas, 4))
        self.position, self.velocity, self.spin = np.zeros((3, self.arenas, 3))
        self.mass, self.radius, self.gravity = np.ones((3, self.arenas))

    def restart(self, arenas: Array) -> None:
        count = len(arenas)
        tilt = np.radians(self.rng.uniform(-10, 10, (2, count)))
        self.rotation[arenas] = _turned(_turned(np.eye(4)[[W] * count], X, tilt[0]), Z, tilt[1])
        self.position[arenas] = self.rng.uniform([-1.5, 4, -1.5], [1.5, 4, 1.5], (count, 3))
        self.velocity[arenas] = 0  # the spin stays, as in Unity's script
        self.mass[arenas] = self.parameter("mass", count).clip(1e-7)
        self.radius[arenas] = self.parameter("scale", count).clip(1e-3) / 2
        self.gravity[arenas] = self.parameter("gravity", count)

    def observe(self) -> list[list[Array]]:
        return [[np.concatenate([self.rotation[:, [Z, X]], self.position, self.velocity], axis=1)[:, None]]]

    def advance(self, actions: list[Actions]) -> Outcome:
        angles = TURN * actions[0].continuous[:, 0].clip(-1, 1)
        for axis, angle in ((Z, angles[:, 0]), (X, angles[:, 1])):
            may_turn = self.rotation[:, axis] * np.sign(angle) < TILT_LIMIT
            self.rotation = _turned(self.rotation, axis, angle * may_turn)
        fell = (self.position[:, Y] < -2) | (np.abs(self.position[:, ::2]).max(1) > 3)
        self._roll()
        return Outcome([np.where(fell, -1.0, 0.1)[:, None]], ended=fell)

    def _roll(self) -> None:
        """Move the ball by one tick.

        The cube has no rigid body, so it pushes the ball out of itself without lending it speed.
        """
        self.velocity[:, Y] -= self.gravity * TICK
        to_world = _matrices(self.rotation)
        local = (self.position[:, None] @ to_world)[:, 0]
        outward = (to_world @ (local - local.clip(-HALF_SIDE, HALF_SIDE))[:, :, None])[:, :, 0]
        distance = length(outward)
        normal = outward / np.maximum(distance, 1e-9)[:, None]
        gap = distance - self.radius
        support = self.mass * np.maximum(-(self.velocity * normal).sum(1) - np.maximum(gap, 0) / TICK, 0)
        arm = -self.radius[:, None] * normal
        slip = self.velocity + _cross(self.spin, arm)
        slip -= (slip * normal).sum(1, keepdims=True) * normal
        # For a solid sphere, an impulse of 2/7 of the slipping momentum leaves it rolling.
        grip = -slip * np.minimum(self.mass * 2 / 7, FRICTION * support / np.maximum(length(slip), 1e-9))[:, None]
        self.velocity += (support[:, None] * normal + grip) / self.mass[:, None]
        self.spin += _cross(arm, grip) / (0.4 * self.mass * self.radius**2)[:, None]
        self.spin *= np.minimum(1 - ANGULAR_DRAG * TICK, MAX_SPIN / np.maximum(length(self.spin), 1e-9))[:, None]
        self.position += self.velocity * TICK - np.minimum(gap, 0)[:, None] * normal

    def expert(self) -> list[Actions]:
        lean = 0.05 * self.position[:, ::2] + 0.06 * self.velocity[:, ::2]
        return [continuous(10 * (lean * [1, -1] - self.rotation[:, [Z, X]])[:, None])]

    def draw(self, arena: int) -> Image.Image:
        view = _matrices(_turned(_turned(np.eye(4)[[W]], X, np.radians([28])), Y, np.radians([-30])))[0]
        cube = view @ _matrices(self.rotation[[arena]])[0]
        canvas = Canvas(5.0, centre=(0, 0.3))
        ball = view @ self.position[arena]
        radius = self.radius[arena]
        local = cube.T @ ball
        in_front = any(local[axis] * np.sign(cube[Z, axis]) > HALF_SIDE for axis in range(3))
        if not in_front:
            canvas.disc(ball, radius, ORANGE, INK)
        for axis, side in product(range(3), (-1, 1)):
            normal = side * cube[:, axis]
            if normal[Z] > 0:  # this face is turned to the viewer
                corners = [np.roll([side, *corner], axis) for corner in ((-1, -1), (-1, 1), (1, 1), (1, -1))]
                light = 0.72 + 0.35 * float(normal @ [-0.35, 0.85, 0.4])
                colour = tuple(int(channel * light) for channel in (92, 160, 232))
                canvas.polygon([HALF_SIDE * cube @ corner for corner in corners], colour)
        if local[Y] > HALF_SIDE and np.abs(local[::2]).max() < HALF_SIDE:
            turns = np.linspace(0, 2 * np.pi, 20)
            shadow = np.stack(
                [local[X] + radius * np.cos(turns), np.full_like(turns, HALF_SIDE), local[Z] + radius * np.sin(turns)]
            )
            canvas.polygon((cube @ shadow.clip(-HALF_SIDE, HALF_SIDE)).T, "#3f78b5")
        if in_front:
            canvas.disc(ball, radius, ORANGE, INK)
        return canvas.finish()
