import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import yaml
from PIL import Image

import unity_rl
from unity_rl.cli import main

UNITYS_BALL = Path(__file__).resolve().parents[3] / "shared" / "unity-samples" / "3DBall.onnx"
QUICK = ("--steps", "24", "--set", "eval.max_steps=50", "--set", "gif.final=false")
IN_PROCESS = ("--set", "env.in_process=true")
posix_only = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and shell scripts")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, where a traceback is an exception that fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["unity-rl", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return output

    return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    settings = {"env.in_process": True, "eval.max_steps": 50, "gif.final": False, "gif.max_frames": 2}
    return unity_rl.train(steps=300, results_dir=tmp_path_factory.mktemp("runs"), settings=settings).path


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "unity_rl", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "onnxruntime", "matplotlib"}
    for verb in ("train", "eval", "record", "export", "check", "inspect", "plot", "player", "settings"):
        assert f"\n  {verb} " in done.stdout


def test_flags_reach_the_settings(cli):
    Path("mine.yaml").write_text("run: {seed: 5}\nagent: {gamma: 0.5, tau: 0.5}\n")
    flags = ["--algo", "td3", "--seed", "7", "--run-id", "one", "--results-dir", "out", "--time-scale", "3"]
    output = cli("train", "mine.yaml", *flags, *QUICK, "--set", "agent.gamma=0.9", "--env-args", "--arenas", "2")
    env, run, agent, *_ = yaml.safe_load(Path("out/one/config.yaml").read_text()).values()
    assert (env["time_scale"], env["args"], run["seed"], run["steps"]) == (3, ["--arenas", "2"], 7, 24)
    assert (agent["algo"], agent["gamma"], agent["tau"]) == ("td3", 0.9, 0.5)
    assert "2 independent agent(s)" in output.err
    assert f"Model for Unity: {Path('out/one/Ball.onnx')}" in output.out


@pytest.mark.skipif(not UNITYS_BALL.exists(), reason="Unity's sample models (../shared) are absent")
def test_unitys_own_model_balances_our_ball(cli):
    printed = json.loads(cli("eval", UNITYS_BALL, "--env", "ball", "--json").out)
    score = printed["brains"]["Ball?team=0"]
    assert printed.keys() == {"brains"}
    assert score.keys() == {"mean", "std", "episodes", "continuous_jitter"}
    assert score["episodes"] == 12
    assert score["mean"] >= 90


def test_eval_says_when_it_was_cut_short(cli, run):
    output = cli("eval", run, "--max-steps", "24")
    assert "over 12 episodes of at most 2 decisions" in output.out
    assert "Raise --max-steps" in output.err


def test_record(cli, run):
    output = cli("record", run, "--out", "all.gif", "--episodes", "3", "--above", "-100")
    assert "3 episode(s)" in output.out
    assert Path("all.gif").read_bytes().startswith(b"GIF89a")
    assert "Lower --above" in cli("record", run, "--out", "none.gif", "--above", "1000", status=1).err


def test_export_and_check(cli, run):
    assert "Format 2 is for ML-Agents" in cli("export", run, "--format", "2", "--out", "old").err
    assert "fits ball" in cli("check", "old/Ball.onnx", "--env", "ball", *IN_PROCESS).out
    assert "Problem: Tennis" in cli("check", run / "Ball.onnx", "--env", "tennis", *IN_PROCESS, status=2).out


def test_player_writes_a_build_that_inspect_describes(cli):
    cli("player", "signal", "--out", "envs/Signal", "--env-args", "--arenas", "2", "--camera")
    printed = cli("inspect", "--env", "Signal", "--exchanges", "2").out
    for fact in ("Speaker?team=0: 2 agent(s) in the groups", "branches [3]", "(vector 11)", "recording only"):
        assert fact in printed


def test_settings_lists_defaults_and_meanings(cli):
    everything, dqn = cli("settings").out, cli("settings", "dqn").out
    assert "env.time_scale = 20.0\n    Unity's time scale." in everything
    assert "agent.actor_lr" in everything
    assert "agent.epsilon_final" in dqn
    assert "agent.actor_lr" not in dqn


def test_plot(cli, run):
    cli("plot", run, "--out", "plots/one.png")
    with Image.open("plots/one.png") as picture:
        assert picture.format == "PNG"
        assert len(picture.getcolors(10**6)) > 10


@pytest.mark.parametrize(
    ("line", "cause", "remedy"),
    [
        ("train --env builds/Missing", "No build was found at 'builds/Missing'", "Give the path"),
        ("train --set agent.gama=0.9", "Unknown setting 'agent.gama'", "Did you mean 'gamma'?"),
        ("train --set gamma", "--set gamma", "KEY=VALUE"),
        ("train --algo dpg", "Unknown algorithm 'dpg'", "Did you mean 'ddpg'?"),
        ("train --algo dqn --set env.in_process=true", "discrete actions only", "Use sac or ppo"),
        ("train --steps 0", "run.steps", "1"),
        ("train --run-id ../up", "not a plain folder name", "--results-dir"),
        ("train absent.yaml", "absent.yaml", "path"),
        ("train ball", "is a scene", "--env ball"),
        ("inspect --set agent.gamma=1", "a setting of training", "env.*"),
        ("eval absent", "not a run folder", "unity-rl train"),
        ("eval absent.onnx", "Cannot read the model", "Check the path"),
        ("eval absent.onnx --set agent.gamma=1", "a setting of training", "env.*"),
        ("export absent", "not a run folder", "unity-rl train"),
        ("plot absent", "not a run folder", "unity-rl train"),
        ("settings dpg", "Unknown algorithm", "Did you mean"),
        ("player bal --out Ball", "'bal'", "ball"),
    ],
)
def test_bad_input_exits_with_2_and_leaves_nothing(cli, line, cause, remedy):
    output = cli(*line.split(), status=2)
    assert cause in output.err
    assert remedy in output.err
    assert not output.out
    assert not list(Path().glob("models/*"))


def test_debug_lets_the_traceback_through(cli):
    with pytest.raises(unity_rl.BadInputError):
        cli("train", "--algo", "dpg", "--debug")


@posix_only
def test_a_player_that_exits_fails_the_run_with_its_log(cli):
    Path("Crash").write_text("#!/bin/sh\necho 'no display here'\nexit 3\n")
    assert "chmod" in cli("train", "--env", "./Crash", status=2).err
    Path("Crash").chmod(0o755)
    assert "no display here" in cli("train", "--env", "./Crash", status=1).err


def test_only_force_replaces_a_run(cli):
    train, model = ("train", "--run-id", "one", *QUICK, *IN_PROCESS), Path("models/one/Ball.onnx")
    cli(*train)
    before = model.read_bytes()
    assert "replace it with --force" in cli(*train, status=2).err
    cli(*train, "--force", "--env", "Missing", status=2)  # a run that cannot start replaces nothing
    assert model.read_bytes() == before
    cli(*train, "--force", "--env", "tennis")
    assert [path.name for path in model.parent.glob("*.onnx")] == ["Tennis.onnx"]
    assert "Tennis?team=0: mean return" in cli("eval", "one", "--episodes", "2").out


@pytest.mark.parametrize("other", ["ball-2", "ball-3"])
def test_force_does_not_choose_among_several_runs(cli, run, other):
    models = [shutil.copytree(run, Path("models", name)) / "Ball.onnx" for name in ("ball", other)]
    before = models[0].read_bytes()
    refusal = cli("train", "--force", *QUICK, *IN_PROCESS, status=2).err
    assert f"ball, {other}" in refusal and "--run-id" in refusal
    assert [model.read_bytes() for model in models] == [before, before]
    cli("train", "--force", "--run-id", other, *QUICK, *IN_PROCESS)
    assert [model.read_bytes() == before for model in models] == [True, False]
    shutil.rmtree(models[1].parent)
    cli("train", "--force", *QUICK, *IN_PROCESS)
    assert models[0].read_bytes() != before


def test_a_sweep_is_never_numbered_so_force_and_resume_mean_the_same_one(cli):
    for name in ("sweep", "sweep-2"):
        Path("models", name).mkdir(parents=True)
        Path("models", name, "sweep.json").write_text(untouched := '{"format": 2, "variants": []}')
    sweep = ("sweep", "--seeds", "1", *QUICK, *IN_PROCESS)
    assert "exists" in cli(*sweep, status=2).err
    for flag in ("--force", "--resume"):
        assert f"are in {Path('models/sweep')}." in cli(*sweep, flag).out
    assert Path("models/sweep-2/sweep.json").read_text() == untouched


def test_force_leaves_a_folder_that_is_no_run(cli):
    thesis = Path("models/mine/thesis.txt")
    thesis.parent.mkdir(parents=True)
    thesis.write_text("the only copy")
    assert "is not a run" in cli("train", "--run-id", "mine", "--force", *QUICK, status=2).err
    assert list(thesis.parent.iterdir()) == [thesis]


@posix_only
def test_ctrl_c_leaves_a_model_and_no_player(tmp_path):
    folder, command = tmp_path / "models" / "ball", [sys.executable, "-m", "unity_rl", "train", "--steps", "1000000"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as trainer:
        try:
            deadline = time.monotonic() + 120
            while not (folder / "run.json").exists():
                assert trainer.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            players = psutil.Process(trainer.pid).children(recursive=True)
            trainer.send_signal(signal.SIGINT)
            out, err = trainer.communicate(timeout=60)
        finally:
            trainer.kill()
    assert trainer.returncode == 0
    assert "interrupted" in out
    assert "Traceback" not in err
    assert unity_rl.check(folder / "Ball.onnx").ok
    assert players
    assert not psutil.wait_procs(players, timeout=5)[1]
