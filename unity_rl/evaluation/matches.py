"""Plays two policies against each other, or together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.errors import BadInputError
from unity_rl.evaluation.roster import Lineup
from unity_rl.evaluation.scores import Evaluation
from unity_rl.evaluation.survey import survey
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.experience.slots import SlotAssignment
from unity_rl.experience.team import Role, Team
from unity_rl.onnx_export.policy import Policy
from unity_rl.spec import side_of
from unity_rl.steps import Actions, BrainStep, Step

TEAM_EXCHANGES = 10  # of random play, in which a team that moves second appears


def meet_teams(scene: TrackedEnv, seed: int) -> None:
    """Play at random until `scene.brains` holds every team's."""
    if len(set(map(side_of, scene.brains))) < 2:
        list(islice(survey(scene, scene.latest, seed), TEAM_EXCHANGES))


class Match:
    """A lineup of two: the rival plays the brains that `is_rivals` picks, and `policy` plays the rest."""

    def __init__(
        self,
        policy: Policy,
        rival: Lineup,
        is_rivals: Callable[[str], bool],
        openings: np.random.Generator | None = None,
        scores_rival: bool = False,
    ) -> None:
        """Set up the match. With `openings`, each agent's first action in an episode is random."""
        self._policy = policy
        self._rival = rival
        self._is_rivals = is_rivals
        self._openings = openings
        self._scores_rival = scores_rival
        self._playing: set[int] = set()

    def is_scored(self, brain: str) -> bool:
        if self._is_rivals(brain):
            return self._scores_rival and self._rival.is_scored(brain)
        return self._policy.is_scored(brain)

    def act(self, step: Step) -> dict[str, Actions]:
        actions = self._policy.act(step.only(lambda brain: not self._is_rivals(brain)))
        actions |= self._rival.act(step.only(self._is_rivals))
        if self._openings is None:
            return actions
        for brain, (terminals, decisions) in step.brains.items():
            self._playing.difference_update(terminals.ids.tolist())
            is_opening = ~np.isin(decisions.ids, list(self._playing))
            if is_opening.any():
                spec = self._policy.brains[brain].actions
                actions[brain].put(is_opening, Actions.random(spec, decisions.allowed[is_opening], self._openings))
                self._playing.update(decisions.ids.tolist())
        return actions


class Rotation:
    """Several policies take turns: each episode goes to the next of them. A group's members play the same one."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies
        self._turns = cycle(range(len(policies)))
        self._playing: dict[int, tuple[int, int]] = {}  # each agent's group, and the position of its policy

    def is_scored(self, brain: str) -> bool:
        return self._policies[0].is_scored(brain)

    def act(self, step: Step) -> dict[str, Actions]:
        ended = {agent for terminals, _ in step.brains.values() for agent in terminals.ids.tolist()}
        self._playing = {
            agent: place for agent, place in self._playing.items() if agent not in ended and not step.abandons(agent)
        }
        by_group = dict(self._playing.values())
        positions = {}  # by brain: the position of each deciding agent's policy
        for brain, (_, decisions) in step.brains.items():
            for agent, group in zip(decisions.ids.tolist(), decisions.groups.tolist(), strict=True):
                if agent not in self._playing:
                    if not group or group not in by_group:
                        by_group[group] = next(self._turns)
                    self._playing[agent] = group, by_group[group]
            positions[brain] = np.array([self._playing[agent][1] for agent in decisions.ids.tolist()])
        brains = self._policies[0].brains
        actions = {
            brain: Actions.zeros(brains[brain].actions, len(rows)) for brain, rows in positions.items() if len(rows)
        }
        for position, policy in enumerate(self._policies):
            brain_steps = {
                brain: BrainStep(terminals, decisions.take(positions[brain] == position))
                for brain, (terminals, decisions) in step.brains.items()
            }
            for brain, chosen in policy.act(replace(step, brains=brain_steps)).items():
                actions[brain].put(positions[brain] == position, chosen)
        return actions


class Partners:
    """The members of each team take turns, in the order of their slots, to be played by one policy and the other."""

    def __init__(self, first: Policy, second: Policy, sizes: Mapping[str, int]) -> None:
        """Set up the teams. `sizes` has the most members of each behaviour in one team."""
        self._first = first
        self._second = second
        specs = {spec.behavior: spec for spec in first.brains.values()}
        roles = tuple(Role(name, (specs[name],), size) for name, size in sorted(sizes.items()))
        self._slots = SlotAssignment(Team(roles, independent=False))

    def is_scored(self, brain: str) -> bool:
        return self._first.is_scored(brain)

    def act(self, step: Step) -> dict[str, Actions]:
        actions = self._first.act(step)
        second_actions = self._second.act(step)
        assigned = self._slots.place(step).decisions
        for brain, (role, rows) in self._slots.rows_by_brain(step).items():
            odd = assigned[role].slots[rows] % 2 == 1
            actions[brain].put(odd, second_actions[brain].take(odd))
        return actions


def playable_sides(env: Env, policy: Policy, rival: Policy) -> list[str]:
    """Return the sides that `policy` can play while the rival plays all the others."""

    def has_model(brain: str, side: str) -> bool:
        contestant = policy if side_of(brain) == side else rival
        return bool(contestant.models_for(brain))

    sides = sorted({side_of(brain) for brain in env.brains})
    return [side for side in sides if all(has_model(brain, side) for brain in env.brains)]


def match_on(side: str, policy: Policy, rival: Policy, openings: np.random.Generator | None = None) -> Match:
    """Return a match in which `policy` plays that side, and the rival all the others."""
    return Match(policy, rival, lambda brain: side_of(brain) != side, openings)


def require_match(env: Env, make_policy: Callable[[], Policy], make_rival: Callable[[], Policy]) -> list[str]:
    """Return the sides that the first policy can play, and refuse if the two make up no match."""
    if len(set(map(side_of, env.brains))) < 2:
        raise BadInputError(
            f"A match needs two teams, and the scene has only {', '.join(env.brains)}. Give the opposing agents "
            "different Team Ids in Behavior Parameters. `unity-rl ladder` plays partners together."
        )
    playable = playable_sides(env, make_policy(), make_rival())
    if not playable:
        raise BadInputError(
            f"The two do not make up a match of {', '.join(env.brains)}: one must have a model for each brain of a "
            "team, and the other for all the rest. Name each file after its behaviour."
        )
    return playable


def play_each_side(
    scene: TrackedEnv,
    make_policy: Callable[[], Policy],
    make_rival: Callable[[], Policy],
    score: Callable[[Lineup], Evaluation],
    openings: np.random.Generator | None = None,
) -> Evaluation:
    """Score one policy on each side that it can play while the rival plays all the others."""
    played: list[Evaluation] = []
    for side in require_match(scene, make_policy, make_rival):
        played.append(score(match_on(side, make_policy(), make_rival(), openings)))
        if played[-1].interrupted:
            break
    return Evaluation(
        brains={brain: score for result in played for brain, score in result.brains.items()},
        stats=played[0].stats if len(played) == 1 else {},  # a mean over swapped sides would describe neither
        steps=max(result.steps for result in played),
        outcomes={brain: outcomes for result in played for brain, outcomes in result.outcomes.items()},
        independent_episodes={
            brain: count for result in played for brain, count in result.independent_episodes.items()
        },
        interrupted=played[-1].interrupted,
    )
