"""Exports a user's own torch MLP, by tracing it into the operators that Unity imports."""

import operator
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from unity_rl.errors import BadInputError
from unity_rl.files import PathLike, user_path, write_atomically
from unity_rl.networks.graph import Graph
from unity_rl.networks.heads import Head
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.parity import exact_copy, verify
from unity_rl.onnx_export.writer import build_model
from unity_rl.spec import ActionSpec, BrainSpec, Records, SensorSpec


def _affine(graph: Graph, x: str, layer: Any) -> str:
    x = x if layer.weight is None else graph.add("Mul", x, graph.constant(layer.weight))
    return x if layer.bias is None else graph.add("Add", x, graph.constant(layer.bias))


def _batch_norm(graph: Graph, x: str, layer: Any) -> str:
    centred = graph.add("Sub", x, graph.constant(layer.running_mean))
    return _affine(graph, graph.add("Mul", centred, graph.constant((layer.running_var + layer.eps).rsqrt())), layer)


def _clip(graph: Graph, x: str, min: float | None = None, max: float | None = None) -> str:
    return graph.add("Clip", x, min=float(-3e38 if min is None else min), max=float(3e38 if max is None else max))


def _elu(graph: Graph, x: str, alpha: float = 1.0, inplace: bool = False) -> str:
    return graph.add("Elu", x, alpha=float(alpha))


def _leaky_relu(graph: Graph, x: str, negative_slope: float = 0.01, inplace: bool = False) -> str:
    return graph.add("LeakyRelu", x, alpha=float(negative_slope))


_FUNCTIONS: dict[str, Callable[..., str]] = {
    "relu": lambda graph, x, *_, **__: graph.add("Relu", x),
    "tanh": lambda graph, x: graph.add("Tanh", x),
    "sigmoid": lambda graph, x: graph.add("Sigmoid", x),
    "silu": lambda graph, x, *_, **__: graph.activate(x, "swish"),
    "elu": _elu,
    "leaky_relu": _leaky_relu,
    "softmax": lambda graph, x, *_, **__: graph.add("Softmax", x, axis=1),
    "clamp": _clip,
    "clip": _clip,
}
_ARITHMETIC = {"add": "Add", "sub": "Sub", "mul": "Mul", "truediv": "Div", "div": "Div"}
_LAYERS: dict[type[nn.Module], Callable[[Graph, str, Any], str]] = {
    nn.Linear: lambda graph, x, m: graph.linear(x, m.weight, torch.zeros(m.out_features) if m.bias is None else m.bias),
    nn.LayerNorm: lambda graph, x, m: _affine(graph, graph.layer_norm(x, m.eps), m),
    nn.BatchNorm1d: _batch_norm,
    nn.ELU: lambda graph, x, m: _elu(graph, x, m.alpha),
    nn.LeakyReLU: lambda graph, x, m: _leaky_relu(graph, x, m.negative_slope),
    nn.Hardtanh: lambda graph, x, m: _clip(graph, x, m.min_val, m.max_val),
    **dict.fromkeys(
        (nn.ReLU, nn.Tanh, nn.Sigmoid, nn.SiLU, nn.Softmax),
        lambda graph, x, m: _FUNCTIONS[type(m).__name__.lower()](graph, x),
    ),
    **dict.fromkeys((nn.Identity, nn.Dropout, nn.Flatten), lambda graph, x, m: x),
}


def _translate(traced: fx.GraphModule, graph: Graph, vector: str) -> str:
    tensors: dict[fx.Node, str] = {}
    for node in traced.graph.nodes:
        arguments: Any = fx.node.map_arg(node.args, tensors.__getitem__)
        name = getattr(node.target, "__name__", node.target)
        layer = traced.get_submodule(node.target) if node.op == "call_module" else None
        if node.op == "placeholder":
            tensors[node] = vector
        elif node.op == "output":
            return str(arguments[0])
        elif node.op == "get_attr":
            tensors[node] = graph.constant(torch.atleast_1d(operator.attrgetter(node.target)(traced)))
        elif layer is not None and type(layer) in _LAYERS:
            tensors[node] = _LAYERS[type(layer)](graph, arguments[0], layer)
        elif layer is None and name in _FUNCTIONS:
            tensors[node] = _FUNCTIONS[name](graph, *arguments, **node.kwargs)
        elif layer is None and name in _ARITHMETIC:
            operands = [a if isinstance(a, str) else graph.constant([a]) for a in arguments]
            tensors[node] = graph.add(_ARITHMETIC[name], *operands)
        else:
            raise BadInputError(
                f"The actor uses {name if layer is None else type(layer).__name__}, which cannot be exported. Build it "
                f"from {', '.join(kind.__name__ for kind in _LAYERS)}, their functional forms, clamp and arithmetic."
            )
    raise AssertionError("a traced graph ends with its output")


class _AsGiven(Head):
    def squash(self, raw: torch.Tensor) -> torch.Tensor:
        return raw

    def squash_onnx(self, graph: Graph, raw: str) -> str:
        return raw


def export_actor(
    actor: nn.Module,
    out: PathLike,
    observation_sizes: int | Sequence[int],
    *,
    branches: Sequence[int] = (),
    observations: Any = None,
    format: int = 3,
) -> Path:
    """Write an MLP as a model that Unity loads, after comparing the two on `observations` (default: random ones).

    The actor takes the vector sensors joined in order. It returns the continuous actions as they are to be sent, then
    a score for each choice of each branch.
    """
    sizes = [observation_sizes] if isinstance(observation_sizes, int) else list(observation_sizes)
    actor = exact_copy(actor).eval()
    seen = np.random.default_rng(0).normal(size=(32, sum(sizes))) if observations is None else observations
    if not len(seen):
        raise BadInputError("`observations` needs at least one row. Leave it out to compare on random ones.")
    try:
        seen = np.asarray(seen, np.float32).reshape(-1, sum(sizes))
        _, width = actor(torch.from_numpy(seen).double()).shape
        traced = fx.symbolic_trace(nn.Sequential(actor))
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise BadInputError(
            f"The actor should turn one (batch, {sum(sizes)}) tensor into another, without branching on values: {error}"
        ) from None
    if width < sum(branches):
        raise BadInputError(f"The actor has {width} outputs, too few for a score for each choice of {list(branches)}.")
    sensors = tuple(SensorSpec(f"obs_{index}", (size,)) for index, size in enumerate(sizes))
    spec = BrainSpec(type(actor).__name__, sensors, ActionSpec(width - sum(branches), tuple(branches)))
    head = _AsGiven(spec.actions)

    def network(graph: Graph, vector: str | None, _: Mapping[int, str]) -> str:
        return _translate(traced, graph, vector or "")

    data = build_model(spec, network, head, format)
    records = Records.of(spec, range(len(seen)), np.split(seen, np.cumsum(sizes)[:-1], axis=1))
    verify(Model(data), spec, head, lambda inputs: actor(torch.from_numpy(inputs["vector"])), records)
    write_atomically(user_path(out), data)
    return user_path(out)
