"""Explorers, which choose the actions of training. They need only the actors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from unity_rl.algorithms import schedules
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.exploration import DecisionRequest, SlotStates
from unity_rl.networks.actor import Actor, as_actions
from unity_rl.networks.memory import RecurrentActor
from unity_rl.settings.agent import ReplaySettings
from unity_rl.steps import Actions

Choose = Callable[[int, DecisionRequest, Tensor, Tensor], Actions]  # from a role, its request, outputs and mask


class Explorer(ABC):
    """Answers the agents that ask for an action, and keeps each one's memory if the actors have any."""

    def __init__(self, actors: Sequence[Actor], experience: BatchSource) -> None:
        self.actors = actors
        self.experience = experience
        self._memories = [
            SlotStates(actor.memory.size) if isinstance(actor, RecurrentActor) else None for actor in actors
        ]

    @abstractmethod
    def act(self, role: int, request: DecisionRequest) -> Actions:
        """Return exploring actions for these agents of one role."""

    def decide(self, role: int, request: DecisionRequest) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the actor's raw outputs, the mask, and the states of its memory before and after, if it has one."""
        actor, memories = self.actors[role], self._memories[role]
        if memories is None or not isinstance(actor, RecurrentActor):
            return *actor.decide(request.inputs, request.slots), {}
        before = memories[request]
        outputs, allowed, after = actor.recall(request.inputs, request.slots, before)
        memories[request] = after.cpu().numpy()
        return outputs, allowed, {"memory": torch.from_numpy(before), "next_memory": after}


class ReplayExplorer(Explorer):
    """Acts at random when the schedule says so, as in the warm-up, and otherwise as `choose` says."""

    @abstractmethod
    def choose(self, role: int, request: DecisionRequest, outputs: Tensor, allowed: Tensor) -> Actions:
        """Return exploring actions, given the actor's raw outputs and the mask."""

    def random_actions(self, role: int, request: DecisionRequest) -> Actions:
        """Return actions that owe nothing to the policy."""
        return Actions.random(self.actors[role].head.actions, request.inputs["allowed"], self.experience.rng)

    @property
    def plays_at_random(self) -> bool:
        return schedules.plays_at_random(self.experience.settings.group(ReplaySettings), self.experience)

    @torch.inference_mode()
    def act(self, role: int, request: DecisionRequest) -> Actions:
        outputs, allowed, states = self.decide(role, request)
        head = self.actors[role].head
        if self.experience.settings.group(ReplaySettings).deterministic:
            actions = as_actions(*head.greedy(outputs, allowed))
        elif self.plays_at_random:
            actions = self.random_actions(role, request)
        else:
            actions = self.choose(role, request, outputs, allowed)
        return replace(actions, notes={"memory": states["memory"].numpy()}) if states else actions


class PluginExplorer(ReplayExplorer):
    """Explores with the `choose` method of a plug-in algorithm."""

    def __init__(self, actors: Sequence[Actor], experience: BatchSource, choose: Choose) -> None:
        super().__init__(actors, experience)
        self._choose = choose

    def choose(self, role: int, request: DecisionRequest, outputs: Tensor, allowed: Tensor) -> Actions:
        return self._choose(role, request, outputs, allowed)
