"""Curiosity (Pathak et al. 2017): the error in predicting the next state, in features that reveal the action."""

import numpy as np
import torch
from torch import Tensor

from unity_rl.algorithms import losses
from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.algorithms.reward_signals.base import Figures, Surprise
from unity_rl.experience.decisions import Decisions
from unity_rl.settings.reward_signals import SignalSettings
from unity_rl.spec import BrainSpec

FEATURES = 32


class Curiosity(Surprise):
    tag = "Curiosity"

    def __init__(self, spec: BrainSpec, settings: SignalSettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        self.embedding = self.network(self.encoder.size, FEATURES)
        self.inverse_model = self.network(2 * FEATURES, self.head.size, depth=1)
        self.forward_model = self.network(FEATURES + self.head.size, FEATURES, depth=1)
        parts = [self.encoder, self.embedding, self.inverse_model, self.forward_model]
        self.optimiser = Optimiser(parts, settings.lr, self.plain)

    def score(self, batch: Decisions) -> Tensor:
        return self._forward_error(*self._features(batch), batch)

    def loss(self, batch: Decisions) -> tuple[Tensor, Tensor, Figures]:
        now, then = self._features(batch)
        guess = self.inverse_model.forward(torch.cat([now, then], -1))
        inverse_loss = losses.action_error(
            continuous=self.head.mean(guess),
            log_probabilities=self.head.log_probabilities(guess, torch.ones_like(batch.now["allowed"])),
            wanted=self.actions(batch),
        ).mean()
        errors = self._forward_error(now.detach(), then.detach(), batch)  # or the features would learn to be constant
        figures = {"Losses/Curiosity Forward Loss": errors.mean(), "Losses/Curiosity Inverse Loss": inverse_loss}
        return inverse_loss + errors.mean(), errors, figures

    def _features(self, batch: Decisions) -> tuple[Tensor, Tensor]:
        """Normalised, so that an error's size does not depend on how large the inverse loss has made the features."""
        now, then = (self.embedding.forward(self.encoder.forward(seen)) for seen in (batch.now, batch.then))
        return torch.layer_norm(now, [FEATURES]), torch.layer_norm(then, [FEATURES])

    def _forward_error(self, now: Tensor, then: Tensor, batch: Decisions) -> Tensor:
        change = self.forward_model.forward(torch.cat([now, self.actions(batch)], -1))
        return (now + change - then).square().mean(-1)
