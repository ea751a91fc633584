import csv
import errno
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import unity_rl
from benchmarks import faults
from tests import fake_player as fake
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError, RunError
from unity_rl.files import safe_name
from unity_rl.runs import checkpoints
from unity_rl.runs.claiming import claim
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.saver import Saver
from unity_rl.training.surveying import SURVEY_STEPS
from unity_rl.training.trainer_group import Resumption, TrainerGroup

BRIEF = {"env.in_process": True, "gif.final": False, "eval.max_steps": 20, "eval.every": 10**6}
SMALL = {"agent.actor_layers": [8], "agent.critic_layers": [8], "agent.update_every": 50, "agent.batch_size": 16}


def start(results, steps=600, **settings):
    return unity_rl.train(steps=steps, run_id="run", results_dir=results, settings=BRIEF | SMALL | settings, quiet=True)


def resume(results, steps, **arguments):
    return unity_rl.train(resume=True, steps=steps, run_id="run", results_dir=results, **arguments)


def play(env, agent, exchanges, learning=True):
    step = env.reset()
    for _ in range(exchanges):
        actions = agent.act(step)
        agent.observe(step, actions)
        if learning:
            agent.update()
        step = env.step(actions)


@pytest.mark.parametrize(
    ("algo", "scene", "settings"),
    [
        ("ddpg", "ball", {"replay": "per_agent", "replay_size": 240}),
        ("td3", "forage", {"replay_size": 300}),
        ("maddpg", "signal", {"critics": "per_agent"}),
        ("matd3", "herd", {"actors": "per_agent", "num_areas": 2}),
        ("dqn", "grid", {"random_shift": 1}),
        ("sac", "forage", {}),
        ("ppo", "forage", {"rollout_size": 200, "epochs": 1}),
        ("mappo", "signal", {"rollout_size": 300, "epochs": 1}),
    ],
)
def test_a_loaded_agent_goes_on_bit_for_bit(algo, scene, settings, tmp_path):
    chosen = {f"agent.{key}": value for key, value in settings.items() if key != "num_areas"}
    chosen |= {"agent.batch_size": 32} | ({} if "ppo" in algo else {"agent.update_every": 70, "agent.warmup_steps": 30})
    folder, areas = RunFolder(tmp_path), settings.get("num_areas")
    saver = Saver(folder, None)
    with unity_rl.open_env(scene, in_process=True, num_areas=areas) as env:
        original = unity_rl.make_agent(env, algo, steps=5000, settings=chosen)
        for _ in range(3):  # several saves, so that replay is pieced together from segments and has wrapped round
            play(env, original, 11)
            original.checkpoint(saver)

    def go_on(make):
        with unity_rl.open_env(scene, seed=7, in_process=True, num_areas=areas) as env:
            first = env.reset()
            agent = make(env, first)
            algorithm = agent.trainers[0].algorithm
            before = algorithm.updates
            play(env, agent, 25)
            assert algorithm.updates > before
            return agent.trainers[0].state_dict()

    expected = go_on(lambda *_: original)
    resumption = Resumption(checkpoints.Checkpoint(checkpoints.numbered(folder)[0]), load_config())
    actual = go_on(lambda env, first: TrainerGroup(env.brains, original.config, [first], resumption))
    assert [name for name in expected if not torch.equal(expected[name], actual[name])] == []


def test_inverse_q_goes_on_bit_for_bit(tmp_path):
    from tests.training.test_demos import expert_demo

    expert_demo("grid-vector", tmp_path / "a.demo")
    common = {"demos": tmp_path / "a.demo", "settings": {"agent.lr_schedule": "constant"}, "results_dir": tmp_path}
    whole = unity_rl.train(steps=12, run_id="whole", **common)
    unity_rl.train(steps=6, run_id="run", **common)
    halves = resume(tmp_path, 12)
    assert (whole.path / "final/Grid.onnx").read_bytes() == (halves.path / "final/Grid.onnx").read_bytes()


def test_logs_go_on_with_no_gap_and_no_doubles_after_falling_back(tmp_path, caplog):
    run = start(tmp_path)
    kept = (run.path / "metrics.csv").read_text()
    resume(tmp_path, 1200)
    newest = checkpoints.numbered(RunFolder(run.path))[0]
    weights = bytearray((newest / "trainer-0.safetensors").read_bytes())
    weights[-1] ^= 1
    (newest / "trainer-0.safetensors").write_bytes(weights)

    assert resume(tmp_path, 1800).steps == 1800
    assert "damaged. Falling back" in caplog.text and "at step 600" in caplog.text.partition("Falling back")[2]
    assert not newest.exists()
    text = (run.path / "metrics.csv").read_text()
    steps = [int(row["step"]) for row in csv.DictReader(text.splitlines())]
    assert text.startswith(kept) and steps == sorted(steps) and any(600 < step < 1200 for step in steps)
    events = EventAccumulator(str(run.path / "tensorboard" / "Ball")).Reload()
    points = [event.step for event in events.Scalars("Losses/Value Loss")]
    assert points == sorted(set(points)) and points[0] < 600 and np.diff(points).max() < 120


def test_a_save_writes_only_new_replay_and_a_damaged_segment_costs_only_its_rows(tmp_path, caplog):
    run = start(tmp_path, **{"agent.replay_size": 5000})
    (first,) = (run.path / "checkpoints/replay").iterdir()
    stamp = first.stat().st_mtime_ns
    resume(tmp_path, 720)
    (second,) = set(first.parent.iterdir()) - {first}
    assert first.stat().st_mtime_ns == stamp and second.stat().st_size < first.stat().st_size / 3
    second.write_bytes(b"")
    assert resume(tmp_path, 840).steps == 840
    assert "without that part of replay" in caplog.text


def test_a_full_disk_keeps_the_earlier_checkpoints(tmp_path, monkeypatch):
    run = start(tmp_path)
    earlier = checkpoints.numbered(RunFolder(run.path))

    def full(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("unity_rl.runs.saver.write_versioned", full)
        with pytest.raises(RunError, match=r"No space left.*--resume"):
            resume(tmp_path, 1200)
    assert checkpoints.numbered(RunFolder(run.path)) == earlier
    assert resume(tmp_path, 720).steps == 720


def test_resuming_names_what_no_longer_fits_and_takes_what_does(tmp_path):
    run = start(tmp_path)
    for arguments, message in [
        ({"settings": {"agent.actor_layers": [16]}}, r"actor_layers was \(8,\).*\(16,\)"),
        ({"algo": "ddpg"}, "was sac.*ddpg"),
        ({"settings": {"teams.arenas": 2}}, "teams.arenas was 1"),
        ({"env": "tennis"}, "trained Ball.*Tennis"),
        ({"env": "tennis", "settings": {"env.args": ["--behavior-name", "Ball"]}}, "vector 8.*vector 24"),
        ({"force": True}, "one of them"),
    ]:
        with pytest.raises(BadInputError, match=message):
            resume(tmp_path, 1200, **arguments)
    with pytest.raises(BadInputError, match="Did you mean 'run'"):
        unity_rl.train(resume=True, run_id="runn", results_dir=tmp_path)
    assert resume(tmp_path, None).stopped_because == "nothing left to do"
    resume(tmp_path, 720, settings={"agent.actor_lr": 0.5e-3})
    assert float(RunFolder(run.path).config().agent["actor_lr"]) == 0.5e-3


def test_two_processes_cannot_write_one_run(tmp_path):
    start(tmp_path, 24)
    holder = claim(load_config({"run": {"id": "run", "results_dir": str(tmp_path)}}), force=False, resume=True)
    with holder, pytest.raises(BadInputError, match="Another process"):
        resume(tmp_path, 48)


@pytest.mark.parametrize("name", ["../x", "a/b:c", "..", "CON"])
def test_names_never_write_outside_the_run(name, tmp_path):
    with pytest.raises(BadInputError, match="plain folder name"):
        unity_rl.train(run_id=name, results_dir=tmp_path)
    run = start(tmp_path / "inner", 24, **{"env.args": ["--behavior-name", name]})
    assert run.models == [run.path / f"{safe_name(name)}.onnx"] and run.models[0].is_file()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and run.path not in path.parents] == []


@pytest.mark.parametrize("scene", ["ball", "grid-vector", "arms"])
def test_a_diverged_update_stops_with_the_last_good_checkpoint(scene, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        start(tmp_path, 5000, **{"env.path": scene, "agent.critic_lr": 1e30, "agent.layer_norm": False})
    (model,) = unity_rl.export(tmp_path / "run")
    assert unity_rl.check(model).ok


def test_killed_runs_resume_and_leave_no_player(tmp_path):
    faults.kills(tmp_path, rounds=2)
    if sys.platform == "win32":  # it has no SIGTERM that a process could handle
        return
    trainer = faults.start(tmp_path, "--resume", "--set", "gif.final=false", "--set", "run.checkpoint_seconds=999")
    before = faults.newest_checkpoint(tmp_path)
    faults.wait_until(lambda: faults.newest_checkpoint(tmp_path) > before, trainer, tmp_path)
    trainer.terminate()
    trainer.join(60)
    assert trainer.exitcode == 0
    assert faults.newest_checkpoint(tmp_path) == before + 2


def test_a_second_interrupt_leaves_at_once_with_the_last_checkpoint_whole(tmp_path):
    """Both arrive inside the second save, before it is complete."""
    code = f"""
import signal, unity_rl
from unity_rl.runs import saver
write = saver._write_arrays
def interrupted(*arguments):
    if any(saver.Path({str(tmp_path)!r}).glob("run/checkpoints/[0-9]*/state.json")):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
    return write(*arguments)
saver._write_arrays = interrupted
unity_rl.train(steps=100, run_id="run", results_dir={str(tmp_path)!r}, settings={BRIEF})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 130
    assert resume(tmp_path, 100).stopped_because == "steps done"


def test_stopping_play_in_the_editor_saves_and_waits_for_play(tmp_path):
    port, saved = fake.free_port(), []

    def play_twice():
        ticks = [fake.first(fake.record(0)), *[fake.later(fake.record(0))] * 20]
        fake.FakePlayer(port, [*ticks, *ticks[1 - SURVEY_STEPS :], fake.QUITTING]).join()
        folder, deadline = RunFolder(tmp_path / "run"), time.monotonic() + fake.PATIENCE
        while len(checkpoints.numbered(folder)) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        saved.append(checkpoints.newest(folder).state["steps"])
        fake.FakePlayer(port, ticks + ticks[1:] * 5)

    threading.Thread(target=play_twice, daemon=True).start()
    settings = {"env.base_port": port, "eval.max_steps": 5, "eval.every": 10**6}
    run = unity_rl.train(env="editor", steps=40, run_id="run", results_dir=tmp_path, settings=settings, quiet=True)
    assert (saved, run.steps) == ([21], 40)
