"""On a GPU: what CUDA graphs replay and refuse, and that runs move between it and the CPU."""

import pytest
import torch
from torch.testing import assert_close

import unity_rl
from tests.devices import needs_cuda
from unity_rl.capture.deferring import deferred
from unity_rl.capture.errors import CannotCaptureError
from unity_rl.capture.replay import Captured

pytestmark = needs_cuda
GPU = torch.device("cuda")


def capture(function, reasons):
    return Captured(function, reasons.append, device=GPU)


def test_a_deferred_change_happens_once_in_a_call_and_what_follows_sees_it():
    weight, reasons = torch.ones(2, device=GPU), []

    def update(x):
        deferred(torch.Tensor.add_)(weight, x * 2)
        return weight * x

    captured = capture(update, reasons)
    results = [captured(torch.full((2,), value, device=GPU)).tolist() for value in (1.0, 3.0)]
    assert results == [[3, 3], [27, 27]] and reasons == []


def test_each_replay_draws_the_noise_that_torch_would():
    draws = []
    for function in (torch.randn_like, capture(torch.randn_like, reasons := [])):
        torch.manual_seed(0)
        draws.append([function(torch.zeros(5, device=GPU)) for _ in range(3)])
    assert_close(*draws)
    assert reasons == [] and not torch.equal(*draws[1][:2])


def test_a_function_that_reads_a_value_back_runs_in_torch_and_leaves_the_generator_usable():
    captured = capture(lambda x: x * float(x.sum()), reasons := [])
    assert [captured(torch.full((2,), value, device=GPU)).tolist() for value in (1.0, 2.0)] == [[2, 2], [8, 8]]
    assert [type(reason) for reason in reasons] == [CannotCaptureError]
    assert torch.randn(9, device=GPU).std() > 0


RUNS = [
    *(("ball", algo, {}) for algo in ("ddpg", "td3", "ppo")),
    ("arms", "sac", {}),
    ("arms", "sac", {"agent.smooth": True}),
    ("arms", "sac", {"agent.sampler": "prioritised"}),
    *(("grid", algo, {}) for algo in ("sac", "dqn", "ppo")),
    *(("herd", algo, {}) for algo in ("masac", "maddpg", "matd3", "mappo", "poca")),
    *(("hallway", algo, {"agent.memory": {}}) for algo in ("sac", "dqn", "ppo")),
    ("herd", "masac", {"agent.memory": {}}),
    ("grid-sparse", "ppo", {"agent.curiosity": {}, "agent.rnd": {}}),
    ("soccer", "masac", {"agent.self_play": True}),
]


@pytest.mark.parametrize(("scene", "algo", "settings"), RUNS)
def test_a_run_goes_from_the_gpu_to_the_cpu_and_back_and_its_models_play(scene, algo, settings, tmp_path, caplog):
    where = {"run_id": "run", "results_dir": tmp_path, "quiet": True}
    quick = {"env.in_process": True, "gif.final": False, "eval.episodes": 2}
    unity_rl.train(env=scene, algo=algo, steps=600, settings=settings | quick | {"run.device": "cuda"}, **where)
    for steps, device in ((1200, "cpu"), (1800, "cuda")):
        run = unity_rl.train(steps=steps, resume=True, settings={"run.device": device}, **where)
    assert run.steps >= 1800 and "Capture is off" not in caplog.text
    assert unity_rl.evaluate(run, episodes=2, settings={"env.in_process": True}).brains


def test_a_run_on_the_gpu_carries_on_from_one_on_the_cpu(tmp_path):
    quick = {"env.in_process": True, "gif.final": False, "eval.episodes": 2}
    first = unity_rl.train(env="ball", steps=600, results_dir=tmp_path, run_id="first", settings=quick, quiet=True)
    carried = quick | {"run.device": "cuda", "agent.init_actors": str(first.path)}
    assert unity_rl.train(env="ball", steps=2000, results_dir=tmp_path, settings=carried, quiet=True).models


@pytest.mark.parametrize("algo", ["inverse-q", "cloning", "sac", "ppo"])
def test_demonstrations_are_learnt_from_on_the_gpu(algo, tmp_path):
    quick, where = {"env.in_process": True, "gif.final": False}, {"results_dir": tmp_path, "quiet": True}
    teacher = unity_rl.train(env="grid-vector", steps=100, run_id="teacher", settings=quick, **where)
    demo = unity_rl.record(teacher, demo=tmp_path / "some.demo", episodes=20).path
    signals = {"agent.gail": {"demos": str(demo)}, "agent.cloning": {"demos": str(demo)}}
    given = {"settings": quick | {"run.device": "cuda"} | (signals if algo in ("sac", "ppo") else {})}
    given |= {} if algo in ("sac", "ppo") else {"demos": demo}
    assert unity_rl.train(env="grid-vector", algo=algo, steps=700, **given, **where).models


@pytest.mark.parametrize(("scene", "device"), [("ball", "cpu"), ("grid", "cuda")])
def test_auto_takes_the_gpu_where_it_gains(scene, device):
    with unity_rl.open_env(scene, in_process=True) as env:
        assert unity_rl.make_agent(env, steps=1000).trainers[0].resources.device == device
