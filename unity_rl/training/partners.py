"""Finds the teams of an environment that cannot send groups, such as PettingZoo's, from its agents' rewards."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from unity_rl.config import brains as routing
from unity_rl.evaluation.reward_ties import RewardTies
from unity_rl.reporting.progress import Display
from unity_rl.runs.origins import Origins
from unity_rl.settings.config import Config
from unity_rl.spec import BrainSpec
from unity_rl.steps import PLAYER_STRIDE, BrainStep, Step, player_of

log = logging.getLogger(__name__)
MOST_DECISIONS = 5000  # of random play, while rare rewards are waited for


def may_hide_partners(config: Config, brains: Mapping[str, BrainSpec], first: Step) -> bool:
    """Say whether several agents share a world without groups, and the user has left their algorithm open.

    Only an environment that lists its possible agents says that they share one. A Unity player holds many arenas.
    """
    has_groups = any(decisions.groups.any() for _, decisions in first.brains.values())
    is_decided = config.teams.ungrouped == "alone" or all(
        routing.asked_algorithm(config, spec.behavior) or routing.frozen_model(config, spec.behavior)
        for spec in brains.values()
    )
    return sum(spec.possible_agents for spec in brains.values()) > 1 and not (has_groups or is_decided)


def find_partners(
    config: Config,
    origins: Origins,
    brains: Mapping[str, BrainSpec],
    seen: Sequence[Step],
    later: Iterator[Step],
    display: Display,
) -> list[list[str]]:
    """Play on at random until the rewards show who gains together, and return the brains of each such team."""
    carries_on_a_run = any((origin := origins.of(spec)) and origin.plan for spec in brains.values())
    if carries_on_a_run or not may_hide_partners(config, brains, seen[0]):
        return []
    ties = RewardTies(by_agent=True)
    decisions = 0
    for step in chain(seen, later):
        ties.update(step)
        decisions += step.decision_count
        display.show(decisions, MOST_DECISIONS, "looking at the agents' rewards")
        if ties.is_informed or decisions >= MOST_DECISIONS:
            break
    teams = ties.partners()
    for team in teams:
        log.info(
            f"The rewards of all agents of {' + '.join(team)} rose and fell together in random play, so they count as "
            "a group. To train them as independent agents, --set teams.ungrouped=alone."
        )
    if not (teams or ties.is_informed):
        log.info(
            f"{decisions:,} decisions of random play did not show whether the agents gain together, so they train as "
            "independent agents. If they are a team, pass --algo masac."
        )
    return teams


def as_groups(step: Step, teams: Sequence[Sequence[str]]) -> Step:
    """Return the step as if each team's agents had been sent as a group, with one for each player."""
    brains = dict(step.brains)
    for number, team in enumerate(teams, 1):
        for brain in step.brains.keys() & set(team):
            terminals, decisions = step.brains[brain]
            groups = [player_of(agent) * PLAYER_STRIDE + number for agent in decisions.ids.tolist()]
            brains[brain] = BrainStep(terminals, replace(decisions, groups=np.array(groups, np.int64)))
    return replace(step, brains=brains)
