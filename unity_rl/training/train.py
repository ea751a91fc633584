"""The `train` verb."""

import contextlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import is_foreign, open_players
from unity_rl.config.loading import PathLike
from unity_rl.config.mlagents.translation import Mode
from unity_rl.config.settings import Config
from unity_rl.errors import BadInputError, UnityRLError
from unity_rl.report.live import check_display
from unity_rl.scenes import SCENES
from unity_rl.spec import BrainSpec
from unity_rl.training import resuming
from unity_rl.training.agent import Agent, meet
from unity_rl.training.configuring import read_job, with_length
from unity_rl.training.console import recorded, speaking
from unity_rl.training.curriculum import Curriculum
from unity_rl.training.evaluation import Score
from unity_rl.training.exporting import LEGACY_NOTE
from unity_rl.training.filming import choose_view, film_run
from unity_rl.training.folder import RunFolder, claim
from unity_rl.training.hardware import choose_threads
from unity_rl.training.imitation import Constraints, Demonstrations, ImitationTrainer, imitates
from unity_rl.training.inference import infer
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.reporter import Reporter
from unity_rl.training.squad import Squad
from unity_rl.training.starting import check_before_launch, settle_mode
from unity_rl.training.trainer import Session, Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever a run's path is wanted."""

    path: Path
    steps: int
    seconds: float
    stopped_because: str
    models: list[Path]  # the best policies
    scores: dict[str, Score]  # their evaluation, by brain; empty if the run was stopped before any
    held_out: dict[str, float]  # for a run on demonstrations: agreement and KL, beside the baselines
    lessons: dict[str, int] = field(default_factory=dict)  # by parameter of the curriculum, counted from 0
    ratings: dict[str, float] = field(default_factory=dict)  # by behaviour, under self-play
    samples: bool = False  # whether the models sample their actions, in Unity as in `scores`

    def __fspath__(self) -> str:
        return str(self.path)


def train(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    env: PathLike | None = None,
    algo: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    run_id: str | None = None,
    results_dir: PathLike | None = None,
    num_envs: int | None = None,
    demos: PathLike | None = None,
    constraints: Constraints | None = None,
    settings: Mapping[str, Any] | None = None,
    side_channels: Sequence[Any] = (),
    resume: bool = False,
    force: bool = False,
    inference: bool = False,
    deterministic: bool = False,
    quiet: bool = False,
) -> Run:
    """Train, and leave a run folder. `config` is a YAML file or a mapping like one; `settings` takes dotted keys.

    The file may be one for mlagents-learn. With `inference`, the run's policies play, and nothing is learnt or written.
    For inverse-q, `constraints` takes one array for each sensor and returns which choices the policy may make.
    """
    named = {"env": env, "algo": algo, "steps": steps, "seed": seed, "run_id": run_id, "results_dir": results_dir}
    with speaking(quiet), recorded() as said:
        job = read_job(config, settings, **named, num_envs=num_envs, demos=demos)
        job.speak()
        flags = Mode(resume, force, inference, deterministic)
        given, mode = settle_mode(job, flags, bool((settings or {}).get("run.initialize_from")))
        if mode.inference:
            played = infer(given, mode.deterministic, quiet, side_channels)
            return Run(**played._asdict(), models=[], held_out={})
    with claim(given, mode.force, mode.resume) as folder, speaking(quiet, folder.logs / "trainer.log", said):
        saved = resuming.find_checkpoint(folder) if mode.resume else None
        whole = with_length(resuming.merge(folder.config(), given) if saved else given)
        if saved and resuming.is_finished(saved, whole):
            return _describe_run(folder, resuming.finished_squads(folder, saved), saved.state, "nothing left to do")
        if constraints and not imitates(whole):
            raise BadInputError("`constraints` is for inverse-q. Other algorithms obey the scene's action masks.")
        check_before_launch(whole, fresh=not saved)
        curriculum = Curriculum(whole, saved.state.get("curriculum", {}) if saved else {})
        if whole.run.live:
            check_display()
        demonstrations = Demonstrations(whole, constraints) if imitates(whole) else None
        with contextlib.ExitStack() as stack:
            players, step = None, None
            if demonstrations is None or "path" in whole.env.model_fields_set:
                # A resumed run must not meet the very episodes that it began with.
                players_seed = (whole.run.seed + (saved.state["steps"] if saved else 0)) % 2**31
                players = stack.enter_context(open_players(whole.env, players_seed, folder.logs, side_channels))
                players.filming = False
                players.set_parameters(curriculum.parameters())
                step = players.reset()
                log.info(f"Training in {whole.env.path} ({players.description}) into {folder.path}.")
                if whole.gif.sensor and whole.env.path not in SCENES:
                    choose_view(players.brains, whole.gif)
            resumption = resuming.Resumption(saved, given) if saved else None
            if demonstrations:
                agent = demonstrations.make_agent(whole, players, resumption)
            else:
                assert players and step
                agent, step = meet(players, whole, step, resumption)
            stack.enter_context(_torch_set_for(whole, agent.brains.values()))
            agent.export()  # a policy that cannot be exported fails now, before --force has removed anything
            interrupts = stack.enter_context(Interrupts())
            if not saved:
                folder.start_afresh()
            shown = whole.run.model_copy(update={"steps": agent.quotas.length})
            with Reporter(folder, shown, quiet, saved.state if saved else None) as reporter:
                session = Session(players, agent, folder, reporter, interrupts, saved, curriculum)
                trainer = ImitationTrainer(session, demonstrations) if demonstrations else Trainer(session)
                if players:
                    players.pool.on_fault = trainer.save
                reason = trainer.run(step)
                state = {"steps": agent.steps, "reporter": {"seconds": reporter.seconds}}
            _sign_off(agent, trainer.coach.config, players, folder, interrupts)
    return replace(_describe_run(folder, agent.squads, state, reason), models=trainer.models)


@contextlib.contextmanager
def _torch_set_for(config: Config, specs: Iterable[BrainSpec]) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(choose_threads(config, specs))
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _sign_off(agent: Agent, config: Config, env: Env | None, folder: RunFolder, interrupts: Interrupts) -> None:
    for name in agent.unseen_behaviors():
        log.warning(f"brains.{name} was never used: no agent had that behaviour name.")
    if any(spec.runtime == "legacy" for spec in agent.brains.values()):
        log.info(LEGACY_NOTE)
    draws_itself = config.env.path in SCENES or is_foreign(config.env)
    if env and (draws_itself if config.gif.final is None else config.gif.final):
        try:
            with interrupts.allowed():
                film_run(env, agent.policy(env, best=True), config, folder.path / "episode.gif")
        except KeyboardInterrupt:
            log.info("No episode.gif was recorded; `unity-rl record` makes one.")
        except UnityRLError as error:
            log.warning(f"No episode.gif was recorded: {error}")


def _describe_run(folder: RunFolder, squads: Sequence[Squad], state: Mapping[str, Any], reason: str) -> Run:
    bests, status = [squad.best for squad in squads if squad.best], folder.status()
    return Run(
        path=folder.path,
        steps=state["steps"],
        seconds=state["reporter"]["seconds"],
        stopped_because=reason,
        models=[path for own in folder.models().values() for path in own],
        scores={brain: score for best in bests for brain, score in best.brains.items()},
        held_out={name: value for best in bests for name, value in best.figures.items()},
        lessons=status.get("lessons", {}),
        ratings=status.get("ratings", {}),
        samples=folder.config().run.sample,
    )
