"""Carrying on finds where an earlier policy's inputs lie, and never loses its skill in silence."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

import unity_rl
from tests.toy_envs import Toy
from tests.unruly import train
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step
from unity_rl.training.transfer.guesses import _align

AGENTS, LENGTH = 8, 5


@dataclass
class Archery(Toy):
    """An episode pays up to 1 for repeating half the difference of the values `x` and `y`; blind play gets about 0.7.

    `sensors` spells each sensor's values. Other letters are noise like those two, and digits noise around that number.
    """

    sensors: dict = field(default_factory=lambda: {"Eyes": "axby"})
    brains: dict = field(default_factory=dict)

    def __post_init__(self):
        sensors = tuple(SensorSpec(name, (len(values),)) for name, values in self.sensors.items())
        self._spec, self._rng = BrainSpec("Archer", sensors, ActionSpec(1)), np.random.default_rng(0)
        self.brains["Archer"] = self._spec

    def reset(self):
        self._age = 0
        return Step({"Archer": BrainStep(Records.empty(self._spec), self._records(0))}, restarted=(0,))

    def send(self, actions):
        self._paid = (1 - abs(actions["Archer"].continuous[:, 0] - self._target)) / LENGTH

    def receive(self):
        self._age += 1
        if self._age % LENGTH:
            return Step({"Archer": BrainStep(Records.empty(self._spec), self._records(self._paid))})
        return Step({"Archer": BrainStep(self._records(self._paid), self._records(0))})

    def _records(self, rewards):
        x, y = self._rng.uniform(-0.9, 0.9, (2, AGENTS))
        self._target = (x - y) / 2

        def value(letter):
            noise = self._rng.uniform(-0.9, 0.9, AGENTS)
            return {"x": x, "y": y}.get(letter, noise + int(letter) if letter.isdigit() else noise)

        observations = [np.stack([value(letter) for letter in values], 1) for values in self.sensors.values()]
        return Records.of(self._spec, range(AGENTS), observations, rewards=rewards)


def expert(path, values):
    """A model with no names and no normaliser, which plays perfectly from these values."""
    layer = torch.nn.Linear(len(values), 1, bias=False)
    layer.weight.data[0] = torch.tensor([{"x": 0.5, "y": -0.5}.get(letter, 0.0) for letter in values])
    return unity_rl.export_actor(layer, path / "Archer.onnx", len(values))


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        run = train(patch, tmp_path_factory.mktemp("earlier"), Archery({"Eyes": "1x3y5"}), 8000, {"agent.gamma": 0.0})
    assert run.scores["Archer"].mean > 0.9
    return run


@pytest.fixture
def carry_on(monkeypatch, tmp_path):
    def run(source, sensors, steps=600, settings=None, **more):
        settings = {"run.initialize_from": str(getattr(source, "path", source))} | (settings or {})
        return train(monkeypatch, tmp_path, Archery(sensors), steps, settings, quiet=False, **more)

    return run


def test_a_file_without_names_finds_its_sensor_among_those_of_equal_shape(carry_on, tmp_path, caplog):
    run = carry_on(expert(tmp_path, "axby"), {"Aaa": "abcd", "Eyes": "axby", "Zzz": "abcd"})
    assert "Kept: 4 values of Eyes" in caplog.text and "scores 1 in this scene" in caplog.text
    assert run.scores["Archer"].mean > 0.9 and "Warning" not in caplog.text


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ("1x3y5ab", "Added: 2 values of Eyes."),
        ("1x78" + "3y5", "Added: 2 values of Eyes at index 2, 3."),
        ("a1x3by5", "Added: 2 values of Eyes at index 0, 4."),
        ("8" * 9 + "1x" + "7" * 5 + "3y5", "at index 0, 1, 2, 3, 4, 5, 6, 7, 8, 11,"),  # too many ways to try them all
    ],
)
def test_values_that_were_put_into_the_middle_are_found(carry_on, earlier, caplog, values, said):
    run = carry_on(earlier, {"Eyes": values})
    assert said in caplog.text and run.scores["Archer"].mean > 0.9


def test_values_that_look_alike_are_found_by_what_each_guess_scores(carry_on, tmp_path, caplog):
    carry_on(expert(tmp_path, "a" * 20 + "xy" + "a" * 20), {"Eyes": "a" * 20 + "xbbby" + "a" * 20}, steps=8)
    assert "Added: 3 values of Eyes at index 21, 22, 23." in caplog.text


def test_the_match_that_was_found_outlives_a_resume(carry_on, monkeypatch, tmp_path, caplog):
    class Stop(unity_rl.Callback):
        def on_step(self):
            self.stop()

    (tmp_path / "model").mkdir()
    sensors = {"Eyes": "axccby"}
    carry_on(expert(tmp_path / "model", "axby"), sensors, steps=1200, callbacks=[Stop()])
    assert train(monkeypatch, tmp_path, Archery(sensors), 1200, resume=True).scores["Archer"].mean > 0.9


def test_a_skill_that_is_lost_is_reported_and_the_run_is_a_fresh_one(carry_on, earlier, caplog):
    run = carry_on(earlier, {"Eyes": "1y3x5"}, steps=8000, settings={"agent.gamma": 0.0})
    assert "Its skill is lost here, so Archer starts afresh" in caplog.text
    assert run.scores["Archer"].mean > earlier.scores["Archer"].mean - 0.03
    assert "init_actors: null" in (run.path / "config.yaml").read_text()


def test_a_user_may_insist_on_a_policy_that_has_lost_its_skill(carry_on, earlier, caplog):
    carry_on(earlier, {"Eyes": "1y3x5"}, settings={"agent.handover_steps": 100})
    assert "has lost skill" in caplog.text and "with its weights" in caplog.text


def test_a_skill_that_the_new_networks_did_not_copy_is_reported(carry_on, tmp_path, caplog):
    carry_on(expert(tmp_path, "axby"), {"Eyes": "axby"}, steps=8, settings={"agent.actor_layers": [1]})
    assert "No evaluation of Archer has matched the 1 " in caplog.text


def test_the_cheapest_alignment_keeps_the_order():
    assert _align(np.array([[5, 1, 0, 9], [0, 9, 1, 3], [9, 0, 0, 1]], float)) == [1, 2, 3]
