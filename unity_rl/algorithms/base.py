"""What every algorithm shares. An algorithm is its networks, the stages of its update, and a way to explore."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from unity_rl import plugins
from unity_rl.algorithms import schedules
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.capturing import Capturing
from unity_rl.algorithms.critic_input import CriticInput, CriticNormalisers
from unity_rl.algorithms.exploration import DecisionRequest
from unity_rl.algorithms.explorers import Explorer
from unity_rl.algorithms.learner import Learner, Stage
from unity_rl.algorithms.objective import Metrics, Objective, once_per_update
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.algorithms.recurrence import replayed_features
from unity_rl.algorithms.steering.smoothing import Smoothness
from unity_rl.algorithms.terms import Losses, replaced_terms
from unity_rl.errors import BadInputError
from unity_rl.experience.batches import Sequences, Timestep
from unity_rl.experience.team import Role, Team
from unity_rl.networks.actor import Actor
from unity_rl.networks.heads import Head
from unity_rl.networks.memory import RecurrentActor
from unity_rl.settings.agent import (
    ActorCriticSettings,
    AgentSettings,
    PlayingSettings,
    RecurrentSettings,
    ReplaySettings,
    SharingSettings,
)
from unity_rl.steps import Actions

SettingsT = TypeVar("SettingsT", bound=AgentSettings)


class Algorithm(nn.Module, ABC, Generic[SettingsT]):
    """A team's networks, and how they learn and explore.

    A checkpoint holds its `state_dict`, and the attributes that `counters` names.
    """

    counters: tuple[str, ...] = ("updates",)
    loss_terms: tuple[str, ...] = ("value", "actor", "critic")  # those of `Losses` that it uses
    cloning_temperature = 1.0  # divides the actor's scores where they are taken for logits
    has_critic = False  # apart from its actors
    overlaps_with_play = False  # its trainer lets it spread a long round of updates over the coming exchanges
    explorer: Explorer

    def __init__(self, team: Team, settings: SettingsT, experience: BatchSource) -> None:
        super().__init__()
        self.settings = settings
        self.sharing = settings.group(SharingSettings)
        self.experience = experience
        self.rng = experience.rng
        self.device = experience.device
        self.actors: list[Actor] = []
        self.shared_results: dict[Hashable, Any] = {}  # see `once_per_update`
        self.critic_normalisers = CriticNormalisers(team, sees_state=self.sharing.critic_input != "local")
        self.losses = self._users_losses()
        self.capturing = Capturing(experience, is_built_in=type(self).__module__.startswith(f"{__package__}."))
        self.build()
        self._targets = [module for module in self.modules() if isinstance(module, Target)]
        self.learner = Learner(self, self._with_added_objectives(self.stages()), list(self._scalars()))
        self.learner.run_stages = self.capturing.wrap(self.learner.step)
        self.set_schedules()

    @abstractmethod
    def build(self) -> None:
        """Make the networks and the explorer. New tensors are on the run's device here."""

    def stages(self) -> list[Stage]:
        """Return the stages of one update. An algorithm that steps its optimisers itself has none."""
        return []

    @abstractmethod
    def learn(self) -> list[Metrics]:
        """Run the updates that the decisions so far call for, and return the figures of each."""

    @property
    def is_amid_updates(self) -> bool:
        """Whether it has put off some updates, which read rows of storage, so that they overlap with play."""
        return False

    def explore(self, role: int, request: DecisionRequest) -> Actions:
        """Return exploring actions for these agents of one role."""
        return self.explorer.act(role, request)

    @classmethod
    def notes(cls, settings: SettingsT, role: Role) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the arrays that `explore` wants stored beside each action, by name."""
        return {}

    @property
    def pays_for_jitter(self) -> bool:
        """Whether the actors learn to move smoothly, for which their batches must hold streaks."""
        has_continuous_actions = any(role.spec.actions.continuous for role in self.team.roles)
        return self.settings.group(ActorCriticSettings).smooth and has_continuous_actions

    def added_objectives(self) -> list[Objective]:
        """Return the objectives that the settings add to the algorithm's."""
        named = self.settings.group(PlayingSettings).objectives
        added = [plugins.build(plugin, Objective) for plugin in named]  # type: ignore[type-abstract]
        if self.pays_for_jitter:
            added.append(Smoothness(climbs_values=isinstance(self.settings, ReplaySettings)))
        return added

    def _with_added_objectives(self, stages: list[Stage]) -> list[Stage]:
        added = self.added_objectives()
        self.has_added_objectives = bool(added)
        for number, objective in enumerate(added):
            stage = next((stage for stage in stages if objective.trains in stage.trains), None)
            if stage is None:
                raise BadInputError(
                    f"{type(objective).__name__} trains the {objective.trains}, and this algorithm has no such stage "
                    "for it to join. Remove the objective, or use a built-in algorithm."
                )
            objective.build(self)
            stage.objectives.append(objective)
            if (optimiser := Optimiser([objective], objective.lr, self.settings)).trained:
                stage.optimisers[f"objective{number}"] = optimiser
        return stages

    def _users_losses(self) -> Losses:
        plugin = self.settings.group(PlayingSettings).losses
        terms = plugins.build(plugin, Losses) if plugin else Losses()
        used = set(self.loss_terms)
        if self.settings.group(ReplaySettings).bins:
            used.discard("value")
        if unused := replaced_terms(terms) - used:
            raise BadInputError(
                f"agent.losses replaces `{min(unused)}`, which this algorithm does not use with these settings."
            )
        return terms

    @property
    def team(self) -> Team:
        return self.experience.team

    @property
    def updates(self) -> int:
        return self.learner.updates

    @updates.setter
    def updates(self, count: int) -> None:
        self.learner.updates = count

    @property
    def progress(self) -> float:
        """How far the schedules have come, from 0 to 1."""
        return self.experience.progress

    @property
    def batch_rows(self) -> int:
        """The rows of storage that one update learns from."""
        return 1

    def set_schedules(self) -> None:
        """Bring the learner's scalars and learning rates up to this point of the run."""
        self.learner.set_schedules(self._scalars(), self.experience.progress)

    def _scalars(self) -> dict[str, float]:
        return schedules.scalars(self.settings, self.experience) | {"reward_unit": self.experience.reward_scale.unit}

    def make_actors(self, layers: Sequence[int], heads: Sequence[Head]) -> None:
        """Make an actor for each role, with these hidden layers and its head."""
        kind = RecurrentActor if self.settings.group(RecurrentSettings).memory else Actor
        for role, head in zip(self.team.roles, heads, strict=True):
            copies = role.size if self.sharing.actors == "per_agent" else 1
            self.actors.append(kind(role.spec, self.settings, layers, head, copies).to(self.device))
        self.policies = nn.ModuleList(self.actors)

    def make_critic_input(self, action_sizes: Sequence[int]) -> CriticInput:
        """Make the input of a critic that reads this many action values of each role."""
        features = [actor.feature_size for actor in self.actors]
        return CriticInput(self.team, features, action_sizes, self.settings, self.critic_normalisers).to(self.device)

    @property
    def critic_copies(self) -> int:
        return self.team.size if self.sharing.critics == "per_agent" else 1

    @property
    def feature_extractors(self) -> list[nn.Module]:
        """Every role's encoder and memory."""
        return [part for actor in self.actors for part in actor.feature_extractors]

    def encode(self, timestep: Timestep, augment: bool = True) -> list[Tensor]:
        """Compute each role's features."""
        if timestep.history:
            sequences, positions = timestep.history.sequences, timestep.history.positions
            return [features.index_select(1, positions) for features in self._replayed_features(sequences)]
        return [actor.encoder.forward(role, augment) for actor, role in zip(self.actors, timestep.roles, strict=True)]

    @once_per_update
    @torch.enable_grad()
    def _replayed_features(self, sequences: Sequences) -> list[Tensor]:
        """Return each role's features along the sequences. A batch's two timesteps both lie on them."""
        roles = enumerate(zip(self.actors, self.team.slots.values(), strict=True))
        return [replayed_features(actor.feature_extractors, sequences, role, slots) for role, (actor, slots) in roles]

    @once_per_update
    def features_of(self, timestep: Timestep) -> list[Tensor]:
        """Return each role's features, as the other objectives of this update have them."""
        return self.encode(timestep)

    def detached_features(self, timestep: Timestep) -> list[Tensor]:
        """Return the features for a loss that must not train the encoders."""
        return [features.detach() for features in self.features_of(timestep)]

    def by_role(self, by_slot: Tensor) -> list[Tensor]:
        return [by_slot[span] for span in self.team.slots.values()]

    def stored_actions(self, timestep: Timestep) -> list[Tensor]:
        """Return each role's actions as a critic reads them: the continuous ones, then each choice as a one-hot."""
        return [
            torch.cat([role["continuous"], actor.head.one_hot(role["discrete"])], -1)
            if actor.head.spans
            else role["continuous"]
            for actor, role in zip(self.actors, timestep.roles, strict=True)
        ]

    def where_acted(self, chosen: list[Tensor], timestep: Timestep) -> list[Tensor]:
        """Return the chosen actions for members that decide at this timestep, and the stored ones for the rest."""
        if self.team.size == 1:
            return chosen
        parts = zip(self.stored_actions(timestep), chosen, self.by_role(timestep.acted[..., None]), strict=True)
        return [torch.lerp(held, new, acted) for held, new, acted in parts]

    def held_parameters(self, role: int) -> list[nn.Parameter]:
        """Return what must stand still for a role's policy to stay as it is while a critic learns."""
        return list(self.actors[role].parameters()) if self.has_critic else []

    def all_targets(self) -> list[Target]:
        """Return every target network that `build` made."""
        return self._targets

    def follow_targets(self, tau: float) -> None:
        """Move every target network that share of the way to its network."""
        for target in self._targets:
            target.follow(tau)
