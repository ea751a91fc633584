"""Runs that an earlier release wrote: tests/stored/make_runs.py says how."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from torch.testing import assert_close

import unity_rl
from tests.stored.make_runs import STEPS
from unity_rl.onnx_export.model import Model
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.settings.section import overlaid
from unity_rl.training.saving import load_trainers

STORED = Path(__file__).parents[1] / "stored"


def runs_in(stored_format):
    with tarfile.open(STORED / f"format-{stored_format}.tar.xz") as archive:
        return sorted({name.partition("/")[0] for name in archive.getnames() if name.endswith("/run.json")})


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("unity_rl.reporting.refresher.PlotRefresher.draw", lambda _: None)


def unpack(stored_format):
    with tarfile.open(STORED / f"format-{stored_format}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none
        archive.extractall()
    shutil.copytree(STORED / "format-1", "team")


def best_actions(path):
    model, rng = Model(path), np.random.default_rng(0)
    feed = {name: rng.random((5, *shape), np.float32) for name, shape in sorted(model.inputs.items())}
    return {name: values for name, values in model.run(feed).items() if name.startswith("deterministic_")}


@pytest.mark.parametrize(
    ("name", "scene", "algo"), [("ddpg", "ball", None), ("sac", "grid-vector", None), ("dqn", "grid-vector", "dqn")]
)
def test_a_new_run_starts_from_a_stored_one(name, scene, algo):
    unpack(1)
    settings = {"run.initialize_from": name, "env.in_process": True, "gif.final": False, "eval.max_steps": 20}
    (model,) = unity_rl.train(env=scene, algo=algo, steps=1, results_dir=".", run_id="new", settings=settings).models
    assert RunFolder(model.parent).config().agent["algo"] == name
    assert int(RunFolder(model.parent).config().agent["bins"]) == 0


@pytest.mark.parametrize("stored_format", [1, 2])
def test_stored_runs_get_a_page_each_and_one_together(stored_format):
    unpack(stored_format)
    names = ["team", *runs_in(stored_format)]
    for name in names:
        page = unity_rl.report(name).read_text(encoding="utf-8")
        assert "Finished" in page and "agent.algo" in page and "agent.batch_size" not in page, name
    assert "Return of Listener" in unity_rl.report(*names[:2]).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("stored_format", "name"), [(1, "team"), *((number, name) for number in (1, 2) for name in runs_in(number))]
)
def test_a_stored_run_exports_evaluates_and_resumes(stored_format, name):
    unpack(stored_format)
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
    for old, new in zip(before.get("squads") or before["trainers"], after["trainers"], strict=True):
        follows_the_length = (
            {"replay_size": new["settings"].get("replay_size")} if "replay_size" in old.get("automatic", ()) else {}
        )
        assert overlaid(new["settings"], old["settings"] | follows_the_length) == new["settings"]
        assert stored_format > 1 or not (new["settings"]["residual"] or new["settings"].get("bins"))
        assert new["counters"]["updates"] > old["counters"]["updates"] > 0
        assert sum(new["written"]) >= sum(old["written"]) + STEPS // 8 * (name != "inverse-q")
    assert after["callbacks"]["self_play"].keys() >= before.get("callbacks", before).get("self_play", {}).keys() - {
        "against"
    }
    assert run.lessons == ({"gravity": 1} if name == "ppo" else {})


def test_a_camera_run_from_before_pool_images_keeps_its_encoder():
    quick = {"env.in_process": True, "gif.final": False, "eval.max_steps": 20, "agent.batch_size": 4}
    where = {"env": "grid", "results_dir": ".", "steps": 60}
    (model,) = unity_rl.train(**where, run_id="old", settings=quick | {"agent.pool_images": False}).models
    for path in Path("old").glob("checkpoints/0*/state.json"):
        state = json.loads(path.read_text())
        del state["trainers"][0]["settings"]["pool_images"]
        state["trainers"][0]["automatic"] = []
        state["trainers"][0]["counters"]["has_true_ends"] = True
        for sensor in state["trainers"][0]["team"]["roles"][0]["brains"][0]["sensors"]:
            sensor["record_only"] = sensor.pop("group") == "recording"
        path.write_text(json.dumps(state | {"format": 2, "checksum": checkpoints.checksum_of(state)}))
    config = Path("old/config.yaml")
    config.write_text("".join(line for line in config.read_text().splitlines(True) if "pool_images" not in line))

    assert_close(best_actions(unity_rl.export("old", "again")[0]), best_actions(model))
    assert unity_rl.train(run_id="old", results_dir=".", resume=True, steps=120).stopped_because == "steps done"
    new = unity_rl.train(**where, run_id="new", settings=quick | {"run.initialize_from": "old"})
    for path in (Path("old"), new.path):
        assert not checkpoints.newest(RunFolder(path)).plans[0].settings.pool_images
