"""Torch's operators in ONNX. Each is given the graph, the result that torch computed, and the operator's arguments."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unity_rl.capture.graph import Graph, Value

Translation = Callable[..., str | Sequence[str]]


def _elementwise(operator: str) -> Translation:
    return lambda graph, out, *inputs: graph.add(operator, *(graph.cast(own, out.dtype) for own in inputs))


def _sum_with_factor(operator: str) -> Translation:
    def translate(graph: Graph, out: Tensor, x: Value, y: Value | float, alpha: float = 1) -> str:
        term = graph.cast(y, out.dtype)
        term = term if alpha == 1 else graph.add("Mul", term, graph.constant(alpha, out.dtype))
        return graph.add(operator, graph.cast(x, out.dtype), term)

    return translate


def _comparison(operator: str) -> Translation:
    return lambda graph, _, x, y: graph.add(operator, x, graph.cast(y, x.dtype))


def _reduction(operator: str) -> Translation:
    def translate(graph: Graph, out: Tensor, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False) -> str:
        axes, values = list(dim or range(len(x.shape))), graph.cast(x, out.dtype)
        if all(x.shape[axis] == 1 for axis in axes):
            return _reshape(graph, out, values)
        if operator == "ReduceSum" and axes == [len(x.shape) - 2] and x.dtype == torch.float32:  # a bias's gradient
            ones = graph.constant(torch.ones(1, x.shape[-2]), x.dtype)
            return _reshape(graph, out, graph.add("MatMul", ones, x))
        if operator == "ReduceSum":
            return graph.add(operator, values, graph.constant(axes), keepdims=int(keepdim))
        return graph.add(operator, values, axes=axes, keepdims=int(keepdim))

    return translate


def _position(operator: str) -> Translation:
    return lambda graph, _, x, dim, keepdim=False: graph.add(operator, x, axis=dim, keepdims=int(keepdim))


def _reshape(graph: Graph, out: Tensor, x: Value | str, *_: Any) -> str:
    return graph.add("Reshape", x, graph.constant(out.shape))


def _expand(graph: Graph, out: Tensor, x: Value | float, *_: Any, **__: Any) -> str:
    """Also for copies and conversions."""
    values = graph.cast(x, out.dtype)
    same = isinstance(x, Value) and x.shape == out.shape
    return values if same else graph.add("Expand", values, graph.constant(out.shape))


def _transpose(graph: Graph, out: Tensor, x: Value, first: int = 0, second: int = -1) -> str:
    order = list(range(out.ndim))
    order[first], order[second] = order[second], order[first]
    return graph.add("Transpose", x, perm=order)


def _slice(graph: Graph, _: Tensor, x: Value, dim: int = 0, start: int = 0, end: int = 2**62) -> str:
    return graph.add("Slice", x, *(graph.constant([own]) for own in (start, end, dim)))


def _split(graph: Graph, outs: Sequence[Tensor], x: Value, _: Any, dim: int = 0) -> list[str]:
    return graph.add_many(len(outs), "Split", x, graph.constant([own.shape[dim] for own in outs]), axis=dim)


def _concatenate(graph: Graph, out: Tensor, parts: Sequence[Value], dim: int = 0) -> str:
    return graph.add("Concat", *(graph.cast(own, out.dtype) for own in parts if 0 not in own.shape), axis=dim)


def _clamp(graph: Graph, out: Tensor, x: Value, low: Value | None = None, high: Value | None = None) -> str:
    return graph.add("Clip", x, *("" if own is None else graph.cast(own, out.dtype) for own in (low, high)))


def _where(graph: Graph, out: Tensor, condition: Value, x: Value | float, y: Value | float) -> str:
    return graph.add("Where", condition, graph.cast(x, out.dtype), graph.cast(y, out.dtype))


def _scatter(reduction: str) -> Translation:
    def translate(graph: Graph, out: Tensor, x: Value, dim: int, index: Value, source: Value | float) -> str:
        values = graph.add("Expand", graph.cast(source, out.dtype), graph.constant(index.shape))
        return graph.add("ScatterElements", x, index, values, axis=dim, reduction=reduction)

    return translate


def _coordinates(graph: Graph, indices: Sequence[Value]) -> str:
    return graph.add("Concat", *(graph.add("Unsqueeze", own, graph.constant([-1])) for own in indices), axis=-1)


def _index_put(graph: Graph, _: Tensor, x: Value, indices: Sequence[Value], values: Value, add: bool = False) -> str:
    if add:
        raise NotImplementedError("ScatterND's threads lose sums where an index repeats")
    return graph.add("ScatterND", x, _coordinates(graph, indices), values)


_ELEMENTWISE = ("Mul", "Div", "Neg", "Abs", "Exp", "Log", "Sqrt", "Reciprocal", "Tanh", "Sigmoid", "Relu")
_RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")
TRANSLATIONS: dict[str, Translation] = {
    **{operator.lower(): _elementwise(operator) for operator in _ELEMENTWISE},
    "sgn": _elementwise("Sign"),
    "minimum": _elementwise("Min"),
    "bitwise_not": _elementwise("Not"),
    "logical_and": _elementwise("And"),
    **dict.fromkeys(("mm", "bmm"), _elementwise("MatMul")),
    "addmm": lambda graph, _, bias, x, weight: graph.add("Gemm", x, weight, bias),
    "add": _sum_with_factor("Add"),
    "sub": _sum_with_factor("Sub"),
    "softplus": lambda graph, _, x: graph.add("Softplus", x),
    "clamp": _clamp,
    "where": _where,
    "eq": _comparison("Equal"),
    "lt": _comparison("Less"),
    "le": _comparison("LessOrEqual"),
    "gt": _comparison("Greater"),
    "ge": _comparison("GreaterOrEqual"),
    "sum": _reduction("ReduceSum"),
    "mean": _reduction("ReduceMean"),
    "amin": _reduction("ReduceMin"),
    "argmin": _position("ArgMin"),
    "argmax": _position("ArgMax"),
    "_softmax": lambda graph, _, x, dim, __: graph.add("Softmax", x, axis=dim),
    "_log_softmax": lambda graph, _, x, dim, __: graph.add("LogSoftmax", x, axis=dim),
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("expand", "clone", "_to_copy"), _expand),
    "copy": lambda graph, out, _, source: _expand(graph, out, source),
    "t": _transpose,
    "transpose": _transpose,
    "permute": lambda graph, out, x, order: graph.add("Transpose", x, perm=[axis % out.ndim for axis in order]),
    "slice": _slice,
    "select": lambda graph, _, x, dim, index: graph.add("Gather", x, graph.constant(index), axis=dim),
    "split": _split,
    "split_with_sizes": _split,
    "cat": _concatenate,
    "gather": lambda graph, _, x, dim, index: graph.add("GatherElements", x, index, axis=dim),
    "index_select": lambda graph, _, x, dim, index: graph.add("Gather", x, index, axis=dim),
    "index": lambda graph, _, x, indices: graph.add("GatherND", x, _coordinates(graph, indices)),
    "index_put": _index_put,
    "scatter": _scatter("none"),
    "scatter_add": _scatter("add"),
}


def _layer_norm(x: Tensor, _shape: Any, _weight: None, _bias: None, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    centred = x - (mean := x.mean(-1, keepdim=True))
    scale = ((centred * centred).mean(-1, keepdim=True) + eps).sqrt().reciprocal()
    return centred * scale, mean, scale


def _layer_norm_gradient(grad: Tensor, x: Tensor, _: Any, mean: Tensor, scale: Tensor, *__: Any) -> tuple[Any, ...]:
    normed = (x - mean) * scale  # ONNX Runtime finds that the forward pass has it
    return (grad - grad.mean(-1, keepdim=True) - normed * (grad * normed).mean(-1, keepdim=True)) * scale, None, None


def _placed(x: Tensor, dim: int, before: int, size: int) -> Tensor:
    """Among zeros, `size` in all along that axis."""
    sides = [x.new_zeros(*x.shape[:dim], n, *x.shape[dim:][1:]) for n in (before, size - before - x.shape[dim])]
    return torch.cat([sides[0], x, sides[1]], dim)


def _pad(x: Tensor, pads: Sequence[int], _zero: float = 0) -> Tensor:
    (before, after), width = pads, x.shape[-1]
    kept = x[..., max(-before, 0) : width + min(after, 0)]
    return _placed(kept, -1, max(before, 0), before + width + after)


def _silu_gradient(grad: Tensor, x: Tensor) -> Tensor:
    return grad * (gate := x.sigmoid()) * (1 + x * (1 - gate))


# Operators that are written with those above. Each serves the arguments that our own networks give it.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "rsub": lambda x, y: -x + y,
    "pow": lambda x, power: {1: x, 2: x * x}[power],
    "addcmul": lambda x, y, z, value=1: x.add(y * z, alpha=value),
    "lerp": lambda x, y, weight: x + weight * (y - x),
    "log1p": lambda x: (x + 1).log(),
    "silu": lambda x: x * x.sigmoid(),
    "mv": lambda x, vector: x.mm(vector[:, None])[:, 0],  # ONNX Runtime is far slower with a plain vector
    "baddbmm": lambda bias, x, weight: x.bmm(weight) + bias,
    "masked_fill": lambda x, mask, value: torch.where(mask, value, x),
    "min": lambda x, dim, keepdim=False: (x.amin(dim, keepdim), x.argmin(dim, keepdim)),
    "stack": lambda parts, dim=0: torch.cat([own.unsqueeze(dim) for own in parts], dim),
    "unbind": lambda x, dim=0: [x.select(dim, index) for index in range(x.shape[dim])],
    "remainder": lambda index, size: torch.where(index < 0, index + size, index),
    "constant_pad_nd": _pad,
    "_safe_softmax": lambda x, dim: x.softmax(dim),
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_gradient,
    "threshold_backward": lambda grad, x, threshold: grad * (x > threshold),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "silu_backward": _silu_gradient,
    "softplus_backward": lambda grad, x, *_: grad * x.sigmoid(),
    "_softmax_backward_data": lambda grad, y, dim, _: y * (grad - (grad * y).sum(dim, keepdim=True)),
    "_log_softmax_backward_data": lambda grad, y, dim, _: grad - y.exp() * grad.sum(dim, keepdim=True),
    "slice_backward": lambda grad, sizes, dim, start, *_: _placed(grad, dim, start, sizes[dim]),
    "select_backward": lambda grad, sizes, dim, at: _placed(grad.unsqueeze(dim), dim, at % sizes[dim], sizes[dim]),
}
