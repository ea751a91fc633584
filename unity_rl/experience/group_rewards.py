"""Works out what each group has earned, from what its members report.

Unity adds a group's reward to a counter in each member, which that member reports and clears at its own pace. So a
member's reports add up to the group's total, from the moment at which it joined. Members that decide in one message do
so at one moment, which lines their sums up. For example:

    message   A reports    B reports         total
    1         0                              0
    2         2            first decision    2       B is lined up with A
    3         1, and dies                    3
    4                      5                 7       B's 5 holds the 1 that A saw
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from unity_rl.steps import Step


class GroupEpisode(NamedTuple):
    group: int
    brains: set[str]
    total: float


class Earnings(NamedTuple):
    """What one step shows."""

    rewards: dict[int, float]  # by group: since the step before
    ended: list[GroupEpisode]


@dataclass
class _Member:
    total: float  # the group's, at this member's latest report
    lined_up: bool  # otherwise that total is an estimate
    version: int  # the group's at that report


@dataclass
class _Group:
    total: float = 0.0
    version: int = 0  # counts the reports that have set the total
    members: dict[int, _Member] = field(default_factory=dict)
    brains: set[str] = field(default_factory=set)

    def add_report(self, member: _Member, reward: float) -> None:
        """Add a member's report to the total that it has seen."""
        if not member.lined_up and member.version != self.version:
            # Its previous report came at some moment before the total was last set. Records carry no time, so take
            # the moment that counts nothing twice.
            low, high = sorted((member.total, self.total))
            member.total = min(max(self.total - reward, low), high)
        member.total += reward
        member.version = self.version

    def follow(self, member: _Member) -> None:
        """Take this member's total as the group's."""
        self.total = member.total
        self.version += 1

    def end(self, reports: list[tuple[str, int, float]]) -> None:
        """Take in the last reports of members that end, each a brain, an agent and a reward.

        Members end at different moments of one message: one that is disabled misses what is paid just after.
        """
        latest: dict[tuple[bool, str], _Member] = {}  # a brain's records are in order of time
        for brain, agent, reward in reports:
            if member := self.members.pop(agent, None):
                self.add_report(member, reward)
                if not math.isclose(member.total, self.total, rel_tol=1e-7):
                    latest[member.lined_up, brain] = member
        if not latest:
            return
        ranked = sorted(latest.values(), key=lambda member: (member.lined_up, abs(member.total - self.total)))
        best_informed = ranked[-1]
        if best_informed.lined_up or not any(member.lined_up for member in self.members.values()):
            self.follow(best_informed)

    def decide(self, reports: list[tuple[str, int, float]]) -> None:
        """Take in the reports of members that decide in one message, which lines them up with each other."""
        known = [(self.members[agent], reward) for _, agent, reward in reports if agent in self.members]
        for member, reward in known:
            self.add_report(member, reward)
        reference = next((member for member, _ in known if member.lined_up), None)
        if known and not reference and not any(member.lined_up for member in self.members.values()):
            reference = known[0][0]
        if reference:
            self.follow(reference)
        lined_up = bool(reference) or not self.members
        for brain, agent, reward in reports:
            self.brains.add(brain)
            if lined_up or agent not in self.members:
                self.members[agent] = _Member(self.total + (0 if lined_up else reward), lined_up, self.version)


class GroupRewards:
    """Each group's rewards. Give `update` every step, in order. A group's episode ends when all its members have."""

    def __init__(self) -> None:
        self._groups: dict[int, _Group] = {}
        self._group_of: dict[int, int] = {}  # by playing agent

    def update(self, step: Step) -> Earnings:
        if step.restarted or step.dropped:
            for agent in list(filter(step.abandons, self._group_of)):
                self._forget(agent)
        ending, deciding = defaultdict(list), defaultdict(list)
        for brain, (terminals, _) in step.brains.items():
            for agent, reward in zip(terminals.ids.tolist(), terminals.group_rewards.tolist(), strict=True):
                if group_id := self._group_of.pop(agent, 0):
                    ending[group_id].append((brain, agent, reward))
        for brain, (_, decisions) in step.brains.items():
            if self._group_of or decisions.groups.any():
                columns = decisions.ids.tolist(), decisions.groups.tolist(), decisions.group_rewards.tolist()
                for agent, group_id, reward in zip(*columns, strict=True):
                    if self._group_of.get(agent, group_id) != group_id:  # it has changed groups in mid-episode
                        ending[self._group_of.pop(agent)].append((brain, agent, reward))
                    if group_id:
                        self._group_of[agent] = group_id
                        deciding[group_id].append((brain, agent, reward))
        earnings = Earnings({}, [])
        for group_id in ending | deciding:
            group = self._groups.setdefault(group_id, _Group())
            before = group.total
            group.end(ending[group_id])
            if ending[group_id] and not group.members:
                earnings.ended.append(GroupEpisode(group_id, group.brains, group.total))
                del self._groups[group_id]
            if deciding[group_id]:
                self._groups.setdefault(group_id, _Group()).decide(deciding[group_id])
            if group.total != before:
                earnings.rewards[group_id] = group.total - before
        return earnings

    def _forget(self, agent: int) -> None:
        group_id = self._group_of.pop(agent)
        del self._groups[group_id].members[agent]
        if not self._groups[group_id].members:
            del self._groups[group_id]
