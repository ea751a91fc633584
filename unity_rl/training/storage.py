"""How many rows a team's buffer gets, within the memory that is free."""

from dataclasses import dataclass, replace

from unity_rl.errors import BadInputError
from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import ReplaySettings, RolloutSettings


@dataclass(frozen=True)
class Resources:
    """What a run gives one trainer."""

    steps: int
    free_memory: float
    seed: int = 0
    device: str = "cpu"
    demonstrated: int = 0  # rows of demonstrations to make room for


def fit_storage(plan: Plan, resources: Resources, row_bytes: int) -> tuple[Plan, int, int]:
    """The plan with its replay size worked out, the rows to make room for, and the rings to divide them among."""
    settings, size, free = plan.settings, plan.team.size, resources.free_memory
    if isinstance(settings, ReplaySettings):
        wanted = max(min(resources.steps * 5 // 4, 10**6), 100 * plan.instances * size)
        key, value = "replay_size", settings.replay_size or min(wanted, int(min(free / 2 / row_bytes, 1e9)) * size)
        if value < (least := 4 * plan.instances * size):
            raise BadInputError(f"agent.replay_size is too small for this many agents. Raise it to {least} or more.")
        # A team's rows keep each slot in a column of its own already, so only lone agents need separate rings.
        rows, rings = value // size, plan.instances if settings.replay == "per_agent" and plan.team.independent else 1
    elif isinstance(settings, RolloutSettings):
        key, value = "rollout_size", settings.rollout_size or 0
        # Each episode adds a last row, and a slow agent's open row must outlive several rollouts of the others.
        rows, rings = 4 * (max(value // size, 1) + plan.instances), 1
    elif (needed := resources.demonstrated * row_bytes) > free:
        raise BadInputError(f"The demonstrations need {needed / 1e9:,.1f} GB, more than is free. Use fewer files.")
    else:
        return plan, resources.demonstrated, 1
    if (needed := rows * row_bytes) > free:
        raise BadInputError(
            f"agent.{key}={value:,} needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of "
            f"memory is free. Lower it to {int(0.8 * value * free / needed):,} or less."
        )
    return replace(plan, settings=settings.model_copy(update={key: value})), rows, rings
