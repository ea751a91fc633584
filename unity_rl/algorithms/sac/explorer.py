"""How SAC explores: by sampling its policy, with noise that may be held from one decision to the next."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from unity_rl.algorithms.acting import CapturedActing
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.capturing import Capturing
from unity_rl.algorithms.defaults import noise_variance
from unity_rl.algorithms.exploration import DecisionRequest, SlotNoise
from unity_rl.algorithms.explorers import ReplayExplorer
from unity_rl.algorithms.sac.settings import SoftSettings
from unity_rl.hardware import upload
from unity_rl.networks.actor import Actor, as_actions
from unity_rl.networks.heads import SquashedGaussianHead
from unity_rl.spec import Array
from unity_rl.steps import Actions, best_allowed

# On the warm-up's noise: the first often takes an action to the ends of its range, and the second spreads it evenly.
FEW_ACTIONS_GAIN, MANY_ACTIONS_GAIN = 1.5, 0.75


class HeldNoiseExplorer(ReplayExplorer):
    """Each action is a true sample of the policy, but the noise behind it changes slowly."""

    def __init__(self, actors: Sequence[Actor], experience: BatchSource, capturing: Capturing) -> None:
        super().__init__(actors, experience)
        settings = experience.settings.group(SoftSettings)
        self._is_deterministic = settings.deterministic
        self._heads = [cast(SquashedGaussianHead, actor.head) for actor in actors]
        self._noises = [
            SlotNoise(head.actions.continuous + head.actions.choices, settings.noise_correlations)
            for head in self._heads
        ]
        self.acting = [
            CapturedActing(actor, partial(_sample, head), capturing)
            for actor, head in zip(actors, self._heads, strict=True)
        ]

    def act(self, role: int, request: DecisionRequest) -> Actions:
        if self._is_deterministic or self.plays_at_random or not self.acting[role].serves(len(request.slots)):
            return super().act(role, request)
        return self.acting[role](request.inputs, self._noise(role, request))

    def random_actions(self, role: int, request: DecisionRequest) -> Actions:
        spec, noise = self._heads[role].actions, self._noise(role, request)
        choices = best_allowed(spec, noise[:, spec.continuous :], request.inputs["allowed"])
        gain = max(FEW_ACTIONS_GAIN / noise_variance(spec) ** 0.5, MANY_ACTIONS_GAIN)
        return Actions(np.tanh(gain * noise[:, : spec.continuous]), choices)

    def choose(self, role: int, request: DecisionRequest, outputs: Tensor, allowed: Tensor) -> Actions:
        noise = upload(self._noise(role, request), self.experience.device)
        return as_actions(**_sample(self._heads[role], outputs, allowed, noise))

    def _noise(self, role: int, request: DecisionRequest) -> Array:
        """Return normal noise for each continuous action, and then Gumbel noise for each choice."""
        noise = self._noises[role].sample(request, self.experience.rng)
        for_choices = noise[:, self._heads[role].actions.continuous :]
        if for_choices.size:
            for_choices[:] = -np.log(-torch.special.log_ndtr(torch.from_numpy(for_choices)).numpy())
        return noise


def _sample(head: SquashedGaussianHead, outputs: Tensor, allowed: Tensor, noise: Tensor) -> dict[str, Tensor]:
    normal, gumbel = noise[:, : head.actions.continuous], noise[:, head.actions.continuous :]
    return {"continuous": head.sample(outputs, normal)[0], "discrete": head.draw_choices(outputs, allowed, gumbel)}
