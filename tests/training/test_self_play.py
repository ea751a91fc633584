"""Self-play, and matches between runs."""

import itertools
import json
import sys

import numpy as np
import pytest

import unity_rl
from unity_rl.cli import main
from unity_rl.errors import BadInputError
from unity_rl.runs import checkpoints
from unity_rl.runs.comparing import Comparison, group_by_settings
from unity_rl.runs.folder import RunFolder
from unity_rl.scenes import SCENES
from unity_rl.scenes.common.scene import Cast, Outcome, Scene, vector_brain
from unity_rl.scenes.player.academy import Academy
from unity_rl.spec import ActionSpec
from unity_rl.steps import Actions
from unity_rl.training.self_play.turns import expected_points


class Duel(Scene):
    """Two teams of two share a behaviour, and see only their team's number. After three ticks the higher bids win."""

    casts = tuple(Cast(vector_brain(f"Duel?team={team}", 1, ActionSpec(0, (3,))), count=2) for team in (0, 1))
    default_arenas, max_ticks = 2, 10
    expert = draw = None

    def build(self):
        self.age, self.lead = np.zeros((2, self.arenas))

    def restart(self, arenas):
        self.age[arenas] = self.lead[arenas] = 0

    def observe(self):
        return [[np.full((self.arenas, 2, 1), team)] for team in (1, 2)]

    def advance(self, actions):
        self.age += 1
        self.lead += (actions[0].discrete - actions[1].discrete).sum((1, 2))
        result = (np.sign(self.lead) * (self.age == 3))[:, None]
        return Outcome([result, -result], ended=self.age == 3)


@pytest.fixture(autouse=True)
def duel(monkeypatch):
    monkeypatch.setitem(SCENES, "duel", Duel)
    monkeypatch.setattr("unity_rl.reporting.refresher.PlotRefresher.draw", lambda _: None)


def play(scene, algo, exchanges, settings, **self_play):
    """The agent, and the side whose turn it was at each exchange."""
    with unity_rl.open_env(scene, in_process=True, num_areas=2) as env:
        agent = unity_rl.make_agent(env, algo, steps=1000, settings={"agent.self_play": self_play} | settings)
        step, turns = env.reset(), []
        for _ in range(exchanges):
            turns.append(agent.self_play.turn)
            env.send(actions := agent.act(step))
            agent.observe(step, actions)
            agent.update()
            step = env.receive()
    return agent, "".join(turns)


@pytest.mark.parametrize("algo", ["ppo", "sac", "dqn", "ddpg", "maddpg", "mappo"])
def test_a_symmetric_trainer_sees_one_side_at_a_time(algo):
    small = {"agent.rollout_size": 12} if "ppo" in algo else {"agent.warmup_steps": 24, "agent.batch_size": 4}
    agent, turns = play("duel", algo, 12, small, save_steps=12, team_change=16, window=2)
    (trainer,), member = agent.trainers, agent.self_play.members["Duel"]
    assert turns == "000011110000"
    assert trainer.experience.steps == agent.steps == 48
    assert (trainer.team.size, trainer.plan.instances) == ((4, 1) if algo.startswith("ma") else (1, 4))
    assert trainer.algorithm.updates
    assert ([snapshot.steps for snapshot in member.pool], member.first.steps) == ([36, 48], 0)


@pytest.mark.parametrize("algo", ["dqn", "maddpg"])
def test_no_transition_spans_a_change_of_sides(algo):
    agent, _ = play("duel", algo, 12, {"agent.warmup_steps": 99}, team_change=16)  # in the middle of episodes
    buffer = agent.trainers[0].buffer
    seen, linked = buffer.columns["0.vector"][:, 0, 0], np.flatnonzero(buffer.next >= 0)
    assert set(seen[linked]) == {1, 2}
    assert np.array_equal(seen[linked], seen[buffer.next[linked]])


def test_asymmetric_sides_take_turns_until_each_has_done_its_steps():
    limits = {"brains.Goalie.max_steps": 6, "brains.Striker.max_steps": 32}
    agent, turns = play("soccer", "ppo", 11, limits, team_change=8)
    assert turns == "00111000000"  # two arenas: four strikers and two goalies
    assert (agent.counter.done, agent.progress()) == ({"Striker": 32, "Goalie": 6}, 1)


def test_opponents_are_swapped_between_the_pool_and_the_current_policy():
    agent, _ = play("duel", "ppo", 4, {}, save_steps=8, play_against_latest_model_ratio=0.25)
    member, rng = agent.self_play.members["Duel"], np.random.default_rng(0)
    chosen = [member.swap(16, "1", rng) and member.chosen and member.chosen.steps for _ in range(800)]
    assert [chosen.count(kind) / 800 for kind in (None, 0, 8, 16)] == pytest.approx([0.25] * 4, abs=0.05)
    assert [play("duel", "ppo", n, {}, swap_steps=12)[0].self_play.members["Duel"].played for n in (2, 3)] == [8, 0]


def test_a_policy_that_beats_its_past_gains_what_the_past_loses():
    assert expected_points(1400, 1000) == pytest.approx(10 / 11)
    settings = {"agent.rollout_size": 48, "agent.batch_size": 48, "agent.actor_lr": 0.01}
    agent, _ = play("duel", "ppo", 90, settings, save_steps=20_000, play_against_latest_model_ratio=0)
    member = agent.self_play.members["Duel"]
    assert member.rating > 1220
    assert member.rating + member.first.rating == pytest.approx(2400)


@pytest.mark.parametrize(
    ("experts", "least", "most"), [(["Striker"], 0.9, 1), (["Goalie"], 0, 0.02), (["Striker", "Goalie"], 0.4, 0.75)]
)
def test_soccer_is_an_even_game_that_rewards_skill(experts, least, most):
    academy, rng, goals = Academy(SCENES["soccer"](100, np.random.default_rng(0))), np.random.default_rng(1), []
    step = academy.reset()
    for _ in range(60):
        actions = academy.expert_actions()
        for name, spec in academy.brains.items():
            if spec.behavior not in experts:
                actions[name] = Actions.random(spec.actions, step.brains[name].decisions.allowed, rng)
        step = academy.step(actions)
        goals += [stat.value for stat in step.stats if stat.name == "Soccer/Goal"]
        goalies, strikers = (terminals.group_rewards for terminals, _ in step.brains.values())
        assert np.array_equal(strikers, -goalies.repeat(2))
    assert least <= np.mean(goals) <= most


def train(results, **arguments):
    file = {
        "env": {"path": "duel", "in_process": True},
        "agent": {"algo": "ppo", "rollout_size": 48, "batch_size": 48, "actor_lr": 0.01},
        "brains": {"Duel": {"self_play": {"save_steps": 100, "window": 3, "play_against_latest_model_ratio": 0}}},
        "gif": {"final": False},
    }
    return unity_rl.train(file, results_dir=results, quiet=True, **arguments)


def test_pool_and_ratings_survive_a_resume_and_runs_meet_in_eval(tmp_path, monkeypatch, capsys):
    untrained, run = train(tmp_path, steps=1, run_id="untrained"), train(tmp_path, steps=420, run_id="run")
    folder = RunFolder(run.path)
    before = checkpoints.newest(folder).state["callbacks"]["self_play"]
    assert [snapshot["steps"] for snapshot in before["members"]["Duel"]["pool"]] == [200, 300, 400]
    assert folder.status()["against"]["Duel"]["first"]["win"] > 0.7
    ranked = Comparison(group_by_settings([RunFolder(untrained.path), folder])).rows
    assert [row.name for row in ranked] == ["run", "untrained"] and ranked[0].mean > 0.7
    assert run.models[0].read_bytes() == (folder.final / "Duel.onnx").read_bytes()

    resumed = unity_rl.train(steps=421, run_id="run", results_dir=tmp_path, resume=True, quiet=True)
    assert checkpoints.newest(folder).state["callbacks"]["self_play"]["members"] == before["members"]
    assert resumed.ratings == run.ratings != {"Duel": 1200}
    assert len(list((folder.checkpoints / "opponents").iterdir())) == 4

    (folder.checkpoints / "opponents" / before["members"]["Duel"]["pool"][0]["files"][0]).write_bytes(b"damaged")
    unity_rl.train(steps=425, run_id="run", results_dir=tmp_path, resume=True, quiet=True)
    assert "Resuming without that opponent" in capsys.readouterr().err

    monkeypatch.setattr(sys, "argv", ["unity-rl", "eval", str(run.path), str(untrained.path), "--json", "--sample"])
    with pytest.raises(SystemExit):
        main()
    scores = json.loads(capsys.readouterr().out)["brains"]
    assert [scores[f"Duel?team={team}"]["win"] > 0.7 for team in (0, 1)] == [True, True]
    reverse = unity_rl.evaluate(untrained.models, against=run, sample=True)
    assert min(outcomes.loss for outcomes in reverse.outcomes.values()) > 0.7
    with pytest.raises(BadInputError, match="needs two teams"):
        unity_rl.evaluate(run, against=run, env="ball", settings={"env.in_process": True})


def test_a_lesson_ends_on_the_rating(tmp_path, monkeypatch):
    monkeypatch.setattr(Duel, "parameters", {"stakes": 1.0})
    lessons = [{"value": 1, "completion_criteria": {"measure": "elo", "threshold": 1205}}, {"value": 2}]
    runs = [train(tmp_path, steps=steps, settings={"curriculum.stakes": lessons}) for steps in (12, 300)]
    assert [run.lessons["stakes"] for run in runs] == [0, 1]


def test_turns_snapshots_and_swaps_do_not_depend_on_the_runs_length():
    def first_steps(length):
        with unity_rl.open_env("duel", in_process=True) as env:
            agent = unity_rl.make_agent(env, "ppo", steps=length, settings={"agent.self_play": True})
            step, turns = env.reset(), []
            while agent.steps < 4000:
                turns.append(agent.self_play.turn)
                agent.observe(step, actions := agent.act(step))
                step = env.step(actions)
        member = agent.self_play.members["Duel"]
        return turns, [snapshot.steps for snapshot in member.pool], member.swap_steps

    turns, snapshots, _ = short = first_steps(4000)
    assert short == first_steps(10**7)
    assert len(list(itertools.groupby(turns))) == 4 and turns.count("0") == turns.count("1")
    assert snapshots == [0, 1000, 2000, 3000, 4000]


@pytest.mark.parametrize(("opponents", "chances"), [("prioritised", [0.02, 0.25, 1]), ("uniform", [1, 1, 1])])
def test_opponents_are_drawn_by_how_often_they_beat_the_learner(opponents, chances):
    agent, _ = play("duel", "ppo", 4, {}, save_steps=8, window=3, team_change=1000, opponents=opponents)
    member = agent.self_play.members["Duel"]
    for snapshot, points in zip(member.pool, (0, 0.5, 1), strict=True):
        member.chosen = snapshot
        for _ in range(300):
            member.record("1", points, 0)
    assert member.chances("1") == pytest.approx(np.divide(chances, sum(chances)), abs=1e-3)
    assert member.chances("another side") == pytest.approx([1 / 3] * 3)


def test_results_in_play_move_the_chosen_opponents_strength():
    agent, _ = play("duel", "ppo", 30, {}, save_steps=1000, play_against_latest_model_ratio=0)
    (snapshot,) = agent.self_play.members["Duel"].pool
    assert snapshot.strengths.keys() == {"0"} and snapshot.strengths["0"] != 0.5


def test_a_behaviour_that_never_learnt_is_not_rated(tmp_path, caplog):
    settings = {"env.in_process": True, "env.num_areas": 2, "gif.final": False, "agent.rollout_size": 64}
    settings |= {"agent.self_play.team_change": 10**6, "eval.episodes": 2}
    run = unity_rl.train(env="soccer", algo="mappo", steps=300, results_dir=tmp_path, settings=settings)
    assert run.ratings.keys() == {"Striker"}
    assert "Goalie is rated" not in caplog.text and "Goalie never learnt" in caplog.text
