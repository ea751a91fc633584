"""The legacy brain protocols, against a scripted client."""

import numpy as np
import pytest

from tests import fake_player as fake
from tests.fake_player import act, idle, report
from unity_rl.errors import BadInputError
from unity_rl.spec import ActionSpec

VERSIONS = ["API-4", "API-5", "API-6", "API-10"]


def brain(version, name, sizes, continuous=False, cameras=(), external=True):
    shared = {1: 1, 2: 2, 4: list(cameras), 6: int(continuous)}
    if version == "API-4":
        return shared | {3: sizes[0], 7: 1, 8: name, 9: 2 if external else 1}
    return shared | {3: bytes(sizes), 7: name, 8: (2 if external else 1) if version == "API-5" else external}


def record(agent, value=0, reward=0.0, done=False, timed_out=False, images=(), mask=()):
    return {1: fake.floats([0, value]), 2: list(images), 7: reward, 8: done, 9: timed_out, 10: agent, 11: list(mask)}


def playing(*messages, version="API-4", brains=None, **settings):
    brains = brains or [brain(version, "A", [1], continuous=True)]
    greeting = {1: "Academy", 2: version, 5: brains, 6: {1: [{1: "size", 2: 5.0}, {1: "speed", 2: 1.0}]}}
    hello = fake.pack({1: {1: 200}, 2: {2: greeting}})
    return fake.playing(*messages, hello=hello, method=fake.LEGACY, settings=settings)


@pytest.mark.parametrize("version", VERSIONS)
def test_brains_actions_and_masks(version):
    branches, mask, choice = ([4], [], [3]) if version == "API-4" else ([2, 2], [False, False, True, False], [0, 1])
    brains = [
        brain(version, "A", [2], continuous=True),
        brain(version, "B", branches),
        brain(version, "Scripted", [1], external=False),
    ]
    message = report({"A": [record(-8, 3)], "B": [record(12, mask=mask)], "Scripted": [record(1)]})
    with playing(message, version=version, brains=brains) as (env, player):
        step = env.reset()
        assert version in env.description
        assert {name: spec.actions for name, spec in env.brains.items()} == {
            "A": ActionSpec(2),
            "B": ActionSpec(0, tuple(branches)),
        }
        assert step.brains["A"].decisions.ids.tolist() == [-8]
        assert step.brains["A"].decisions.observations[0].tolist() == [[0, 3]]
        assert step.brains["B"].decisions.allowed.tolist() == [[True, True, not mask, True]]
        env.send({"A": act([[0.5, -1]]), "B": act(discrete=[choice])})
        reply = player.reply()
    assert (reply.actions("A", 1), reply.actions("B", 1)) == ([[0.5, -1]], [choice])
    assert fake.unpack(player.welcome, 3, 2)[1] == [7]


@pytest.mark.parametrize("timed_out", [False, True])
def test_a_done_record_splits_and_never_ends_on_the_new_episodes_observation(timed_out):
    messages = (
        report({"A": [record(1, 10, done=True), record(2, 20)]}),
        report({"A": [record(1, 11, 0.5), record(2, 99, -1.0, done=True, timed_out=timed_out)]}),
    )
    with playing(*messages) as (env, player):
        step = env.reset()
        assert len(step.brains["A"].terminals) == 0  # a done flag left over from before the reset
        terminals, decisions = env.step(idle(env, step)).brains["A"]
        env.send({"A": act([[1], [2]])})
        player.reply()
        assert player.reply().actions("A", 1) == [[1], [2]]
    assert (terminals.ids.tolist(), terminals.rewards[0], terminals.truncated[0]) == ([2], -1, timed_out)
    assert terminals.observations[0].tolist() == [[0, 20]]
    assert decisions.observations[0].tolist() == [[0, 11], [0, 99]]
    assert decisions.rewards.tolist() == [0.5, 0]


def test_global_done_ends_every_episode_and_resets():
    messages = (
        report({"A": [record(1), record(2)]}),
        report({"A": [record(1, reward=1.0, done=True), record(2, reward=2.0)]}, global_done=True),
        report({"A": [record(1), record(2)]}, global_done=True),
    )
    with playing(*messages) as (env, player):
        terminals, decisions = env.step(idle(env, env.reset())).brains["A"]
        assert (terminals.rewards.tolist(), terminals.truncated.tolist(), len(decisions)) == ([1, 2], [False, True], 0)
        step = env.step({})
        assert [player.reply().command for _ in range(2)] == [0, 1]
    assert (step.decision_count, list(step.restarted)) == (2, [0])


@pytest.mark.parametrize("train_mode", [True, False])
def test_reset_parameters_and_train_mode(train_mode):
    with playing(report({"A": [record(1)]}), parameters={"speed": 3}, train_mode=train_mode) as (env, player):
        env.reset()
    reset = player.first_reset
    entries = map(fake.unpack, fake.unpack(reset.data, 3, 1, 2)[1])
    assert {entry[1][0]: entry[2][0] for entry in entries} == {b"size": 5, b"speed": 3}
    assert (reset.command, sum(reset.fields[3])) == (1, train_mode)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"parameters": {"sped": 3}}, "Did you mean 'speed'"),
        ({"time_scale": 5}, "takes no env.time_scale"),
        ({"version": "API-3"}, "speaks 'API-3'"),
        ({"brains": [brain("API-4", "A", [1], external=False)]}, "External"),
    ],
)
def test_what_a_legacy_build_cannot_do_is_refused(options, cause):
    with playing(**options) as (env, _), pytest.raises(BadInputError, match=cause):
        env.reset()


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_cameras_in_colour_and_grey(kind):
    cameras = [{1: 16, 2: 8}, {1: 16, 2: 8, 3: True}]
    file = fake.picture(np.full((8, 16, 3), [200, 100, 30]), kind)
    message = report({"A": [record(1, images=[file, file])]})
    with playing(message, brains=[brain("API-4", "A", [2], cameras=cameras)]) as (env, _):
        colour, grey, _ = env.reset().brains["A"].decisions.observations
    assert (colour.shape, grey.shape) == ((1, 3, 8, 16), (1, 1, 8, 16))
    np.testing.assert_allclose(colour.mean((0, 2, 3)) * 255, [200, 100, 30], atol=2)
    np.testing.assert_allclose(grey * 255, 110, atol=2)
