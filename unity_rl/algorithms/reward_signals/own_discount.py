"""Gives a learned reward a discount of its own, while the algorithm keeps one critic with one discount.

If V is the reward's value under its own discount, then r + own * V' = (r + (own - gamma) * V') + gamma * V'. So a
critic with the discount gamma that is paid the bracket learns V.
"""

import torch
from torch import Tensor, nn

from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.experience.decisions import Decisions
from unity_rl.networks.encoders import Encoder
from unity_rl.networks.mlp import MLP
from unity_rl.settings.agent import AgentSettings
from unity_rl.settings.reward_signals import SignalSettings

TAU = 0.05


class OwnDiscount(nn.Module):
    def __init__(self, encoder: Encoder, settings: SignalSettings, plain: AgentSettings) -> None:
        super().__init__()
        self.gamma, self._unit, self._encode = settings.gamma or 0.0, settings.strength, encoder.forward
        self.value = MLP([encoder.size, *settings.layers, 1], plain, output_scale=0.01)
        self.target, self.optimiser = Target(self.value), Optimiser([self.value], settings.lr, plain)

    @torch.no_grad()
    def next_value(self, batch: Decisions) -> Tensor:
        return self._unit * self.target.forward(self._encode(batch.then))[..., 0] * (1 - batch.ended)

    def update(self, batch: Decisions, rewards: Tensor) -> Tensor:
        target = (rewards + self.gamma * self.next_value(batch)) / self._unit
        loss = (self.value.forward(self._encode(batch.now).detach())[..., 0] - target).square().mean()
        self.optimiser.descend(loss, 0)
        self.target.follow(TAU)
        return loss
