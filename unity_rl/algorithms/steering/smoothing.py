"""The objective behind `--smooth`: the actor pays for changing a continuous action and taking the change back.

It is CAPS (Mysore et al. 2021) on three successive decisions, as in Grad-CAPS (arXiv 2407.04315), with the very measure
that `evaluation/jitter.py` reports. So a quick turn that is held costs nothing. Choices are steadied in the export
instead, by `onnx_export/steadying.py`.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from unity_rl.algorithms import losses
from unity_rl.algorithms.objective import Metrics, Objective, Scalars
from unity_rl.experience.streaks import STREAK_LENGTH
from unity_rl.networks.normaliser import RETURN_UNITS

if TYPE_CHECKING:
    from unity_rl.algorithms.base import Algorithm

# What it is worth to cut the jitter by a factor of e.
WORTH_IN_RETURN = 0.1  # as a share of the largest return, where the actor climbs a critic's values
WORTH_IN_ADVANTAGE = 0.1  # in standard deviations of the advantage, where it climbs those
SLIGHT_JITTER = 0.004  # below about this much, less is worth ever less
FULL_WORTH_FROM = 0.4  # of the schedules' progress; the smoothest policy does nothing, so the task gets a head start


def continuous_reversals(actions: Tensor) -> Tensor:
    """Return the mean share of the actions' range that each streak takes back. `actions` has a row a decision."""
    first, second, third = actions.chunk(STREAK_LENGTH, 1)
    detour = (second - first).abs() + (third - second).abs() - (third - first).abs()
    return detour.mean(-1) / 4  # what is taken back is travelled twice, and the range is 2


class Smoothness(Objective):
    """Each role's best actions should have little jitter along stored play.

    The loss is the jitter's logarithm, so its weight on the jitter itself rises as that falls. Halving the jitter is
    then worth the same share of the task in any scene, which bounds what smoothness may cost. The loss levels out
    where the jitter is slight, or a policy that has not learnt to move yet would never begin.
    """

    trains = "actor"

    def __init__(self, climbs_values: bool) -> None:
        super().__init__()
        self._climbs_values = climbs_values

    def loss(self, networks: "Algorithm[Any]", batch: Any, scalars: Scalars) -> tuple[Tensor, Metrics]:
        rows = batch.streaks.rows
        with torch.no_grad():
            features = networks.encode(rows, augment=False)
        by_role = []
        for actor, role_features, is_whole in zip(
            networks.actors, features, networks.by_role(batch.streaks.is_whole), strict=True
        ):
            if actor.head.actions.continuous:
                actions = actor.head.squash(actor.head.mean(actor.body.forward(role_features)))
                by_role.append(losses.weighted_mean(continuous_reversals(actions), is_whole))
        jitters = torch.stack(by_role)
        costs = (jitters / SLIGHT_JITTER).square().log1p() / 2
        # An actor's loss is for one decision, which holds about this share of the return.
        worth = (
            WORTH_IN_RETURN * RETURN_UNITS * (1 - scalars["discount"]).clamp(min=1e-3)
            if self._climbs_values
            else WORTH_IN_ADVANTAGE
        )
        loss = worth * (scalars["progress"] / FULL_WORTH_FROM).clamp(max=1) * costs.mean()
        return loss, {"Policy/Jitter In Stored Play": jitters.mean()}
