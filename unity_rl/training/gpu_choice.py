"""Judges from a team's plan whether `--device auto` should take a GPU for it."""

import math
from itertools import pairwise

from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import ActorCriticSettings, NetworkSettings, RecurrentSettings, ReplaySettings
from unity_rl.training.storage import batch_size_of

GPU_WORK = 4e6  # multiplications in one pass over a batch, from which a GPU is faster: see docs/performance.md


def gains_from_gpu(plan: Plan) -> bool:
    """Return whether an update has enough arithmetic to make up for a GPU's slower calls."""
    team, settings = plan.team, plan.settings
    if any(role.spec.reads_images for role in team.roles):
        return True
    if settings.group(RecurrentSettings).memory:  # such an update is not captured, so its calls take most of its time
        return False
    layers = (
        settings.critic_layers if isinstance(settings, ActorCriticSettings) else settings.group(NetworkSettings).layers
    )
    inputs = max(sum(math.prod(role.spec.sensors[index].shape) for index in role.spec.sensed) for role in team.roles)
    decisions = batch_size_of(plan) * (team.size if isinstance(settings, ReplaySettings) else 1)
    return decisions * sum(map(math.prod, pairwise([inputs, *layers]))) >= GPU_WORK
