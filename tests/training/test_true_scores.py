"""What a run says of its models is true, whatever the scene does."""

import math

import pytest

import unity_rl
from tests.unruly import Unruly, train
from unity_rl.adapters.vanishing import Vanishing
from unity_rl.runs import checkpoints
from unity_rl.runs.comparing import best_score
from unity_rl.runs.folder import RunFolder
from unity_rl.spec import ActionSpec, BrainSpec
from unity_rl.steps import BrainStep, Records, Step
from unity_rl.training.callbacks.evaluator import Evaluator
from unity_rl.training.saving import load_trainers


@pytest.mark.parametrize("gap", [20, 80])  # before the first evaluation, and after it
def test_a_behaviour_that_appears_late_is_evaluated_before_a_target_counts(monkeypatch, tmp_path, gap):
    player = Unruly(("Early", "Late"), entrance_gap=gap)
    run = train(monkeypatch, tmp_path, player, 4000, {"run.target_return": 0.1, "eval.every": 400})
    assert run.stopped_because == "target reached" and run.scores.keys() == {"Early", "Late"}
    assert unity_rl.evaluate(run).brains.keys() == {"Early", "Late"}


def test_a_listed_behaviour_that_never_appears_reaches_no_target(monkeypatch, tmp_path):
    settings = {"run.target_return": 0.1, "eval.every": 200, "brains.Absent.gamma": 0.9}
    assert train(monkeypatch, tmp_path, Unruly(), 600, settings).stopped_because == "steps done"


def test_evaluation_waits_for_whole_episodes_however_many_agents_there_are(monkeypatch, tmp_path):
    player = Unruly(agents=1000, length=60, pays_at_the_end=True)
    score = train(monkeypatch, tmp_path, player, 62_000, {"agent.epochs": 1}).scores["Echo"]
    assert (score.episodes, score.unfinished) == (1000, 0) and score.mean > 0.5


def test_episodes_that_never_end_are_scored_briefly_over_equal_decisions(monkeypatch, tmp_path):
    player = Unruly(length=10**9)
    run = train(monkeypatch, tmp_path, player, 2000)
    score = run.scores["Echo"]
    assert (score.horizon, score.length, score.unfinished) == (40, 40, score.episodes) and player.decisions < 3000
    assert "episodes of at most 40 decisions" in str(score)


def test_one_endless_behaviour_does_not_hold_up_the_others(monkeypatch, tmp_path):
    class Refereed(Unruly):
        def _report(self, brain):
            self.length = 10**9 if brain == "Referee" else 5
            return super()._report(brain)

    run = train(monkeypatch, tmp_path, player := Refereed(("Echo", "Referee")), 4000)
    assert [score.is_whole for score in run.scores.values()] == [True, False] and player.decisions < 8000


def test_vanished_agents_are_let_go_with_one_warning(monkeypatch, tmp_path, caplog):
    player = Unruly(agents=32, vanishing=0.25)
    run = train(monkeypatch, tmp_path, player, 20_000)
    assert run.scores["Echo"].unfinished == 0 and player.decisions < 1.4 * 20_000
    assert caplog.text.count("without ending its episode") == 1
    assert checkpoints.newest(RunFolder(run.path)).plans[0].instances < 100


def watching():
    spec, watch = BrainSpec("A", (), ActionSpec(1)), Vanishing()

    def let_go(*deciding, ending=()):
        return watch.update(Step({"A": BrainStep(Records.of(spec, ending, []), Records.of(spec, deciding, []))}))

    return let_go


def test_an_agent_that_decides_rarely_is_kept_and_teaches_patience():
    let_go = watching()
    assert not any(let_go(1, *[2] * (time % 3000 == 0)) for time in range(6001))
    assert not any(let_go(1, 3) for _ in range(11_000))
    assert [agent for _ in range(1100) for agent in let_go(1, 3)] == [2]


def test_a_long_wait_is_no_vanishing_while_others_come_and_go_under_new_ids():
    let_go = watching()
    assert not let_go(0, 1)
    assert not any(let_go(agent + 1, ending=[agent]) for agent in range(1, 5000))


def test_a_groups_episode_counts_once_in_the_error(monkeypatch, tmp_path):
    run = train(monkeypatch, tmp_path, Unruly(agents=32, group_size=16, luck=5), 100, {"eval.episodes": 640})
    score = run.scores["Echo"]
    assert score.error == pytest.approx(score.std / math.sqrt(39), rel=0.05)


def test_the_old_best_is_scored_again_in_the_scene_as_it_is_now(monkeypatch, tmp_path):
    before = train(monkeypatch, tmp_path, Unruly(), 600).scores["Echo"].mean
    after = train(monkeypatch, tmp_path, Unruly(pay=0.25), 700, resume=True).scores["Echo"].mean
    assert before > 0.5 and 0.1 < after < 0.25


def test_an_old_best_that_has_not_been_scored_again_is_not_quoted(monkeypatch, tmp_path):
    class Paused(Unruly):
        def receive(self):
            if self._time == 2:
                raise KeyboardInterrupt
            return super().receive()

    assert train(monkeypatch, tmp_path, Unruly(), 600).scores
    run = train(monkeypatch, tmp_path, Paused(), 700, resume=True)
    assert run.scores == {} and best_score(RunFolder(run.path)) is None


def trainer_of(run):
    (trainer,) = load_trainers(checkpoints.newest(RunFolder(run.path)))
    return trainer


def test_more_steps_wind_back_neither_exploration_nor_the_discount(monkeypatch, tmp_path):
    player, seen = Unruly(length=400), []
    settings = {"agent.update_every": 200, "agent.pace": "length"}
    first = trainer_of(train(monkeypatch, tmp_path, player, 4000, settings, algo="ddpg"))
    assert first.experience.gamma == pytest.approx(0.99)

    def stop(self):
        seen.append((self.group.trainers[0].experience.gamma, self.group.trainers[0].experience.progress))
        self.runner.stop_reason = "interrupted"

    monkeypatch.setattr(Evaluator, "on_step", stop)
    second = trainer_of(train(monkeypatch, tmp_path, player, 400_000, settings, algo="ddpg", resume=True))
    assert seen == [pytest.approx((0.99, 0.01), abs=1e-3)] and second.experience.peak_progress == 1


def test_a_changed_discount_takes_effect(monkeypatch, tmp_path):
    assert trainer_of(train(monkeypatch, tmp_path, Unruly())).experience.gamma < 0.95
    assert (
        trainer_of(train(monkeypatch, tmp_path, Unruly(), 700, {"agent.gamma": 0.995}, resume=True)).experience.gamma
        == 0.995
    )


@pytest.mark.parametrize("size", [48, 5000])
@pytest.mark.parametrize(("algo", "key"), [("ppo", "rollout_size"), ("sac", "replay_size")])
def test_a_changed_storage_size_is_taken_with_the_newest_rows(monkeypatch, tmp_path, algo, key, size):
    settings = {f"agent.{key}": 400} | ({"agent.update_every": 50} if algo == "sac" else {})
    train(monkeypatch, tmp_path, Unruly(), 1000, settings, algo=algo)
    run = train(monkeypatch, tmp_path, Unruly(), 1200, {f"agent.{key}": size}, algo=algo, resume=True)
    trainer = trainer_of(run)
    checkpoints.newest(RunFolder(run.path)).restore_replay(0, buffer := trainer.buffer)
    assert getattr(trainer.plan.settings, key) == size
    assert buffer.columns["flags"][buffer.next >= 0].any((1, 2)).all()
    if algo == "sac":
        assert buffer.transitions == pytest.approx(min(size * 5 / 6, 400 * 5 / 6 + 200), abs=40)
