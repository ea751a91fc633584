"""Chooses the one change that would most speed up a run like this one."""

from unity_rl.adapters.opening import is_build, speaks_unity
from unity_rl.settings.agent import PlayingSettings
from unity_rl.settings.config import EnvSettings
from unity_rl.training.trainer_group import TrainerGroup


def speed_advice(slowest_part: str, agents: int, group: TrainerGroup) -> str | None:
    """Return one sentence of advice, or None if nothing is left to change. `slowest_part` is one of a `TimeSplit`."""
    env = group.config.env
    if agents == 1:
        return f"The scene has only one agent. To train faster, {_add_copies(env)}."
    if slowest_part == "learning":
        return _for_slow_learning(group)
    if slowest_part == "evaluation":
        return "Scoring took the most time. To train faster, raise eval.every or lower eval.episodes."
    if slowest_part == "reports and saving":
        return "Saving took the most time. To train faster, raise run.checkpoint_seconds."
    if slowest_part == "simulation":
        if not speaks_unity(env):  # it is simulated in this process, where copies would only take turns
            return None
        return f"Waiting for the scene took the most time. To train faster, {_for_a_slow_scene(group)}."
    return f"Passing observations and actions took the most time. To train faster, {_add_copies(env)}."


def _add_copies(env: EnvSettings) -> str:
    if env.path == "editor":
        return "add copies of its training area to the scene"
    if is_build(env):
        return f"add copies of its training area to the scene, or of the player with --num-envs {2 * env.num_envs}"
    return "add copies with --num-areas"


def _has_cameras(group: TrainerGroup) -> bool:
    return any(sensor.kind == "image" for spec in group.brains.values() for sensor in spec.sensors)


def _for_slow_learning(group: TrainerGroup) -> str | None:
    if _has_cameras(group) and all(trainer.resources.device == "cpu" for trainer in group.trainers):
        return "Learning took the most time. To train faster, use a GPU with --device cuda."
    effort = max(int(trainer.plan.settings.group(PlayingSettings).effort) for trainer in group.trainers)
    if effort > 1:
        return f"Learning took the most time. To train faster, try --effort {effort - 1}, which may need more steps."
    return None


def _for_a_slow_scene(group: TrainerGroup) -> str:
    env = group.config.env
    if env.path == "editor":
        return "make a build, and run several players with --num-envs"
    if is_build(env) and not (env.no_graphics or _has_cameras(group)):
        return "add --no-graphics"
    return f"run more players with --num-envs {2 * env.num_envs}"
