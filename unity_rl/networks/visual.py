"""The encoders for cameras and grids: our own, and those that mlagents-learn's files can name."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from unity_rl.networks.graph import ExportGraph
from unity_rl.networks.pixels import PATCH_SIDE, convolve_patches, suits_patches

# The channels, kernel and stride of each convolution.
_CONVOLUTIONS = {
    "simple": [(16, 8, 4), (32, 4, 2)],
    "nature_cnn": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],  # Mnih et al. 2015
    "match3": [(35, 3, 1), (144, 3, 1)],  # Gudmundsson et al. 2018
    "fully_connected": [],
}
_RESNET_CHANNELS = (16, 32, 32)  # Espeholt et al. 2018
CELL_FEATURES = 32


def as_floats(images: Tensor) -> Tensor:
    """Return images as floats in [0, 1], since replay holds bytes.

    Putting their channels last would cost more than it saves the convolutions.
    """
    return images.float().div_(255) if images.dtype == torch.uint8 else images


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.SiLU(), nn.Conv2d(channels, channels, 3, 1, 1), nn.SiLU(), nn.Conv2d(channels, channels, 3, 1, 1)
        )

    def forward(self, input: Tensor) -> Tensor:
        return torch.add(input, super().forward(input))  # type: ignore[no-untyped-call]


def layer_to_onnx(graph: ExportGraph, x: str, layer: Any) -> str:
    if isinstance(layer, nn.Sequential):
        output = x
        for inner in layer:
            output = layer_to_onnx(graph, output, inner)
        return graph.add("Add", x, output) if isinstance(layer, _Residual) else output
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


class ImageEncoder(nn.Module):
    """Convolutions that shrink an image or grid of any size to a few cells."""

    def __init__(self, shape: Sequence[int], cell_features: int = CELL_FEATURES) -> None:
        super().__init__()
        self.cell_features = cell_features
        self.size = 2 * cell_features
        channels, *sides = shape
        self.convolutions = nn.ModuleList()
        while len(self.convolutions) < 2 or max(sides) > 6:
            depth = len(self.convolutions)
            if depth == 0 and min(sides) >= 20:
                # A camera frame first falls into patches, which is the cheapest way to shrink it.
                stride = PATCH_SIDE
                kernel, padding = (5, 2) if any(side % stride for side in sides) else (stride, 0)
            else:
                stride = 2 if max(sides) > 6 else 1
                kernel, padding = 3, 1
            width = cell_features if depth else cell_features // 2
            self.convolutions.append(nn.Conv2d(channels, width, kernel, stride, padding))
            channels = width
            sides = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        self.output = nn.Linear(channels * sides[0] * sides[1], self.size)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")

    def _convolved(self, images: Tensor, centred: bool) -> tuple[Tensor, Tensor]:
        """Return the last cells, and each image's mean colour. With `centred`, that is taken off the image first."""
        layers = cast(Sequence[nn.Conv2d], self.convolutions)
        if suits_patches(images, layers[0]):
            return convolve_patches(images, layers, centred)
        x = as_floats(images)
        colour = x.flatten(2).mean(2)
        if centred:
            x = x - colour[..., None, None]
        for layer in layers:
            x = torch.relu(layer(x))
        return x, colour

    def _layout(self, cells: Tensor) -> Tensor:
        return torch.layer_norm(self.output(cells.flatten(1)), [self.output.out_features])

    def forward(self, images: Tensor, _vector: Tensor) -> Tensor:
        cells, _ = self._convolved(images, centred=False)
        return self._layout(cells)

    def _convolved_onnx(self, graph: ExportGraph, x: str) -> str:
        for layer in self.convolutions:
            x = graph.add("Relu", layer_to_onnx(graph, x, layer))
        return x

    def _layout_onnx(self, graph: ExportGraph, cells: str, factor: float = 1.0) -> str:
        flat = graph.reshape(cells, -1, self.output.in_features)
        layout = graph.linear(flat, self.output.weight, self.output.bias)
        return graph.layer_norm(layout, self.output.out_features, factor=factor)

    def to_onnx(self, graph: ExportGraph, x: str, _vector: str | None) -> str:
        return self._layout_onnx(graph, self._convolved_onnx(graph, x))


class PooledImageEncoder(ImageEncoder):
    """An image encoder that also passes on the frame's mean colour, and the mean of its cells.

    The mean colour would drown a frame's small objects, so it is taken off before the convolutions. What the cells hold
    on average, such as a goal to the agent's left, is learnt once for all places (Trumpp et al. 2025). Their layout
    starts out quieter, since it can tell frames apart and so learn them by heart.
    """

    layout_scale = 0.3
    colour_scale = 4.0

    def __init__(self, shape: Sequence[int], cell_features: int = CELL_FEATURES) -> None:
        super().__init__(shape, cell_features)
        self._channels = shape[0]
        self.size += cell_features + self._channels

    def forward(self, images: Tensor, _vector: Tensor) -> Tensor:
        cells, colour = self._convolved(images, centred=True)
        pooled = torch.layer_norm(cells.flatten(2).mean(2), [self.cell_features])
        return torch.cat([self.layout_scale * self._layout(cells), pooled, self.colour_scale * colour.tanh()], 1)

    def to_onnx(self, graph: ExportGraph, x: str, _vector: str | None) -> str:
        colour = graph.add("GlobalAveragePool", x)
        cells = self._convolved_onnx(graph, graph.add("Sub", x, colour))
        mean_cell = graph.reshape(graph.add("GlobalAveragePool", cells), -1, self.cell_features)
        pooled = graph.layer_norm(mean_cell, self.cell_features)
        layout = self._layout_onnx(graph, cells, self.layout_scale)
        bounded = graph.add("Tanh", graph.reshape(colour, -1, self._channels))
        return graph.concat([layout, pooled, graph.scale(bounded, self.colour_scale)])


class NamedImageEncoder(nn.Module):
    """One of mlagents-learn's encoders, by its name. It ends in a layer norm, as all encoders here do."""

    size = 128

    def __init__(self, shape: Sequence[int], name: str) -> None:
        super().__init__()
        channels = shape[0]
        self.layers = nn.Sequential()
        if name == "resnet":
            for width in _RESNET_CHANNELS:
                self.layers.extend(
                    [nn.Conv2d(channels, width, 3, 1, 1), nn.MaxPool2d(3, 2), _Residual(width), _Residual(width)]
                )
                channels = width
            self.layers.append(nn.SiLU())
        for width, kernel, stride in _CONVOLUTIONS.get(name, ()):
            self.layers.extend([nn.Conv2d(channels, width, kernel, stride), nn.LeakyReLU()])
            channels = width
        self.output = nn.Linear(math.prod(self.layers(torch.zeros(1, *shape)).shape), self.size)

    def forward(self, images: Tensor, _vector: Tensor) -> Tensor:
        x = self.layers(as_floats(images))
        return torch.layer_norm(self.output(x.flatten(1)), [self.size])

    def to_onnx(self, graph: ExportGraph, x: str, _vector: str | None) -> str:
        flat = graph.reshape(layer_to_onnx(graph, x, self.layers), -1, self.output.in_features)
        return graph.layer_norm(graph.linear(flat, self.output.weight, self.output.bias), self.size)
