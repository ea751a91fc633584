"""A run's training episodes: those that the exploring policies played from start to end."""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from unity_rl.evaluation.roster import LiveEpisode, Roster
from unity_rl.evaluation.scores import Sample
from unity_rl.experience.episodes import RETURN, Episode
from unity_rl.experience.group_rewards import GroupEpisode
from unity_rl.spec import behavior_of
from unity_rl.steps import Stat, Step
from unity_rl.training.evaluation.contest import Merit

KEPT_EPISODES = 100  # of each brain


class Finished(NamedTuple):
    """The training episodes that one step ends, and the scene's statistics that go with training."""

    episodes: list[Episode]
    groups: list[GroupEpisode]
    stats: Sequence[Stat]

    def scalars(self) -> Iterator[tuple[str, str, float]]:
        """Yield each figure with its behaviour and TensorBoard tag."""
        for episode in self.episodes:
            yield behavior_of(episode.brain), RETURN, episode.total
            yield behavior_of(episode.brain), "Environment/Episode Length", episode.length
        for group in self.groups:
            for behavior in set(map(behavior_of, group.brains)):
                yield behavior, "Environment/Group Cumulative Reward", group.total


class EpisodeHistory:
    """Counts the training episodes, and keeps each brain's latest returns and lengths."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self.count: int = saved.get("count", 0)
        self.recent = {brain: deque(episodes, KEPT_EPISODES) for brain, episodes in saved.get("recent", {}).items()}
        self.in_this_lesson = Finished([], [], ())  # the part of the latest update that began in the current lesson

    def update(self, step: Step, roster: Roster, opponents: Collection[str]) -> Finished:
        """Return what this step finishes. `opponents` are the brains that self-play's snapshots play."""
        # Unity does not say whose a statistic is, so it goes with the episodes that end beside it, if any do.
        stat_owners = (roster.changes.ended or roster.episodes()) if step.stats else []

        def select(is_wanted: Callable[[LiveEpisode], bool]) -> Finished:
            ended = [episode for episode in roster.changes.ended if is_wanted(episode)]
            ended = [episode for episode in ended if episode.seat.brain not in opponents]
            group_ids = {episode.group for episode in ended}
            groups = [group for group in roster.changes.groups_ended if group.group in group_ids]
            stats = step.stats if not stat_owners or any(map(is_wanted, stat_owners)) else ()
            return Finished([episode.so_far() for episode in ended], groups, stats)

        finished = select(lambda episode: episode.is_training)
        self.count += len(finished.episodes)
        for episode in finished.episodes:
            recent = self.recent.setdefault(episode.brain, deque(maxlen=KEPT_EPISODES))
            recent.append((episode.total, episode.length))
        self.in_this_lesson = finished
        if roster.lesson:
            self.in_this_lesson = select(lambda episode: episode.is_training and episode.lesson == roster.lesson)
        return finished

    def merit(self, episodes: int = KEPT_EPISODES) -> Merit | None:
        """Return the merit of that many latest returns of each brain, or None before any episode has ended."""
        returns = [[Sample(total) for total, _ in list(recent)[-episodes:]] for recent in self.recent.values()]
        return Merit.of(returns) if returns else None

    def state(self) -> dict[str, Any]:
        return {"count": self.count, "recent": {brain: list(episodes) for brain, episodes in self.recent.items()}}
