"""A crew whose size keeps changing mans as many posts as it has members, and is paid only as a group."""

from typing import ClassVar

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, length, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

MAX_MEMBERS = 48  # members that the `members` parameter can ask for
SMALLEST, LARGEST = 2, 32  # of the crews that are drawn
SLOTS = np.arange(MAX_MEMBERS)
STRIDE = 0.2
REACH = 0.25
SIGHT = 3.0


class Posts(Scene):
    """The field grows with the crew. Halfway through an episode members join or leave, and all posts move."""

    casts = (Cast(vector_brain("Guard?team=0", 6, ActionSpec(2)), count=MAX_MEMBERS, group=1),)
    default_arenas = 4
    max_ticks = 40
    parameters: ClassVar = {"members": 0.0}  # 0 draws a size from 2 to 32 for each half of an episode

    def build(self) -> None:
        self.position, self.posts = np.zeros((2, self.arenas, MAX_MEMBERS, 2))
        self.members, self.ticks = np.zeros((2, self.arenas), np.int64)
        self.earned = np.zeros(self.arenas)

    def restart(self, arenas: Array) -> None:
        self.members[arenas] = self.ticks[arenas] = self.earned[arenas] = 0
        self._change_shift(arenas)

    def _change_shift(self, arenas: Array) -> None:
        """Give these arenas a new crew size and new posts. Members who stay keep their positions."""
        fixed_size = self.parameter("members", len(arenas)).round().clip(0, MAX_MEMBERS)
        staying = self.present()[arenas, :, None]
        self.members[arenas] = np.where(
            fixed_size > 0, fixed_size, self.rng.integers(SMALLEST, LARGEST + 1, len(arenas))
        )
        side = self._half_side()[arenas]
        posts, entry_points = side * self.rng.uniform(-1, 1, (2, len(arenas), MAX_MEMBERS, 2))
        self.posts[arenas] = posts
        self.position[arenas] = np.where(staying, self.position[arenas].clip(-side, side), entry_points)

    def _half_side(self) -> Array:
        return np.asarray(np.sqrt(self.members)[:, None, None] / 2)

    def present(self, cast: int = 0) -> Array:
        return np.asarray(self.members[:, None] > SLOTS)

    def _distances(self) -> Array:
        """Return the distances as (arenas, members, posts). They are infinite where either is absent."""
        both = self.present()[:, :, None] & self.present()[:, None]
        return np.where(both, length(self.posts[:, None] - self.position[:, :, None]), np.inf)

    def _nearest_free(self) -> Array:
        """Return the offsets of each member's two nearest posts that no teammate is closer to and within reach of."""
        distances = self._distances()
        taken = (distances.min(1, keepdims=True) < np.minimum(distances, REACH)) | np.isinf(distances)
        order = np.argpartition(np.where(taken, np.inf, distances), (0, 1), axis=2)[..., :2]
        offsets = self.posts[np.arange(self.arenas)[:, None, None], order] - self.position[:, :, None]
        return np.asarray(offsets * ~np.take_along_axis(taken, order, 2)[..., None])

    def observe(self) -> list[list[Array]]:
        offsets = self.position[:, None] - self.position[:, :, None]
        mates = self.present()[:, None] & (SLOTS[:, None] != SLOTS)
        nearest_mate = np.where(mates, length(offsets), np.inf).argmin(2)
        to_mate = offsets[np.arange(self.arenas)[:, None], SLOTS, nearest_mate]
        to_posts = self._nearest_free().reshape(self.arenas, MAX_MEMBERS, 4)
        return [[np.concatenate([to_posts, to_mate], 2).clip(-SIGHT, SIGHT)]]

    def advance(self, actions: list[Actions]) -> Outcome:
        side = self._half_side()
        self.position = (self.position + STRIDE * actions[0].continuous.clip(-1, 1)).clip(-side, side)
        gain = (self._distances().min(1) < REACH).sum(1) / self.members / self.max_ticks
        self.earned += gain
        self.ticks += 1
        halfway = np.flatnonzero(self.ticks == self.max_ticks // 2)
        if len(halfway):
            self._change_shift(halfway)
        return Outcome([0], [gain[:, None]])

    def scores(self) -> dict[str, Array]:
        return {"Posts/Manned": self.earned}

    def expert(self) -> list[Actions]:
        """Send each member to its nearest free post."""
        return [continuous(self._nearest_free()[:, :, 0] / STRIDE)]

    def draw(self, arena: int) -> Image.Image:
        side = float(self._half_side()[arena, 0, 0]) + REACH
        count = self.members[arena]
        canvas = Canvas(1.05 * side)
        canvas.box(-side, -side, side, side, FLOOR)
        for post, distance in zip(self.posts[arena, :count], self._distances()[arena].min(0), strict=False):
            canvas.disc(post, REACH, GREEN if distance < REACH else "white")
        for member in self.position[arena, :count]:
            canvas.disc(member, 0.1, BLUE, INK)
        return canvas.finish()
