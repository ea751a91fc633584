"""Several players, accelerators and the time split. Timings themselves are in benchmarks/speed.py."""

import dataclasses
import re

import numpy as np
import pytest
import torch

import unity_rl
from tests.toy_envs import BRANCHES, CONTINUOUS, HYBRID, Cues, make, train
from unity_rl.adapters.pool import Pool
from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.algorithms.ppo.objectives import Minibatch
from unity_rl.algorithms.sac.settings import SACSettings
from unity_rl.experience.buffer import LEDGER
from unity_rl.experience.resident import DeviceColumns, HostColumns
from unity_rl.spec import SensorSpec
from unity_rl.steps import player_of
from unity_rl.training.gpu_choice import gains_from_gpu
from unity_rl.training.team_trainer import TeamTrainer

SENSORS = [SensorSpec("camera", (3, 8, 8), pixels=True), SensorSpec("buffer", (4, 3))]


class Slow(Cues):
    """Ready at every fifth look."""

    looks = 0

    def ready(self):
        self.looks += 1
        return self.looks % 5 == 0


def test_nobody_waits_for_a_slow_player_and_the_update_ratio_holds():
    with Pool(lambda number, _: (Slow if number else Cues)({"A": (CONTINUOUS, 1)}), 2, 0) as pool:
        agent = make(pool, "ddpg", warmup_steps=0, update_every=12, updates_per_round=2)
        step, turns = pool.reset(), [0, 0]
        for _ in range(51):
            for player in set(map(player_of, step.brains["A"].decisions.ids.tolist())):
                turns[player] += 1
            actions = agent.act(step)
            pool.send(actions)
            agent.observe(step, actions)
            agent.update()
            step = pool.receive()
    assert turns == [51, 11]
    assert agent.trainers[0].algorithm.updates == 2 * (agent.steps // 12)


def test_a_copy_on_the_device_follows_the_buffer_as_it_wraps():
    env = Cues({"A": (HYBRID, 2)}, sensors=SENSORS)
    agent = make(env, "maddpg", replay_size=200, warmup_steps=10**6, more={"teams.arenas": 8})
    buffer, rng = agent.trainers[0].buffer, np.random.default_rng(0)
    host, device = (kind(buffer, torch.device("cpu")) for kind in (HostColumns, DeviceColumns))
    names = {name: name for name in buffer.columns if name != LEDGER}  # only the host reads that
    for more in (32, 16, 80, 500, 16):
        train(env, agent, agent.steps + more)
        rows = buffer.draw(64, rng)
        for slots in (None, rng.integers(2, size=(64, 2))):
            torch.testing.assert_close(device.gather(names, rows, slots), host.gather(names, rows, slots))


@pytest.mark.parametrize("algo", ["td3", "maddpg", "sac", "dqn", "mappo"])
def test_an_update_never_reads_back_from_its_device(algo):
    """A meta tensor has no values, so any step that would make a GPU wait fails here, as does one left on the CPU."""
    env = Cues({"A": (BRANCHES if algo == "dqn" else HYBRID, 2)}, sensors=SENSORS, grouped=True)
    source = train(env, make(env, algo, random_shift=1, max_grad_norm=1), 64).trainers[0]
    algorithm = TeamTrainer(source.plan, dataclasses.replace(source.resources, device="meta")).algorithm
    vars(algorithm.experience.buffer).update(vars(source.buffer))
    if algo == "mappo":
        zeros = torch.zeros(2, 8, device="meta")
        metrics = algorithm.learner.update(Minibatch(algorithm.experience.batcher.timestep(np.arange(8)), zeros, zeros))
    else:
        metrics = algorithm.learner.update(algorithm.sample())
    assert metrics["Losses/Value Loss"].is_meta


def test_a_run_logs_its_time_split(tmp_path, capsys):
    settings = {"env.args": ["--sleep-ms", "100"], "eval.max_steps": 1, "gif.final": False, "agent.warmup_steps": 1000}
    run = unity_rl.train(steps=240, results_dir=tmp_path, settings=settings)
    (line,) = re.findall(r"Time: .*", (run.path / "logs/trainer.log").read_text())
    shares = {part: int(share) for part, share in re.findall(r"(\w+) (\d+)%", line)}
    assert {"simulation", "wire", "inference", "learning"} < shares.keys()
    assert 97 <= sum(shares.values()) <= 103
    (advice,) = [line for line in capsys.readouterr().err.splitlines() if "faster" in line]
    assert "--num-envs 2" in advice


def test_an_optimiser_keeps_its_state_beside_the_weights_wherever_it_is_made():
    optimiser = Optimiser([torch.nn.Linear(2, 2, device="meta")], 1e-3, SACSettings())
    assert {buffer.device.type for buffer in optimiser.buffers()} == {"meta"}


@pytest.mark.parametrize(
    ("scene", "settings", "gains"),
    [
        ("ball", {}, False),
        ("ball", {"agent.critic_layers": [256, 256]}, True),
        ("ball", {"agent.critic_layers": [256, 256], "agent.memory": {}}, False),
        ("grid", {}, True),
    ],
)
def test_cameras_and_large_captured_updates_gain_from_a_gpu(scene, settings, gains):
    with unity_rl.open_env(scene, in_process=True) as env:
        plan = unity_rl.make_agent(env, steps=1000, settings=settings).trainers[0].plan
    assert gains_from_gpu(plan) == gains


class Late(Cues):
    """Not ready at the first look after it has got its actions."""

    def notify(self, on_ready):
        self.on_ready = on_ready

    def send(self, actions):
        super().send(actions)
        self.was_looked_at = False

    def ready(self):
        was_looked_at, self.was_looked_at = self.was_looked_at, True
        self.on_ready()
        return was_looked_at


class Stuck(Cues):
    def ready(self):
        return False


@pytest.mark.parametrize(("other", "players"), [(Late, {0, 1}), (Stuck, {0})])
def test_a_pool_that_lingers_takes_in_a_late_player_and_gives_up_on_a_stuck_one(other, players):
    with Pool(lambda number, _: (other if number else Cues)({"A": (CONTINUOUS, 1)}), 2, 0) as pool:
        agent, step = make(pool, "ddpg"), pool.reset()
        pool.linger_seconds = 0.2
        step = pool.step(agent.act(step))
    assert set(map(player_of, step.brains["A"].decisions.ids.tolist())) == players
