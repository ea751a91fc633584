"""Udacity's score for Tennis, which that build does not send: the larger return of two agents who end together."""

from dataclasses import replace

from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.spec import Stat, Step, player_of

BETTER_AGENT = "Environment/Better Agent"


class BetterAgent:
    """It watches only a scene whose players each begin with just two agents."""

    def __init__(self, first: Step) -> None:
        players = [player_of(agent) for part in first.brains.values() for agent in part.decisions.ids.tolist()]
        self._tracker = EpisodeTracker() if players and all(players.count(own) == 2 for own in set(players)) else None

    def added_to(self, step: Step) -> Step:
        totals: dict[int, list[float]] = {}
        for episode in self._tracker.update(step) if self._tracker else ():
            totals.setdefault(player_of(episode.agent), []).append(episode.total)
        stats = [Stat(BETTER_AGENT, max(own)) for own in totals.values() if len(own) == 2]
        return replace(step, stats=[*step.stats, *stats]) if stats else step
