"""`train --inference`: plays a run's last policies in the scene, and neither learns nor writes."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, pstdev
from typing import NamedTuple

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.config import brains as routing
from unity_rl.config.loading import user_path
from unity_rl.config.settings import Config
from unity_rl.errors import BadInputError
from unity_rl.experience.episodes import Episode, EpisodeTracker
from unity_rl.export.policy import Policy
from unity_rl.report.progress import Progress
from unity_rl.spec import Step
from unity_rl.training import resuming
from unity_rl.training.configuring import with_length
from unity_rl.training.curriculum import parameters_at
from unity_rl.training.evaluation import Score
from unity_rl.training.folder import RunFolder, choose_path
from unity_rl.training.playing import load_policy

log = logging.getLogger(__name__)


class Played(NamedTuple):
    path: Path
    steps: int
    seconds: float
    stopped_because: str
    scores: dict[str, Score]


def infer(given: Config, deterministic: bool, quiet: bool, side_channels: Sequence[object]) -> Played:
    """The folder may also be one that mlagents-learn wrote: its ONNX files are played."""
    start = routing.starting_run(given)
    folder = RunFolder(user_path(start) if start else choose_path(given, force=False, resume=True))
    files = sorted(folder.path.glob("*.onnx"))
    if not files:
        raise BadInputError(
            f"--inference plays a trained run, and {folder.path} has no policy. Name the run with --run-id and "
            "--results-dir, or with --initialize-from."
        )
    is_own = folder.is_run and not start
    config = with_length(resuming.merge(folder.config(), given) if is_own else given)
    lessons = folder.status().get("lessons", {}) if is_own else {}
    settings = config.env.model_copy(update={"parameters": parameters_at(config, lessons)})
    with open_players(settings, config.run.seed, side_channels=side_channels) as players:
        players.filming = False
        step = players.reset()
        source = folder.path if folder.is_run else files
        policy = load_policy(source, players, sample=not deterministic, final=folder.is_run)
        length = config.run.steps or routing.learning_length(config, {s.behavior for s in players.brains.values()})
        log.info(f"Playing {folder.path} without learning, for {length:,} steps or until Ctrl-C.")
        return _play(players, policy, step, length, quiet, folder.path)


def _play(env: Env, policy: Policy, step: Step, length: int, quiet: bool, path: Path) -> Played:
    tracker, steps, began, reason = EpisodeTracker(), 0, time.monotonic(), "inference done"
    episodes: dict[str, list[Episode]] = defaultdict(list)
    means: dict[str, float] = {}
    with Progress(length, 0, quiet) as progress:
        try:
            while steps < length:
                for episode in tracker.update(step):
                    episodes[episode.brain].append(episode)
                    means[episode.brain] = fmean(own.total for own in episodes[episode.brain][-100:])
                steps += step.decision_count
                progress.update(steps, means)
                step = env.step(policy.act(step))
        except KeyboardInterrupt:
            reason = "interrupted"
    return Played(path, steps, time.monotonic() - began, reason, {b: _score(own) for b, own in episodes.items()})


def _score(episodes: list[Episode]) -> Score:
    totals = [episode.total for episode in episodes]
    return Score(fmean(totals), pstdev(totals), len(totals), fmean(episode.length for episode in episodes), 0)
