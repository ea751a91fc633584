"""Our code against Unity's own: its Python client, its decoder, and records that Unity wrote."""

import sys

import numpy as np
import pytest

from tests import fake_player as fake
from unity_rl.adapters.opening import open_players
from unity_rl.adapters.unity.modern import describe_brain
from unity_rl.adapters.unity.records import decode_records
from unity_rl.scenes.ball import Ball
from unity_rl.scenes.player.launcher import write_launcher
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import ActionSpec
from unity_rl.steps import Actions

# isort: split
# These import only after unity_rl has installed its protobuf hook.
from mlagents_envs.base_env import ActionTuple
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.rpc_utils import behavior_spec_from_proto, steps_from_proto
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel


def assert_agree(ours, stock):
    assert ours.ids.tolist() == list(stock.agent_id)
    np.testing.assert_array_equal(ours.rewards, stock.reward)
    for mine, theirs in zip(ours.observations, stock.obs, strict=True):
        np.testing.assert_allclose(mine, theirs.transpose(0, 3, 1, 2) if mine.ndim == 4 else theirs, atol=1e-6)


@pytest.mark.skipif(sys.platform == "win32", reason="the stock client launches only .exe files")
@pytest.mark.parametrize(("scene", "parameters"), [("ball", {"gravity": 20}), ("grid", {})])
def test_the_stock_client_drives_the_stand_in_and_sees_what_we_see(tmp_path, loopback_only, scene, parameters):
    # mlagents-envs 0.28 reads images channels last, as package 2.3 sends them.
    path = str(write_launcher(scene, tmp_path / "Player", ["--package-version", "2.3.0", "--arenas", "3"]))
    channel, rng = EnvironmentParametersChannel(), np.random.default_rng(0)
    for name, value in parameters.items():
        channel.set_float_parameter(name, value)
    endings = masks = 0
    with open_players(EnvSettings(path=path, parameters=parameters), 3) as env:
        stock = UnityEnvironment(path, base_port=fake.free_port(), seed=3, side_channels=[channel])
        try:
            stock.reset()
            step = env.reset()
            (name,) = stock.behavior_specs
            for _ in range(80):
                (terminals, decisions), (stock_decisions, stock_terminals) = step.brains[name], stock.get_steps(name)
                assert_agree(terminals, stock_terminals)
                assert_agree(decisions, stock_decisions)
                assert terminals.truncated.tolist() == stock_terminals.interrupted.tolist()
                if stock_decisions.action_mask:
                    np.testing.assert_array_equal(~decisions.allowed, np.hstack(stock_decisions.action_mask))
                endings, masks = endings + len(terminals), masks + (~decisions.allowed).sum()
                actions = Actions.random(env.brains[name].actions, decisions.allowed, rng)
                stock.set_actions(name, ActionTuple(actions.continuous, actions.discrete))
                stock.step()
                step = env.step({name: actions})
        finally:
            stock.close()
    assert endings
    assert bool(masks) == (scene == "grid")


def read_demo(name):
    """The behaviour, the metadata by field number, and the pairs of record and action."""
    data = fake.sample(name).read_bytes()

    def message(at):
        size, at = fake.read_varint(data, at)
        return data[at : at + size], at + size

    metadata = fake.unpack(message(0)[0])
    behavior, at = message(33)
    pairs = []
    for _ in range(metadata[3][0]):
        pair, at = message(at)
        pairs.append(AgentInfoActionPairProto.FromString(pair))
    return BrainParametersProto.FromString(behavior), metadata, pairs


def decoded(behavior, records):
    spec = describe_brain(behavior, records[0], (), EnvSettings())
    return spec, decode_records(records, spec)


@pytest.mark.parametrize(
    ("name", "shapes", "actions"),
    [
        ("Expert3DBall.demo", [(8,)], ActionSpec(2)),
        ("test3DBall.demo", [(8,)], ActionSpec(2)),
        ("ExpertPyramid.demo", [(56,), (56,), (56,), (4,)], ActionSpec(0, (5,))),
        ("testhybridvis.demo", [(3, 84, 84), (1,)], ActionSpec(3, (2,))),
    ],
)
def test_records_that_unity_wrote(name, shapes, actions):
    behavior, metadata, pairs = read_demo(name)
    records = [pair.agent_info for pair in pairs]
    spec, ours = decoded(behavior, records)
    assert ([sensor.shape for sensor in spec.sensors], spec.actions) == (shapes, actions)
    assert ours.rewards.sum() / metadata[4][0] == pytest.approx(metadata[5][0], rel=1e-3)
    for observation in (observation for record in records for observation in record.observations):
        if len(observation.shape) == 3:
            observation.shape[:] = [84, 84, 3]  # the only layout that the stock decoder of this version reads
    stock, _ = steps_from_proto(records, behavior_spec_from_proto(behavior, records[0]))
    assert_agree(ours.take(np.array([not record.done for record in records])), stock)


@pytest.mark.parametrize(("name", "lag"), [("Expert3DBall.demo", 0), ("test3DBall.demo", 1)])
def test_ball_predicts_unitys_recorded_transitions(name, lag):
    behavior, _, pairs = read_demo(name)
    (seen,) = decoded(behavior, [pair.agent_info for pair in pairs])[1].observations
    rows = np.array(
        [t for t in range(len(pairs) - 1) if not (pairs[t].agent_info.done or pairs[t + 1].agent_info.done)]
    )
    pushes = np.array([list(pairs[t + lag].action_info.vector_actions_deprecated) for t in rows])
    before, after = seen[rows].astype(float), seen[rows + 1]
    # A record lacks the cube's turn about the vertical and the ball's spin: take no turn, and a rolling ball.
    scene = Ball(len(rows), np.random.default_rng(0))
    scene.rotation = np.stack([before[:, 1], 0 * rows, before[:, 0], np.sqrt(1 - (before[:, :2] ** 2).sum(1))], axis=1)
    scene.position, scene.velocity = before[:, 2:5].copy(), before[:, 5:].copy()
    scene.spin = np.cross([0, 1, 0], scene.velocity) / scene.radius[:, None]
    for _ in range(scene.decision_period):
        scene.advance([Actions(pushes[:, None], np.zeros((len(rows), 1, 0), int))])
    predicted = scene.observe()[0][0][:, 0]
    for part, columns in {"tilt": [0, 1], "position": [2, 3, 4], "velocity": [5, 6, 7]}.items():
        error, change = (np.abs(guess - after)[:, columns].mean() for guess in (predicted, before))
        print(f"{name}, {len(rows)} transitions, {part}: mean error {error:.4f}, mean change {change:.4f}")
        assert error < 0.1 * change
