"""Applies `init_actors` and `init_critics` to a trainer, and says what was carried over."""

import copy
import logging

import onnxruntime

from unity_rl.errors import BadInputError
from unity_rl.networks.actor import Actor
from unity_rl.networks.memory import RecurrentActor
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.writer import export_actor_copy
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.origins import Origin, Origins
from unity_rl.settings.agent import ActorCriticSettings
from unity_rl.spec import BrainSpec
from unity_rl.training.saving import load_trainers
from unity_rl.training.team_trainer import TeamTrainer
from unity_rl.training.transfer import weights
from unity_rl.training.transfer.distillation import Distillation
from unity_rl.training.transfer.handover import LAST_STAGE, Handover, stage_of
from unity_rl.training.transfer.matching import NEW, Guess, Matching
from unity_rl.training.transfer.teacher import Teacher, brain_of, memory_size_of, players_of

log = logging.getLogger(__name__)


def start_from_earlier(trainer: TeamTrainer, origins: Origins) -> None:
    algorithm, kept = trainer.algorithm, False
    if place := algorithm.settings.group(ActorCriticSettings).init_critics:
        kept = _copy_critics(trainer, origins, place)
        if not kept and place != algorithm.settings.init_actors:
            raise BadInputError(
                f"agent.init_critics: {place} has no critic that fits this team. Name a run with the same algorithm, "
                "policies and critic layers, or leave it out."
            )
        log.info(f"{' + '.join(trainer.team.role_of)}: the critic {f'is that of {place}' if kept else 'is new'}.")
    if algorithm.settings.init_actors:
        trainer.handover = _take_over(trainer, origins, resuming=False)
    if kept and trainer.handover and not trainer.handover.is_copying and trainer.plan.is_by_rule("handover_steps"):
        # A critic that was copied too has only the scene's changes to learn.
        trainer.plan = trainer.plan.with_settings(handover_steps=algorithm.settings.handover_steps // 4)
        algorithm.settings = trainer.plan.settings
    for role in trainer.team.roles:
        if origins.is_new(role.spec):
            log.info(f"{role.name} is new, so it starts afresh.")
    algorithm.follow_targets(1.0)


def resume_handover(trainer: TeamTrainer, origins: Origins) -> None:
    if trainer.algorithm.settings.init_actors and stage_of(trainer.algorithm) < LAST_STAGE:
        try:
            trainer.handover = _take_over(trainer, origins, resuming=True)
        except BadInputError as error:
            log.warning(f"{error} The run goes on without the policy that it started from.")


def load_origin(origin: Origin, best: bool) -> tuple[TeamTrainer, Actor]:
    """Return the trainer and the actor of a behaviour in an earlier run, with its best weights or its latest."""
    trainers = load_trainers(checkpoints.newest(RunFolder(origin.path)))
    source = next(trainer for trainer in trainers if origin.behavior in trainer.team.role_of)
    if best and source.best:
        source.algorithm.policies.load_state_dict(source.best.actors)
    return source, source.algorithm.actors[list(source.team.slots).index(source.team.role_of[origin.behavior])]


def _copy_critics(trainer: TeamTrainer, origins: Origins, place: str) -> bool:
    roles = trainer.team.roles
    sources = [origins.of(role.spec, place) for role in roles]
    loaded = [load_origin(origin, best=False) for origin in sources if origin and origin.plan]
    if len(loaded) < len(roles):
        return False
    theirs = loaded[0][0].algorithm
    if [actor.spec for _, actor in loaded] != [actor.spec for actor in theirs.actors]:
        return False
    matchings = [
        _matching(actor.spec, role.spec, origins, place) for actor, role in zip(theirs.actors, roles, strict=True)
    ]
    return weights.are_alike(theirs, trainer.algorithm) and weights.copy_critics(theirs, trainer.algorithm, matchings)


def _matching(old: BrainSpec, new: BrainSpec, origins: Origins, place: str | None = None) -> Matching:
    """Return the matching that the audition found, if it was this policy's, and otherwise the usual one."""
    guess = origins.guesses.get(new.behavior) if origins.of(new, place) == origins.of(new) else None
    return Matching(old, new, Guess.from_dict(guess) if guess else None)


def _as_teacher(actor: Actor, matching: Matching) -> Teacher:
    exports = [export_actor_copy(actor, actor.spec, slot) for slot in range(actor.copies)]
    return Teacher([Model(data, noiseless=True) for data in exports], matching)


def _take_over(trainer: TeamTrainer, origins: Origins, resuming: bool) -> Handover | None:
    algorithm, lessons, copied = trainer.algorithm, {}, []
    onnxruntime.set_seed(trainer.resources.seed)
    for index, (role, actor) in enumerate(zip(trainer.team.roles, algorithm.actors, strict=True)):
        if not (origin := origins.of(role.spec, algorithm.settings.init_actors)):
            continue
        if origin.plan:
            source, theirs = load_origin(origin, best=True)
            matching, ours = _matching(theirs.spec, role.spec, origins), copy.deepcopy(actor) if resuming else actor
            samples = source.scored_by_sampling(best=True)
            same_scores = source.algorithm.cloning_temperature == algorithm.cloning_temperature
            if (
                same_scores
                and weights.are_alike(source.algorithm, algorithm)
                and weights.copy_actor(theirs, ours, matching)
            ):
                copied.append(index)
            teacher = (
                _as_teacher(ours, Matching(role.spec, role.spec)) if index in copied else _as_teacher(theirs, matching)
            )
        else:
            players = players_of(origin)
            matching = _matching(brain_of(players[0], role.spec), role.spec, origins)
            teacher = Teacher(players, matching)
            samples = isinstance(players[0], Model) and players[0].meant_to_sample
        if samples and not resuming:
            trainer.samples = trainer.can_sample_choices
        _check(trainer, origin, matching, index in copied)
        if memory_size_of(origin) and not isinstance(actor, RecurrentActor):
            log.warning(
                f"{origin} has memory, and {role.name} has none here, so it may lose skill. Set agent.memory={{}}."
            )
        how = "with its weights" if index in copied else "which plays first, while the new networks learn to copy it"
        log.info(f"{role.name} starts from {origin}, {how}. {matching}")
        lessons[index] = Distillation(algorithm, actor, teacher, matching)
    return Handover(algorithm, lessons, copied) if lessons and algorithm.settings.handover_steps else None


def require_something_in_common(origin: Origin, matching: Matching) -> None:
    old, new = matching.old, matching.new
    shares_actions = (matching.continuous != NEW).any() or (matching.branches != NEW).any()
    if not (matching.sensors and shares_actions):
        raise BadInputError(
            f"{origin} has {old}, and {new.behavior} has {new}. With no {'action' if matching.sensors else 'sensor'} "
            "in common there is nothing to carry over. Give them their old names, or start afresh."
        )


def _check(trainer: TeamTrainer, origin: Origin, matching: Matching, copied: bool) -> None:
    require_something_in_common(origin, matching)
    if not copied and not trainer.algorithm.settings.handover_steps:
        raise BadInputError(
            f"The networks of {origin} differ from these, so it must play in the scene to be copied. Use its "
            "algorithm and layers, or train in a scene with agent.handover_steps above 0."
        )
