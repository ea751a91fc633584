"""The modern protocol, against a scripted client."""

import socket
import struct
import time
import uuid

import grpc
import numpy as np
import psutil
import pytest

from tests import fake_player as fake
from tests.fake_player import BRAIN, act, brain, first, greeting, idle, later, playing, record, report, sensor
from unity_rl.adapters.opening import open_players
from unity_rl.errors import BadInputError, PlayerError, RunError
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import ActionSpec
from unity_rl.steps import Actions

ENGINE = "e951342c-4f7e-11ea-b238-784f4387d1f7"
PARAMETERS = "534c891e-810f-11ea-a9d0-822485860400"
STATS = "a1d8f7b7-cec8-50f9-b78b-d3e165a78520"


def test_handshake_gives_seed_areas_and_a_version_that_every_package_accepts():
    with playing(first(record(0)), settings={"num_areas": 3}) as (env, player):
        assert list(env.reset().restarted) == [0]
        assert env.description == "ML-Agents 3.0.0, communicator 1.5.0"
    welcome = fake.unpack(player.welcome, 3, 2)
    assert (welcome[1], welcome[2], welcome[5]) == ([7], [b"1.5.0"], [3])
    assert tuple(map(int, welcome[3][0].split(b"."))) <= (0, 25, 999)
    assert fake.unpack(welcome[4][0]).keys() >= {1, 2, 3, 4, 6, 7}
    assert player.first_reset.command == 1
    assert player.reply().status == 400


@pytest.mark.parametrize("minor", range(6))
def test_each_communicator_gets_its_actions(minor):
    old = minor < 3
    brains = [{7: "A", 3: [2], 6: 1}, {7: "B", 3: [3, 4]}] if old else [brain("A", 2), brain("B", 0, [3, 4])]
    message = report({"A": [record(0)], "B": [record(1)]}, brains)
    with playing(message, hello=greeting(f"1.{minor}.0", "1.0.8")) as (env, player):
        env.reset()
        assert [env.brains[name].actions for name in "AB"] == [ActionSpec(2), ActionSpec(0, (3, 4))]
        env.send({"A": act([[0.5, -2]]), "B": act(discrete=[[2, 3]])})
        reply = player.reply()
    assert reply.command == 0
    assert reply.actions("A", 1 if old else 6) == [[0.5, -2]]
    assert reply.actions("B", 1 if old else 7) == [[2, 3]]


@pytest.mark.parametrize("version", ["2.0.0", "0.15.0", "API-13"])
def test_other_communicators_are_refused_by_name(version):
    with playing(hello=greeting(version)) as (env, _), pytest.raises(BadInputError, match=version):
        env.reset()


@pytest.mark.parametrize("ended_before", [False, True])
def test_a_decision_that_is_ended_before_its_answer_is_void(ended_before):
    earlier = [record(1, reward=4.0, done=True)] * ended_before
    void = record(1, reward=1.0, group_reward=8.0), record(2), record(1, reward=2.0, done=True), record(3)
    with playing(first(record(1)), later(*earlier, *void)) as (env, player):
        env.reset()
        terminals, decisions = env.step({BRAIN: act([[0]])}).brains[BRAIN]
        player.reply()
        env.send({BRAIN: act([[0.25], [0.5]])})
        assert player.reply().actions(BRAIN, 6)[1:] == [[0.25], [0.5]]
    assert (terminals.ids.tolist(), decisions.ids.tolist()) == ([1], [2, 3])
    assert (*terminals.rewards, *terminals.group_rewards) == ((4, 0) if ended_before else (3, 8))


def test_hybrid_actions_go_to_the_deciding_records_in_their_order():
    records = record(9), record(4, done=True), record(2, mask=[True, False, False, False, True])
    with playing(first(*records, continuous=2, branches=[3, 2])) as (env, player):
        decisions = env.reset().brains[BRAIN].decisions
        assert decisions.ids.tolist() == [9, 2]
        assert decisions.allowed.tolist() == [[True] * 5, [False, True, True, True, False]]
        env.send({BRAIN: act([[0.25, -0.5], [0.75, 1.5]], [[0, 1], [2, 0]])})
        reply = player.reply()
    assert reply.actions(field=6) == [[0.25, -0.5], [0.75, 1.5]]
    assert reply.actions(field=7) == [[0, 1], [2, 0]]


def test_brains_appear_late_and_decide_at_their_own_pace():
    rival = "Walker?team=1"
    messages = (
        first(record(0)),
        report({BRAIN: [], rival: [record(1, sensor([1, 2]))]}, [brain(rival, 0, [2])]),
        report({BRAIN: [record(0), record(5)], rival: []}),
    )
    with playing(*messages) as (env, player):
        step = env.reset()
        assert list(env.brains) == [BRAIN]
        step = env.step(idle(env, step))
        assert list(step.brains) == [rival]
        assert env.brains[rival].sensors[0].shape == (2,)
        step = env.step({rival: act(discrete=[[1]])})
        assert list(step.brains) == [BRAIN]
        assert step.brains[BRAIN].decisions.ids.tolist() == [0, 5]
        player.reply()
        assert player.reply().actions(rival, 7) == [[1]]


def test_a_terminal_only_message_is_answered_and_one_id_can_end_and_decide():
    ending = record(1, sensor([8]), reward=-1.0, done=True, group=2, group_reward=0.5)
    both = record(0, sensor([5]), reward=2.0, done=True, timed_out=True), record(0, sensor([6]), reward=0.25)
    with playing(first(record(0), record(1)), later(ending), later(*both)) as (env, _):
        terminals, decisions = env.step(idle(env, env.reset())).brains[BRAIN]
        assert len(decisions) == 0
        assert (terminals.rewards[0], terminals.groups[0], terminals.group_rewards[0]) == (-1, 2, 0.5)
        assert not terminals.truncated[0]
        terminals, decisions = env.step({}).brains[BRAIN]
    assert (terminals.ids[0], terminals.observations[0][0, 0], terminals.rewards[0]) == (0, 5, 2)
    assert terminals.truncated[0]
    assert (decisions.ids[0], decisions.observations[0][0, 0], decisions.rewards[0]) == (0, 6, 0.25)


@pytest.mark.parametrize("in_flight", [False, True])
def test_a_reset_abandons_episodes_even_with_a_step_in_flight(in_flight):
    with playing(first(record(0)), *[later(record(1))] * in_flight, later(record(2))) as (env, player):
        step = env.reset()
        if in_flight:
            env.send(idle(env, step))
            assert player.reply().command == 0
        step = env.reset()
        assert player.reply().command == 1
    assert step.abandons(0)
    assert step.brains[BRAIN].decisions.ids.tolist() == [2]


def test_engine_settings_parameters_and_statistics():
    stats = b"".join(fake.frame(STATS, fake.text(f"s{how}") + struct.pack("<fi", how / 2, how)) for how in range(4))
    settings = {"time_scale": 7.5, "width": 320, "height": 200, "quality_level": 2, "parameters": {"mass": 2.5}}
    with playing(first(record(0)), later(record(0), side=stats), settings=settings) as (env, player):
        step = env.reset()
        env.set_parameters({"wind": -1})
        step = env.step(idle(env, step))
        assert player.reply().payloads(PARAMETERS) == [fake.text("wind") + struct.pack("<if", 0, -1)]
    assert step.stats == [("s0", 0, "mean"), ("s1", 0.5, "latest"), ("s2", 1, "sum"), ("s3", 1.5, "histogram")]
    parameters = {"unity_rl_report_format": 1, "mass": 2.5}
    assert player.first_reset.payloads(PARAMETERS) == [
        fake.text(name) + struct.pack("<if", 0, value) for name, value in parameters.items()
    ]
    engine = [("<3i", 0, 320, 200), ("<2i", 1, 2), ("<if", 2, 7.5), ("<2i", 3, -1), ("<2i", 4, 60)]
    assert sorted(player.first_reset.payloads(ENGINE)) == [struct.pack(*values) for values in engine]


def test_a_users_side_channel_works_both_ways():
    from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel

    name = str(uuid.uuid4())
    channel = RawBytesChannel(uuid.UUID(name))
    channel.send_raw_data(b"ping")
    answer = later(record(0), side=fake.frame(name, b"pong"))
    with playing(first(record(0)), answer, side_channels=[channel]) as (env, player):
        env.step(idle(env, env.reset()))
    assert player.first_reset.payloads(name) == [b"ping"]
    assert channel.get_and_clear_received_messages() == [b"pong"]


def test_a_channel_that_nobody_reads_gets_one_warning(caplog):
    name = str(uuid.uuid4())
    with playing(first(record(0)), later(record(0), side=fake.frame(name, b"log line") * 3)) as (env, _):
        env.step(idle(env, env.reset()))
    assert caplog.text.count(name) == 1


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_both_loopbacks_and_nothing_else_are_served(host):
    if host == "[::1]":
        try:
            socket.create_server(("::1", 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
    with playing(first(record(0)), host=host) as (env, player):
        assert env.reset().decision_count == 1
        sockets = psutil.Process().net_connections("tcp")
    if psutil.WINDOWS and not any(s.status == psutil.CONN_LISTEN for s in sockets):
        pytest.skip("Wine does not list the listening sockets of a process")
    bound = {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr.port == player.port}
    assert bound
    assert bound <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}


def test_a_taken_port_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInputError, match="--base-port"):
        open_players(EnvSettings(path="editor", base_port=taken.getsockname()[1]), 0)


@pytest.mark.parametrize("own_connection", [True, False])
def test_a_second_client_is_turned_away(own_connection):
    with playing(first(record(0)), later(record(1)), own_connection=False) as (env, player):
        step = env.reset()
        with fake.connect(player.port, own_connection=own_connection) as stranger:
            for message in (greeting(), later(record(66)), fake.QUITTING, b"\xff\xff"):
                with pytest.raises(grpc.RpcError) as refusal:
                    stranger.unary_unary(fake.MODERN)(message, timeout=2)
                assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
        assert env.step(idle(env, step)).brains[BRAIN].decisions.ids.tolist() == [1]


@pytest.mark.parametrize(("farewell", "cause"), [([fake.QUITTING], "Play was stopped"), ([], "closed or crashed")])
def test_the_editor_can_stop_or_crash_and_play_again(farewell, cause, caplog, monkeypatch):
    monkeypatch.setattr("unity_rl.adapters.unity.transport.RECONNECT_SECONDS", 0.1)
    again = []
    with playing(first(record(0)), *farewell, settings={"parameters": {"mass": 2}}) as (env, player):
        env.pool.on_fault = lambda: again.append(fake.FakePlayer(player.port, [first(record(3))]))
        step = env.step(idle(env, env.reset()))
    assert cause in caplog.text
    assert step.abandons(0)
    assert step.brains[BRAIN].decisions.ids.tolist() == [3]
    assert again[0].first_reset.payloads(PARAMETERS) == player.first_reset.payloads(PARAMETERS) != []


def test_a_paused_editor_is_waited_for():
    def script():
        yield first(record(0))
        time.sleep(0.5)
        yield later(record(1))

    with playing(script=script()) as (env, _):
        assert not env.step(idle(env, env.reset())).restarted


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (later(record(0)), "without that behaviour's parameters"),
        (first(record(0), record(1, sensor([1, 2]))), "should send 1 values"),
        (first(record(0), record(1, sensor([1]), sensor([1]))), "differ in their sensors"),
        (first(record(0, mask=[True]), branches=[3]), "mask of 1"),
        (first(record(0, sensor([0], shape=[3, 50_000, 50_000]))), "limits"),
        (report({}, side=b"short"), "side-channel"),
        (b"\xff\xff", "cannot be read"),
    ],
    ids=range(7),
)
def test_a_broken_message_is_named(message, cause):
    with playing(message) as (env, _), pytest.raises(PlayerError, match=cause):
        env.reset()


@pytest.mark.parametrize(
    ("bad", "place"),
    [
        (record(4, sensor([0, np.nan], "Rays")), "sensor Rays, index 1 is nan"),
        (record(4, sensor([0, 0], "Rays"), reward=float("inf")), "reward is inf"),
    ],
)
def test_a_bad_number_stops_the_run_and_says_where(bad, place):
    with playing(first(bad)) as (env, _), pytest.raises(RunError) as error:
        env.reset()
    assert f"Brain {BRAIN}, agent 4, {place}" in str(error.value)


def test_a_bad_number_can_drop_one_episode():
    messages = (
        first(record(0, sensor([np.nan])), record(1)),
        later(record(0), record(1)),
        later(record(0, done=True), record(0), record(1)),
    )
    with playing(*messages, settings={"bad_numbers": "drop"}) as (env, player):
        step = env.reset()
        assert (step.dropped, step.brains[BRAIN].decisions.ids.tolist()) == ([0], [1])
        assert env.step({BRAIN: act([[0.5]])}).brains[BRAIN].decisions.ids.tolist() == [1]
        assert player.reply().actions() == [[0], [0.5]]
        terminals, decisions = env.step({BRAIN: act([[0.5]])}).brains[BRAIN]
    assert (len(terminals), decisions.ids.tolist(), env.dropped_episodes) == (0, [0, 1], 1)


def test_unfit_actions_are_never_sent():
    unfit = {
        "not finite": act([[np.nan]], [[0]]),
        "shaped": act([[0], [0]], [[0], [0]]),
        "outside": act([[0]], [[2]]),
        "integers": Actions(np.zeros((1, 1)), np.full((1, 1), 0.5)),
    }
    with playing(first(record(0), branches=[2])) as (env, player):
        env.reset()
        for cause, actions in unfit.items():
            with pytest.raises((RunError, BadInputError), match=cause):
                env.send({BRAIN: actions})
    assert player.reply().status == 400
