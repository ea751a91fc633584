"""Writes a policy as an ML-Agents model: format 3, or the older format 2."""

from collections.abc import Callable, Mapping
from urllib.parse import quote

import onnx
from onnx import TensorProto, helper, numpy_helper

from unity_rl.errors import BadInputError
from unity_rl.networks.actor import Actor
from unity_rl.networks.graph import ExportGraph
from unity_rl.networks.heads import Head
from unity_rl.networks.memory import RecurrentActor
from unity_rl.onnx_export import steadying
from unity_rl.onnx_export.choices import mask_penalty
from unity_rl.onnx_export.model import SAMPLED_FORM, SENSOR_NAMES
from unity_rl.onnx_export.spare_samples import SPARE_SAMPLES, set_aside
from unity_rl.onnx_export.value_names import names_metadata
from unity_rl.spec import BrainSpec

OPSET = 9
IR_VERSION = 4
Shapes = dict[str, tuple[int | str, ...]]
# Adds a network to the graph, from the joined vector sensors and the other sensors to its raw outputs.
Network = Callable[[ExportGraph, str | None, Mapping[int, str]], str]


def export_actor_copy(
    actor: Actor, spec: BrainSpec, copy: int = 0, model_format: int = 3, sample: bool = False, steady: bool = False
) -> bytes:
    """Return the model file of one of the actor's copies, of which a team may have one for each slot."""
    memory = actor.memory if isinstance(actor, RecurrentActor) else None

    def network(graph: ExportGraph, vector: str | None, others: Mapping[int, str]) -> str:
        features = actor.encoder.to_onnx(graph, vector, others)
        if memory:
            features = memory.to_onnx_with_state(graph, features)
        return actor.body.to_onnx(graph, features, copy)

    lead = steadying.usual_lead(actor, copy) if steady and actor.head.spans else None
    return build_model(spec, network, actor.head, model_format, memory.size if memory else 0, sample, lead)


def build_model(
    spec: BrainSpec,
    network: Network,
    head: Head,
    model_format: int = 3,
    memory_size: int = 0,
    sample: bool = False,
    usual_lead: float | None = None,
) -> bytes:
    """Return a model file that wraps the network in the inputs and outputs that Unity expects.

    With a `memory_size`, the network reads recurrent_in and makes recurrent_out. The outputs that Unity reads with no
    box ticked hold the best action or, with `sample`, a draw from the policy. The file's graph holds nothing else.
    With a `usual_lead`, its choices are steadied, for which it takes the memory itself.
    """
    if model_format not in (2, 3):
        raise BadInputError(f"There is no model format {model_format}. Choose 3, or 2 for ML-Agents 1.x.")
    if memory_size and model_format == 2:
        raise BadInputError(
            f"{spec.behavior} has memory, which Unity refuses in format 2. Export format 3, for ML-Agents 2.0 or later."
        )
    if usual_lead is not None and model_format == 2:
        raise BadInputError(
            f"--smooth has {spec.behavior} remember its choices, which Unity refuses in format 2. Export format 3, "
            "for ML-Agents 2.0 or later, or train without --smooth."
        )
    spec = spec.without_trainer
    memory_size = memory_size if usual_lead is None else spec.actions.choices
    sample = sample and head.stochastic
    graph = ExportGraph(barracuda=spec.runtime != "sentis", for_sentis=spec.runtime == "sentis" and model_format == 3)
    inputs, vector, others = _sensors(graph, spec) if model_format == 3 else _joined_sensors(graph, spec)
    if spec.actions.branches:
        inputs["action_masks"] = ("batch", spec.actions.choices)
    raw = network(graph, vector, others)
    outputs = _constants(graph, version_number=[model_format], memory_size=[memory_size])
    if memory_size:
        inputs["recurrent_in"] = outputs["recurrent_out"] = ("batch", 1, memory_size)
    if spec.actions.continuous:
        outputs |= _continuous_outputs(graph, raw, head, sample, twins=model_format == 3)
    if spec.actions.branches and model_format == 3:
        outputs |= _discrete_outputs(graph, raw, head, sample, usual_lead)
    elif spec.actions.branches:
        outputs |= _log_probability_outputs(graph, raw, head, sample)
    if model_format == 2 and not (spec.actions.continuous and spec.actions.branches):
        newer = "continuous_actions" if spec.actions.continuous else "discrete_actions"
        outputs[graph.add("Identity", graph.twin(newer), output="action")] = outputs[newer]
        outputs |= _constants(
            graph, is_continuous_control=[bool(spec.actions.continuous)], action_output_shape=[outputs[newer][1]]
        )
    metadata = {}
    if not all(sensor.name.startswith("obs_") for sensor in spec.sensors):
        metadata[SENSOR_NAMES] = " ".join(quote(sensor.name) for sensor in spec.sensors)
    metadata |= names_metadata(spec)
    if sample:
        metadata.update([SAMPLED_FORM])
    if usual_lead is not None:
        metadata.update([steadying.STEADIED])
    return _serialise(graph, inputs, outputs, integer_choices=model_format == 3, metadata=metadata)


def _sensors(graph: ExportGraph, spec: BrainSpec) -> tuple[Shapes, str | None, dict[int, str]]:
    """Return format 3's inputs, the policy's vector sensors joined, and its other sensors by position."""
    inputs: Shapes = {f"obs_{index}": ("batch", *sensor.shape) for index, sensor in enumerate(spec.sensors)}
    policy_sensors = [(spec.sensors[index].kind, f"obs_{index}") for index in spec.sensed]
    vectors = [name for kind, name in policy_sensors if kind == "vector"]
    others = {position: name for position, (kind, name) in enumerate(policy_sensors) if kind != "vector"}
    return inputs, graph.concat(vectors) if vectors else None, others


def _joined_sensors(graph: ExportGraph, spec: BrainSpec) -> tuple[Shapes, str | None, dict[int, str]]:
    """Return what `_sensors` does for format 2, in which Unity itself joins the vector sensors."""
    if spec.privileged_size:
        raise BadInputError("Format 2 joins all vector sensors, so it cannot leave out a critic's. Export format 3.")
    inputs: Shapes = {}
    others = {}
    images = 0
    for index, sensor in enumerate(spec.sensors):
        if sensor.kind == "vector":
            continue
        if sensor.kind == "image":
            name = f"visual_observation_{images}"
            images += 1
        else:
            name = f"obs_{index}"
        inputs[name] = ("batch", *sensor.shape)
        if sensor.group == "policy":
            others[spec.sensed.index(index)] = name
    size = sum(sensor.shape[0] for sensor in spec.sensors if sensor.kind == "vector")
    if size:
        inputs["vector_observation"] = ("batch", size)
    return inputs, "vector_observation" if size else None, others


def _constants(graph: ExportGraph, **values: object) -> Shapes:
    """Add constant outputs, and return their shapes.

    Sentis reads these from the outputs, and Barracuda only if they fold to constants: Identity serves both.
    """
    names = {name: graph.constant(value) for name, value in values.items()}
    return {
        graph.add("Identity", constant, output=name): graph.constants[constant].shape
        for name, constant in names.items()
    }


def _continuous_outputs(graph: ExportGraph, raw: str, head: Head, sample: bool, twins: bool) -> Shapes:
    size = head.actions.continuous
    mean = raw if head.size == size else graph.only_columns(raw, slice(0, size))
    best = head.squash_onnx(graph, mean)
    actions = {}
    deviation = head.deviation_onnx(graph, raw) if sample or twins else None
    if deviation:
        noisy = graph.add("Add", mean, graph.add("Mul", graph.add("RandomNormalLike", mean), deviation))
        actions["continuous_actions" if sample else SPARE_SAMPLES["continuous"]] = head.squash_onnx(graph, noisy)
    actions.setdefault("continuous_actions", best)
    if twins:
        actions["deterministic_continuous_actions"] = graph.twin(best)
    outputs: Shapes = {graph.add("Identity", value, output=name): ("batch", size) for name, value in actions.items()}
    return outputs | _constants(graph, continuous_action_output_shape=[size])


def _choice_logits(graph: ExportGraph, raw: str, head: Head) -> str:
    return graph.only_columns(raw, slice(head.first_choice, head.size)) if head.first_choice else raw


def _masked_branches(graph: ExportGraph, logits: str, head: Head) -> list[str]:
    """Return each branch's logits, with those of forbidden choices far below the rest."""
    masked = graph.add("Add", logits, mask_penalty(graph))
    return [graph.columns(masked, span) for span in head.spans] if len(head.spans) > 1 else [masked]


def _discrete_outputs(graph: ExportGraph, raw: str, head: Head, sample: bool, usual_lead: float | None) -> Shapes:
    logits = _choice_logits(graph, raw, head)
    if usual_lead is None:
        return _picked_choices(graph, logits, head, sample)
    leanings = steadying.read_leanings(graph, head.actions)
    outputs = _picked_choices(graph, graph.add("Add", logits, graph.scale(leanings, usual_lead)), head, sample)
    steadying.write_leanings(graph, head.actions, leanings, "discrete_actions")
    return outputs


def _picked_choices(graph: ExportGraph, all_logits: str, head: Head, sample: bool) -> Shapes:
    branches = _masked_branches(graph, all_logits, head)
    choices = {
        "deterministic_discrete_actions": [
            graph.add("ArgMax", graph.twin(logits), axis=1, keepdims=1) for logits in branches
        ]
    }
    if not sample:
        choices["discrete_actions"] = [graph.add("ArgMax", logits, axis=1, keepdims=1) for logits in branches]
    if head.stochastic:
        drawn = [graph.add("Multinomial", logits, dtype=TensorProto.INT64, sample_size=1) for logits in branches]
        choices["discrete_actions" if sample else SPARE_SAMPLES["discrete"]] = drawn
    outputs: Shapes = {
        graph.add("Identity", graph.concat(by_branch), output=name): ("batch", len(branches))
        for name, by_branch in choices.items()
    }
    return outputs | _constants(graph, discrete_action_output_shape=[head.actions.branches])


def _log_probability_outputs(graph: ExportGraph, raw: str, head: Head, sample: bool) -> Shapes:
    """Add format 2's discrete output, which holds a score for each choice.

    In format 2 Unity always samples, so a best choice needs all the probability. Barracuda 1 has no ArgMax.
    """
    scores = []
    for branch in _masked_branches(graph, _choice_logits(graph, raw, head), head):
        below_best = graph.add("Sub", branch, graph.add("ReduceMax", branch, axes=[1], keepdims=1))
        scores.append(graph.add("Clip", below_best if sample else graph.scale(below_best, 1e5), min=-100.0, max=0.0))
    outputs: Shapes = {
        graph.add("Identity", graph.concat(scores), output="discrete_actions"): ("batch", head.actions.choices)
    }
    return outputs | _constants(graph, discrete_action_output_shape=[head.actions.choices])


def _serialise(
    graph: ExportGraph, inputs: Shapes, outputs: Shapes, integer_choices: bool, metadata: dict[str, str]
) -> bytes:
    def declare(name: str, shape: tuple[int | str, ...]) -> onnx.ValueInfoProto:
        integer = integer_choices and (name.endswith("discrete_actions") or name == SPARE_SAMPLES["discrete"])
        return helper.make_tensor_value_info(name, TensorProto.INT64 if integer else TensorProto.FLOAT, shape)

    nodes = [
        helper.make_node(operator, operands, [output], output, **attributes)
        for operator, operands, output, attributes in graph.nodes
    ]
    graph_proto = helper.make_graph(
        nodes,
        "policy",
        [declare(name, shape) for name, shape in inputs.items()],
        [declare(name, shape) for name, shape in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in graph.constants.items()],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(graph_proto, producer_name="unity-rl", ir_version=IR_VERSION, opset_imports=opsets)
    helper.set_model_props(model, metadata)
    onnx.checker.check_model(model)
    set_aside(model)
    return bytes(model.SerializeToString())
