"""An encoder for any sensor: `--set 'agent.encoders={"Vector*": {use: gated, size: 32}}'`"""

import math

import torch
from torch import nn


class Gated(nn.Module):
    def __init__(self, shape: tuple[int, ...], size: int = 16):
        super().__init__()
        self.values, self.gates = nn.Linear(math.prod(shape), size), nn.Linear(math.prod(shape), size)

    def forward(self, observations):
        flat = observations.flatten(1)
        return self.values(flat) * torch.sigmoid(self.gates(flat))
