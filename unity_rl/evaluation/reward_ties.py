"""Tells from their rewards whether agents gain together, or at each other's cost.

It compares how rewards change from one report to the next, and not the rewards themselves. So a constant cost for each
step shows nothing, and neither do two rewards that happen to drift the same way for a while.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from unity_rl.steps import Step, local_id, player_of

LEAST_COMPARISONS = 200  # with fewer, chance alone gives correlations like the next two
TOGETHER = 0.5
OPPOSED = -0.4  # rivals' rewards are seldom exact opposites, since each side has small costs of its own
LEAST_CHANGES = 10  # one reward makes two: it comes, and it goes
WHOLE_BRAIN = -1


class Party(NamedTuple):
    """One agent of a player, or all the agents of one of its brains."""

    brain: str
    agent: int = WHOLE_BRAIN


@dataclass
class Tie:
    """How the changes of two parties' rewards have gone with each other."""

    comparisons: int = 0
    joint_changes: int = 0
    products: float = 0.0
    first_squares: float = 0.0
    second_squares: float = 0.0

    def add(self, first: float, second: float) -> None:
        self.comparisons += 1
        if first and second:
            self.joint_changes += 1
        self.products += first * second
        self.first_squares += first * first
        self.second_squares += second * second

    @property
    def correlation(self) -> float:
        """From -1 to 1. It is 0 while there is too little to go by."""
        scale = math.sqrt(self.first_squares * self.second_squares)
        return self.products / scale if scale and self.comparisons >= LEAST_COMPARISONS else 0.0

    @property
    def is_together(self) -> bool:
        """Whether both gain together. One rare reward that both get at the same moment is enough."""
        return self.correlation >= TOGETHER

    @property
    def is_opposed(self) -> bool:
        """Whether one gains as the other loses. That takes several rewards: two in a row can look like it."""
        return self.correlation <= OPPOSED and self.joint_changes >= LEAST_CHANGES


class RewardTies:
    """The tie between each two parties that share a player. Give `update` every step, in order."""

    def __init__(self, by_agent: bool) -> None:
        """Compare single agents, or else whole brains."""
        self.ties: dict[tuple[Party, Party], Tie] = defaultdict(Tie)  # the parties of a key are in order
        self._by_agent = by_agent
        self._changes: Counter[Party] = Counter()  # how often each party's reward has changed
        self._latest: dict[int, dict[Party, float]] = defaultdict(dict)  # this and the next are by player
        self._latest_opening: dict[int, dict[Party, float]] = defaultdict(dict)  # the first reward after an ending
        self._after_an_ending: set[int] = set()  # players

    def between(self, first: Party, second: Party) -> Tie:
        return self.ties.get((min(first, second), max(first, second)), Tie())

    @property
    def is_informed(self) -> bool:
        """Whether enough has been seen: all gain together, or every party's reward has changed often."""
        ties = self.ties.values()
        if not ties or max(tie.comparisons for tie in ties) < LEAST_COMPARISONS:
            return False
        parties = {party for pair in self.ties for party in pair}
        return all(tie.is_together for tie in ties) or min(self._changes[party] for party in parties) >= LEAST_CHANGES

    def update(self, step: Step) -> None:
        for player, rewards in self._rewards_by_player(step).items():
            if player not in step.restarted:  # a first decision's reward follows no action
                self._compare(player, rewards)
        self._after_an_ending.update(step.restarted)
        for terminals, _ in step.brains.values():
            self._after_an_ending.update(map(player_of, terminals.ids.tolist()))

    def _rewards_by_player(self, step: Step) -> dict[int, dict[Party, float]]:
        """Return the mean reward of each party that reports in this step."""
        reports: dict[int, dict[Party, list[float]]] = defaultdict(lambda: defaultdict(list))
        for brain, (terminals, decisions) in step.brains.items():
            reward_of: dict[int, float] = {}
            for records in (decisions, terminals):  # where an agent ends and begins again, its ending counts
                rewards = records.rewards + records.group_rewards
                reward_of.update(zip(records.ids.tolist(), rewards.tolist(), strict=True))
            for agent, reward in reward_of.items():
                party = Party(brain, local_id(agent) if self._by_agent else WHOLE_BRAIN)
                reports[player_of(agent)][party].append(reward)
        return {
            player: {party: fmean(rewards) for party, rewards in by_party.items()}
            for player, by_party in reports.items()
        }

    def _compare(self, player: int, rewards: Mapping[Party, float]) -> None:
        # A new episode moves every reward at once, so its first is compared with an earlier episode's first.
        is_opening = player in self._after_an_ending
        self._after_an_ending.discard(player)
        earlier = self._latest_opening[player] if is_opening else self._latest[player]
        changes = {party: _change(earlier[party], rewards[party]) for party in sorted(rewards) if party in earlier}
        earlier.update(rewards)
        self._latest[player].update(rewards)
        self._changes.update(party for party, change in changes.items() if change)
        for first, second in combinations(changes, 2):
            self.ties[first, second].add(changes[first], changes[second])

    def partners(self) -> list[list[str]]:
        """Return the brains of each set of agents that all gain together. A brain that is split is in none."""
        parties = sorted({party for pair in self.ties for party in pair})
        teams: list[list[str]] = []
        for brain in dict.fromkeys(party.brain for party in parties):
            for team in teams:
                if self._gain_together(party for party in parties if party.brain in (*team, brain)):
                    team.append(brain)
                    break
            else:
                teams.append([brain])
        members = [[party for party in parties if party.brain in team] for team in teams]
        return [team for team, agents in zip(teams, members, strict=True) if agents[1:] and self._gain_together(agents)]

    def _gain_together(self, parties: Iterable[Party]) -> bool:
        return all(self.between(first, second).is_together for first, second in combinations(parties, 2))


def _change(earlier: float, later: float) -> float:
    """Return the difference, unless it is only the rounding of a 32-bit sum."""
    return 0.0 if math.isclose(earlier, later, rel_tol=1e-5) else later - earlier
