"""A small policy that learns to act as one of a run's models does."""

import bisect
import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from unity_rl.distilling.examples import episode_rows
from unity_rl.distilling.small_network import LEAST_WIDTH, MEMORY_REACH, SmallNetwork, as_tensors
from unity_rl.errors import BadInputError
from unity_rl.networks.heads import GaussianHead
from unity_rl.onnx_export.cost import parameters_of
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.parity import exact_copy, verify
from unity_rl.onnx_export.writer import build_model
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Records

LEARNING_RATE = 5e-3  # at the start; it falls to 0
MOST_GRADIENT = 1.0
MOST_WIDTH = 4096


class Student:
    """A small network with the teacher's inputs and outputs. It samples or remembers if the teacher does."""

    def __init__(self, spec: BrainSpec, teacher: Model, vectors: Array, width: int) -> None:
        """Make an untrained student. `vectors` are examples of the agent's vector sensors."""
        self._spec = spec
        self._teacher = teacher
        self._head = GaussianHead(spec.actions, deviation=1.0).requires_grad_(False)
        self._network = SmallNetwork(spec, vectors, width, self._head.size, remembers=teacher.memory_size > 0)
        self._optimiser = torch.optim.Adam(self._network.parameters(), LEARNING_RATE, fused=True)
        self._squared_errors = torch.zeros(spec.actions.continuous)  # a running mean, for each continuous action

    def learn(self, table: Mapping[str, Array], shares_done: Array, rng: np.random.Generator) -> None:
        """Take one step on the examples for each of `shares_done`, which say how much of all learning is over."""
        for share, (rows, begins) in zip(shares_done.tolist(), self._batches(table, rng), strict=False):
            self._optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - share)
            batch = as_tensors(table, rows)
            self._optimiser.zero_grad()
            self._loss(self._network(batch, begins), batch).backward()
            if self._network.memory:
                torch.nn.utils.clip_grad_norm_(self._network.parameters(), MOST_GRADIENT)
            self._optimiser.step()

    def _batches(self, table: Mapping[str, Array], rng: np.random.Generator) -> Iterator[tuple[Array, Tensor | None]]:
        """Yield the rows of each batch. With a memory, they are whole stretches of episodes, and where each begins."""
        size = self._network.batch_size
        while not self._network.memory:
            yield rng.integers(len(table["episode"]), size=size), None
        stretches = [
            rows[start : start + MEMORY_REACH]
            for rows in episode_rows(table)
            for start in range(0, len(rows), MEMORY_REACH)
        ]
        count = max(math.ceil(size * len(stretches) / len(table["episode"])), 2)
        while True:
            chosen = [stretches[index] for index in rng.integers(len(stretches), size=count)]
            yield np.concatenate(chosen), torch.from_numpy(np.concatenate([rows == rows[0] for rows in chosen]))

    def _loss(self, outputs: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the squared error of the continuous actions, plus the cross-entropy of the choices."""
        head = self._head
        wanted = batch["continuous"]
        errors = head.mean(outputs) - wanted
        overshoots_a_limit = (wanted.abs() >= 1) & (errors * wanted > 0)  # the export clips that away
        squared_errors = torch.where(overshoots_a_limit, 0, errors).square().mean(0)
        self._squared_errors.lerp_(squared_errors.detach(), 0.05)
        log_probabilities = head.log_probabilities(outputs, batch["allowed"])
        return squared_errors.sum() - log_probabilities.gather(1, batch["discrete"] + head.starts).sum(1).mean()

    def export(self) -> bytes:
        """Return the model file, in the teacher's format. Its samples spread as far as the teacher's do around it."""
        self._head.log_deviation.copy_(self._squared_errors.clamp(min=1e-8).log() / 2)
        memory_size = self._network.memory.size if self._network.memory else 0
        model_format, samples = self._teacher.version, self._teacher.meant_to_sample
        return build_model(self._spec, self._network.to_onnx, self._head, model_format, memory_size, samples)

    def verified_export(self, seen: Records) -> bytes:
        """Return the model file, after comparing it with the network on these observations."""
        data = self.export()
        network = exact_copy(self._network)

        def outputs(inputs: dict[str, Array]) -> Tensor:
            return network.forward({name: torch.from_numpy(values) for name, values in inputs.items()})

        verify(Model(data), self._spec, self._head, outputs, seen)
        return data


def widest_within(parameters: int, spec: BrainSpec, teacher: Model) -> int:
    """Return the greatest width of a student whose file has at most that many parameters."""
    size = sum(spec.sensors[index].shape[0] for index in spec.sensed if spec.sensors[index].kind == "vector")

    def count(width: int) -> int:
        return parameters_of(Student(spec, teacher, np.zeros((1, size)), width).export())

    if (least := count(LEAST_WIDTH)) > parameters:
        raise BadInputError(
            f"The smallest network for the sensors and actions of {spec.behavior} has {least:,} parameters. Raise "
            "--parameters to that or more."
        )
    too_wide = 2 * LEAST_WIDTH
    while too_wide < MOST_WIDTH and count(too_wide) <= parameters:
        too_wide *= 2
    return bisect.bisect_right(range(too_wide), parameters, lo=too_wide // 2, key=count) - 1
