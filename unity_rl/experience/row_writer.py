"""Turns a team's steps into rows of its buffer.

An instance of a team gets a row whenever one of its members decides; the others hold their latest observation and
action. A trajectory ends with any episode in it, a group's or one member's own, or when a dead member's slot goes to
a newcomer whose rewards it does not share: then the rest go on in a new one.
"""

from collections.abc import Callable, Mapping

import numpy as np

from unity_rl.experience.buffer import ACTED, GOES_ON, LEDGER, PRESENT, VALUED, TrajectoryBuffer, lengthened
from unity_rl.experience.ledger import Ledger
from unity_rl.experience.slots import PLAYING, RETURNING, Assigned, AssignedStep
from unity_rl.experience.team import Team, blank
from unity_rl.spec import Array
from unity_rl.steps import Actions, policy_inputs, privileged_inputs

_VACANT, _ACTIVE, _DONE, _TRUNCATED = range(4)


class RowWriter:
    """Holds each instance's next row while its members report, and appends it to the buffer when one decides."""

    def __init__(
        self, team: Team, buffer: TrajectoryBuffer, pools_rewards: bool = False, ledger: Ledger | None = None
    ) -> None:
        """Start with no instances. With `pools_rewards`, what one member of a group earns is paid to all of them."""
        self._team = team
        self._buffer = buffer
        self._pools_rewards = pools_rewards
        self._ledger = ledger or Ledger(buffer)
        self._prefixes = {role.name: f"{index}." for index, role in enumerate(team.roles)}
        self._specs = {role.name: role.spec for role in team.roles}
        self._held = {name: column[:0].copy() for name, column in buffer.columns.items()}  # each instance's next row
        self._carried = {  # a note `next_x` is what `x` will be when the member next reports, if only to end
            role: [(name, name.replace(".next_", ".")) for name in self._held if name.startswith(f"{prefix}next_")]
            for role, prefix in self._prefixes.items()
        }
        self._open = np.zeros(0, np.int64)  # the serial of each instance's latest row, or -1
        self._status = np.zeros((0, team.size), np.int64)  # this and the next two are by instance and slot
        self._group = np.zeros_like(self._status)
        self._ages = np.zeros_like(self._status)  # the rows of each episode so far
        self.longest_episode = 0  # in rows

    def write(
        self,
        step: AssignedStep,
        actions: Mapping[str, Actions],
        group_rewards: Mapping[int, float],
        instance_count: int,
    ) -> None:
        """Write the rows that one step and its actions complete.

        `group_rewards` is what each group has earned since the step before. Lone agents have their own reports.
        """
        self._grow(instance_count)
        flags = self._held["flags"]
        flags[:, :, ACTED] = False
        if step.abandoned:
            self._clear(step.abandoned)
        for role, assigned in step.terminals.items():
            self._take_in(role, assigned)
            self._status[assigned.instances, assigned.slots] = np.where(assigned.records.truncated, _TRUNCATED, _DONE)
        arriving = {}
        for role, assigned in step.decisions.items():
            if assigned.arrivals.any():
                arriving[role] = _take_rows(assigned, assigned.arrivals != PLAYING)
                assigned = _take_rows(assigned, assigned.arrivals == PLAYING)
            self._take_in(role, assigned)
            flags[assigned.instances, assigned.slots, ACTED] = True
        if group_rewards:  # the dead are paid too
            self._held["reward"] += [
                [group_rewards.get(group, 0) for group in instance] for instance in self._group.tolist()
            ]
        deciding = np.zeros(len(self._open), bool)
        for assigned in step.decisions.values():
            deciding[assigned.instances] = True
        if (self._status >= _DONE).any():
            self._end_trajectories(step, deciding, arriving)
        for role, assigned in arriving.items():
            self._add_arrivals(role, assigned)
        for role, assigned in step.decisions.items():
            if not self._team.independent:  # a member can join or leave a group in mid-episode
                self._group[assigned.instances, assigned.slots] = assigned.records.groups
            chosen = actions[role]
            self._hold(role, assigned, {"continuous": chosen.continuous, "discrete": chosen.discrete, **chosen.notes})
        instances = np.flatnonzero(deciding)
        if len(instances):
            flags[instances, :, PRESENT] = self._status[instances] == _ACTIVE
            flags[:, :, VALUED] = flags[:, :, PRESENT] | (self._group != 0)
            flags[:, :, GOES_ON] = True
            self._ages[instances] += flags[instances, :, VALUED]
            self.longest_episode = max(self.longest_episode, int(self._ages.max()))
            self._append(instances)

    def renumber(self, new_serials: Callable[[Array], Array]) -> None:
        """Update the serial of each instance's latest row, after the buffer was resized."""
        self._open = new_serials(self._open)

    def widen(self, team: Team) -> None:
        """Move what it holds to the new slots, after the team has gained some."""
        before = self._team
        self._team = team
        self._held = {name: team.widened(array, before, name) for name, array in self._held.items()}
        self._status, self._group, self._ages = (
            team.widened(array, before) for array in (self._status, self._group, self._ages)
        )

    def _append(self, instances: Array) -> None:
        self._fit_ledger()
        self._open[instances] = self._buffer.append(instances, self._held, self._open[instances])
        self._forget_earnings(instances)

    def _fit_ledger(self) -> None:
        """Make room for the entries that the buffer's ledger has gained."""
        if self._held[LEDGER].shape[-1] < (size := self._buffer.columns[LEDGER].shape[-1]):
            self._held[LEDGER] = lengthened(self._held[LEDGER], size)

    def _forget_earnings(self, instances: Array | list[int]) -> None:
        self._held["reward"][instances] = 0
        if self._held[LEDGER].size:
            self._held[LEDGER][instances] = 0

    def _hold(self, role: str, assigned: Assigned, values: Mapping[str, Array]) -> None:
        slots = assigned.slots - self._team.slots[role].start
        for name, value in values.items():
            if value.size:
                held = self._held[self._prefixes[role] + name]
                held[assigned.instances, slots] = np.rint(value.clip(0, 1) * 255) if held.dtype == np.uint8 else value

    def _hold_observations(self, role: str, assigned: Assigned) -> None:
        self._hold(role, assigned, policy_inputs(self._specs[role], assigned.records))
        if self._prefixes[role] + "privileged" in self._held:
            self._hold(role, assigned, privileged_inputs(self._specs[role], assigned.records))
        if "state" in self._held and assigned.records.state is not None:
            self._held["state"][assigned.instances] = assigned.records.state

    def _take_in(self, role: str, assigned: Assigned) -> None:
        """Take in the records of members that have acted before."""
        records = assigned.records
        at = assigned.instances, assigned.slots
        self._hold_observations(role, assigned)
        for source, target in self._carried[role]:
            within_role = assigned.instances, assigned.slots - self._team.slots[role].start
            self._held[target][within_role] = self._held[source][within_role]
        # A group's members are paid its reward in `write`, so only a lone agent's report of one counts here.
        self._held["reward"][at] += records.rewards + records.group_rewards * (self._group[at] == 0)
        entries = self._ledger.entries_of(records) if records.reward_parts or records.events else None
        if entries is not None:
            self._fit_ledger()
            self._held[LEDGER][at] += entries
        if self._pools_rewards:
            mates = (self._group[assigned.instances] == self._group[at][:, None]) & (self._group[at] != 0)[:, None]
            mates[np.arange(len(records)), assigned.slots] = False
            np.add.at(self._held["reward"], assigned.instances, records.rewards[:, None] * mates)
            if entries is not None:
                np.add.at(self._held[LEDGER], assigned.instances, entries[:, None] * mates[..., None])

    def _end_trajectories(self, step: AssignedStep, deciding: Array, arriving: Mapping[str, Assigned]) -> None:
        """Write a last row where a member leaves. For a group of A and B, by what this step shows:

        A ends, B plays on                     A has died: it keeps its slot, and earns what the group does
        A ends, and B has ended                both leave, and their future counts only after a time limit
        A ends, and is back under the same id  A's own episode is over, and B goes on in a new trajectory
        A has died, and C takes its slot       if members have rewards of their own, A leaves, so as not to earn C's
        """
        status = self._status
        group = self._group
        flags = self._held["flags"]
        ended = status >= _DONE
        active = status == _ACTIVE
        timed_out = (status == _TRUNCATED) & flags[:, :, PRESENT]
        mates = ((group[:, :, None] == group[:, None]) & (group[:, None] != 0)) | np.eye(self._team.size, dtype=bool)
        leaving = ended & ~(mates & active[:, None]).any(2)
        goes_on = ~leaving | (mates & timed_out[:, None]).any(2)
        for assigned in arriving.values():
            at = assigned.instances, assigned.slots
            dead = ended[at] & ~leaving[at]
            back = dead & (assigned.arrivals == RETURNING)
            goes_on[at] &= ~(back & (status[at] == _DONE))
            # A critic can stand in for the rest of a dead member's return only once it has seen that member dead.
            can_bootstrap = ~flags[*at, PRESENT] | timed_out[at]
            earns_apart = (group[at] != assigned.records.groups) | (step.pays_members & can_bootstrap)
            leaving[at] |= back | (dead & earns_apart)
        closing = deciding.copy()
        closing[step.finished] = True
        leaving &= closing[:, None]
        instances = np.flatnonzero(leaving.any(1) & (self._open >= 0))
        if len(instances):
            decided = flags[:, :, ACTED].copy()
            flags[instances, :, GOES_ON] = goes_on[instances]
            flags[instances, :, PRESENT] = (timed_out | active)[instances]
            flags[instances, :, ACTED] |= timed_out[instances]
            self._append(instances)
            flags[:, :, ACTED] = decided
            self._open[instances] = -1
        status[leaving] = _VACANT
        group[leaving] = 0
        self._ages[leaving] = 0
        self._clear(step.finished)

    def _add_arrivals(self, role: str, assigned: Assigned) -> None:
        """Take in agents at their first decision. Any reward that it carries follows no action of theirs."""
        at = assigned.instances, assigned.slots
        self._hold_observations(role, assigned)
        self._status[at] = _ACTIVE
        self._held["flags"][*at, ACTED] = True

    def _clear(self, instances: list[int]) -> None:
        self._open[instances] = -1
        self._status[instances] = _VACANT
        self._ages[instances] = 0
        self._group[instances] = 0
        self._forget_earnings(instances)

    def _grow(self, instance_count: int) -> None:
        extra = instance_count - len(self._open)
        if extra <= 0:
            return

        def grown(array: Array, column: str = "") -> Array:
            return np.concatenate([array, blank((extra, *array.shape[1:]), array.dtype, column)])

        self._held = {name: grown(array, name) for name, array in self._held.items()}
        self._open = np.concatenate([self._open, np.full(extra, -1)])
        self._status, self._group, self._ages = map(grown, (self._status, self._group, self._ages))


def _take_rows(assigned: Assigned, rows: Array) -> Assigned:
    return Assigned(
        assigned.records.take(rows), assigned.instances[rows], assigned.slots[rows], assigned.arrivals[rows]
    )
