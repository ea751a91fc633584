"""Names, reward parts, events, poses, the critic's values and style dials, from the wire or an info to plain arrays."""

import dataclasses
import json
import struct

import numpy as np
import pytest

import unity_rl
from tests.fake_player import BRAIN, first, floats, idle, later, playing, record, sensor, text
from tests.reporting_env import Courier
from unity_rl.adapters.styles import StyleSetter
from unity_rl.errors import BadInputError, RunError
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import NamedColumns, Records

SPEC = BrainSpec("Toy", (SensorSpec("Vector", (1,)),), ActionSpec(1))


def records(parts, poses=None):
    plain = Records.of(SPEC, range(len(parts)), [np.zeros(len(parts))])
    return dataclasses.replace(plain, reward_parts=NamedColumns.of(parts), poses=poses)


def test_records_with_other_names_or_none_join_and_are_taken_apart():
    posed = records([{"a": 1}, {"b": 2}], np.ones((2, 6), np.float32))
    joined = Records.join([posed, records([{}]), Records.empty(SPEC), records([{"c": 4, "a": 3}])])
    assert {name: joined.reward_part(name).tolist() for name in "abcd"} == {
        "a": [1, 0, 0, 3],
        "b": [0, 2, 0, 0],
        "c": [0, 0, 0, 4],
        "d": [0, 0, 0, 0],
    }
    taken = joined.take(np.array([3, 0]))
    assert taken.reward_part("a").tolist() == [3, 1] and not taken.events
    np.testing.assert_array_equal(taken.poses[:, 0], [np.nan, 1])
    assert Records.join([taken.take(slice(0)), records([{}])]).reward_part("a").tolist() == [0]


def reported(columns=(), names=""):
    """The package's sensor. `columns` maps a kind and a name, such as "r goal", to a value."""
    columns = dict(columns)
    listed = "".join(key.replace(" ", "\0", 1) + "\0" for key in columns)
    return {1: [1], 2: 1, 3: text(listed) + text(names) + floats(list(columns.values())), 8: "zzzz_UnityRLReport"}


def test_the_trainer_announces_itself_and_a_report_is_no_sensor():
    names = "\0".join(["o", "Vector", "1", "speed", "a", "", "0", "gas", ""])
    opening = first(record(1, sensor([5, 6]), reported({"c depth": 3}, names)))
    ending = record(1, sensor([7, 8]), reported({"c depth": 4, "r goal": 2, "e crash": 1}), reward=2.0, done=True)
    with playing(opening, later(ending, record(1, sensor([0, 0]), reported({"r goal": 0})))) as (env, player):
        terminals, decisions = env.step(idle(env, env.reset())).brains[BRAIN]
    announcement = text("unity_rl_report_format") + struct.pack("<if", 0, 1)
    assert announcement in player.first_reset.payloads("534c891e-810f-11ea-a9d0-822485860400")
    vector, critic = env.brains[BRAIN].sensors
    assert (vector.value_names, env.brains[BRAIN].actions.names) == (("", "speed"), ("gas",))
    assert (critic.group, critic.value_names, critic.trainer_only) == ("critic", ("depth",), True)
    assert [values.tolist() for values in terminals.observations] == [[[7, 8]], [[4]]]
    assert [part.reward_part("goal")[0] for part in (terminals, decisions)] == [2, 0]
    assert [part.event("crash")[0] for part in (terminals, decisions)] == [1, 0]
    assert terminals.poses is None


@pytest.mark.parametrize("data", [b"", b"\xff" * 12, text("r\0") + text(""), text("r\0a\0") + text("") + b"12"])
def test_a_damaged_report_is_named(data):
    with (
        playing(first(record(1, sensor([1]), reported() | {3: data}))) as (env, _),
        pytest.raises(RunError, match=r"A report of Walker\?team=0 cannot be read"),
    ):
        env.reset()


def test_an_agent_without_the_link_among_others_is_refused():
    with (
        playing(first(record(1, sensor([1]), reported()), record(2))) as (env, _),
        pytest.raises(BadInputError, match="Give each of them a Trainer Link"),
    ):
        env.reset()


def test_a_dropped_agent_takes_only_its_own_rows_away(caplog):
    agents = [record(n, sensor([n]), reported({"r goal": np.nan if n == 2 else n})) for n in (1, 2, 3)]
    with playing(first(*agents), settings={"bad_numbers": "drop"}) as (env, _):
        assert env.reset().brains[BRAIN].decisions.reward_part("goal").tolist() == [1, 3]
    assert "reward parts, index 0 (goal) is nan" in caplog.text


def play(env, steps):
    """The first step and so many more, with idle actions."""
    played = [env.reset()]
    for _ in range(steps):
        played.append(env.step(idle(env, played[-1])))
    return played


def test_infos_give_the_same_through_a_pool():
    with unity_rl.open_env(Courier, num_envs=2, frame_stack=2) as env:
        steps = [step.brains["Courier"] for step in play(env, 4)]
    (spec,) = env.brains.values()
    assert spec.sensors[0].value_names == ("target (1 earlier)", "clock (1 earlier)", "", "target", "clock", "")
    assert (spec.actions.names, spec.styles, spec.privileged_size) == (("steer", "horn"), ["haste"], 2)
    ended, begun = steps[-1]
    assert ended.reward_part("bonus").tolist() == [2, 2] and steps[1].decisions.reward_part("bonus").tolist() == [0, 0]
    np.testing.assert_allclose(ended.reward_parts.values.sum(1) + 0.125, ended.rewards, atol=1e-6)
    assert (ended.event("delivery").tolist(), ended.event("cost").tolist()) == ([1, 1], [0.25, 0.25])
    assert ended.poses[0].tolist() == [4, 0, 7, 0, 0, 1] and begun.poses[0, 0] == 0
    assert [values[0].tolist() for values in ended.observations[1:]] == [[0.5], [4, 9]]  # the dial keeps its value
    assert not begun.reward_parts and not begun.events


def test_names_survive_json():
    with unity_rl.open_env(Courier) as env:
        env.reset()
    (spec,) = env.brains.values()
    stored = BrainSpec.from_dict(json.loads(json.dumps(dataclasses.asdict(spec))))
    assert dataclasses.astuple(stored)[:3] == dataclasses.astuple(spec)[:3]


@pytest.mark.parametrize(
    ("extra", "step", "message"),
    [
        ({"reward_part": {}}, 1, "has no field 'reward_part'. Did you mean 'reward_parts'"),
        ({"events": ["crash"]}, 1, "Give a dict from names to numbers"),
        ({"reward_parts": {"aim": "high"}}, 1, "Give a dict from names to numbers"),
        ({"position": 3}, 1, "two or three numbers"),
        ({"critic": {"afterthought": 1}}, 2, "has 'afterthought', which the first info"),
        ({"styles": {"mood": 1}}, 2, "has 'mood', which the first info"),
        ({"observation_names": ["one"]}, 0, r"1 name\(s\) for the 3 value"),
        ({"observation_names": {"observatoin": []}}, 0, "Did you mean 'observation'"),
        ({"action_names": ["one"]}, 0, "which need 2"),
        ({"action_names": "ab"}, 0, "Give a list of strings"),
    ],
)
def test_a_wrong_info_is_refused(extra, step, message):
    with unity_rl.open_env(Courier(extra=extra, extra_from=step)) as env, pytest.raises(BadInputError, match=message):
        play(env, 3)


def test_a_bad_number_is_named():
    with (
        unity_rl.open_env(Courier(extra={"critic": {"secret": [1, np.inf]}}, extra_from=2)) as env,
        pytest.raises(RunError, match=r"sensor CriticOnly, index 1 \(secret\[1\]\) is inf"),
    ):
        play(env, 3)


def test_a_trainer_sets_each_dial_for_one_agent_and_episode():
    values = iter([0.125, 0.25, 0.75, None, 1.0, 0.0])
    setter = StyleSetter(lambda spec, agent: {} if (value := next(values)) is None else {"haste": value})
    with unity_rl.open_env(Courier, num_envs=2) as env:
        steps = [*play(env, 5), env.reset()]
    (brain,) = env.brains
    shown = [setter.applied_to(step, env.brains).brains[brain] for step in steps]
    dials = [part.decisions.observations[1].ravel().tolist() for part in shown]
    assert dials == [[0.125, 0.25]] * 4 + [[0.75, 0.5]] * 2 + [[1, 0]]
    assert shown[4].terminals.observations[1].ravel().tolist() == [0.125, 0.25]
    assert steps[0].brains[brain].decisions.observations[1].ravel().tolist() == [0.5, 0.5]
    with pytest.raises(BadInputError, match=r"no style dial 'hast'. Did you mean 'haste'"):
        StyleSetter(lambda spec, agent: {"hast": 1}).applied_to(steps[0], env.brains)
