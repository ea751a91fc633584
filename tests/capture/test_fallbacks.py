"""Training says when capture fails, stays quiet where it is off by design, and obeys `agent.capture`."""

import logging
import platform

import pytest

from tests.toy_envs import CONTINUOUS, Cues, make, train
from unity_rl.capture import recording, replay
from unity_rl.capture.operators import TRANSLATIONS
from unity_rl.settings.agent import LEAST_SIDE
from unity_rl.spec import SensorSpec


@pytest.fixture(autouse=True)
def on_x86(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "AMD64")


def trained(algo, **settings):
    env = Cues({"A": (CONTINUOUS, 1)})
    algorithm = train(env, make(env, algo, **settings), 600).trainers[0].algorithm
    assert algorithm.updates > 1
    return algorithm


def is_captured(algorithm):
    return [algorithm.learner.run_stages.enabled, algorithm.explorer.acting[0].captured.enabled]


def said_of_capture(caplog, level):
    return [record.message for record in caplog.records if record.levelno == level and "Capture" in record.message]


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_a_fallback_warns_once_with_its_cause_and_remedy(algo, monkeypatch, caplog):
    monkeypatch.delitem(TRANSLATIONS, "addmm")
    assert is_captured(trained(algo)) == [False, False]
    (warning,) = said_of_capture(caplog, logging.WARNING)
    assert "aten.addmm" in warning and "agent.capture=false" in warning


@pytest.mark.parametrize("algo", ["sac", "ppo"])
def test_the_setting_keeps_updates_and_acting_in_torch(algo, monkeypatch, caplog):
    assert is_captured(trained(algo)) == [True, True]
    monkeypatch.delattr(replay, "record_sessions")
    assert is_captured(trained(algo, capture=False)) == [False, False]
    assert said_of_capture(caplog, logging.WARNING) == []


def test_a_call_that_is_too_large_is_mentioned_and_is_no_warning(monkeypatch, caplog):
    monkeypatch.setattr(recording, "MOST_BYTES", 1000)
    with caplog.at_level(logging.INFO, "unity_rl"):
        assert not trained("ddpg").learner.run_stages.enabled
    assert len(said_of_capture(caplog, logging.INFO)) == 1
    assert said_of_capture(caplog, logging.WARNING) == []


CAMERA = SensorSpec("camera", (3, 37, 38), pixels=True)
TILED_CAMERA = SensorSpec("camera", (6, 24, 28), pixels=True)
GOALS = (SensorSpec("goal", (3,), goal=True), SensorSpec("grid", (2, 5, 5), goal=True))


@pytest.mark.parametrize(
    ("sensors", "settings"),
    [
        ((CAMERA, SensorSpec("buffer", (4, 3)), *GOALS), {"residual": True}),
        ((CAMERA,), {"pool_images": False}),
        ((CAMERA,), {"random_shift": 2}),
        ((TILED_CAMERA,), {"random_shift": 2}),
        ((TILED_CAMERA,), {"pool_images": False}),
        *(((CAMERA,), {"visual_encoder": name}) for name in LEAST_SIDE),
    ],
)
def test_every_built_in_encoder_is_captured(sensors, settings, caplog):
    env = Cues({"A": (CONTINUOUS, 1)}, arenas=2, sensors=sensors)
    agent = make(env, "sac", batch_size=2, warmup_steps=8, update_every=2, **settings)
    algorithm = train(env, agent, 12).trainers[0].algorithm
    assert algorithm.updates and algorithm.learner.run_stages.enabled
    assert said_of_capture(caplog, logging.WARNING) == []
