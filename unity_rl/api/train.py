"""The `train` verb."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

import torch

from unity_rl.adapters.opening import open_players
from unity_rl.api.export import LEGACY_NOTE
from unity_rl.config.arguments import as_overrides, with_length
from unity_rl.config.loading import load_job
from unity_rl.config.mlagents.translation import Mode
from unity_rl.diagnosis.findings import Finding
from unity_rl.errors import BadInputError, RunError
from unity_rl.evaluation.gifs import choose_view
from unity_rl.evaluation.inference import infer
from unity_rl.evaluation.scores import Score
from unity_rl.files import PathLike, Spared
from unity_rl.hardware import choose_threads
from unity_rl.plugins import Plugin, allow, build, name_of, trust
from unity_rl.reporting.console import FILE_ONLY, recorded, speaking
from unity_rl.reporting.live import check_display
from unity_rl.reporting.sinks import Sink
from unity_rl.runs import resuming
from unity_rl.runs.checkpoints import Checkpoint
from unity_rl.runs.folder import RunFolder, claim
from unity_rl.runs.launches import record_launch
from unity_rl.runs.migrations import Json
from unity_rl.runs.saver import check_disk
from unity_rl.runs.starting import check_before_launch, refuse_to_replace_inputs, settle_mode
from unity_rl.scenes import SCENES
from unity_rl.settings.config import Config
from unity_rl.spec import Step
from unity_rl.training.callbacks.checkpointer import EXPORT_FAILED, Checkpointer, require_models, write_run_models
from unity_rl.training.callbacks.curriculum import Curriculum
from unity_rl.training.callbacks.doctor import Doctor
from unity_rl.training.callbacks.evaluator import Evaluator
from unity_rl.training.callbacks.gifs import Gifs
from unity_rl.training.callbacks.held_out import HeldOutEvaluator
from unity_rl.training.callbacks.history import History
from unity_rl.training.callbacks.lessons import Lessons
from unity_rl.training.callbacks.ratings import Ratings
from unity_rl.training.callbacks.reporter import Reporter, start_sinks
from unity_rl.training.callbacks.target import TrainingTarget
from unity_rl.training.imitation import Constraints, Demonstrations, NoScene, imitates
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.runner import Callback, Runner
from unity_rl.training.saving import load_trainers
from unity_rl.training.step_counter import StepCounter
from unity_rl.training.team_trainer import TeamTrainer
from unity_rl.training.trainer_group import Resumption, TrainerGroup, survey_and_build

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever a run's path is wanted."""

    path: Path
    steps: int
    seconds: float
    stopped_because: str
    models: list[Path]  # the best policies
    scores: dict[str, Score]  # their evaluation, by brain; one with `unfinished` episodes is no score
    held_out: dict[str, float]  # for a run on demonstrations: agreement and KL, beside the baselines
    lessons: dict[str, int] = field(default_factory=dict)  # by parameter of the curriculum, counted from 0
    ratings: dict[str, float] = field(default_factory=dict)  # by behaviour, under self-play
    samples: bool = False  # whether the models sample their actions, in Unity as in `scores`
    stats: dict[str, float] = field(
        default_factory=dict
    )  # each statistic's mean over its latest 100 values in training
    findings: list[Finding] = field(default_factory=list)  # the doctor's

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    env: PathLike | object | None = None,
    algo: str | type | None = None,
    steps: int | None = None,
    effort: int | None = None,
    seed: int | None = None,
    run_id: str | None = None,
    results_dir: PathLike | None = None,
    num_envs: int | None = None,
    demos: PathLike | None = None,
    constraints: Constraints | None = None,
    settings: Mapping[str, Any] | None = None,
    side_channels: Sequence[Any] = (),
    callbacks: Sequence[Any] = (),
    sinks: Sequence[Any] = (),
    plugins: Sequence[Any] = (),
    resume: bool = False,
    force: bool = False,
    inference: bool = False,
    deterministic: bool = False,
    quiet: bool = False,
) -> Run:
    """Train, and leave a run folder. `config` is a YAML file or a mapping like one; `settings` takes dotted keys.

    The file may be one for mlagents-learn. With `inference`, the run's policies play, and nothing is learnt or written.
    For inverse-q, `constraints` takes one array for each sensor and returns which choices the policy may make.
    `callbacks` and `sinks` serve this call only. `plugins` are the names or objects that a stored run may import.
    """
    allow(plugins)
    named = {"env": env, "algo": algo, "steps": steps, "seed": seed, "run_id": run_id, "results_dir": results_dir}
    with speaking(quiet), recorded() as said:
        job = load_job(config, as_overrides(settings, **named, num_envs=num_envs, demos=demos, effort=effort), "user")
        job.speak()
        flags = Mode(resume, force, inference, deterministic)
        given, mode = settle_mode(job, flags, bool((settings or {}).get("run.initialize_from")))
        if mode.inference:
            played = infer(given, mode.deterministic, quiet, side_channels)
            return Run(**played._asdict(), models=[], held_out={})
    with claim(given, mode.force, mode.resume) as folder, speaking(quiet, folder.logs / "trainer.log", said):
        saved = resuming.find_checkpoint(folder) if mode.resume else None
        if saved:
            folder.require_allowed_plugins(training=True)
        whole = with_length(resuming.merge(folder.config(), given) if saved else given)
        if saved and _is_finished(saved, whole):
            return _hand_over_again(folder, saved)
        if constraints and not imitates(whole):
            raise BadInputError("`constraints` is for inverse-q. Other algorithms obey the scene's action masks.")
        check_before_launch(whole, fresh=not saved)
        if mode.force and folder.is_run:
            refuse_to_replace_inputs(whole, folder.path)
        if whole.run.live:
            check_display()
        demonstrations = Demonstrations(whole, constraints) if imitates(whole) else None
        resumption = Resumption(saved, given) if saved else None
        own = _Own(_made(Callback, whole.run.callbacks, callbacks), _made(Sink, whole.run.sinks, sinks), side_channels)
        return _train(whole, folder, resumption, demonstrations, own, mode.force, quiet)


class _Own(NamedTuple):
    """The user's objects."""

    callbacks: list[Callback]
    sinks: list[Sink]
    side_channels: Sequence[Any]


def _made(kind: type[T], named: Sequence[Plugin], given: Sequence[Any]) -> list[T]:
    trust(given)
    made = [own if isinstance(own, kind | str | dict) else name_of(own) for own in (*named, *given)]
    return [own if isinstance(own, kind) else build(own, kind) for own in made]  # type: ignore[arg-type]


def _train(
    config: Config,
    folder: RunFolder,
    resumption: Resumption | None,
    demonstrations: Demonstrations | None,
    own: _Own,
    force: bool,
    quiet: bool,
) -> Run:
    saved: Json = resumption.saved.state if resumption else {"steps": 0, "callbacks": {}}
    curriculum = Curriculum(config, saved["callbacks"].get(Lessons.name, {}))
    with contextlib.ExitStack() as stack:
        players, step = None, Step({})
        if demonstrations is None or "path" in config.env.model_fields_set:
            seed = (config.run.seed + saved["steps"]) % 2**31  # a resumed run must not meet its first episodes again
            players = stack.enter_context(open_players(config.env, seed, folder.logs, own.side_channels))
            players.recording = False
            players.set_parameters(curriculum.parameters())
            step = players.reset()
            log.info(f"Training in {config.env.path} ({players.description}) into {folder.path}.")
            if config.gif.sensor and config.env.path not in SCENES:
                choose_view(players.brains, config.gif)
        group: TrainerGroup
        if demonstrations:
            group, step = demonstrations.build_trainers(config, players, resumption), Step({})
        else:
            assert players
            group, step = survey_and_build(players, config, step, resumption)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(choose_threads(config, group.brains.values()))
        group.export()  # a policy that cannot be exported fails now, before --force has removed anything
        check_disk(folder, group.states(), config.run.save_replay)
        runner = Runner(
            players if players and not demonstrations else NoScene(), group, folder, stack.enter_context(Interrupts())
        )
        start_sinks(own.sinks, group, folder.path)
        if force:
            folder.clear()
        if not resumption:
            folder.mark_as_new()
        evaluator = HeldOutEvaluator(runner, players, demonstrations) if demonstrations else Evaluator(runner, players)
        reporter, checkpointer = Reporter(runner, stack, quiet, own.sinks), Checkpointer(runner)
        gifs, doctor = [Gifs(runner, players)] if players else [], Doctor(runner)
        with Spared("The run's versions and command line are not recorded."):
            record_launch(folder, players.description if players else "none", bool(resumption))
        for callback in own.callbacks:
            callback.attach(runner)
        runner.callbacks = [
            *own.callbacks,
            *([TrainingTarget(runner)] if config.run.target_window else []),
            evaluator,
            doctor,
            Ratings(runner, evaluator),
            Lessons(runner, curriculum),
            *gifs,
            History(runner),
            reporter,
            checkpointer,
        ]
        if players:
            players.pool.on_fault = checkpointer.save
        try:
            reason = runner.run(step)
        except OSError as error:
            raise RunError(
                f"Cannot write to {folder.path}: {error}. The earlier checkpoints are whole: free some space or "
                "mend the permissions, then go on with --resume."
            ) from error
    require_models(folder, checkpointer.export_failure)
    if not demonstrations:
        log.info(runner.time_split)
    for trainer in group.trainers:
        if (gamma := trainer.experience.gamma) < trainer.plan.settings.gamma - 1e-6:
            behaviors = " + ".join(trainer.team.role_of)
            log.info(f"{behaviors}: the discount ended at {gamma:.3g}. Giving agent.gamma fixes it at another.")
    if unseen := group.unseen_behaviors():
        log.warning(f"brains.{', '.join(unseen)} was never used: no agent had that behaviour name.")
    if any(spec.runtime == "legacy" for spec in group.brains.values()):
        log.info(LEGACY_NOTE)
    log.info(f"Stopped after {group.steps:,} steps: {reason}.", extra=FILE_ONLY)
    run = _describe_run(folder, group.trainers, checkpointer.models, group.steps, reporter.seconds_at_end, reason)
    return replace(run, stats={name: fmean(values) for name, values in reporter.recent_stats.items()})


def _is_finished(saved: Checkpoint, config: Config) -> bool:
    """At its length, and evaluated there."""
    counter = StepCounter(config, saved.state["behavior_steps"])
    counter.add_behaviors(behavior for plan in saved.plans for behavior in plan.team.role_of)
    counter.episodes = saved.state["episodes"]["count"]
    return counter.progress() >= 1 and saved.state["callbacks"][Evaluator.name]["at"] == saved.state["steps"]


def _hand_over_again(folder: RunFolder, saved: Checkpoint) -> Run:
    """The run may have been killed between its last checkpoint and its last export."""
    log.info(
        "The run is already at its length, and its scores are from then. To train on, pass a larger --steps or raise "
        "max_steps."
    )
    trainers = load_trainers(saved)
    models, failure = write_run_models(folder, trainers, folder.config().run.sample, Spared(EXPORT_FAILED))
    require_models(folder, failure)
    seconds = saved.state["callbacks"][Reporter.name]["seconds"]
    return _describe_run(folder, trainers, models, saved.state["steps"], seconds, "nothing left to do")


def _describe_run(
    folder: RunFolder, trainers: Sequence[TeamTrainer], models: list[Path], steps: int, seconds: float, reason: str
) -> Run:
    bests, status = [trainer.best for trainer in trainers if trainer.best and not trainer.best.stale], folder.status()
    return Run(
        *(folder.path, steps, seconds, reason, models),
        scores={brain: score for best in bests for brain, score in best.brains.items()},
        held_out={name: value for best in bests for name, value in best.figures.items()},
        lessons=status.get("lessons", {}),
        ratings=status.get("ratings", {}),
        samples=folder.config().run.sample,
        findings=[Finding.from_dict(own) for own in status.get("findings", []) if not own["harmless"]],
    )
