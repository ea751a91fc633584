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
CODE_SIZE, MOST_INFORMATION, BETA_RATE = 32, 0.5, 5e-4


class Bottleneck(nn.Module):
    """VAIL (Peng et al. 2019): the verdict rests on a noisy code that may tell only so much about its evidence."""

    beta: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.log_deviation, self.verdict = nn.Parameter(torch.zeros(CODE_SIZE)), nn.Linear(CODE_SIZE, 1)
        self.register_buffer("beta", torch.zeros(()))

    def forward(self, mean: Tensor, noisy: bool = False) -> Tensor:
        code = mean + torch.randn_like(mean) * self.log_deviation.exp() if noisy else mean
        return nn.functional.linear(code, self.verdict.weight, self.verdict.bias)

    def information(self, mean: Tensor) -> Tensor:
        """The code's divergence from a standard normal."""
        return ((mean.square() + (2 * self.log_deviation).exp() - 1) / 2 - self.log_deviation).sum(-1).mean()

    def constrain(self, information: Tensor) -> Tensor:
        """The penalty. Its weight grows while the limit is exceeded."""
        self.beta.add_(BETA_RATE * (information.detach() - MOST_INFORMATION)).clamp_(min=0)
        return self.beta * (information - MOST_INFORMATION)


class GAIL(Signal):
    tag = "Gail"
    demonstrated: Demonstrated | None = None

    def __init__(self, spec: BrainSpec, settings: GAILSettings, rng: np.random.Generator) -> None:
        super().__init__(spec, settings, rng)
        self._use_actions = settings.use_actions
        evidence = self.encoder.size + settings.use_actions * self.head.size + 1
        self.discriminator = self.network(evidence, CODE_SIZE if settings.use_vail else 1)
        self.bottleneck = Bottleneck() if settings.use_vail else None
        parts = [self.encoder, self.discriminator, *filter(None, [self.bottleneck])]
        self.optimiser = Optimiser(parts, settings.lr, self.plain)

    def _judge(self, evidence: Tensor) -> Tensor:
        outputs = self.discriminator.forward(evidence)
        return self.bottleneck.forward(outputs) if self.bottleneck else outputs

    def score(self, batch: Decisions) -> Tensor:
        """-log(1 - D), where D is the estimated chance that the expert did it."""
        return nn.functional.softplus(self._judge(self._evidence(batch))[..., 0])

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
        outputs = self.discriminator.forward(torch.cat([ours, theirs]))
        policy, expert = self.bottleneck.forward(outputs, noisy=True) if self.bottleneck else outputs
        loss = losses.discriminator_loss(policy=policy, expert=expert)
        (slope,) = torch.autograd.grad(self._judge(between).sum(), between, create_graph=True)
        penalty = GRADIENT_PENALTY * slope.square().sum(-1).mean()
        figures = {
            "Losses/GAIL Loss": loss,
            "Policy/GAIL Policy Estimate": policy.sigmoid().mean(),
            "Policy/GAIL Expert Estimate": expert.sigmoid().mean(),
            "Policy/GAIL Grad Mag Loss": penalty,
        }
        if self.bottleneck:
            information = self.bottleneck.information(outputs)
            penalty = penalty + self.bottleneck.constrain(information)
            figures |= {"Losses/GAIL KL Loss": information, "Policy/GAIL Beta": self.bottleneck.beta.clone()}
        return loss + penalty, nn.functional.softplus(policy), figures

    def _evidence(self, batch: Decisions) -> Tensor:
        ended = END_MARK * batch.ended[..., None]
        if self._use_actions:
            return torch.cat([self.encoder.forward(batch.now), self.actions(batch), ended], -1)
        return torch.cat([self.encoder.forward(batch.then), ended], -1)
