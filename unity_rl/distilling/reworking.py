"""Carries out `export --parameters` and `export --with-value`, in a scene that is launched for them."""

import logging
from dataclasses import dataclass
from pathlib import Path

import onnxruntime
import torch

from unity_rl.adapters.opening import open_players
from unity_rl.distilling.comparing import compare
from unity_rl.distilling.examples import Cast
from unity_rl.distilling.shrinking import ROUNDS, Shrinking, oversized
from unity_rl.distilling.value import with_values
from unity_rl.evaluation.standalone import Scorer
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.hardware import choose_threads
from unity_rl.reporting.progress import Display
from unity_rl.runs.model_files import write_models
from unity_rl.settings.config import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reworking:
    """What to make of a run's models."""

    parameters: int | None  # the most in each distilled model; None leaves the policies as they are
    with_value: bool
    steps: int  # decisions to play for each of the two
    episodes: int  # for each score


def rework(cast: Cast, wanted: Reworking, config: Config, horizon: int, target: Path) -> list[Path]:
    """Write the reworked models into the folder `target`. Ctrl-C keeps what there is so far."""
    to_shrink = oversized(cast.trained, wanted.parameters) if wanted.parameters else set()
    for behavior in sorted(cast.trained.keys() - to_shrink) if to_shrink else ():
        log.info(f"{behavior} already has no more parameters than that, so its policy stays as it is.")
    seed = config.run.seed
    torch.manual_seed(seed)
    onnxruntime.set_seed(seed)
    with open_players(config.env, seed) as players, Display() as display:
        display.show(0, 1, "waiting for the player")
        scene = tracked(players)
        torch.set_num_threads(choose_threads(config, scene.brains.values()))
        if wanted.parameters:
            shrinking = Shrinking(scene, cast, to_shrink, wanted.parameters, seed)
            try:
                shrinking.run(wanted.steps, display)
                write_models(target, shrinking.cast.trained)  # first, so that a failure in what follows loses nothing
                _report(Scorer(scene, display, horizon), cast, shrinking.cast, wanted.episodes, seed)
            except KeyboardInterrupt:
                if not shrinking.has_every_student:
                    raise
                log.warning(
                    f"Interrupted after {shrinking.rounds_done} of {ROUNDS} rounds. The smaller models are written as "
                    f"they were then{', without a value' if wanted.with_value else ''}. `unity-rl eval` scores them."
                )
                return write_models(target, shrinking.cast.trained)
            cast = shrinking.cast
        if wanted.with_value:
            cast = with_values(scene, cast, wanted.steps, seed, display)
        return write_models(target, cast.trained)


def _report(scorer: Scorer, full: Cast, small: Cast, episodes: int, seed: int) -> None:
    for comparison in compare(scorer, full, small, episodes, seed):
        log.info(f"{comparison.brain}, the full model: {comparison.full}")
        log.info(f"{comparison.brain}, the smaller model: {comparison.small}")
        log.log(logging.INFO if comparison.is_kept else logging.WARNING, comparison.verdict())
