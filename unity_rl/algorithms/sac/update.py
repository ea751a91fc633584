"""Soft actor-critic (Haarnoja et al. 2018), with exact expectations over discrete choices (Christodoulou 2019).

A critic takes the continuous actions, and gives a base value and a term for each discrete choice. Continuous and
discrete actions each have their own temperature.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unity_rl.algorithms import losses
from unity_rl.algorithms.base import Metrics, OffPolicyAlgorithm
from unity_rl.algorithms.exploration import Deciding, SlotNoise, linear_schedule
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.algorithms.sac.settings import SACSettings
from unity_rl.algorithms.values import Estimate, ValueHead
from unity_rl.experience.batches import Transitions
from unity_rl.hardware import upload
from unity_rl.networks.actor import as_actions
from unity_rl.networks.critic import Critic
from unity_rl.networks.heads import SquashedGaussianHead
from unity_rl.spec import Actions


class _Draw(NamedTuple):
    continuous: Tensor
    probabilities: Tensor  # of each discrete choice
    entropies: Tensor  # continuous and discrete, along the last axis


class SAC(OffPolicyAlgorithm[SACSettings]):
    def build(self) -> None:
        settings, actions = self.settings, self.team.roles[0].spec.actions
        self.head = SquashedGaussianHead(actions)
        self.make_actors(settings.actor_layers, [self.head])
        (actor,) = self.actors
        self.values = ValueHead(settings.bins)
        sizes = [actor.feature_size + actions.continuous, *settings.critic_layers, self.values.size + actions.choices]
        self.critic = Critic(sizes, settings, twins=2)
        self.target_critic = Target(self.critic)
        self.temperatures = nn.ParameterList([torch.full((2,), math.log(settings.temperature))])
        self.critic_optimiser = Optimiser([self.critic, *actor.senses], settings.critic_lr, settings)
        self.actor_optimiser = Optimiser([actor.body], settings.actor_lr, settings)
        schedule = settings.temperature_schedule or settings.lr_schedule
        plain = settings.model_copy(update={"weight_decay": 0.0, "lr_schedule": schedule})
        self.temperature_optimiser = Optimiser([self.temperatures], settings.temperature_lr, plain)
        self._noise = SlotNoise(actions.continuous + actions.choices, 1 - settings.noise_correlation)

    def choose(self, role: int, deciding: Deciding, outputs: Tensor, allowed: Tensor) -> Actions:
        """Each action is a sample of the policy, but the noise behind it changes slowly."""
        noise = upload(self._noise.sample(deciding.slot_ids, deciding.starting, self.rng), self.device)
        continuous, discrete = noise.split([self.head.actions.continuous, self.head.actions.choices], 1)
        return as_actions(self.head.sample(outputs, continuous)[0], self.head.draw_choices(outputs, allowed, discrete))

    def update(self, batch: Transitions) -> Metrics:
        settings, (now,), (then,) = self.settings, batch.now.roles, batch.then.roles
        (log_temperature,) = self.temperatures
        temperature = log_temperature.detach().exp()

        with torch.no_grad():
            (next_features,) = self.encode(batch.then)
            following, _ = self._soft_value(self.target_critic, next_features, then, temperature)
            target = self.values.target(reward=batch.reward, discount=batch.discount, following=following)

        (features,) = self.encode(batch.now)
        outputs = self.critic.forward(torch.cat([features, now["continuous"]], -1))
        chosen = (
            (outputs[..., self.values.size :] * self.head.one_hot(now["discrete"])).sum(-1) if self.head.spans else None
        )
        critic_loss = self.values.loss(outputs, chosen, target, batch.now.valued)
        self.critic_optimiser.descend(critic_loss, self.progress)
        self.follow_targets(settings.tau)
        metrics: Metrics = {"Losses/Value Loss": critic_loss.detach()}

        if self.updates % settings.actor_delay == 0:
            soft_value, entropies = self._soft_value(self.critic, features.detach(), now, temperature)
            actor_loss = -soft_value.mean.amin(0).mean()
            self.actor_optimiser.descend(actor_loss, self.progress)

            entropy, wanted = entropies.detach().mean((0, 1)), self._target_entropy(now["allowed"])
            loss = losses.temperature_loss(log_temperature=log_temperature, entropy=entropy, target=wanted)
            self.temperature_optimiser.descend(loss, self.progress)
            metrics |= {
                "Losses/Policy Loss": actor_loss.detach(),
                "Policy/Extrinsic Value": target.mean.mean() * self.experience.reward_scale.unit,
                "Policy/Entropy": entropy.sum(),
                "Policy/Continuous Entropy Coeff": temperature[0],
                "Policy/Discrete Entropy Coeff": temperature[1],
                "Policy/Learning Rate": self.actor_optimiser.rate(self.progress),
            }
        return metrics

    def _soft_value(
        self, critic: Critic | Target, features: Tensor, role: Mapping[str, Tensor], temperature: Tensor
    ) -> tuple[Estimate, Tensor]:
        """Each twin's value of the current policy plus its entropy bonus; and the entropies."""
        draw = self._draw(features, role["allowed"])
        outputs = critic.forward(torch.cat([features, draw.continuous], -1) if draw.continuous.numel() else features)
        shift = draw.entropies @ temperature
        if self.head.spans:
            shift = shift + (outputs[..., self.values.size :] * draw.probabilities).sum(-1)
        return self.values.estimate(outputs, shift), draw.entropies

    def _draw(self, features: Tensor, allowed: Tensor) -> _Draw:
        outputs = self.actors[0].body.forward(features)
        continuous = probabilities = outputs.new_zeros(*outputs.shape[:-1], 0)
        continuous_entropy = discrete_entropy = outputs.new_zeros(outputs.shape[:-1])
        if self.head.actions.continuous:
            continuous, log_density = self.head.sample(outputs)
            continuous_entropy = -log_density
        if self.head.spans:
            log_probabilities = self.head.log_probabilities(outputs, allowed)
            probabilities = log_probabilities.exp()
            discrete_entropy = -(probabilities * log_probabilities).sum(-1)
        return _Draw(continuous, probabilities, torch.stack([continuous_entropy, discrete_entropy], -1))

    def _target_entropy(self, allowed: Tensor) -> Tensor:
        """The discrete target is a share of the most that the masks leave possible, so it can always be met."""
        wanted = torch.zeros(2, device=self.device)
        final, start = self.settings.continuous_entropy, self.settings.entropy_start
        wanted[0] = (
            linear_schedule(final if start is None else start, final, 1, self.progress) * self.head.actions.continuous
        )
        for span in self.head.spans:
            wanted[1] += self.settings.discrete_entropy * allowed[..., span].sum(-1).log().mean()
        return wanted
