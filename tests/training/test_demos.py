import dataclasses
import logging
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unity_rl
from unity_rl.adapters.unity.demos import encode_record, read_demos, write_demo
from unity_rl.errors import BadInputError
from unity_rl.evaluation.demos import record_episodes
from unity_rl.onnx_export.model import Model
from unity_rl.scenes import SCENES
from unity_rl.scenes.player.academy import Academy
from unity_rl.scenes.player.modern_wire import actions_from_floats
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Actions, Records

SAMPLES = Path(__file__).resolve().parents[3] / "shared" / "unity-samples"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="Unity's sample recordings are not beside the checkout")
BRIEF = {"env.in_process": True, "gif.final": False, "eval.max_steps": 200}


def expert_demo(scene, path, episodes=6):
    academy = Academy(SCENES[scene](3, np.random.default_rng(0)))
    spec = next(iter(academy.brains.values()))
    return record_episodes(academy, academy.reset(), lambda _: academy.expert_actions(), spec, path, episodes)


@needs_samples
@pytest.mark.parametrize(
    ("name", "steps", "mean"),
    [
        ("Expert3DBall", 549, 54.80),
        ("test3DBall", 2144, 9.70),
        ("ExpertPyramid", 1751, 1.626),
        ("testhybridvis", 25, 4),
    ],
)
def test_unitys_recordings_load_with_their_stated_figures(name, steps, mean):
    (summary,) = unity_rl.inspect_demos(SAMPLES / f"{name}.demo")
    assert summary.steps == steps
    assert summary.stated_mean_return == pytest.approx(mean, abs=0.006)


@needs_samples
@pytest.mark.parametrize("name", ["Expert3DBall", "test3DBall"])
def test_each_action_is_paired_with_the_tilt_that_it_caused(name):
    (file,) = read_demos(SAMPLES / f"{name}.demo")
    change = np.concatenate([np.diff(e.records().observations[0][:, :2], axis=0)[:-1] for e in file.episodes])
    actions = np.concatenate([e.actions.continuous[:-1] for e in file.episodes])
    assert min(np.corrcoef(change[:, axis], actions[:, axis])[0, 1] for axis in range(2)) > 0.99


@pytest.mark.parametrize("scene", ["grid", "forage"])
def test_written_files_come_back_whole(scene, tmp_path):
    returns = expert_demo(scene, tmp_path / "a rather long näme.demo")
    (file,) = read_demos(tmp_path)
    assert file.spec == SCENES[scene].casts[0].spec
    assert [episode.total for episode in file.episodes] == pytest.approx(returns, abs=1e-4)
    assert file.metadata.number_episodes == 7
    assert file.metadata.mean_reward == pytest.approx(file.mean_return, abs=1e-4)


def test_written_actions_are_one_record_late_for_the_stock_schema(tmp_path):
    from google.protobuf.internal.decoder import _DecodeVarint32
    from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto

    expert_demo("grid-vector", tmp_path / "a.demo", 1)
    data = (tmp_path / "a.demo").read_bytes()
    pairs, offset = [], sum(_DecodeVarint32(data, 33))
    while offset < len(data):
        size, start = _DecodeVarint32(data, offset)
        pairs.append(AgentInfoActionPairProto.FromString(data[start : (offset := start + size)]))
    places = np.array([pair.agent_info.observations[0].float_data.data[:2] for pair in pairs])
    assigned_step = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])[
        [p.action_info.discrete_actions[0] for p in pairs]
    ]
    assert 2 * np.diff(places, axis=0) == pytest.approx(assigned_step[1:])
    assert [pair.agent_info.done for pair in pairs] == [False] * (len(pairs) - 1) + [True]


@pytest.fixture(scope="module")
def valid(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demos")
    for scene in ("grid", "grid-vector"):
        expert_demo(scene, folder / f"{scene}.demo", 2)
    return folder


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["grid", "grid-vector"]), st.lists(st.tuples(st.integers(0, 2000), st.integers(0, 255)), max_size=3)
)
def test_a_mutated_file_loads_or_is_refused_by_name(valid, scene, edits):
    data = bytearray((valid / f"{scene}.demo").read_bytes())
    for place, value in edits:
        data[place % len(data)] = value
    (valid / "mutated.bin").write_bytes(data)
    try:
        assert unity_rl.inspect_demos(valid / "mutated.bin")[0].steps > 0
    except BadInputError as error:
        assert "mutated.bin" in str(error)


def test_every_truncation_names_the_file_and_the_place(valid, tmp_path, caplog):
    data, read = (valid / "grid-vector.demo").read_bytes(), []
    for size in range(len(data)):
        (tmp_path / "cut.demo").write_bytes(data[:size])
        try:
            read.append(len(read_demos(tmp_path / "cut.demo")[0].rewards))
        except BadInputError as error:
            assert re.search(r"cut\.demo.* at byte \d+", str(error))
    assert read == list(range(1, len(read_demos(valid / "grid-vector.demo")[0].rewards)))  # between two records
    assert caplog.text.count("is cut short") == len(read)


@pytest.mark.parametrize("header", [b"\x07\x08\x01\x12\x03Odd", b""], ids=["name only", "blank"])
@pytest.mark.parametrize(("cut", "tail", "lost"), [(0, b"", 0), (5, b"", 1), (0, b"\x85", 0), (0, bytes(99), 0)])
def test_a_recording_that_was_never_closed_is_read(header, cut, tail, lost, valid, tmp_path, caplog):
    data = (valid / "grid-vector.demo").read_bytes()
    (tmp_path / "open.demo").write_bytes(header.ljust(33, b"\0") + data[33 : len(data) - cut] + tail)
    (whole,), (file,) = read_demos(valid / "grid-vector.demo"), read_demos(tmp_path)
    assert file.rewards.tolist() == whole.rewards[: len(whole.rewards) - lost].tolist()
    assert file.episodes[0].actions.discrete.tolist() == whole.episodes[0].actions.discrete.tolist()
    assert caplog.text.count("open.demo was never closed") == 1


def one_episode(path, spec, observations, actions):
    """Action t answers observation t."""
    taken = actions_from_floats([[0] * len(actions[0]), *actions], spec.actions)
    records = [
        encode_record(spec, Records.of(spec, [0], [seen]), time == len(actions), taken.take(slice(time, time + 1)))
        for time, seen in enumerate(observations)
    ]
    write_demo(path, spec, [records], 0.0)
    return path


def test_an_action_that_the_agent_cannot_take_is_no_label(tmp_path, caplog):
    spec = BrainSpec("Odd", (SensorSpec("time", (1,)),), ActionSpec(1, (2, 1)))
    actions = [[0, 2, 0], [0, 1, 0], [0, 1, 0], [0, 0, 1], [np.nan, 0, 0], [0, -1, 0], [0, 1, 0]]
    (file,) = read_demos(one_episode(tmp_path / "odd.demo", spec, range(8), actions))
    assert re.search(r"odd\.demo: 4 action.* in record 1\..*heuristic", caplog.text)
    assert [len(episode) for episode in file.episodes] == [7]
    parts = [(e.records().observations[0].ravel().tolist(), e.finished) for e in file.labelled]
    assert parts == [([1, 2, 3], False), ([6, 7], True)]
    assert all((episode.actions.discrete == [1, 0]).all() for episode in file.labelled)


def test_only_algorithms_that_read_actions_skip_unusable_ones(tmp_path, caplog):
    caplog.set_level(logging.INFO, "unity_rl")
    spec = SCENES["grid-vector"].casts[0].spec
    demos = str(one_episode(tmp_path / "odd.demo", spec, np.zeros((8, 6)), [[1], [9], [2], [3], [5], [1], [1]]))
    imitating = {"algo": "ppo", "gail": {"demos": demos}, "cloning": {"demos": demos}}
    unity_rl.train({"agent": imitating}, env="grid-vector", steps=20, settings=BRIEF, results_dir=tmp_path)
    assert "gail learns from 7 demonstrated" in caplog.text
    assert "cloning learns from 5 demonstrated" in caplog.text
    assert caplog.text.count("heuristic") == 1
    unity_rl.train(demos=demos, steps=2, results_dir=tmp_path)
    assert sum(map(int, re.search(r"from (\d+) decisions; (\d+) are held out", caplog.text).groups())) == 5


@pytest.mark.parametrize("sensor", [SensorSpec("Vector", (0,)), SensorSpec("RecordingCamera", (3, 2, 2), True)])
def test_training_on_a_recording_without_observations_is_refused(sensor, tmp_path):
    spec = BrainSpec("Blind", (sensor,), ActionSpec(0, (2,)))
    demos = one_episode(tmp_path / "blind.demo", spec, np.zeros((5, *sensor.shape)), [[1]] * 4)
    with pytest.raises(BadInputError, match="holds no observations"):
        unity_rl.train(demos=demos, results_dir=tmp_path)


@pytest.mark.parametrize("order", ["hwc", "chw"])
def test_uncompressed_images_are_ordered_as_the_scenes(order, tmp_path, caplog):
    spec = BrainSpec("Map", (SensorSpec("Layers", (2, 3, 4)),), ActionSpec(0, (2,)), float_image_order=order)
    images = np.arange(48).reshape(2, 2, 3, 4)
    (file,) = read_demos(one_episode(tmp_path / "map.demo", spec, images, [[1]]))
    file.take_float_order(None)
    assert caplog.text.count("hwc order, which is a guess") == 1
    assert (file.decode(0, 2).observations[0] == images).all() == (order == "hwc")
    file.take_float_order(spec)
    assert (file.decode(0, 2).observations[0] == images).all()
    (told,) = read_demos(file.path, EnvSettings(float_image_order=order))
    assert (told.decode(0, 2).observations[0] == images).all()


def test_a_recording_with_continuous_actions_is_cloned_with_no_player(tmp_path):
    expert_demo("forage", tmp_path / "hybrid.demo", 8)
    run = unity_rl.train(demos=tmp_path / "hybrid.demo", steps=300, results_dir=tmp_path)
    assert run.held_out["action_error"] < 0.8 * run.held_out["median_action_error"]
    assert run.held_out["agreement"] > run.held_out["commonest_action_agreement"] - 0.01
    assert unity_rl.check(run.models[0]).problems == []
    with pytest.raises(BadInputError, match="`constraints` is for inverse-q"):
        unity_rl.train(demos=tmp_path / "hybrid.demo", constraints=lambda _: None, results_dir=tmp_path)


def test_demonstrations_that_do_not_fit_are_refused_with_the_difference(valid, tmp_path):
    with pytest.raises(BadInputError, match=r"vector 6.*image 3x20x20"):
        read_demos(valid)
    with pytest.raises(BadInputError, match=r"vector 6.*image 3x20x20"):
        unity_rl.train(demos=valid / "grid-vector.demo", env="grid", results_dir=tmp_path, settings=BRIEF)
    expert_demo("forage", tmp_path / "hybrid.demo", 2)
    with pytest.raises(BadInputError, match=r"discrete choices.*2 continuous"):
        unity_rl.train(algo="inverse-q", demos=tmp_path / "hybrid.demo", results_dir=tmp_path)
    with pytest.raises(BadInputError, match="--demos"):
        unity_rl.train(algo="inverse-q", results_dir=tmp_path)


def test_a_run_on_demonstrations_evaluates_in_a_scene_records_and_resumes(valid, tmp_path):
    place = {"run_id": "a", "results_dir": tmp_path}
    run = unity_rl.train(demos=valid / "grid.demo", env="grid", steps=5, settings=BRIEF, **place)
    assert run.scores.keys() == {"Grid?team=0"}
    assert {"agreement", "kl", "cloning_agreement", "cloning_kl", "commonest_action_agreement"} == run.held_out.keys()
    assert unity_rl.train(resume=True, steps=8, **place).steps == 8
    recording = unity_rl.record(run, demo=tmp_path / "own.demo", episodes=3)
    assert unity_rl.inspect_demos(recording.path)[0].mean_return == pytest.approx(np.mean(recording.returns), abs=1e-4)


# Four states in a ring, and three actions that move 0, 1 or 2 on. Each state's rewards average zero.
STATES, GAMMA = np.eye(4, dtype=np.float32), 0.8
LEADS_TO = (np.arange(4)[:, None] + np.arange(3)) % 4
REWARD = np.array([[-0.6, 0.3, 0.3], [1.0, -0.5, -0.5], [0.0, 0.4, -0.4], [-0.3, -0.3, 0.6]])


def solve(permitted=True):
    q = np.zeros((4, 3))
    for _ in range(100):
        q = REWARD + GAMMA * np.where(permitted, q, -np.inf).max(1)[LEADS_TO]
    return q


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)


def ring_demo(path, branches):
    """Episodes of one decision, cut by a time limit, in the expert's exact proportions."""
    spec = BrainSpec("Ring", (SensorSpec("state", (4,)),), ActionSpec(0, branches))
    episodes = []
    for (state, action), count in np.ndenumerate(np.rint(300 * softmax(solve())).astype(int)):
        first, last = (Records.of(spec, [0], [STATES[[s]]]) for s in (state, LEADS_TO[state, action]))
        taken = Actions(np.zeros((1, 0)), np.array([[action, state % 2][: len(branches)]]))
        ending = encode_record(spec, dataclasses.replace(last, truncated=np.array([True])), True, taken)
        episodes += [[encode_record(spec, first, False, Actions.zeros(spec.actions, 1)), ending]] * count
    write_demo(path, spec, episodes, 0.0)
    return spec


@pytest.mark.parametrize(("double", "branches"), [(True, (3,)), (False, (3, 2))])
def test_inverse_q_recovers_a_softmax_expert_and_plans_around_a_constraint(double, branches, tmp_path):
    spec = ring_demo(tmp_path / "ring.demo", branches)
    permitted = np.ones((4, sum(branches)), bool)
    permitted[1, 0] = not double  # staying in state 1 is what makes going there worth while
    chosen = {"gamma": GAMMA, "layers": [32], "double": double, "held_out": 0.01, "lr": 0.01, "tau": 0.2}
    run = unity_rl.train(
        {"agent": chosen},
        demos=tmp_path / "ring.demo",
        constraints=lambda observations: permitted[observations[0].argmax(1)],
        steps=600,
        results_dir=tmp_path,
    )
    learnt = unity_rl.load_reward(run, final=True)
    assert learnt.cloning([STATES])[:, :3] == pytest.approx(softmax(solve()), abs=0.05)
    assert learnt([STATES])[:, :3] == pytest.approx(REWARD, abs=0.2)
    assert learnt([STATES], np.zeros((4, len(branches)))) == pytest.approx(learnt([STATES])[:, ::3].sum(1))

    model = Model(run.path / "final" / "Ring.onnx")
    samples, _ = model.act(spec, [STATES.repeat(4000, 0)], permitted.repeat(4000, 0), sample=True)
    shares = np.eye(3)[samples.discrete[:, 0]].reshape(4, -1, 3).mean(1)
    planned = softmax(np.where(permitted[:, :3], solve(permitted[:, :3]), -np.inf))
    assert shares == pytest.approx(planned, abs=0.08)
    if double:
        assert np.abs(planned - softmax(solve()))[[0, 2, 3]].max() > 0.2  # masking alone would not have passed
    else:
        assert model.act(spec, [STATES], permitted)[0].discrete[:, 1].tolist() == [0, 1, 0, 1]
