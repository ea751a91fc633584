"""Over the wire, PPO's updates are spread over the next exchanges, and none of them is lost."""

import pytest

import unity_rl
from tests.toy_envs import CONTINUOUS, Cues, make, play

UPDATES_A_ROUND = 12  # three epochs of four minibatches


def exchange(env, agent, count):
    """Play that many exchanges with overlapping updates. Return the updates of each, and those that logged losses."""
    algorithm, step, updates, logged = agent.trainers[0].algorithm, env.reset(), [], []
    for _ in range(count):
        before, actions = algorithm.updates, agent.act(step)
        env.send(actions)
        agent.observe(step, actions)
        if agent.update(overlapping=True):
            logged.append(algorithm.updates)
        updates.append(algorithm.updates - before)
        step = env.receive()
    return updates, logged


@pytest.mark.parametrize("more", [{}, {"memory": {"sequence_length": 4}}], ids=["plain", "memory"])
def test_no_exchange_waits_for_a_whole_round_and_the_policy_still_learns(more):
    env = Cues({"A": (CONTINUOUS, 1)})
    agent = make(env, "ppo", **more)
    updates, logged = exchange(env, agent, 600)
    assert max(updates) == 1
    assert logged == list(range(UPDATES_A_ROUND, 18 * UPDATES_A_ROUND + 1, UPDATES_A_ROUND))
    assert play(env, agent) > 0.8


def test_agents_that_come_amid_a_round_wait_for_its_end_before_storage_is_moved():
    env = Cues({"A": (CONTINUOUS, 1)})
    agent = make(env, "ppo")
    exchange(env, agent, 36)
    (trainer,) = agent.trainers
    assert 0 < trainer.algorithm.updates < UPDATES_A_ROUND
    agent.act(Cues({"A": (CONTINUOUS, 1)}, arenas=64).reset())
    assert trainer.buffer.resizes == 1
    assert trainer.algorithm.updates == UPDATES_A_ROUND


class Updates(unity_rl.Callback):
    def on_start(self):
        self.counts = []

    def on_step(self):
        self.counts.append(self.group.trainers[0].algorithm.updates)


@pytest.mark.parametrize("length", [{"run.steps": 560}, {"brains.Ball.max_steps": 560}])
def test_a_run_over_the_wire_ends_with_whole_rounds_and_its_seed_repeats(tmp_path, length):
    settings = {"agent.rollout_size": 256, "agent.batch_size": 64, "agent.epochs": 3, "agent.capture": False}
    settings |= {"gif.final": False, "eval.max_steps": 24, "run.threads": 1} | length
    models = []
    for name in ("first", "second"):
        seen = Updates()
        given = {"settings": settings, "callbacks": [seen], "quiet": True}
        run = unity_rl.train(env="ball", algo="ppo", seed=1, run_id=name, results_dir=tmp_path, **given)
        models.append((run.path / "final" / "Ball.onnx").read_bytes())
        assert seen.counts[-1] == 2 * UPDATES_A_ROUND
        assert len(set(seen.counts)) > UPDATES_A_ROUND
    assert models[0] == models[1]
