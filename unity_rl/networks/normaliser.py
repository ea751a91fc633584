"""Running statistics, for observations, rewards and values."""

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.networks.graph import Graph
from unity_rl.spec import Array

CLIP = 5.0
_VARIANCE_FLOOR = 1e-6


class Normaliser(nn.Module):
    """The identity until it is shown values."""

    mean: Tensor
    inverse_deviation: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("inverse_deviation", torch.ones(size))
        self._moments = np.zeros((3, size))  # count, mean and summed squared deviations, in double precision

    def update(self, values: Array) -> None:
        count, mean, squares = self._moments
        before = values - mean
        count += len(values)
        mean += before.sum(0) / count
        squares += (before * (values - mean)).sum(0)
        variance = squares / count + _VARIANCE_FLOOR
        self.mean.copy_(torch.from_numpy(mean))
        self.inverse_deviation.copy_(torch.from_numpy(variance**-0.5))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.inverse_deviation).clamp_(-CLIP, CLIP)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._moments)

    def set_extra_state(self, state: Tensor) -> None:
        self._moments = state.cpu().numpy().copy()

    def to_onnx(self, graph: Graph, x: str) -> str:
        scaled = graph.add(
            "Mul", graph.add("Sub", x, graph.constant(self.mean)), graph.constant(self.inverse_deviation)
        )
        return graph.add("Clip", scaled, min=-CLIP, max=CLIP)


class RewardScale(nn.Module):
    """A unit that brings rewards to a size at which the default learning rates and penalties suit them."""

    def __init__(self) -> None:
        super().__init__()
        self._count = self._squares = self._largest = 0.0

    def update(self, rewards: Array) -> None:
        self._count += len(rewards)
        self._squares += float(np.square(rewards, dtype=np.float64).sum())
        self._largest = max(self._largest, float(np.abs(rewards).max(initial=0)))

    @property
    def unit(self) -> float:
        """Dense rewards are measured by their typical size, and sparse ones by their largest."""
        return float(max(3 * (self._squares / max(self._count, 1)) ** 0.5, self._largest / 3)) or 1.0

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self._count, self._squares, self._largest], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self._count, self._squares, self._largest = state.tolist()


class ValueScale(nn.Module):
    """Lets a critic learn returns of any size in standard units. It forgets, as returns grow with the policy."""

    moments: Tensor
    kept = 0.95

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float32))  # weight, mean and variance

    def update(self, returns: Tensor) -> None:
        weight, mean, variance = self.moments
        share = 1 / (self.kept * weight + 1)
        shift = returns.mean() - mean
        spread = (1 - share) * (variance + share * shift**2) + share * returns.var(correction=0)
        self.moments.copy_(torch.stack([1 / share, mean + share * shift, spread]))

    def _deviation(self) -> Tensor:
        return torch.where(self.moments[0] > 0, (self.moments[2] + _VARIANCE_FLOOR).sqrt(), 1)

    def standardise(self, returns: Tensor) -> Tensor:
        return (returns - self.moments[1]) / self._deviation()

    def restore(self, values: Tensor) -> Tensor:
        return values * self._deviation() + self.moments[1]
