"""Adds up each agent's return, group reward included."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from unity_rl.steps import Step

RETURN = "Environment/Cumulative Reward"


class Episode(NamedTuple):
    brain: str
    agent: int
    total: float
    length: int
    reward_parts: Mapping[str, float] = {}  # each one's sum, as for the events
    events: Mapping[str, float] = {}


@dataclass(slots=True)
class _RunningEpisode:
    total: float = 0.0
    length: int = 0
    reward_parts: dict[str, float] = field(default_factory=dict)
    events: dict[str, float] = field(default_factory=dict)


class EpisodeTracker:
    def __init__(self) -> None:
        self._running: dict[str, dict[int, _RunningEpisode]] = {}  # by brain and agent

    def update(self, step: Step) -> list[Episode]:
        """Take in the next step, and return the episodes that it ends."""
        if step.restarted or step.dropped:
            for brain, running in self._running.items():
                self._running[brain] = {
                    agent: episode for agent, episode in running.items() if not step.abandons(agent)
                }
        ended = []
        for brain, (terminals, decisions) in step.brains.items():
            running = self._running.setdefault(brain, {})
            for records, done in ((terminals, True), (decisions, False)):
                rows = zip(records.ids.tolist(), records.rewards.tolist(), records.group_rewards.tolist(), strict=True)
                for row, (agent, reward, group_reward) in enumerate(rows):
                    if episode := running.get(agent):
                        episode.total += reward + group_reward
                        episode.length += 1
                        records.reward_parts.add_row_to(row, episode.reward_parts)
                        records.events.add_row_to(row, episode.events)
                        if done:
                            ended.append(self.so_far(brain, agent))
                            del running[agent]
                    elif not done:  # a first decision's reward follows no action
                        running[agent] = _RunningEpisode()
        return ended

    def so_far(self, brain: str, agent: int) -> Episode:
        episode = self._running[brain][agent]
        return Episode(brain, agent, episode.total, episode.length, dict(episode.reward_parts), dict(episode.events))
