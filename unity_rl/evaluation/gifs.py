"""Records one agent's episodes as a GIF: from a camera sensor, the environment's renderer, or as a chart."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.errors import BadInputError, RunError, suggest
from unity_rl.evaluation.play import play
from unity_rl.evaluation.results import DRAW, LOSS, WIN, points_of
from unity_rl.evaluation.scores import Player
from unity_rl.onnx_export.policy import Policy
from unity_rl.reporting.chart import Chart
from unity_rl.reporting.gif import GifFile, Reel, picture_of
from unity_rl.scenes import SCENES
from unity_rl.settings.config import Config, EnvSettings, GifSettings
from unity_rl.spec import BrainSpec

log = logging.getLogger(__name__)
RESULTS = {WIN: "beats", DRAW: "draws with", LOSS: "loses to"}
MAX_EXCHANGES = 20_000  # for each episode, in a scene whose episodes never end


@dataclass(frozen=True)
class Recording:
    path: Path
    returns: list[float]  # of the episodes shown


def with_camera(settings: EnvSettings) -> EnvSettings:
    """One player; and for a built-in scene one arena, which draws itself."""
    changes: dict[str, object] = {"num_envs": 1}
    if settings.path in SCENES:
        # A legacy protocol sends no sensor names, so an added camera would pass for one that the policy lacks.
        camera = [] if any(word.startswith("--legacy") for word in settings.args) else ["--camera"]
        changes |= {"args": (*settings.args, *camera, "--arenas", "1"), "no_graphics": False}
    return settings.model_copy(update=changes)


def choose_view(brains: Mapping[str, BrainSpec], gif: GifSettings) -> tuple[BrainSpec, int | None]:
    """The brain to follow, and the position of its camera if it has one."""
    specs = [spec for spec in brains.values() if gif.brain in (None, spec.name, spec.behavior)]
    if not specs:
        raise BadInputError(f"There is no brain '{gif.brain}' to record. {suggest(gif.brain or '', brains)}")
    cameras = [(spec, i) for spec in specs for i, sensor in enumerate(spec.sensors) if sensor.kind == "image"]
    if gif.sensor is not None:
        names = [spec.sensors[index].name for spec, index in cameras]
        cameras = [(spec, index) for spec, index in cameras if gif.sensor in (spec.sensors[index].name, str(index))]
        if not cameras:
            raise BadInputError(f"There is no camera '{gif.sensor}' to record. {suggest(gif.sensor, names)}")
    if not cameras:
        return specs[0], None
    return max(cameras, key=lambda view: (view[0].sensors[view[1]].record_only, view[0].sensors[view[1]].pixels))


def _episodes(env: Env, policy: Player, gif: GifSettings, explain: bool) -> Iterator[tuple[Reel, float, float]]:
    """Follows one agent at a time, each from its episode's start. Gives its frames, its return and its points."""
    exchanges = play(env, policy.act)
    for exchange in islice(exchanges, 500):  # noqa: B007 (the brain that was asked for may appear late)
        if gif.brain is None or any(gif.brain in (spec.name, spec.behavior) for spec in env.brains.values()):
            break
    spec, camera = choose_view(env.brains, gif)
    rendered = gif.sensor is None and env.render() is not None
    if explain and camera is None and not rendered:
        log.info("The scene has no camera sensor, so the GIF is a chart. docs/recording.md shows how to add one.")
    followed, reel, chart, waited = None, Reel(gif.max_frames, gif.size), Chart(spec.actions, spec.behavior), 0
    while True:
        so_far = partial(exchange.episodes.so_far, spec.name)
        for episode in exchange.ended:
            if (episode.brain, episode.agent) == (spec.name, followed):
                ends = exchange.step.brains[spec.name].terminals
                yield reel, episode.total, float(points_of(ends)[ends.ids == followed][0])
                followed, waited = None, 0
        if followed is not None and exchange.step.abandons(followed):
            followed = None
        if (waited := waited + 1) > MAX_EXCHANGES:
            if followed is None:
                raise RunError(f"No agent of {spec.name} started an episode to record. Choose another with --brain.")
            yield reel, so_far(followed).total, DRAW
            exchanges, followed, waited = play(env, policy.act), None, 0
        elif own := exchange.actions.get(spec.name):
            decisions = exchange.step.brains[spec.name].decisions
            if followed is None:
                followed = next((agent for agent in decisions.ids.tolist() if not so_far(agent).length), None)
                reel, chart = Reel(gif.max_frames, gif.size), Chart(spec.actions, spec.behavior)
            for row in np.flatnonzero(decisions.ids == followed):
                if rendered:
                    reel.add(lambda: np.asarray(env.render()))
                elif camera is not None:
                    reel.add(partial(picture_of, decisions.observations[camera][row], spec.sensors[camera].pixels))
                else:
                    chart.add(own.continuous[row], own.discrete[row], so_far(int(decisions.ids[row])).total)
                    reel.add(chart.frame)
        exchange = next(exchanges)


def record_gif(
    env: Env,
    policy: Player,
    gif: GifSettings,
    out: Path,
    episodes: int = 1,
    above: float | None = None,
    explain: bool = True,
    contestants: tuple[str, str] | None = None,
) -> Recording:
    """Write the best of the episodes, or all that return more than `above`."""
    file, returns = GifFile(out, gif.fps, gif.max_frames), []
    best: tuple[Reel | None, float, list[str]] = None, -math.inf, []
    was_recording, env.recording = env.recording, True
    try:
        for reel, total, points in islice(_episodes(env, policy, gif, explain), episodes):
            caption = [gif.caption] if gif.caption else []
            caption += [f" {RESULTS[points]} ".join(contestants)] if contestants else []
            if above is not None and total > above:
                file.add(reel, caption)
                returns.append(total)
            if total > best[1]:
                best = reel, total, caption
    finally:
        env.recording = was_recording
    if above is None and best[0]:
        file.add(best[0], best[2])
        returns.append(best[1])
    if not returns:
        raise RunError(f"No episode returned more than {above:g}; the best was {best[1]:.4g}. Lower --above.")
    file.save()
    return Recording(out, returns)


def record_run_gif(env: Env, policy: Policy, config: Config, out: Path) -> None:
    """During training. A built-in scene is recorded in a copy of its own, so that training never pays for pictures."""
    if config.env.path not in SCENES:
        record_gif(env, policy, config.gif, out, explain=not any(out.parent.glob("*.gif")))
        return
    # Without the wire the scene draws only the frames that are kept. The player's own flags need the player.
    alone = EnvSettings(path=config.env.path, parameters=config.env.parameters, num_areas=1, in_process=True)
    settings = (
        with_camera(config.env).model_copy(update={"base_port": None})
        if config.env.args or config.gif.sensor
        else alone
    )
    with open_players(settings, config.run.seed) as twin:
        record_gif(twin, Policy(twin.brains, policy.models, policy.teams), config.gif, out)
