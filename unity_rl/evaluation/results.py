"""Tells wins, draws and losses from the ends of episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from unity_rl.spec import Array, Records, Step

WIN, DRAW, LOSS = 1.0, 0.5, 0.0


class Result(NamedTuple):
    brain: str
    agent: int
    points: float
    timed_out: bool


@dataclass(frozen=True)
class Outcomes:
    """Shares of the matches."""

    win: float
    draw: float
    loss: float

    @classmethod
    def of(cls, points: Sequence[float]) -> Self:
        return cls(*(points.count(kind) / len(points) for kind in (WIN, DRAW, LOSS)))

    def __str__(self) -> str:
        return f"wins {self.win:.0%}, draws {self.draw:.0%}, loses {self.loss:.0%}"


def points_of(terminals: Records) -> Array:
    return np.where(terminals.truncated, DRAW, (np.sign(terminals.rewards + terminals.group_rewards) + 1) / 2)


class ResultTracker:
    """As in ML-Agents, the sign of the last reward, the group's included, is the result. A time limit is a draw."""

    def __init__(self) -> None:
        self.playing: dict[int, int] = {}  # each agent's group

    def update(self, step: Step) -> list[Result]:
        if step.restarted or step.dropped:
            self.playing = {agent: group for agent, group in self.playing.items() if not step.abandons(agent)}
        ended = []
        for brain, (terminals, _) in step.brains.items():
            if len(terminals):
                for agent, own, timed_out in zip(
                    terminals.ids.tolist(), points_of(terminals).tolist(), terminals.truncated.tolist(), strict=True
                ):
                    if agent in self.playing:
                        ended.append((self.playing.pop(agent), Result(brain, agent, own, timed_out)))
        # A member that ends while its group plays on has died, and has not seen the end of the match.
        undecided = set(self.playing.values()) - {0} if ended else set()
        for _, decisions in step.brains.values():
            self.playing.update(zip(decisions.ids.tolist(), decisions.groups.tolist(), strict=True))
        return [result for group, result in ended if group not in undecided]
