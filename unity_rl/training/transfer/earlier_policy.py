"""What is known of the policy that a behaviour starts from, and a lineup that plays it in today's scene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import onnx

from unity_rl.algorithms.exploration import DecisionRequest
from unity_rl.evaluation.scores import Score
from unity_rl.experience.slots import PLAYING, SlotAssignment
from unity_rl.experience.team import Role, Team
from unity_rl.onnx_export.model import Model, read_onnx
from unity_rl.onnx_export.writer import export_actor_copy
from unity_rl.runs.origins import Origin
from unity_rl.spec import Array, BrainSpec, behavior_of
from unity_rl.steps import Actions, Step
from unity_rl.training.transfer.guesses import Moments
from unity_rl.training.transfer.matching import Matching
from unity_rl.training.transfer.mlagents_checkpoint import MLAgentsCheckpoint
from unity_rl.training.transfer.starting import load_origin
from unity_rl.training.transfer.teacher import Player, Teacher, brain_of, players_of


@dataclass(frozen=True)
class EarlierPolicy:
    origin: Origin
    players: Sequence[Player]  # one, or one for each slot
    spec: BrainSpec  # as it was trained
    knows_names: bool  # of its sensors
    moments: Mapping[int, Moments]  # that its normalisers stored, by sensor
    score: Score | None = None  # in its own scene, where a run has recorded one
    samples: bool = False  # its choices, as it was handed over

    @classmethod
    def load(cls, origin: Origin, scene: BrainSpec) -> Self:
        if origin.plan:
            trainer, actor = load_origin(origin, best=True)
            files = [export_actor_copy(actor, actor.spec, slot) for slot in range(actor.copies)]
            scores = trainer.best.brains if trainer.best else {}
            scored = [
                score for brain, score in scores.items() if behavior_of(brain) == origin.behavior and score.is_fair
            ]
            moments = _moments_in(onnx.load_from_string(files[0]), actor.spec)
            models = [Model(data, noiseless=True) for data in files]
            score = scored[0] if len(scored) == 1 else None
            return cls(origin, models, actor.spec, True, moments, score, trainer.scored_by_sampling(best=True))
        players = players_of(origin)
        spec = brain_of(players[0], scene)
        if isinstance(players[0], MLAgentsCheckpoint):
            moments = {index: Moments(*stored) for index, stored in players[0].stored_moments().items()}
            return cls(origin, players, spec, False, moments)
        moments = _moments_in(read_onnx(origin.path), spec)
        return cls(origin, players, spec, bool(players[0].sensor_names), moments, samples=players[0].meant_to_sample)


def _moments_in(model: onnx.ModelProto, spec: BrainSpec) -> dict[int, Moments]:
    """Find where the graph subtracts a constant from its vector inputs and then scales them, as normalisers do."""
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor).ravel() for tensor in model.graph.initializer}
    vectors = [index for index, sensor in enumerate(spec.sensors) if sensor.kind == "vector"]
    sensors_in = {f"obs_{index}": [index] for index in vectors} | {"vector_observation": vectors}
    means: dict[str, tuple[list[int], Array]] = {}  # by the tensor that is left after subtracting them
    moments: dict[int, Moments] = {}
    for node in model.graph.node:
        source = node.input[0] if node.input else ""
        constant = constants.get(node.input[-1]) if node.input else None
        if node.op_type == "Concat" and all(name in sensors_in for name in node.input):
            sensors_in[node.output[0]] = [index for name in node.input for index in sensors_in[name]]
        elif node.op_type == "Sub" and source in sensors_in and constant is not None:
            means[node.output[0]] = sensors_in[source], constant
        elif node.op_type == "BatchNormalization" and source in sensors_in and set(node.input[1:]) <= constants.keys():
            factor, _, mean, variance = (constants[name] for name in node.input[1:])
            moments |= _by_sensor(spec, sensors_in[source], mean, np.sqrt(variance) / np.abs(factor).clip(1e-9))
        elif node.op_type in ("Mul", "Div") and source in means and constant is not None:
            sensors, mean = means[source]
            deviation = np.abs(constant) if node.op_type == "Div" else 1 / np.abs(constant).clip(1e-9)
            moments |= _by_sensor(spec, sensors, mean, deviation)
    return moments


def _by_sensor(spec: BrainSpec, sensors: Sequence[int], mean: Array, deviation: Array) -> dict[int, Moments]:
    """Split the moments of these sensors, joined, into each one's. Moments of another length give nothing."""
    ends = np.cumsum([spec.sensors[index].shape[0] for index in sensors])
    if not len(mean) == len(deviation) == ends[-1]:
        return {}
    parts = zip(sensors, np.split(mean, ends[:-1]), np.split(deviation, ends[:-1]), strict=True)
    return {index: Moments(*stored) for index, *stored in parts}


class TeacherPlay:
    """Plays one behaviour as the earlier policy would, given a matching of its inputs."""

    def __init__(self, policy: EarlierPolicy, matching: Matching) -> None:
        self._teacher = Teacher(policy.players, matching)
        self._samples = policy.samples
        spec = matching.new
        slots = len(policy.players)
        self._slots = SlotAssignment(Team((Role(spec.behavior, (spec,), slots),), independent=slots == 1))

    def act(self, step: Step) -> dict[str, Actions]:
        chosen = {}
        for role, assigned in self._slots.place(step).decisions.items():
            records = assigned.records
            starting = assigned.arrivals != PLAYING
            request = DecisionRequest({"allowed": records.allowed}, assigned.instances, assigned.slots, starting)
            advice = self._teacher.advise(request, records.observations)
            chosen[role] = replace(advice.best, discrete=advice.sampled) if self._samples else advice.best
        return {brain: chosen[role].take(rows) for brain, (role, rows) in self._slots.rows_by_brain(step).items()}
