"""Looks at a scene before training, and makes the trainers that suit it."""

from itertools import islice
from typing import NamedTuple

from unity_rl.adapters.base import Env
from unity_rl.config import brains as routing
from unity_rl.evaluation.survey import census, survey
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.reporting.progress import Display
from unity_rl.runs.origins import Origins
from unity_rl.settings.config import Config
from unity_rl.steps import Step
from unity_rl.training import planning
from unity_rl.training.effort import time_player
from unity_rl.training.partners import as_groups, find_partners
from unity_rl.training.trainer_group import Resumption, TrainerGroup
from unity_rl.training.transfer.audition import CarriedSkill, hold_auditions

SURVEY_STEPS, SURVEY_STEPS_FOR_TEAMS = 10, 100


class FirstLook(NamedTuple):
    """What is known of a scene before its trainers are made."""

    seen: list[Step]
    origins: Origins
    skills: list[CarriedSkill]
    player_seconds: float  # for a decision, or 0 if no effort depends on it


def surveyed(env: Env, config: Config, first: Step, display: Display) -> list[Step]:
    """What a scene that has just been reset shows in random play. Teams take longer to find."""
    steps = survey(env, first, config.run.seed)
    seen = list(islice(steps, SURVEY_STEPS))
    trained = [spec for spec in env.brains.values() if not routing.frozen_model(config, spec.behavior)]
    origins = Origins(config, env.brains)
    if planning.wants_teams(config, trained, census(seen), origins):
        seen += islice(steps, SURVEY_STEPS_FOR_TEAMS + 1 - len(seen))
    teams = find_partners(config, origins, env.brains, seen, steps, display)
    return [as_groups(step, teams) for step in seen]


def look_at(scene: TrackedEnv, config: Config, quiet: bool, may_abandon: bool = True) -> FirstLook:
    """Play at random to see who is there, and then try out any policies that the run starts from.

    With `may_abandon`, a behaviour whose earlier policy has lost its skill starts afresh.
    """
    with Display(quiet) as display:
        display.show(0, 1, "looking at the scene")
        player_seconds = time_player(scene, config.run.seed) if routing.measures_effort(config) else 0.0
        seen, origins = surveyed(scene, config, scene.latest, display), Origins(config, scene.brains)
        origins.require_some()
        brains = len(scene.brains)
        skills = hold_auditions(scene, config, origins, display, may_abandon)
        if len(scene.brains) > brains:
            seen = surveyed(scene, config, scene.latest, display)
    scene.release_agents()
    return FirstLook(seen, origins, skills, player_seconds)


def survey_and_build(
    scene: TrackedEnv, config: Config, resumption: Resumption | None = None, quiet: bool = True
) -> tuple[TrainerGroup, list[CarriedSkill]]:
    """Make the trainers for a scene that has just started, and score any policies that they start from.

    Training goes on from where this leaves the scene.
    """
    if resumption:
        return TrainerGroup(scene.brains, config, [scene.latest], resumption, roster=scene.roster), []
    seen, origins, skills, player_seconds = look_at(scene, config, quiet)
    group = TrainerGroup(
        scene.brains, config, seen, roster=scene.roster, origins=origins, player_seconds=player_seconds
    )
    for trainer in group.trainers:
        if not (trainer.team.independent or trainer.team.grows):
            for step in scene.roster.roll_call(scene.brains):
                trainer.slots.place(group.self_play.without_opponents(step))
    return group, skills
