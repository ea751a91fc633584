"""Unity's GridWorld: walk to the goal and stay out of the pit. Cells are numbered row by row from the top left."""

import numpy as np
from PIL import Image

from unity_rl.scenes.common.canvas import BLUE, FLOOR, GREEN, INK, RED, Canvas
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, discrete, vector_brain
from unity_rl.spec import ActionSpec, Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions

SIDE = 5  # in cells
ZOOM = 4  # camera pixels along a cell
CELLS = np.arange(SIDE * SIDE)
PLACES = np.stack(np.divmod(CELLS, SIDE), axis=1)  # each cell's row and column
_STRIDES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # stay, up, down, left, right
_AHEAD = PLACES[:, None] + _STRIDES
ALLOWED = ((_AHEAD >= 0) & (_AHEAD < SIDE)).all(2)  # by cell and move
LEADS_TO = _AHEAD.clip(0, SIDE - 1) @ (SIDE, 1)  # the next cell, by cell and move
CELL_OF_PIXEL = CELLS.reshape(SIDE, SIDE).repeat(ZOOM, 0).repeat(ZOOM, 1)
MOVES = ActionSpec(branches=(5,))
PIT, GOAL, AGENT = range(3)  # also their colour channels


class Grid(Scene):
    casts = (Cast(BrainSpec("Grid?team=0", (SensorSpec("CameraSensor", (3, 20, 20), pixels=True),), MOVES)),)
    default_arenas = 9
    max_ticks = 30

    def build(self) -> None:
        self.cells = np.zeros((self.arenas, 3), np.int64)

    def restart(self, arenas: Array) -> None:
        self.cells[arenas] = self.rng.random((len(arenas), len(CELLS))).argsort(1)[:, :3]

    def observe(self) -> list[list[Array]]:
        return [[(self.cells[:, None, :, None, None] == CELL_OF_PIXEL).astype(np.float32)]]

    def allowed(self, cast: int) -> Array:
        return np.asarray(ALLOWED[self.cells[:, AGENT, None]])

    def advance(self, actions: list[Actions]) -> Outcome:
        pit, goal, agent = self.cells.T
        agent[:] = LEADS_TO[agent, actions[0].discrete[:, 0, 0]]
        won, fell = agent == goal, agent == pit
        reward = np.full(self.arenas, -0.01)
        reward[fell] = -1
        reward[won] = 1
        return Outcome([reward[:, None]], ended=won | fell)

    def scores(self) -> dict[str, Array]:
        return {"Grid/Goal": self.cells[:, AGENT] == self.cells[:, GOAL]}

    def expert(self) -> list[Actions]:
        """Take a shortest path to the goal that avoids the pit."""
        pit, goal, agent = self.cells.T
        distance = np.where(goal[:, None] == CELLS, 0, np.inf)
        for _ in range(2 * SIDE):
            distance = np.minimum(distance, distance[:, LEADS_TO].min(2) + 1)
            distance[np.arange(self.arenas), pit] = np.inf
        return [discrete(np.take_along_axis(distance, LEADS_TO[agent], 1).argmin(1)[:, None])]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(2.75, centre=(2, -2))
        centres = PLACES[:, ::-1] * (1, -1)
        for x, y in centres:
            canvas.box(x - 0.47, y - 0.47, x + 0.47, y + 0.47, FLOOR)
        pit, goal, agent = centres[self.cells[arena]]
        for centre, stroke, colour in ((pit, (0.25, 0.25), RED), (goal, (0.33, 0), GREEN)):
            for reach in (np.array(stroke), np.array([-stroke[1], stroke[0]])):
                canvas.line([centre - reach, centre + reach], 0.2, colour)
        canvas.disc(agent, 0.3, BLUE, INK)
        return canvas.finish()


class GridVector(Grid):
    """The same game, observed as positions and not through a camera."""

    casts = (Cast(vector_brain("Grid?team=0", 6, MOVES)),)

    def observe(self) -> list[list[Array]]:
        pit, goal, agent = PLACES[self.cells.T] / 2
        return [[np.concatenate([agent - 1, goal - agent, pit - agent], axis=1)[:, None]]]


ROOMS = np.array(
    [
        list("SSSSS#....."),
        list("SSSSS#....."),
        list("SSSSS......"),
        list("SSSSS#....."),
        list("SSSSS#....."),
        list("########.##"),
        list("G....#....."),
        list("G....#....."),
        list("G.........."),
        list("G....#....."),
        list("G....#....."),
    ]
)


class GridSparse(Scene):
    """Four rooms in a chain, from any S to one of the Gs. Only the goal pays, and a random walk all but misses it."""

    casts = (Cast(vector_brain("Grid?team=0", 4, MOVES)),)
    default_arenas = 32
    max_ticks = 60

    def build(self) -> None:
        self.agent, self.goal = np.zeros((2, self.arenas), np.int64)
        self.places = np.argwhere(ROOMS != "#")
        matches = ((self.places[:, None] + _STRIDES)[:, :, None] == self.places).all(3)
        self.open = matches.any(2)
        self.leads_to = np.where(self.open, matches.argmax(2), np.arange(len(self.places))[:, None])

    def restart(self, arenas: Array) -> None:
        for cells, letter in ((self.agent, "S"), (self.goal, "G")):
            cells[arenas] = self.rng.choice(np.flatnonzero(ROOMS[ROOMS != "#"] == letter), len(arenas))

    def observe(self) -> list[list[Array]]:
        agent = self.places[self.agent] / 5
        goal = self.places[self.goal] / 5
        return [[np.concatenate([agent - 1, goal - agent], axis=1)[:, None]]]

    def allowed(self, cast: int) -> Array:
        return np.asarray(self.open[self.agent, None])

    def advance(self, actions: list[Actions]) -> Outcome:
        self.agent[:] = self.leads_to[self.agent, actions[0].discrete[:, 0, 0]]
        won = self.agent == self.goal
        return Outcome([won[:, None].astype(float)], ended=won)

    def scores(self) -> dict[str, Array]:
        return {"Grid/Goal": self.agent == self.goal}

    def expert(self) -> list[Actions]:
        distance = np.where(self.goal[:, None] == np.arange(len(self.places)), 0, np.inf)
        while np.isinf(distance).any():
            distance = np.minimum(distance, distance[:, self.leads_to].min(2) + 1)
        return [discrete(np.take_along_axis(distance, self.leads_to[self.agent], 1).argmin(1)[:, None])]

    def draw(self, arena: int) -> Image.Image:
        canvas = Canvas(5.75, centre=(5, -5))
        centres = self.places[:, ::-1] * (1, -1)
        for x, y in centres:
            canvas.box(x - 0.47, y - 0.47, x + 0.47, y + 0.47, FLOOR)
        canvas.disc(centres[self.goal[arena]], 0.4, GREEN)
        canvas.disc(centres[self.agent[arena]], 0.35, BLUE, INK)
        return canvas.finish()
