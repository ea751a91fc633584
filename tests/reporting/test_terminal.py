"""What the terminal shows during a run and at its end, and the training return that the plots share with it."""

import numpy as np
import pytest

from tests import reporting_env  # noqa: F401 (registers Courier-v0)
from unity_rl.cli.commands import app
from unity_rl.reporting import progress
from unity_rl.reporting.plots import RETURNS, _legend_entries
from unity_rl.reporting.progress import Progress, standings
from unity_rl.reporting.recent import RecentReturns, recent_means


def test_each_behaviour_has_a_labelled_row():
    returns = {"Marine?team=0": 12.5, "Zombie?team=1": -1.0, "Zombie?team=2": -2.0}
    assert standings(returns, {"Marine?team=0": "score 14 at step 900"}) == [
        "Marine           score 14 at step 900  training return 12.50",
        "Zombie (team 1)                        training return -1.00",
        "Zombie (team 2)                        training return -2.00",
    ]


def test_the_training_return_forgets_early_short_episodes():
    episodes = [(20 * count, 1.0) for count in range(1, 200)] + [(15_700, 100.0), (15_900, 90.0)]
    recent, in_terminal = RecentReturns(), []
    for step, episode_return in episodes:
        recent.add(step, episode_return)
        in_terminal.append(recent.mean)
    assert in_terminal[-1] == 95
    assert recent_means(np.array(episodes), np.arange(len(episodes))) == pytest.approx(in_terminal)


def test_the_training_return_holds_at_most_100_episodes():
    episodes = np.stack([np.arange(5000.0), np.arange(5000.0)], axis=1)
    assert recent_means(episodes, np.array([4999])) == [np.arange(4900, 5000).mean()]


@pytest.mark.parametrize(
    ("total_steps", "seconds_limit", "share", "pace"),
    [
        (1000, None, 0.1, "100/1,000 steps  10/s  1:30 left"),
        (None, None, None, "100 steps  10/s"),
        (None, 40, 0.25, "100 steps  10/s  0:30 left"),
        (1000, 40, 0.25, "100/1,000 steps  10/s  0:30 left"),
        (200, 40, 0.5, "100/200 steps  10/s  0:10 left"),
    ],
)
def test_the_bar_follows_the_nearer_end(monkeypatch, total_steps, seconds_limit, share, pace):
    monkeypatch.setattr(progress, "monotonic", lambda: 0.0)
    shown = Progress(total_steps, seconds_limit=seconds_limit)
    shown.update(100, {})
    monkeypatch.setattr(progress, "monotonic", lambda: 10.0)
    status = shown.status()
    assert (status.total and status.done / status.total, status.pace) == (share, pace)


def test_a_pause_shows_in_place_of_the_speed_until_the_next_update():
    shown = Progress(1000)
    shown.update(100, {})
    shown.pause_for("checking")
    assert shown.status().pace.endswith("checking") and "/s" not in shown.status().pace
    shown.update(200, {})
    assert "checking" not in shown.status().pace


def test_a_legend_lists_only_what_is_drawn():
    points = np.array([[1.0, 2.0]])
    assert [label for label, _ in _legend_entries({"a": [{("B", "eval"): points}]}, RETURNS)] == ["evaluation"]
    unevaluated = {"a": [{("B", "train"): points}], "not begun": [{}]}
    assert [label for label, _ in _legend_entries(unevaluated, RETURNS)] == ["episode", "recent mean", "a"]


def test_a_lone_agents_run_closes_with_one_piece_of_advice(tmp_path, capsys):
    flags = ["--algo", "ppo", "--steps", "40", "--results-dir", str(tmp_path), "--set", "gif.final=false"]
    app(["train", "--env", "gym:Courier-v0", *flags], standalone_mode=False)
    printed = capsys.readouterr()
    assert [line for line in printed.err.splitlines() if "faster" in line or "Time:" in line] == [
        "The scene has only one agent. To train faster, add copies with --num-areas."
    ]
    assert "Info/cost" not in printed.out and "Model for Unity" in printed.out
