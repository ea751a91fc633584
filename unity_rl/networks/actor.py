"""A policy's networks: what Unity will run."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from unity_rl.hardware import upload
from unity_rl.networks.encoders import Encoder
from unity_rl.networks.heads import Head
from unity_rl.networks.user_modules import make_body
from unity_rl.settings.agent import AgentSettings
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Actions


class Actor(nn.Module):
    """A policy's encoder, layers and head.

    `copies` is 1 for an actor that all slots share, or the number of slots. A memory adds `recalled` features.
    """

    def __init__(
        self,
        spec: BrainSpec,
        settings: AgentSettings,
        layers: Sequence[int],
        head: Head,
        copies: int = 1,
        recalled: int = 0,
    ) -> None:
        super().__init__()
        self.spec = spec
        self.copies = copies
        self.encoder = Encoder(spec, settings)
        self.feature_extractors: list[nn.Module] = [self.encoder]  # all that makes the features
        self.feature_size = self.encoder.size + recalled
        self.body = make_body(settings.actor_body, [self.feature_size, *layers, head.size], settings, copies, 0.05)
        self.head = head

    def perceive(self, inputs: Mapping[str, Array]) -> tuple[Tensor, Tensor]:
        """Return the features (1, agents, size) and the mask (agents, choices)."""
        device = self.encoder.normaliser.mean.device
        tensors = {name: upload(values[None], device) for name, values in inputs.items()}
        return self.encoder.forward(tensors), tensors["allowed"][0]

    def decide(self, inputs: Mapping[str, Array], slots: Array | None = None) -> tuple[Tensor, Tensor]:
        """Return the raw outputs and the mask for agents in these slots of the role, one row each."""
        features, allowed = self.perceive(inputs)
        return self.respond(features, slots), allowed

    def respond(self, features: Tensor, slots: Array | None) -> Tensor:
        """Return the raw outputs for these features, each from the copy of its agent's slot."""
        if self.copies == 1:
            return self.body.forward(features[0])
        by_copy = self.body.forward(features.expand(self.copies, -1, -1))
        return by_copy[torch.as_tensor(slots), torch.arange(features.shape[1])]

    @torch.inference_mode()
    def greedy(self, inputs: Mapping[str, Array], slots: Array | None = None) -> Actions:
        return as_actions(*self.head.greedy(*self.decide(inputs, slots)))


def as_actions(continuous: Tensor, discrete: Tensor, **notes: Tensor) -> Actions:
    return Actions(
        continuous.cpu().numpy(), discrete.cpu().numpy(), {name: values.cpu().numpy() for name, values in notes.items()}
    )
