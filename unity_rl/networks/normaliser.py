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
        shift = before.sum(0)
        count += len(values)
        step = shift / count
        mean += step
        squares += np.square(before).sum(0) - step * shift
        self.mean.copy_(torch.from_numpy(mean))
        self.inverse_deviation.copy_(torch.from_numpy((squares.clip(0) / count + _VARIANCE_FLOOR) ** -0.5))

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
        self._sums = [0.0, 0.0, 0.0]  # the count, the squares and the largest; a module's attributes are slow to set

    def update(self, rewards: Array) -> None:
        count, squares, largest = self._sums
        squared = np.square(rewards, dtype=np.float64)
        self._sums[:] = (
            count + len(rewards),
            squares + float(squared.sum()),
            max(largest, squared.max(initial=0) ** 0.5),
        )

    @property
    def unit(self) -> float:
        """Dense rewards are measured by their typical size, and sparse ones by their largest."""
        count, squares, largest = self._sums
        return float(max(3 * (squares / max(count, 1)) ** 0.5, largest / 3)) or 1.0

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._sums, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self._sums[:] = state.tolist()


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
