"""Samplers, and lessons."""

import json

import numpy as np
import pytest

import unity_rl
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError
from unity_rl.experience.episodes import RETURN
from unity_rl.scenes import SCENES
from unity_rl.spec import ParameterDistribution
from unity_rl.steps import Actions
from unity_rl.training.callbacks.curriculum import Curriculum


def lessons(*values, **criteria):
    return [{"value": value, "completion_criteria": criteria} for value in values[:-1]] + [{"value": values[-1]}]


def curriculum(saved=None, **criteria):
    return Curriculum(load_config({"curriculum": {"size": lessons(1, 2, 3, **criteria)}}), saved or {})


def after_returns(course, *returns, behavior="A", progress=0.0):
    """The lesson after each of these episodes."""
    reached = []
    for total in returns:
        course.observe(behavior, {RETURN: total}, averaged=True)
        course.advance(lambda _: progress)
        reached.append(course.lessons()["size"])
    return reached


def test_samplers_draw_from_their_distributions():
    uniform, normal, ranges = (
        ParameterDistribution(*given).drawer(0)(4000)
        for given in (("uniform", ((2, 3),)), ("gaussian", ((5, 0.5),)), ("ranges", ((0, 1), (7, 10))))
    )
    assert (uniform.min(), uniform.max(), normal.mean(), normal.std()) == pytest.approx((2, 3, 5, 0.5), abs=0.03)
    assert ((ranges <= 1).mean(), (ranges >= 7).mean()) == pytest.approx((0.25, 0.75), abs=0.03)


@pytest.mark.parametrize("legacy", [False, True])
def test_samplers_reach_a_player_as_they_reach_a_scene_in_this_process(legacy):
    samplers = {
        "gravity": {"ranges": [[1, 2], [30, 40]]},
        "scale": {"uniform": [3.2, 4] if legacy else [1, 2]},
        "mass": {"gaussian": [2, 0.1]},
    }

    def first_observations(**settings):
        with unity_rl.open_env("ball", parameters=samplers, **settings) as env:
            ((_, decisions),) = env.reset().brains.values()
            return decisions.observations[0]

    wire = first_observations(args=["--legacy", "API-10"] * legacy)
    if legacy:  # one draw for the whole scene; a ball of this size starts inside the cube and is pushed out
        assert wire[:, 3].max() > 4.05
    else:
        np.testing.assert_allclose(wire, first_observations(in_process=True), atol=1e-5)
        assert np.ptp(wire[:, 6]) > 0.3  # the balls fall at different speeds


def test_ball_honours_its_parameters():
    scene = SCENES["ball"](1, np.random.default_rng(0))
    scene.samplers = {"mass": lambda _: 5, "scale": lambda _: 2, "gravity": lambda _: 20}
    scene.restart(np.arange(1))
    scene.rotation[0] = 0, 0, 0, 1
    idle = [Actions.zeros(scene.casts[0].spec.actions, 1, 1)]
    scene.advance(idle)
    assert (scene.mass[0], scene.velocity[0, 1]) == pytest.approx((5, -20 * 0.02))
    for _ in range(30):
        scene.advance(idle)
    assert scene.position[0, 1] == pytest.approx(2.5 + 1)


def test_a_lesson_lasts_its_minimum_and_averages_over_it():
    course = curriculum(behavior="A", threshold=1, min_lesson_length=3, signal_smoothing=False)
    assert after_returns(course, 9, 9, 9, behavior="B") == [0, 0, 0]
    assert after_returns(course, -9, 2, 2, 2, 5, 5, 5, 5, 5, 5) == [0, 0, 0, 1, 1, 1, 2, 2, 2, 2]


def test_smoothing_keeps_a_quarter_of_the_past():
    assert after_returns(curriculum(threshold=3.5, signal_smoothing=False), 0, 4) == [0, 1]
    assert after_returns(curriculum(threshold=3.5), 0, 4, 4) == [0, 0, 1]  # 0, 3, 3.75
    assert after_returns(curriculum(threshold=-8), -10, -10) == [0, 0]


def test_progress_and_other_metrics_end_lessons():
    course = curriculum(measure="progress", threshold=0.5, min_lesson_length=2)
    assert after_returns(course, 9, 9, progress=0.5) + after_returns(course, 0, 0, 0, progress=0.6) == [0, 0, 1, 1, 2]
    course = curriculum(measure="Losses/Value Loss", threshold=0.1, direction="below", signal_smoothing=False)
    for loss, lesson in ((0.2, 0), (0.05, 1)):
        course.observe("A", {"Losses/Value Loss": loss})
        assert after_returns(course, 9) == [lesson]


def test_a_lesson_goes_on_from_its_saved_measurements():
    criteria = {"threshold": 1, "min_lesson_length": 3, "signal_smoothing": False}
    course = curriculum(**criteria)
    after_returns(course, 2, 2, 2, 3, 3)
    assert after_returns(curriculum(json.loads(json.dumps(course.state())), **criteria), 0) == [2]


def test_a_lesson_that_cannot_end_is_reported(caplog):
    course = curriculum(behavior="Herders", measure="Herd/Pened")
    course.observe(None, {"Herd/Penned": 1})
    course.check_behaviors(["Herder"])
    course.check_measures()
    assert "Did you mean 'Herder'?" in caplog.text
    assert "Did you mean 'Herd/Penned'?" in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"env": {"parameters": {"a": {"uniform": [2, 1]}}}}, "lowest value comes first"),
        ({"env": {"parameters": {"a": {"unifrom": [1, 2]}}}}, "Did you mean 'uniform'"),
        ({"env": {"parameters": {"a": 1}}, "curriculum": {"a": lessons(1)}}, "Keep one"),
        ({"curriculum": {"a": lessons(1, 2, measure="rewards")}}, "Did you mean 'reward'"),
        ({"curriculum": {"a": lessons(1, 2, measure="progress", threshold=5)}}, "between 0 and 1"),
        ({"curriculum": {"a": lessons(1, 2, measure="elo")}}, "needs self_play"),
    ],
)
def test_a_mistake_is_explained(values, message):
    with pytest.raises(BadInputError, match=message):
        load_config(values)


def test_lessons_reach_the_scene_and_survive_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr("unity_rl.reporting.refresher.PlotRefresher.draw", lambda _: None)
    restarts, restart = [], SCENES["ball"].restart

    def noting_gravity(scene, arenas):
        restart(scene, arenas)
        if scene.samplers:
            restarts.append((len(arenas), scene.gravity[arenas[0]]))

    monkeypatch.setattr(SCENES["ball"], "restart", noting_gravity)
    steps = lessons(5, 6, measure="progress", threshold=0.5, require_reset=True)[:1] + lessons(6, 7, threshold=999)
    file = {"curriculum": {"gravity": steps}, "env": {"in_process": True}, "eval": {"max_steps": 24}}
    settings = {"gif.final": False, "run.target_return": -99, "eval.every": 96, "run.results_dir": tmp_path}
    run = unity_rl.train(file, algo="ppo", steps=120, settings=settings, quiet=True)
    assert [restart for restart in restarts if restart[0] == 12] == [(12, 5), (12, 6)]  # the start, and the lesson
    assert (run.lessons, run.stopped_because) == ({"gravity": 1}, "steps done")  # a target counts in the last lesson
    restarts.clear()
    assert unity_rl.train(steps=400, results_dir=tmp_path, resume=True, quiet=True).lessons == {"gravity": 1}
    unity_rl.evaluate(run, max_steps=12)
    assert {gravity for _, gravity in restarts} == {6}
