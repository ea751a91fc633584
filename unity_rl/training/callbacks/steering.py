"""Turns the style dials during training, and reports on reward weights and limits."""

import logging
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from unity_rl.errors import suggest
from unity_rl.evaluation.scores import Evaluation
from unity_rl.runs.migrations import Json
from unity_rl.spec import BrainSpec, behavior_of
from unity_rl.steps import INFO_EVENT, Step
from unity_rl.training.episode_history import Finished
from unity_rl.training.runner import Callback, Runner, Scalars

log = logging.getLogger(__name__)
# Dealt out in a random order, so that the few episodes of one evaluation span the dial. Its ends come twice, since a
# network fits the edge of its data worst.
DIAL_DECK = (0.0, 0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.0)
DIAL_SPREAD = 0.1  # to either side of each inner value
NAMES_DUE = 5000  # steps after which a name that has not appeared is taken for a slip


class Steering(Callback):
    """Does for `agent.reward_weights` and `agent.limits` all that needs the scene or an evaluation."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._rng = np.random.default_rng(self.group.config.run.seed + self.steps)
        self._decks: dict[tuple[str, str], list[float]] = defaultdict(list)  # by brain and style
        self._info_keys: set[str] = set()
        self._has_checked_names = False
        self._breaks_a_limit_in_reach = False

    def on_start(self) -> None:
        self.runner.env.set_styles(self._draw_styles)

    def _draw_styles(self, spec: BrainSpec, agent: int) -> dict[str, float]:
        """Return a value for each of the brain's dials that a reward weight follows."""
        drawn = {}
        for trainer in self.group.trainers:
            for style in trainer.steering.styles_of(spec.behavior):
                deck = self._decks[spec.name, style]
                if not deck:
                    deck += self._rng.permutation(DIAL_DECK).tolist()
                value = deck.pop()
                drawn[style] = value + self._rng.uniform(-DIAL_SPREAD, DIAL_SPREAD) * (0 < value < 1)
        return drawn

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        for episode in finished.episodes:
            self._info_keys.update(name for name in episode.events if name.startswith(INFO_EVENT))
        for trainer in self.group.trainers if finished.episodes else ():
            for behavior, role in trainer.team.role_of.items():
                for limit, price in trainer.steering.prices(role).items():
                    scalars.setdefault(behavior, {})[f"Limits/Price of {limit}"] = price
        if not self._has_checked_names and self.steps >= NAMES_DUE:
            self._has_checked_names = True
            self._warn_of_unknown_names()

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        self._breaks_a_limit_in_reach = False
        for brain, score in evaluation.judged.items():
            for trainer in self.group.trainers:
                if role := trainer.team.role_of.get(behavior_of(brain)):
                    for limit in trainer.steering.reported_limits:
                        amount, multiplier = limit.amount_in(score.events), trainer.steering.multiplier(role, limit)
                        multiplier.take_evaluation(amount)
                        is_best_broken = not trainer.best or any(
                            limit.excess(limit.amount_in(best.events)) > 0 for best in trainer.best.brains.values()
                        )
                        if limit.excess(amount) > 0 and is_best_broken and not multiplier.is_exhausted:
                            self._breaks_a_limit_in_reach = True

    def allows_early_stop(self) -> bool:
        return not self._breaks_a_limit_in_reach

    def on_end(self, failed: bool) -> None:
        if not failed:
            self._warn_of_unknown_names()

    def _warn_of_unknown_names(self) -> None:
        for warning in dict.fromkeys(self._unknown_names()):
            log.warning(warning)

    def _unknown_names(self) -> Iterator[str]:
        """Yield a warning for each name that no behaviour with that setting has reported."""
        steerings = [trainer.steering for trainer in self.group.trainers]
        parts = [name for steering in steerings for name in steering.ledger.names("part")]
        events = [name for steering in steerings for name in steering.ledger.names("event")]
        events += [name.removeprefix(INFO_EVENT) for name in sorted(self._info_keys)]
        weighted = {
            part for one in steerings for part in one.settings.reward_weights if part in one.ledger.names("part")
        }
        for steering in steerings:
            for part in steering.settings.reward_weights:
                if part not in weighted:
                    yield (
                        f"The weight of '{part}' has had no effect in {self.steps:,} steps, since no reward part of "
                        f"that name was paid. {suggest(part, parts)}"
                    )
            for limit in steering.limits:
                if not any(limit in other.reported_limits for other in steerings):
                    yield (
                        f"The limit {limit} has had no effect in {self.steps:,} steps, since no event or `info` key of "
                        f"that name was reported. {suggest(limit.event, events)}"
                    )

    def status(self) -> Json:
        reported = {limit for trainer in self.group.trainers for limit in trainer.steering.reported_limits}
        limits: Json = defaultdict(dict)
        dials: set[str] = set()
        for trainer in self.group.trainers:
            steering = trainer.steering
            for behavior, role in trainer.team.role_of.items():
                dials.update(steering.styles_of(behavior))
                for limit in steering.limits:
                    # A limit for all behaviours does not concern one that lacks an event which another has.
                    if limit in steering.reported_limits or limit not in reported:
                        limits[behavior][str(limit)] = {
                            "is_reported": limit in reported,
                            "is_exhausted": steering.multiplier(role, limit).is_exhausted,
                        }
        return {key: value for key, value in {"limits": dict(limits), "dials": sorted(dials)}.items() if value}
