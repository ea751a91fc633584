"""Runs that an earlier release wrote: tests/stored/make_runs.py says how."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

import unity_rl
from tests.stored.make_runs import RUNS, STEPS
from unity_rl.onnx_export.model import Model
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.settings.section import overlaid
from unity_rl.training.saving import load_trainers

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(STORED / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copytree(STORED / "format-1", tmp_path / "team")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unity_rl.reporting.refresher.PlotRefresher.draw", lambda _: None)


def best_actions(path):
    model, rng = Model(path), np.random.default_rng(0)
    feed = {name: rng.random((5, *shape), np.float32) for name, shape in sorted(model.inputs.items())}
    return {name: values for name, values in model.run(feed).items() if name.startswith("deterministic_")}


@pytest.mark.parametrize(
    ("name", "scene", "algo"), [("ddpg", "ball", None), ("sac", "grid-vector", None), ("dqn", "grid-vector", "dqn")]
)
def test_a_new_run_starts_from_a_stored_one(name, scene, algo):
    settings = {"run.initialize_from": name, "env.in_process": True, "gif.final": False, "eval.max_steps": 20}
    (model,) = unity_rl.train(env=scene, algo=algo, steps=1, results_dir=".", run_id="new", settings=settings).models
    assert RunFolder(model.parent).config().agent["algo"] == name
    assert int(RunFolder(model.parent).config().agent["bins"]) == 0


@pytest.mark.parametrize("name", [*RUNS, "team"])
def test_a_stored_run_exports_evaluates_and_resumes(name):
    before = json.loads(max(Path(name).glob("checkpoints/0*/state.json")).read_text())
    for path in unity_rl.export(name, "again"):
        assert_close(best_actions(path), best_actions(Path(name, path.name)))
    assert unity_rl.evaluate(name, episodes=1, max_steps=40).brains
    same = unity_rl.train(run_id=name, results_dir=".", resume=True)
    assert (same.steps, same.stopped_because) == (before["steps"], "nothing left to do")

    saved = checkpoints.newest(RunFolder(Path(name)))
    for index, trainer in enumerate(load_trainers(saved) if name != "inverse-q" else ()):
        saved.restore_replay(index, trainer.buffer)
        assert trainer.buffer.columns["flags"].any((1, 2)).sum() == min(
            trainer.buffer.written.sum(), len(trainer.buffer.next)
        )

    run = unity_rl.train(run_id=name, results_dir=".", resume=True, steps=before["steps"] + STEPS)
    after = checkpoints.newest(RunFolder(run.path)).state
    assert run.stopped_because == "steps done" and after["format"] > before["format"]
    for old, new in zip(before["squads"], after["trainers"], strict=True):
        assert overlaid(new["settings"], old["settings"]) == new["settings"]
        assert not new["settings"]["residual"] and not new["settings"].get("bins")
        assert new["counters"]["updates"] > old["counters"]["updates"] > 0
        assert sum(new["written"]) >= sum(old["written"]) + STEPS // 8 * (name != "inverse-q")
    assert after["callbacks"]["self_play"].keys() >= before.get("self_play", {}).keys()
    assert run.lessons == ({"gravity": 1} if name == "ppo" else {})


def test_a_camera_run_from_before_pool_images_keeps_its_encoder():
    quick = {"env.in_process": True, "gif.final": False, "eval.max_steps": 20, "agent.batch_size": 4}
    where = {"env": "grid", "results_dir": ".", "steps": 60}
    (model,) = unity_rl.train(**where, run_id="old", settings=quick | {"agent.pool_images": False}).models
    for path in Path("old").glob("checkpoints/0*/state.json"):
        state = json.loads(path.read_text())
        del state["trainers"][0]["settings"]["pool_images"]
        path.write_text(json.dumps(state | {"checksum": checkpoints.checksum_of(state)}))
    config = Path("old/config.yaml")
    config.write_text("".join(line for line in config.read_text().splitlines(True) if "pool_images" not in line))

    assert_close(best_actions(unity_rl.export("old", "again")[0]), best_actions(model))
    assert unity_rl.train(run_id="old", results_dir=".", resume=True, steps=120).stopped_because == "steps done"
    new = unity_rl.train(**where, run_id="new", settings=quick | {"run.initialize_from": "old"})
    for path in (Path("old"), new.path):
        assert not checkpoints.newest(RunFolder(path)).plans[0].settings.pool_images
