"""On Windows, a file that another program holds open cannot be replaced or removed."""

import contextlib
import sys
from pathlib import Path

import pytest

import unity_rl
from unity_rl import files

QUICK = {"env.in_process": True, "gif.final": False, "eval.max_steps": 200}


@pytest.fixture
def hold(monkeypatch):
    """Refuses as Windows does, that many times, for the paths that match."""
    monkeypatch.setattr(files, "RETRY_SECONDS", (0, 0, 0))

    def start(pattern, times=10**9):
        refusals = iter(range(times))

        def guarded(real):
            def call(*paths, **keywords):
                if Path(paths[-1]).match(pattern) and next(refusals, None) is not None:
                    raise PermissionError(13, "Access is denied")
                return real(*paths, **keywords)

            return call

        for name in ("replace", "unlink"):
            monkeypatch.setattr(Path, name, guarded(getattr(Path, name)))

    return start


def train(tmp_path, steps=200, **keywords):
    return unity_rl.train(env="ball", steps=steps, run_id="run", results_dir=tmp_path, settings=QUICK, **keywords)


def test_a_short_hold_is_waited_out(tmp_path, hold, caplog):
    hold("Ball.onnx", times=2)
    assert len(train(tmp_path).models) == 1
    assert "holds it open" not in caplog.text


@pytest.mark.parametrize("mode", ["resume", "force"])
@pytest.mark.parametrize("pattern", ["run/Ball.onnx", "rewards.png", "config.yaml", "checkpoints/0*"])
def test_a_held_file_costs_only_itself(tmp_path, hold, caplog, pattern, mode):
    train(tmp_path)
    hold(pattern)
    run = train(tmp_path, 400, **{mode: True})
    assert run.stopped_because == "steps done"
    assert "another program holds it open" in caplog.text and "space" not in caplog.text
    assert bool(run.models) == (pattern != "run/Ball.onnx")  # an old model is not handed over under a new score


def test_the_next_save_writes_what_was_held(tmp_path, hold, caplog):
    hold("run/Ball.onnx", times=3)
    (model,) = train(tmp_path).models
    assert "holds it open" in caplog.text
    assert model.read_bytes() == unity_rl.export(model.parent, tmp_path / "again")[0].read_bytes()


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows refuses to replace an open file")
def test_a_run_goes_on_while_all_its_files_are_open(tmp_path, caplog):
    run = train(tmp_path)
    with contextlib.ExitStack() as stack:
        for pattern in ("**/*.onnx", "*.png", "checkpoints/*/*"):
            for path in run.path.glob(pattern):
                stack.enter_context(path.open("rb"))
        assert train(tmp_path, 400, resume=True).stopped_because == "steps done"
    assert "holds it open" in caplog.text
    assert train(tmp_path, 600, resume=True).models
