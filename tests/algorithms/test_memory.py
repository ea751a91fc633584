import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import unity_rl
from tests.toy_envs import BRANCHES, Cues, make, run_evaluation, train
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError, RunError
from unity_rl.experience.buffer import chain_positions
from unity_rl.networks.memory import Memory
from unity_rl.onnx_export.model import Model
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.saver import Saver
from unity_rl.steps import policy_inputs

BUILDER = runpy.run_path(str(Path(__file__).resolve().parents[2] / ".ci" / "export_samples.py"))
SMALL = {"size": 16, "sequence_length": 6}


@pytest.mark.parametrize("algo", ["ppo", "sac", "dqn"])
def test_the_exported_policy_remembers_the_sign(algo):
    with unity_rl.open_env("hallway", in_process=True, parameters={"length": 3}) as env:
        steps, own = (8000, {"n_step": 3, "lr": 3e-3, "update_every": 8}) if algo == "dqn" else (4000, {})
        agent = train(env, make(env, algo, steps, memory=SMALL, **own))
        assert run_evaluation(env, agent.policy(env), 64, 2000).stats["Hallway/Right"] > 0.95


@pytest.mark.parametrize(
    ("algo", "scene", "burn_in", "replay"),
    [
        ("sac", "hallway", 0, "shared"),
        ("sac", "hallway", 2, "per_agent"),
        ("ddpg", "hallway", 20, "shared"),
        ("masac", "herd", 2, "shared"),
        ("maddpg", "signal", 2, "shared"),
    ],
)
def test_replayed_sequences_repeat_what_each_agent_remembered(algo, scene, burn_in, replay):
    """With weights that never changed, and replay that has wrapped round. Herders die, and newcomers replace them."""
    still = {"warmup_steps": 10**6, "normalize": False, "replay_size": 600, "n_step": 2, "replay": replay}
    with unity_rl.open_env(scene, in_process=True, num_areas=2) as env:
        agent = make(env, algo, memory=SMALL | {"burn_in": burn_in}, **still, batch_size=600)
        algorithm = train(env, agent, 1500).trainers[0].algorithm
    batch = algorithm.sample()
    for timestep in (batch.now, batch.then):
        replayed = algorithm.encode(timestep)
        # A trajectory's last row shows the memory of the decision before it.
        is_first = timestep.history.sequences.is_first
        is_last = torch.cat([is_first[1:], torch.tensor([True])])[timestep.history.positions]
        for role, (actor, stored) in enumerate(zip(algorithm.actors, timestep.roles, strict=True)):
            features = actor.encoder(stored)
            after = actor.memory.step(features.flatten(0, 1), stored["memory"].flatten(0, 1))
            wanted = actor.memory.join(features, after.unflatten(0, features.shape[:2])[..., : actor.memory.width])
            compared = (algorithm.by_role(timestep.present)[role] > 0) & ~is_last
            assert compared.sum() > 10
            assert_close(replayed[role][compared], wanted[compared], atol=1e-4, rtol=0)


def test_chains_are_traced_to_their_first_items():
    first, depth = chain_positions(np.array([4, -1, 0, -1, 5, 1, -1]))
    assert (first.tolist(), depth.tolist()) == ([2, 2, 2, 3, 2, 2, 6], [1, 4, 0, 0, 2, 3, 0])


def test_gradients_flow_back_along_a_sequence_and_no_further():
    torch.manual_seed(0)
    memory, features = Memory(3, 8, 4), torch.randn(6, 3, requires_grad=True)
    outputs = memory.unroll(features, torch.tensor([1, 0, 1, 0, 0, 1]).bool(), torch.randn(3, 8))
    (gradient,) = torch.autograd.grad(outputs[4].sum(), features)
    assert gradient.any(1).tolist() == [False, False, True, True, True, False]


@pytest.mark.parametrize(("algo", "scene"), [("ppo", "hallway"), ("mappo", "herd"), ("mappo", "signal")])
def test_training_sequences_repeat_what_each_agent_remembered(algo, scene, monkeypatch):
    """Herders die and are replaced within a team's trajectory, and `signal` has two policies."""
    with unity_rl.open_env(scene, in_process=True, num_areas=4 if algo == "ppo" else 1) as env:
        agent = make(env, algo, rollout_size=4000, normalize=False, memory=SMALL)
        algorithm = train(env, agent, 400).trainers[0].algorithm
    rows, following = algorithm.experience.buffer.take_transitions()
    position = np.searchsorted(rows, following).clip(max=len(rows) - 1)
    (shuffled,) = algorithm.minibatches(np.where(rows[position] == following, position, -1), len(rows))
    timestep = algorithm.experience.batcher.timestep(rows[shuffled])
    lengths, unroll = [], Memory.unroll

    def measured(self, features, begins, states):
        lengths.extend(np.diff([*np.flatnonzero(begins), len(begins)]))
        return unroll(self, features, begins, states)

    monkeypatch.setattr(Memory, "unroll", measured)
    for features, role in zip(algorithm.encode(timestep), timestep.roles, strict=True):
        assert_close(features[..., -8:], torch.layer_norm(role["next_memory"][..., :8], [8]), atol=1e-3, rtol=0)
    assert max(lengths) == 6 and np.mean(lengths) > 4


def test_an_episode_starts_blank_and_its_last_row_has_the_latest_state():
    env = Cues({"A": (BRANCHES, 1)}, delayed=True)
    buffer = train(env, make(env, "ppo", memory=SMALL), 100).trainers[0].buffer
    rows, following = buffer.take_transitions()
    before, after = buffer.columns["0.memory"], buffer.columns["0.next_memory"]
    assert np.array_equal(before[following], after[rows]) and after[rows].all()
    assert not before[np.setdiff1d(rows, following)].any()


@pytest.mark.parametrize(
    ("algo", "sensors", "settings"),
    [("ppo", "vectors", {}), ("mappo", "mix", {"actors": "per_agent"}), ("maddpg", "vector", {})],
)
def test_the_export_follows_torch_through_an_episode(algo, sensors, settings):
    spec = BUILDER["brain"](sensors, "hybrid")
    trainer = BUILDER["build_trainer"](algo, spec, memory=SMALL, **settings)
    (actor,), model = trainer.algorithm.actors, Model(trainer.export()["Sample"][-1])
    assert (model.memory_size, model.inputs["recurrent_in"]) == (16, (1, 16))
    ours = theirs = np.zeros((5, 16), np.float32)
    for step in range(8):
        records = BUILDER["random_records"](spec, 5, seed=step)
        exported, theirs = model.act(spec, records.observations, records.allowed, theirs)
        with torch.no_grad():
            outputs, allowed, state = actor.recall(policy_inputs(spec, records), [actor.copies - 1] * 5, ours)
        continuous, discrete = actor.head.greedy(outputs, allowed)
        np.testing.assert_allclose(theirs, ours := state.numpy(), atol=1e-5)
        np.testing.assert_allclose(exported.continuous, continuous, atol=1e-4)
        np.testing.assert_array_equal(exported.discrete, discrete)


def test_an_export_that_forgets_is_not_written(monkeypatch):
    trainer = BUILDER["build_trainer"]("ppo", BUILDER["brain"]("vector", "discrete"), memory=SMALL)
    with pytest.raises(BadInputError, match=r"memory.*format 2"):
        trainer.export(2)
    to_onnx = Memory.to_onnx
    monkeypatch.setattr(Memory, "to_onnx", lambda self, graph, x, state: to_onnx(self, graph, x, graph.scale(state, 0)))
    with pytest.raises(RunError, match="exported memory"):
        trainer.export()


def test_memory_is_refused_where_it_cannot_work():
    with pytest.raises(BadInputError, match=r"agent.memory does not apply to inverse-q"):
        load_config(None, {"agent.algo": "inverse-q", "agent.memory.size": "64"})
    with pytest.raises(BadInputError, match=r"memory.size.*multiple of 2"):
        load_config(None, {"agent.memory.size": "63"})
    with pytest.raises(BadInputError, match="sequence_length is larger than batch_size"):
        load_config(None, {"agent.algo": "ppo", "agent.batch_size": 16, "agent.memory": {}})


def test_a_default_rollout_holds_a_whole_sequence_of_each_agent():
    agent = make(Cues({"A": (BRANCHES, 1)}, arenas=40), None, more={"agent.algo": "ppo", "agent.memory": {}})
    settings = agent.trainers[0].algorithm.settings
    assert (settings.rollout_size, settings.batch_size) == (40 * 32, 160)


def test_critics_from_another_run_bring_the_memory_that_they_read(tmp_path):
    with unity_rl.open_env("hallway", in_process=True) as env:
        source = train(env, make(env, "ppo", memory=SMALL), 300)
        source.checkpoint(Saver(RunFolder(tmp_path), None))
        RunFolder(tmp_path).describe({}, [], {})
        started = make(env, "ppo", memory=SMALL, init_critics=str(tmp_path))
    assert_close(*(agent.trainers[0].algorithm.actors[0].memory.state_dict() for agent in (source, started)))
