"""What is done to a camera's bytes before they become floats, which take four times the memory and the time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.capture.recording import left_to_torch
from unity_rl.errors import BadInputError

PATCH_SIDE = 4  # so that one row of a patch is a 32-bit word
BYTES_AT_ONCE = 2**20  # of images; with more, the layers' results would leave the cache
Geometry = Sequence[tuple[Any, Any]]  # the stride and the padding of each layer after the first


def random_shift(images: Tensor, pixels: int) -> Tensor:
    """Move each image by its own offset of up to that many pixels, repeating the edge."""
    draws = torch.rand_like(images.new_zeros(2, len(images), dtype=torch.float32))
    return _cut_from_padded(images, (draws * (2 * pixels + 1)).long(), pixels)


@left_to_torch
def _cut_from_padded(images: Tensor, corners: Tensor, padding: int) -> Tensor:
    count, _, height, width = images.shape
    padded = nn.functional.pad(images, [padding] * 4, mode="replicate")
    windows = padded.unfold(2, height, 1).unfold(3, width, 1)  # (images, channels, top, left, height, width)
    return windows[torch.arange(count, device=images.device), :, corners[0], corners[1]]


def suits_patches(images: Tensor, layer: nn.Conv2d) -> bool:
    """Return whether `convolve_patches` can compute layers that begin with this one. A GPU has no need of it."""
    is_tiling = layer.kernel_size == layer.stride == (PATCH_SIDE, PATCH_SIDE) and layer.padding == (0, 0)
    return is_tiling and images.dtype == torch.uint8 and images.is_cpu


def convolve_patches(images: Tensor, layers: Sequence[nn.Conv2d], centred: bool) -> tuple[Tensor, Tensor]:
    """Apply the layers, each with a ReLU, to the images as floats in [0, 1]. Return the cells and each mean colour.

    With `centred`, that colour is first taken off the image. The first layer's kernels tile the image, so it is one
    matrix product with the patches. All layers work on a few images at a time, with their channels last.
    """
    first, *others = layers
    assert first.bias is not None
    patches, colours = _patches_and_colours(images)
    offsets = first.bias - colours @ first.weight.flatten(2).sum(2).T if centred else first.bias.expand(len(images), -1)
    inputs = patches, offsets, first.weight.flatten(1) / 255
    parameters = [parameter for layer in others for parameter in layer.parameters()]
    geometry = [(layer.stride, layer.padding) for layer in others]
    if torch.is_grad_enabled():
        cells = _Convolutions.apply(geometry, *inputs, *parameters)  # type: ignore[no-untyped-call]
    else:
        (cells,) = _outputs(geometry, *inputs, parameters, 1)
    return _channels_first(cells), colours


@left_to_torch
def _patches_and_colours(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the images as (images, rows, columns, a patch's bytes), and their mean colours."""
    count, channels, height, width = images.shape
    rows, columns = height // PATCH_SIDE, width // PATCH_SIDE
    values = images.contiguous().flatten(2).numpy()
    words = values.view(np.int32).reshape(count, -1)
    order = np.arange(words.shape[1]).reshape(channels, rows, PATCH_SIDE, columns).transpose(1, 3, 0, 2)
    patches = words.take(order.ravel(), 1).view(np.uint8).reshape(count, rows, columns, -1)
    totals = values.sum(2, dtype=np.uint32)  # torch would first widen every byte
    return torch.from_numpy(patches), torch.from_numpy(totals.astype(np.float32)) / (255 * height * width)


class _Convolutions(torch.autograd.Function):
    """All the layers as one operator, so that a replay hands no large result between torch and ONNX Runtime."""

    @staticmethod
    def forward(
        context: Any, geometry: Geometry, patches: Tensor, offsets: Tensor, patch_weights: Tensor, *parameters: Tensor
    ) -> Tensor:
        outputs = _outputs(geometry, patches, offsets, patch_weights, parameters, len(geometry) + 1)
        context.geometry = geometry
        context.save_for_backward(patches, *parameters[::2], *outputs)
        return outputs[-1]

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise BadInputError(
                "A loss takes a second derivative through a camera's convolutions, which have none on a CPU. Take the "
                "gradient with respect to the features, or give the camera an encoder of your own."
            )
        patches, *saved = context.saved_tensors
        weights, outputs = saved[: len(context.geometry)], saved[len(context.geometry) :]
        return None, None, *_gradients(context.geometry, patches, weights, outputs, *gradients)


def _chunks(patches: Tensor) -> list[slice]:
    count = max(BYTES_AT_ONCE // patches[0].numel(), 1)
    return [slice(start, start + count) for start in range(0, len(patches), count)]


def _channels_first(cells: Tensor) -> Tensor:
    return cells.permute(0, 3, 1, 2)


def _channels_last(cells: Tensor) -> Tensor:
    return cells.permute(0, 2, 3, 1)


@left_to_torch
@torch.no_grad()
def _outputs(
    geometry: Geometry, patches: Tensor, offsets: Tensor, patch_weights: Tensor, parameters: Sequence[Tensor], kept: int
) -> list[Tensor]:
    """Return the outputs of the last `kept` layers, channels last. `parameters` has each weight and then its bias."""
    outputs: list[Tensor] = []
    for chunk in _chunks(patches):
        cells = [(patches[chunk].float() @ patch_weights.T).add_(offsets[chunk, None, None]).relu_()]
        for (stride, padding), weight, bias in zip(geometry, parameters[::2], parameters[1::2], strict=True):
            convolved = torch.conv2d(_channels_first(cells[-1]), weight, bias, stride, padding)
            cells.append(_channels_last(convolved.relu_()))
        outputs = outputs or [layer.new_empty(len(patches), *layer.shape[1:]) for layer in cells[-kept:]]
        for output, layer in zip(outputs, cells[-kept:], strict=True):
            output[chunk] = layer
    return outputs


@left_to_torch
@torch.no_grad()
def _gradients(
    geometry: Geometry, patches: Tensor, weights: Sequence[Tensor], outputs: Sequence[Tensor], of_last: Tensor
) -> list[Tensor]:
    """Return the gradients of the offsets, of the patches' weights, and of each later layer's weight and bias."""
    of_offsets, by_chunk = [], []
    for chunk in _chunks(patches):
        of_parameters: list[Tensor] = []
        of_cells = _through_relu(of_last[chunk], outputs[-1][chunk])
        for (stride, padding), weight, inputs in reversed(list(zip(geometry, weights, outputs[:-1], strict=True))):
            of_inputs, of_weight, of_bias = torch.ops.aten.convolution_backward(
                *(_channels_first(of_cells), _channels_first(inputs[chunk]), weight, [len(weight)], stride, padding),
                dilation=[1, 1],
                transposed=False,
                output_padding=[0, 0],
                groups=1,
                output_mask=[True, True, True],
            )
            of_parameters = [of_weight, of_bias, *of_parameters]
            of_cells = _through_relu(_channels_last(of_inputs), inputs[chunk])
        of_offsets.append(of_cells.flatten(1, 2).sum(1))
        by_chunk.append([of_cells.flatten(0, 2).T @ patches[chunk].flatten(0, 2).float(), *of_parameters])
    return [torch.cat(of_offsets), *(torch.stack(parts).sum(0) for parts in zip(*by_chunk, strict=True))]


def _through_relu(gradient: Tensor, output: Tensor) -> Tensor:
    passed: Tensor = torch.ops.aten.threshold_backward(gradient, output, 0)
    return passed
