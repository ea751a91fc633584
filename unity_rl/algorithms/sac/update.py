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
from unity_rl.algorithms.base import Deciding, Metrics, OffPolicyAlgorithm
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.algorithms.sac.settings import SACSettings
from unity_rl.experience.batches import Transitions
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
        sizes = [actor.encoder.size + actions.continuous, *settings.critic_layers, 1 + actions.choices]
        self.critic = Critic(sizes, settings, twins=2)
        self.target_critic = Target(self.critic)
        self.temperatures = nn.ParameterList([torch.full((2,), math.log(settings.temperature), device=self.device)])
        self.critic_optimiser = Optimiser([self.critic, actor.encoder], settings.critic_lr, settings)
        self.actor_optimiser = Optimiser([actor.body], settings.actor_lr, settings)
        plain = settings.model_copy(update={"weight_decay": 0.0})
        self.temperature_optimiser = Optimiser([self.temperatures], settings.temperature_lr, plain)

    def choose(self, role: int, deciding: Deciding) -> Actions:
        outputs, allowed = self.actors[0].decide(deciding.inputs)
        return as_actions(self.head.sample(outputs)[0], self.head.draw_choices(outputs, allowed))

    def update(self, batch: Transitions) -> Metrics:
        (now,), (then,) = batch.now.roles, batch.then.roles
        (log_temperature,) = self.temperatures
        temperature = log_temperature.detach().exp()

        with torch.no_grad():
            (next_features,) = self.encode(batch.then)
            next_value, _ = self._soft_value(self.target_critic, next_features, then, temperature)
            target = losses.td_target(reward=batch.reward, discount=batch.discount, next_value=next_value)

        (features,) = self.encode(batch.now)
        outputs = self.critic.forward(torch.cat([features, now["continuous"]], -1))
        values = losses.factored_q(outputs=outputs, choices=self.head.one_hot(now["discrete"]))
        critic_loss = losses.td_loss(values=values, target=target, weights=batch.now.valued)
        self.critic_optimiser.descend(critic_loss, self.progress)

        soft_value, entropies = self._soft_value(self.critic, features.detach(), now, temperature)
        actor_loss = -soft_value.mean()
        self.actor_optimiser.descend(actor_loss, self.progress)

        entropy = entropies.detach().mean((0, 1))
        wanted = self._target_entropy(now["allowed"])
        loss = losses.temperature_loss(log_temperature=log_temperature, entropy=entropy, target=wanted)
        self.temperature_optimiser.descend(loss, self.progress)

        self.target_critic.follow(self.settings.tau)
        return {
            "Losses/Value Loss": critic_loss.detach(),
            "Losses/Policy Loss": actor_loss.detach(),
            "Policy/Extrinsic Value": target.mean() * self.experience.reward_scale.unit,
            "Policy/Entropy": entropy.sum(),
            "Policy/Continuous Entropy Coeff": temperature[0],
            "Policy/Discrete Entropy Coeff": temperature[1],
            "Policy/Learning Rate": self.actor_optimiser.rate(self.progress),
        }

    def _soft_value(
        self, critic: Critic | Target, features: Tensor, role: Mapping[str, Tensor], temperature: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The lower twin's value of the current policy plus its entropy bonus; and the entropies."""
        draw = self._draw(features, role["allowed"])
        outputs = critic.forward(torch.cat([features, draw.continuous], -1) if draw.continuous.numel() else features)
        value = losses.factored_q(outputs=outputs, choices=draw.probabilities).amin(0)
        return value + draw.entropies @ temperature, draw.entropies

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
        wanted[0] = self.settings.continuous_entropy * self.head.actions.continuous
        for span in self.head.spans:
            wanted[1] += self.settings.discrete_entropy * allowed[..., span].sum(-1).log().mean()
        return wanted
