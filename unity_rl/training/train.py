"""The `train` verb."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.config.loading import PathLike
from unity_rl.config.settings import Config
from unity_rl.errors import BadInputError
from unity_rl.report.live import check_display
from unity_rl.scenes import SCENES
from unity_rl.training.agent import Agent
from unity_rl.training.configuring import configure
from unity_rl.training.console import speaking
from unity_rl.training.evaluation import Score
from unity_rl.training.exporting import LEGACY_NOTE
from unity_rl.training.filming import choose_view
from unity_rl.training.folder import claim
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.reporter import Reporter
from unity_rl.training.trainer import Trainer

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

    def __fspath__(self) -> str:
        return str(self.path)


@contextlib.contextmanager
def _torch_set_for(config: Config, env: Env) -> Iterator[None]:
    """Small networks gain nothing from threads, and convolutions get the cores that the players leave."""
    sees = any(spec.sensors[index].kind == "image" for spec in env.brains.values() for index in spec.sensed)
    spare = min(max((os.cpu_count() or 1) // 2 - config.env.num_envs + 1, 1), 8)
    before = torch.get_num_threads()
    torch.set_num_threads(config.run.threads or (spare if sees else 1))
    torch.set_flush_denormal(True)  # the optimiser's moments for idle units decay into these, which are slow
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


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
    settings: Mapping[str, Any] | None = None,
    side_channels: Sequence[Any] = (),
    force: bool = False,
    quiet: bool = False,
) -> Run:
    """Train, and leave a run folder. `config` is a YAML file or a mapping like one; `settings` takes dotted keys."""
    whole = configure(
        config,
        settings,
        env=env,
        algo=algo,
        steps=steps,
        seed=seed,
        run_id=run_id,
        results_dir=results_dir,
        num_envs=num_envs,
    )
    if whole.run.live:
        check_display()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(claim(whole, force))
        stack.enter_context(speaking(quiet, folder.logs / "trainer.log"))
        players = stack.enter_context(open_players(whole.env, whole.run.seed, folder.logs, side_channels))
        players.filming = False
        step = players.reset()
        log.info(f"Training in {whole.env.path} ({players.description}) into {folder.path}.")
        if whole.gif.sensor and whole.env.path not in SCENES:
            choose_view(players.brains, whole.gif)
        stack.enter_context(_torch_set_for(whole, players))
        agent = Agent(players, whole, step)
        agent.export()  # a policy that cannot be exported fails now, and not after hours
        if agent.surveyed:
            step = players.reset()
        interrupts = stack.enter_context(Interrupts())
        folder.clear()
        with Reporter(folder, whole.run, quiet) as reporter:
            trainer = Trainer(players, agent, folder, reporter, interrupts)
            reason = trainer.run(step)
            seconds = reporter.seconds
        for name in agent.unseen_behaviors():
            log.warning(f"brains.{name} was never used: no agent had that behaviour name.")
        if any(spec.runtime == "legacy" for spec in players.brains.values()):
            log.info(LEGACY_NOTE)
        try:
            trainer.record_best()
        except KeyboardInterrupt:
            log.info("No episode.gif was recorded; `unity-rl record` makes one.")
        except BadInputError as error:
            log.warning(f"No episode.gif was recorded: {error}")
    scores = {brain: score for best in trainer.best.values() for brain, score in best.brains.items()}
    return Run(folder.path, agent.steps, seconds, reason, [p for own in folder.models().values() for p in own], scores)
