"""Graph parts for discrete choices, made only of operators that every opset spells alike."""

import numpy as np
from onnx import TensorProto

from unity_rl.networks.graph import ExportGraph
from unity_rl.networks.heads import FORBIDDEN
from unity_rl.spec import ActionSpec


def one_hot(graph: ExportGraph, actions: ActionSpec, choices: str) -> str:
    """Return a 1 for each branch's choice and a 0 for the others, as Relu(1 - (choice - index) ** 2)."""
    branch_of_choice = np.repeat(np.eye(len(actions.branches)), actions.branches, axis=0)
    indices = np.concatenate([np.arange(size) for size in actions.branches])
    offsets = graph.linear(graph.add("Cast", choices, to=TensorProto.FLOAT), branch_of_choice, -indices)
    squares = graph.add("Mul", offsets, offsets)
    return graph.add("Relu", graph.linear(squares, -np.eye(actions.choices), np.ones(actions.choices)))


def mask_penalty(graph: ExportGraph) -> str:
    """Return 0 for each allowed choice, and a score far below any other for each forbidden one."""
    return graph.scale(graph.shift("action_masks", -1), -FORBIDDEN)
