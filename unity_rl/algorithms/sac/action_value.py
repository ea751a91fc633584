"""SAC's Q(s, a), for lone agents and teams, and for any kind of action.

A critic reads a member's continuous actions, and gives a base value and a term for each of its discrete choices. So the
expectation over its choices is exact (Christodoulou 2019). In a team it also reads what the others do (Iqbal and Sha
2019). Actions are given by role: the continuous ones, and then the probability or one-hot of each choice.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unity_rl.algorithms import losses
from unity_rl.algorithms.base import Algorithm
from unity_rl.algorithms.critic_input import CriticInput
from unity_rl.algorithms.objective import once_per_update
from unity_rl.algorithms.values import Prediction
from unity_rl.experience.batches import Timestep
from unity_rl.networks.heads import Head, gumbel_like


class ActionValue:
    """Gives each member's value under each twin of one critic, which may be a target's copy."""

    def __init__(self, networks: Algorithm[Any], critic_input: CriticInput, critic: nn.Module) -> None:
        self.shared_results = networks.shared_results
        self._networks = networks
        self._input = critic_input
        self._critic = critic
        self._heads = [actor.head for actor in networks.actors]
        self._choices = max(head.actions.choices for head in self._heads)
        self._has_teammates = not networks.team.independent

    def of_stored_actions(self, timestep: Timestep) -> Prediction:
        """Return the value of what the team really did."""
        actions, inputs = self._as_stored(timestep)
        return self._of_team(inputs, actions, timestep)

    def of_team_actions(self, actions: list[Tensor], timestep: Timestep) -> Prediction:
        """Return the value if all members that decide at this timestep took these actions."""
        actions = self._networks.where_acted(actions, timestep)
        return self._of_team(self._team_inputs(actions, timestep), actions, timestep)

    def of_own_actions(self, actions: list[Tensor], timestep: Timestep) -> Prediction:
        """Return each member's value if it alone took its action. Only that action gets a gradient."""
        _, inputs = self._as_stored(timestep)
        features = self._networks.detached_features(timestep)
        inputs = self._input.with_own_actions(inputs.detach(), features, self._without_choices(actions), timestep)
        return self._predict(inputs, actions, timestep)

    @once_per_update
    def _as_stored(self, timestep: Timestep) -> tuple[list[Tensor], Tensor]:
        actions = self._networks.stored_actions(timestep)
        return actions, self._team_inputs(actions, timestep)

    def _team_inputs(self, actions: list[Tensor], timestep: Timestep) -> Tensor:
        """Return the critic's inputs with everyone's actions. Teammates see one-hots, so probabilities are sampled."""
        features = self._networks.features_of(timestep)
        if not self._has_teammates:
            return self._input.forward(features, self._without_choices(actions), timestep)
        return self._input.forward(features, list(map(_with_sampled_choices, self._heads, actions)), timestep)

    def _of_team(self, inputs: Tensor, actions: list[Tensor], timestep: Timestep) -> Prediction:
        if self._has_teammates and self._choices:  # a member's own choices are outputs, so it must not read them
            features = self._networks.features_of(timestep)
            inputs = self._input.with_own_actions(inputs, features, self._without_choices(actions), timestep)
        return self._predict(inputs, actions, timestep)

    def _without_choices(self, actions: Sequence[Tensor]) -> Sequence[Tensor]:
        """Return the continuous actions, followed by zeros where a team's critic has room for choices."""
        if not self._choices:
            return actions
        kept = []
        for head, role_actions in zip(self._heads, actions, strict=True):
            room = head.actions.choices if self._has_teammates else 0
            kept.append(nn.functional.pad(role_actions[..., : head.actions.continuous], (0, room)))
        return kept

    def _predict(self, inputs: Tensor, actions: Sequence[Tensor], timestep: Timestep) -> Prediction:
        """Run the critic, and weight the terms of each member's choices by their probabilities."""
        outputs = self._critic.forward(inputs)
        if not self._choices:
            return Prediction(outputs)
        probabilities = [
            nn.functional.pad(role_actions[..., head.actions.continuous :], (0, self._choices - head.actions.choices))
            for head, role_actions in zip(self._heads, actions, strict=True)
        ]
        terms = (outputs[..., outputs.shape[-1] - self._choices :] * losses.by_slot(probabilities)).sum(-1)
        return Prediction(outputs, terms * timestep.present if self._has_teammates else terms)


def _with_sampled_choices(head: Head, actions: Tensor) -> Tensor:
    if not head.spans:
        return actions
    continuous, probabilities = actions.split([head.actions.continuous, head.actions.choices], -1)
    return torch.cat([continuous, head.one_hot(head.best(probabilities.log() + gumbel_like(probabilities)))], -1)
