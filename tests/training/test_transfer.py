"""Starting from earlier policies, in scenes that may have changed."""

import logging
import os
from dataclasses import replace

import numpy as np
import pytest
import torch

import unity_rl
from tests.toy_envs import HYBRID, Cues, make, play, train
from unity_rl.onnx_export.model import Model
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.saver import Saver
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Records, policy_inputs
from unity_rl.training.transfer.matching import NEW, Matching
from unity_rl.training.transfer.mlagents_checkpoint import MLAgentsCheckpoint

QUICK = {"env.in_process": True, "gif.final": False, "eval.max_steps": 24, "run.threads": 1}


def brain(actions=HYBRID, **sensors):
    return BrainSpec(
        "Cue", tuple(SensorSpec(name, s if isinstance(s, tuple) else (s,)) for name, s in sensors.items()), actions
    )


class Standing(Cues):
    """Any brain, with random observations."""

    def __init__(self, *specs):
        super().__init__({spec.name: (spec.actions, 1) for spec in specs})
        self._specs = {spec.name: spec for spec in specs}
        self.brains = dict(self._specs)

    def earnings(self, name):
        return self._cues[name]

    def _records(self, name, **given):
        spec, ids = self.brains[name], self._ids[name]
        return Records.of(spec, ids, [self._rng.random((len(ids), *own.shape)) for own in spec.sensors], **given)


def saved(agent, path):
    folder = RunFolder(path)
    folder.mark_as_new()
    agent.checkpoint(Saver(folder, None))
    return str(path)


def shaken(agent):
    with torch.no_grad():
        for parameter in agent.trainers[0].algorithm.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))
    return agent


@pytest.fixture(scope="module")
def skilled(tmp_path_factory):
    env, folder = Cues({"Cue": (HYBRID, 2)}), tmp_path_factory.mktemp("skilled")
    agent = train(env, make(env, "ppo"))
    assert play(env, agent) > 0.8
    unity_rl.export(agent, folder / "models")
    unity_rl.export(agent, folder / "sampled", sample=True)
    return saved(agent, folder / "run"), folder / "models" / "Cue.onnx"


def test_sensors_match_by_name_and_stacked_values_by_their_place_in_a_frame():
    old = brain(Gone=2, StackingSensor_size2_VectorSensor_size2=4)
    matching = Matching(old, brain(ActionSpec(2, (4, 2)), StackingSensor_size3_VectorSensor_size3=9, Rays=1))
    assert matching.vector.tolist() == [NEW] * 3 + [2, 3, NEW, 4, 5, NEW] + [NEW]
    assert matching.choices.tolist() == [0, 1, 2, NEW, NEW, NEW]
    gone, stacked = matching.as_before([np.arange(1.0, 10)[None], np.ones((1, 1))])
    assert (gone.tolist(), stacked.tolist()) == ([[0, 0]], [[4, 5, 7, 8]])
    assert str(matching).endswith("Dropped: the sensor Gone (2 values).")
    assert "the sensor Rays (1 value), 1 continuous action, 1 choice of branch 0, 2 choices of branch 1." in str(
        matching
    )


@pytest.mark.parametrize(
    ("algo", "settings"),
    [("sac", {}), ("td3", {}), ("ppo", {"memory": {"size": 8}}), ("sac", {"bins": 11, "memory": {"size": 8}})],
)
def test_copied_weights_act_as_before_whatever_the_new_inputs_show(algo, settings, tmp_path, caplog):
    old = brain(VectorSensor_size3=3, Buffer=(4, 2), Grid=(2, 5, 5))
    new = brain(ActionSpec(2, (4, 2)), Added=(1, 5, 5), Buffer=(4, 2), Grid=(2, 5, 5), Rays=2, VectorSensor_size5=5)
    old, new = (
        replace(spec, sensors=(*spec.sensors[:-1], replace(spec.sensors[-1], goal=algo == "td3")))
        for spec in (replace(old, sensors=old.sensors[::-1]), new)
    )
    first = shaken(train(env := Standing(old), make(env, algo, 100, **settings)))
    with caplog.at_level(logging.INFO):
        place = saved(first, tmp_path)
        second = make(env := Standing(new), None, more={"run.initialize_from": place})
    assert f"the critic is that of {place}" in caplog.text and "with its weights" in caplog.text
    now = replace(env.reset().brains["Cue"].decisions, allowed=np.ones((8, 6), bool))
    _, buffer, grid, _, vector = now.observations
    before = Records.of(old, now.ids, [grid, buffer, vector[:, :3]])
    was, kept = (
        agent.trainers[0].algorithm.actors[0].greedy(policy_inputs(spec, seen))
        for agent, spec, seen in ((first, old, before), (second, new, now))
    )
    np.testing.assert_allclose(kept.continuous, np.pad(was.continuous, [(0, 0), (0, 1)]), atol=1e-5)
    assert kept.discrete.tolist() == np.pad(was.discrete, [(0, 0), (0, 1)]).tolist()
    train(env, second, 40).export()


def test_the_critic_learns_before_the_actor_moves(skilled):
    env = Cues({"Cue": (HYBRID, 2)})
    agent = make(env, "ppo", init_actors=skilled[0], handover_steps=512)
    algorithm = agent.trainers[0].algorithm

    def weights():
        return [torch.nn.utils.parameters_to_vector(own.parameters()) for own in (algorithm.policies, algorithm.critic)]

    start = weights()
    train(env, agent, 1000)
    assert list(map(torch.equal, start, weights())) == [True, False]
    train(env, agent, 3200)
    assert not torch.equal(start[0], weights()[0]) and agent.trainers[0].handover is None


def test_updates_overlap_with_play_only_once_the_handover_is_over(skilled):
    env = Cues({"Cue": (HYBRID, 2)})
    agent = make(env, "ppo", init_actors=skilled[0], handover_steps=100, capture=False)
    (trainer,), step, handing_over_amid_rounds = agent.trainers, env.reset(), set()
    while agent.steps < 2500:
        agent.observe(step, actions := agent.act(step))
        agent.update(overlapping=True)
        if trainer.algorithm.is_amid_updates:
            handing_over_amid_rounds.add(trainer.handover is not None)
        step = env.step(actions)
    assert handing_over_amid_rounds == {False}


@pytest.mark.parametrize(
    ("source", "algo", "settings"),
    [(0, "sac", {}), (1, "ddpg", {}), (1, "ppo", {"memory": {"size": 8}}), (1, "masac", {})],
)
def test_another_network_learns_the_skill_without_any_reward(skilled, source, algo, settings):
    class Unpaid(Cues):
        def earnings(self, name):
            return 0 * super().earnings(name)

    env = Unpaid({"Cue": (HYBRID, 2)}, sensors=[SensorSpec("added", (2,))], grouped=algo == "masac")
    agent = make(env, algo, init_actors=str(skilled[source]), handover_steps=100, **settings)
    assert play(env, train(env, agent, 620 if algo == "ppo" else 360)) > 0.7


def test_a_new_behaviour_starts_afresh_and_a_renamed_one_does_not(skilled, caplog):
    caplog.set_level(logging.INFO)
    start = {"run.initialize_from": skilled[0]}
    both = make(Cues({"Cue": (HYBRID, 1), "Archer": (HYBRID, 1)}), None, more=start)
    assert {own.team.roles[0].name: bool(own.handover) for own in both.trainers} == {"Archer": False, "Cue": True}
    assert "Archer is new, so it starts afresh" in caplog.text
    assert make(Cues({"Renamed": (HYBRID, 1)}), None, more=start).trainers[0].handover
    with pytest.raises(unity_rl.BadInputError, match="holds Cue, and the scene has A, B"):
        make(Cues({"A": (ActionSpec(2), 1), "B": (ActionSpec(2), 1)}), None, more=start)


def test_a_policy_with_nothing_in_common_is_refused(skilled):
    with pytest.raises(unity_rl.BadInputError, match="no sensor in common"):
        make(Standing(brain(Other=7)), None, more={"run.initialize_from": skilled[0]})


def mlagents_weights():
    torch.manual_seed(0)
    body, head = "network_body._body_endoder.seq_layers.0", "action_model._continuous_distribution"
    sizes = {f"{body}.weight": (5, 8), f"{body}.bias": (5,), f"{head}.mu.weight": (2, 5), f"{head}.mu.bias": (2,)}
    return {name: torch.randn(size) for name, size in sizes.items()}


def test_a_checkpoint_of_mlagents_learn_plays_and_starts_a_run_that_resumes(tmp_path, caplog):
    weights, file = mlagents_weights(), tmp_path / "earlier" / "Ball" / "checkpoint.pt"
    file.parent.mkdir(parents=True)
    torch.save({"Policy": weights}, file)
    seen, (first, bias, last, offset) = torch.randn(3, 8), weights.values()
    wanted = (torch.nn.functional.silu(seen @ first.T + bias) @ last.T + offset).clamp(-3, 3) / 3
    played, _ = MLAgentsCheckpoint(file).act(brain(ActionSpec(2), v=8), [seen.numpy()], np.zeros((3, 0), bool))
    np.testing.assert_allclose(played.continuous, wanted, atol=1e-6)
    named = {"results_dir": tmp_path, "run_id": "next"}
    unity_rl.train(steps=48, **named, settings=QUICK | {"run.initialize_from": "earlier"})
    assert f"Ball starts from {file}, which plays first" in caplog.text
    file.unlink()
    assert unity_rl.train(steps=96, **named, resume=True).steps == 96
    assert "goes on without the policy that it started from" in caplog.text


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save({"Policy": mlagents_weights(), "more": Trap()}, tmp_path / "Ball.pt")
    with pytest.raises(unity_rl.BadInputError, match="could run code"):
        unity_rl.train(steps=12, results_dir=tmp_path, settings=QUICK | {"run.initialize_from": tmp_path / "Ball.pt"})
    assert not (tmp_path / "sprung").exists()


def test_a_noiseless_model_gives_the_middle_of_its_samples(skilled):
    file = skilled[1].parents[1] / "sampled" / "Cue.onnx"
    spec, seen = brain(cue=3), ([np.ones((50, 3), np.float32)], np.ones((50, 3), bool))
    noisy, steady = (Model(file, noiseless=own).act(spec, *seen, sample=True)[0].continuous for own in (False, True))
    assert noisy.std() > 0.01
    np.testing.assert_allclose(steady, Model(file).act(spec, *seen, sample=False)[0].continuous, atol=1e-6)


@pytest.mark.parametrize("kind", ["hyper", "none"])
def test_a_goal_sensor_is_seen_over_the_wire_and_conditions_the_policy(kind):
    with unity_rl.open_env("errands") as env:
        agent = make(env, "ppo", goal_conditioning=kind)
        assert [sensor.goal for sensor in env.brains["Errands?team=0"].sensors] == [True, False]
    assert (agent.trainers[0].algorithm.actors[0].encoder.conditioning is not None) == (kind == "hyper")


def test_nameless_sensors_match_the_nearest_in_size():
    old = BrainSpec("Cue", (SensorSpec("", (8,)),), HYBRID)
    assert Matching(old, brain(RayPerceptionSensor=35, VectorSensor_size9=9)).sensors == {1: 0}
