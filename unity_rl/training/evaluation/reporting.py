"""What is logged of an evaluation, and what is said about the behaviours or the measure that it missed."""

import logging
from collections.abc import Collection, Mapping

from unity_rl.algorithms.objective import Metrics
from unity_rl.errors import suggest
from unity_rl.evaluation.breakdown import tagged
from unity_rl.evaluation.scores import Evaluation
from unity_rl.spec import behavior_of

log = logging.getLogger(__name__)


def logged_scalars(
    evaluation: Evaluation, held_out: Mapping[str, float], trained: Collection[str]
) -> dict[str, Metrics]:
    """Return the figures to log for an evaluation, by behaviour and TensorBoard tag."""
    common = {f"Evaluation/{name}": value for name, value in evaluation.stats.items()}
    common |= {f"Held Out/{name}": value for name, value in held_out.items()}
    behaviors = (*trained, *map(behavior_of, evaluation.brains))
    scalars: dict[str, Metrics] = {behavior: {**common} for behavior in behaviors}
    for brain, score in evaluation.judged.items():
        figures = {
            "Cumulative Reward": score.mean,
            "Episode Length": score.length,
            **tagged(score.reward_parts, score.events, score.mean),
            "Continuous Jitter": score.continuous_jitter,
            "Choice Jitter": score.choice_jitter,
        }
        scalars[behavior_of(brain)] |= {
            f"Evaluation/{tag}": value for tag, value in figures.items() if value is not None
        }
    return scalars


class Absences:
    """Follows what the latest evaluation did not see, and warns when something newly goes missing."""

    def __init__(self, measure: str | None) -> None:
        self.behaviors: set[str] = set()
        self._measure = measure
        self._misses_measure = False

    def follow(self, evaluation: Evaluation, trained: Collection[str]) -> None:
        if evaluation.interrupted:
            return
        absent = set(trained) - set(map(behavior_of, evaluation.brains))
        for behavior in sorted(absent - self.behaviors):
            log.warning(
                f"{behavior} began no episode in an evaluation of {evaluation.steps:,} decisions, so it has no score "
                "and reaches no target."
            )
        self.behaviors = absent
        if not self._measure:
            return
        misses_measure = self._measure not in evaluation.measures
        if misses_measure and not self._misses_measure:
            log.warning(
                f"An evaluation did not see eval.measure '{self._measure}', so it picks no model and reaches no "
                f"target. {suggest(self._measure, evaluation.measures)}"
            )
        self._misses_measure = misses_measure
