import dataclasses
import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import unity_rl
from unity_rl.algorithms import ALGORITHMS
from unity_rl.networks.graph import ExportGraph
from unity_rl.onnx_export.checker import PORTABLE_OPERATORS
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.runs.model_files import write_models
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step, policy_inputs

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = ROOT.parent / "shared" / "unity-samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="Unity's sample models (../shared) are absent")
BUILDER = runpy.run_path(str(ROOT / ".ci" / "export_samples.py"))
brain, build_trainer, random_records = (BUILDER[name] for name in ("brain", "build_trainer", "random_records"))
IN_PROCESS = {"env.in_process": True}


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def runner(data):
    """Plain ONNX Runtime, so that a fault in our own player cannot hide one in the writer."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    onnxruntime.set_seed(0)
    session = onnxruntime.InferenceSession(data, options, ["CPUExecutionProvider"])
    return lambda feed: dict(zip([out.name for out in session.get_outputs()], session.run(None, feed), strict=True))


def as_unity_feeds(spec, records):
    feed = {"action_masks": records.allowed.astype(np.float32)} if spec.actions.branches else {}
    for index, values in enumerate(records.observations):
        if values.ndim == 3 and spec.runtime == "barracuda":  # written flat into channels-last storage
            values = values.reshape(len(values), values.shape[2], values.shape[1]).transpose(0, 2, 1)
        feed[f"obs_{index}"] = values
    return feed


def greedy(trainer, spec, records, slot=0):
    return trainer.algorithm.actors[0].greedy(policy_inputs(spec, records), [slot] * len(records))


def are_allowed(spec, records, choices):
    starts = [span.start for span in spec.actions.branch_slices]
    return np.take_along_axis(records.allowed, choices + starts, 1).all()


def declared_inputs(data):
    inputs = onnx.load_from_string(data).graph.input
    return {value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim[1:]] for value in inputs}


@pytest.mark.parametrize(
    ("sensors", "runtime"), [*((name, "sentis") for name in BUILDER["SENSORS"]), ("mix", "barracuda")]
)
@pytest.mark.parametrize(
    ("algo", "actions"),
    [
        (algo, name)
        for algo in ALGORITHMS
        for name, actions in BUILDER["ACTIONS"].items()
        if not (algo in ("dqn", "inverse-q") and actions.continuous)
        and algo not in ("masac", "poca")  # their actors are those of sac and mappo
    ],
)
def test_export_agrees_with_torch_and_obeys_masks(algo, actions, sensors, runtime):
    spec = brain(sensors, actions, runtime)
    trainer = build_trainer(algo, spec)
    (data,) = trainer.export()["Sample"]
    run = runner(data)
    for count in (1, 3, 17):
        records = random_records(spec, count, seed=count)
        got, wanted = run(as_unity_feeds(spec, records)), greedy(trainer, spec, records)
        if spec.actions.continuous:
            np.testing.assert_allclose(got["deterministic_continuous_actions"], wanted.continuous, atol=1e-4)
            assert got["continuous_actions"].shape == wanted.continuous.shape
            assert np.abs(got["continuous_actions"]).max() <= 1 + 1e-6
        if spec.actions.branches:
            np.testing.assert_array_equal(got["deterministic_discrete_actions"], wanted.discrete, strict=True)
            assert got["discrete_actions"].shape == wanted.discrete.shape
            assert are_allowed(spec, records, got["discrete_actions"])
            assert are_allowed(spec, records, got["deterministic_discrete_actions"])
    if spec.actions.continuous:
        assert wanted.continuous.std(0).max() > 0.01, "the policy hardly reacts, so agreeing proves little"


def test_every_sample_for_unitys_importer_follows_the_portable_recipe(tmp_path):
    assert {sample[0] for sample in BUILDER["SAMPLES"]} == set(ALGORITHMS)
    assert {sample[1] for sample in BUILDER["SAMPLES"]} == set(BUILDER["SENSORS"])
    assert {sample[2] for sample in BUILDER["SAMPLES"]} == set(BUILDER["ACTIONS"])
    BUILDER["write_samples"](tmp_path)
    paths = sorted(tmp_path.iterdir())
    assert len(paths) == len(BUILDER["SAMPLES"]) + len(BUILDER["SAMPLING"]) + 10
    for path in paths:
        model = onnx.load(path)
        assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (4, [("", 9)])
        assert {node.op_type for node in model.graph.node} <= PORTABLE_OPERATORS
        assert unity_rl.check(path).problems == [], path.name


@pytest.mark.parametrize("name", ["Ball", "Tennis"])
def test_the_example_models_are_ready_for_unity(name):
    assert unity_rl.check(ROOT / "models" / "examples" / f"{name}.onnx").problems == []


def test_constants_describe_the_actions():
    spec = brain("vector", "hybrid")
    got = runner(build_trainer("ddpg", spec).export()["Sample"][0])(as_unity_feeds(spec, random_records(spec, 2)))
    assert {name: value.tolist() for name, value in got.items() if not name.endswith("actions")} == {
        "version_number": [3],
        "memory_size": [0],
        "continuous_action_output_shape": [2],
        "discrete_action_output_shape": [[3, 2]],
    }


@pytest.mark.parametrize(("algo", "sample"), [("sac", True), ("ppo", True), ("mappo", True), ("sac", False)])
def test_sampled_outputs_have_the_policys_distribution(algo, sample):
    spec, count = brain("vector", "hybrid"), 4000
    trainer = build_trainer(algo, spec)
    with torch.no_grad():  # means far outside [-1, 1] would be clipped, noise and all
        list(trainer.algorithm.actors[0].body.parameters())[-2].mul_(0.3)
    records = random_records(spec, 1).take(np.zeros(count, int))
    records.allowed[:] = [True, False, True, True, True]
    (data,) = trainer.export(sample=sample)["Sample"]
    onnxruntime.set_seed(0)
    got = (runner(data) if sample else Model(data).run)(as_unity_feeds(spec, records))  # our player adds the samples
    suffix = "actions" if sample else "samples"
    (actor,) = trainer.algorithm.actors
    with torch.no_grad():
        raw, allowed = actor.decide(policy_inputs(spec, records))
        chances = actor.head.log_probabilities(raw, allowed)[0].exp()
        if algo == "sac":
            wanted = actor.head.sample(raw)[0].numpy()
        else:
            wanted = torch.normal(actor.head.mean(raw), actor.head.log_deviation.exp()).clamp(-1, 1).numpy()
    assert wanted.std(0).min() > 0.05
    for ours, theirs in zip(got[f"continuous_{suffix}"].T, wanted.T, strict=True):
        points = np.linspace(-0.99, 0.99, 100)[:, None]
        np.testing.assert_allclose((ours < points).mean(1), (theirs < points).mean(1), atol=0.05)
    shares = actor.head.one_hot(torch.from_numpy(got[f"discrete_{suffix}"])).mean(0)
    np.testing.assert_allclose(shares, chances, atol=0.03)
    assert shares[1] == 0


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_a_model_plays_the_same_whether_or_not_the_box_is_ticked(algo):
    spec = brain("vector", "branches" if algo in ("dqn", "inverse-q") else "hybrid")
    got = runner(build_trainer(algo, spec).export()["Sample"][0])(as_unity_feeds(spec, random_records(spec, 50)))
    for name in got.keys() & {"continuous_actions", "discrete_actions"}:
        np.testing.assert_array_equal(got[name], got[f"deterministic_{name}"])


@pytest.mark.parametrize("sample", [False, True])
def test_a_run_is_scored_in_the_form_that_it_hands_over(tmp_path, sample):
    wild = {"agent.initial_deviation": 30, "run.sample": sample, "gif.final": False, "eval.episodes": 24}
    run = unity_rl.train(env="ball", algo="ppo", steps=600, results_dir=tmp_path, settings=IN_PROCESS | wild)
    feed = {"obs_0": np.zeros((50, 8), np.float32)}
    (other,) = unity_rl.export(run, sample=not sample)
    assert other.parent.name == ("deterministic" if sample else "sampled")
    for path, samples in ((run.models[0], sample), (other, not sample)):
        spread = np.ptp(runner(path.read_bytes())(feed)["continuous_actions"], axis=0).max()
        assert spread > 0.1 if samples else spread < 1e-5  # ONNX Runtime 1.18 rounds equal rows differently
    ((score,), (again,)) = run.scores.values(), unity_rl.evaluate(run, episodes=96).brains.values()
    (opposite,) = unity_rl.evaluate(run, episodes=96, sample=not sample).brains.values()
    assert run.samples == sample
    assert abs(score.length - again.length) < abs(score.length - opposite.length)
    with pytest.raises(unity_rl.BadInputError, match="scores are of that form"):
        unity_rl.train(run_id=run.path.name, results_dir=tmp_path, resume=True, settings={"run.sample": not sample})


def test_sampling_is_refused_where_there_is_no_distribution(tmp_path):
    with pytest.raises(unity_rl.BadInputError, match="ddpg learns one best action"):
        unity_rl.train(env="ball", algo="ddpg", results_dir=tmp_path, settings=IN_PROCESS | {"run.sample": True})


@needs_samples
def test_scoring_a_foreign_model_says_that_unity_needs_the_box_ticked(caplog):
    unity_rl.evaluate(SAMPLES / "3DBall.onnx", env="ball", max_steps=100, settings=IN_PROCESS)
    assert "Deterministic Inference ticked" in caplog.text


def test_parity_is_judged_in_full_precision_whatever_training_uses():
    trainer = build_trainer("ddpg", brain("84-image", "continuous"))
    exact = trainer.export()
    with torch.autocast("cpu", torch.bfloat16):  # as coarse as a GPU's TF32, or coarser
        assert trainer.export() == exact


def test_a_recording_camera_is_declared_and_ignored():
    spec = brain("recording", "continuous")
    (data,) = build_trainer("ddpg", spec).export()["Sample"]
    assert declared_inputs(data) == {"obs_0": [3, 12, 16], "obs_1": [5]}
    run, feed = runner(data), as_unity_feeds(spec, random_records(spec, 4))
    darkened = run(feed | {"obs_0": 0 * feed["obs_0"]})
    np.testing.assert_array_equal(run(feed)["continuous_actions"], darkened["continuous_actions"])


def test_a_model_still_plays_after_a_recording_camera_is_added():
    plain, recorded = brain("vector", "continuous"), brain("recording", "continuous")
    trainer, records = build_trainer("ddpg", plain), random_records(recorded, 3)
    model = Model(trainer.export()["Sample"][0])
    actions, _ = model.act(recorded, records.observations, records.allowed)
    np.testing.assert_allclose(actions.continuous, greedy(trainer, recorded, records).continuous, atol=1e-4)
    assert "recording camera" in model.disagreements(recorded)[0]


def test_an_export_that_differs_from_torch_is_refused(monkeypatch):
    trainer = build_trainer("ddpg", brain("vector", "continuous"))
    monkeypatch.setattr(ExportGraph, "layer_norm", lambda self, x, width: x)
    with pytest.raises(unity_rl.RunError, match="differs from the torch policy"):
        trainer.export()


@pytest.mark.parametrize("actions", BUILDER["ACTIONS"])
def test_format_2_joins_vectors_and_gives_log_probabilities(actions):
    spec = brain("mix", actions, "sentis")
    trainer, records = build_trainer("sac", spec), random_records(spec, 9)
    buffer, camera, rays, recording, grid, vector = records.observations
    feed = {"obs_0": buffer, "vector_observation": np.hstack([rays, vector])}
    feed |= {f"visual_observation_{index}": image for index, image in enumerate([camera, recording, grid])}
    if spec.actions.branches:
        feed["action_masks"] = records.allowed.astype(np.float32)
    got, wanted = runner(trainer.export(2)["Sample"][0])(feed), greedy(trainer, spec, records)
    assert got["version_number"] == [2]
    if spec.actions.continuous:
        np.testing.assert_allclose(got["continuous_actions"], wanted.continuous, atol=1e-4)
    for branch, span in enumerate(spec.actions.branch_slices):
        certain = np.eye(span.stop - span.start)[wanted.discrete[:, branch]]
        np.testing.assert_allclose(np.exp(got["discrete_actions"][:, span]), certain, atol=1e-6)
    if actions == "hybrid":  # the oldest names cannot mix the two kinds
        assert "action" not in got
    else:
        np.testing.assert_array_equal(got["action"], got.get("continuous_actions", got.get("discrete_actions")))
        assert got["is_continuous_control"] == [actions == "continuous"]
        assert got["action_output_shape"] == [got["action"].shape[1]]


@pytest.mark.parametrize("algo", ["maddpg", "matd3", "mappo"])
def test_each_slot_gets_its_own_file(algo, tmp_path):
    spec = brain("vector", "continuous")
    trainer, records = build_trainer(algo, spec, actors="per_agent"), random_records(spec, 5)
    paths = write_models(tmp_path, trainer.export())
    assert [path.name for path in paths] == ["Sample-0.onnx", "Sample-1.onnx"]
    got = [runner(p.read_bytes())(as_unity_feeds(spec, records))["deterministic_continuous_actions"] for p in paths]
    for slot in range(2):
        np.testing.assert_allclose(got[slot], greedy(trainer, spec, records, slot).continuous, atol=1e-4)
    assert np.abs(got[0] - got[1]).max() > 0.1


def deciding(spec, records, ended=None):
    return Step({spec.name: BrainStep(Records.empty(spec) if ended is None else ended, records)})


def test_a_brain_that_appears_late_is_played_by_its_per_slot_models():
    spec, brains = brain("vector", "continuous"), {}
    trainer, records = build_trainer("maddpg", spec, actors="per_agent"), random_records(spec, 2)
    policy = Policy(brains, {"Sample": [Model(data) for data in trainer.export()["Sample"]]})
    assert policy.act(Step({})) == {}
    brains[spec.name] = spec
    got = policy.act(deciding(spec, records))[spec.name].continuous
    for slot in range(2):
        np.testing.assert_allclose(got[slot], greedy(trainer, spec, records, slot).continuous[slot], atol=1e-4)


def test_export_actor_matches_a_users_mlp(tmp_path):
    actor = BUILDER["UserActor"]()
    path = unity_rl.export_actor(actor, tmp_path / "new" / "Mine.onnx", [5, 3], branches=[3])
    assert actor.training, "the user's own module must be left as it was"
    states = np.random.default_rng(1).normal(0, 2, (20, 8)).astype(np.float32)
    masks = np.tile(np.float32([1, 0, 1]), (20, 1))
    got = runner(path.read_bytes())({"obs_0": states[:, :5], "obs_1": states[:, 5:], "action_masks": masks})
    wanted = actor.eval()(torch.from_numpy(states)).detach().numpy()
    np.testing.assert_allclose(got["continuous_actions"], wanted[:, :2], atol=1e-4)
    np.testing.assert_array_equal(got["discrete_actions"][:, 0], 2 * (wanted[:, 4] > wanted[:, 2]))


def test_export_actor_avoids_the_forms_that_sentis_fuses_wrongly(tmp_path):
    actor = BUILDER["FusedActor"]()
    path = unity_rl.export_actor(actor, tmp_path / "Mine.onnx", 8)
    graph = onnx.load(path).graph
    constants = {weight.name for weight in graph.initializer}
    gates = {node.output[0] for node in graph.node if node.op_type == "Sigmoid"}
    assert not [node for node in graph.node if node.op_type == "Sub" and constants.intersection(node.input)]
    assert not [node for node in graph.node if node.op_type == "Mul" and gates.issuperset(node.input)]
    assert unity_rl.check(path).problems == []
    states = np.random.default_rng(1).normal(0, 2, (20, 8)).astype(np.float32)
    wanted = actor.eval()(torch.from_numpy(states)).detach().numpy()
    np.testing.assert_allclose(runner(path.read_bytes())({"obs_0": states})["continuous_actions"], wanted, atol=1e-5)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, state):
        return self.function(state)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.softmax(-1),
        lambda x: nn.functional.softmax(x, dim=1),
        lambda x: torch.cat([x, x.tanh()], dim=-1),
        lambda x: torch.concat((x, x), 1).clamp(max=0.5),
    ],
)
def test_export_actor_takes_softmax_and_cat_along_rows(function, tmp_path):
    path, states = unity_rl.export_actor(Applying(function), tmp_path / "Mine.onnx", 8), torch.randn(3, 8)
    got = runner(path.read_bytes())({"obs_0": states.numpy()})["continuous_actions"]
    np.testing.assert_allclose(got, function(states), atol=1e-6)


@pytest.mark.parametrize(
    ("actor", "arguments", "message"),
    [
        (nn.Softmax(dim=0), {}, "uses Softmax"),
        (Applying(lambda x: x.softmax(0)), {}, "uses softmax"),
        (Applying(lambda x: torch.cat([x, x])), {}, "uses cat"),
        (Applying(lambda x: x.clamp(min=x.tanh())), {}, "uses clamp"),
        (nn.Sequential(nn.Linear(8, 2), nn.GELU()), {}, "uses GELU"),
        (nn.Linear(7, 2), {}, r"\(batch, 8\)"),
        (nn.Linear(8, 2), {"branches": [3]}, "too few"),
        (nn.Linear(8, 2), {"format": 4}, "no model format 4"),
        (nn.Linear(8, 2), {"observations": []}, "at least one"),
    ],
)
def test_export_actor_refuses_with_the_reason(actor, arguments, message, tmp_path):
    with pytest.raises(unity_rl.BadInputError, match=message):
        unity_rl.export_actor(actor, tmp_path / "Mine.onnx", 8, **arguments)
    assert not list(tmp_path.iterdir())


def rename(graph, old, new):
    for value in [*graph.input, *graph.output]:
        value.name = new if value.name == old else value.name
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [new if name == old else name for name in names]


def set_constant(graph, output, value):
    held = next(node.input[0] for node in graph.node if node.output[0] == output)
    next(w for w in graph.initializer if w.name == held).CopyFrom(numpy_helper.from_array(np.float32(value), held))


def first(graph, operator):
    return next(node for node in graph.node if node.op_type == operator)


def ignore_masks(graph):
    graph.initializer.append(numpy_helper.from_array(np.ones((1, 5), np.float32), "ones"))
    for node in graph.node:
        node.input[:] = ["ones" if name == "action_masks" else name for name in node.input]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda g: rename(g, "memory_size", "other"), "lacks the constant output memory_size"),
        (lambda g: rename(g, "discrete_action_output_shape", "other"), "lacks the constant output discrete_action"),
        (lambda g: rename(g, "obs_0", "state"), "cannot feed the input 'state'"),
        (lambda g: set_constant(g, "version_number", [4]), "version_number is 4"),
        (lambda g: set_constant(g, "memory_size", [8]), "recurrent_in"),
        (lambda g: set_constant(g, "continuous_action_output_shape", [3]), "must be [16, 3]"),
        (lambda g: set_constant(g, "discrete_action_output_shape", [[3, 3]]), "must be 6 wide"),
        (lambda g: setattr(g.input[0].type.tensor_type.shape.dim[0], "dim_value", 1), "fixed batch size"),
        (lambda g: first(g, "Gemm").input.pop(), "a bias as direct constants"),
        (lambda g: setattr(first(g, "Gemm").attribute[0], "f", 2.0), "sets alpha"),
        (lambda g: setattr(first(g, "Relu"), "op_type", "Softsign"), "lacks the operator Softsign"),
        (lambda g: setattr(first(g, "Relu"), "op_type", "Log"), "NaN"),
        (ignore_masks, "ignores action_masks"),
    ],
)
def test_check_names_what_is_broken(damage, message, tmp_path):
    model = onnx.load_from_string(build_trainer("ddpg", brain("vector", "hybrid")).export()["Sample"][0])
    damage(model.graph)
    onnx.save(model, tmp_path / "broken.onnx")
    report = unity_rl.check(tmp_path / "broken.onnx")
    assert not report.ok
    assert message in " ".join(report.problems)


def test_check_lists_all_that_a_foreign_model_lacks(tmp_path):
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 8])] for name in ("input", "output"))
    graph = helper.make_graph([helper.make_node("Tanh", ["input"], ["output"])], "foreign", *ends)
    path = tmp_path / "foreign.onnx"
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)]), path)
    report = unity_rl.check(path)
    for lack in ("version_number", "memory_size", "continuous_actions", "'input'", "fixed batch"):
        assert lack in " ".join(report.problems)
    assert "opset is 18" in report.notes[0]
    with pytest.raises(unity_rl.BadInputError, match="not an ML-Agents model"):
        unity_rl.evaluate(path, settings=IN_PROCESS)


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_check_refuses_what_is_no_model(content, tmp_path):
    if content is not None:
        (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(unity_rl.BadInputError, match="Cannot read" if content is None else "not an ONNX model"):
        unity_rl.check(tmp_path / "model.onnx")


def test_check_compares_with_a_build(tmp_path):
    build = unity_rl.player("ball", tmp_path / "Ball")
    assert unity_rl.check(unity_rl.export_actor(nn.Linear(8, 2), tmp_path / "good.onnx", 8), env=build).ok
    bad = unity_rl.export_actor(nn.Linear(9, 3), tmp_path / "bad.onnx", [7, 2])
    sizes, surplus, actions = unity_rl.check(bad, env="ball", settings=IN_PROCESS).problems
    assert "obs_0 is [7]" in sizes
    assert "no sensor for its input obs_1" in surplus
    assert "3 continuous" in actions


def test_check_sees_the_other_runtimes_buffer_layout(tmp_path):
    (spec,) = unity_rl.inspect("forage", exchanges=0, settings=IN_PROCESS).brains.values()
    problems = {}
    for runtime in ("sentis", "barracuda"):
        (path,) = write_models(tmp_path, build_trainer("sac", dataclasses.replace(spec, runtime=runtime)).export())
        problems[runtime] = unity_rl.check(path, env="forage", settings=IN_PROCESS).problems
        assert f"({runtime.capitalize()}) lays them out" in " ".join(unity_rl.check(path).notes)
    assert problems["sentis"] == []
    assert "another layout" in problems["barracuda"][0]


UNITYS = {  # sensors and actions
    "3DBall": ([(8,)], ActionSpec(2)),
    "PushBlock": ([(105,), (105,)], ActionSpec(0, (7,))),
    "Sorter": ([(20, 23), (10,), (8,)], ActionSpec(0, (3, 3, 3))),
    "GridWorldColab": ([(3, 64, 84)], ActionSpec(0, (5,))),
    "Hallway": ([(105,), (3,)], ActionSpec(0, (5,))),
    "hybrid0vis8vec_2c_2_3d_v2_0": ([(8,)], ActionSpec(2, (2, 3))),
    "GridFoodCollector": ([(5, 40, 40)], ActionSpec(3, (2,))),
}


def unitys(name, sample=False):
    shapes, actions = UNITYS[name]
    spec = BrainSpec(name, tuple(SensorSpec("sensor", shape) for shape in shapes), actions)
    return spec, Policy({name: spec}, {name: [Model(SAMPLES / f"{name}.onnx")]}, sample=sample)


@needs_samples
@pytest.mark.parametrize("name", UNITYS)
def test_unitys_models_pass_the_check_and_play(name):
    problems = unity_rl.check(SAMPLES / f"{name}.onnx").problems
    assert problems == []
    spec, policy = unitys(name)
    for count in (1, 6):
        records = random_records(spec, count)
        actions = policy.act(deciding(spec, records))[name]
        assert actions.continuous.shape == (count, spec.actions.continuous)
        assert actions.continuous.all()
        assert not spec.actions.branches or are_allowed(spec, records, actions.discrete)


@needs_samples
def test_memory_follows_each_agent_and_ends_with_its_episode(monkeypatch):
    spec, policy = unitys("Hallway")
    (model,), given, returned = policy.models["Hallway"], [], []
    run = model.run

    def watched(feed, outputs):
        results = run(feed, outputs)
        given.append(feed["recurrent_in"])
        returned.append(results["recurrent_out"])
        return results

    monkeypatch.setattr(model, "run", watched)
    records = random_records(spec, 3)
    policy.act(deciding(spec, records))
    policy.act(deciding(spec, records.take(np.array([2, 1, 0])), ended=records.take(slice(1, 2))))
    policy.act(dataclasses.replace(deciding(spec, records), restarted=(0,)))
    assert returned[0].any(axis=2).all()
    np.testing.assert_array_equal(given[1][[0, 2]], returned[0][[2, 0]])
    assert not any(memory.any() for memory in (given[0], given[1][1], given[2]))


@needs_samples
def test_format_2_choices_are_sampled_only_when_asked():
    name, seen = "GridFoodCollector", {}
    for sample in (False, True):
        spec, policy = unitys(name, sample)
        blank = Records.of(spec, range(100), [np.zeros((100, 5, 40, 40))])
        seen[sample] = len(np.unique(policy.act(deciding(spec, blank))[name].discrete))
    assert seen == {False: 1, True: 2}
