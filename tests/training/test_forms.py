"""A run hands over models that sample only where their best choices get stuck."""

import numpy as np
import pytest

import unity_rl
from unity_rl.onnx_export.model import Model
from unity_rl.scenes import SCENES
from unity_rl.scenes.common.scene import Cast, Outcome, Scene
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec

SETTINGS = {"env.in_process": True, "gif.final": False, "agent.rollout_size": 256, "eval.every": 1500}


class Doors(Scene):
    """One of two doors opens and pays, and another is then drawn. The four other choices cost."""

    casts = (Cast(BrainSpec("Doors", (SensorSpec("Sign", (2,)),), ActionSpec(0, (6,)))),)
    default_arenas, max_ticks = 16, 10
    has_a_sign = False  # which shows the door that opens

    def build(self):
        self.door = np.zeros(self.arenas, int)

    def restart(self, arenas):
        self.door[arenas] = self.rng.integers(2, size=len(arenas))

    def observe(self):
        return [[np.eye(2)[self.door][:, None] * self.has_a_sign]]

    def advance(self, actions):
        choices = actions[0].discrete[:, 0, 0]
        opened = choices == self.door
        self.restart(np.flatnonzero(opened))
        return Outcome([(opened - 0.2 * (choices > 1))[:, None]], ended=np.zeros(self.arenas, bool))

    def expert(self):
        raise NotImplementedError

    def draw(self, arena):
        raise NotImplementedError


class DoorsAndArm(Doors):
    """A second behaviour, with one continuous action."""

    casts = (*Doors.casts, Cast(BrainSpec("Arm", (SensorSpec("Sign", (2,)),), ActionSpec(1))))

    def observe(self):
        return super().observe() * 2

    def advance(self, actions):
        doors = super().advance(actions)
        return Outcome([*doors.rewards, -0.1 * np.abs(actions[1].continuous[..., 0] - 0.3)], ended=doors.ended)


@pytest.fixture
def train(monkeypatch, tmp_path):
    monkeypatch.setitem(SCENES, "doors", Doors)

    def train(steps=6000, settings=None, **arguments):
        settings = SETTINGS | (settings or {})
        return unity_rl.train(
            env="doors", algo="ppo", steps=steps, settings=settings, results_dir=tmp_path, **arguments
        )

    return train


def samples(paths):
    (path,) = paths
    return Model(path).meant_to_sample


def test_a_policy_that_gets_stuck_is_handed_over_sampling_with_its_true_score(train):
    run = train()
    assert run.samples and samples(run.models) and samples((run.path / "final").glob("*.onnx"))
    sampled, best = (unity_rl.evaluate(run, episodes=400, sample=form).brains["Doors"] for form in (None, False))
    assert sampled.mean > 4 > 1.5 > best.mean
    assert run.scores["Doors"].mean == pytest.approx(sampled.mean, abs=0.7)
    assert "sampling_gap" not in {finding.kind for finding in run.findings}

    assert unity_rl.export(run) == run.models and samples(run.models)
    (other,) = unity_rl.export(run, sample=False)
    assert other.parent.name == "deterministic" and not samples([other])
    assert train(6200, resume=True).samples


def test_the_best_choices_come_back_once_they_play_better(train, monkeypatch):
    assert train().samples
    monkeypatch.setattr(Doors, "has_a_sign", True)
    run = train(16_000, resume=True)
    assert not run.samples and not samples(run.models) and run.scores["Doors"].mean == 10


def test_a_policy_that_does_not_get_stuck_never_samples(train, monkeypatch):
    monkeypatch.setattr(Doors, "has_a_sign", True)
    run = train()
    assert not run.samples and not any(samples([path]) for path in run.path.rglob("*.onnx"))


def test_random_play_is_not_handed_over(train):
    assert not train(settings={"agent.actor_lr": 1e-9}).samples


def test_a_target_that_needs_sampling_is_reached_and_logged(train):
    run = train(50_000, {"run.target_return": 4})
    assert run.stopped_because == "target reached" and run.samples
    last_logged = [row for row in (run.path / "metrics.csv").read_text().splitlines() if ",eval," in row][-1]
    assert float(last_logged.split(",")[4]) >= 4


def test_a_run_that_starts_from_a_sampling_one_keeps_its_skill(train):
    earlier = train(run_id="earlier")
    run = train(500, {"run.initialize_from": str(earlier.path)}, run_id="later")
    assert run.samples and run.scores["Doors"].mean > 3.5


def test_a_behaviour_without_choices_keeps_its_best_action(train, monkeypatch):
    monkeypatch.setitem(SCENES, "doors", DoorsAndArm)
    run = train(12_000)
    for models in (run.models, unity_rl.export(run), unity_rl.export(run, final=True)):
        assert {path.stem: samples([path]) for path in models} == {"Doors": True, "Arm": False}


def test_asking_for_smoothness_ends_the_sampling(train):
    assert train().samples
    run = train(6200, {"agent.smooth": True}, resume=True)
    assert not samples((run.path / "final").glob("*.onnx"))


def test_a_form_that_was_asked_for_holds(train):
    run = train(settings={"run.sample": False})
    assert not run.samples and not samples(run.models) and run.scores["Doors"].mean < 2
