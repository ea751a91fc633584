"""Runs one ML-Agents model file as Unity would."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import onnx
import onnxruntime
from google.protobuf.message import DecodeError

from unity_rl.errors import BadInputError
from unity_rl.onnx_export.spare_samples import SPARE_SAMPLES, bring_back
from unity_rl.spec import ActionSpec, Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions, best_allowed

SAMPLED_FORM = ("unity-rl plays", "samples")  # the metadata of a model that is meant to sample in Unity
SENSOR_NAMES = "unity-rl sensors"  # the metadata by which a later run matches them
RANDOM_OPERATORS = {"Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


def read_onnx(path: Path) -> onnx.ModelProto:
    """Read a model file, without any weights that it keeps in other files."""
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise BadInputError(f"Cannot read the model {path}: {error.strerror}. Check the path.") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output:
        raise BadInputError(f"{path} is not an ONNX model, or is cut short. Export or download it again.")
    return model


def declared_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    """Return a tensor's shape, with None for each axis of open size."""
    return [dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim]


def _row_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Return the shape of one agent's input. An open axis counts as 1, as in Unity. An empty sensor keeps its 0."""
    dims = value.type.tensor_type.shape.dim[1:]
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else 1 for dim in dims)


def _silence_noise(graph: onnx.GraphProto) -> None:
    """Scale all Gaussian noise in the graph down to nothing."""
    for node in graph.node:
        if node.op_type.startswith("RandomNormal"):
            others = [attribute for attribute in node.attribute if attribute.name != "scale"]
            del node.attribute[:]
            node.attribute.extend([*others, onnx.helper.make_attribute("scale", 1e-20)])


def _random_tensors(graph: onnx.GraphProto) -> set[str]:
    """Return the names of the tensors that depend on chance."""
    names = {"epsilon"}
    for node in graph.node:
        if node.op_type in RANDOM_OPERATORS or names.intersection(node.input):
            names.update(node.output)
    return names


class Model:
    """A model file loaded into ONNX Runtime. `trial` holds its outputs for one agent whose inputs are all 0."""

    def __init__(self, source: Path | bytes, name: str = "the model", noiseless: bool = False) -> None:
        """Load the model, and run it once to read its constants.

        With `noiseless`, sampling draws only the choices. That is the only way to the best action of some models.
        """
        proto = read_onnx(source) if isinstance(source, Path) else onnx.load_from_string(source)
        self.name = str(source) if isinstance(source, Path) else name
        self._rng = np.random.default_rng(0)
        self._has_lost_its_sampling = not bring_back(proto)
        graph = proto.graph
        weights = {weight.name for weight in graph.initializer}
        self.inputs = {value.name: _row_shape(value) for value in graph.input if value.name not in weights}
        # Barracuda scrambles a buffer sensor, and models made for it begin by undoing that.
        transposed = {node.input[0] for node in graph.node if node.op_type == "Transpose"}
        buffers = {name for name, shape in self.inputs.items() if len(shape) == 2 and name.startswith("obs_")}
        self.scrambled = transposed & buffers
        self.meant_to_sample = SAMPLED_FORM in ((entry.key, entry.value) for entry in proto.metadata_props)
        names = next((entry.value for entry in proto.metadata_props if entry.key == SENSOR_NAMES), "")
        self.sensor_names = [unquote(name) for name in names.split()]
        self.metadata = {entry.key: entry.value for entry in proto.metadata_props}
        self._noiseless = noiseless
        if noiseless:
            _silence_noise(graph)
        self._random_tensors = _random_tensors(graph)
        produced = weights | {output for node in graph.node for output in node.output}
        for output in [output for output in graph.output if output.name not in produced]:
            graph.output.remove(output)  # Sentis drops these too, and some of its own models have them
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # fatal errors only
        try:
            self._session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
            self.trial = self.run({name: np.zeros((1, *shape), np.float32) for name, shape in self.inputs.items()})
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise BadInputError(f"ONNX Runtime cannot run {self.name}: {str(error)[:400]}") from None
        self.version = self.number("version_number")
        self.memory_size = self.number("memory_size")
        if self.memory_size > 0 and self.inputs.get("recurrent_in"):  # Unity takes the width from the tensor
            self.memory_size = self.inputs["recurrent_in"][-1]
        sizes = np.nan_to_num(np.ravel(self.trial.get("discrete_action_output_shape", [])))
        branches = tuple(int(size) for size in sizes if size)
        self.actions = ActionSpec(self.number("continuous_action_output_shape"), branches)
        self._outputs = {"continuous": "continuous_actions", "discrete": "discrete_actions"}
        if self.actions == ActionSpec() and "action" in self.trial:
            size = self.number("action_output_shape")
            self.actions = ActionSpec(size) if self.number("is_continuous_control") else ActionSpec(0, (size,))
            self._outputs = dict.fromkeys(self._outputs, "action")

    @property
    def needs_box_ticked(self) -> bool:
        """Whether we play its best action by default, while Unity samples unless Deterministic Inference is ticked."""
        twinned = [name for name in self._outputs.values() if f"deterministic_{name}" in self.trial]
        return not self.meant_to_sample and bool(self._random_tensors.intersection(twinned))

    @property
    def has_distribution(self) -> bool:
        """Whether it can sample its actions."""
        return bool(self._random_tensors.intersection(self.trial))

    def number(self, name: str) -> int:
        """Return the value of a constant output, or 0 if the model lacks it."""
        values = np.nan_to_num(np.ravel(self.trial.get(name, [])))
        return int(values[0]) if len(values) else 0

    def sensors(self) -> tuple[SensorSpec, ...]:
        """Return the sensors that a model in format 3 reads. Only our own models know their names."""
        shapes: list[tuple[int, ...]] = []
        while shape := self.inputs.get(f"obs_{len(shapes)}"):
            shapes.append(shape)
        names = self.sensor_names if len(self.sensor_names) == len(shapes) else [""] * len(shapes)
        return tuple(SensorSpec(name, shape) for name, shape in zip(names, shapes, strict=True))

    def random_feed(self, count: int, rng: np.random.Generator) -> dict[str, Array]:
        return {name: rng.random((count, *shape), np.float32) for name, shape in self.inputs.items()}

    def run(self, feed: dict[str, Array], outputs: list[str] | None = None) -> dict[str, Any]:
        outputs = outputs or [output.name for output in self._session.get_outputs()]
        return dict(zip(outputs, self._session.run(outputs, feed), strict=True))

    def feeds(self, spec: BrainSpec) -> dict[str, list[int]]:
        """Return the positions of the sensors that Unity would join into each input."""
        spec = spec.without_trainer
        # A recording camera may have been added to the scene after the model was made.
        declared = [name for name in self.inputs if re.fullmatch(r"obs_\d+|visual_observation_\d+", name)]
        separate = [sensor for sensor in spec.sensors if self.version != 2 or sensor.kind != "vector"]
        sensors = spec.sensed if len(declared) < len(separate) else range(len(spec.sensors))
        feeds: dict[str, list[int]] = {}
        images = 0
        for position, index in enumerate(sensors):
            kind = spec.sensors[index].kind
            if self.version != 2 or kind == "buffer":
                name = f"obs_{position}"
            elif kind == "vector":
                name = "vector_observation"
            else:
                name = f"visual_observation_{images}"
                images += 1
            feeds.setdefault(name, []).append(index)
        return feeds

    def fits(self, spec: BrainSpec) -> bool:
        """Return whether we can play the brain with this model."""
        return not self.disagreements(spec, ignoring_cameras=True)

    def disagreements(self, spec: BrainSpec, ignoring_cameras: bool = False) -> list[str]:
        """Return a sentence for each way in which the model does not fit the brain.

        With `ignoring_cameras`, a missing input for a recording camera does not count: we can play such a model.
        """
        feeds = self.feeds(spec)
        problems = []
        for name, indices in feeds.items():
            sensors = [spec.sensors[index] for index in indices]
            shape = (sum(sensor.shape[0] for sensor in sensors), *sensors[0].shape[1:])
            if name not in self.inputs:
                problems.append(f"It has no input {name} for the sensor {sensors[0]}.")
            elif self.inputs[name] != shape:
                problems.append(f"Its input {name} is {list(self.inputs[name])}, but the scene has {sensors[0]}.")
        surplus = [name for name in self.inputs if "obs" in name and name not in feeds]
        problems += [f"The scene has no sensor for its input {name}." for name in surplus]
        wanted = spec.actions
        if self.version == 2 and wanted.branches:
            wanted = ActionSpec(wanted.continuous, (wanted.choices,))
        if self.actions != wanted:
            problems.append(f"Its actions are {self.actions}, but the scene's are {spec.actions}.")
        if not ignoring_cameras and sum(map(len, feeds.values())) < len(spec.without_trainer.sensors):
            problems.append("It declares no input for the recording camera. Remove the camera, or train with it there.")
        return problems

    def act(
        self,
        spec: BrainSpec,
        observations: Sequence[Array],
        allowed: Array,
        memory: Array | None = None,
        sample: bool | None = None,
    ) -> tuple[Actions, Array | None]:
        """Return the actions, and the next memory.

        By default it samples only if the model was exported to, or has no output without noise.
        """
        count = len(allowed)
        if sample is None:
            sample = self.meant_to_sample
        if sample and self._has_lost_its_sampling:
            raise BadInputError(
                f"{self.name} was changed after its export, and can no longer sample. Export it again, or play its "
                "best action."
            )
        feed = {}
        for name, indices in self.feeds(spec).items():
            values = np.concatenate([observations[index] for index in indices], axis=1)
            if name in self.scrambled:
                _, entities, features = values.shape
                values = values.reshape(count, features, entities).transpose(0, 2, 1)
            feed[name] = values
        for name in self.inputs.keys() - feed.keys():
            feed[name] = np.zeros((count, *self.inputs[name]), np.float32)
        if "action_masks" in feed and allowed.size:
            feed["action_masks"] = allowed.astype(np.float32)
        if sample and "epsilon" in feed and not self._noiseless:
            feed["epsilon"] = self._rng.standard_normal(feed["epsilon"].shape, np.float32)
        action_outputs = self._action_outputs(spec.actions, sample)
        wanted = list(action_outputs.values())
        if memory is not None:
            feed["recurrent_in"] = memory[:, None]
            wanted.append("recurrent_out")
        try:
            results = self.run(feed, wanted)
            actions = Actions.zeros(spec.actions, count)
            for kind, name in action_outputs.items():
                values = results[name].reshape(count, -1)
                if kind == "discrete" and self.version == 2:  # log-probabilities, from which Unity itself samples
                    noise = self._rng.gumbel(size=values.shape) if sample else 0
                    values = best_allowed(spec.actions, values + noise, allowed)
                getattr(actions, kind)[:] = values
        except Exception as error:
            raise BadInputError(
                f"{self.name} fails for {count} agents: {str(error)[:300]}\nTry `unity-rl check`."
            ) from None
        return actions, None if memory is None else results["recurrent_out"].reshape(count, -1)

    def _action_outputs(self, actions: ActionSpec, sample: bool) -> dict[str, str]:
        """Return the name of the output to read for each kind of action that the brain has."""
        names = {}
        for kind, has_kind in (("continuous", actions.continuous), ("discrete", actions.branches)):
            if has_kind:
                usual = self._outputs[kind]
                preferred = SPARE_SAMPLES[kind] if sample else f"deterministic_{usual}"
                names[kind] = preferred if preferred in self.trial else usual
        return names
