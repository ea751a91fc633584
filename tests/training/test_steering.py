"""Reward weights, limits and style dials, from the flags to the exported model."""

import json
import shutil
import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import unity_rl
from tests import toy_envs
from unity_rl.algorithms.steering.multiplier import Multiplier
from unity_rl.cli import main
from unity_rl.errors import BadInputError
from unity_rl.evaluation.limits import limit_verdicts
from unity_rl.evaluation.scores import Sample, Tally
from unity_rl.experience.buffer import LEDGER
from unity_rl.onnx_export.model import Model
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.settings.config import EvalSettings
from unity_rl.settings.steering import Limit
from unity_rl.spec import ActionSpec
from unity_rl.steps import NamedColumns
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.evaluation.contest import Contest, Pairing
from unity_rl.training.saving import load_trainers, restore_replay


class Throttle(gymnasium.Env):
    """Two steps at a speed from 0 to 1, which pays `speed` and costs `wear`. The best one is 0.8 over wear's weight."""

    observation_space = spaces.Box(0, 2, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.clock = 0
        return np.zeros(1, np.float32), {"unity_rl": {"styles": {"care": 0.5}}}

    def step(self, action):
        self.clock += 1
        speed = (float(action[0]) + 1) / 2
        parts = {"speed": 1.6 * speed, "wear": -(speed**2)} | ({"finish": 0.5} if self.clock == 2 else {})
        info = {"unity_rl": {"reward_parts": parts, "events": {"noise": speed}}, "fuel": 1 + speed}
        return np.full(1, self.clock, np.float32), sum(parts.values()) + 0.125, self.clock == 2, False, info


gymnasium.register("Throttle-v0", Throttle)
SCENE = "gym:tests.training.test_steering:Throttle-v0"
QUICK = {"env.num_areas": 16, "gif.final": False, "run.threads": 1, "run.device": "cpu", "eval.episodes": 16}
QUICK |= toy_envs.settings_of("sac", update_every=8)


def train(folder, steps, resume=False, **agent):
    settings = ({} if resume else QUICK) | {f"agent.{key}": value for key, value in agent.items()}
    named = {"results_dir": folder, "run_id": "run", "resume": resume, "quiet": True}
    return unity_rl.train(env=SCENE, steps=steps, settings=settings, **named)


def command(capsys, *words):
    capsys.readouterr()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["unity-rl", *map(str, words)])
        main()
    printed = capsys.readouterr()
    assert stop.value.code == 0, printed.err
    return printed.out


def stored_speeds_and_rewards(agent):
    (trainer,) = agent.trainers
    rows = np.flatnonzero(trainer.buffer.next >= 0)
    speeds = (trainer.buffer.columns["0.continuous"][rows, 0, 0] + 1) / 2
    return speeds, trainer.experience.rewards(rows, trainer.buffer.next[rows])[:, 0]


@pytest.fixture
def env():
    with unity_rl.open_env(SCENE) as env:
        yield env


@pytest.fixture(scope="module")
def short_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("short"), 200, reward_weights={"speed": 2}).path


def test_resuming_reweights_the_replay_that_was_stored(short_run, tmp_path, env):
    shutil.copytree(short_run, tmp_path / "run")
    run = train(tmp_path, 240, resume=True, reward_weights={"wear": 3, "finish": 0})
    speeds, rewards = stored_speeds_and_rewards(unity_rl.load_agent(run, env))
    assert len(rewards) > 200
    np.testing.assert_allclose(rewards, 2 * 1.6 * speeds - 3 * speeds**2 + 0.125, atol=1e-5)


def test_replay_that_lacks_a_new_limits_key_is_filled_anew(short_run, tmp_path, env):
    shutil.copytree(short_run, tmp_path / "run")
    run = train(tmp_path, 300, resume=True, limits=["fuel<=3"])
    assert "filled anew" in (run.path / "logs/trainer.log").read_text()
    (trainer,) = unity_rl.load_agent(run, env).trainers
    following = trainer.buffer.next[trainer.buffer.next >= 0]
    assert 0 < len(following) < 150 and trainer.steering.ledger.event("fuel", following).min() >= 1


def test_replay_from_before_the_ledger_is_kept_only_while_nothing_needs_it(short_run):
    kept = []
    for weights in ({}, {"wear": 2}):
        saved = checkpoints.newest(RunFolder(short_run))
        saved.state["trainers"][0]["counters"]["steering"]["ledger"]["is_complete"] = False
        saved.state["trainers"][0]["settings"]["reward_weights"] = weights
        (trainer,) = load_trainers(saved)
        restore_replay(saved, 0, trainer)
        kept.append((bool(trainer.buffer.transitions), trainer.steering.ledger.is_complete))
    assert kept == [(True, False), (False, True)]


class PaidCues(toy_envs.Cues):
    """Teams whose members are each paid their own id, as the part `wage`."""

    def _records(self, name, **given):
        records = super()._records(name, **given)
        wages = records.ids.astype(np.float32)
        parts = NamedColumns(("wage",), wages[:, None])
        return type(records)(**vars(records) | {"rewards": wages, "group_rewards": 0 * wages, "reward_parts": parts})


@pytest.mark.parametrize("pool_rewards", [False, True])
def test_a_teams_parts_go_to_the_slots_that_its_rewards_go_to(pool_rewards):
    env = PaidCues({"A": (ActionSpec(1), 2), "B": (ActionSpec(1), 1)}, arenas=2, grouped=True)
    agent = toy_envs.make(env, "masac", 60, pool_rewards=pool_rewards, reward_weights={"wage": 0.5})
    (trainer,) = toy_envs.train(env, agent).trainers
    rows = np.flatnonzero(trainer.buffer.next >= 0)
    paid = trainer.buffer.columns["reward"][trainer.buffer.next[rows]]
    assert paid.max() >= 100 and trainer.buffer.columns[LEDGER].shape[1:] == (3, 1)
    np.testing.assert_allclose(trainer.experience.rewards(rows, trainer.buffer.next[rows]), paid / 2)


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_multiplier_finds_the_price_at_any_scale(scale):
    """The event's chance falls with its price, and is 0.05 at a third of the return."""
    limit, multiplier, rng, amounts = Limit("crash", 1, 0.05 * scale), Multiplier(), np.random.default_rng(0), []
    for _ in range(6000):
        chance = 0.5 / (1 + 27 * scale * multiplier.price(limit, return_size=1))
        amounts.append(scale * (rng.random() < chance))
        multiplier.take_episode(limit, amounts[-1], updates=50)
    assert 0.8 * limit.bound < np.mean(amounts[1000:]) <= limit.bound
    assert not multiplier.is_exhausted


def test_a_beginner_pays_next_to_nothing_for_breaking_a_limit():
    limit, multiplier = Limit.parse("miss<=1"), Multiplier()
    for _ in range(40):
        multiplier.take_episode(limit, 8.0, updates=50)
    assert 0 < 8 * multiplier.price(limit, return_size=1) < 0.05


def test_a_limit_is_kept_without_giving_up_the_task(tmp_path, monkeypatch):
    monkeypatch.setattr("unity_rl.algorithms.steering.multiplier.RESPONSE_UPDATES", 50)  # so small a task is quick
    monkeypatch.setattr("unity_rl.algorithms.steering.multiplier.CEILING_UPDATES", 200)
    run = train(tmp_path, 5000, limits=["noise<=1", "fuel>=2.2"])  # left alone, it makes a noise of 1.6
    assert [verdict.is_kept for verdict in run.limits] == [True, True]
    assert run.limits[0].amount > 0.7


def test_the_closing_lines_and_the_page_say_how_each_limit_stands(tmp_path, capsys):
    settings = [f"--set={key}={json.dumps(value)}" for key, value in QUICK.items()]
    flags = ["--limit", "fuel<=1", "--limit", "noise>=0", "--limit", "nois<=1", "--reward-weight", "waer=2"]
    printed = command(
        capsys,
        *("train", "--env", SCENE, "--steps", 300, "--results-dir", tmp_path, "--run-id", "run", *settings, *flags),
    )
    assert "limit noise>=0: kept" in printed and "limit nois<=1: not checked" in printed
    assert "limit fuel<=1: broken" in printed
    page = RunFolder(tmp_path / "run").page.read_text()
    assert '<tr class="alarming"><td>Limit fuel&lt;=1' in page and "<tr><td>Limit noise&gt;=0" in page
    log = (tmp_path / "run/logs/trainer.log").read_text()
    assert "Did you mean 'wear'" in log and "Did you mean 'noise'" in log


def test_a_limit_that_no_price_meets_is_reported_as_such():
    limit, multiplier, outcomes = Limit.parse("fuel<=1"), Multiplier(), []
    for episodes in (5, 150):
        for _ in range(episodes):
            multiplier.take_episode(limit, 2.0, updates=100)
        status = {"limits": {"Kart": {"fuel<=1": {"is_reported": True, "is_exhausted": multiplier.is_exhausted}}}}
        (verdict,) = limit_verdicts({"Kart?team=0": SimpleNamespace(events={"Info/fuel": 2.0})}, status)
        outcomes.append(verdict.outcome.partition(",")[0])
    assert outcomes == ["broken", "could not be met"]


@pytest.mark.parametrize(
    ("settings", "worse", "better"),
    [
        ({"limits": ["noise<=1"]}, Sample(9, events={"noise": 1.01}), Sample(1, events={"noise": 1})),
        ({"limits": ["noise<=1"]}, Sample(9, events={"noise": 3}), Sample(1, events={"noise": 2})),
        ({"limits": ["noise<=1"]}, Sample(1), Sample(9, events={"noise": 1})),
        ({"reward_weights": {"wear": 0}}, Sample(9), Sample(1, reward_parts={"wear": -10})),
        (
            {"reward_weights": {"wear": [1, 3]}},
            Sample(9, reward_parts={"wear": -5}, styles={"care": 1}),
            Sample(1, reward_parts={"wear": -5}, styles={"care": 0}),
        ),
    ],
)
def test_the_best_model_is_chosen_by_limits_and_then_by_the_reweighted_return(env, settings, worse, better):
    (trainer,) = toy_envs.train(env, toy_envs.make(env, "sac", 8, **settings)).trainers
    (brain,) = env.brains
    for samples in ((worse, better), (better, worse)):
        old, new = (Candidate(step, {trainer: {}}, dict.fromkeys(trainer.team.role_of, ()), {}) for step in (1, 2))
        contest = Contest(new, old, None, {one: [Pairing(one)] for one in (old, new)}, [], EvalSettings(), True)
        for candidate, sample in zip((old, new), samples, strict=True):
            contest.record(Pairing(candidate), Tally({brain: [sample] * 4}))
        assert contest.leader is (old, new)[samples.index(better)]


@pytest.fixture(scope="module")
def styled_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("styled"), 4000, reward_weights={"wear": "1:4"})


def test_one_model_learns_every_value_of_its_dial(styled_run, capsys):
    (by_value,) = unity_rl.evaluate(styled_run, episodes=1).dials.values()
    speeds = [score.events["noise"] / 2 for scores in by_value.values() for score in scores.values()]
    assert speeds == sorted(speeds, reverse=True)
    assert speeds == pytest.approx([0.8 / (1 + 3 * value) for value in by_value], abs=0.12)
    assert "with care at 0.75: mean return" in command(capsys, "eval", styled_run.path, "--episodes", 1)


@pytest.mark.parametrize("model_format", [2, 3])
def test_an_export_can_fix_the_dial(styled_run, env, model_format):
    (fixed,) = unity_rl.export(styled_run, styles={"care": 0.9}, format=model_format)
    assert fixed.parent.name == "care-0.9" and unity_rl.check(fixed).ok
    env.reset()
    (spec,) = env.brains.values()

    def act(path, dials):
        observations = [np.ones((2, 1), np.float32), np.array(dials, np.float32)[:, None]]
        return Model(path).act(spec, observations, np.ones((2, 0), bool))[0].continuous

    np.testing.assert_allclose(act(fixed, [0, 0.5]), act(styled_run.models[0], [0.9, 0.9]), atol=1e-5)


def test_eval_can_hold_the_dial(styled_run, capsys):
    def noise(value):
        printed = command(capsys, "eval", styled_run.path, "--episodes", 1, "--json", "--style", f"care={value}")
        (score,) = json.loads(printed)["brains"].values()
        return score["events"]["noise"]

    assert noise(0) > 2 * noise(1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"styles": {"cre": 1}}, "Did you mean 'care'"),
        ({"styles": {"care": 2}}, "from 0 to 1"),
        ({"styles": {"care": 1}, "out": "own"}, "models that the run has scored"),
    ],
)
def test_a_bad_style_is_refused(styled_run, keywords, message):
    with pytest.raises(BadInputError, match=message):
        unity_rl.export(styled_run, **keywords | ({"out": styled_run.path} if "out" in keywords else {}))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"limits": ["crash<0.05"]}, 'Write a limit as "crash<=0.05"'),
        ({"limits": ["crash<=1", "crash <= 2"]}, "from the same side"),
        ({"limits": ["crash<=1", "crash>=2"]}, "within both"),
        ({"reward_weights": {"crash": "much"}}, "Give a weight such as 2"),
        ({"reward_weights": {"crash": [1, 1]}}, "would do nothing"),
        ({"reward_weights": {"crash": [0, 1]}}, "A has no style dial. Give its agents a Style Dial named 'crash'"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(BadInputError, match=message):
        toy_envs.make(toy_envs.Cues({"A": (ActionSpec(1), 1)}), "sac", **settings)
