"""Torch's operators that are written with those of `operators.py`.

Each takes the operator's arguments. One that is missing from a signature is refused by the recording.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unity_rl.capture.errors import refuse_if


def _layer_norm_gradient(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    _bias: Tensor | None,  # no gradient depends on its value
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    """Return the gradients of the input, the weight and the bias, where each is wanted."""
    axes = list(range(-len(shape), 0))
    normed = (x - mean) * scale
    of_normed = grad if weight is None else grad * weight
    centred = of_normed - of_normed.mean(axes, keepdim=True)
    of_input = (centred - normed * (of_normed * normed).mean(axes, keepdim=True)) * scale
    return (
        of_input if wanted[0] else None,
        (grad * normed).reshape(-1, *shape).sum(0) if wanted[1] else None,
        grad.reshape(-1, *shape).sum(0) if wanted[2] else None,
    )


def _placed(x: Tensor, dim: int, before: int, size: int, filling: float = 0) -> Tensor:
    """Widen an axis to `size`, with `before` places ahead of the values."""
    widths = before, size - before - x.shape[dim]
    ahead, behind = (x.new_full((*x.shape[:dim], width, *x.shape[dim:][1:]), filling) for width in widths)
    return torch.cat([ahead, x, behind], dim)


def _pad(x: Tensor, pads: Sequence[int], value: float = 0) -> Tensor:
    refuse_if(len(pads) != 2, "padding of more than the last axis")
    (before, after), width = pads, x.shape[-1]
    kept = x[..., max(-before, 0) : width + min(after, 0)]
    return _placed(kept, -1, max(before, 0), before + width + after, value)


def _slice_gradient(grad: Tensor, sizes: Sequence[int], dim: int, start: int, end: int, step: int) -> Tensor:
    refuse_if(step != 1, "a slice with a step")
    first, _, _ = slice(start, end).indices(sizes[dim])
    return _placed(grad, dim, first, sizes[dim])


def _power(x: Tensor, exponent: float) -> Tensor:
    refuse_if(isinstance(exponent, Tensor) or exponent not in (1, 2), "a power other than 1 and 2")
    x = x.to(torch.result_type(x, exponent))
    return x * x if exponent == 2 else x.clone()


def _least(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    refuse_if(x.dtype == torch.bool, "min of booleans")
    return x.amin(dim, keepdim), x.argmin(dim, keepdim)


def _masked_fill(x: Tensor, mask: Tensor, value: Tensor | float) -> Tensor:
    refuse_if(torch.result_type(x, value) != x.dtype, "masked_fill with a value of another type")
    return torch.where(mask, value, x)


def _add_product(x: Tensor, y: Tensor, z: Tensor, value: float = 1) -> Tensor:
    refuse_if(not x.dtype == y.dtype == z.dtype, "addcmul on mixed types")
    return x.add(y * z, alpha=value)


def _log_of_one_more(x: Tensor) -> Tensor:
    return (x + 1.0).log()  # adding a float first, so that a byte cannot overflow


def _safe_softmax(x: Tensor, dim: int) -> Tensor:
    """Give attention's softmax, in which a row that is wholly masked has zeros and not NaN."""
    is_masked = (-x).amin(dim, keepdim=True) == math.inf
    return torch.where(is_masked, 0.0, x.softmax(dim))


def _silu_gradient(grad: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return grad * gate * (1 + x * (1 - gate))


def _softplus_gradient(grad: Tensor, x: Tensor, beta: float, threshold: float) -> Tensor:
    refuse_if((beta, threshold) != (1, 20), "softplus with a beta or a threshold")
    return grad * x.sigmoid()


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "rsub": lambda x, y: -x.to(torch.result_type(x, y)) + y,
    "pow": _power,
    "addcmul": _add_product,
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "log1p": _log_of_one_more,
    "silu": lambda x: x * x.sigmoid(),
    "mv": lambda x, vector: x.mm(vector[:, None])[:, 0],  # ONNX Runtime is far slower with a plain vector
    "baddbmm": lambda bias, x, weight: x.bmm(weight) + bias,
    "masked_fill": _masked_fill,
    "ne": lambda x, y: (x == y).logical_not(),
    "min": _least,
    "stack": lambda parts, dim=0: torch.cat([part.unsqueeze(dim) for part in parts], dim),
    "unbind": lambda x, dim=0: [x.select(dim, index) for index in range(x.shape[dim])],
    "constant_pad_nd": _pad,
    "_safe_softmax": _safe_softmax,
    "native_layer_norm_backward": _layer_norm_gradient,
    "threshold_backward": lambda grad, x, threshold: grad * (x > threshold),
    "leaky_relu": lambda x, slope=0.01: torch.where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope, _is_result: torch.where(x > 0, grad, grad * slope),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "silu_backward": _silu_gradient,
    "softplus_backward": _softplus_gradient,
    # The input's type differs from the result's only in half precision, which is refused.
    "_softmax_backward_data": lambda grad, y, dim, _type: y * (grad - (grad * y).sum(dim, keepdim=True)),
    "_log_softmax_backward_data": lambda grad, y, dim, _type: grad - y.exp() * grad.sum(dim, keepdim=True),
    "slice_backward": _slice_gradient,
    "select_backward": lambda grad, sizes, dim, at: _placed(grad.unsqueeze(dim), dim, at % sizes[dim], sizes[dim]),
}
