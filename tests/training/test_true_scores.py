"""What a run says of its models is true, whatever the scene does."""

import math

import pytest

import unity_rl
from tests.unruly import Unruly, train
from unity_rl.adapters.vanishing import Vanishing
from unity_rl.evaluation.scores import Evaluation, Score
from unity_rl.runs import checkpoints
from unity_rl.runs.comparing import best_score
from unity_rl.runs.folder import RunFolder
from unity_rl.spec import ActionSpec, BrainSpec, BrainStep, Records, Step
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


def test_endless_episodes_give_no_score_and_a_short_evaluation(monkeypatch, tmp_path, caplog):
    player = Unruly(length=10**9)
    run = train(monkeypatch, tmp_path, player, 2000, {"run.target_return": -1})
    assert (run.scores["Echo"].unfinished, run.stopped_because) == (8, "steps done") and player.decisions < 2600
    assert "could not judge Echo: its episodes did not end" in caplog.text
    assert run.models[0].read_bytes() == (run.path / "final/Echo.onnx").read_bytes()
    assert ",eval," not in (run.path / "metrics.csv").read_text()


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


def test_an_agent_that_decides_rarely_is_kept_and_teaches_patience():
    spec, watch = BrainSpec("A", (), ActionSpec(1)), Vanishing()

    def let_go(*ids):
        return watch.update(Step({"A": BrainStep(Records.empty(spec), Records.of(spec, ids, []))}))

    assert not any(let_go(1, *[2] * (time % 300 == 0)) for time in range(601))
    assert not any(let_go(1, 3) for _ in range(1000))
    assert [agent for _ in range(300) for agent in let_go(1, 3)] == [2]


def test_a_groups_episode_counts_once_in_the_error(monkeypatch, tmp_path):
    run = train(monkeypatch, tmp_path, Unruly(agents=32, group_size=16, luck=5), 100, {"eval.episodes": 640})
    score = run.scores["Echo"]
    assert score.error == pytest.approx(score.std / math.sqrt(39), rel=0.05)


@pytest.mark.parametrize(
    ("means", "scored_again", "handed_over"),
    [
        ([0.5, 0.6, 0.2], 0.5, 0),  # 0.6 is within the noise of 0.5, and the last is clearly worse
        ([0.2, 0.6, 0.2], 0.6, 1),
        ([0.2, 0.9, 0.5], 0.55, 2),  # the holder was lucky
        ([0.5, 0.2, 0.45], None, 2),  # the last is as good, as far as anyone can tell
    ],
)
def test_luck_does_not_pick_the_best_model(monkeypatch, tmp_path, means, scored_again, handed_over):
    told, models = iter([*means, scored_again]), []

    def play(self, player, expected):
        models.append(self.group.export()["Echo"][0])
        return Evaluation({"Echo": Score(next(told), 0.3, 20, 5, 0, error=0.07)}, {}, 0)

    monkeypatch.setattr(Evaluator, "play", play)
    run = train(monkeypatch, tmp_path, Unruly(), 1200, {"eval.every": 400, "agent.rollout_size": 128})
    assert len(set(models)) == 3 and run.models[0].read_bytes() == models[handed_over]
    assert run.scores["Echo"].mean == (means[2] if handed_over == 2 else scored_again)


def test_the_old_best_is_scored_again_in_the_scene_as_it_is_now(monkeypatch, tmp_path):
    before = train(monkeypatch, tmp_path, Unruly(), 600).scores["Echo"].mean
    after = train(monkeypatch, tmp_path, Unruly(pay=0.25), 700, resume=True).scores["Echo"].mean
    assert before > 0.5 and 0.1 < after < 0.25


def test_an_old_best_that_cannot_be_scored_again_is_not_quoted(monkeypatch, tmp_path):
    assert train(monkeypatch, tmp_path, Unruly(), 600).scores
    run = train(monkeypatch, tmp_path, Unruly(length=10**9), 700, {"eval.max_steps": 16}, resume=True)
    assert run.scores == {} and best_score(RunFolder(run.path)) is None
    assert train(monkeypatch, tmp_path, Unruly(), 700, resume=True).scores == {}


def test_an_unjudged_policy_replaces_no_holder_but_is_pointed_out(monkeypatch, tmp_path, caplog):
    told = iter([Score(20, 1, 8, 20, 0, error=0.3), Score(500, 0, 8, 500, 8)])
    monkeypatch.setattr(Evaluator, "play", lambda *_: Evaluation({"Echo": next(told)}, {}, 0))
    run = train(monkeypatch, tmp_path, Unruly(), 800, {"eval.every": 400, "agent.rollout_size": 128})
    assert run.models[0].read_bytes() != (run.path / "final/Echo.onnx").read_bytes()
    assert run.scores["Echo"].mean == 20 and "It may be the better" in caplog.text


def trainer_of(run):
    (trainer,) = load_trainers(checkpoints.newest(RunFolder(run.path)))
    return trainer


def test_more_steps_wind_back_neither_exploration_nor_the_discount(monkeypatch, tmp_path):
    player, seen = Unruly(length=400), []
    settings = {"agent.update_every": 200}
    first = trainer_of(train(monkeypatch, tmp_path, player, 4000, settings, algo="ddpg"))
    assert first.experience.gamma == pytest.approx(0.99)

    def stop(self):
        seen.append((self.group.trainers[0].experience.gamma, self.group.trainers[0].experience.progress))
        self.runner.stop_reason = "interrupted"

    monkeypatch.setattr(Evaluator, "on_step", stop)
    second = trainer_of(train(monkeypatch, tmp_path, player, 400_000, settings, algo="ddpg", resume=True))
    assert seen == [pytest.approx((0.99, 0.01), abs=1e-3)] and second.experience.furthest == 1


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
