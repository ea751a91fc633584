"""Records one agent's episodes as a GIF: from a camera sensor, the environment's renderer, or as a chart."""

import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.config.settings import Config, EnvSettings, GifSettings
from unity_rl.errors import BadInputError, RunError, suggest
from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.export.policy import Policy
from unity_rl.report.gif import Chart, GifFile, Reel, picture_of
from unity_rl.scenes import SCENES
from unity_rl.spec import BrainSpec

log = logging.getLogger(__name__)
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


def _episodes(env: Env, policy: Policy, gif: GifSettings, explain: bool) -> Iterator[tuple[Reel, float]]:
    """Follows one agent at a time, each from its episode's start."""
    step, tracker = env.reset(), EpisodeTracker()
    for _ in range(500):  # the brain that was asked for may appear late
        if gif.brain is None or any(gif.brain in (spec.name, spec.behavior) for spec in env.brains.values()):
            break
        step = env.step(policy.act(step))
    spec, camera = choose_view(env.brains, gif)
    rendered = gif.sensor is None and env.render() is not None
    if explain and camera is None and not rendered:
        log.info("The scene has no camera sensor, so the GIF is a chart. docs/recording.md shows how to add one.")
    followed, reel, chart, exchanges = None, Reel(gif.max_frames), Chart(spec.actions, spec.behavior), 0
    while True:
        totals = [e.total for e in tracker.update(step) if (e.brain, e.agent) == (spec.name, followed)]
        if followed is not None and step.abandons(followed) and not totals:
            followed = None
        if (exchanges := exchanges + 1) > MAX_EXCHANGES:
            if followed is None:
                raise RunError(f"No agent of {spec.name} started an episode to record. Choose another with --brain.")
            yield reel, totals[0] if totals else tracker.so_far(spec.name, followed).total
            step, followed, exchanges = env.reset(), None, 0
            continue
        if totals:
            yield reel, totals[0]
            followed, exchanges = None, 0
        actions = policy.act(step)
        if spec.name in actions:
            decisions = step.brains[spec.name].decisions
            if followed is None:
                followed = next((a for a in decisions.ids.tolist() if not tracker.so_far(spec.name, a).length), None)
                reel, chart = Reel(gif.max_frames), Chart(spec.actions, spec.behavior)
            for row in np.flatnonzero(decisions.ids == followed):
                if rendered:
                    reel.add(lambda: np.asarray(env.render()))
                elif camera is not None:
                    reel.add(partial(picture_of, decisions.observations[camera][row], spec.sensors[camera].pixels))
                else:
                    own, total = actions[spec.name], tracker.so_far(spec.name, int(decisions.ids[row])).total
                    chart.add(own.continuous[row], own.discrete[row], total)
                    reel.add(chart.frame)
        step = env.step(actions)


def film(
    env: Env,
    policy: Policy,
    gif: GifSettings,
    out: Path,
    episodes: int = 1,
    above: float | None = None,
    explain: bool = True,
) -> Recording:
    """Write the best of the episodes, or all that return more than `above`."""
    file, returns = GifFile(out, gif.fps, gif.max_frames), []
    best: tuple[Reel | None, float] = None, -math.inf
    was_filming, env.filming = env.filming, True
    try:
        for _, (reel, total) in zip(range(episodes), _episodes(env, policy, gif, explain), strict=False):
            if above is not None and total > above:
                file.add(reel)
                returns.append(total)
            if total > best[1]:
                best = reel, total
    finally:
        env.filming = was_filming
    if above is None and best[0]:
        file.add(best[0])
        returns.append(best[1])
    if not returns:
        raise RunError(f"No episode returned more than {above:g}; the best was {best[1]:.4g}. Lower --above.")
    file.save()
    return Recording(out, returns)


def film_run(env: Env, policy: Policy, config: Config, out: Path) -> None:
    """During training. A built-in scene is filmed in a copy of its own, so that training never pays for pictures."""
    if config.env.path not in SCENES:
        film(env, policy, config.gif, out, explain=not any(out.parent.glob("*.gif")))
        return
    # Without the wire the scene draws only the frames that are kept. The player's own flags need the player.
    alone = EnvSettings(path=config.env.path, parameters=config.env.parameters, num_areas=1, in_process=True)
    settings = (
        with_camera(config.env).model_copy(update={"base_port": None})
        if config.env.args or config.gif.sensor
        else alone
    )
    with open_players(settings, config.run.seed) as twin:
        film(twin, Policy(twin.brains, policy.models, policy.teams), config.gif, out)
