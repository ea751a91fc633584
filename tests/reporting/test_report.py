import contextlib
import csv
import io
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from unity_rl.errors import BadInputError, RunError
from unity_rl.reporting import live, progress, refresher
from unity_rl.reporting.board import Board
from unity_rl.reporting.chart import Chart
from unity_rl.reporting.gif import GifFile, Reel, picture_of
from unity_rl.reporting.metrics import MetricsFile, read_metrics
from unity_rl.reporting.plots import plot_runs, running_mean
from unity_rl.reporting.progress import Progress, printable
from unity_rl.spec import ActionSpec

ODD_NAMES = ["=1+1", "-x", "@a", "'quoted", 'a,"b"', "two\nlines", "a\rb", "Striker?team=1", "$\\bad{$", "球"]


def write_metrics(path, names):
    metrics = MetricsFile(path)
    for number, name in enumerate(names):
        metrics.add(number, 0.5, name, "train", -1.5, 10)
    metrics.close()
    return path


def test_names_round_trip_and_are_no_formulas(tmp_path):
    path = write_metrics(tmp_path / "m.csv", ODD_NAMES)
    assert list(read_metrics(path)) == [(name, "train") for name in ODD_NAMES]
    with path.open(newline="", encoding="utf-8") as file:
        assert not [row for row in csv.DictReader(file) if row["brain"][0] in "=+-@"]


def test_resuming_drops_rows_after_the_checkpoint(tmp_path):
    path = tmp_path / "m.csv"
    metrics = MetricsFile(path)
    metrics.add(1, 0, "A", "train", 1, 5)
    kept = metrics.flush()
    metrics.add(2, 0, "A", "train", 2, 5)
    metrics.close()
    metrics = MetricsFile(path, kept)
    metrics.add(3, 0, "A", "train", 3, 5)
    assert metrics.flush() == path.stat().st_size
    metrics.close()
    assert read_metrics(path)["A", "train"].tolist() == [[1, 1], [3, 3]]
    assert path.read_text().count("step,") == 1


def test_a_cut_file_is_read_and_resumed(tmp_path):
    path = write_metrics(tmp_path / "m.csv", ["A", "A"])
    path.write_bytes(path.read_bytes()[:-2])
    assert len(read_metrics(path)["A", "train"]) == 1
    metrics = MetricsFile(path, 10_000)
    metrics.add(7, 0, "A", "train", 3, 5)
    metrics.close()
    assert read_metrics(path)["A", "train"][:, 0].tolist() == [0, 7]


def test_tensorboard_reads_the_board(tmp_path):
    threads = threading.active_count()
    board = Board(tmp_path)
    board.scalars("A", 5, {"Losses/Value Loss": np.float32(0.25)})
    board.histogram("A", 5, "spread", [1, 2, 3, float("nan")])
    board.histogram("A", 5, "flat", [1e20, 1e20])
    board.histogram("A", 5, "nothing", [])
    board.text("A", "config", "seed: 1")
    board.flush()
    assert threading.active_count() <= threads
    events = event_accumulator.EventAccumulator(str(tmp_path / "A")).Reload()
    board.close()
    assert [(event.step, event.value) for event in events.Scalars("Losses/Value Loss")] == [(5, 0.25)]
    histogram = events.Histograms("spread")[0].histogram_value
    assert (histogram.sum, sum(histogram.bucket)) == (6, 3)
    assert events.Tensors("config")[0].tensor_proto.string_val == [b"seed: 1"]


def test_resuming_leaves_no_doubled_points(tmp_path):
    for purge_after, names, steps in ((None, "AB", [10, 20, 30, 40]), (20, "A", [30])):
        board = Board(tmp_path, purge_after)
        for name in names:
            for step in steps:
                board.scalars(name, step, {"x": step})
        board.close()
    for name, steps in (("A", [10, 20, 30]), ("B", [10, 20])):
        events = plugin_event_accumulator.EventAccumulator(str(tmp_path / name), tensor_size_guidance={"scalars": 99})
        assert [event.step for event in events.Reload().Tensors("x")] == steps


def test_running_mean():
    assert running_mean(np.array([2.0, 4, 6, 10]), 2).tolist() == [2, 3, 5, 8]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("names", [[], ODD_NAMES[-2:]])
def test_plots_take_any_names_and_no_episodes(tmp_path, names):
    path = write_metrics(tmp_path / "m.csv", names)
    plot_runs({"$\\bad{$": path, "_second": path}, tmp_path / "rewards.png")
    with Image.open(tmp_path / "rewards.png") as picture:
        assert np.asarray(picture).std() > 1


def test_the_plot_is_refreshed_by_another_process(tmp_path, monkeypatch):
    monkeypatch.setattr(refresher, "REFRESH_SECONDS", 0)
    monkeypatch.setattr(refresher, "render_runs", lambda *_: pytest.fail("drawn in the trainer's process"))
    path, out = write_metrics(tmp_path / "m.csv", ["A"]), tmp_path / "rewards.png"
    with contextlib.closing(refresher.PlotRefresher(path, "-run 球", out)) as plot:
        deadline = time.monotonic() + 60
        while not out.exists() and time.monotonic() < deadline:
            plot.poll()
            time.sleep(0.05)
    plot_runs({"-run 球": path}, tmp_path / "direct.png")
    assert out.read_bytes() == (tmp_path / "direct.png").read_bytes()


def test_an_unknown_plot_format_is_refused(tmp_path):
    with pytest.raises(BadInputError, match=r"\.png"):
        plot_runs({}, tmp_path / "rewards.doc")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_live_without_a_display_is_refused(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with pytest.raises(BadInputError, match=r"DISPLAY.*rewards\.png"):
        live.check_display()


def test_the_live_window_ends_with_its_pipe(tmp_path, monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    process = live.LiveWindow(tmp_path / "m.csv", "run")._process
    process.communicate(timeout=60)
    assert process.returncode == 0


def test_plain_progress_prints_every_five_seconds(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    with Progress(2000, start_steps=1000) as bar:
        for second in range(1, 8):
            now[0] = second
            bar.update(1000 + 100 * second, {"A\x1b[2J": 1.5, "B": 2})
    first, last = capsys.readouterr().err.splitlines()
    assert first == "1,500/2,000 steps  100/s  0:05 left  return A\\x1b[2J 1.50, B 2.00"
    assert last.startswith("1,700/")
    with Progress(10, quiet=True) as bar:
        now[0] = 100
        bar.update(5, {})
    assert not capsys.readouterr().err


def test_the_bar_shows_names_as_text_and_makes_way_for_logs(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with Progress(10) as bar:
        bar.update(5, {"[/red]": 1, "B": 2})
        print("a [/log] line", file=sys.stderr)
    assert sys.stderr is terminal
    assert "[/red] 1.00" in terminal.getvalue()
    assert "\x1b[2Ka [/log] line\n" in terminal.getvalue()


def test_printable():
    assert printable("é\x1b\x9b\u202e\r\n") == "é\\x1b\\x9b\\u202e\\r\n"


def flat(value, side=8):
    return np.full((side, side, 3), value, np.uint8)


def levels(frames):
    return [frame.convert("RGB").getpixel((0, 0))[0] for frame in frames]


@pytest.mark.parametrize(("limit", "stride"), [(5, 16), (8, 8), (60, 1)])
def test_a_reel_thins_evenly_and_renders_lazily(limit, stride):
    reel, rendered = Reel(limit), []
    for number in range(60):
        reel.add(lambda number=number: rendered.append(number) or flat(4 * number))
        assert len(reel.frames) <= limit
    assert levels(reel.frames) == list(range(0, 240, 4 * stride))
    assert len(rendered) <= 3 * limit


@pytest.mark.parametrize(("side", "shown"), [(8, 240), (84, 252), (300, 300), (1000, 480)])
def test_frames_get_a_readable_size(side, shown):
    reel = Reel(2)
    reel.add(lambda: flat(9, side))
    assert (reel.frames[0].size, reel.frames[0].mode) == ((shown, shown), "P")


def test_pictures_of_observations():
    stack = np.zeros((6, 2, 4), np.float32)
    stack[0] = stack[5] = 1
    assert picture_of(stack, True).shape == (2, 4, 3)
    assert picture_of(stack, True)[0, 0].tolist() == [0, 0, 255]
    assert picture_of(stack[2:], True)[0, 0].tolist() == [255, 255, 255]
    grid = np.eye(5, dtype=np.float32)[:, None]
    assert len({tuple(colour) for colour in picture_of(grid, False)[0]}) == 5


def test_a_gif_loops_is_bounded_and_does_not_flicker(tmp_path):
    rng = np.random.default_rng(0)
    ramp = np.arange(240, dtype=np.uint8)
    background = np.stack(np.broadcast_arrays(ramp[:, None], ramp, 90), -1).astype(np.uint8)
    reel = Reel(20)
    for _ in range(8):
        frame = background.copy()
        frame[:20, :20] = rng.integers(256, size=3)
        reel.add(lambda frame=frame: frame)
    gif = GifFile(tmp_path / "a.gif", 20, 12)
    gif.add(reel)
    gif.add(reel)
    gif.save()
    with Image.open(tmp_path / "a.gif") as saved:
        assert (gif.episodes, saved.n_frames, saved.info["loop"], saved.info["duration"]) == (2, 8, 0, 50)
        frames = np.array([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(saved)], int)
    assert (frames[:, 20:] == frames[0, 20:]).all()
    assert np.abs(frames[0, 20:] - background[20:]).mean() < 6
    assert (frames[0, 0, 0] != frames[1, 0, 0]).any()


def test_an_empty_gif_is_an_error(tmp_path):
    with pytest.raises(RunError, match="No frame"):
        GifFile(tmp_path / "a.gif", 20, 12).save()


@pytest.mark.parametrize("spec", [ActionSpec(2), ActionSpec(0, (3, 200)), ActionSpec(500, (2,))])
def test_the_chart_follows_actions_and_return(spec):
    def drawn(action, episode_return):
        chart = Chart(spec, "Walker\n球")
        chart.frame()
        for _ in range(3000):
            chart.add(np.full(spec.continuous, action), np.full(len(spec.branches), action), episode_return)
        assert len(chart._curve) < 1000
        return chart.frame()

    assert (drawn(0, 0) != drawn(1, 0)).any()
    assert (drawn(0, 0) != drawn(0, -3)).any()
