"""Udacity's Tennis: two rackets keep a ball in the air.

Each racket lives in its own mirrored frame, with the net at x = 0 and its own half at negative x.
"""

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, ORANGE, YELLOW, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, continuous, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

TICK = 0.1
GRAVITY = 9.81
BASELINE = 12.0
NET_HEIGHT = 2.0
RADIUS = 0.35
HOME = -8.0  # a racket's starting x
NEAREST = -2.0  # its limit at the net
STANDING = 1.0  # its height at rest
RUN = 10.0
JUMP = 5.0
REACH = 1.1
TILT = np.radians(28)
FACE = np.array([[np.sin(TILT), np.cos(TILT)], [np.cos(TILT), -np.sin(TILT)]])  # columns: out of the strings, along
SPRING = 7.0  # the speed that every hit gives
BOUNCE = 0.27  # the share of the ball's speed that a hit returns
SWING_SHARE = 0.3  # the share of the racket's speed that a hit adds
MIRROR = np.array([[1, 1, 1, 1], [-1, 1, -1, 1]])  # between the court's frame and each racket's
SLOTS = np.arange(2)
X, Y, VX, VY = range(4)


def _fly(bodies: Array) -> None:
    """Move bodies of (x, y, vx, vy) by one tick under gravity, in place."""
    bodies[..., :2] += TICK * bodies[..., 2:]
    bodies[..., 1::2] -= (GRAVITY * TICK**2 / 2, GRAVITY * TICK)


class Tennis(Scene):
    casts = (Cast(vector_brain("Tennis?team=0", 24, ActionSpec(2)), count=2),)
    default_arenas = 1
    max_ticks = 1000
    tick_seconds = TICK

    def build(self) -> None:
        self.rackets = np.zeros((self.arenas, 2, 4))
        self.ball = np.zeros((self.arenas, 4))
        self.hitter = np.full(self.arenas, -1)  # who touched the ball last
        self.frames = np.zeros((self.arenas, 2, 24))
        self.returns = np.zeros((self.arenas, 2))

    def restart(self, arenas: Array) -> None:
        count = len(arenas)
        self.rackets[arenas] = HOME, STANDING, 0, 0
        self.ball[arenas] = 0, 6.5, 0, 0
        self.ball[arenas, X] = (HOME + self.rng.uniform(-2.5, 2.5, count)) * self.rng.choice([-1, 1], count)
        self.hitter[arenas] = -1
        self.frames[arenas] = self.returns[arenas] = 0
        self.frames[arenas, :, 16:] = np.concatenate([self.rackets, self._ball_views()], axis=2)[arenas]

    def observe(self) -> list[list[Array]]:
        return [[self.frames]]

    def advance(self, actions: list[Actions]) -> Outcome:
        before = self._offsets()
        start = self.ball[:, :2].copy()
        self._move_rackets(actions[0].continuous.clip(-1, 1))
        _fly(self.ball)
        fault = self._hit(before)
        x, y = self.ball[:, X], self.ball[:, Y]
        side = x > 0
        crossed = side != (start[:, X] > 0)
        # A ball covers much ground in one tick, so its height at the net is interpolated.
        height = y + (start[:, Y] - y) * x / np.where(crossed, x - start[:, X], 1)
        fault |= (crossed & (height < NET_HEIGHT + RADIUS)) | (np.abs(x) > BASELINE)
        ended = fault | (y < RADIUS)
        earned = np.where(ended, -0.01, 0.1 * crossed)
        earner = np.where(fault | crossed, self.hitter, side)  # a ball that drops counts against the racket there
        rewards = earned[:, None] * (earner[:, None] == SLOTS)
        self.returns += rewards
        self.frames = np.concatenate([self.frames[..., 8:], self.rackets, self._ball_views()], axis=2)
        return Outcome([rewards], ended=ended)

    def _ball_views(self) -> Array:
        """Return the ball in each racket's frame."""
        return np.asarray(self.ball[:, None] * MIRROR)

    def _offsets(self) -> Array:
        """Return the ball's gap to each racket's strings, and its place along them."""
        return np.asarray((self._ball_views() - self.rackets)[..., :2] @ FACE - (RADIUS, 0))

    def _move_rackets(self, controls: Array) -> None:
        x, y, vx, vy = self.rackets.transpose(2, 0, 1)
        vx[:] = (RUN * controls[..., 0]).clip((-BASELINE - x) / TICK, (NEAREST - x) / TICK)
        vy[(controls[..., 1] > 0.5) & (y <= STANDING)] = JUMP
        _fly(self.rackets)
        landed = y <= STANDING
        y[landed] = STANDING
        vy[landed] = 0

    def _hit(self, before: Array) -> Array:
        """Send back each ball that went through the strings during this tick. Return where that was a second hit."""
        after = self._offsets()
        twice = np.zeros(self.arenas, bool)
        arenas, slots = np.nonzero((before[..., 0] > 0) & (after[..., 0] <= 0))
        if len(arenas):
            (gap, place), (new_gap, new_place) = before[arenas, slots].T, after[arenas, slots].T
            place = place + (new_place - place) * gap / (gap - new_gap)
            on_strings = np.abs(place) < REACH
            arenas, slots, place = arenas[on_strings], slots[on_strings], place[on_strings]
            racket = self.rackets[arenas, slots]
            incoming = (self.ball[arenas] * MIRROR[slots])[:, 2:]
            position = racket[:, :2] + 1.01 * RADIUS * FACE[0] + place[:, None] * FACE[1]
            velocity = (SPRING - BOUNCE * incoming @ FACE[:, :1]) * FACE[0] + SWING_SHARE * racket[:, 2:]
            self.ball[arenas] = np.concatenate([position, velocity], axis=1) * MIRROR[slots]
            twice[arenas] = self.hitter[arenas] == slots
            self.hitter[arenas] = slots
        return twice

    def scores(self) -> dict[str, Array]:
        return {"Tennis/Better Agent": self.returns.max(1)}

    def expert(self) -> list[Actions]:
        """Meet the ball at the running speed that sends it to the middle of the other half."""
        x, y, vx, vy = self._ball_views().transpose(2, 0, 1)
        fall = np.sqrt(np.maximum(vy**2 + 2 * GRAVITY * (y - STANDING - RADIUS), 0))
        time = (vy + fall) / GRAVITY
        meeting = x + vx * time
        speed = SPRING + BOUNCE * (fall * FACE[0, Y] - vx * FACE[0, X])
        swing = ((6.5 - meeting) * GRAVITY / (2 * speed * FACE[0, Y]) - speed * FACE[0, X]) / SWING_SHARE
        wanted = np.where(meeting < 0, meeting - swing * (np.minimum(time, 0.3) - TICK), HOME)
        run = (wanted - self.rackets[..., X]) / (RUN * TICK) * np.where(meeting < 0, 1, 0.3)
        return [continuous(np.stack([run, np.zeros_like(run)], axis=2))]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(9.6, centre=(0, 4))
        canvas.box(-14, -6, 14, 0.4, GREEN)
        court = np.array([(-12.4, -3.8), (12.4, -3.8), (BASELINE, 0), (-BASELINE, 0)])
        canvas.polygon(court, "#4d9ac4")
        canvas.line([*court, *court[:2]], 0.14, "white")
        for marking in ([(-6.7, -3.8), (-6.5, 0)], [(6.7, -3.8), (6.5, 0)], [(-6.6, -1.8), (6.6, -1.8)]):
            canvas.line(marking, 0.1, "white")
        ball = self.ball[arena]
        turns = np.linspace(0, 2 * np.pi, 16)
        circle = np.stack([np.cos(turns), np.sin(turns)], axis=1)
        centres = (self.rackets[arena] * MIRROR)[:, :2]
        for x, width in ((ball[X], 0.4), (centres[0, X], 1.1), (centres[1, X], 1.1)):
            canvas.polygon((x, -0.5) + circle * (width, 0.16), "#3b7fa6")
        canvas.line([(0, -4), (0, NET_HEIGHT)], 0.24, INK)
        canvas.disc((0, NET_HEIGHT), 0.2, "white", INK)
        for centre, mirror, colour in zip(centres, MIRROR[:, :2], (BLUE, ORANGE), strict=True):
            out, along = FACE * mirror
            canvas.line([centre - REACH * along, centre - 1.9 * REACH * along], 0.28, INK)
            head = centre + circle @ np.stack([REACH * along, 0.45 * out])
            canvas.polygon(head, "white")
            for place in (-0.5, 0, 0.5):
                canvas.line([centre + place * along - 0.38 * out, centre + place * along + 0.38 * out], 0.07, colour)
            canvas.line([*head, head[1]], 0.22, colour)
        for frame, size in zip(self.frames[arena, 0].reshape(3, 8), (0.18, 0.28), strict=False):
            if frame.any():
                canvas.disc(frame[4:6], size, FLOOR)
        canvas.disc(ball, 1.25 * RADIUS, YELLOW, INK)
        for slot, colour in enumerate((BLUE, ORANGE)):  # one dot for each ball sent over
            for index in range(round(self.returns[arena, slot] * 10)):
                canvas.disc(((11.6 - index % 13 * 0.8) * (2 * slot - 1), 12.5 - index // 13 * 0.8), 0.27, colour)
        return canvas.finish()
