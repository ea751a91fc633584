"""Plays two policies against each other."""

from collections.abc import Callable, Sequence

from unity_rl.adapters.base import Env
from unity_rl.errors import BadInputError
from unity_rl.evaluation.scores import Evaluation, run_evaluation
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.spec import Actions, Step, side_of


class Match:
    """The rival plays the brains that `is_rivals` picks, and `own` plays the rest."""

    def __init__(self, own: Policy, rival: Policy, is_rivals: Callable[[str], bool]) -> None:
        self._own, self._rival, self._is_rivals = own, rival, is_rivals

    def models_for(self, brain: str) -> Sequence[Model]:
        """Only `own` is scored."""
        return () if self._is_rivals(brain) else self._own.models_for(brain)

    def act(self, step: Step) -> dict[str, Actions]:
        own = step.only(lambda brain: not self._is_rivals(brain))
        return self._own.act(own) | self._rival.act(step.only(self._is_rivals))


def play_each_side(
    env: Env, make_own: Callable[[], Policy], make_rival: Callable[[], Policy], episodes: int, max_steps: int
) -> Evaluation:
    """Score one policy on each side that it can play while the rival plays all the others."""
    sides = sorted({side_of(brain) for brain in env.brains})
    if len(sides) < 2:
        raise BadInputError(
            f"A match needs two teams, and the scene has only {', '.join(env.brains)}. Give the opposing agents "
            "different Team Ids in Behavior Parameters."
        )
    played = []
    for side in sides:
        own, rival = make_own(), make_rival()

        def is_rivals(brain: str, side: str = side) -> bool:
            return side_of(brain) != side

        if all((rival if is_rivals(brain) else own).models_for(brain) for brain in env.brains):
            played.append(run_evaluation(env, Match(own, rival, is_rivals), episodes, max_steps))
    if not played:
        raise BadInputError(
            f"The two do not make up a match of {', '.join(env.brains)}: one must have a model for each brain of a "
            "team, and the other for all the rest. Name each file after its behaviour."
        )
    return Evaluation(
        {brain: score for one in played for brain, score in one.brains.items()},
        played[0].stats if len(played) == 1 else {},  # a mean over swapped sides would describe neither
        max(one.steps for one in played),
        {brain: outcomes for one in played for brain, outcomes in one.outcomes.items()},
    )
