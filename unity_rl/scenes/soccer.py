"""Two strikers against a goalie. A goal wins for the strikers, a save or a lost ball for the goalie.

Long shots stop short of the goal. The goalie covers the striker with the ball, and a pass can catch it out of place.
"""

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, INK, ORANGE, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, length, vector_brain
from unity_rl.spec import ActionSpec, Array
from unity_rl.steps import Actions

GOAL_LINE = 1.0
TOUCH_LINE = 0.75
POST = 0.42
STRIKERS_AREA = ((-1.0, -0.7), (0.4, 0.7))  # lowest and highest x and y
GOALIES_AREA = ((0.85, -0.5), (0.97, 0.5))
RUN, DIVE, KICK = 0.05, 0.04, 0.16  # a tick's moves of striker, goalie and ball
REACH = 0.11  # within which a player gets the ball
ROLL = 0.86  # the share of its speed that the ball keeps in a tick
DEAD_BALL_SPEED = 0.02  # the speed at which a loose ball is lost
AIM = 0.33  # where shots are aimed on the goal line
SCATTER = 0.04  # their deviation there
MOVES = np.array([0, 1, -1])  # by choice, in each of the first two branches
KEEP, SHOOT_LEFT, SHOOT_RIGHT, PASS = range(4)
SLOTS = np.arange(2)
LOOSE = -1  # the carrier of a ball that nobody has
X, Y = range(2)


def _towards(offset: Array, stride: float) -> Array:
    """Return the choices that close an offset, as indices of MOVES."""
    choices = np.zeros(offset.shape, np.int64)
    choices[offset > stride / 2] = 1
    choices[offset < -stride / 2] = 2
    return choices


def _choices(discrete: Array) -> Actions:
    return Actions(np.zeros((*discrete.shape[:-1], 0), np.float32), discrete)


class Soccer(Scene):
    casts = (
        Cast(vector_brain("Striker?team=0", 12, ActionSpec(0, (3, 3, 4))), count=2, group=1),
        Cast(vector_brain("Goalie?team=1", 10, ActionSpec(0, (3, 3))), group=2),
    )
    default_arenas = 32
    max_ticks = 60

    def build(self) -> None:
        self.strikers = np.zeros((self.arenas, 2, 2))
        self.goalie, self.ball, self.velocity = np.zeros((3, self.arenas, 2))
        self.carrier, self.kicker = np.zeros((2, self.arenas), np.int64)
        self.scored, self.stopped = np.zeros((2, self.arenas), bool)

    def restart(self, arenas: Array) -> None:
        count = len(arenas)
        self.strikers[arenas] = self.rng.uniform([(-0.5, 0), (-0.5, -0.6)], [(0, 0.6), (0, 0)], (count, 2, 2))
        self.goalie[arenas] = self.rng.uniform((0.9, -0.2), (0.95, 0.2), (count, 2))
        self.carrier[arenas] = self.kicker[arenas] = self.rng.integers(2, size=count)
        self.ball[arenas] = self.strikers[arenas, self.carrier[arenas]]
        self.velocity[arenas] = 0
        self.scored[arenas] = self.stopped[arenas] = False

    def observe(self) -> list[list[Array]]:
        shared = np.concatenate([self.ball, self.velocity / KICK, self.goalie], axis=1)
        carrying = (self.carrier[:, None] == SLOTS)[..., None]
        strikers_see = [
            self.strikers,
            self.strikers[:, ::-1],
            carrying,
            carrying[:, ::-1],
            shared[:, None].repeat(2, 1),
        ]
        goalie_sees = np.concatenate([shared, self.strikers.reshape(-1, 4)], axis=1)
        return [[np.concatenate(strikers_see, axis=2)], [goalie_sees[:, None]]]

    def allowed(self, cast: int) -> Array | bool:
        """Let only the striker with the ball kick."""
        if cast:
            return True
        allowed = np.ones((self.arenas, 2, self.casts[0].spec.actions.choices), bool)
        allowed[..., -3:] = (self.carrier[:, None] == SLOTS)[..., None]
        return allowed

    def advance(self, actions: list[Actions]) -> Outcome:
        strikers = actions[0].discrete
        goalie = actions[1].discrete
        self.strikers = (self.strikers + RUN * MOVES[strikers[..., :2]]).clip(*STRIKERS_AREA)
        self.goalie = (self.goalie + DIVE * MOVES[goalie[:, 0]]).clip(*GOALIES_AREA)
        self._move_ball(strikers[..., 2])
        saved = length(self.ball - self.goalie) < REACH
        out = (np.abs(self.ball) > (GOAL_LINE, TOUCH_LINE)).any(1)
        out |= (self.carrier == LOOSE) & (length(self.velocity) < DEAD_BALL_SPEED)
        self.scored = ~saved & (self.ball[:, X] > GOAL_LINE) & (np.abs(self.ball[:, Y]) < POST)
        self.stopped = saved | (out & ~self.scored)
        # As in Unity's scene, time is on the goalie's side, or strikers would wait rather than risk a shot.
        waiting = 1 / self.max_ticks
        result = np.zeros((self.arenas, 1))  # for the strikers
        result[self.scored] = 1
        result[self.stopped] = -1
        return Outcome([-waiting, waiting], [result, -result], ended=self.scored | self.stopped)

    def _move_ball(self, kicks: Array) -> None:
        arenas = np.arange(self.arenas)
        held = self.carrier != LOOSE
        self.ball[held] = self.strikers[arenas, self.carrier][held]
        kick = np.where(held, kicks[arenas, self.carrier], KEEP)
        aim = np.where(kick == SHOOT_LEFT, AIM, -AIM) + self.rng.normal(0, SCATTER, self.arenas)
        shot = np.stack([np.full(self.arenas, GOAL_LINE), aim], axis=1)
        path = np.where((kick == PASS)[:, None], self.strikers[arenas, 1 - self.carrier.clip(0)], shot) - self.ball
        kicked = kick != KEEP
        self.velocity[kicked] = (KICK * path / np.maximum(length(path), 1e-9)[:, None])[kicked]
        self.kicker[kicked] = self.carrier[kicked]
        self.carrier[kicked] = LOOSE
        self.ball += self.velocity
        self.velocity *= ROLL
        mate = 1 - self.kicker
        received = (self.carrier == LOOSE) & (length(self.ball - self.strikers[arenas, mate]) < REACH)
        self.carrier[received] = mate[received]
        self.velocity[received] = 0

    def scores(self) -> dict[str, Array]:
        return {"Soccer/Goal": self.scored, "Soccer/Stopped": self.stopped}

    def expert(self) -> list[Actions]:
        """Run the strikers up the wings to shoot at the corner that the goalie leaves, while it covers the ball."""
        offsets = np.array([(STRIKERS_AREA[1][X], AIM), (STRIKERS_AREA[1][X], -AIM)]) - self.strikers
        ready = (self.carrier[:, None] == SLOTS) & (np.abs(offsets) <= RUN).all(2)
        open_corner = np.where(self.goalie[:, Y] < self.ball[:, Y] / 4, SHOOT_LEFT, SHOOT_RIGHT)
        kicks = np.where(ready, open_corner[:, None], KEEP)
        coming = self.velocity[:, X] > np.abs(self.velocity[:, Y]) / 2
        slope = np.where(coming, self.velocity[:, Y], -self.ball[:, Y])
        slope /= np.where(coming, self.velocity[:, X], np.maximum(GOAL_LINE - self.ball[:, X], 1e-9))
        front = np.full(self.arenas, GOALIES_AREA[0][X])
        interception = np.stack([front, self.ball[:, Y] + slope * (front - self.ball[:, X])], axis=1)
        return [
            _choices(np.concatenate([_towards(offsets, RUN), kicks[..., None]], axis=2)),
            _choices(_towards(interception - self.goalie, DIVE)[:, None]),
        ]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(0.86, centre=(0.04, 0))
        edge = STRIKERS_AREA[1][X] + RUN
        canvas.box(-GOAL_LINE, -TOUCH_LINE, GOAL_LINE, TOUCH_LINE, "#8fcf8a")
        canvas.line([(GOAL_LINE, 0.62), (edge, 0.62), (edge, -0.62), (GOAL_LINE, -0.62)], 0.015, "white")
        canvas.line([(GOAL_LINE, POST), (1.12, POST), (1.12, -POST), (GOAL_LINE, -POST)], 0.025, INK)
        for striker in self.strikers[arena]:
            canvas.disc(striker, 0.07, BLUE, INK)
        canvas.disc(self.goalie[arena], 0.08, ORANGE, INK)
        canvas.disc(self.ball[arena], 0.035, "white", INK)
        return canvas.finish()
