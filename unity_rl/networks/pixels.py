"""What is done to a camera's bytes before they become floats, which take four times the memory and the time."""

from typing import Any

import torch
from torch import Tensor, nn

from unity_rl.capture.recording import left_to_torch

PATCH_SIDE = 4  # so that one row of a patch is a 32-bit word
BYTES_AT_ONCE = 2**17  # as floats, they still fit in a core's own cache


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
    """Return whether `convolve_patches` can compute this layer. A GPU has no need of it."""
    is_tiling = layer.kernel_size == layer.stride == (PATCH_SIDE, PATCH_SIDE) and layer.padding == (0, 0)
    return is_tiling and images.dtype == torch.uint8 and images.is_cpu


def convolve_patches(images: Tensor, layer: nn.Conv2d) -> tuple[Tensor, Tensor]:
    """Return the layer's outputs for the images as floats in [0, 1], without its bias, and each image's mean colour.

    The layer's kernels tile the image, so it is one matrix product with the patches.
    """
    count, _, height, width = images.shape
    patches, colours = _patches_and_colours(images)
    cells: Tensor = _ProductWithBytes.apply(patches, layer.weight.flatten(1) / 255)  # type: ignore[no-untyped-call]
    return cells.view(count, -1, height // PATCH_SIDE, width // PATCH_SIDE), colours


@left_to_torch
def _patches_and_colours(images: Tensor) -> tuple[Tensor, Tensor]:
    count, channels, height, width = images.shape
    images = images.contiguous()
    words = images.view(torch.int32).view(count, channels, height // PATCH_SIDE, PATCH_SIDE, width // PATCH_SIDE)
    patches = words.permute(0, 2, 4, 1, 3).reshape(-1).view(torch.uint8).view(count, -1, channels * PATCH_SIDE**2)
    totals = images.flatten(2).numpy().sum(2, dtype="uint32")  # torch would first widen every byte
    return patches, torch.from_numpy(totals.astype("float32")) / (255 * height * width)


class _ProductWithBytes(torch.autograd.Function):
    """From bytes (images, cells, inputs) and weights (outputs, inputs) to floats (images, outputs, cells)."""

    @staticmethod
    def forward(context: Any, patches: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(patches)
        return _product(patches, weights)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        return None, _gradient_of_weights(*context.saved_tensors, *gradients)


def _images_at_once(patches: Tensor) -> int:
    return max(BYTES_AT_ONCE // patches[0].numel(), 1)


@left_to_torch
def _product(patches: Tensor, weights: Tensor) -> Tensor:
    count = _images_at_once(patches)
    outputs = weights.new_empty(len(patches), len(weights), patches.shape[1])
    for some, their_outputs in zip(patches.split(count), outputs.split(count), strict=True):
        torch.bmm(weights.detach().expand(len(some), -1, -1), some.float().mT, out=their_outputs)
    return outputs


@left_to_torch
def _gradient_of_weights(patches: Tensor, of_outputs: Tensor) -> Tensor:
    count = _images_at_once(patches)
    parts = zip(patches.split(count), of_outputs.split(count), strict=True)
    return torch.cat([their_gradient.bmm(some.float()) for some, their_gradient in parts]).sum(0)
