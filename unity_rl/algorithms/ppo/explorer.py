"""How PPO explores: by sampling its policy, and noting how likely each action was."""

from collections.abc import Sequence
from functools import partial
from typing import cast

import torch
from torch import Tensor

from unity_rl.algorithms.acting import CapturedActing
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.capturing import Capturing
from unity_rl.algorithms.exploration import DecisionRequest
from unity_rl.algorithms.explorers import Explorer
from unity_rl.networks.actor import Actor, as_actions
from unity_rl.networks.heads import GaussianHead
from unity_rl.settings.agent import PlayingSettings
from unity_rl.steps import Actions


class SamplingExplorer(Explorer):
    def __init__(self, actors: Sequence[Actor], experience: BatchSource, capturing: Capturing) -> None:
        super().__init__(actors, experience)
        self._is_deterministic = experience.settings.group(PlayingSettings).deterministic
        self._heads = [cast(GaussianHead, actor.head) for actor in actors]
        self.acting = [
            CapturedActing(actor, partial(self._sample, head), capturing)
            for actor, head in zip(actors, self._heads, strict=True)
        ]

    def act(self, role: int, request: DecisionRequest) -> Actions:
        if self.acting[role].serves(len(request.slots)):
            return self.acting[role](request.inputs)
        with torch.inference_mode():
            outputs, allowed, states = self.decide(role, request)
            return as_actions(**self._sample(self._heads[role], outputs, allowed), **states)

    def _sample(self, head: GaussianHead, outputs: Tensor, allowed: Tensor) -> dict[str, Tensor]:
        mean, discrete = head.mean(outputs), head.draw_choices(outputs, allowed)
        unclipped = torch.addcmul(mean, torch.randn_like(mean), head.log_deviation.exp())
        if self._is_deterministic:
            unclipped = mean
            _, discrete = head.greedy(outputs, allowed)
        log_probability, _ = head.score(outputs, allowed, unclipped, discrete)
        return {
            "continuous": head.squash(unclipped),
            "discrete": discrete,
            "unclipped": unclipped,
            "log_probability": log_probability,
        }
