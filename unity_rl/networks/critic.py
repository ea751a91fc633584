"""Critics for teams: shared or one for each slot, central or local, single or twin."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.networks.mlp import MLP
from unity_rl.settings.agent import AgentSettings


class TeamView(nn.Module):
    """Arranges the members' inputs as each slot's critic sees them.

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
        """A lone slot is `mortal` if it still has a value to learn after its agent has gone."""
        super().__init__()
        self._mortal = mortal
        self.role_sizes, self.slots = list(role_sizes), sum(role_sizes)
        widths = np.repeat(role_widths, role_sizes) + 1  # each member's input ends with its presence
        blocks = np.split(np.arange(widths.sum()), widths.cumsum()[:-1])
        blank = int(widths.sum())  # the position of a zero that pads narrow local views
        views = []
        for start, size in zip(np.cumsum([0, *role_sizes]), role_sizes, strict=False):
            for slot in range(start, start + size):
                order = [
                    *range(start),
                    *range(slot, start + size),
                    *range(start, slot),
                    *range(start + size, self.slots),
                ]
                local = np.pad(blocks[slot], (0, widths.max() - widths[slot]), constant_values=blank)
                views.append(np.concatenate([blocks[member] for member in order]) if central else local)
        sources = np.hstack([np.stack(views), blank + 1 + np.arange(self.slots**2).reshape(self.slots, -1)])
        own = np.stack([np.isin(view, block) for view, block in zip(sources, blocks, strict=True)])
        self.register_buffer("sources", torch.from_numpy(sources).flatten(), persistent=False)
        for name, positions in zip(("own_slots", "own_columns"), own.nonzero(), strict=True):
            self.register_buffer(name, torch.from_numpy(positions), persistent=False)
        self.register_buffer(
            "identity", torch.cat([torch.zeros(1), torch.eye(self.slots).flatten()])[:, None], persistent=False
        )
        self.size = sources.shape[1] if self.slots > 1 else role_widths[0]

    def forward(self, by_role: Sequence[Tensor], present: Tensor, others: Tensor | None = None) -> Tensor:
        """Given `others`, which are views too, each slot sees its teammates as they are there."""
        if self.slots == 1:
            return by_role[0] * present[..., None] if self._mortal else by_role[0]
        # Features run along the first axis here, so that picking them copies whole rows.
        rows = [
            torch.cat([inputs.transpose(1, 2) * there, there], dim=1).flatten(0, 1)
            for inputs, there in zip(by_role, present[:, None].split(self.role_sizes), strict=True)
        ]
        if others is not None:
            return others.mT.index_put((self.own_slots, self.own_columns), torch.cat(rows)).mT
        joint = torch.cat([*rows, self.identity.expand(-1, present.shape[1])])
        return joint.index_select(0, self.sources).view(self.slots, self.size, -1).transpose(1, 2)


class Critic(nn.Module):
    def __init__(self, sizes: Sequence[int], settings: AgentSettings, copies: int = 1, twins: int = 1) -> None:
        super().__init__()
        self._twins = [MLP(sizes, settings, copies, output_scale=0.1) for _ in range(twins)]
        self.twins = nn.ModuleList(self._twins)

    def forward(self, views: Tensor) -> Tensor:
        """(twins, slots, batch, outputs)"""
        values = [twin.forward(views) for twin in self._twins]
        return torch.stack(values) if len(values) > 1 else values[0][None]

    def first(self, views: Tensor) -> Tensor:
        return self._twins[0].forward(views)
