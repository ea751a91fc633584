"""What differs between Linux, Windows and macOS. The builds here are Python scripts, so that they run on each."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch

from tests import fake_player as fake
from tests.ray_cluster import eventually, is_running
from unity_rl import hardware
from unity_rl.adapters.opening import open_players
from unity_rl.adapters.unity import process
from unity_rl.adapters.unity.player import UnityPlayer
from unity_rl.adapters.unity.process import PlayerProcess
from unity_rl.errors import BadInputError, PlayerError
from unity_rl.settings.config import EnvSettings

ROOT = Path(__file__).parents[2]
# A player whose child has lost its parent, so that no walk of the process tree finds it.
FAMILY = """
import os, subprocess, sys, time
folder, generation = sys.argv[1], int(sys.argv[2])
if generation < 2:
    child = subprocess.Popen([sys.executable, __file__, folder, str(generation + 1)])
if generation == 0:
    child.wait()
if generation != 1:
    open(os.path.join(folder, f"{os.getpid()}.pid"), "w").close()
    time.sleep(120)
"""


@pytest.fixture
def family(tmp_path):
    (script := tmp_path / "family.py").write_text(FAMILY)
    return [sys.executable, str(script), str(tmp_path), "0"]


def members(folder):
    eventually(lambda: len(list(folder.glob("*.pid"))) == 2, 60)
    return [psutil.Process(int(path.stem)) for path in folder.glob("*.pid")]


def all_end(processes):
    return eventually(lambda: not any(map(is_running, processes)), fake.PATIENCE)


def test_stopping_ends_a_player_and_its_orphans(family, tmp_path):
    player = PlayerProcess(family, tmp_path / "player.log")
    started = members(tmp_path)
    player.stop(grace=0)
    assert player.exit_status() is not None
    assert all_end(started)


def test_a_killed_trainer_takes_a_player_and_its_orphans(family, tmp_path):
    code = (
        "from unity_rl.adapters.unity.process import Path, PlayerProcess\n"
        f"player = PlayerProcess({family!r}, Path({str(tmp_path / 'player.log')!r}))\ninput()"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, cwd=ROOT) as trainer:
        started = members(tmp_path)
        trainer.kill()
        assert all_end(started)


def test_stopping_does_not_wait_for_a_frozen_watchdog(family, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "KILL_SECONDS", 0.5)
    player = PlayerProcess(family, tmp_path / "player.log")
    started = members(tmp_path)
    psutil.Process(player._process.pid).suspend()
    began = time.monotonic()
    player.stop(grace=0)
    assert time.monotonic() - began < fake.PATIENCE
    assert all_end(started)


def test_a_crash_is_reported_with_its_status_and_output():
    status = 0xC0000005 if sys.platform == "win32" else 5
    code = f"import ctypes, os; print('no display', flush=True); os._exit(ctypes.c_int32({status}).value)"
    with (
        UnityPlayer([sys.executable, "-c", code], EnvSettings(), 0) as player,
        pytest.raises(PlayerError, match=rf"(?s)status {status} before it connected.*no display"),
    ):
        player.reset()


@pytest.mark.parametrize("held", ["player-0.log", "player-0.out", "player-0-previous.out"])
def test_a_log_that_is_held_open_does_not_stop_a_restart(tmp_path, monkeypatch, held):
    replace = Path.replace

    def as_on_windows(source, target):
        if held in (source.name, target.name):
            raise PermissionError
        return replace(source, target)

    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", as_on_windows)
    with open_players(EnvSettings(), 0, tmp_path) as env:
        step = env.reset()
        with (tmp_path / held).open("ab"):
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    line = " ".join(child.cmdline())
                    if str(tmp_path) in line and "watchdog.py" not in line:
                        child.kill()
            assert eventually(lambda: env.step(fake.idle(env, step)).restarted, 60)
    assert "Serving ball" in (tmp_path / "player-0-2.log").read_text()


def pretend_program(monkeypatch, name, output, status=0):
    run = subprocess.run

    def instead(command, **options):
        program = [sys.executable, "-c", f"print({output!r}); raise SystemExit({status})"]
        return run(program if command[0] == name else command, **options)

    monkeypatch.setattr(subprocess, "run", instead)


@pytest.mark.parametrize(("marks", "named"), [("com.apple.quarantine", True), ("com.apple.provenance", False)])
def test_a_quarantined_app_that_does_not_start_is_named(tmp_path, monkeypatch, marks, named):
    pretend_program(monkeypatch, "xattr", marks)
    command = [str(tmp_path / "My Game.app" / "Contents" / "MacOS" / "Game")]
    with UnityPlayer(command, EnvSettings(), 0) as player, pytest.raises(PlayerError) as error:
        player.reset()
    assert (f"xattr -dr com.apple.quarantine '{tmp_path / 'My Game.app'}'" in str(error.value)) == named


@pytest.fixture
def card(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    pretend_program(monkeypatch, "nvidia-smi", "NVIDIA GeForce RTX 4070")
    hardware._mention_idle_card.cache_clear()


@pytest.mark.parametrize(("built_for", "remedy"), [(None, "Install a CUDA build"), ("13.0", "update the NVIDIA")])
def test_auto_mentions_once_a_card_that_torch_cannot_use(card, monkeypatch, caplog, built_for, remedy):
    monkeypatch.setattr(torch.version, "cuda", built_for)
    assert [hardware.choose_device("auto", False) for _ in range(2)] == ["cpu", "cpu"]
    (note,) = caplog.messages
    assert "RTX 4070" in note
    assert remedy in note
    with pytest.raises(BadInputError, match=remedy):
        hardware.choose_device("cuda:99", False)


@pytest.mark.parametrize("case", ["usable", "hidden", "no card"])
def test_auto_is_silent_otherwise(card, monkeypatch, caplog, case):
    if case == "usable":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    elif case == "hidden":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    else:
        pretend_program(monkeypatch, "nvidia-smi", "No devices were found", status=6)
    hardware.choose_device("auto", False)
    assert not caplog.messages
