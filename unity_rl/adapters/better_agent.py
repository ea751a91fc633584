"""Udacity's score for Tennis, which that build does not send: the larger return of two agents who end together."""

from collections import Counter
from dataclasses import replace

from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.steps import Stat, Step, player_of

BETTER_AGENT = "Environment/Better Agent"


class BetterAgent:
    """Adds that score to steps as a statistic, but only in a scene whose players each begin with just two agents."""

    def __init__(self, first: Step) -> None:
        agents_by_player = Counter(
            player_of(agent) for brain_step in first.brains.values() for agent in brain_step.decisions.ids.tolist()
        )
        self._tracker = EpisodeTracker() if set(agents_by_player.values()) == {2} else None

    def added_to(self, step: Step) -> Step:
        """Return the step with a score for each player whose two agents both end in it."""
        if self._tracker is None:
            return step
        returns_by_player: dict[int, list[float]] = {}
        for episode in self._tracker.update(step):
            returns_by_player.setdefault(player_of(episode.agent), []).append(episode.total)
        stats = [Stat(BETTER_AGENT, max(returns)) for returns in returns_by_player.values() if len(returns) == 2]
        return replace(step, stats=[*step.stats, *stats]) if stats else step
