"""Gives each playing agent a slot in an instance of its team, such as one arena's.

Instances and slots are reused, so nothing here grows as ids churn.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unity_rl.experience.team import MOST_SLOTS, Team
from unity_rl.spec import Array, behavior_of
from unity_rl.steps import BrainStep, Records, Step

Member = tuple[str, int]  # role and agent id: a model switch moves an id between behaviours
Place = tuple[str, int]  # role and slot id, which is instance * MOST_SLOTS + the slot within the role
PLAYING, NEW, RETURNING = range(3)


class Assigned(NamedTuple):
    """Records, with each agent's place."""

    records: Records
    instances: Array
    slots: Array  # within the team
    arrivals: Array  # PLAYING, or at an episode's first decision NEW or RETURNING (the same id in the same slot)
    rows: Array | slice = slice(None)  # of these records, among the step's


@dataclass(frozen=True)
class AssignedStep:
    """One step, with its agents in slots. The fields are in the order in which things happened."""

    abandoned: list[int]
    terminals: dict[str, Assigned]
    finished: list[int]  # instances whose members have all ended
    decisions: dict[str, Assigned]
    pays_members: bool  # some member has had a reward of its own, besides its group's

    def with_records_of(self, by_role: Mapping[str, BrainStep]) -> "AssignedStep":
        """Return these slots for a step with the same agents, whose rewards or observations may have changed."""
        terminals = {
            role: assigned._replace(records=by_role[role].terminals.take(assigned.rows))
            for role, assigned in self.terminals.items()
        }
        decisions = {
            role: assigned._replace(records=by_role[role].decisions) for role, assigned in self.decisions.items()
        }
        return replace(self, terminals=terminals, decisions=decisions)


class SlotAssignment:
    """The slots of one team's agents, kept from step to step."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.overflowed = False  # a team had more members than slots, and was spread over several instances
        self._playing: dict[Member, int] = {}  # slot ids, which stay as they are when the team grows
        self._resting: dict[Member, int] = {}  # ended, but the slot has not been given away
        self._owners: dict[Place, Member] = {}
        self._left_at: list[dict[Place, int]] = []  # for each instance
        self._keys: list[Hashable] = []
        self._headcounts: list[int] = []
        self._instances_of: dict[Hashable, list[int]] = {}
        self._empty_instances: dict[int, None] = {}  # longest empty first
        self._clock = 0
        self._pays_members = False
        self._decided_at: dict[int, int] = {}  # by instance

    @property
    def instance_count(self) -> int:
        return len(self._keys)

    def by_role(self, step: Step) -> dict[str, BrainStep]:
        """Return the step's records by role, in the team's order. Brains that share a role are joined."""
        parts: dict[str, list[BrainStep]] = {}
        for brain, part in step.brains.items():
            if role := self.team.role_of.get(behavior_of(brain)):
                parts.setdefault(role, []).append(part)
        return {role: BrainStep.join(parts[role]) for role in self.team.slots if role in parts}

    def place(self, step: Step) -> AssignedStep:
        """Return the step with each agent in a slot. Give it every step once, in order."""
        by_role = self.by_role(step)
        self._clock += 1
        if not (self.team.independent or self._pays_members):
            self._pays_members = any(records.rewards.any() for part in by_role.values() for records in part)
        abandoned = self._abandon(step) if step.restarted or step.dropped else []
        finished: list[int] = []
        ending = {}
        for role, (records, _) in by_role.items():
            # A terminal with no action before it, such as an id's second in a row, says nothing about the policy.
            ended_rows, slot_ids = [], []
            for row, agent in enumerate(records.ids.tolist()):
                if (role, agent) in self._playing:
                    ended_rows.append(row)
                    slot_ids.append(self._leave((role, agent), finished))
            if ended_rows:
                ending[role] = np.array(ended_rows), slot_ids
        decisions = self._place_decisions({role: records for role, (_, records) in by_role.items() if len(records)})
        terminals = {  # only now, as a newcomer may have moved the slots of later roles
            role: self._assigned(role, by_role[role].terminals.take(rows), ids, np.zeros(len(rows), np.int8), rows)
            for role, (rows, ids) in ending.items()
        }
        if self._pays_members:
            for assigned in decisions.values():
                self._decided_at.update(dict.fromkeys(assigned.instances.tolist(), self._clock))
        return AssignedStep(abandoned, terminals, finished, decisions, self._pays_members)

    def rows_by_brain(self, step: Step) -> dict[str, tuple[str, slice]]:
        """Return, for each deciding brain of this team, its role and its rows among that role's decisions."""
        rows = {}
        taken = dict.fromkeys(self.team.slots, 0)
        for brain, (_, decisions) in step.brains.items():
            role = self.team.role_of.get(behavior_of(brain)) if len(decisions) else None
            if role:
                rows[brain] = role, slice(taken[role], taken[role] + len(decisions))
                taken[role] += len(decisions)
        return rows

    def _place_decisions(self, deciding: Mapping[str, Records]) -> dict[str, Assigned]:
        slot_ids, arrivals = {}, {}
        waiting: list[tuple[Member, int]] = []  # those without a slot, and their rows
        for role, records in deciding.items():
            agents = records.ids.tolist()
            slot_ids[role] = [self._playing.get((role, agent), -1) for agent in agents]
            arrivals[role] = np.zeros(len(records), np.int8)
            if -1 in slot_ids[role]:
                waiting += [((role, agents[row]), row) for row, slot_id in enumerate(slot_ids[role]) if slot_id < 0]
        waiting.sort(key=lambda entry: self._seating_order(entry[0]))
        for member, row in waiting:
            role, agent = member
            group = int(deciding[role].groups[row])
            key = self.team.key(agent, group)
            slot_id = self._resting.get(member, -1)
            returning = slot_id >= 0 and self._keys[slot_id // MOST_SLOTS] == key
            slot_ids[role][row] = self._occupy(member, slot_id if returning else self._free_slot(role, key, group))
            arrivals[role][row] = RETURNING if returning else NEW
        return {
            role: self._assigned(role, records, slot_ids[role], arrivals[role]) for role, records in deciding.items()
        }

    def _seating_order(self, member: Member) -> tuple[bool, int]:
        """Sort those who return first, lest a newcomer take their slots; then by id, as records can be shuffled."""
        _, agent = member
        return member not in self._resting, agent

    def _assigned(
        self, role: str, records: Records, slot_ids: list[int], arrivals: Array, rows: Array | slice = slice(None)
    ) -> Assigned:
        instances, slots = np.divmod(np.array(slot_ids), MOST_SLOTS)
        return Assigned(records, instances, slots + self.team.slots[role].start, arrivals, rows)

    def _abandon(self, step: Step) -> list[int]:
        """Empty every instance in which an agent's episode was abandoned, and return those instances."""
        instances = {slot_id // MOST_SLOTS for (_, agent), slot_id in self._playing.items() if step.abandons(agent)}
        for member, slot_id in list(self._playing.items()):
            if slot_id // MOST_SLOTS in instances:
                self._leave(member, [])
        return sorted(instances)

    def _leave(self, member: Member, finished: list[int]) -> int:
        """Return the slot id that the member leaves, and add its instance to `finished` if that is now empty."""
        slot_id = self._resting[member] = self._playing.pop(member)
        instance = slot_id // MOST_SLOTS
        self._left_at[instance][member[0], slot_id] = self._clock
        self._headcounts[instance] -= 1
        if not self._headcounts[instance]:
            finished.append(instance)
            self._empty_instances[instance] = None
            self._left_at[instance].clear()
        return slot_id

    def _occupy(self, member: Member, slot_id: int) -> int:
        role, _ = member
        if member in self._resting:
            self._evict((role, self._resting[member]))
        self._evict((role, slot_id))
        self._owners[role, slot_id] = member
        self._playing[member] = slot_id
        self._headcounts[slot_id // MOST_SLOTS] += 1
        self._empty_instances.pop(slot_id // MOST_SLOTS, None)
        return slot_id

    def _evict(self, place: Place) -> None:
        if owner := self._owners.pop(place, None):
            del self._resting[owner]

    def _places(self, role: str, instance: int) -> list[Place]:
        span = self.team.slots[role]
        return [(role, instance * MOST_SLOTS + slot) for slot in range(span.stop - span.start)]

    def _free_slot(self, role: str, key: Hashable, group: int) -> int:
        """Return a slot id for a newcomer: a free one in its team, a new one, or one in a new instance."""
        for instance in self._instances_of.get(key, []):
            places = self._places(role, instance)
            left_at = self._left_at[instance]
            free = [place for place in places if self._owners.get(place) not in self._playing]
            can_grow = self.team.grows and len(places) < MOST_SLOTS
            if can_grow and group and self._pays_members:
                # A member that has just died keeps its slot for one row, from which its value without it is learnt.
                free = [place for place in free if left_at.get(place, 0) <= self._decided_at.get(instance, 0)]
            if free:
                return min(free, key=lambda place: (left_at.get(place, 0), place in self._owners))[1]
            if can_grow:
                self.team = self.team.with_a_slot_for(role)
                return places[-1][1] + 1
            self.overflowed = True
        return self._open_instance(key) * MOST_SLOTS

    def _open_instance(self, key: Hashable) -> int:
        if self._empty_instances:
            instance = next(iter(self._empty_instances))
            for role in self.team.slots:
                for place in self._places(role, instance):
                    self._evict(place)
            self._instances_of[self._keys[instance]].remove(instance)
            if not self._instances_of[self._keys[instance]]:
                del self._instances_of[self._keys[instance]]
            self._keys[instance] = key
        else:
            instance = self.instance_count
            self._keys.append(key)
            self._headcounts.append(0)
            self._left_at.append({})
        self._instances_of.setdefault(key, []).append(instance)
        return instance
