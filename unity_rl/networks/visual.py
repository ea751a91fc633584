"""The encoders for cameras and grids that mlagents-learn's files can name."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unity_rl.networks.graph import Graph

# The channels, kernel and stride of each convolution.
_CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],  # Mnih et al. 2015
    "match3": [(35, 3, 1), (144, 3, 1)],  # Gudmundsson et al. 2018
    "fully_connected": [],
}
_RESNET_CHANNELS = (16, 32, 32)  # Espeholt et al. 2018


def as_floats(images: Tensor) -> Tensor:
    """Replay holds bytes. Putting their channels last would cost more than it saves the convolutions."""
    return images.float().div_(255) if images.dtype == torch.uint8 else images


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(*(part for _ in range(2) for part in (nn.SiLU(), nn.Conv2d(channels, channels, 3, 1, 1))))

    def forward(self, input: Tensor) -> Tensor:
        return torch.add(input, super().forward(input))  # type: ignore[no-untyped-call]


def layer_to_onnx(graph: Graph, x: str, layer: Any) -> str:
    if isinstance(layer, nn.Sequential):
        y = x
        for inner in layer:
            y = layer_to_onnx(graph, y, inner)
        return graph.add("Add", x, y) if isinstance(layer, _Residual) else y
    if isinstance(layer, nn.Conv2d):
        shape: dict[str, Any] = {
            "kernel_shape": layer.kernel_size,
            "strides": layer.stride,
            "pads": [*layer.padding] * 2,
        }
        return graph.add("Conv", x, graph.constant(layer.weight), graph.constant(layer.bias), **shape)
    if isinstance(layer, nn.MaxPool2d):
        return graph.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[0] * 4)
    return graph.activate(x, "swish") if isinstance(layer, nn.SiLU) else graph.add("LeakyRelu", x, alpha=0.01)


class NamedImageEncoder(nn.Module):
    """Its convolutions are mlagents-learn's. It ends in a layer norm, as all encoders here do."""

    size = 128

    def __init__(self, shape: Sequence[int], name: str) -> None:
        super().__init__()
        channels, self.layers = shape[0], nn.Sequential()
        for width in _RESNET_CHANNELS if name == "resnet" else ():
            self.layers.extend(
                [nn.Conv2d(channels, width, 3, 1, 1), nn.MaxPool2d(3, 2), _Residual(width), _Residual(width)]
            )
            channels = width
        if name == "resnet":
            self.layers.append(nn.SiLU())
        for width, kernel, stride in _CONVOLUTIONS.get(name, ()):
            self.layers.extend([nn.Conv2d(channels, width, kernel, stride), nn.LeakyReLU()])
            channels = width
        self.output = nn.Linear(math.prod(self.layers(torch.zeros(1, *shape)).shape), self.size)

    def forward(self, images: Tensor, _vector: Tensor) -> Tensor:
        x = self.layers(as_floats(images))
        return torch.layer_norm(self.output(x.flatten(1)), [self.size])

    def to_onnx(self, graph: Graph, x: str, _vector: str | None) -> str:
        flat = graph.reshape(layer_to_onnx(graph, x, self.layers), -1, self.output.in_features)
        return graph.layer_norm(graph.linear(flat, self.output.weight, self.output.bias))
