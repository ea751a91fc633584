"""Changes how well any format 3 policy plays, inside its own graph.

`gentler`, `slower` and `coarser` weaken it as people are weaker, and add no chance. `at_random` is the yardstick for
no skill at all. Only operators that every opset spells alike are added, so linear layers stand in for slicing.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from unity_rl.errors import BadInputError
from unity_rl.networks.graph import ExportGraph
from unity_rl.onnx_export import spare_samples
from unity_rl.onnx_export.choices import mask_penalty, one_hot
from unity_rl.onnx_export.editing import ModelEditor
from unity_rl.onnx_export.model import SAMPLED_FORM
from unity_rl.onnx_export.provenance import Trace
from unity_rl.spec import ActionSpec, Array


def gentler(data: bytes, force: float, actions: Sequence[int] | None = None) -> bytes:
    """Return the model with these continuous actions, or all of them, multiplied by `force`."""
    editor = _open(data)
    if size := editor.model.actions.continuous:
        factors = np.ones(size)
        factors[slice(None) if actions is None else list(actions)] = force
        _set_continuous(editor, editor.graph.scale(editor.set_free("continuous_actions"), factors))
    return editor.finish()


def can_be_slowed(data: bytes) -> bool:
    """Say whether `slower` can add to the model's memory. Importers treat the state of an LSTM operator specially."""
    return all(node.op_type != "LSTM" for node in onnx.load_from_string(data).graph.node)


def slower(data: bytes, delay: float) -> bytes:
    """Return the model with slower reactions. At a `delay` of 1 decision it plays as before.

    Continuous actions move only 1 / `delay` of the way to what the policy wants. Choices are made anew every `delay`
    decisions on average, and are held in between for as long as they are allowed. The state that this needs follows
    the policy's own in the agent's memory, which ML-Agents clears at each episode's start.
    """
    editor = _open(data)
    graph, spec, policy_size = editor.graph, editor.model.actions, editor.model.memory_size
    widths = {"policy": policy_size, "continuous": spec.continuous, "choices": spec.choices}
    widths["wait"] = 1 if spec.branches else 0
    policy_memory = editor.set_free("recurrent_in")
    before = _read_memory(editor, widths)
    after = []  # the next memory, in the order of `widths`
    if policy_size:
        editor.ahead.add("Identity", editor.ahead.reshape(before["policy"], -1, 1, policy_size), output=policy_memory)
        after.append(graph.reshape(editor.set_free("recurrent_out"), -1, policy_size))
    if spec.continuous:
        lag = graph.add("Sub", editor.set_free("continuous_actions"), before["continuous"])
        after.append(graph.add("Add", before["continuous"], graph.scale(lag, 1 / delay)))
        _set_continuous(editor, after[-1])
    if spec.branches:
        after += _hold_choices(editor, before["choices"], before["wait"], delay)
    size = sum(widths.values())
    editor.add_output("recurrent_out", graph.reshape(graph.concat(after), -1, 1, size), ("batch", 1, size))
    editor.set_free("memory_size")
    editor.add_output("memory_size", graph.constant([size]), (1,))
    return editor.finish()


def coarser(data: bytes, error: float) -> bytes:
    """Return the model with a coarser aim: its last layer is turned towards one fixed set of random weights.

    So it misjudges a situation in the same way each time. At an `error` of 0 it plays as before, and at 1 nothing of
    that layer is left.
    """
    editor = _open(data)
    rng = np.random.default_rng(0)
    angle = error * math.pi / 2
    last_weights = _last_weights(Trace(editor.proto))
    for weight in editor.proto.graph.initializer:
        if weight.name not in last_weights:
            continue
        values = numpy_helper.to_array(weight)
        if spread := values.std():  # equal weights only repeat a column
            turned = math.cos(angle) * values + math.sin(angle) * rng.normal(0, spread, values.shape)
            weight.CopyFrom(numpy_helper.from_array(turned.astype(values.dtype), weight.name))
    return editor.finish()


def at_random(data: bytes) -> bytes:
    """Return a model for the same brain that acts uniformly at random: over [-1, 1], and over the allowed choices."""
    editor = _open(data)
    graph, spec = editor.graph, editor.model.actions
    editor.set_metadata(*SAMPLED_FORM)
    if spec.continuous:
        drawn = graph.add("RandomUniformLike", editor.set_free("continuous_actions"), low=-1.0, high=1.0)
        _set_continuous(editor, drawn)
    if spec.branches:
        editor.set_free("discrete_actions")
        penalties = _by_branch(graph, spec, mask_penalty(graph))

        def draw() -> str:
            return graph.concat([graph.add("Multinomial", branch, dtype=TensorProto.INT64) for branch in penalties])

        _set_choices(editor, draw(), twin=draw())
    return editor.finish()


def _open(data: bytes) -> ModelEditor:
    editor = ModelEditor(data)
    if editor.model.version != 3:
        raise BadInputError("A model in format 2 cannot be weakened. Export it in format 3, or give more policies.")
    spare_samples.discard(editor.proto)
    if editor.model.needs_box_ticked:  # it was rated as Unity plays it with no box ticked
        editor.set_metadata(*SAMPLED_FORM)
    return editor


def _affine(graph: ExportGraph, tensor: str, weight: Array, bias: Array | float = 0.0) -> str:
    """Add a linear layer. `weight` is (outputs, inputs)."""
    return graph.linear(tensor, weight, np.broadcast_to(bias, len(weight)))


def _set_continuous(editor: ModelEditor, actions: str) -> None:
    """Make these the continuous actions, whether or not Deterministic Inference is ticked."""
    size = editor.model.actions.continuous
    editor.add_output("continuous_actions", actions, ("batch", size))
    if editor.has_output("deterministic_continuous_actions"):
        editor.set_free("deterministic_continuous_actions")
        # Sentis cannot import two equal outputs, and opsets spell the usual Clip differently.
        twin = editor.graph.add("LeakyRelu", actions, alpha=1.0)
        editor.add_output("deterministic_continuous_actions", twin, ("batch", size))


def _set_choices(editor: ModelEditor, choices: str, twin: str) -> None:
    """Make these the choices. `twin` is another computation of them, for Deterministic Inference."""
    shape = ("batch", len(editor.model.actions.branches))
    editor.add_output("discrete_actions", choices, shape, TensorProto.INT64)
    if editor.has_output("deterministic_discrete_actions"):
        editor.set_free("deterministic_discrete_actions")
        editor.add_output("deterministic_discrete_actions", twin, shape, TensorProto.INT64)


def _read_memory(editor: ModelEditor, widths: Mapping[str, int]) -> dict[str, str]:
    """Declare a memory of these parts, end to end, and return the tensor of each that is not empty."""
    size = sum(widths.values())
    editor.add_input("recurrent_in", ("batch", 1, size))
    memory = editor.ahead.reshape("recurrent_in", -1, size)
    selections = np.split(np.eye(size), np.cumsum(list(widths.values()))[:-1])
    return {
        part: _affine(editor.ahead, memory, selection)
        for part, selection in zip(widths, selections, strict=True)
        if len(selection)
    }


def _hold_choices(editor: ModelEditor, held: str, wait: str, delay: float) -> list[str]:
    """Keep the `held` choices, one-hot, until `wait` decisions have passed. Return the next values of the two."""
    graph, spec = editor.graph, editor.model.actions
    reacts = graph.add("Cast", graph.add("Less", wait, graph.constant([0.5])), to=TensorProto.FLOAT)
    # A held choice scores 2 and the policy's scores 1, so the policy's wins only where the held one is forbidden.
    holding = graph.add("Mul", held, _affine(graph, reacts, np.full((spec.choices, 1), -2.0), 2.0))
    wanted = one_hot(graph, spec, editor.set_free("discrete_actions"))
    scores = _by_branch(graph, spec, graph.add("Add", graph.add("Add", holding, wanted), mask_penalty(graph)))

    def best(branches: Sequence[str]) -> str:
        return graph.concat([graph.add("ArgMax", branch, axis=1, keepdims=1) for branch in branches])

    choices = best(scores)
    _set_choices(editor, choices, twin=best([graph.add("Relu", branch) for branch in scores]))
    next_wait = _affine(graph, graph.concat([wait, reacts]), np.array([[1.0, delay]]), -1.0)
    return [one_hot(graph, spec, choices), next_wait]


def _by_branch(graph: ExportGraph, spec: ActionSpec, scores: str) -> list[str]:
    if len(spec.branches) == 1:
        return [scores]
    return [_affine(graph, scores, np.eye(spec.choices)[span]) for span in spec.branch_slices]


def _last_weights(trace: Trace) -> set[str]:
    """Return the weights of the linear layers that are nearest to the actions."""
    weights = set()
    pending = [output.name for output in trace.proto.graph.output if output.name.endswith("_actions")]
    seen = set(pending)
    while pending:
        node = trace.makers.get(pending.pop())
        if node is None:
            continue
        if node.op_type in ("Gemm", "MatMul") and node.input[1] in trace.weights:
            weights.add(node.input[1])
        else:
            pending += set(node.input) - seen
            seen.update(node.input)
    return weights
