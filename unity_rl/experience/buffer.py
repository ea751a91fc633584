"""Preallocated rows, each a team's situation and actions at one moment, linked in order of time."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from unity_rl.errors import BadInputError
from unity_rl.experience.team import Team
from unity_rl.spec import Array

# The flags of each slot in a row.
PRESENT = 0  # its observation is real
ACTED = 1  # it chose its action here, rather than holding an earlier one
VALUED = 2  # it has a value to learn: it plays, or has died and still earns its group's reward
GOES_ON = 3  # its future has value; false only at a true end

LEDGER = "ledger"  # the column of reward parts and events, which `ledger.py` lengthens as their names appear
COPY_BYTES = 32 * 2**20
# Each episode adds a last row, and a slow agent's open row must outlive several rollouts of the others.
ROLLOUTS_HELD = 4  # by an on-policy algorithm's buffer, each with one more row for every instance of the team
Pay = Callable[[Array, Array], Array]  # from rows and those that follow them to each slot's reward in between


class Column(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * int(np.dtype(self.dtype).itemsize)


def team_columns(team: Team, notes: Mapping[str, Mapping[str, tuple[int, ...]]]) -> dict[str, Column]:
    """Return a row's layout. `reward` is what each slot earned since the row before, and `notes` has shapes by role."""
    columns = {"reward": Column((team.size,), np.float32), "flags": Column((team.size, 4), bool)}
    columns[LEDGER] = Column((team.size, 0), np.float32)
    if team.state_size:
        columns["state"] = Column((team.state_size,), np.float32)
    for index, role in enumerate(team.roles):
        sensors, actions = [role.spec.sensors[i] for i in role.spec.sensed], role.spec.actions
        of_role = {
            "vector": Column((sum(s.shape[0] for s in sensors if s.kind == "vector"),), np.float32),
            "allowed": Column((actions.choices,), bool),
            "continuous": Column((actions.continuous,), np.float32),
            "discrete": Column((len(actions.branches),), np.int64),
        }
        if role.spec.privileged_size:
            of_role["privileged"] = Column((role.spec.privileged_size,), np.float32)
        for position, sensor in enumerate(sensors):
            if sensor.kind != "vector":
                of_role[f"sensor{position}"] = Column(sensor.shape, np.uint8 if sensor.pixels else np.float32)
        of_role |= {name: Column(shape, np.float32) for name, shape in notes.get(role.name, {}).items()}
        columns |= {f"{index}.{name}": Column((role.size, *shape), dtype) for name, (shape, dtype) in of_role.items()}
    return columns


def row_bytes(columns: Mapping[str, Column]) -> int:
    return sum(column.bytes for column in columns.values()) + 8  # the two links


def lengthened(array: Array, size: int) -> Array:
    """Return the array with zeros added along its last axis, up to that size."""
    longer = np.zeros((*array.shape[:-1], size), array.dtype)
    longer[..., : array.shape[-1]] = array
    return longer


def chain_positions(links: Array) -> tuple[Array, Array]:
    """Return, for each item, its chain's first item and the steps from there.

    `links` gives each item's successor, or -1.
    """
    first = np.arange(len(links))
    first[links[links >= 0]] = np.flatnonzero(links >= 0)
    depth = (first != np.arange(len(links))).astype(np.int64)
    while depth[first].any():  # each pass doubles the reach
        depth = depth + depth[first]
        first = first[first]
    return first, depth


def cut_every(length: int | None, links: Array) -> Array:
    """Return the links with their chains cut into pieces of that length."""
    if length is None:
        return links
    _, depth = chain_positions(links)
    return np.where(depth % length == length - 1, -1, links)


class TrajectoryBuffer:
    """One ring of rows, or several of equal size (`buffers`) among which a team's instances are divided.

    A row's serial counts the rows before it, and so tells it from the one that later overwrites it.
    """

    def __init__(self, columns: Mapping[str, Column], capacity: int, buffers: int = 1) -> None:
        self.buffer_size = max(2, capacity // buffers)
        rows = self.buffer_size * buffers
        self.columns = {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in columns.items()}
        self.next = np.full(rows, -1, np.int32)  # -1 at an episode's last row, and until the next row is known
        # How many serials back the row before lies, or 0. Unlike `next` it never changes, so a row is saved once.
        self._back = np.zeros(rows, np.int32)
        self.consumed = 0  # rows with a lower serial have served in a rollout
        self.row_bytes = row_bytes(columns)
        self.resizes = 0
        self.written = np.zeros(buffers, np.int64)  # the rows that each ring has ever been given
        self.transitions = 0  # rows that have a next one
        self._stored = [name for name, column in columns.items() if column.bytes]

    def append(self, instances: Array, values: Mapping[str, Array], previous: Array) -> Array:
        """Add the rows `values[name][instances]`, and return their serials.

        Each follows the row whose serial is in `previous`, or none where that is -1.
        """
        count = len(instances)
        buffers = len(self.written)
        if buffers == 1:
            serials = self.written[0] + np.arange(count)
            self.written[0] += count
        else:
            serials = np.empty(count, np.int64)
            for position, buffer in enumerate((instances % buffers).tolist()):
                serials[position] = self.written[buffer] * buffers + buffer
                self.written[buffer] += 1
        rows = self.row_of(serials)
        linked = self._holds(previous)
        self.transitions += int(np.count_nonzero(linked)) - int(np.count_nonzero(self.next[rows] >= 0))
        self._back[rows] = np.where(linked, serials - previous, 0)
        self.next[rows] = -1
        for name in self._stored:
            self.columns[name][rows] = values[name][instances]
        self.next[self.row_of(previous[linked])] = rows[linked]
        return np.asarray(serials)

    def resize(
        self, columns: Mapping[str, Column], capacity: int, buffers: int, convert: Callable[[Array, str], Array]
    ) -> Callable[[Array], Array]:
        """Move the newest rows that fit into new arrays, and return a function that renumbers serials.

        That function gives each old serial's new one, or -1 if its row is gone. `convert` takes some rows of a column,
        and its name, to the new layout. The buffer changes in place, since writers and samplers refer to it.
        """
        resized = TrajectoryBuffer(columns, capacity, buffers)
        old_buffers = len(self.written)
        dropped = (self.written - min(self.buffer_size, resized.buffer_size)).clip(0)  # the oldest rows of each ring

        def renumbered(serials: Array) -> Array:
            position, buffer = np.divmod(serials, old_buffers)
            return np.where(position >= dropped[buffer], (position - dropped[buffer]) * buffers + buffer, -1)

        resized.written[:old_buffers] = self.written - dropped
        resized.consumed = max(self.consumed - int(dropped[0]), 0)
        kept = self.serials_since(dropped)
        for chunk in np.array_split(kept, len(kept) * self.row_bytes // COPY_BYTES + 1):
            converted = {}
            for name, values in self.extract(chunk).items():  # the columns, and serials
                converted[name] = convert(values, name) if name in columns else renumbered(values)
            resized.restore(converted)
        resized.relink()

        # Nothing has changed until here, so a copy that fails leaves the buffer whole.
        self.buffer_size = resized.buffer_size
        self.columns = resized.columns
        self.next = resized.next
        self._back = resized._back
        self.consumed = resized.consumed
        self.row_bytes = resized.row_bytes
        self.written = resized.written
        self.transitions = resized.transitions
        self._stored = resized._stored
        self.resizes += 1
        return renumbered

    def lengthen(self, name: str, size: int) -> None:
        """Give a column's last axis that size. Its new entries are 0 in every row."""
        column = self.columns[name]
        self.columns[name] = lengthened(column, size)
        self.row_bytes += self.columns[name][0].nbytes - column[0].nbytes
        self._stored = [name for name, column in self.columns.items() if column.size]

    @property
    def layout(self) -> list[int]:
        """Numbers that change whenever the rows are renumbered."""
        return [self.buffer_size, len(self.written), self.row_bytes, self.resizes]

    @property
    def trajectory_length(self) -> float:
        """The mean length, in transitions, of the trajectories that it holds."""
        return self.transitions / max(int(np.minimum(self.written, self.buffer_size).sum()) - self.transitions, 1)

    def of_role(self, role: int) -> dict[str, Array]:
        """Return one role's columns, under their names without the role's prefix."""
        return {name.partition(".")[2]: column for name, column in self.columns.items() if name.startswith(f"{role}.")}

    def row_of(self, serials: Array) -> Array:
        if len(self.written) == 1:
            return serials % self.buffer_size
        position, buffer = np.divmod(serials, len(self.written))
        return np.asarray(buffer * self.buffer_size + position % self.buffer_size)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return random rows that have a next one. Each buffer is as likely as another."""
        if not self.transitions:
            raise BadInputError("There is no transition to learn from. Store some steps before updating.")
        filled = np.minimum(self.written, self.buffer_size)
        rows = np.zeros(0, np.int64)
        while len(rows) < count:
            buffers = rng.integers(len(filled), size=2 * count) if len(filled) > 1 else 0
            drawn = buffers * self.buffer_size + (rng.random(2 * count) * filled[buffers]).astype(np.int64)
            rows = np.concatenate([rows, drawn[self.next[drawn] >= 0]])
        return rows[:count]

    def path(self, rows: Array, steps: int, backwards: bool = False) -> Array:
        """Return these rows and those that follow, or come before, as (steps + 1, rows). At an end, a row repeats."""
        path = np.empty((steps + 1, len(rows)), np.int64)
        path[0] = rows
        for step in range(steps):
            further = self._previous(path[step]) if backwards else self.next[path[step]]
            path[step + 1] = np.where(further < 0, path[step], further)
        return path

    def _previous(self, rows: Array) -> Array:
        ring, position = np.divmod(rows, self.buffer_size)
        before = ring * self.buffer_size + (position - self._back[rows] // len(self.written)) % self.buffer_size
        return np.where(self.next[before] == rows, before, -1)

    def follow(self, rows: Array, n_step: int, gamma: float, pay: Pay | None = None) -> tuple[Array, Array, Array]:
        """Go up to `n_step` rows on. Return the row reached, and each slot's discounted reward and discount."""
        path = self.path(rows, n_step)
        moved = path[1:] != path[:-1]
        weights = moved * (gamma ** np.arange(n_step))[:, None]
        rewards = pay(path[:-1], path[1:]) if pay else self.columns["reward"][path[1:]]
        reward = np.einsum("nb,nbs->bs", weights.astype(np.float32), rewards)
        discount = (gamma ** moved.sum(0))[:, None] * self.columns["flags"][path[-1], :, GOES_ON]
        return path[-1], reward, discount.astype(np.float32)

    def take_transitions(self) -> tuple[Array, Array]:
        """Return all rows that have a next one, and those next rows. Then forget the links, as after a rollout."""
        rows = np.flatnonzero(self.next >= 0)
        following = self.next[rows]
        self.next[rows] = -1
        self.transitions = 0
        self.consumed = int(self.written[0])
        return rows, following

    def serials_since(self, written: Array) -> Array:
        """Return the serials of the rows still held that were added since `self.written` stood at `written`."""
        starts = np.maximum(written, self.written - self.buffer_size).clip(0)
        buffers = len(self.written)
        serials = [np.arange(starts[buffer], self.written[buffer]) * buffers + buffer for buffer in range(buffers)]
        return np.sort(np.concatenate(serials))

    def newest_of(self, serials: Array) -> Array:
        """Return the highest of these serials in each buffer that has any."""
        _, firsts = np.unique(serials[::-1] % len(self.written), return_index=True)
        return np.asarray(serials[::-1][firsts])

    def _holds(self, serials: Array) -> Array:
        position, buffer = np.divmod(serials, len(self.written))
        return np.asarray((serials >= 0) & (position >= self.written[buffer] - self.buffer_size))

    def holds_any(self, serials: Array) -> bool:
        return bool(self._holds(serials).any())

    def extract(self, serials: Array) -> dict[str, Array]:
        """Return these rows' columns, with each one's serial and that of the row before it, or -1."""
        rows = self.row_of(serials)
        previous = np.where(self._back[rows] > 0, serials - self._back[rows], -1)
        return {"serial": serials, "previous": previous} | {name: self.columns[name][rows] for name in self._stored}

    def restore(self, extracted: Mapping[str, Array]) -> None:
        """Put extracted rows back, once `written` is set. Follow the last of them with `relink`."""
        held = self._holds(extracted["serial"])
        serials, previous = extracted["serial"][held], extracted["previous"][held]
        rows = self.row_of(serials)
        self._back[rows] = np.where(self._holds(previous), serials - previous, 0)
        for name in self._stored:
            self.columns[name][rows] = extracted[name][held]

    def relink(self) -> None:
        """Rebuild each row's link to its next one, after `restore`."""
        serials = self.serials_since(np.zeros_like(self.written))
        rows = self.row_of(serials)
        previous = serials - self._back[rows]
        linked = (previous < serials) & (serials >= self.consumed) & self._holds(previous)
        linked &= self.columns["flags"][self.row_of(previous)].any((1, 2))  # a row that was not restored is blank
        self.next[self.row_of(previous[linked])] = rows[linked]
        self.transitions = int(np.count_nonzero(linked))
