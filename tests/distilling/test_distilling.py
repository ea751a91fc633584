"""`export --parameters` and `export --with-value`, on toy scenes whose right answers are known."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import unity_rl
from tests.games import Game, Planter, planted_run
from tests.toy_envs import HYBRID, Cues, Toy, make, train
from unity_rl.cli import main
from unity_rl.distilling.comparing import Comparison
from unity_rl.distilling.examples import Cast, Recorder
from unity_rl.distilling.shrinking import Shrinking
from unity_rl.distilling.value import DISCOUNT, HORIZON, discounted_returns, with_values
from unity_rl.evaluation.scores import Score
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.onnx_export.cost import parameters_of
from unity_rl.onnx_export.model import Model
from unity_rl.reporting.progress import Display
from unity_rl.steps import BrainStep, Records, Step

BUILDER = runpy.run_path(str(Path(__file__).resolve().parents[2] / ".ci" / "export_samples.py"))
brain, build_trainer, random_records = (BUILDER[name] for name in ("brain", "build_trainer", "random_records"))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    monkeypatch.setattr("unity_rl.distilling.value.UPDATES", 300)


@pytest.fixture
def launch(monkeypatch):
    def use(game):
        monkeypatch.setattr("unity_rl.adapters.opening._launcher", lambda *_: lambda *_: game)
        return game

    return use


class Slides(Toy):
    """Eight agents are each shown one of a few situations at every decision, for episodes of four decisions.

    An episode pays 1 at its end if its first situation was the first of them. Actions change nothing.
    """

    def __init__(self, spec, situations=6):
        self.spec, self.brains, self.sent = spec, {spec.name: spec}, []
        self.situations = random_records(spec, situations)
        self._rng = np.random.default_rng(0)

    def reset(self):
        self._age = 0
        return Step({self.spec.name: BrainStep(Records.empty(self.spec), self._show())}, restarted=(0,))

    def _show(self, rewards=0):
        rows = self._rng.integers(len(self.situations), size=8)
        if self._age == 0:
            self._first = rows
        shown = self.situations.take(rows)
        return Records.of(self.spec, range(8), shown.observations, allowed=shown.allowed, rewards=rewards)

    def send(self, actions):
        self.sent.append(actions[self.spec.name])

    def receive(self):
        self._age += 1
        ended = Records.empty(self.spec)
        if self._age == 4:
            ended = self._show(rewards=self._first == 0)
            self._age = 0
        return Step({self.spec.name: BrainStep(ended, self._show())})


def distilled(scene, teachers, parameters, decisions=2400):
    cast = Cast({"Sample": teachers}, {}, [])
    shrinking = Shrinking(tracked(scene), cast, {"Sample"}, parameters, seed=0)
    shrinking.run(decisions, Display())
    return shrinking.cast.trained["Sample"]


def act(data, spec, records, memory=None):
    return Model(data).act(spec, records.observations, records.allowed, memory)


@pytest.mark.parametrize(
    ("sensors", "runtime", "parameters", "model_format"),
    [("vectors", "sentis", 600, 3), ("vector", "barracuda", 400, 2), ("mix", "barracuda", 9000, 3)],
)
def test_a_student_acts_as_its_teacher_within_its_parameters(sensors, runtime, parameters, model_format, tmp_path):
    spec = brain(sensors, "hybrid", runtime)
    scene, (teacher,) = Slides(spec), build_trainer("sac", spec).export(model_format)["Sample"]
    (student,) = distilled(scene, [teacher], parameters)
    wanted, got = (act(data, spec, scene.situations)[0] for data in (teacher, student))
    assert np.abs(got.continuous - wanted.continuous).max() < 0.1 < wanted.continuous.std(0).max()
    np.testing.assert_array_equal(got.discrete, wanted.discrete)
    (tmp_path / "student.onnx").write_bytes(student)
    report = unity_rl.check(tmp_path / "student.onnx")
    assert report.ok and 0.75 * parameters < report.cost.parameters <= parameters
    assert Model(student).version == model_format


def test_the_students_drive_after_the_first_round_and_the_teacher_labels():
    spec = brain("vector", "continuous")
    scene, (teacher,) = Slides(spec), build_trainer("ddpg", spec).export()["Sample"]
    distilled(scene, [teacher], 200, decisions=160)
    teachers_actions = act(teacher, spec, scene.situations)[0].continuous

    def is_teachers(actions):
        return np.abs(actions.continuous[:, None] - teachers_actions).max(2).min(1).max() < 1e-5

    assert [is_teachers(actions) for actions in scene.sent] == [True] * 2 + [False] * 18


def test_each_slot_gets_a_student_of_its_own():
    spec = brain("vector", "continuous")
    trainer = build_trainer("maddpg", spec, actors="per_agent")
    scene, teachers = Slides(spec), trainer.export()["Sample"]
    students = distilled(scene, teachers, 400)
    wanted, got = (
        [act(data, spec, scene.situations)[0].continuous for data in files] for files in (teachers, students)
    )
    assert np.abs(np.subtract(got, wanted)).max() < 0.1 < np.abs(wanted[0] - wanted[1]).max()


def test_a_student_remembers_if_its_teacher_does():
    spec = brain("vector", "continuous")
    scene, (teacher,) = Slides(spec, situations=2), build_trainer("sac", spec, memory={"size": 16}).export()["Sample"]
    (student,) = distilled(scene, [teacher], 1500)

    def second_actions(data):
        """Both agents see the same now, and saw different things before."""
        _, memory = act(data, spec, scene.situations, np.zeros((2, Model(data).memory_size), np.float32))
        return act(data, spec, scene.situations.take(np.zeros(2, int)), memory)[0].continuous

    wanted = second_actions(teacher)
    assert np.abs(second_actions(student) - wanted).max() < np.ptp(wanted, axis=0).max() / 4


def test_a_student_samples_as_its_teacher_does():
    spec = brain("vector", "hybrid")
    scene, trainer = Slides(spec, situations=1), build_trainer("ppo", spec, initial_deviation=0.2)
    scene.situations.allowed[:] = True
    with torch.no_grad():  # so that no sample is clipped, and no choice is certain
        list(trainer.algorithm.actors[0].body.parameters())[-2].mul_(0.2)
    (teacher,) = trainer.export(sample=True)["Sample"]
    (student,) = distilled(scene, [teacher], 300)
    wanted, got = (act(data, spec, scene.situations.take(np.zeros(3000, int)))[0] for data in (teacher, student))
    np.testing.assert_allclose(got.continuous.std(0), wanted.continuous.std(0), rtol=0.15)
    np.testing.assert_allclose(got.discrete.mean(0), wanted.discrete.mean(0), atol=0.1)


def test_old_examples_make_room_for_new_ones(monkeypatch):
    monkeypatch.setattr("unity_rl.distilling.examples.MOST_BYTES", 10_000)
    spec = brain("vector", "continuous")
    recorder = Recorder(tracked(Slides(spec)), Cast(build_trainer("ddpg", spec).export(), {}, []))
    recorder.play(800, lambda _: None)
    table = recorder.examples["Sample"][0].table()
    assert 9000 < sum(column.nbytes for column in table.values()) <= 10_000
    assert table["episode"].max() == 800 / 4 - 1


@pytest.fixture(scope="module")
def skilled():
    env = Cues({"Cue": (HYBRID, 1)})
    return train(env, make(env, "ppo", actor_layers=[64, 64]))


def test_export_prints_both_scores_and_adds_the_further_outputs(skilled, launch, tmp_path, caplog):
    launch(Cues({"Cue": (HYBRID, 1)}))
    (path,) = unity_rl.export(skilled, tmp_path, parameters=200, with_value=True, env="game", steps=3000)
    assert all(text in caplog.text for text in ("the full model: mean", "the smaller model: mean", "skill was kept"))
    assert unity_rl.check(path).ok
    masks = np.float32([[1, 1, 1], [1, 0, 1]])
    got = Model(path).run({"obs_0": np.float32([[1, 0, 0]] * 2), "action_masks": masks})
    assert got["choice_probabilities"].sum(1) == pytest.approx(1) and got["choice_probabilities"][1, 1] == 0
    np.testing.assert_array_equal(got["choice_probabilities"].argmax(1), got["discrete_actions"][:, 0])
    (score,) = unity_rl.evaluate(path, env="game", episodes=200).brains.values()
    assert got["expected_return"][0, 0] == pytest.approx(score.mean, abs=0.15) and score.mean > 0.7


def test_export_says_when_the_skill_was_not_kept(skilled, launch, tmp_path, caplog):
    launch(Cues({"Cue": (HYBRID, 1)}))
    (path,) = unity_rl.export(skilled, tmp_path, parameters=60, env="game", steps=10)
    assert "the skill was not kept" in caplog.records[-1].message and caplog.records[-1].levelname == "WARNING"
    assert path.exists()


@pytest.mark.parametrize(
    ("small", "error", "verdict"),
    [(-10.4, 0.0, "was kept"), (-11, 0.5, "may not have been kept"), (-11, 0.1, "was not kept")],
)
def test_skill_is_measured_from_random_play(small, error, verdict):
    scores = (Score(mean, 1, 50, 10, 0, error) for mean in (-10, small, -20))
    assert f"the skill {verdict}" in Comparison("A", *scores).verdict()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"parameters": 10**6}, "has only 4,"),
        ({"parameters": 20}, "smallest network .* has 56 parameters"),
        ({"parameters": 0}, "at least 1"),
        ({"steps": 100}, "no use for --env, --steps"),
        ({"with_value": True, "episodes": 5}, "--episodes is for scoring"),
        ({"with_value": True, "format": 2}, "needs format 3"),
        ({"with_value": True, "steps": 16}, "too few to fit a value"),
    ],
)
def test_export_refuses_with_the_remedy(keywords, message, skilled, launch, tmp_path):
    launch(Cues({"Cue": (HYBRID, 1)}))
    with pytest.raises(unity_rl.BadInputError, match=message):
        unity_rl.export(skilled, tmp_path, env="game", **keywords)
    assert not list(tmp_path.iterdir())


class Interrupted(Cues):
    def __init__(self, at):
        super().__init__({"Cue": (HYBRID, 1)})
        self.at = at

    def receive(self):
        self.at -= 1
        if self.at == 0:
            raise KeyboardInterrupt
        return super().receive()


def test_ctrl_c_keeps_what_there_is(skilled, launch, tmp_path, caplog):
    launch(Interrupted(at=3))
    with pytest.raises(KeyboardInterrupt):
        unity_rl.export(skilled, tmp_path, parameters=200, env="game", steps=800)
    assert not list(tmp_path.iterdir())
    launch(Interrupted(at=25))
    (path,) = unity_rl.export(skilled, tmp_path, parameters=200, env="game", steps=800)
    assert "after 2 of 10 rounds" in caplog.text and parameters_of(path.read_bytes()) <= 200
    launch(Interrupted(at=25))
    (path,) = unity_rl.export(skilled, tmp_path, with_value=True, env="game")
    assert "expected_return" in Model(path).trial


def test_rivals_are_each_scored_against_the_full_models(monkeypatch, tmp_path, launch, capsys):
    run = planted_run(
        monkeypatch, tmp_path, Game("rivals"), "ppo", 200, Planter([0.8], 1000), {"agent.actor_layers": [64]}
    )
    before = [path.read_bytes() for path in run.models]
    game = launch(Game("rivals", luck=0))
    monkeypatch.setattr(sys, "argv", ["unity-rl", "export", str(run.path), "--parameters", "100", "--steps", "1600"])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    printed = capsys.readouterr()
    assert all(f"{brain}: the skill was kept" in printed.err for brain in game.brains) and game.resets == 1
    assert (
        f"Model for Unity: {run.path / '100-parameters' / 'B.onnx'}" in printed.out and "multiplications" in printed.out
    )
    assert [path.read_bytes() for path in run.models] == before
    with pytest.raises(unity_rl.BadInputError, match="that the run has scored"):
        unity_rl.export(run, run.path, parameters=100)


def test_returns_are_discounted_to_the_episodes_end_or_left_unknown():
    endless = HORIZON + 2
    table = {"episode": np.array([0, 0, 0, 1, 1] + [2] * endless), "reward": np.array([9, 1, 2, 9, 1] + [1] * endless)}
    returns = discounted_returns(table, last_rewards={0: 4})
    assert returns[:3] == pytest.approx([1 + 2 * DISCOUNT + 4 * DISCOUNT**2, 2 + 4 * DISCOUNT, 4])
    assert returns[5:7] == pytest.approx(1 / (1 - DISCOUNT), rel=0.011)
    assert np.isnan(returns[3:5]).all() and np.isnan(returns[7:]).all()


def test_the_value_reads_the_policys_memory_and_changes_no_action():
    spec = brain("vector", "hybrid")
    scene, files = Slides(spec, situations=2), build_trainer("sac", spec, memory={"size": 16}).export()
    (data,) = with_values(tracked(scene), Cast(files, {}, []), 4000, 0, Display()).trained["Sample"]
    feed = {"obs_0": scene.situations.observations[0], "action_masks": np.ones((2, 5), np.float32)}
    feed["recurrent_in"] = np.zeros((2, 1, 16), np.float32)
    first, plain = Model(data).run(feed), Model(files["Sample"][0]).run(feed)
    for name in ("continuous_actions", "discrete_actions", "recurrent_out"):
        np.testing.assert_array_equal(first[name], plain[name])
    assert "continuous_samples" in first
    second = Model(data).run(feed | {"obs_0": feed["obs_0"][[1, 1]], "recurrent_in": first["recurrent_out"]})
    assert second["expected_return"][:, 0] == pytest.approx([DISCOUNT**2, 0], abs=0.25)


def test_a_policy_without_a_distribution_gets_no_probabilities(caplog):
    spec = brain("grid", "branches")
    cast = Cast(build_trainer("dqn", spec).export(), {}, [])
    (data,) = with_values(tracked(Slides(spec)), cast, 200, 0, Display()).trained["Sample"]
    assert Model(data).trial.keys() - Model(cast.trained["Sample"][0]).trial.keys() == {"expected_return"}
    assert "no probabilities" in caplog.text
