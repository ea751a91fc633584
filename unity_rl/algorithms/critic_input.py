"""What a critic sees: its view of the team, the sensors that only critics read, and the environment's state."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from unity_rl.experience.batches import Timestep
from unity_rl.experience.team import Team
from unity_rl.networks.normaliser import Normaliser
from unity_rl.networks.team_views import AttentionView, ConcatenatedView, TeamView
from unity_rl.settings.agent import AgentSettings, SharingSettings
from unity_rl.spec import BrainSpec
from unity_rl.steps import Records, privileged_inputs


class CriticNormalisers(nn.Module):
    """The running statistics of what only critics read. All of a team's critics and their targets share them."""

    def __init__(self, team: Team, sees_state: bool) -> None:
        super().__init__()
        self.state = Normaliser(team.state_size) if team.state_size and sees_state else None
        self._privileged: dict[int, Normaliser] = {}  # by role
        for index, role in enumerate(team.roles):
            if role.spec.privileged_size:
                self._privileged[index] = Normaliser(role.spec.privileged_size)
                self.add_module(f"privileged{index}", self._privileged[index])

    def update(self, role: int, spec: BrainSpec, records: Records) -> None:
        if self.state and records.state is not None:
            self.state.update(records.state)
        if role in self._privileged:
            self._privileged[role].update(privileged_inputs(spec, records)["privileged"])

    def with_privileged(self, features: Sequence[Tensor], timestep: Timestep) -> list[Tensor]:
        """Return each role's features, followed by its sensors that only critics read."""
        extended = list(features)
        for role, normaliser in self._privileged.items():
            extended[role] = torch.cat([features[role], normaliser.forward(timestep.roles[role]["privileged"])], -1)
        return extended

    def with_state(self, views: Tensor, timestep: Timestep) -> Tensor:
        """Return each slot's view, followed by the environment's state if critics see one."""
        if self.state is None or timestep.state is None:
            return views
        return torch.cat([views, self.state.forward(timestep.state).expand(len(views), -1, -1)], -1)


class CriticInput(nn.Module):
    """Builds each slot's input to a critic."""

    def __init__(
        self,
        team: Team,
        feature_sizes: Sequence[int],
        action_sizes: Sequence[int],
        settings: AgentSettings,
        normalisers: CriticNormalisers,
    ) -> None:
        super().__init__()
        sharing = settings.group(SharingSettings)
        seen_sizes = [size + role.spec.privileged_size for size, role in zip(feature_sizes, team.roles, strict=True)]
        self.view: TeamView
        if sharing.critic_input == "attention" and not team.independent:
            named_slots = team.size if team.joined_groups or sharing.actors == "per_agent" else 0
            self.view = AttentionView(seen_sizes, action_sizes, settings, named_slots)
        else:
            widths = [seen + acted for seen, acted in zip(seen_sizes, action_sizes, strict=True)]
            sizes = [role.size for role in team.roles]
            self.view = ConcatenatedView(sizes, widths, sharing.critic_input == "central", not team.independent)
        # A function, so that a target's copy of this module goes on reading the live statistics.
        self._normalisers: Callable[[], CriticNormalisers] = lambda: normalisers
        self._state_size = team.state_size if normalisers.state else 0
        self.size = self.view.size + self._state_size

    def forward(self, features: Sequence[Tensor], actions: Sequence[Tensor] | None, timestep: Timestep) -> Tensor:
        """Return the inputs for these actions of the whole team. Without `actions`, they are for a state's value."""
        normalisers = self._normalisers()
        actions = actions or [role[..., :0] for role in features]
        views = self.view.forward(normalisers.with_privileged(features, timestep), actions, timestep.present)
        if timestep.sees_teammates is not None:
            assert isinstance(self.view, AttentionView)
            views = self.view.with_teammates_hidden(views, timestep.sees_teammates)
        return normalisers.with_state(views, timestep)

    def with_own_actions(
        self, inputs: Tensor, features: Sequence[Tensor], actions: Sequence[Tensor], timestep: Timestep
    ) -> Tensor:
        """Return the inputs in which each slot takes these actions, while its teammates act as in `inputs`."""
        normalisers = self._normalisers()
        views = inputs[..., : self.view.size] if self._state_size else inputs
        seen = normalisers.with_privileged(features, timestep)
        return normalisers.with_state(self.view.with_own_actions(views, seen, actions, timestep.present), timestep)
