"""Runs that are given no length, or one in minutes."""

import itertools

import gymnasium
import numpy as np
import pytest

import unity_rl
from tests.broken_scenes import Sound
from unity_rl.evaluation.studies.study import read_study
from unity_rl.runs.folder import RunFolder
from unity_rl.scenes import SCENES
from unity_rl.training.callbacks import page, plateau
from unity_rl.training.evaluation import budget, horizon, trend
from unity_rl.training.evaluation.trend import Point
from unity_rl.training.outcome import NOTHING_LEARNT, STOPPED_IMPROVING

QUICK = {"env.in_process": True, "gif.final": False, "agent.algo": "ppo", "agent.epochs": 2}


def train(folder, **more):
    return unity_rl.train(results_dir=folder, quiet=True, **{"env": "point", "settings": QUICK} | more)


class StopAt(unity_rl.Callback):
    def __init__(self, last_step):
        super().__init__()
        self._last_step = last_step

    def on_step(self):
        if self.steps > self._last_step:
            self.stop("enough")


@pytest.fixture(autouse=True)
def small_scene(monkeypatch):
    monkeypatch.setitem(SCENES, "point", Sound)
    monkeypatch.setattr(plateau, "LEAST_STEPS", 5000)
    monkeypatch.setattr(plateau, "PATIENCE_WITHOUT_GAIN", 15_000)


def test_a_run_ends_when_it_has_stopped_improving_and_a_length_takes_it_on(tmp_path):
    run = train(tmp_path)
    assert run.stopped_because == STOPPED_IMPROVING and not run.findings
    assert RunFolder(run.path).config().run.steps is None
    longer = unity_rl.train(results_dir=tmp_path, run_id=run.path.name, resume=True, steps=run.steps + 500, quiet=True)
    assert longer.steps >= run.steps + 500


class Tightrope(gymnasium.Env):
    """Each step pays 1, and only a fall ends an episode."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._lean = 0.0
        return np.float32([0]), {}

    def step(self, action):
        self._lean += 0.3 * (2 * action - 1) + self.np_random.uniform(-0.05, 0.05)
        return np.float32([self._lean]).clip(-1, 1), 1.0, abs(self._lean) > 1, False, {}


class Evaluations(unity_rl.Callback):
    """Notes the step of each policy that is scored."""

    def __init__(self):
        super().__init__()
        self.policy_steps = []

    def on_evaluation(self, evaluation, scalars):
        self.policy_steps.append(evaluation.policy_step)


def test_a_policy_that_never_fails_stops_at_one_verdict_though_the_horizon_grows(tmp_path, monkeypatch):
    monkeypatch.setattr(horizon, "USUAL", 20)
    monkeypatch.setattr(plateau, "USUAL", 20)
    monkeypatch.setattr(plateau, "VERDICTS", 1000)
    settings = {"gif.final": False, "env.num_envs": 8, "agent.algo": "ppo", "agent.epochs": 2}
    run = train(tmp_path, env=f"python:{__name__}:Tightrope", settings=settings, callbacks=[StopAt(40_000)])
    assert run.stopped_because == STOPPED_IMPROVING


def test_only_a_run_with_no_length_is_scored_beyond_its_share_whenever_it_has_doubled(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "SHARE_IF_LOST", 1e-6)
    monkeypatch.setattr(plateau, "LEAST_STEPS", 10**6)
    train(tmp_path, callbacks=[open_ended := Evaluations(), StopAt(20_000)])
    train(tmp_path, callbacks=[with_a_length := Evaluations()], steps=20_000)

    before_the_end = open_ended.policy_steps[:-1]
    assert len(before_the_end) >= 3 and len(with_a_length.policy_steps) == 1
    assert all(2 * earlier <= later < 2.2 * earlier for earlier, later in itertools.pairwise(before_the_end))


def test_a_plateau_at_random_play_ends_late_and_with_a_finding(tmp_path):
    run = train(tmp_path, settings=QUICK | {"agent.actor_lr": 1e-12, "run.sample": True})
    assert run.stopped_because == NOTHING_LEARNT and run.steps >= 15_000
    assert "nothing_learnt" in [finding.kind for finding in run.findings]


def test_a_run_does_not_end_in_the_middle_of_a_curriculum(tmp_path, monkeypatch):
    monkeypatch.setattr(Sound, "parameters", {"unused": 1.0})

    lessons = [{"value": 1, "completion_criteria": {"measure": "reward", "threshold": 1e9}}, {"value": 2}]
    settings = QUICK | {"agent.actor_lr": 1e-12, "run.sample": True, "curriculum.unused": lessons}
    assert train(tmp_path, settings=settings, callbacks=[StopAt(25_000)]).stopped_because == "enough"


def test_updates_pause_while_a_target_is_confirmed(tmp_path):
    class Watch(unity_rl.Callback):
        updates_while_confirming = ()  # in each such step
        updates = 0

        def on_step(self):
            before, self.updates = self.updates, self.group.trainers[0].algorithm.updates
            if self.runner.may_be_done:
                self.updates_while_confirming += (self.updates - before,)

    settings = {"env.in_process": True, "gif.final": False, "run.target_return": -100, "agent.update_every": 64}
    settings["env.num_areas"] = 128  # so many that a first scoring takes only some, and needs confirming
    run = train(tmp_path, settings=settings, callbacks=[watch := Watch()])
    assert run.stopped_because == "target reached"
    assert len(watch.updates_while_confirming) > 5 and watch.updates > 0 == sum(watch.updates_while_confirming)


def test_minutes_end_a_run_by_the_clock_with_its_model(tmp_path):
    run = train(tmp_path, minutes=0.02)
    assert run.stopped_because == "minutes done" and run.seconds >= 1.2 and run.models[0].exists()


@pytest.mark.parametrize(
    ("earlier", "recent", "is_level"),
    [
        (Point(1, 99, 1, 50), Point(2, 100, 1, 50), True),
        (Point(1, 90, 1, 50), Point(2, 100, 1, 50), False),
        (Point(1, 99, 30, 3), Point(2, 100, 30, 3), False),  # luck could hide a gain
        (Point(1, 100, 30, 3), Point(2, 80, 30, 3), True),
    ],
)
def test_a_curve_is_level_when_no_worthwhile_gain_can_be_hidden_in_it(earlier, recent, is_level):
    assert trend.has_levelled_off(recent, earlier, start=0) == is_level


@pytest.mark.parametrize(
    ("earlier", "recent", "is_rising"),
    [
        (Point(1, 90, 5, 500), Point(2, 100, 5, 500), True),
        (Point(1, 99, 1, 500), Point(2, 100, 1, 500), False),  # certain, but only as exploration fades
        (Point(1, 90, 50, 20), Point(2, 100, 50, 20), False),
    ],
)
def test_training_returns_count_as_rising_only_by_a_certain_and_worthwhile_gain(earlier, recent, is_rising):
    assert trend.is_clearly_rising(recent, earlier, start=0) == is_rising


def test_a_long_runs_training_returns_take_few_points_and_lose_no_episode():
    points = []
    for step in range(1, 20_001):
        points = trend.extended(points, Point(step, step % 2, 0, 1))
    assert len(points) < 250 and trend.pooled(points) == pytest.approx((20_000, 0.5, 0.5, 20_000, 0))


def test_a_run_goes_on_while_only_its_training_returns_rise(tmp_path, monkeypatch):
    monkeypatch.setattr(trend, "has_levelled_off", lambda *_: True)
    with_them = train(tmp_path)
    monkeypatch.setattr(trend, "is_clearly_rising", lambda *_: False)
    assert with_them.stopped_because == STOPPED_IMPROVING and with_them.steps > train(tmp_path).steps


def test_a_run_that_reached_its_target_shows_that_policy_and_has_nothing_left_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "NOTING_SHARE", 1e-9)
    run = train(tmp_path, settings=QUICK | {"run.target_return": -100})
    assert run.stopped_because == "target reached" and read_study(RunFolder(run.path)).step == run.best_step

    again = {"results_dir": tmp_path, "run_id": run.path.name, "resume": True, "quiet": True}
    assert unity_rl.train(**again).stopped_because == "nothing left to do"
    assert unity_rl.train(**again, steps=run.steps + 300, settings={"run.target_return": 1e9}).steps > run.steps


def test_force_does_not_replace_a_run_with_one_of_the_default_scene(tmp_path):
    run = train(tmp_path, steps=100)
    with pytest.raises(unity_rl.BadInputError, match=r"trained in point.*--env"):
        unity_rl.train(results_dir=tmp_path, run_id=run.path.name, force=True, steps=100, quiet=True)
    assert run.models[0].exists()
