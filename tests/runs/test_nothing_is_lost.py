"""Only --force deletes, and the weights are saved whatever else fails."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import unicodedata
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

import unity_rl
from tests.unruly import Unruly, train
from unity_rl.errors import BadInputError, RunError
from unity_rl.files import file_key
from unity_rl.reporting.refresher import PlotRefresher
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.model_files import model_files
from unity_rl.training.team_trainer import TeamTrainer
from unity_rl.training.trainer_group import TrainerGroup

USERS_FILES = (
    "notes.txt",
    "Kept.onnx",
    "final/Kept.onnx",
    "gifs/mine.gif",
    "checkpoints/replay/why.txt",
    "data/a.demo",
)


@pytest.fixture(autouse=True)
def quick_plots(monkeypatch):
    monkeypatch.setattr("unity_rl.reporting.refresher.render_runs", lambda _: b"a picture")


def add_users_files(run):
    for name in USERS_FILES:
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text(name)


def contents(folder):
    files = [
        path for path in folder.rglob("*") if path.is_file() and path.parent.name != "logs" and path.name != ".lock"
    ]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def saved_steps(folder):
    return checkpoints.newest(RunFolder(folder)).state["steps"]


def test_force_replaces_what_a_run_wrote_and_nothing_else(monkeypatch, tmp_path):
    old = train(monkeypatch, tmp_path, Unruly(("Old",)), 300)
    unity_rl.export(old, format=2, sample=True)
    add_users_files(old.path)
    files = contents(train(monkeypatch, tmp_path, Unruly(), 100, force=True).path)
    assert all(files[name] == name.encode() for name in USERS_FILES)
    assert not [name for name in files if "Old" in name] and saved_steps(old.path) < 200


@pytest.mark.parametrize("key", ["brains.Other.frozen", "agent.init_actors", "run.initialize_from"])
def test_force_is_refused_where_the_new_run_reads_the_old(monkeypatch, tmp_path, key):
    player = Unruly(("Echo", "Other"))
    run = train(monkeypatch, tmp_path, player, 100).path
    before, source = contents(run), {"frozen": run / "Other.onnx", "init_actors": run, "initialize_from": "run"}
    with pytest.raises(BadInputError, match="--force would replace"):
        train(monkeypatch, tmp_path, player, 100, {key: source[key.rpartition(".")[2]]}, force=True)
    assert contents(run) == before


def test_a_copy_without_checkpoints_is_not_resumed_or_touched(monkeypatch, tmp_path):
    run = train(monkeypatch, tmp_path, Unruly(), 100).path
    shutil.rmtree(run / "checkpoints")
    (run / "metrics.csv").unlink()
    before = contents(run)
    with pytest.raises(BadInputError, match="checkpoints is gone"):
        train(monkeypatch, tmp_path, Unruly(), 200, resume=True)
    assert contents(run) == before


def test_a_failing_export_costs_only_the_models(monkeypatch, tmp_path, caplog):
    export = TeamTrainer.export

    def failing(self, *arguments):
        if self.experience.steps > 50 and "Bad" in self.team.role_of:
            raise ValueError("no such operator")
        return export(self, *arguments)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"no such operator.*weights are saved"):
        patch.setattr(TeamTrainer, "export", failing)
        train(patch, tmp_path, Unruly(("Bad", "Good")), 1200, {"eval.every": 400, "run.checkpoint_seconds": 0.1})
    assert saved_steps(tmp_path / "run") >= 1200 and caplog.text.count("no such operator") == 3
    good = (tmp_path / "run/Good.onnx").read_bytes()
    assert [path.name for path in unity_rl.export(tmp_path / "run")] == ["Bad.onnx", "Good.onnx"]
    assert (tmp_path / "run/Good.onnx").read_bytes() == good


def test_a_failing_plot_costs_only_itself(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(PlotRefresher, "draw", lambda _: 1 / 0)
    run = train(monkeypatch, tmp_path, Unruly(), 100)
    assert run.models[0].is_file() and run.scores and "division by zero" in caplog.text


def small_disk(monkeypatch, folder, size):
    def usage(_):
        return SimpleNamespace(free=size - sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()))

    monkeypatch.setattr(shutil, "disk_usage", usage)


@pytest.mark.parametrize("asked", [False, True])
def test_replay_that_does_not_fit_or_is_not_wanted_is_left_out(monkeypatch, tmp_path, caplog, asked):
    small_disk(monkeypatch, tmp_path, 9 * 10**6)
    chosen = {"run.save_replay": not asked, "agent.update_every": 100, "agent.batch_size": 4, "agent.warmup_steps": 400}
    run = train(monkeypatch, tmp_path, Unruly(camera=48), 1200, chosen, algo="sac")
    assert saved_steps(run.path) >= 1200 and not list(run.path.glob("checkpoints/replay/*"))
    assert [text in caplog.text for text in ("Replay may take", "Replay does not fit")] == [not asked] * 2

    def updates():
        return checkpoints.newest(RunFolder(run.path)).state["trainers"][0]["counters"]["updates"]

    before = updates()
    train(monkeypatch, tmp_path, Unruly(camera=48), 1800, algo="sac", resume=True)
    assert updates() - before == 2  # after a new warm-up


def test_a_disk_too_small_for_the_weights_is_refused_at_the_start(monkeypatch, tmp_path):
    small_disk(monkeypatch, tmp_path, 10**5)
    with pytest.raises(BadInputError, match="Checkpoints need"):
        train(monkeypatch, tmp_path, Unruly())


def test_one_memory_budget_covers_late_behaviours(monkeypatch, tmp_path):
    monkeypatch.setattr("unity_rl.training.trainer_group.free_memory", lambda: 10**8)
    held, update = [], TrainerGroup.update

    def weighing(self, **options):
        held.append([own.buffer.row_bytes * len(own.buffer.next) for own in self.trainers])
        if len(self.trainers) == 4:
            raise KeyboardInterrupt
        return update(self, **options)

    monkeypatch.setattr(TrainerGroup, "update", weighing)
    player = Unruly(tuple("ABCD"), agents=1, camera=32, entrance_gap=15)
    train(monkeypatch, tmp_path, player, 10**6, {"agent.batch_size": 16}, algo="sac")
    assert 4e7 < max(map(sum, held)) <= 5e7 and max(held[-1]) < 1.1 * min(held[-1])


def test_an_update_that_cannot_fit_is_refused_with_a_batch_that_does(monkeypatch, tmp_path):
    monkeypatch.setattr("unity_rl.training.trainer_group.free_memory", lambda: 10**8)
    player = Unruly(agents=16, group_size=16, camera=64)
    with pytest.raises(BadInputError, match=r"batch_size=32 needs .* Lower it to 12 or less"):
        train(monkeypatch, tmp_path, player, settings={"agent.batch_size": 32}, algo="masac")
    assert train(
        monkeypatch, tmp_path, player, 64, {"agent.batch_size": 12, "agent.update_every": 32}, algo="masac"
    ).models


@pytest.mark.parametrize(
    "counts",
    [
        {"walker": 1, "Walker": 1, "WALKER": 2},
        {"Car": 2, "Car-0": 1},
        {"Car-1": 1, "car": 2},
        {"é": 1, unicodedata.normalize("NFD", "É"): 1},
        {"a/b": 1, "a:b": 1, "A/b": 1},
    ],
    ids=ascii,
)
def test_no_two_models_share_a_file_on_any_system(counts):
    files = model_files(counts)
    assert len({file_key(file) for own in files.values() for file in own}) == sum(counts.values())
    assert model_files(counts | {"later": 1}).items() >= files.items()


def test_behaviours_that_differ_in_case_each_play_their_own_file(monkeypatch, tmp_path):
    run = train(monkeypatch, tmp_path, Unruly(("walker", "Walker")), 100)
    assert len({path.name.lower() for path in run.models}) == 2
    with unity_rl.open_env("unruly") as env:
        for source in (run, run.models):
            policy = unity_rl.load_policy(source, env)
            played = [Path(policy.models_for(brain)[0].name).name for brain in ("walker", "Walker")]
            assert played == [path.name for path in run.models]


def launch(folder, **pipes):
    command = [sys.executable, "-m", "unity_rl", "train", "--steps", "1e8", "--run-id", "run", "--results-dir", folder]
    trainer = subprocess.Popen([*command, "--set", "env.in_process=true", "--set", "gif.final=false"], **pipes)
    deadline = time.monotonic() + 120
    while not (folder / "run/Ball.onnx").exists():
        assert trainer.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    time.sleep(0.5)
    return trainer


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGHUP")
def test_hanging_up_twice_stops_as_ctrl_c_does(tmp_path):
    trainer = launch(tmp_path)
    for _ in range(2):
        trainer.send_signal(signal.SIGHUP)
        time.sleep(0.05)
    assert trainer.wait(60) == 0 and saved_steps(tmp_path / "run") > 0


def test_a_closed_pipe_stops_as_ctrl_c_does(tmp_path):
    with launch(tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as trainer:
        trainer.stdout.close()
        assert trainer.wait(60) == 0 and saved_steps(tmp_path / "run") > 0


class Stress(RuleBasedStateMachine):
    """After each command, the user's files are whole, and what was learnt is there unless --force was given."""

    def __init__(self):
        super().__init__()
        self._temporary, self._copies = tempfile.TemporaryDirectory(), itertools.count()
        self.run = Path(self._temporary.name) / "first/run"
        self.left_behind = {}  # the contents of runs that were copied from
        self.command(None, steps=100)
        add_users_files(self.run)

    def teardown(self):
        assert all(contents(run) == before for run, before in self.left_behind.items())
        self._temporary.cleanup()

    def command(self, killed_at, **more):
        """In a child that dies, with no clean-up, just before that many changes to files. Returns its exit status."""
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        changes, status = itertools.count(), 1

        def hook(event, arguments):
            writes = event in ("os.rename", "os.remove", "os.rmdir") or (event == "open" and arguments[2] & os.O_CREAT)
            if writes and next(changes) == killed_at:
                os._exit(9)

        try:
            sys.addaudithook(hook)
            train(pytest.MonkeyPatch(), self.run.parent, Unruly(), **more)
            status = 0
        except BadInputError:
            status = 2
        finally:
            os._exit(status)

    def steps(self):
        try:
            return saved_steps(self.run)
        except BadInputError:
            return None

    @rule(mode=st.sampled_from(["resume", "resume", "force", "neither"]), killed_at=st.none() | st.integers(0, 40))
    def train(self, mode, killed_at):
        before, steps = contents(self.run), self.steps()
        status = self.command(killed_at, steps=(steps or 0) + 100, resume=mode == "resume", force=mode == "force")
        after = contents(self.run)
        assert all(after.get(name) == name.encode() for name in USERS_FILES if name in before)
        if mode == "force":
            assert status in (0, 9)
        elif mode == "resume" and steps is not None:
            assert status in (0, 9) and self.steps() >= steps + 100 * (status == 0)
            assert {name for name in before if name.endswith((".onnx", ".csv", ".yaml"))} <= after.keys()
        else:
            assert status in (2, 9) and after == before

    @rule(left_out=st.sampled_from(["nothing", "checkpoints", "replay", "metrics.csv", "final"]))
    def copy(self, left_out):
        self.left_behind[self.run] = contents(self.run)
        copy = Path(self._temporary.name) / str(next(self._copies)) / "run"
        self.run = shutil.copytree(self.run, copy, ignore=shutil.ignore_patterns(left_out))

    @precondition(lambda self: any(self.run.glob("checkpoints/*/*.*")))
    @rule(choice=st.integers(0, 99))
    def damage(self, choice):
        files = sorted(path for path in self.run.glob("checkpoints/*/*.*") if path.suffix != ".txt")
        for path in files[choice % max(len(files), 1) :][:1]:
            path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="each command runs in a forked process")
def test_no_order_of_commands_loses_a_file(monkeypatch, tmp_path):
    train(monkeypatch, tmp_path, Unruly(), 20)  # so that the children find everything imported
    chosen = settings(max_examples=8, stateful_step_count=10, derandomize=True, deadline=None, database=None)
    run_state_machine_as_test(Stress, settings=settings(chosen, suppress_health_check=list(HealthCheck)))
