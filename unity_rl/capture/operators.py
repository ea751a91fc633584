"""Torch's operators in ONNX.

Each translation is given the graph, the result that torch computed, and the operator's arguments. It may leave an
argument unread only if the result's shape or type says the same. One that is missing from its signature is refused by
the recording, and it refuses by itself the values that it does not handle.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from unity_rl.capture.errors import refuse_if
from unity_rl.capture.graph import ReplayGraph, Value

Translation = Callable[..., str | Sequence[str]]


def _elementwise(operator: str) -> Translation:
    return lambda graph, out, *inputs: graph.add(operator, *(graph.cast(value, out.dtype) for value in inputs))


def _sum_with_factor(operator: str) -> Translation:
    def translate(graph: ReplayGraph, out: Tensor, x: Value, y: Value | float, alpha: float = 1) -> str:
        term = graph.cast(y, out.dtype)
        term = term if alpha == 1 else graph.add("Mul", term, graph.constant(alpha, out.dtype))
        return graph.add(operator, graph.cast(x, out.dtype), term)

    return translate


def _comparison(operator: str) -> Translation:
    def translate(graph: ReplayGraph, _: Tensor, x: Value, y: Value | float) -> str:
        common = torch.result_type(_stand_in(x), _stand_in(y) if isinstance(y, Value) else y)
        return graph.add(operator, graph.cast(x, common), graph.cast(y, common))

    return translate


def _stand_in(value: Value) -> Tensor:
    """Make a tensor that torch promotes as it would the value, which depends on whether it has any axis."""
    return torch.empty((1,) if value.shape else (), dtype=value.dtype)


def _reduction(operator: str) -> Translation:
    def translate(
        graph: ReplayGraph, out: Tensor, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False
    ) -> str:
        axes, values = list(dim or range(len(x.shape))), graph.cast(x, out.dtype)
        refuse_if(0 in x.shape, "a reduction of no values")
        if not x.shape or all(x.shape[axis] == 1 for axis in axes):
            return _reshape(graph, out, values)
        is_over_rows = len(x.shape) >= 2 and axes == [len(x.shape) - 2]
        if operator == "ReduceSum" and is_over_rows and x.dtype == torch.float32:  # a bias's gradient
            ones = graph.constant(torch.ones(1, x.shape[-2]), x.dtype)
            return _reshape(graph, out, graph.add("MatMul", ones, x))
        if operator == "ReduceSum":
            return graph.add(operator, values, graph.constant(axes), keepdims=int(keepdim))
        return graph.add(operator, values, axes=axes, keepdims=int(keepdim))

    return translate


def _position(operator: str) -> Translation:
    def translate(graph: ReplayGraph, _: Tensor, x: Value, dim: int | None = None, keepdim: bool = False) -> str:
        refuse_if(dim is None or not x.shape, f"{operator.lower()} without an axis")
        return graph.add(operator, x, axis=dim, keepdims=int(keepdim))

    return translate


def _softmax(operator: str) -> Translation:
    def translate(graph: ReplayGraph, _: Tensor, x: Value, dim: int, half_to_float: bool) -> str:
        refuse_if(half_to_float or not x.shape, f"{operator.lower()} in half precision or without an axis")
        return graph.add(operator, x, axis=dim)

    return translate


def _layer_norm(
    graph: ReplayGraph,
    _: Sequence[Tensor],
    x: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
) -> list[str]:
    """Return the normalised values, their mean, and the inverse of their deviation."""
    refuse_if(x.dtype != torch.float32, "a layer norm of other values than 32-bit floats")
    factors = weight or graph.constant(torch.ones(*shape), x.dtype)
    return graph.add_many(3, "LayerNormalization", x, factors, *([bias] if bias else []), axis=-len(shape), epsilon=eps)


def _remainder(graph: ReplayGraph, out: Tensor, x: Value | float, divisor: Value | float) -> str:
    refuse_if(out.dtype != torch.int64, "a remainder of other values than integers")
    return graph.add("Mod", graph.cast(x, out.dtype), graph.cast(divisor, out.dtype))


def _reshape(graph: ReplayGraph, out: Tensor, x: Value | str, _shape_or_axis: Any = None) -> str:
    refuse_if(isinstance(x, Value) and x.dtype != out.dtype, "a view as another type")
    return graph.add("Reshape", x, graph.constant(out.shape))


def _expand(graph: ReplayGraph, out: Tensor, x: Value | float, *_: Any, **__: Any) -> str:
    """Broadcast, copy or convert the values. The result's shape and type say all that the arguments do."""
    values = graph.cast(x, out.dtype)
    same = isinstance(x, Value) and x.shape == out.shape
    return values if same else graph.add("Expand", values, graph.constant(out.shape))


def _transpose(graph: ReplayGraph, out: Tensor, x: Value, first: int = 0, second: int = -1) -> str:
    if out.ndim < 2:
        return x.name
    order = list(range(out.ndim))
    order[first], order[second] = order[second], order[first]
    return graph.add("Transpose", x, perm=order)


def _permute(graph: ReplayGraph, out: Tensor, x: Value, order: Sequence[int]) -> str:
    return graph.add("Transpose", x, perm=[axis % out.ndim for axis in order]) if order else x.name


def _slice(
    graph: ReplayGraph, _: Tensor, x: Value, dim: int = 0, start: int | None = None, end: int | None = None
) -> str:
    first, last, _step = slice(start, end).indices(x.shape[dim])
    return graph.add("Slice", x, graph.constant([first]), graph.constant([last]), graph.constant([dim]))


def _split(graph: ReplayGraph, outs: Sequence[Tensor], x: Value, _sizes: Any, dim: int = 0) -> list[str]:
    return graph.add_many(len(outs), "Split", x, graph.constant([out.shape[dim] for out in outs]), axis=dim)


def _concatenate(graph: ReplayGraph, out: Tensor, parts: Sequence[Value], dim: int = 0) -> str:
    return graph.add("Concat", *(graph.cast(part, out.dtype) for part in parts if 0 not in part.shape), axis=dim)


def _clamp(
    graph: ReplayGraph, out: Tensor, x: Value, low: Value | float | None = None, high: Value | float | None = None
) -> str:
    values = graph.cast(x, out.dtype)
    least, most = ("" if bound is None else graph.cast(bound, out.dtype) for bound in (low, high))
    if not any(isinstance(bound, Value) and bound.shape for bound in (low, high)):  # Clip takes only single numbers
        return graph.add("Clip", values, least, most)
    raised = graph.add("Max", values, least) if least else values
    return graph.add("Min", raised, most) if most else raised


def _where(graph: ReplayGraph, out: Tensor, condition: Value, x: Value | float, y: Value | float) -> str:
    return graph.add("Where", condition, graph.cast(x, out.dtype), graph.cast(y, out.dtype))


def _scatter(reduction: str) -> Translation:
    def translate(graph: ReplayGraph, out: Tensor, x: Value, dim: int, index: Value, source: Value | float) -> str:
        refuse_if(not x.shape or not index.shape, "scatter without an axis")
        refuse_if(isinstance(source, Value) and source.shape != index.shape, "scatter with more values than indices")
        values = graph.add("Expand", graph.cast(source, out.dtype), graph.constant(index.shape))
        return graph.add("ScatterElements", x, index, values, axis=dim, reduction=reduction)

    return translate


def _gather(graph: ReplayGraph, _: Tensor, x: Value, dim: int, index: Value) -> str:
    refuse_if(not x.shape or not index.shape, "gather without an axis")
    return graph.add("GatherElements", x, index, axis=dim)


def _index_select(graph: ReplayGraph, _: Tensor, x: Value, dim: int, index: Value) -> str:
    refuse_if(not x.shape or not index.shape, "index_select without an axis")
    return graph.add("Gather", x, index, axis=dim)


def _coordinates(graph: ReplayGraph, indices: Sequence[Value]) -> str:
    is_plain = all(index and index.dtype == torch.int64 and index.shape == indices[0].shape for index in indices)
    refuse_if(not is_plain, "indices that are masks, skip an axis or differ in shape")
    return graph.add("Concat", *(graph.add("Unsqueeze", index, graph.constant([-1])) for index in indices), axis=-1)


def _index_put(
    graph: ReplayGraph, _: Tensor, x: Value, indices: Sequence[Value], values: Value, add: bool = False
) -> str:
    refuse_if(add, "an assignment that accumulates")  # ScatterND's threads lose sums where an index repeats
    coordinates = _coordinates(graph, indices)
    refuse_if(values.shape != indices[0].shape + x.shape[len(indices) :], "an assignment that broadcasts")
    return graph.add("ScatterND", x, coordinates, values)


_ELEMENTWISE = ("Mul", "Div", "Neg", "Abs", "Exp", "Log", "Sqrt", "Reciprocal", "Tanh", "Sigmoid", "Relu")
_RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")
TRANSLATIONS: dict[str, Translation] = {
    **{operator.lower(): _elementwise(operator) for operator in _ELEMENTWISE},
    "sgn": _elementwise("Sign"),
    "minimum": _elementwise("Min"),
    "bitwise_not": _elementwise("Not"),
    "logical_not": _elementwise("Not"),
    "logical_and": _elementwise("And"),
    "logical_or": _elementwise("Or"),
    "remainder": _remainder,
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
    "native_layer_norm": _layer_norm,
    "_softmax": _softmax("Softmax"),
    "_log_softmax": _softmax("LogSoftmax"),
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("expand", "clone", "_to_copy"), _expand),
    "copy": lambda graph, out, _, source: _expand(graph, out, source),
    "t": _transpose,
    "transpose": _transpose,
    "permute": _permute,
    "slice": _slice,
    "select": lambda graph, _, x, dim, index: graph.add("Gather", x, graph.constant(index), axis=dim),
    "split": _split,
    "split_with_sizes": _split,
    "cat": _concatenate,
    "gather": _gather,
    "index_select": _index_select,
    "index": lambda graph, _, x, indices: graph.add("GatherND", x, _coordinates(graph, indices)),
    "index_put": _index_put,
    "scatter": _scatter("none"),
    "scatter_add": _scatter("add"),
}
