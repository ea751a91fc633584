"""`--effort auto`, which takes the highest effort whose updates fit in the time that the players take."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unity_rl.algorithms.recipe import Choice
from unity_rl.evaluation.play import play
from unity_rl.evaluation.survey import at_random
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import HIGHEST_EFFORT, USUAL_EFFORT, PlayingSettings, ReplaySettings
from unity_rl.spec import behavior_of
from unity_rl.steps import BrainStep, Records, Step
from unity_rl.training.storage import Resources
from unity_rl.training.team_trainer import TeamTrainer

log = logging.getLogger(__name__)
PLAYING_SECONDS, LEAST_EXCHANGES = 1.0, 5
UNTIMED_UPDATES, TIMED_UPDATES = 4, 20  # the first ones are slow, since they are being captured
TRIAL_REPLAY = 2000  # decisions


def time_player(scene: TrackedEnv, seed: int) -> float:
    """Play at random for a moment, and return the seconds that the players take for one decision."""
    began, decisions = time.perf_counter(), 0
    for number, exchange in enumerate(play(scene, at_random(scene, seed), scene.latest)):
        decisions += exchange.step.decision_count if number else 0  # the first step was there already
        if decisions and number >= LEAST_EXCHANGES and time.perf_counter() - began >= PLAYING_SECONDS:
            break
    return (time.perf_counter() - began) / decisions


def with_measured_effort(plan: Plan, resources: Resources, seen: Sequence[Step], player_seconds: float) -> Plan:
    """Return the plan with the effort that suits a player which takes that long for a decision."""
    usual_seconds = _time_learner(plan, resources, seen)
    usual = plan.settings.group(PlayingSettings)
    seconds = {
        level: usual_seconds * usual.model_copy(update={"effort": level}).updates_factor
        for level in range(1, HIGHEST_EFFORT + 1)
    }
    effort = max((level for level in seconds if seconds[level] <= player_seconds), default=1)
    reason = (
        f"The players take {1000 * player_seconds:.2g} ms for a decision, and learning from it takes "
        f"{1000 * seconds[effort]:.2g} ms at this effort."
    )
    log.info(f"{' + '.join(plan.team.role_of)}: effort {effort}. {reason}")
    return plan.with_effort(effort, Choice("measured", reason), resources.steps)


def _time_learner(plan: Plan, resources: Resources, seen: Sequence[Step]) -> float:
    """Return the seconds that learning from one decision takes at the usual effort, in a trainer made for the trial."""
    trial = plan.with_settings(effort=USUAL_EFFORT, gail=None, cloning=None, init_actors=None)
    if isinstance(trial.settings, ReplaySettings):
        trial = trial.with_settings(warmup_steps=0, replay_size=max(TRIAL_REPLAY, 4 * plan.instances * plan.team.size))
    trainer, step = TeamTrainer(trial, replace(resources, demonstrated=0)), _first_decisions(plan, seen)

    def seconds_a_decision(updates: int) -> float:
        until, first_step, began = trainer.algorithm.updates + updates, trainer.experience.steps, time.perf_counter()
        while trainer.algorithm.updates < until:
            trainer.experience.steps += step.decision_count
            trainer.store(step, trainer.act(step))
            trainer.update()
        return (time.perf_counter() - began) / (trainer.experience.steps - first_step)

    seconds_a_decision(UNTIMED_UPDATES)
    return seconds_a_decision(TIMED_UPDATES)


def _first_decisions(plan: Plan, seen: Sequence[Step]) -> Step:
    """Return a step in which each of the plan's brains decides as it first did. It can be repeated for ever."""
    brains = {}
    for step in reversed(seen):
        for brain, (_, decisions) in step.brains.items():
            if len(decisions) and decisions.observations and behavior_of(brain) in plan.team.role_of:
                brains[brain] = BrainStep(decisions.take(slice(0)), decisions)
    spec = plan.team.roles[0].spec
    blank = Records.of(spec, [0], [np.zeros(sensor.shape) for sensor in spec.sensors])  # if none has decided yet
    return Step(brains or {spec.name: BrainStep(Records.empty(spec), blank)})
