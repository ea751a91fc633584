"""Plays the policy in one of mlagents-learn's .pt files, from its weights alone."""

import pickle
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unity_rl.errors import BadInputError
from unity_rl.spec import ActionSpec, Array, BrainSpec
from unity_rl.steps import Actions, best_allowed

_STRIDES = {8: 4, 4: 2, 3: 1}  # by kernel size, in all of its visual encoders
_MEAN = "action_model._continuous_distribution.mu"
_HEADS = 4


def _short_name(name: str) -> str:
    """Return a weight's name as it is in every release. `_body_endoder` is mlagents-learn's own spelling."""
    name = re.sub(r"^network_body\.(observation_encoder\.)?", "", name)
    return name.replace("linear_encoder", "_body_endoder")


class MLAgentsCheckpoint:
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._rng = np.random.default_rng(0)
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)["Policy"]
            self._weights: dict[str, Tensor] = {_short_name(name): value.float() for name, value in stored.items()}
        except pickle.UnpicklingError:
            raise BadInputError(
                f"{path} holds more than weights, or is damaged. Loading it could run code, so it is refused. Start "
                "from that run's .onnx file."
            ) from None
        except Exception as error:  # torch's errors for a foreign file share no base
            raise BadInputError(
                f"{path} is not a checkpoint of mlagents-learn ({type(error).__name__}). Name its checkpoint.pt, or "
                "an .onnx file; unity_rl.export_actor() writes one from your own network."
            ) from None
        branches = self._layers("action_model._discrete_distribution.branches")
        self.actions = ActionSpec(len(self._weights.get(f"{_MEAN}.bias", ())), tuple(map(self._width, branches)))
        self.memory_size = 2 * self._weights.get("lstm.lstm.weight_hh_l0", torch.zeros(0, 0)).shape[1]

    def brain(self, scene: BrainSpec) -> BrainSpec:
        """Return the brain that the policy was trained with.

        The file holds no sensors, so they are taken to be the scene's, but for sizes that its weights show.
        """
        sensors = [replace(sensor, value_names=()) for sensor in scene.sensors]  # the file knows no names
        body = self._layers("_body_endoder.seq_layers")
        vectors = [index for index, sensor in enumerate(sensors) if sensor.kind == "vector"]
        for index in vectors:
            mean = self._weights.get(f"processors.{index}.normalizer.running_mean")
            if mean is not None:
                sensors[index] = replace(sensors[index], shape=(len(mean),))
            elif body and len(sensors) == 1:
                sensors[index] = replace(sensors[index], shape=(self._weights[f"{body[0]}.weight"].shape[1],))
        spec = replace(scene, sensors=tuple(sensors), actions=self.actions)
        blank = [np.zeros((1, *sensor.shape), np.float32) for sensor in sensors]
        try:
            self.act(spec, blank, np.ones((1, self.actions.choices), bool), np.zeros((1, self.memory_size), np.float32))
        except (RuntimeError, KeyError, IndexError, ValueError):
            raise BadInputError(
                f"{self.name} does not fit the sensors of {scene.behavior}, and does not say which it had. Start from "
                "the .onnx file beside it, which does."
            ) from None
        return spec

    def stored_moments(self) -> dict[int, tuple[Array, Array]]:
        """Return the mean and the deviation that each vector sensor's normaliser holds, by the sensor's position."""
        moments = {}
        for name, mean in self._weights.items():
            if found := re.fullmatch(r"(processors\.(\d+)\.normalizer)\.running_mean", name):
                moments[int(found[2])] = mean.numpy(), self._deviation(found[1]).numpy()
        return moments

    def _deviation(self, normaliser: str) -> Tensor:
        squares = self._weights[f"{normaliser}.running_variance"]  # a sum, in spite of its name
        return (squares / self._weights[f"{normaliser}.normalization_steps"]).sqrt()

    @torch.inference_mode()
    def act(
        self,
        spec: BrainSpec,
        observations: Sequence[Array],
        allowed: Array,
        memory: Array | None = None,
        sample: bool | None = None,
    ) -> tuple[Actions, Array | None]:
        """Return the actions and the next memory, as a noiseless `Model` does: only choices are ever sampled."""
        hidden = self._body(*self._encode(spec, [torch.tensor(values) for values in observations]))
        if self.memory_size:
            weights = [
                self._weights[f"lstm.lstm.{kind}_{source}_l0"] for kind in ("weight", "bias") for source in ("ih", "hh")
            ]
            hidden, cells = torch.lstm_cell(hidden, torch.tensor(memory).chunk(2, 1), *weights)
            memory = torch.cat([hidden, cells], 1).numpy()
        continuous = self._linear(_MEAN, hidden) if self.actions.continuous else hidden[:, :0]
        is_sac = "action_model._continuous_distribution.log_sigma.weight" in self._weights
        continuous = continuous.tanh() if is_sac else continuous.clamp(-3, 3) / 3
        branches = self._layers("action_model._discrete_distribution.branches")
        logits = torch.cat([hidden[:, :0], *(self._linear(name, hidden) for name in branches)], 1).numpy()
        noise = self._rng.gumbel(size=logits.shape) if sample else 0
        return Actions(continuous.numpy(), best_allowed(self.actions, logits + noise, allowed)), memory

    def _layers(self, prefix: str) -> list[str]:
        """Return the numbered layers with weights directly under that name, in order."""
        numbers = (re.fullmatch(rf"{re.escape(prefix)}\.(\d+)\.bias", name) for name in self._weights)
        return [f"{prefix}.{number}" for number in sorted(int(found[1]) for found in numbers if found)]

    def _width(self, layer: str) -> int:
        return len(self._weights[f"{layer}.bias"])

    def _linear(self, layer: str, x: Tensor) -> Tensor:
        return functional.linear(x, self._weights[f"{layer}.weight"], self._weights[f"{layer}.bias"])

    def _swish_layers(self, layers: Sequence[str], x: Tensor) -> Tensor:
        for layer in layers:
            x = functional.silu(self._linear(layer, x))
        return x

    def _convolve(self, layer: str, x: Tensor, padding: int = 0) -> Tensor:
        weight = self._weights[f"{layer}.weight"]
        return functional.conv2d(x, weight, self._weights[f"{layer}.bias"], _STRIDES[weight.shape[-1]], padding)

    def _encode(self, spec: BrainSpec, observations: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the features of all sensors, and those of the goals alone."""
        features, buffers = {}, {}
        for index, (sensor, values) in enumerate(zip(spec.sensors, observations, strict=True)):
            prefix = f"processors.{index}"
            if sensor.kind == "buffer":
                buffers[prefix] = values
            elif sensor.kind == "image":
                features[index] = self._encode_image(prefix, values)
            elif f"{prefix}.normalizer.running_mean" in self._weights:
                mean = self._weights[f"{prefix}.normalizer.running_mean"]
                features[index] = ((values - mean) / self._deviation(f"{prefix}.normalizer")).clamp(-5, 5)
            else:
                features[index] = values
        no_columns = observations[0].flatten(1)[:, :0]
        joined = torch.cat([no_columns, *features.values()], 1)
        goal = torch.cat([no_columns, *(values for index, values in features.items() if spec.sensors[index].goal)], 1)
        if buffers:
            joined = torch.cat([joined, self._attend(joined, buffers)], 1)
        return joined, goal

    def _encode_image(self, prefix: str, x: Tensor) -> Tensor:
        stacks = self._layers(f"{prefix}.sequential")
        if not stacks:
            for layer in self._layers(f"{prefix}.conv_layers"):
                x = functional.leaky_relu(self._convolve(layer, x))
            return functional.leaky_relu(self._linear(f"{prefix}.dense.0", x.flatten(1)))
        for stack, layer in enumerate(stacks):  # resnet: a convolution, a pool and two blocks in each
            x = functional.max_pool2d(self._convolve(layer, x, 1), 3, 2)
            for block in (2, 3):
                first, second = self._layers(f"{prefix}.sequential.{4 * stack + block}.layers")
                x = x + self._convolve(second, functional.silu(self._convolve(first, functional.silu(x), 1)), 1)
        return self._linear(f"{prefix}.dense", functional.silu(x).flatten(1)).relu()

    def _attend(self, agent_features: Tensor, buffers: dict[str, Tensor]) -> Tensor:
        """Return the features of the buffer sensors, by mlagents-learn's residual self-attention."""
        agent_features = self._swish_layers(self._layers("x_self_encoder.seq_layers"), agent_features)
        embedded = []
        for prefix, entities in buffers.items():
            joined = torch.cat([agent_features[:, None].expand(-1, entities.shape[1], -1), entities], 2)
            embedded.append(self._swish_layers([f"{prefix}.self_ent_encoder.seq_layers.0"], joined))
        real = torch.cat([entities.square().sum(2) >= 0.01 for entities in buffers.values()], 1)
        x = _normed(torch.cat(embedded, 1))
        query, key, value = (
            self._linear(f"rsa.fc_{letter}", x).unflatten(2, (_HEADS, -1)).transpose(1, 2) for letter in "qkv"
        )
        scores = torch.where(real[:, None, None], query @ key.mT / x.shape[2] ** 0.5, -1e6)
        x = _normed(x + self._linear("rsa.fc_out", (scores.softmax(3) @ value).transpose(1, 2).flatten(2)))
        return (x * real[..., None]).sum(1) / (real.sum(1, keepdim=True) + 1e-7)

    def _body(self, x: Tensor, goal: Tensor) -> Tensor:
        """Run the hidden layers. With goal conditioning, the last one's weights are generated from the goal."""
        if plain := self._layers("_body_endoder.seq_layers"):
            return self._swish_layers(plain, x)
        *plain, generated = self._layers("_body_endoder.layers")
        *hidden, last = self._layers(f"{generated}.hypernet")
        x = self._swish_layers(plain, x)
        bias = self._weights[f"{generated}.bias"]
        weights = self._linear(last, _normed(self._swish_layers(hidden, goal))).unflatten(1, (x.shape[1], -1))
        return functional.silu((x[:, None] @ weights)[:, 0] + bias)


def _normed(x: Tensor) -> Tensor:
    return torch.layer_norm(x, x.shape[-1:])
