"""One memory budget for a run, and the rows that each team's buffer gets within it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from unity_rl.errors import BadInputError
from unity_rl.experience.buffer import ROLLOUTS_HELD, Column, row_bytes, team_columns
from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import (
    ActorCriticSettings,
    NetworkSettings,
    OfflineSettings,
    ReplaySettings,
    RolloutSettings,
    SharingSettings,
)

IMAGE_COPIES, LAYER_COPIES = 5, 16  # floats that an update holds for each input value, and each unit of a layer
WIDE_ENCODERS = {"resnet": 30, "match3": 180}  # further channels that they hold at full size


@dataclass(frozen=True)
class Resources:
    """What a run gives one trainer."""

    steps: int
    free_memory: float
    seed: int = 0
    device: str = "cpu"
    demonstrated: int = 0  # rows of demonstrations to make room for
    threads: int = 1


def columns_of(plan: Plan) -> dict[str, Column]:
    kind = plan.settings.algorithm()
    return team_columns(plan.team, {role.name: kind.notes(plan.settings, role) for role in plan.team.roles})


def update_bytes(plan: Plan) -> int:
    """Estimate the memory that one update holds at its peak."""
    team, settings = plan.team, plan.settings
    sensors = [role.spec.sensors[index] for role in team.roles for _ in range(role.size) for index in role.spec.sensed]
    inputs = sum(math.prod(sensor.shape) for sensor in sensors)
    pixels = sum(math.prod(sensor.shape[1:]) for sensor in sensors if sensor.kind == "image")
    inputs += pixels * WIDE_ENCODERS.get(settings.visual_encoder or "", 0)
    features = sum(sensor.shape[0] if sensor.kind == "vector" else 64 for sensor in sensors)

    units = settings.group(ReplaySettings).bins
    if isinstance(settings, ActorCriticSettings):
        units += sum(settings.actor_layers) + sum(settings.critic_layers)
    else:
        units += sum(settings.group(NetworkSettings).layers)
    seen_of_team = 0
    if isinstance(settings, SharingSettings):
        seen_of_team = {"central": features, "attention": team.size, "local": 0}[settings.critic_input]
    rows = batch_size_of(plan) // (team.size if isinstance(settings, RolloutSettings) else 1) + 1
    return int(4 * rows * (IMAGE_COPIES * inputs + team.size * (LAYER_COPIES * units + 6 * seen_of_team)))


def batch_size_of(plan: Plan) -> int:
    settings = plan.settings
    return (settings.batch_size or 1) if isinstance(settings, ReplaySettings | RolloutSettings | OfflineSettings) else 1


def _is_flexible(plan: Plan) -> bool:
    return plan.is_by_rule("replay_size")


def _rows(plan: Plan) -> int:
    """Return the rows that a plan needs: for a flexible replay, the fewest that will do."""
    settings, size = plan.settings, plan.team.size
    if isinstance(settings, RolloutSettings):
        return ROLLOUTS_HELD * (max((settings.rollout_size or 0) // size, 1) + plan.instances)
    return 4 * plan.instances if _is_flexible(plan) else (settings.group(ReplaySettings).replay_size or 0) // size


def shares(memory: float, plans: Sequence[Plan]) -> list[float]:
    """Return the memory of each plan: what it needs, and for each flexible replay an equal part of the rest."""
    needs = [update_bytes(plan) + _rows(plan) * row_bytes(columns_of(plan)) for plan in plans]
    rest, flexible = memory - sum(needs), sum(map(_is_flexible, plans))
    if rest < 0:  # each is then refused with a size that fits beside the others'
        return [need * max(memory, 0) / sum(needs) for need in needs]
    return [need + rest / (flexible if _is_flexible(plan) else 1) for plan, need in zip(plans, needs, strict=True)]


def fit_storage(plan: Plan, resources: Resources) -> tuple[Plan, int, int]:
    """Return the plan with its replay size worked out, the rows to make room for, and the rings that hold them."""
    settings, size, each = plan.settings, plan.team.size, row_bytes(columns_of(plan))
    free, behaviors = resources.free_memory - update_bytes(plan), " + ".join(plan.team.role_of)
    if free <= 0:
        batch = batch_size_of(plan)
        raise BadInputError(
            f"An update of {behaviors} with agent.batch_size={batch:,} needs about {update_bytes(plan) / 1e9:,.1f} GB, "
            f"and {resources.free_memory / 1e9:,.1f} GB of memory is free for it. Lower it to "
            f"{max(int(batch * resources.free_memory / update_bytes(plan) / 2), 1):,} or less, or use smaller sensors."
        )
    if isinstance(settings, ReplaySettings):
        wanted = max(min(resources.steps * 5 // 4, 10**6), 100 * plan.instances * size)
        affordable = int(min(free / 2 / each, 1e9)) * size
        least = 4 * plan.instances * size
        key, value = "replay_size", settings.replay_size or max(min(wanted, affordable), least)
        if value < least:
            raise BadInputError(f"agent.replay_size is too small for this many agents. Raise it to {least} or more.")
        # A team's rows keep each slot in a column of its own already, so only lone agents need separate rings.
        rows, rings = value // size, plan.instances if settings.replay == "per_agent" and plan.team.independent else 1
    elif isinstance(settings, RolloutSettings):
        key, value, rows, rings = "rollout_size", settings.rollout_size or 0, _rows(plan), 1
    elif (needed := resources.demonstrated * each) > free:
        raise BadInputError(f"The demonstrations need {needed / 1e9:,.1f} GB, more than is free. Use fewer files.")
    else:
        return plan, resources.demonstrated, 1
    if (needed := rows * each) > free:
        fitting = int(0.8 * value * free / needed)
        remedy = (
            f"Lower it to {fitting:,} or less"
            if fitting >= 4 * plan.instances * size
            else "Use fewer agents or smaller sensors"
        )
        raise BadInputError(
            f"agent.{key}={value:,} needs {needed / 1e9:,.1f} GB for {behaviors}, and {free / 1e9:,.1f} GB of memory "
            f"is free for it. {remedy}."
        )
    return plan.with_settings(**{key: value}), rows, rings
