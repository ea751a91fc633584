"""`--effort auto`: the measurements choose a level, which the run keeps as if it had been given."""

import pytest
import yaml

import unity_rl
from unity_rl.errors import BadInputError
from unity_rl.runs.explaining import explain_settings
from unity_rl.training import effort, surveying

QUICK = {"env.in_process": True, "gif.final": False, "eval.episodes": 1}


def train(folder, **more):
    return unity_rl.train(results_dir=folder, run_id="run", quiet=True, settings=QUICK, **{"steps": 100} | more)


def settings_of(scene, algo, level):
    with unity_rl.open_env(scene, in_process=True) as env:
        return unity_rl.make_agent(env, algo, steps=1000, settings={"agent.effort": level}).trainers[0].plan.settings


@pytest.mark.parametrize(
    ("algo", "player_seconds", "level"),
    [("sac", 0.1, 1), ("sac", 1.5, 2), ("sac", 2.5, 3), ("sac", 99, 4), ("ppo", 1.5, 3), ("ppo", 2.5, 4)],
)
def test_the_highest_effort_that_fits_gives_the_settings_of_that_effort(algo, player_seconds, level, monkeypatch):
    monkeypatch.setattr(surveying, "time_player", lambda *_: player_seconds)
    monkeypatch.setattr(effort, "_time_learner", lambda *_: 1.0)
    assert dict(settings_of("ball", algo, "auto")) == dict(settings_of("ball", algo, level))


@pytest.mark.parametrize(("scene", "algo"), [("ball", "ppo"), ("herd", "masac"), ("grid-vector", "dqn")])
def test_every_kind_of_learner_can_be_timed(scene, algo, monkeypatch):
    monkeypatch.setattr(surveying, "time_player", lambda *_: 1e6)
    assert settings_of(scene, algo, "auto").effort == 4


def test_the_choice_is_recorded_and_a_resumed_run_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "PLAYING_SECONDS", 0)
    run = train(tmp_path, env="grid-vector", effort="auto")
    level = yaml.safe_load((run.path / "config.yaml").read_text())["agent"]["effort"]
    explained = f"agent.effort = {level}  (from a measurement: The players take"
    assert explained in explain_settings(run.path)
    train(tmp_path, resume=True, effort="auto", steps=200)
    assert explained in explain_settings(run.path)


def test_a_run_with_a_given_effort_cannot_resume_with_auto(tmp_path):
    train(tmp_path, env="grid-vector")
    with pytest.raises(BadInputError, match=r"agent\.effort was 2 in this run and cannot become auto"):
        train(tmp_path, resume=True, effort="auto", steps=200)


@pytest.mark.parametrize("level", [0, 5, "quick", True])
def test_any_other_effort_is_refused_with_those_that_exist(level, tmp_path):
    with pytest.raises(BadInputError, match="from 1 to 4, or auto"):
        train(tmp_path, effort=level)
