"""What each slot's critic sees of its team."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.networks.mlp import MLP
from unity_rl.settings.agent import AgentSettings

HIDDEN = -1e4  # a score that leaves a member no weight, and is finite for one who has nobody to look at


def _joined(features: Tensor, actions: Tensor) -> Tensor:
    return torch.cat([features, actions], -1) if actions.shape[-1] else features


class TeamView(nn.Module, ABC):
    """Builds each slot's view: the input of its critic.

    Features and actions are given by role. They, `present` and the views lead with (slots, batch).
    """

    size: int

    @abstractmethod
    def forward(self, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor) -> Tensor: ...

    @abstractmethod
    def with_own_actions(
        self, views: Tensor, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor
    ) -> Tensor:
        """Return the views in which each slot takes these actions, while its teammates stay as they are in `views`."""


class AttentionView(TeamView):
    """A member itself, and a summary of the others who are present (Iqbal and Sha 2019). No weight counts the slots.

    The summary is what it attends to, their mean, and their number, which neither of those shows. Its query holds no
    action, so the summary is the same whatever it does.
    """

    width = 16  # of each query, key and value
    volume = 0.3  # at full size, the summary drowns a member's own few inputs, and learning takes far longer

    def __init__(self, features: Sequence[int], actions: Sequence[int], settings: AgentSettings, named: int) -> None:
        """Take the sizes of each role's features and actions.

        `named` slots are told apart, where their members are not interchangeable. It is all of them or 0.
        """
        super().__init__()
        self._named = named
        width = self.width
        inputs = [
            feature_size + action_size + named for feature_size, action_size in zip(features, actions, strict=True)
        ]
        self._embeddings = [MLP([size, 4 * width, 3 * width], settings, output_scale=0.1) for size in inputs]
        self._queries = [MLP([size + named, width, width], settings) for size in features]
        self.embeddings = nn.ModuleList(self._embeddings)
        self.queries = nn.ModuleList(self._queries)
        # Each role's own input has its own columns, and ends with a 1 that a dead member keeps, and its presence.
        self._bounds = np.cumsum([0, *(size + 2 for size in inputs)]).tolist()
        self.size = self._bounds[-1] + 2 * width + 1

    def forward(self, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor) -> Tensor:
        masks = present[..., None].split([len(role) for role in features])
        masked = self._with_slot_ids([role * mask for role, mask in zip(features, masks, strict=True)])
        inputs = map(_joined, masked, actions)
        embedded = torch.cat([network.forward(role) for network, role in zip(self._embeddings, inputs, strict=True)])
        queries = torch.cat([network.forward(role) for network, role in zip(self._queries, masked, strict=True)])
        keys, values, mean_terms = embedded.split(self.width, -1)

        others = present.T[:, None] * (1 - torch.eye(len(present), device=present.device))  # (batch, viewer, member)
        query, key, value = (part.transpose(0, 1)[:, None] for part in (queries, keys, values))
        attended = nn.functional.scaled_dot_product_attention(query, key, value, ((1 - others) * HIDDEN)[:, None])
        attended = attended[:, 0].transpose(0, 1)
        teammates = (present.sum(0) - present)[..., None]
        mean_terms = mean_terms * present[..., None]
        summary = [
            attended * teammates.clamp(max=1),
            (mean_terms.sum(0) - mean_terms) / teammates.clamp(min=1),
            teammates.log1p(),
        ]
        return torch.cat([self._viewer_inputs(features, actions, present), self.volume * torch.cat(summary, -1)], -1)

    def with_own_actions(
        self, views: Tensor, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor
    ) -> Tensor:
        return torch.cat([self._viewer_inputs(features, actions, present), views[..., self._bounds[-1] :]], -1)

    def with_teammates_hidden(self, views: Tensor, sees_teammates: Tensor) -> Tensor:
        """Return the views in which a slot that does not see its teammates knows only their number."""
        viewer, teammates, number = views.split([self._bounds[-1], 2 * self.width, 1], -1)
        return torch.cat([viewer, teammates * sees_teammates[..., None], number], -1)

    def _with_slot_ids(self, by_role: Sequence[Tensor]) -> Sequence[Tensor]:
        """Append each slot's one-hot to its input, if slots are told apart."""
        if not self._named:
            return by_role
        one_hots = torch.eye(self._named, device=by_role[0].device)[:, None].expand(-1, by_role[0].shape[1], -1)
        return list(map(_joined, by_role, one_hots.split([len(role) for role in by_role])))

    def _viewer_inputs(self, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor) -> Tensor:
        """Return each viewer's own input, in its role's columns, with zeros in those of the other roles."""
        masks = present[..., None].split([len(role) for role in features])
        inputs = [
            torch.cat([role_features * mask, role_actions * mask, mask, torch.ones_like(mask)], -1)
            for role_features, role_actions, mask in zip(features, actions, masks, strict=True)
        ]
        by_role = self._with_slot_ids(inputs)
        if len(by_role) == 1:
            return by_role[0]
        spans = zip(by_role, self._bounds, self._bounds[1:], strict=False)
        return torch.cat([nn.functional.pad(role, (start, self._bounds[-1] - end)) for role, start, end in spans])


class ConcatenatedView(TeamView):
    """The members side by side, as in the MADDPG paper; or each alone, for a local critic.

    A central view holds every member, the viewer first within its role, so that a shared critic learns from all slots
    alike. It ends with the viewer's slot as a one-hot, so that such a critic can still tell them apart. For two
    strikers and a goalie, with each member's input followed by its presence:

        slot 0 sees   striker 0, striker 1, goalie, 1 0 0
        slot 1 sees   striker 1, striker 0, goalie, 0 1 0
        slot 2 sees   striker 0, striker 1, goalie, 0 0 1
    """

    sources: Tensor
    own_slots: Tensor  # with `own_columns`, where each input lies in its own member's view
    own_columns: Tensor
    identity: Tensor

    def __init__(self, role_sizes: Sequence[int], role_widths: Sequence[int], central: bool, mortal: bool = True):
        """Work out where each value of each slot's view comes from.

        A lone slot is `mortal` if it still has a value to learn after its agent has gone.
        """
        super().__init__()
        self._mortal = mortal
        self.role_sizes = list(role_sizes)
        self.slots = sum(role_sizes)
        widths = np.repeat(role_widths, role_sizes) + 1  # each member's input ends with its presence
        blocks = np.split(np.arange(widths.sum()), widths.cumsum()[:-1])
        blank = int(widths.sum())  # the position of a zero that pads narrow local views
        views = []
        for start, size in zip(np.cumsum([0, *role_sizes]), role_sizes, strict=False):
            for slot in range(start, start + size):
                if central:
                    role_from_viewer = [*range(slot, start + size), *range(start, slot)]
                    order = [*range(start), *role_from_viewer, *range(start + size, self.slots)]
                    views.append(np.concatenate([blocks[member] for member in order]))
                else:
                    views.append(np.pad(blocks[slot], (0, widths.max() - widths[slot]), constant_values=blank))
        sources = np.hstack([np.stack(views), blank + 1 + np.arange(self.slots**2).reshape(self.slots, -1)])
        is_viewers = np.stack([np.isin(view, block) for view, block in zip(sources, blocks, strict=True)])
        self.register_buffer("sources", torch.from_numpy(sources).flatten(), persistent=False)
        for name, positions in zip(("own_slots", "own_columns"), is_viewers.nonzero(), strict=True):
            self.register_buffer(name, torch.tensor(positions), persistent=False)
        self.register_buffer(
            "identity", torch.cat([torch.zeros(1), torch.eye(self.slots).flatten()])[:, None], persistent=False
        )
        self.size = sources.shape[1] if self.slots > 1 else role_widths[0]

    def forward(self, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor) -> Tensor:
        if self.slots == 1:
            inputs = _joined(features[0], actions[0])
            return inputs * present[..., None] if self._mortal else inputs
        joint = torch.cat([*self._rows(features, actions, present), self.identity.expand(-1, present.shape[1])])
        return joint.index_select(0, self.sources).view(self.slots, self.size, -1).transpose(1, 2)

    def with_own_actions(
        self, views: Tensor, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor
    ) -> Tensor:
        if self.slots == 1:
            return self.forward(features, actions, present)
        return views.mT.index_put(
            (self.own_slots, self.own_columns), torch.cat(self._rows(features, actions, present))
        ).mT

    def _rows(self, features: Sequence[Tensor], actions: Sequence[Tensor], present: Tensor) -> list[Tensor]:
        """Return each role's inputs with features along the first axis, so that picking them copies whole rows."""
        masks = present[:, None].split(self.role_sizes)
        return [
            torch.cat([_joined(role_features, role_actions).mT * mask, mask], dim=1).flatten(0, 1)
            for role_features, role_actions, mask in zip(features, actions, masks, strict=True)
        ]
