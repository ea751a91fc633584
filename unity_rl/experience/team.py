"""Who learns together: a team's slots, and the rule that sorts agents into teams."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any, Self

import numpy as np

from unity_rl.errors import BadInputError
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import local_id, player_of

MOST_SLOTS = 256  # for one policy in a team, since attention's cost grows with their square


@dataclass(frozen=True)
class Role:
    """The slots of a team that one policy plays."""

    name: str
    brains: tuple[BrainSpec, ...]  # one for each behaviour that shares the policy
    size: int = 1

    @property
    def spec(self) -> BrainSpec:
        return self.brains[0]


@dataclass(frozen=True)
class Team:
    """The roles whose agents learn together, and the rule that says which agents form one instance of the team."""

    roles: tuple[Role, ...]
    independent: bool = True  # every agent is a team of its own, whatever its group
    arena_of: Mapping[int, int] = field(default_factory=dict)  # by local id, where ungrouped agents are split
    joined_groups: Mapping[int, int] = field(default_factory=dict)  # by local group id
    grows: bool = False  # it gains a slot whenever a member finds none free

    @cached_property
    def size(self) -> int:
        return sum(role.size for role in self.roles)

    @cached_property
    def slots(self) -> dict[str, slice]:
        ends = accumulate(role.size for role in self.roles)
        return {role.name: slice(end - role.size, end) for role, end in zip(self.roles, ends, strict=True)}

    @cached_property
    def role_of(self) -> dict[str, str]:
        """The name of each behaviour's role."""
        return {brain.behavior: role.name for role in self.roles for brain in role.brains}

    def with_a_slot_for(self, name: str) -> "Team":
        """Return this team with one more slot in the named role."""
        roles = tuple(replace(role, size=role.size + 1) if role.name == name else role for role in self.roles)
        return replace(self, roles=roles)

    def widened(self, array: Array, before: "Team", column: str = "") -> Array:
        """Move an array of rows or instances, with slots on its second axis, from `before` to this team's slots."""
        role, _, name = column.rpartition(".")
        if name == "state":
            return array
        spans = list(zip(before.slots.values(), self.slots.values(), strict=True))
        if role:
            spans = [(slice(0, array.shape[1]), slice(0, self.roles[int(role)].size))]
        wider = blank((len(array), spans[-1][1].stop, *array.shape[2:]), array.dtype, name)
        for old, new in spans:
            wider[:, new.start : new.start + old.stop - old.start] = array[:, old]
        return wider

    @property
    def state_size(self) -> int:
        """The size of the environment's own state, which only a team's critic sees."""
        return 0 if self.independent else self.roles[0].spec.state_size

    def key(self, agent: int, group: int) -> Hashable:
        """Return a key that is equal for the agents that belong together."""
        if self.independent:
            return agent
        if group:
            return player_of(agent), "group", self.joined_groups.get(local_id(group), local_id(group))
        if self.arena_of and local_id(agent) not in self.arena_of:
            raise BadInputError(
                f"teams.arenas splits agents by id, but agent {local_id(agent)} appeared after the start. Where agents "
                "come and go, register each arena's agents in a SimpleMultiAgentGroup and remove teams.arenas."
            )
        return player_of(agent), "arena", self.arena_of.get(local_id(agent), 0)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Rebuild a team from `dataclasses.asdict`, after a trip through JSON."""
        roles = tuple(
            Role(role["name"], tuple(map(BrainSpec.from_dict, role["brains"])), role["size"]) for role in data["roles"]
        )
        arena_of = {int(agent): arena for agent, arena in data["arena_of"].items()}
        joined_groups = {int(group): joined for group, joined in data["joined_groups"].items()}
        return cls(roles, data["independent"], arena_of, joined_groups, data["grows"])


def blank(shape: tuple[int, ...], dtype: Any, column: str) -> Array:
    """Return a column's values for slots that were never played.

    Such a slot still passes through the networks, so its mask must allow something.
    """
    return np.ones(shape, dtype) if column.endswith("allowed") else np.zeros(shape, dtype)
