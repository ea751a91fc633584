"""`train --inference`: plays a run's last policies in the scene, and neither learns nor writes."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.config import brains as routing
from unity_rl.config.arguments import with_length
from unity_rl.errors import BadInputError
from unity_rl.evaluation.jitter import JitterMeter
from unity_rl.evaluation.play import Exchange, play
from unity_rl.evaluation.scores import Sample, Score
from unity_rl.evaluation.sources import policy_maker
from unity_rl.files import user_path
from unity_rl.onnx_export.policy import Policy
from unity_rl.reporting.progress import Progress
from unity_rl.reporting.recent import RecentReturns
from unity_rl.runs import resuming
from unity_rl.runs.claiming import choose_path
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.needs import FOR_PLAYING
from unity_rl.runs.starting import given_keys
from unity_rl.settings.config import Config
from unity_rl.steps import Step

log = logging.getLogger(__name__)


class Inference(NamedTuple):
    """What `train --inference` played, and how it scored."""

    path: Path
    steps: int
    seconds: float
    stopped_because: str
    scores: dict[str, Score]


def infer(given: Config, deterministic: bool, quiet: bool, side_channels: Sequence[object]) -> Inference:
    """Play a run's last policies. The folder may also be one that mlagents-learn wrote: its ONNX files are played."""
    start = routing.starting_run(given)
    folder = RunFolder(user_path(start) if start else choose_path(given, force=False, resume=True))
    files = sorted(folder.path.glob("*.onnx"))
    if not files:
        raise BadInputError(
            f"--inference plays a trained run, and {folder.path} has no policy. Name the run with --run-id and "
            "--results-dir, or with --initialize-from."
        )
    uses_run_settings = folder.is_run and not start
    if uses_run_settings:
        folder.trust().require((FOR_PLAYING | {"env.ray"}) - given_keys(given))
    config = with_length(resuming.merge(folder.config(), given) if uses_run_settings else given)
    lessons = folder.status().get("lessons", {}) if uses_run_settings else {}
    settings = config.env.model_copy(update={"parameters": config.parameters_at(lessons)})
    with open_players(settings, config.run.seed, side_channels=side_channels) as players:
        players.recording = False
        step = players.reset()
        source = folder.path if folder.is_run else files
        policy = policy_maker(source, not deterministic, folder.is_run)(players)
        behaviors = {spec.behavior for spec in players.brains.values()}
        length = config.run.steps or routing.learning_length(config, behaviors)
        log.info(f"Playing {folder.path} without learning, for {length:,} steps or until Ctrl-C.")
        return _play(players, policy, step, length, quiet, folder.path)


def _note_actions(env: Env, exchange: Exchange, meters: dict[int, JitterMeter]) -> None:
    """Give each deciding agent's actions to the meter of its episode."""
    for agent in list(filter(exchange.step.abandons, meters)):
        del meters[agent]
    for brain, (_, decisions) in exchange.step.brains.items():
        for row, agent in enumerate(decisions.ids.tolist()):
            if agent not in meters:
                meters[agent] = JitterMeter(env.brains[brain].actions)
            meters[agent].add(exchange.actions[brain], decisions.allowed, row)


def _play(env: Env, policy: Policy, first: Step, length: int, quiet: bool, path: Path) -> Inference:
    exchanges = play(env, policy.act, first)
    steps = 0
    began = time.monotonic()
    reason = "inference done"
    episodes: dict[str, list[Sample]] = defaultdict(list)
    meters: dict[int, JitterMeter] = {}  # by agent
    recent: dict[str, RecentReturns] = defaultdict(RecentReturns)
    means: dict[str, float] = {}
    with Progress(length, 0, quiet) as progress:
        try:
            while steps < length:
                exchange = next(exchanges)
                for episode in exchange.ended:
                    reversals = meters.pop(episode.agent).reversals()
                    sample = Sample(
                        episode.total, episode.length, reward_parts=episode.reward_parts, events=episode.events
                    )
                    episodes[episode.brain].append(sample._replace(reversals=reversals))
                    recent[episode.brain].add(steps, episode.total)
                    means[episode.brain] = recent[episode.brain].mean
                _note_actions(env, exchange, meters)
                steps += exchange.step.decision_count
                progress.update(steps, means)
        except KeyboardInterrupt:
            reason = "interrupted"
    seconds = time.monotonic() - began
    scores = {brain: Score.of(samples) for brain, samples in episodes.items()}
    return Inference(path, steps, seconds, reason, scores)
