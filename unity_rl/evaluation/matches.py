"""Plays two policies against each other, or together."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.errors import BadInputError
from unity_rl.evaluation.scores import Evaluation, run_evaluation
from unity_rl.evaluation.survey import survey
from unity_rl.experience.slots import SlotAssignment
from unity_rl.experience.team import Role, Team
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.spec import Actions, Step, side_of

TEAM_EXCHANGES = 10  # of random play, in which a team that moves second appears


def meet_teams(env: Env, seed: int) -> None:
    """Afterwards `env.brains` holds every team's."""
    list(islice(survey(env, env.reset(), seed), TEAM_EXCHANGES))


class Match:
    """The rival plays the brains that `is_rivals` picks, and `own` plays the rest."""

    def __init__(
        self, own: Policy, rival: Policy, is_rivals: Callable[[str], bool], openings: np.random.Generator | None = None
    ) -> None:
        """With `openings`, each agent's first action in an episode is random."""
        self._own, self._rival, self._is_rivals = own, rival, is_rivals
        self._openings, self._playing = openings, set[int]()

    def models_for(self, brain: str) -> Sequence[Model]:
        """Only `own` is scored."""
        return () if self._is_rivals(brain) else self._own.models_for(brain)

    def act(self, step: Step) -> dict[str, Actions]:
        own = step.only(lambda brain: not self._is_rivals(brain))
        actions = self._own.act(own) | self._rival.act(step.only(self._is_rivals))
        for brain, (terminals, decisions) in step.brains.items() if self._openings else ():
            self._playing.difference_update(terminals.ids.tolist())
            if self._openings and (first := ~np.isin(decisions.ids, list(self._playing))).any():
                random = Actions.random(self._own.brains[brain].actions, decisions.allowed[first], self._openings)
                actions[brain].continuous[first], actions[brain].discrete[first] = random.continuous, random.discrete
                self._playing.update(decisions.ids.tolist())
        return actions


class Partners:
    """The members of each team take turns, in the order of their slots, to be played by one policy and the other."""

    def __init__(self, first: Policy, second: Policy, sizes: Mapping[str, int]) -> None:
        """`sizes` has the most members of each behaviour in one team."""
        self._first, self._second = first, second
        specs = {spec.behavior: spec for spec in first.brains.values()}
        roles = tuple(Role(name, (specs[name],), size) for name, size in sorted(sizes.items()))
        self._slots = SlotAssignment(Team(roles, independent=False))

    def models_for(self, brain: str) -> Sequence[Model]:
        return self._first.models_for(brain)

    def act(self, step: Step) -> dict[str, Actions]:
        actions, others, assigned = self._first.act(step), self._second.act(step), self._slots.place(step).decisions
        for brain, (role, rows) in self._slots.rows_by_brain(step).items():
            odd = assigned[role].slots[rows] % 2 == 1
            actions[brain].continuous[odd], actions[brain].discrete[odd] = (
                others[brain].continuous[odd],
                others[brain].discrete[odd],
            )
        return actions


def playable_sides(env: Env, own: Policy, rival: Policy) -> list[str]:
    """Those that one policy can play while the rival plays all the others."""
    sides = sorted({side_of(brain) for brain in env.brains})
    return [side for side in sides if all((own if side_of(b) == side else rival).models_for(b) for b in env.brains)]


def match_on(side: str, own: Policy, rival: Policy, openings: np.random.Generator | None = None) -> Match:
    return Match(own, rival, lambda brain: side_of(brain) != side, openings)


def require_match(env: Env, make_own: Callable[[], Policy], make_rival: Callable[[], Policy]) -> list[str]:
    """The sides that the first can play."""
    if len(set(map(side_of, env.brains))) < 2:
        raise BadInputError(
            f"A match needs two teams, and the scene has only {', '.join(env.brains)}. Give the opposing agents "
            "different Team Ids in Behavior Parameters. `unity-rl ladder` plays partners together."
        )
    if not (playable := playable_sides(env, make_own(), make_rival())):
        raise BadInputError(
            f"The two do not make up a match of {', '.join(env.brains)}: one must have a model for each brain of a "
            "team, and the other for all the rest. Name each file after its behaviour."
        )
    return playable


def play_each_side(
    env: Env,
    make_own: Callable[[], Policy],
    make_rival: Callable[[], Policy],
    episodes: int,
    max_steps: int,
    openings: np.random.Generator | None = None,
) -> Evaluation:
    """Score one policy on each side that it can play while the rival plays all the others."""
    played = [
        run_evaluation(env, match_on(side, make_own(), make_rival(), openings), episodes, max_steps)
        for side in require_match(env, make_own, make_rival)
    ]
    return Evaluation(
        {brain: score for one in played for brain, score in one.brains.items()},
        played[0].stats if len(played) == 1 else {},  # a mean over swapped sides would describe neither
        max(one.steps for one in played),
        {brain: outcomes for one in played for brain, outcomes in one.outcomes.items()},
        trials={brain: count for one in played for brain, count in one.trials.items()},
    )
