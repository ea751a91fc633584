"""Finds the sides of a scene that oppose each other, and says so."""

import logging
from collections.abc import Collection, Iterable, Mapping

from unity_rl.evaluation.reward_ties import Party, RewardTies
from unity_rl.spec import behavior_of, side_of
from unity_rl.steps import Step
from unity_rl.training.trainer_group import TrainerGroup

log = logging.getLogger(__name__)


def _team_ids(brains: Iterable[str]) -> dict[str, str]:
    """Return the Team Id of each brain that has one. PettingZoo's and a legacy build's have none."""
    return {brain: side_of(brain) for brain in brains if side_of(brain) != brain}


class Rivalry:
    """The sides that learn against each other. Team Ids and self-play show them at once, and rewards in time."""

    def __init__(self, group: TrainerGroup, saved_sides: Mapping[str, str]) -> None:
        self._group = group
        self._ties = RewardTies(by_agent=False)
        self.sides_by_rewards = dict(saved_sides)  # by brain
        self.sides: dict[str, str] = {}  # by brain; empty unless at least two of them learn
        self._known_brains = 0

    def update(self, step: Step) -> None:
        """Take in the next step of the scene."""
        brains = self._group.brains
        if len(brains) != self._known_brains:
            self._known_brains = len(brains)
            self._settle_sides()
        if len(brains) > 1 and not (self.sides or self.sides_by_rewards):
            self._ties.update(step)
            if opposed := [pair for pair, tie in self._ties.ties.items() if tie.is_opposed]:
                self.sides_by_rewards = {brain: self._nearer_of(opposed[0], brain) for brain in brains}
                self._settle_sides()

    def _nearer_of(self, rivals: tuple[Party, Party], brain: str) -> str:
        """Return the brain of the rival whose rewards this brain's follow more closely."""
        if Party(brain) in rivals:
            return brain
        return max(rivals, key=lambda rival: self._ties.between(rival, Party(brain)).correlation).brain

    def _settle_sides(self) -> None:
        brains = self._group.brains
        candidates = (
            (_team_ids(brains), "their Team Ids differ"),
            (self._group.self_play.sides, "they are under self-play"),
            (self.sides_by_rewards, "one side's rewards fall when the other's rise"),
        )
        for sides, reason in candidates:
            sides = {brain: side for brain, side in sides.items() if brain in brains}
            if len({sides[brain] for brain in self._trained(sides)}) > 1:
                is_news = not self.sides
                self.sides = sides
                if is_news and not self._group.self_play.members:  # self-play names the sides itself
                    self._announce(reason)
                return

    def _trained(self, brains: Collection[str]) -> list[str]:
        return sorted(brain for brain in brains if behavior_of(brain) in self._group.trained)

    def _brains_on(self, side: str) -> list[str]:
        return sorted(brain for brain in self.sides if self.sides[brain] == side)

    def _announce(self, reason: str) -> None:
        lineups = [" + ".join(self._brains_on(side)) for side in sorted(set(self.sides.values()))]
        remedy = "--self-play would help"
        if len(set(map(side_of, self.sides))) == 1:
            remedy = "Different Team Ids in Behavior Parameters and --self-play would help"
        log.info(
            f"{' and '.join(lineups)} oppose each other: {reason}. A side's return falls whenever the other improves, "
            f"so each is also scored against fixed opponents. {remedy}: each side then learns against the other's "
            "past policies too, and does not forget how to beat them."
        )

    def is_rival(self, behavior: str) -> bool:
        return behavior in map(behavior_of, self.sides)

    def is_on_one_side(self, behavior: str) -> bool:
        return len({side for brain, side in self.sides.items() if behavior_of(brain) == behavior}) == 1

    def sides_to_score(self) -> list[frozenset[str]]:
        """Return the brains of each side that must play for every trained behaviour to be scored.

        Equal teams play once.
        """
        chosen: list[frozenset[str]] = []
        scored: set[str] = set()
        for side in sorted(set(self.sides.values())):
            brains = self._brains_on(side)
            behaviors = set(map(behavior_of, self._trained(brains)))
            if behaviors - scored:
                chosen.append(frozenset(brains))
                scored |= behaviors
        return chosen
