"""The one loop that plays a policy, for scores, matches, GIFs, demonstrations and surveys."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from unity_rl.adapters.base import Env
from unity_rl.experience.episodes import Episode, EpisodeTracker
from unity_rl.steps import Actions, Step

Act = Callable[[Step], Mapping[str, Actions]]


@dataclass
class Exchange:
    """One step of the scene, and the policy's actions for it, which are chosen when first asked for."""

    step: Step
    ended: list[Episode]  # by this step
    episodes: EpisodeTracker  # those that are running
    _act: Act

    @cached_property
    def actions(self) -> Mapping[str, Actions]:
        return self._act(self.step)


def play(env: Env, act: Act, first: Step | None = None) -> Iterator[Exchange]:
    """Yield each exchange as the policy plays, from a reset or from the step `first`.

    The exchange at which the caller stops is left unanswered.
    """
    step = first or env.reset()
    episodes = EpisodeTracker()
    while True:
        exchange = Exchange(step, episodes.update(step), episodes, act)
        yield exchange
        step = env.step(exchange.actions)
