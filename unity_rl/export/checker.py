"""Says what an ONNX file lacks for Unity, including the faults that Unity's own inspector lets through."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from unity_rl.errors import BadInputError
from unity_rl.export.model import Model, declared_shape, read_onnx

# Known to every importer from Barracuda 2.0 to Inference Engine 2.4.
PORTABLE_OPERATORS = frozenset(
    """Abs Add ArgMax AveragePool BatchNormalization Cast Clip Concat Constant Conv Div Elu Equal Exp Expand Flatten
    Gather Gemm GlobalAveragePool Greater Identity LSTM LeakyRelu Less Log LogSoftmax MatMul Max MaxPool Min Mul
    Multinomial Neg Pad Pow RandomNormalLike RandomUniformLike Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu
    Reshape Selu Shape Sigmoid Slice Softmax Softplus Split Sqrt Squeeze Sub Tanh Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
NOT_IN_BARRACUDA = frozenset(
    """CastLike CumSum Einsum GatherElements Gelu GreaterOrEqual HardSwish LayerNormalization Mish ReduceL2
    Softsign""".split()  # noqa: SIM905
)
NOWHERE = frozenset({"GRU", "RNN", "If", "Loop"})
_INPUT_NAME = r"obs_\d+|action_masks|recurrent_in|epsilon"
_FORMAT_2_INPUT_NAME = _INPUT_NAME + r"|vector_observation|visual_observation_\d+"


@dataclass(frozen=True)
class CheckReport:
    problems: list[str]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.problems


def check_file(path: Path) -> tuple[CheckReport, Model | None]:
    proto = read_onnx(path)
    report = CheckReport(list(_operator_problems(proto)), list(_notes(proto)))
    model = None
    try:
        model = Model(path)
    except BadInputError as error:
        report.problems.append(str(error))
    report.problems.extend(_interface_problems(proto, model.version if model else 3))
    if model and model.version:
        report.problems.extend(_running_problems(model))
    return report, model


def _operator_problems(proto: onnx.ModelProto) -> Iterator[str]:
    graph = proto.graph
    if any(weight.data_location == onnx.TensorProto.EXTERNAL for weight in graph.initializer):
        yield "Its weights are in a separate file, which Barracuda does not read. Save it as one file."
    for operator in sorted({node.op_type for node in graph.node} & NOWHERE):
        yield f"No Unity runtime has the operator {operator}."
    for operator in sorted({node.op_type for node in graph.node} & NOT_IN_BARRACUDA):
        yield f"Barracuda (ML-Agents 2.x) lacks the operator {operator}. Spell it out in simpler ones."
    for domain in sorted({node.domain for node in graph.node} - {"", "ai.onnx"}):
        yield f"It uses operators of the domain '{domain}'. Unity imports only the default one."
    constants = {w.name for w in graph.initializer} | {n.output[0] for n in graph.node if n.op_type == "Constant"}
    for node in graph.node:
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type != "Gemm":
            continue
        if len(node.input) < 3 or not constants.issuperset(node.input[1:]):
            yield f"The Gemm that makes {node.output[0]} needs its weight and a bias as direct constants in Barracuda."
        if (attributes.get("alpha", 1), attributes.get("beta", 1), attributes.get("transA", 0)) != (1, 1, 0):
            yield f"The Gemm that makes {node.output[0]} sets alpha, beta or transA, which some runtimes ignore."


def _notes(proto: onnx.ModelProto) -> Iterator[str]:
    opset = max((entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    if opset != 9:
        yield f"Its opset is {opset}. Barracuda recommends 9, and Sentis documents 7 to 15."
    if unknown := {node.op_type for node in proto.graph.node} - PORTABLE_OPERATORS - NOT_IN_BARRACUDA - NOWHERE:
        yield f"These operators are not known to load in every Unity runtime: {', '.join(sorted(unknown))}."
    if not any(output.name.startswith("deterministic_") for output in proto.graph.output):
        yield "It has no deterministic_ outputs, so leave Deterministic Inference unticked."


def _interface_problems(proto: onnx.ModelProto, version: int) -> Iterator[str]:
    weights = {weight.name for weight in proto.graph.initializer}
    inputs = {value.name: value for value in proto.graph.input if value.name not in weights}
    outputs = {value.name: value.type.tensor_type.elem_type for value in proto.graph.output}
    needed = ["version_number", "memory_size"]
    needed += [f"{kind}_action_output_shape" for kind in ("continuous", "discrete") if f"{kind}_actions" in outputs]
    if not outputs.keys() & {"continuous_actions", "discrete_actions"}:
        if "action" in outputs and version == 2:
            needed += ["action_output_shape", "is_continuous_control"]
        else:
            yield "It has no output continuous_actions or discrete_actions, with its *_action_output_shape constant."
    for name in needed:
        if name not in outputs:
            yield f"It lacks the constant output {name}."
        elif outputs[name] != onnx.TensorProto.FLOAT:
            yield f"The constant {name} must be float32."
    if "discrete_actions" in outputs:
        if "action_masks" not in inputs:
            yield "It has discrete actions, but no input action_masks."
        if version == 3 and outputs["discrete_actions"] not in (onnx.TensorProto.INT64, onnx.TensorProto.INT32):
            yield "discrete_actions must hold the chosen index of each branch as integers, not scores."
    for name, value in inputs.items():
        if not re.fullmatch(_FORMAT_2_INPUT_NAME if version == 2 else _INPUT_NAME, name):
            yield f"Unity cannot feed the input '{name}'. Sensors are named obs_0, obs_1 and so on."
        if value.type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            yield f"The input {name} must be float32."
        if (shape := declared_shape(value)) and shape[0] is not None:
            yield f"The input {name} has a fixed batch size of {shape[0]}. Make its first axis dynamic."


def _running_problems(model: Model) -> Iterator[str]:
    if model.version not in (2, 3):
        yield f"Its version_number is {model.version}; Unity takes 3, or 2 without memory."
    if model.memory_size and (
        model.version == 2 or "recurrent_in" not in model.inputs or "recurrent_out" not in model.trial
    ):
        yield f"Its memory_size is {model.memory_size}, which needs format 3 with recurrent_in and recurrent_out."
    if "continuous_actions" in model.trial and not model.actions.continuous:
        yield "continuous_action_output_shape is 0. Leave out the outputs of an action kind that the agent lacks."
    rng, count, actions = np.random.default_rng(0), 16, model.actions
    feed = {name: rng.random((count, *shape), np.float32) for name, shape in model.inputs.items()}
    only = np.array([rng.integers(size, size=count) for size in actions.branches]).T
    if actions.branches and "action_masks" in feed:
        if model.inputs["action_masks"] != (actions.choices,):
            yield f"action_masks must be {actions.choices} wide, one for each choice."
            return
        feed["action_masks"] = np.hstack(
            [np.eye(n, dtype=np.float32)[only[:, b]] for b, n in enumerate(actions.branches)]
        )
    try:
        results = model.run(feed)
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        yield f"It fails for a batch of {count} agents: {str(error)[:200]}"
        return
    widths = {
        "continuous": actions.continuous,
        "discrete": actions.choices if model.version == 2 else len(actions.branches),
    }
    for name, values in results.items():
        if (
            not (match := re.fullmatch(r"(?:deterministic_)?(continuous|discrete)_actions", name))
            or not widths[match[1]]
        ):
            continue
        if values.shape != (count, widths[match[1]]):
            yield f"For {count} agents {name} must be [{count}, {widths[match[1]]}], and is {list(values.shape)}."
        elif not np.isfinite(values).all():
            yield f"{name} holds NaN or infinity."
        elif match[1] == "discrete" and model.version == 3 and (values != only).any():
            yield f"{name} ignores action_masks, where 1 is allowed and 0 forbidden. Unity does not apply them again."
