"""Random network distillation (Burda et al. 2018): the error in copying a fixed random network at the next state."""

import numpy as np
from torch import Tensor

from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.algorithms.reward_signals.base import Figures, Surprise
from unity_rl.experience.decisions import Decisions
from unity_rl.networks.encoders import Encoder
from unity_rl.settings.reward_signals import SignalSettings
from unity_rl.spec import BrainSpec

FEATURES = 32
GAIN = 6**0.5  # He's initialisation. With our smaller weights the target would be nearly linear, and guessed anywhere.


class RND(Surprise):
    tag = "Rnd"

    def __init__(self, spec: BrainSpec, settings: SignalSettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        self.predictor = self.network(self.encoder.size, FEATURES)
        self.optimiser = Optimiser([self.encoder, self.predictor], settings.lr, self.plain)
        self.target_encoder = Encoder(spec, self.plain).requires_grad_(False)
        self.target_encoder.normaliser = self.encoder.normaliser
        self.target = self.network(self.encoder.size, FEATURES).requires_grad_(False)
        for parameter in self.target.parameters():
            parameter.mul_(GAIN)

    def score(self, batch: Decisions) -> Tensor:
        wanted = self.target.forward(self.target_encoder.forward(batch.then))
        return (self.predictor.forward(self.encoder.forward(batch.then)) - wanted).square().mean(-1)

    def loss(self, batch: Decisions) -> tuple[Tensor, Tensor, Figures]:
        errors = self.score(batch)
        return errors.mean(), errors, {"Losses/RND Loss": errors.mean()}
