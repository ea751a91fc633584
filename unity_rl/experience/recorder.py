"""Turns seated steps into stream rows.

A team gets a row whenever one of its members decides; the others hold their latest observation and action. A stream
ends with any episode in it, a group's or one member's own, or when a dead member's slot goes to another group: then the
rest go on in a new stream.
"""

from collections.abc import Callable, Mapping

import numpy as np

from unity_rl.experience.seating import PLAYING, RETURNING, Moves, Seated
from unity_rl.experience.streams import ACTED, GOES_ON, PRESENT, VALUED, Streams
from unity_rl.experience.team import Team
from unity_rl.spec import Actions, Array, policy_inputs

_VACANT, _ACTIVE, _DONE, _TRUNCATED = range(4)


class Recorder:
    def __init__(self, team: Team, streams: Streams) -> None:
        self._team, self._streams = team, streams
        self._prefixes = {role.name: f"{index}." for index, role in enumerate(team.roles)}
        self._specs = {role.name: role.spec for role in team.roles}
        self._held = {name: column[:0].copy() for name, column in streams.columns.items()}  # each lane's next row
        self._carried = {  # a note `next_x` is what `x` will be when the member next reports, if only to end
            role: [(name, name.replace(".next_", ".")) for name in self._held if name.startswith(f"{prefix}next_")]
            for role, prefix in self._prefixes.items()
        }
        self._open = np.zeros(0, np.int64)  # the serial of each lane's latest row, or -1
        self._status, self._group, self._ages = np.zeros((3, 0, team.size), np.int64)
        self.longest_episode = 0  # in rows

    def record(self, moves: Moves, actions: Mapping[str, Actions], lane_count: int) -> None:
        self._grow(lane_count)
        flags = self._held["flags"]
        flags[:, :, ACTED] = False
        if moves.abandoned:
            self._clear(moves.abandoned)
        for role, seated in moves.terminals.items():
            self._hear(role, seated)
            self._status[seated.lanes, seated.slots] = np.where(seated.records.truncated, _TRUNCATED, _DONE)
        arriving = {}
        for role, seated in moves.decisions.items():
            if seated.arrivals.any():
                arriving[role] = _part(seated, seated.arrivals != PLAYING)
                seated = _part(seated, seated.arrivals == PLAYING)
            self._hear(role, seated)
            flags[seated.lanes, seated.slots, ACTED] = True
        if earned := moves.group_rewards:  # the dead are paid too
            self._held["reward"] += [[earned.get(group, 0) for group in lane] for lane in self._group.tolist()]
        deciding = np.zeros(len(self._open), bool)
        for seated in moves.decisions.values():
            deciding[seated.lanes] = True
        if (self._status >= _DONE).any():
            self._end_streams(moves.finished, deciding, arriving)
        for role, seated in arriving.items():
            self._welcome(role, seated)
        for role, seated in moves.decisions.items():
            if not self._team.independent:  # a member can join or leave a group in mid-episode
                self._group[seated.lanes, seated.slots] = seated.records.groups
            chosen = actions[role]
            self._hold(role, seated, {"continuous": chosen.continuous, "discrete": chosen.discrete, **chosen.notes})
        if len(lanes := np.flatnonzero(deciding)):
            flags[lanes, :, PRESENT] = self._status[lanes] == _ACTIVE
            flags[:, :, VALUED] = flags[:, :, PRESENT] | (self._group != 0)
            flags[:, :, GOES_ON] = True
            self._ages[lanes] += flags[lanes, :, VALUED]
            self.longest_episode = max(self.longest_episode, int(self._ages.max()))
            self._write(lanes)

    def renumber(self, new_serials: Callable[[Array], Array]) -> None:
        """After the streams were resized."""
        self._open = new_serials(self._open)

    def _write(self, lanes: Array) -> None:
        self._open[lanes] = self._streams.append(lanes, self._held, self._open[lanes])
        self._held["reward"][lanes] = 0

    def _hold(self, role: str, seated: Seated, values: Mapping[str, Array]) -> None:
        slots = seated.slots - self._team.slots[role].start
        for name, value in values.items():
            if value.size:
                held = self._held[self._prefixes[role] + name]
                held[seated.lanes, slots] = np.rint(value.clip(0, 1) * 255) if held.dtype == np.uint8 else value

    def _hear(self, role: str, seated: Seated) -> None:
        """Take in the records of members that have acted before."""
        records, seats = seated.records, (seated.lanes, seated.slots)
        self._hold(role, seated, policy_inputs(self._specs[role], records))
        for source, target in self._carried[role]:
            own = seated.lanes, seated.slots - self._team.slots[role].start
            self._held[target][own] = self._held[source][own]
        self._held["reward"][seats] += records.rewards + records.group_rewards * (self._group[seats] == 0)

    def _end_streams(self, finished: list[int], deciding: Array, arriving: Mapping[str, Seated]) -> None:
        status, group, flags = self._status, self._group, self._held["flags"]
        ended, active = status >= _DONE, status == _ACTIVE
        timed_out = (status == _TRUNCATED) & flags[:, :, PRESENT]
        # A member that ends while its group plays on has died, and the group's future still counts for it.
        mates = ((group[:, :, None] == group[:, None]) & (group[:, None] != 0)) | np.eye(self._team.size, dtype=bool)
        leaving = ended & ~(mates & active[:, None]).any(2)
        goes_on = ~leaving | (mates & timed_out[:, None]).any(2)
        for seated in arriving.values():
            seats = seated.lanes, seated.slots
            dead = ended[seats] & ~leaving[seats]
            back = dead & (seated.arrivals == RETURNING)  # so it was no death, but the end of its own episode
            goes_on[seats] &= ~(back & (status[seats] == _DONE))
            leaving[seats] |= back | (dead & (group[seats] != seated.records.groups))
        closing = deciding.copy()
        closing[finished] = True
        leaving &= closing[:, None]
        if len(lanes := np.flatnonzero(leaving.any(1) & (self._open >= 0))):
            decided = flags[:, :, ACTED].copy()
            flags[lanes, :, GOES_ON] = goes_on[lanes]
            flags[lanes, :, PRESENT] = (timed_out | active)[lanes]
            flags[lanes, :, ACTED] |= timed_out[lanes]
            self._write(lanes)
            flags[:, :, ACTED] = decided
            self._open[lanes] = -1
        status[leaving], group[leaving], self._ages[leaving] = _VACANT, 0, 0
        self._clear(finished)

    def _welcome(self, role: str, seated: Seated) -> None:
        """Seat agents at their first decision. Any reward that it carries follows no action of theirs."""
        seats = seated.lanes, seated.slots
        self._hold(role, seated, policy_inputs(self._specs[role], seated.records))
        self._status[seats] = _ACTIVE
        self._held["flags"][*seats, ACTED] = True

    def _clear(self, lanes: list[int]) -> None:
        self._open[lanes], self._status[lanes], self._ages[lanes] = -1, _VACANT, 0
        self._group[lanes] = self._held["reward"][lanes] = 0

    def _grow(self, lane_count: int) -> None:
        if (extra := lane_count - len(self._open)) <= 0:
            return

        def grown(array: Array, fill: int = 0) -> Array:
            return np.concatenate([array, np.full((extra, *array.shape[1:]), fill, array.dtype)])

        # A slot that was never played still passes through the networks, so its mask must allow something.
        self._held = {name: grown(array, name.endswith(".allowed")) for name, array in self._held.items()}
        self._open = grown(self._open, -1)
        self._status, self._group, self._ages = map(grown, (self._status, self._group, self._ages))


def _part(seated: Seated, rows: Array) -> Seated:
    return Seated(seated.records.take(rows), seated.lanes[rows], seated.slots[rows], seated.arrivals[rows])
