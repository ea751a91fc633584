"""Gives each playing agent a seat: a lane (one team in play) and a slot in it.

Lanes and seats are reused, so nothing here grows as ids churn.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unity_rl.experience.group_rewards import GroupRewards
from unity_rl.experience.team import Team
from unity_rl.spec import Array, BrainStep, Records, Step, behavior_of

Member = tuple[str, int]  # role and agent id: a model switch moves an id between behaviours
PLAYING, NEW, RETURNING = range(3)


class Seated(NamedTuple):
    """Records, with where each agent sits."""

    records: Records
    lanes: Array
    slots: Array  # within the team
    arrivals: Array  # PLAYING, or at an episode's first decision NEW or RETURNING (the same id in the same seat)


@dataclass(frozen=True)
class Moves:
    """One step as seats. The fields are in the order in which things happened."""

    abandoned: list[int]
    terminals: dict[str, Seated]
    finished: list[int]  # lanes whose members have all ended
    decisions: dict[str, Seated]
    group_rewards: dict[int, float]  # by group, since the step before; lone agents have only their own reports


class Seating:
    def __init__(self, team: Team) -> None:
        self.team = team
        self.overflowed = False  # a team had more members than slots, and was spread over several lanes
        self._playing: dict[Member, int] = {}  # a seat is lane * team.size + slot
        self._resting: dict[Member, int] = {}  # ended, but the seat has not been given away
        self._owners: list[Member | None] = []
        self._left_at: list[int] = []
        self._keys: list[Hashable] = []
        self._headcounts: list[int] = []
        self._lanes_of: dict[Hashable, list[int]] = {}
        self._empty_lanes: dict[int, None] = {}  # longest empty first
        self._clock = 0
        self._group_rewards = GroupRewards()

    @property
    def lane_count(self) -> int:
        return len(self._keys)

    def place(self, step: Step) -> Moves:
        """Seat this team's agents in the step. Brains that share a role are joined, in the step's order."""
        parts: dict[str, list[BrainStep]] = {}
        for brain, part in step.brains.items():
            if role := self.team.role_of.get(behavior_of(brain)):
                parts.setdefault(role, []).append(part)
        by_role = {role: BrainStep.join(own) for role, own in parts.items()}
        self._clock += 1
        abandoned = self._abandon(step) if step.restarted or step.dropped else []
        finished: list[int] = []
        terminals = {}
        for role, (records, _) in by_role.items():
            # A terminal with no action before it, such as an id's second in a row, says nothing about the policy.
            members = enumerate((role, agent) for agent in records.ids.tolist())
            if seats := {row: self._leave(member, finished) for row, member in members if member in self._playing}:
                known = records.take(np.array(list(seats)))
                terminals[role] = self._seated(known, list(seats.values()), np.zeros(len(seats), np.int8))
        deciding = {role: records for role, (_, records) in by_role.items() if len(records)}
        own = step.only(lambda brain: behavior_of(brain) in self.team.role_of)
        earned = {} if self.team.independent else self._group_rewards.update(own).rewards
        return Moves(abandoned, terminals, finished, self._place_decisions(deciding), earned)

    def rows_by_brain(self, step: Step) -> dict[str, tuple[str, slice]]:
        """For each deciding brain of this team: its role, and its rows among that role's decisions."""
        rows, taken = {}, dict.fromkeys(self.team.slots, 0)
        for brain, (_, decisions) in step.brains.items():
            if len(decisions) and (role := self.team.role_of.get(behavior_of(brain))):
                rows[brain] = role, slice(taken[role], taken[role] + len(decisions))
                taken[role] += len(decisions)
        return rows

    def _place_decisions(self, deciding: Mapping[str, Records]) -> dict[str, Seated]:
        seats = {role: [self._playing.get((role, a), -1) for a in r.ids.tolist()] for role, r in deciding.items()}
        arrivals = {role: np.zeros(len(records), np.int8) for role, records in deciding.items()}
        waiting = [(role, row) for role, own in seats.items() if -1 in own for row, seat in enumerate(own) if seat < 0]
        queue = [((role, int(deciding[role].ids[row])), row) for role, row in waiting]
        # Those who return come first, so that no newcomer takes their seats; then by id, as records can be shuffled.
        for member, row in sorted(queue, key=lambda entry: (entry[0] not in self._resting, entry[0][1])):
            role, agent = member
            key = self.team.key(agent, int(deciding[role].groups[row]))
            seat = self._resting.get(member, -1)
            returning = seat >= 0 and self._keys[seat // self.team.size] == key
            seats[role][row] = self._sit(member, seat if returning else self._free_seat(role, key))
            arrivals[role][row] = RETURNING if returning else NEW
        return {role: self._seated(records, seats[role], arrivals[role]) for role, records in deciding.items()}

    def _seated(self, records: Records, seats: list[int], arrivals: Array) -> Seated:
        return Seated(records, *np.divmod(np.array(seats), self.team.size), arrivals)

    def _abandon(self, step: Step) -> list[int]:
        lanes = {seat // self.team.size for (_, agent), seat in self._playing.items() if step.abandons(agent)}
        for member, seat in list(self._playing.items()):
            if seat // self.team.size in lanes:
                self._leave(member, [])
        return sorted(lanes)

    def _leave(self, member: Member, finished: list[int]) -> int:
        seat = self._resting[member] = self._playing.pop(member)
        lane, size = seat // self.team.size, self.team.size
        self._left_at[seat] = self._clock
        self._headcounts[lane] -= 1
        if not self._headcounts[lane]:
            finished.append(lane)
            self._empty_lanes[lane] = None
            self._left_at[lane * size : (lane + 1) * size] = [0] * size
        return seat

    def _sit(self, member: Member, seat: int) -> int:
        if (earlier := self._resting.get(member)) is not None:
            self._evict(earlier)
        self._evict(seat)
        self._owners[seat], self._playing[member] = member, seat
        self._headcounts[seat // self.team.size] += 1
        self._empty_lanes.pop(seat // self.team.size, None)
        return seat

    def _evict(self, seat: int) -> None:
        if owner := self._owners[seat]:
            del self._resting[owner]
        self._owners[seat] = None

    def _free_seat(self, role: str, key: Hashable) -> int:
        slots = range(self.team.size)[self.team.slots[role]]
        for lane in self._lanes_of.get(key, []):
            seats = [lane * self.team.size + slot for slot in slots]
            if free := [seat for seat in seats if self._owners[seat] not in self._playing]:
                return min(free, key=lambda seat: (self._left_at[seat], self._owners[seat] is not None))
            self.overflowed = True
        return self._open_lane(key) * self.team.size + slots[0]

    def _open_lane(self, key: Hashable) -> int:
        size = self.team.size
        if self._empty_lanes:
            lane = next(iter(self._empty_lanes))
            for seat in range(lane * size, (lane + 1) * size):
                self._evict(seat)
            self._lanes_of[self._keys[lane]].remove(lane)
            if not self._lanes_of[self._keys[lane]]:
                del self._lanes_of[self._keys[lane]]
            self._keys[lane] = key
        else:
            lane = self.lane_count
            self._keys.append(key)
            self._headcounts.append(0)
            self._owners += [None] * size
            self._left_at += [0] * size
        self._lanes_of.setdefault(key, []).append(lane)
        return lane
