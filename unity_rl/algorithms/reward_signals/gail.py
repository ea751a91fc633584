"""GAIL (Ho and Ermon 2016): a reward for passing for the expert, with a gradient penalty and absorbing ends."""

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.algorithms import losses
from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.algorithms.reward_signals.base import Figures, Signal
from unity_rl.experience.decisions import Decisions, Demonstrated
from unity_rl.settings.reward_signals import GAILSettings
from unity_rl.spec import BrainSpec

GRADIENT_PENALTY = 1.0
END_MARK = 10.0  # so large that the penalty cannot blur an end with the step before it
MOST_SCORE = 3.0  # a chance of 95%
LONGEST_END = 1000  # steps, for a gamma of 1


class GAIL(Signal):
    tag = "Gail"
    demonstrated: Demonstrated | None = None

    def __init__(self, spec: BrainSpec, settings: GAILSettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        self._use_actions = settings.use_actions
        self.discriminator = self.network(self.encoder.size + settings.use_actions * self.head.size + 1, 1)
        self.optimiser = Optimiser([self.encoder, self.discriminator], settings.lr, self.plain)

    def score(self, batch: Decisions) -> Tensor:
        """-log(1 - D), where D is the estimated chance that the expert did it."""
        return nn.functional.softplus(self.discriminator.forward(self._evidence(batch))[..., 0])

    def reward(self, scores: Tensor, ended: Tensor, gamma: float, progress: float) -> Tensor:
        """An end is a state that lasts for ever (Kostrikov et al. 2019). Otherwise putting off the goal would pay."""
        scores = scores.clamp(max=MOST_SCORE)
        return self.settings.strength * torch.where(ended > 0, scores / max(1 - gamma, 1 / LONGEST_END), scores)

    def loss(self, batch: Decisions) -> tuple[Tensor, Tensor, Figures]:
        assert self.demonstrated
        shown = self.demonstrated.take(self.demonstrated.draw(batch.ended.numel(), self.rng), batch.ended.device)
        self.update_normaliser(shown)
        ours, theirs = self._evidence(batch), self._evidence(shown)
        between = torch.lerp(ours, theirs, torch.rand_like(ours[..., :1])).detach().requires_grad_()
        policy, expert = self.discriminator.forward(torch.cat([ours, theirs]))
        loss = losses.discriminator_loss(policy=policy, expert=expert)
        (slope,) = torch.autograd.grad(self.discriminator.forward(between).sum(), between, create_graph=True)
        penalty = GRADIENT_PENALTY * slope.square().sum(-1).mean()
        figures = {
            "Losses/GAIL Loss": loss,
            "Policy/GAIL Policy Estimate": policy.sigmoid().mean(),
            "Policy/GAIL Expert Estimate": expert.sigmoid().mean(),
            "Policy/GAIL Grad Mag Loss": penalty,
        }
        return loss + penalty, nn.functional.softplus(policy), figures

    def _evidence(self, batch: Decisions) -> Tensor:
        ended = END_MARK * batch.ended[..., None]
        if self._use_actions:
            return torch.cat([self.encoder.forward(batch.now), self.actions(batch), ended], -1)
        return torch.cat([self.encoder.forward(batch.then), ended], -1)
