"""Jitter catches twitching, follows each agent on its own, and reaches every score."""

import numpy as np
import pytest
import torch

import unity_rl
from tests.games import Game
from tests.toy_envs import run_evaluation
from unity_rl.evaluation.jitter import Jitter, JitterMeter
from unity_rl.spec import ActionSpec
from unity_rl.steps import Actions


def jitter_of(spec, continuous=None, choices=None, allowed=None):
    count = len(choices if continuous is None else continuous)
    actions = Actions.zeros(spec, count)
    for column, values in ((actions.continuous, continuous), (actions.discrete, choices)):
        if values is not None:
            column[:] = np.reshape(values, (count, -1))
    allowed = np.ones((count, spec.choices), bool) if allowed is None else np.array(allowed, bool)
    meter = JitterMeter(spec)
    for row in range(count):
        meter.add(actions, allowed, row)
    return Jitter.of([meter.reversals()])


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([0.3] * 9, 0),
        (np.linspace(-1, 1, 9), 0),
        ([-1, -1, 1, 1], 0),
        ([-1, 1] * 400, 1),  # longer than a meter holds
        ([0, 0.2] * 5, 0.1),
        ([0, 1, 0.8, 0.8], 0.05),
        ([0, 1], None),
    ],
)
def test_continuous_jitter_is_what_is_taken_back(actions, expected):
    assert jitter_of(ActionSpec(1), actions) == (pytest.approx(expected), None)


@pytest.mark.parametrize(
    ("choices", "expected"), [([0, 1, 2], 0), ([1, 1, 2, 2, 1, 1], 0), ([1, 2] * 5, 1), ([0, 0, 1, 0, 0, 0], 0.25)]
)
def test_choice_jitter_is_going_straight_back(choices, expected):
    assert jitter_of(ActionSpec(0, (3,)), choices=choices) == (None, expected)


def test_a_change_that_the_mask_forces_is_no_jitter():
    reloading = [[1, 1, 1, 1], [1, 1, 1, 0]] * 4
    assert jitter_of(ActionSpec(0, (2, 2)), choices=[[0, 1], [0, 0]] * 4, allowed=reloading).choices == 0
    assert jitter_of(ActionSpec(0, (2, 2)), choices=[[0, 1], [0, 0]] * 4).choices == 0.5


def test_random_play_has_the_documented_jitter():
    rng = np.random.default_rng(0)
    jitter = jitter_of(ActionSpec(1, (3,)), rng.uniform(-1, 1, 8000), rng.integers(3, size=8000))
    assert jitter == pytest.approx((1 / 6, 2 / 9), abs=0.015)
    assert str(Jitter(0.1, 0.025)) == "10.0% in continuous actions and 2.5% in choices"


class Scripted:
    """A's agents each hold an action of their own, which changes with the episode. B's flip at every decision."""

    def __init__(self):
        self.signs = {}

    def is_scored(self, brain):
        return True

    def act(self, step):
        actions = {}
        for brain, (_, decisions) in step.brains.items():
            for agent in decisions.ids.tolist():
                self.signs[agent] = -self.signs.get(agent, 1) if brain.startswith("B") else (-1) ** (agent // 2)
            signs = np.float32([self.signs[agent] for agent in decisions.ids.tolist()]).reshape(-1, 1)
            actions[brain] = Actions(signs / 2, np.zeros((len(signs), 0), int))
        return actions


@pytest.mark.parametrize("layout", ["rivals", "turns"])
def test_jitter_follows_each_agents_own_decisions(layout):
    scores = run_evaluation(Game(layout, "uneven", new_ids=True), Scripted(), 20, 10_000).brains
    assert (scores["A?team=0"].jitter, scores["B?team=1"].jitter) == ((0, None), (0.5, None))
    assert str(scores["B?team=1"]).endswith("; jitter 50.0%")


def test_a_run_logs_its_jitter_and_keeps_it_with_the_best_model(tmp_path):
    torch.set_num_threads(1)
    named = {"env": "ball", "algo": "ppo", "steps": 600, "results_dir": tmp_path, "run_id": "run", "quiet": True}
    settings = {"env.in_process": True, "gif.final": False, "run.sample": True}
    (score,) = unity_rl.train(**named, settings=settings).scores.values()
    assert score.continuous_jitter > 0.02 and score.choice_jitter is None
    assert "Evaluation/Continuous Jitter" in (tmp_path / "run" / "measures.csv").read_text()
    assert list(unity_rl.train(**named, resume=True).scores.values()) == [score]
    (played,) = unity_rl.train(**named, inference=True).scores.values()
    assert played.continuous_jitter == pytest.approx(score.continuous_jitter, rel=0.3)
