"""Exports a user's own torch MLP, by tracing it into the operators that Unity imports."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import fx, nn

from unity_rl.errors import BadInputError
from unity_rl.files import PathLike, user_path, write_atomically
from unity_rl.networks.graph import ExportGraph
from unity_rl.networks.heads import Head
from unity_rl.networks.module_export import translate
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.parity import exact_copy, verify
from unity_rl.onnx_export.writer import build_model
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Records


class _UnsquashedHead(Head):
    def squash(self, raw: torch.Tensor) -> torch.Tensor:
        return raw

    def squash_onnx(self, graph: ExportGraph, raw: str) -> str:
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
    vectors = np.random.default_rng(0).normal(size=(32, sum(sizes))) if observations is None else observations
    if not len(vectors):
        raise BadInputError("`observations` needs at least one row. Leave it out to compare on random ones.")
    try:
        vectors = np.asarray(vectors, np.float32).reshape(-1, sum(sizes))
        _, width = actor(torch.from_numpy(vectors).double()).shape
        fx.symbolic_trace(nn.Sequential(actor))
    except (RuntimeError, TypeError, ValueError, AttributeError) as error:
        raise BadInputError(
            f"The actor should turn one (batch, {sum(sizes)}) tensor into another, without branching on values: {error}"
        ) from None
    if width < sum(branches):
        raise BadInputError(f"The actor has {width} outputs, too few for a score for each choice of {list(branches)}.")
    sensors = tuple(SensorSpec(f"obs_{index}", (size,)) for index, size in enumerate(sizes))
    actions = ActionSpec(width - sum(branches), tuple(branches))
    spec = BrainSpec(type(actor).__name__, sensors, actions, "barracuda")  # whose forms are slow in no runtime
    head = _UnsquashedHead(spec.actions)

    def network(graph: ExportGraph, vector: str | None, _: Mapping[int, str]) -> str:
        return translate(actor, graph, vector or "", (sum(sizes),))

    data = build_model(spec, network, head, format)
    records = Records.of(spec, range(len(vectors)), np.split(vectors, np.cumsum(sizes)[:-1], axis=1))
    verify(Model(data), spec, head, lambda inputs: actor(torch.from_numpy(inputs["vector"])), records)
    write_atomically(user_path(out), data)
    return user_path(out)
