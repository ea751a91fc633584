"""Finding, launching, losing and replacing players."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import unity_rl
from tests import fake_player as fake
from unity_rl.adapters.opening import open_players
from unity_rl.adapters.unity.process import find_build
from unity_rl.errors import BadInputError, PlayerError, RunError
from unity_rl.scenes.player.launcher import write_launcher
from unity_rl.settings.config import EnvSettings
from unity_rl.steps import Actions, player_of

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX shell scripts, run bits or signals")


def build(path, script="", mode=0o755):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(mode)
    return path


def eventually(condition):
    deadline = time.monotonic() + fake.PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture
def running(tmp_path, monkeypatch):
    """Lists the processes that this test started, orphans too, and fails the test if one outlives it."""
    monkeypatch.setenv("STARTED_BY", str(tmp_path))

    def running(word=""):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("STARTED_BY") == str(tmp_path):
                    line = " ".join(process.cmdline())
                    found += [process] * (word in line and not (word and "watchdog.py" in line))
        return found

    yield running
    eventually(lambda: not running())


@pytest.mark.parametrize(
    ("platform", "file", "names"),
    [
        ("linux", "My Game/Game v1.2.x86_64", ["My Game", "My Game/Game v1.2", "My Game/Game v1.2.x86_64"]),
        ("linux", "My Game/Game v1.2", ["My Game", "My Game\\Game v1.2"]),
        ("linux", "envs/Tennis/Tennis.x86_64", ["Tennis"]),
        ("darwin", "Out/My Game.app/Contents/MacOS/Product", ["Out", "Out/My Game", "Out/My Game.app"]),
        ("win32", "My Game/Game.exe", ["My Game", "My Game/Game", "My Game/Game.exe"]),
    ],
)
def test_builds_are_found_by_file_stem_or_folder(tmp_path, monkeypatch, platform, file, names):
    monkeypatch.chdir(tmp_path)
    build(Path("My Game/UnityCrashHandler64.exe"))
    Path("My Game/Game v1.2_Data").mkdir()
    executable = build(tmp_path / file, mode=0o644 if platform == "win32" else 0o755)
    assert [find_build(name, platform=platform) for name in names] == [executable] * len(names)


@posix_only
@pytest.mark.parametrize(
    ("file", "mode", "remedy"),
    [("Other", 0o755, "No build was found"), ("Game", 0o644, r"chmod \+x"), ("Game.exe", 0o755, "another system")],
)
def test_an_unusable_build_gets_a_remedy(tmp_path, file, mode, remedy):
    build(tmp_path / file, mode=mode)
    with pytest.raises(BadInputError, match=remedy):
        open_players(EnvSettings(path=str(tmp_path / "Game")), 0)


@posix_only
def test_a_file_that_the_system_cannot_run(tmp_path, running):
    (path := build(tmp_path / "Game")).write_bytes(b"MZ\0\0")
    with open_players(EnvSettings(path=str(path)), 0) as env, pytest.raises(PlayerError, match="for this platform"):
        env.reset()


@posix_only
def test_a_player_that_exits_shows_its_status_arguments_and_log(tmp_path, running):
    path = build(tmp_path / "my builds" / "Game", 'printf "<%s>" "$@"; echo "No display" > "$8"; exit 3')
    settings = EnvSettings(path=str(path), no_graphics=True, args=("two words",))
    with open_players(settings, 0, tmp_path / "my logs") as env, pytest.raises(PlayerError) as error:
        env.reset()
    assert error.match("status 3 before it connected")
    assert error.match("No display")
    assert error.match(r"<-nographics><-batchmode><--mlagents-port><(\d+)><--port><\1><-logFile><.*><two words>")


@posix_only
def test_a_player_that_never_connects_is_ended_with_its_children(tmp_path, running):
    path = build(tmp_path / "Game", "trap '' TERM; sleep 60 & sleep 60")
    with open_players(EnvSettings(path=str(path), timeout_wait=0.2), 0) as env:
        eventually(lambda: len(running("sleep")) == 2)
        with pytest.raises(PlayerError, match="never connected"):
            env.reset()


@posix_only
def test_a_player_that_connects_without_decisions(tmp_path, running):
    path, port = build(tmp_path / "Game", "sleep 60"), fake.free_port()
    with open_players(EnvSettings(path=str(path), timeout_wait=1, base_port=port), 0) as env:
        fake.FakePlayer(port, [])
        with pytest.raises(PlayerError, match=r"connected, but no agent .* Decision Requester"):
            env.reset()


@posix_only
def test_hung_and_crashed_players_are_replaced_up_to_the_limit(tmp_path, running, caplog):
    settings = EnvSettings(path=str(write_launcher("ball", tmp_path / "my builds" / "Ball")), max_restarts=1)
    with open_players(settings, 0) as env:
        before = env.reset()
        running("unity_rl.scenes")[0].suspend()
        vars(settings)["timeout_wait"] = 0.2  # short for the hang alone: a launch takes longer
        env.pool.on_fault = lambda: vars(settings).update(timeout_wait=60)
        after = env.step(fake.idle(env, before))
        assert "The player hung" in caplog.text
        assert list(after.restarted) == [0]
        (old,), (new,) = (step.brains["Ball?team=0"].decisions.observations for step in (before, after))
        assert not np.array_equal(old, new)  # a new seed, or the same fault would come again
        (player,) = running("unity_rl.scenes")
        player.kill()
        with pytest.raises(RunError, match=r"(?s)signal 9.*Serving ball.*env\.max_restarts"):
            env.step(fake.idle(env, after))


def test_one_player_of_two_is_replaced_while_the_other_goes_on(tmp_path, running):
    def players(step):
        return {player_of(agent) for part in step.brains.values() for agent in part.decisions.ids.tolist()}

    with open_players(EnvSettings(num_envs=2, num_areas=2, args=("--sleep-ms", "20")), 0, tmp_path) as env:
        step = env.reset()
        assert (players(step), len(set(step.brains["Ball?team=0"].decisions.ids))) == ({0, 1}, 4)
        running("player-1.log")[0].kill()
        meanwhile = 0
        while not (step := env.step(fake.idle(env, step))).restarted:
            assert players(step) <= {0}
            meanwhile += env.pool.restarts
        assert (list(step.restarted), env.pool.restarts) == ([1], 1)
        assert 1 in players(step)
        assert meanwhile > 1


@contextlib.contextmanager
def trainer(path, then):
    code = (
        "from tests.fake_player import EnvSettings, open_players\n"
        f"env = open_players(EnvSettings(path={str(path)!r}), 0)\n{then}"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, cwd=Path(__file__).parents[2]
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@posix_only
def test_no_player_outlives_a_trainer_killed_before_the_handshake(tmp_path, running, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with trainer(build(tmp_path / "Game", "sleep 60 & sleep 60"), "input()") as process:
        eventually(lambda: len(running("sleep 60")) == 2)
        process.kill()
        eventually(lambda: not running())


def test_a_script_that_forgets_to_close_still_exits(running):
    with trainer("ball", "env.reset()") as process:
        assert process.wait(fake.PATIENCE) == 0


@pytest.mark.parametrize(("scene", "parameters"), [("ball", {"gravity": 12.3}), ("herd", {}), ("grid", {})])
def test_a_scene_gives_the_same_steps_in_process_and_over_the_wire(scene, parameters):
    def play(in_process):
        rng, steps = np.random.default_rng(0), []
        with open_players(EnvSettings(path=scene, num_areas=3, parameters=parameters, in_process=in_process), 5) as env:
            step = env.reset()
            for count in range(150):
                tables = {name: [vars(records) for records in part] for name, part in step.brains.items()}
                steps.append((tables, sorted(step.stats), list(step.restarted)))
                actions = {
                    name: Actions.random(env.brains[name].actions, part.decisions.allowed, rng)
                    for name, part in step.brains.items()
                }
                step = env.reset() if count == 20 else env.step(actions)
        return env.brains, steps

    (brains, steps), (wire_brains, wire_steps) = play(True), play(False)
    assert brains == wire_brains
    assert any(len(terminals["ids"]) for tables, *_ in steps for terminals, _ in tables.values())
    np.testing.assert_equal(steps, wire_steps)


def test_a_launcher_replaces_only_another_launcher(tmp_path):
    for platform in ("linux", "darwin", "win32"):
        for _ in range(2):
            out = write_launcher("ball", tmp_path / platform / "Ball", platform=platform)
        assert find_build(str(out), platform=platform)
    with pytest.raises(BadInputError, match="not a stand-in"):
        write_launcher("ball", build(tmp_path / "Real"), platform="linux")
    with pytest.raises(BadInputError, match="Cannot write"):
        write_launcher("ball", tmp_path / "Real" / "Ball")


def test_a_unity_project_is_told_from_a_build(tmp_path):
    (tmp_path / "ProjectSettings").mkdir()
    with pytest.raises(unity_rl.BadInputError, match=r"is a Unity project.*--env editor"):
        unity_rl.open_env(tmp_path)
