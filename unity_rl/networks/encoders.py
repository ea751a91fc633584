"""Turns any mix of vector, image and buffer sensors into one vector of features."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from unity_rl.networks.conditioning import GoalConditioning
from unity_rl.networks.graph import ExportGraph
from unity_rl.networks.normaliser import Normaliser
from unity_rl.networks.pixels import random_shift
from unity_rl.networks.user_modules import UserEncoder
from unity_rl.networks.visual import ImageEncoder, NamedImageEncoder, PooledImageEncoder
from unity_rl.settings.agent import LEAST_SIDE, AgentSettings
from unity_rl.spec import BrainSpec, SensorSpec


class BufferEncoder(nn.Module):
    """Attention over entities. Each head scores every entity, in the light of the agent's own vector observation."""

    heads = 4
    padding_below = 1e-12  # Unity pads with rows of zeros

    def __init__(self, shape: Sequence[int], vector_size: int, width: int = 32) -> None:
        super().__init__()
        self.width = width  # of each entity's embedding
        self.size = 2 * width  # of the output
        self._entities, self._features = shape
        self.embed = nn.Linear(self._features, self.width)
        self.context = nn.Linear(vector_size, self.width) if vector_size else None
        self.value = nn.Linear(self.width, self.width)
        self.score = nn.Linear(self.width, self.heads)
        self.output = nn.Linear(self.heads * self.width, self.size)
        nn.init.normal_(self.score.weight, std=self.width**-0.5 * 3)  # heads that differ from the start

    def forward(self, entities: Tensor, vector: Tensor) -> Tensor:
        real = 1 - (entities.square().sum(2, keepdim=True) < self.padding_below).float()
        hidden = self.embed(entities)
        if self.context is not None:
            hidden = hidden + 0.1 * self.context(vector)[:, None]
        hidden = torch.relu(torch.layer_norm(hidden, [self.width]))
        weights = torch.softmax((self.score(hidden) + (real - 1) * 1e4).transpose(1, 2), dim=2)
        pooled = weights @ (self.value(hidden) * real)
        return torch.layer_norm(self.output(pooled.flatten(1)), [self.size])

    def to_onnx(self, graph: ExportGraph, x: str, vector: str | None) -> str:
        entities = self._entities
        if graph.barracuda:  # it writes a buffer flat into channels-last storage
            x = graph.add("Transpose", x, perm=[0, 2, 1])
        rows = graph.reshape(x, -1, self._features)
        squared_norm = graph.add("ReduceSum", graph.add("Mul", rows, rows), axes=[1], keepdims=1)
        padding = graph.add("Cast", graph.add("Less", squared_norm, graph.constant([self.padding_below])), to=1)
        hidden = graph.linear(rows, self.embed.weight, self.embed.bias)
        if self.context is not None and vector:
            # Repeating the weights gives each entity its copy, with no broadcast for a runtime to get wrong.
            context = graph.linear(
                vector, 0.1 * self.context.weight.repeat(entities, 1), 0.1 * self.context.bias.repeat(entities)
            )
            hidden = graph.add("Add", hidden, graph.reshape(context, -1, self.width))
        hidden = graph.add("Relu", graph.layer_norm(hidden, self.width))
        scores = graph.add("Add", graph.linear(hidden, self.score.weight, self.score.bias), graph.scale(padding, -1e4))
        real = graph.shift(graph.scale(padding, -1), 1)
        values = graph.add("Mul", graph.linear(hidden, self.value.weight, self.value.bias), real)
        pooled = []
        for head in range(self.heads):
            weights = graph.add(
                "Softmax", graph.reshape(graph.columns(scores, slice(head, head + 1)), -1, entities), axis=1
            )
            weighted = graph.add("Mul", values, graph.reshape(weights, -1, 1))
            by_agent = graph.reshape(weighted, -1, entities * self.width)
            pooled.append(graph.linear(by_agent, torch.eye(self.width).repeat(1, entities), torch.zeros(self.width)))
        return graph.layer_norm(graph.linear(graph.concat(pooled), self.output.weight, self.output.bias), self.size)


Part = ImageEncoder | NamedImageEncoder | BufferEncoder | UserEncoder


def _part_for(sensor: SensorSpec, settings: AgentSettings, vector_size: int) -> Part | None:
    """Return the encoder for one sensor, or None for a vector that is read as it is."""
    for pattern, plugin in settings.encoders.items():
        if sensor.name == pattern or fnmatchcase(sensor.name, pattern):
            return UserEncoder(plugin, sensor.shape)
    if sensor.kind == "vector":
        return None
    if sensor.kind == "buffer":
        return BufferEncoder(sensor.shape, vector_size)
    name = settings.visual_encoder
    if name and min(sensor.shape[1:]) >= LEAST_SIDE[name]:
        return NamedImageEncoder(sensor.shape, name)
    return PooledImageEncoder(sensor.shape) if settings.pool_images else ImageEncoder(sensor.shape)


class Encoder(nn.Module):
    """Turns a policy's sensors into features. There is one for each policy, read by its actors and the critics."""

    def __init__(self, spec: BrainSpec, settings: AgentSettings) -> None:
        super().__init__()
        self._sensors = [spec.sensors[index] for index in spec.sensed]
        self._normalize = settings.normalize
        self._shift = settings.random_shift
        self.vector_size = sum(sensor.shape[0] for sensor in self._sensors if sensor.kind == "vector")
        self.normaliser = Normaliser(self.vector_size)
        self.parts: dict[int, Part] = {}
        self._vector_spans: dict[int, slice] = {}  # of each vector sensor, among them all
        for position, sensor in enumerate(self._sensors):
            if sensor.kind == "vector":
                start = max((span.stop for span in self._vector_spans.values()), default=0)
                self._vector_spans[position] = slice(start, start + sensor.shape[0])
            if part := _part_for(sensor, settings, self.vector_size):
                self.parts[position] = part
                self.add_module(f"sensor{position}", part)
        self._plain_spans = [span for position, span in self._vector_spans.items() if position not in self.parts]
        # The features are the plain vectors, and then the output of each part.
        widths = {
            position: span.stop - span.start
            for position, span in self._vector_spans.items()
            if position not in self.parts
        }
        widths |= {position: part.size for position, part in self.parts.items()}
        self.size = 0
        self.goals: list[slice] = []  # of the goal sensors, among the features
        for position, width in widths.items():
            if self._sensors[position].goal and width:
                self.goals.append(slice(self.size, self.size + width))
            self.size += width
        self.conditioning = None
        if self.goals and settings.goal_conditioning == "hyper":
            self.conditioning = GoalConditioning(self.size, sum(span.stop - span.start for span in self.goals))
            self.size += self.conditioning.size

    def forward(self, inputs: Mapping[str, Tensor], augment: bool = False) -> Tensor:
        vector = self.normaliser.forward(inputs["vector"]) if self._normalize else inputs["vector"]
        features = (
            [vector]
            if len(self._plain_spans) == len(self._vector_spans)
            else [vector[..., span] for span in self._plain_spans]
        )
        for position, part in self.parts.items():
            span = self._vector_spans.get(position)
            values = (vector[..., span] if span else inputs[f"sensor{position}"]).flatten(0, 1)
            if augment and self._shift and self._sensors[position].kind == "image":
                values = random_shift(values, self._shift)
            features.append(part(values, vector.flatten(0, 1)).view(*vector.shape[:2], -1))
        joined = torch.cat(features, dim=2) if self.parts else vector
        if self.conditioning is None:
            return joined
        goal = torch.cat([joined[..., span] for span in self.goals], 2)
        return torch.cat([joined, self.conditioning.forward(joined, goal)], 2)

    def to_onnx(self, graph: ExportGraph, vector: str | None, others: Mapping[int, str]) -> str:
        """Add the encoder to the graph, and return the name of its features.

        `others` names the tensor of each sensor that is no vector, by its position among the policy's sensors.
        """
        if vector and self._normalize:
            vector = self.normaliser.to_onnx(graph, vector)
        plain = [vector] if vector else []
        part_inputs = dict(others)
        if vector and len(self._plain_spans) < len(self._vector_spans):
            plain = [graph.columns(vector, span) for span in self._plain_spans]
            for position, span in self._vector_spans.items():
                if position in self.parts:
                    part_inputs[position] = graph.columns(vector, span)
        encoded = [part.to_onnx(graph, part_inputs[position], vector) for position, part in self.parts.items()]
        joined = graph.concat([*plain, *encoded])
        if self.conditioning is None:
            return joined
        goal = graph.concat([graph.columns(joined, span) for span in self.goals])
        return graph.concat([joined, self.conditioning.to_onnx(graph, joined, goal)])
