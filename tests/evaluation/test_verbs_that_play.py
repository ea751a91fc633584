"""`eval`, `ladder`, `record` and `doctor` never reset a game, show their progress, and keep what Ctrl-C leaves."""

import json
import math
import sys
import threading
from dataclasses import dataclass, replace

import pytest
import torch
from PIL import Image

import unity_rl
from tests.games import Game
from unity_rl.cli import main
from unity_rl.reporting.progress import Display
from unity_rl.steps import Stat


@dataclass
class Interrupted(Game):
    """Ctrl-C comes at that exchange."""

    at: float = math.inf

    def receive(self):
        self.at -= 1
        if self.at == 0:
            raise KeyboardInterrupt
        return super().receive()


@pytest.fixture
def launch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def use(game):
        monkeypatch.setattr("unity_rl.adapters.opening._launcher", lambda *_: lambda *_: game)
        return game

    return use


def model(skill, name="A", folder=None):
    layer = torch.nn.Linear(1, 1)
    torch.nn.init.zeros_(layer.weight), torch.nn.init.constant_(layer.bias, skill)
    return unity_rl.export_actor(layer, f"{folder or skill}/{name}.onnx", 1)


def printed(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["unity-rl", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main()
    assert not exit_info.value.code
    return capsys.readouterr()


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is no JSON"))


def test_a_ladder_and_a_match_never_reset_the_game(launch):
    sources = [model(skill, "A").parent for skill in (0.1, 0.5, 0.9) if model(skill, "B")]
    game = launch(Game("turns", "rounds", luck=0.05))
    rungs = unity_rl.ladder(*sources, env="game", episodes=30).rungs
    assert [rung.name for rung in rungs] == ["0.9", "0.5", "0.1"] and game.resets == 1
    assert all(0 < rung.interval < 2000 for rung in rungs)
    game = launch(Game("turns", "rounds", luck=0))
    scores = unity_rl.evaluate(sources[2], against=sources[0], env="game").brains.values()
    assert [score.mean for score in scores] == pytest.approx([8, 8]) and game.resets == 1


def test_a_ladder_ranks_policies_whose_episodes_may_never_end(launch, monkeypatch):
    monkeypatch.setattr("unity_rl.evaluation.standalone.UNKNOWN_SCENE_HORIZON", 50)
    launch(Game(ending="endless"))
    rungs = unity_rl.ladder(model(0.2), model(1.0), env="game", episodes=8).rungs
    assert rungs[0].strength == 50 > 2 * rungs[1].strength


def test_eval_prints_what_it_has_after_ctrl_c(launch, monkeypatch, capsys):
    launch(Interrupted(at=30, luck=0))
    out = printed(monkeypatch, capsys, "eval", model(0.5), "--env", "game", "--episodes", 10**6).out
    assert "Interrupted after 120 decisions" in out and "mean return 2, deviation 0, over 28 episodes" in out


def test_a_ladder_ranks_those_that_it_has_rated_after_ctrl_c(launch):
    launch(Interrupted(at=30 + 20))  # after the look for teams, and two policies
    result = unity_rl.ladder(*(model(skill) for skill in (0.1, 0.9, 0.5)), env="game", episodes=8, mode="solo")
    assert result.interrupted and [rung.name for rung in result.rungs] == [str(model(0.9)), str(model(0.1))]


def test_a_recording_and_the_doctor_keep_what_they_have_after_ctrl_c(launch):
    launch(Interrupted(ending="endless", at=7))
    recording = unity_rl.record(model(1.0), env="game", out="so-far.gif")
    with Image.open(recording.path) as gif:
        assert recording.interrupted and gif.n_frames == 7
    launch(Interrupted(ending="endless", at=600, luck=0))
    assert unity_rl.doctor(env="game", steps=10**9).notes


def test_progress_is_shown_while_the_work_is_stuck(monkeypatch):
    lines, shown = [], threading.Event()
    monkeypatch.setattr("unity_rl.reporting.progress.LINE_SECONDS", 0.01)
    monkeypatch.setattr(sys.stderr, "write", lambda text: (lines.append(text), shown.set()))
    with Display() as display:
        display.show(1, 4, "evaluating: 1/4 episodes")
        shown.clear()
        assert shown.wait(30)
    assert lines[-1] == "evaluating: 1/4 episodes\n"


def test_a_statistic_that_is_not_finite_is_skipped_with_one_warning(launch, monkeypatch, capsys):
    class Sloppy(Game):
        def receive(self):
            return replace(super().receive(), stats=[Stat("Ratio", value) for value in (math.nan, 2.0, math.inf)])

    launch(Sloppy())
    output = printed(monkeypatch, capsys, "eval", model(0.5), "--env", "game", "--json")
    assert strict(output.out)["stats"] == {"Ratio": 2} and output.err.count("not finite") == 1


def test_an_interval_that_is_not_known_is_null_in_json(launch, monkeypatch, capsys):
    launch(Game("group", arenas=1))  # three episodes that share their luck have no standard error
    output = printed(monkeypatch, capsys, "ladder", model(0.5), "--env", "game", "--episodes", 2, "--json")
    assert strict(output.out)["rungs"][0]["interval"] is None
