"""Soft actor-critic (Haarnoja et al. 2018): its networks, and the stages in which `objectives.py` trains them."""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from unity_rl.algorithms import losses
from unity_rl.algorithms.critic_input import CriticInput
from unity_rl.algorithms.learner import Stage
from unity_rl.algorithms.objective import once_per_update
from unity_rl.algorithms.off_policy import OffPolicyAlgorithm
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.algorithms.sac.action_value import ActionValue
from unity_rl.algorithms.sac.explorer import HeldNoiseExplorer
from unity_rl.algorithms.sac.objectives import SoftBellmanError, SoftPolicyImprovement, TemperatureTuning
from unity_rl.algorithms.sac.settings import SoftSettings
from unity_rl.algorithms.values import ValueHead
from unity_rl.experience.batches import Timestep
from unity_rl.networks.critic import Critic
from unity_rl.networks.heads import SquashedGaussianHead


class PolicySample(NamedTuple):
    """Both are by role."""

    actions: list[Tensor]  # a sample of the continuous ones, then each discrete choice's probability
    entropies: list[Tensor]  # of the continuous actions and of the choices, along the last axis


class SAC(OffPolicyAlgorithm[SoftSettings]):
    """Each role has an actor, and a temperature for each kind of action. The team shares twin critics."""

    has_critic = True

    def build(self) -> None:
        settings, specs = self.settings, [role.spec.actions for role in self.team.roles]
        self._heads = [SquashedGaussianHead(spec) for spec in specs]
        self.make_actors(settings.actor_layers, self._heads)
        self.values = ValueHead(settings.bins)
        # Only a teammate's critic reads a member's choices.
        action_sizes = [spec.continuous + (0 if self.team.independent else spec.choices) for spec in specs]
        self.critic_input = self.make_critic_input(action_sizes)
        outputs = self.values.size + max(spec.choices for spec in specs)
        self.critic = Critic(
            [self.critic_input.size, *settings.critic_layers, outputs], settings, self.critic_copies, twins=2
        )
        self.target_critic_input = Target(self.critic_input)
        self.target_critic = Target(self.critic)
        self.q = ActionValue(self, self.critic_input, self.critic)
        self.target_q = ActionValue(self, cast(CriticInput, self.target_critic_input.network), self.target_critic)
        # As logarithms, which keeps them positive.
        self.temperatures = nn.ParameterList([torch.full((2,), math.log(settings.temperature)) for _ in specs])
        self.explorer = HeldNoiseExplorer(self.actors, self.experience, self.capturing)

    def stages(self) -> list[Stage]:
        settings = self.settings
        critic = Optimiser([self.critic, self.critic_input, *self.feature_extractors], settings.critic_lr, settings)
        actor = Optimiser([actor.body for actor in self.actors], settings.actor_lr, settings)
        undecayed = {"weight_decay": 0.0, "lr_schedule": settings.temperature_schedule or settings.lr_schedule}
        temperature = Optimiser([self.temperatures], settings.temperature_lr, settings.model_copy(update=undecayed))
        targets = [self.target_critic_input, self.target_critic]
        return [
            Stage([SoftBellmanError()], {"critic": critic}, ("critic",), targets, settings.tau),
            Stage([SoftPolicyImprovement()], {"actor": actor}, ("actor",), every=settings.actor_delay),
            Stage([TemperatureTuning()], {"temperature": temperature}, every=settings.actor_delay),
        ]

    @once_per_update
    def sample_policy(self, timestep: Timestep) -> PolicySample:
        """Sample each member's action, so that a gradient can reach its actor's layers and not the encoders."""
        sample = PolicySample([], [])
        features = self.detached_features(timestep)
        for actor, head, role_features, role in zip(self.actors, self._heads, features, timestep.roles, strict=True):
            outputs, parts = actor.body.forward(role_features), []
            continuous_entropy = discrete_entropy = outputs.new_zeros(outputs.shape[:-1])
            if head.actions.continuous:
                continuous, log_density = head.sample(outputs)
                parts.append(continuous)
                continuous_entropy = -log_density
            if head.spans:
                log_probabilities = head.log_probabilities(outputs, role["allowed"])
                probabilities = log_probabilities.exp()
                parts.append(probabilities)
                discrete_entropy = -(probabilities * log_probabilities).sum(-1)
            sample.actions.append(torch.cat(parts, -1))
            sample.entropies.append(torch.stack([continuous_entropy, discrete_entropy], -1))
        return sample

    def entropy_bonus(self, timestep: Timestep) -> Tensor:
        """Return each member's entropies times their temperatures. One that does not decide here earns none."""
        roles = zip(self.sample_policy(timestep).entropies, self.temperatures, strict=True)
        bonus = losses.by_slot([entropies @ log_temperatures.detach().exp() for entropies, log_temperatures in roles])
        return bonus if self.team.independent else bonus * timestep.acted

    def held_parameters(self, role: int) -> list[nn.Parameter]:
        return [*super().held_parameters(role), self.temperatures[role]]
