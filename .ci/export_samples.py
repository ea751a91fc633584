"""Write a representative set of exports for Unity's importer to judge: `python .ci/export_samples.py FOLDER`.

tests/onnx_export/test_export.py builds its policies here too.
"""

import math
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import unity_rl
from unity_rl.algorithms import ALGORITHMS
from unity_rl.algorithms.recipe import resolve
from unity_rl.distilling.small_network import SmallNetwork
from unity_rl.distilling.student import Student
from unity_rl.experience.team import Role, Team
from unity_rl.onnx_export import weakening
from unity_rl.onnx_export.further_outputs import with_further_outputs
from unity_rl.onnx_export.model import Model
from unity_rl.plugins import trust
from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import LEAST_SIDE
from unity_rl.settings.profile import SceneProfile
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Records, policy_inputs
from unity_rl.training.storage import Resources
from unity_rl.training.team_trainer import TeamTrainer

VECTOR, RAYS, BUFFER = SensorSpec("vector", (5,)), SensorSpec("rays", (7,)), SensorSpec("buffer", (4, 3))
ODD_IMAGE = SensorSpec("camera", (3, 21, 31), pixels=True)
RECORDING = SensorSpec("RecordingCamera", (3, 12, 16), pixels=True, group="recording")
SENSORS = {
    "vector": (VECTOR,),
    "vectors": (RAYS, VECTOR, VECTOR),
    "odd-image": (ODD_IMAGE,),
    "84-image": (SensorSpec("camera", (3, 84, 84), pixels=True),),
    "grid": (SensorSpec("grid", (5, 7, 9)),),
    "buffer": (BUFFER,),
    "mix": (BUFFER, ODD_IMAGE, RAYS, RECORDING, SensorSpec("grid", (2, 5, 5)), VECTOR),
    "recording": (RECORDING, VECTOR),
    **{name: (SensorSpec("camera", (3, side + 1, side + 2), pixels=True), VECTOR) for name, side in LEAST_SIDE.items()},
    "goals": (RAYS, SensorSpec("goal", (3,), goal=True), SensorSpec("grid", (2, 5, 5), goal=True), VECTOR),
}
ACTIONS = {
    "continuous": ActionSpec(3),
    "discrete": ActionSpec(0, (4,)),
    "branches": ActionSpec(0, (3, 2, 4)),
    "hybrid": ActionSpec(2, (3, 2)),
}
SAMPLES = [  # algorithm, sensors, actions, format, settings
    ("ddpg", "vector", "continuous", 3, {}),
    ("ddpg", "recording", "hybrid", 3, {}),
    ("td3", "vectors", "branches", 3, {"activation": "swish"}),
    ("masac", "vector", "hybrid", 3, {}),
    ("poca", "vectors", "discrete", 3, {}),
    ("maddpg", "mix", "hybrid", 3, {"actors": "per_agent"}),
    ("matd3", "buffer", "continuous", 3, {}),
    ("dqn", "84-image", "discrete", 3, {}),
    ("dqn", "grid", "branches", 3, {}),
    ("sac", "vector", "hybrid", 3, {}),
    ("sac", "buffer", "discrete", 3, {}),
    ("sac", "vectors", "hybrid", 3, {"memory": {"size": 10}}),
    ("dqn", "vector", "branches", 3, {"memory": {"size": 10}, "bins": 11, "residual": True}),
    ("ppo", "vectors", "hybrid", 3, {"activation": "tanh", "layer_norm": False}),
    ("ppo", "odd-image", "continuous", 3, {}),
    ("mappo", "recording", "branches", 3, {}),
    ("ppo", "vector", "discrete", 3, {"memory": {"sequence_length": 4}}),
    ("mappo", "mix", "hybrid", 3, {"memory": {"size": 10, "sequence_length": 4}, "actors": "per_agent"}),
    *(("ppo", name, "hybrid", 3, {"visual_encoder": name}) for name in LEAST_SIDE),
    ("sac", "goals", "hybrid", 3, {}),
    ("sac", "vector", "branches", 3, {"smooth": True}),
    ("poca", "vector", "hybrid", 3, {"smooth": True, "actors": "per_agent"}),
    ("inverse-q", "vectors", "branches", 3, {}),
    ("cloning", "vector", "hybrid", 3, {}),
    ("ddpg", "vectors", "continuous", 2, {}),
    ("dqn", "recording", "branches", 2, {}),
    ("sac", "mix", "hybrid", 2, {}),
]
SAMPLING = [("sac", 3), ("ppo", 3), ("ppo", 2)]


def brain(sensors, actions, runtime="barracuda"):
    return BrainSpec("Sample?team=0", SENSORS[sensors], ACTIONS[actions], runtime)


def random_records(spec, count, seed=0):
    """Buffers end in padding, and masks leave at least one choice in each branch."""
    rng, observations = np.random.default_rng(seed), []
    for sensor in spec.sensors:
        shape = (count, *sensor.shape)
        values = rng.random(shape) if sensor.kind == "image" else rng.normal(0.5, 2, shape)
        if sensor.kind == "buffer":
            values[np.arange(shape[1]) >= rng.integers(shape[1] + 1, size=(count, 1))] = 0
        observations.append(values)
    allowed = rng.random((count, spec.actions.choices)) < 0.5
    for span in spec.actions.branch_slices:
        allowed[np.arange(count), rng.integers(span.start, span.stop, count)] = True
    return Records.of(spec, range(count), observations, allowed=allowed)


def build_trainer(algo, spec, **settings):
    """An untrained policy, shaken: a fresh one answers nearly zero, which a wrong export would match too."""
    torch.manual_seed(0)
    kind = ALGORITHMS[algo]
    team = Team((Role(spec.behavior, (spec,), 2 if kind.uses_teams else 1),), independent=not kind.uses_teams)
    small = {key: 16 for key in ("replay_size", "rollout_size") if key in kind.model_fields}
    plan = Plan(team, algo, "", resolve(kind(**small, **settings), SceneProfile(100, team.size)).settings, 1)
    trainer = TeamTrainer(plan, Resources(100, math.inf, demonstrated=16))
    trainer.seen[spec.behavior] = seen = random_records(spec, 8)
    (actor,) = trainer.algorithm.actors
    actor.encoder.normaliser.update(policy_inputs(spec, seen)["vector"])
    with torch.no_grad():
        for parameter in [*actor.body.parameters(), *actor.head.parameters()]:
            parameter.add_(0.1 * torch.randn_like(parameter))
    return trainer


class UserActor(nn.Module):
    """The sort of MLP that people bring from their own DDPG."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = nn.Linear(8, 16), nn.BatchNorm1d(16)
        self.rest = nn.Sequential(
            nn.Linear(16, 16, bias=False), nn.LayerNorm(16), nn.ELU(), nn.Dropout(), nn.Linear(16, 5)
        )
        self.register_buffer("reach", torch.linspace(1, 2, 5))
        for values in (self.norm.running_mean, self.norm.running_var, *self.rest[1].parameters()):
            nn.init.uniform_(values, 0.5, 1.5)

    def forward(self, state):
        hidden = nn.functional.leaky_relu(self.norm(self.first(state.clamp(-2, 2) / 2)), 0.2)
        return 0.5 - (2 * self.reach) * torch.sigmoid(self.rest(hidden))


class FusedActor(nn.Module):
    """An actor whose arithmetic Sentis 2.1 would fuse wrongly, if it were exported as it is written."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.last = nn.Linear(8, 6), nn.Linear(6, 2)
        self.norms = nn.Sequential(nn.LayerNorm(6), nn.BatchNorm1d(6))
        self.offset, self.centre = nn.Parameter(torch.randn(6)), nn.Parameter(torch.randn(6))
        for values in (self.norms[1].running_mean, *self.norms[0].parameters()):
            nn.init.uniform_(values, 0.5, 1.5)

    def forward(self, state):
        hidden = self.norms(self.first(state)).tanh()
        hidden = (self.centre - (self.offset + hidden)).tanh()
        gate = torch.sigmoid((self.offset + hidden) + 0.5 - self.centre)
        return self.last(gate * gate)


def write_distilled(folder):
    """A student with every kind of sensor and a memory, and then the same with a value and probabilities."""
    spec = brain("mix", "hybrid")
    teacher = Model(build_trainer("sac", spec, memory={"size": 10}).export()["Sample"][0])
    vectors = policy_inputs(spec, random_records(spec, 8))["vector"]
    student = Student(spec, teacher, vectors, width=8).export()
    (folder / "distilled.onnx").write_bytes(student)
    value = SmallNetwork(spec, np.hstack([vectors, np.zeros((8, Model(student).memory_size))]), width=8, outputs=1)
    (folder / "with-value.onnx").write_bytes(with_further_outputs(student, spec, value.to_onnx))


def write_samples(folder):
    """Buffers are in Barracuda's layout, as that is the importer at hand."""
    folder.mkdir(parents=True, exist_ok=True)
    for algo, sensors, actions, model_format, settings in SAMPLES:
        data = build_trainer(algo, brain(sensors, actions), **settings).export(model_format)["Sample"][-1]
        (folder / f"{algo}-{sensors}-{actions}-format{model_format}.onnx").write_bytes(data)
    for algo, model_format in SAMPLING:
        (data,) = build_trainer(algo, brain("vector", "hybrid")).export(model_format, sample=True)["Sample"]
        (folder / f"{algo}-sampled-format{model_format}.onnx").write_bytes(data)
    for_sentis = build_trainer("sac", brain("goals", "hybrid", "sentis"), memory={"size": 10})
    (folder / "for-sentis.onnx").write_bytes(for_sentis.export()["Sample"][0])
    for name, settings in {"plain": {}, "memory": {"memory": {"size": 10}}}.items():
        (data,) = build_trainer("sac", brain("vector", "hybrid"), **settings).export()["Sample"]
        (folder / f"slower-{name}.onnx").write_bytes(weakening.slower(weakening.gentler(data, 0.6), 2.5))
    (folder / "random.onnx").write_bytes(weakening.at_random(data))
    write_distilled(folder)
    sys.path.append(str(Path(__file__).resolve().parents[1] / "examples/plugin"))
    encoders = {"encoders": {"rays": "unity_rl_example.encoder:Gated", "camera": "unity_rl_example.encoder:Gated"}}
    trust([algo := "unity_rl_example.vdn:VDN", encoders])
    (folder / "plug-ins.onnx").write_bytes(
        build_trainer(algo, brain("mix", "branches"), **encoders).export()["Sample"][0]
    )
    unity_rl.export_actor(UserActor(), folder / "user-continuous.onnx", 8)
    unity_rl.export_actor(UserActor(), folder / "user-hybrid.onnx", [5, 3], branches=[3])
    unity_rl.export_actor(FusedActor(), folder / "user-fused.onnx", 8)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_samples(Path(sys.argv[1]))
