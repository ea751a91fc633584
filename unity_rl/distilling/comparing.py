"""Scores smaller models beside the full ones, and says whether they have kept the skill."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from unity_rl.distilling.examples import Cast
from unity_rl.evaluation.matches import Match
from unity_rl.evaluation.roster import Lineup
from unity_rl.evaluation.scores import Score
from unity_rl.evaluation.standalone import Scorer
from unity_rl.evaluation.survey import at_random
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.onnx_export.policy import Policy
from unity_rl.spec import behavior_of, side_of
from unity_rl.steps import Actions, Step

SKILL_TO_KEEP = 0.95  # of the full model's lead over random play
STANDARD_ERRORS = 1.96  # that luck can explain


@dataclass(frozen=True)
class Comparison:
    """One brain's scores with its full model, with the smaller one, and at random."""

    brain: str
    full: Score
    small: Score
    random: Score

    @property
    def _shortfall(self) -> float:
        """How far the smaller model's return is below what would keep the skill."""
        return self.full.mean - self.small.mean - (1 - SKILL_TO_KEEP) * max(self.full.mean - self.random.mean, 0)

    @property
    def is_kept(self) -> bool:
        return self._shortfall <= 0

    def verdict(self) -> str:
        lead = self.full.mean - self.random.mean
        if lead > 0:
            share = (self.small.mean - self.random.mean) / lead
            figure = (
                f"the smaller model has {share:.0%} of the full one's lead over random play ({self.random.mean:.4g})"
            )
        else:
            figure = f"the full model itself is no better than random play ({self.random.mean:.4g})"
        if self.is_kept:
            return f"{self.brain}: the skill was kept: {figure}."
        luck = STANDARD_ERRORS * math.hypot(self.full.error or 0, self.small.error or 0)
        if self._shortfall <= luck:
            return f"{self.brain}: the skill may not have been kept: {figure}. Raise --episodes to rule out luck."
        return f"{self.brain}: the skill was not kept: {figure}. Raise --parameters or --steps."


class _RandomPlay(Policy):
    """Plays at random the brains that the cast has trained, and leaves the rest to their frozen models."""

    def __init__(self, scene: TrackedEnv, cast: Cast, seed: int) -> None:
        super().__init__(scene.brains, cast.models(), cast.teams)
        self._trained = set(cast.trained)
        self._at_random = at_random(scene, seed)

    def act(self, step: Step) -> dict[str, Actions]:
        frozen = super().act(step.only(lambda brain: behavior_of(brain) not in self._trained))
        return {**frozen, **self._at_random(step.only(lambda brain: behavior_of(brain) in self._trained))}


def compare(scorer: Scorer, full: Cast, small: Cast, episodes: int, seed: int) -> Iterator[Comparison]:
    """Yield a comparison for each brain whose model was made smaller.

    Where the scene has several sides, each plays against the full models. Two smaller ones could both be poor, and
    still be a match for each other.
    """
    scene = scorer.scene

    def score(title: str, lineup: Lineup) -> dict[str, Score]:
        scorer.title = f"scoring {title}"
        evaluation = scorer.score(lineup, episodes)
        if evaluation.interrupted:
            raise KeyboardInterrupt
        return evaluation.judged

    def on_side(side: str, policy: Policy) -> Match:
        return Match(policy, full.policy(scene), lambda brain: side_of(brain) != side)

    full_scores = score("the full models", full.policy(scene))
    changed = {behavior for behavior, files in small.trained.items() if files != full.trained[behavior]}
    brains = [brain for brain in full_scores if behavior_of(brain) in changed]
    for side in sorted(set(map(side_of, brains))):
        small_scores = score("the smaller models", on_side(side, small.policy(scene)))
        random_scores = score("random play", on_side(side, _RandomPlay(scene, full, seed)))
        for brain in brains:
            if brain in small_scores and brain in random_scores:
                yield Comparison(brain, full_scores[brain], small_scores[brain], random_scores[brain])
