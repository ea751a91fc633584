"""Puts a run together, from its players to its callbacks, and takes it to its end."""

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import torch

from unity_rl.adapters.guard import Guard
from unity_rl.config.brains import learns_offline
from unity_rl.diagnosis.findings import Finding
from unity_rl.errors import RunError
from unity_rl.evaluation.gifs import choose_view
from unity_rl.evaluation.limits import limit_verdicts
from unity_rl.evaluation.readings import Reading, latest_readings
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.files import WarnOnFailure
from unity_rl.hardware import choose_threads
from unity_rl.onnx_export.importers import LEGACY_NOTE
from unity_rl.plugins import Plugin, build, name_of, trust
from unity_rl.reporting.console import FILE_ONLY
from unity_rl.reporting.sinks import Sink
from unity_rl.runs.checkpoints import Checkpoint
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.launches import record_launch
from unity_rl.runs.saver import check_disk
from unity_rl.scenes import SCENES
from unity_rl.settings.config import Config
from unity_rl.spec import Constraints
from unity_rl.training.callbacks.carried_skill import CarriedSkills
from unity_rl.training.callbacks.checkpointer import EXPORT_FAILED, Checkpointer, require_models, write_run_models
from unity_rl.training.callbacks.curriculum import Curriculum
from unity_rl.training.callbacks.doctor import Doctor
from unity_rl.training.callbacks.evaluator import Evaluator
from unity_rl.training.callbacks.gifs import Gifs
from unity_rl.training.callbacks.held_out import HeldOutEvaluator
from unity_rl.training.callbacks.history import History
from unity_rl.training.callbacks.lessons import Lessons
from unity_rl.training.callbacks.page import Page
from unity_rl.training.callbacks.plateau import Plateau
from unity_rl.training.callbacks.ratings import Ratings
from unity_rl.training.callbacks.reporter import Reporter, start_sinks
from unity_rl.training.callbacks.steering import Steering
from unity_rl.training.callbacks.target import TrainingTarget
from unity_rl.training.callbacks.team_hint import TeamHint
from unity_rl.training.callbacks.yardstick import Yardstick
from unity_rl.training.imitation import Demonstrations, NoScene
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.outcome import Run
from unity_rl.training.runner import Callback, Runner
from unity_rl.training.saving import load_trainers
from unity_rl.training.speed_advice import speed_advice
from unity_rl.training.surveying import survey_and_build
from unity_rl.training.team_trainer import TeamTrainer
from unity_rl.training.trainer_group import Resumption, TrainerGroup, scored_by_sampling
from unity_rl.training.transfer.audition import CarriedSkill

log = logging.getLogger(__name__)
T = TypeVar("T")


class UserExtensions(NamedTuple):
    """The user's objects, or their names."""

    callbacks: Sequence[Any]
    sinks: Sequence[Any]
    constraints: Constraints | None


def _made(kind: type[T], named: Sequence[Plugin], given: Sequence[Any]) -> list[T]:
    """Return the plug-ins of one kind that the settings name and that the caller gave, as objects."""
    trust(given)
    items = [item if isinstance(item, kind | str | dict) else name_of(item) for item in (*named, *given)]
    return [item if isinstance(item, kind) else build(item, kind) for item in items]  # type: ignore[arg-type]


def run_session(
    config: Config,
    folder: RunFolder,
    players: Guard | None,
    resumed: tuple[Checkpoint, Config] | None,
    given: UserExtensions,
    force: bool,
    quiet: bool,
) -> Run:
    """Train a run to its end. `resumed` holds the checkpoint, and the settings that were given again."""
    resumption = Resumption(*resumed) if resumed else None
    demonstrations = Demonstrations(config, given.constraints) if learns_offline(config) else None
    callbacks, sinks = (
        _made(Callback, config.run.callbacks, given.callbacks),
        _made(Sink, config.run.sinks, given.sinks),
    )
    curriculum = Curriculum(config, resumption.saved.state["callbacks"].get(Lessons.name, {}) if resumption else {})
    with contextlib.ExitStack() as stack:
        scene = None
        if players:
            players.set_parameters(curriculum.parameters())
            scene = tracked(players)
            log.info(f"Training in {config.env.path} ({players.description}) into {folder.path}.")
            if config.gif.sensor and config.env.path not in SCENES:
                choose_view(players.brains, config.gif)
        group: TrainerGroup
        skills: list[CarriedSkill] = []
        if demonstrations:
            group = demonstrations.build_trainers(config, players, resumption)
        else:
            assert scene
            group, skills = survey_and_build(scene, config, resumption, quiet)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(choose_threads(config, group.brains.values()))
        group.export()  # a policy that cannot be exported fails now, before --force has removed anything
        check_disk(folder, group.states(), config.run.save_replay)
        runner = Runner(
            scene if scene and not demonstrations else tracked(NoScene()),
            group,
            folder,
            stack.enter_context(Interrupts()),
        )
        start_sinks(sinks, group, folder.path)
        if force:
            folder.clear()
        if not resumption:
            folder.mark_as_new()
        evaluator = HeldOutEvaluator(runner, scene, demonstrations) if demonstrations else Evaluator(runner, runner.env)
        reporter, checkpointer = Reporter(runner, stack, quiet, sinks), Checkpointer(runner)
        gifs = [Gifs(runner, scene)] if scene else []
        yardstick = Yardstick(runner)
        with WarnOnFailure("The run's versions and command line are not recorded."):
            record_launch(folder, players.description if players else "none", bool(resumption))
        for callback in callbacks:
            callback.attach(runner)
        doctor = Doctor(runner, yardstick.rivalry)
        runner.callbacks = [
            *callbacks,
            *([] if demonstrations else [Steering(runner)]),
            *([TrainingTarget(runner)] if config.run.target_window else []),
            evaluator,
            *([] if demonstrations else [yardstick]),
            CarriedSkills(runner, skills),
            doctor,
            *([] if demonstrations else [Plateau(runner, doctor)]),
            Ratings(runner),
            TeamHint(runner),
            Lessons(runner, curriculum),
            *gifs,
            History(runner),
            reporter,
            stack.enter_context(Page(runner, reporter)),
            checkpointer,
        ]
        if players:
            players.pool.on_fault = checkpointer.save
        try:
            reason = runner.run()
        except OSError as error:
            raise RunError(
                f"Cannot write to {folder.path}: {error}. The earlier checkpoints are whole: free some space or "
                "mend the permissions, then go on with --resume."
            ) from error
    require_models(folder, checkpointer.export_failure)
    if not demonstrations:
        log.info(runner.time_split, extra=FILE_ONLY)
        if advice := speed_advice(runner.time_split.slowest_part, runner.env.roster.seat_count, group):
            log.info(advice)
    for trainer in group.trainers:
        if (gamma := trainer.experience.gamma) < trainer.plan.settings.gamma - 1e-6:
            behaviors = " + ".join(trainer.team.role_of)
            log.info(f"{behaviors}: the discount ended at {gamma:.3g}.", extra=FILE_ONLY)
    if unseen := group.unseen_behaviors():
        log.warning(f"brains.{', '.join(unseen)} was never used: no agent had that behaviour name.")
    if any(spec.runtime == "legacy" for spec in group.brains.values()):
        log.info(LEGACY_NOTE)
    log.info(f"Stopped after {group.steps:,} steps: {reason}.", extra=FILE_ONLY)
    run = _describe_run(folder, group.trainers, checkpointer.models, group.steps, reporter.seconds_at_end, reason)
    return replace(run, stats={name: fmean(values) for name, values in reporter.recent_stats.items()})


def hand_over_again(folder: RunFolder, saved: Checkpoint) -> Run:
    """Write a finished run's models again, since it may have been killed between its last checkpoint and export."""
    log.info(
        "The run has already come to its end, and its scores are from then. To train on, pass a larger --steps or "
        "--minutes, or raise max_steps or run.target_return."
    )
    trainers = load_trainers(saved)
    models, failure = write_run_models(folder, trainers, folder.config().run.sample, WarnOnFailure(EXPORT_FAILED))
    require_models(folder, failure)
    seconds = saved.state["callbacks"][Reporter.name]["seconds"]
    return _describe_run(folder, trainers, models, saved.state["steps"], seconds, "nothing left to do")


def _describe_run(
    folder: RunFolder, trainers: Sequence[TeamTrainer], models: list[Path], steps: int, seconds: float, reason: str
) -> Run:
    bests, status = [trainer.best for trainer in trainers if trainer.best and not trainer.best.stale], folder.status()
    scores = {brain: score for best in bests for brain, score in best.brains.items()}
    return Run(
        *(folder.path, steps, seconds, reason, models),
        scores=scores,
        limits=limit_verdicts(scores, status),
        dials=status.get("dials", []),
        best_step=max((best.step for best in bests), default=steps),
        held_out={name: value for best in bests for name, value in best.figures.items()},
        lessons=status.get("lessons", {}),
        ratings=status.get("ratings", {}),
        yardstick=latest_readings(map(Reading.from_dict, status.get("yardstick", []))),
        samples=scored_by_sampling(trainers, folder.config(), best=True),
        findings=[Finding.from_dict(saved) for saved in status.get("findings", []) if not saved["harmless"]],
    )
