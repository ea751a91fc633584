"""Adds up each agent's return, group reward included."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from unity_rl.experience.group_rewards import GroupEpisode, GroupRewards
from unity_rl.spec import Step, behavior_of

RETURN = "Environment/Cumulative Reward"


class Episode(NamedTuple):
    brain: str
    agent: int
    total: float
    length: int


class EpisodeTracker:
    def __init__(self) -> None:
        self._running: dict[str, dict[int, list[float]]] = {}  # return and decisions

    def update(self, step: Step) -> list[Episode]:
        """The episodes that this step ends."""
        if step.restarted or step.dropped:
            for brain, agents in self._running.items():
                self._running[brain] = {agent: sums for agent, sums in agents.items() if not step.abandons(agent)}
        ended = []
        for brain, parts in step.brains.items():
            running = self._running.setdefault(brain, {})
            for records, done in zip(parts, (True, False), strict=True):
                rows = zip(records.ids.tolist(), records.rewards.tolist(), records.group_rewards.tolist(), strict=True)
                for agent, reward, group_reward in rows:
                    if sums := running.get(agent):
                        sums[0] += reward + group_reward
                        sums[1] += 1
                        if done:
                            ended.append(self.so_far(brain, agent))
                            del running[agent]
                    elif not done:  # a first decision's reward follows no action
                        running[agent] = [0.0, 0]
        return ended

    def so_far(self, brain: str, agent: int) -> Episode:
        total, length = self._running[brain][agent]
        return Episode(brain, agent, total, int(length))


class Finished(NamedTuple):
    """The episodes that one step ends."""

    episodes: list[Episode]
    groups: list[GroupEpisode]

    def scalars(self) -> Iterator[tuple[str, str, float]]:
        """Each with its behaviour and TensorBoard tag."""
        for episode in self.episodes:
            yield behavior_of(episode.brain), RETURN, episode.total
            yield behavior_of(episode.brain), "Environment/Episode Length", episode.length
        for brains, total in self.groups:
            for behavior in set(map(behavior_of, brains)):
                yield behavior, "Environment/Group Cumulative Reward", total


class EpisodeHistory:
    """A run's training episodes: how many there were, and each brain's latest returns and lengths."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self.count: int = saved.get("count", 0)
        self.recent = {brain: deque(own, maxlen=100) for brain, own in saved.get("recent", {}).items()}
        self._tracker, self._group_rewards = EpisodeTracker(), GroupRewards()

    def update(self, step: Step) -> Finished:
        episodes = self._tracker.update(step)
        self.count += len(episodes)
        for episode in episodes:
            self.recent.setdefault(episode.brain, deque(maxlen=100)).append((episode.total, episode.length))
        return Finished(episodes, self._group_rewards.update(step).ended)

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "recent": {brain: list(own) for brain, own in self.recent.items()}}
