"""ONNX nodes for recorded operators, and the sessions that run them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import onnxruntime
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor

OPSET, IR_VERSION = 17, 8
TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.float64: TensorProto.DOUBLE,
    torch.int64: TensorProto.INT64,
    torch.uint8: TensorProto.UINT8,
    torch.bool: TensorProto.BOOL,
}


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype


class Graph:
    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, Tensor] = {}
        self._count = 0

    def new_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def constant(self, values: Any, dtype: torch.dtype = torch.int64) -> str:
        self.constants[name := self.new_name()] = torch.as_tensor(values, dtype=dtype).clone()
        return name

    def cast(self, value: Value | float, dtype: torch.dtype) -> str:
        if not isinstance(value, Value):
            return self.constant(value, dtype)
        return value.name if value.dtype == dtype else self.add("Cast", value, to=TYPES[dtype])

    def add(self, operator: str, *inputs: Value | str, **attributes: Any) -> str:
        return self.add_many(1, operator, *inputs, **attributes)[0]

    def add_many(self, outputs: int, operator: str, *inputs: Value | str, **attributes: Any) -> list[str]:
        names, made = (
            [own if isinstance(own, str) else own.name for own in inputs],
            [self.new_name() for _ in range(outputs)],
        )
        self.nodes.append(helper.make_node(operator, names, made, **attributes))
        return made


def needed_for(outputs: Collection[str], nodes: Sequence[NodeProto]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that lead to these outputs, and what they read from elsewhere."""
    wanted, kept = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted = wanted.difference(node.output).union(filter(None, node.input))
            kept.append(node)
    return kept[::-1], wanted


class Session:
    """Reads and writes the tensors' own memory, so a run copies nothing."""

    def __init__(
        self,
        nodes: Sequence[NodeProto],
        constants: Mapping[str, Tensor],
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        threads: int,
    ) -> None:
        declared = (
            [helper.make_tensor_value_info(name, TYPES[own.dtype], own.shape) for name, own in tensors.items()]
            for tensors in (inputs, outputs)
        )
        stored = [numpy_helper.from_array(own.numpy(), name) for name, own in constants.items()]
        graph = helper.make_graph(nodes, "update", next(declared), next(declared), stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between runs, players need the cores
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        self._binding, self._kept_alive = self._session.io_binding(), (inputs, outputs)
        for bind, tensors in ((self._binding.bind_input, inputs), (self._binding.bind_output, outputs)):
            for name, own in tensors.items():
                bind(name, "cpu", 0, own.detach().numpy().dtype, own.shape, own.data_ptr())

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding)
