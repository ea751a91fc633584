"""Over the wire, PPO's updates are spread over the next exchanges, and none of them is lost."""

import numpy as np
import pytest

import unity_rl
from tests.toy_envs import CONTINUOUS, Cues, make, play
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.steps import BrainStep, Records, Step

UPDATES_A_ROUND = 12  # three epochs of four minibatches
QUICK = {"agent.rollout_size": 256, "agent.batch_size": 64, "agent.epochs": 3, "agent.capture": False}
QUICK |= {"gif.final": False, "eval.max_steps": 24, "run.threads": 1}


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


class OneSlowAgent(Cues):
    """Eight agents that decide at every exchange, and one of the same brain that does once in a `period`."""

    def __init__(self):
        super().__init__({"A": (CONTINUOUS, 1)})

    def send(self, actions):
        super().send({"A": actions["A"].take(slice(8))})

    def receive(self):
        step = super().receive()
        terminals, decisions = step.brains["A"]
        if self._exchanges % self.period == 0:
            decisions = Records.join([decisions, Records.of(self.brains["A"], [99], [np.zeros((1, 3))])])
        return Step({"A": BrainStep(terminals, decisions)})


@pytest.mark.parametrize("period", [40, 50, 60])
def test_a_round_never_learns_from_a_row_that_was_overwritten_meanwhile(period):
    env = OneSlowAgent()
    env.period = period
    agent = make(env, "ppo", capture=False, epochs=1)
    (trainer,) = agent.trainers
    step, rows, taken, rounds = env.reset(), None, None, 0
    for _ in range(500):
        actions = agent.act(step)
        env.send(actions)
        agent.observe(step, actions)
        stored = trainer.buffer.columns["0.continuous"]
        if trainer.algorithm.is_amid_updates:
            assert np.array_equal(stored[rows], taken)
        agent.update(overlapping=True)
        if trainer.algorithm.is_amid_updates:
            rows = trainer.algorithm._round.rollout.rows
            taken, rounds = stored[rows], rounds + 1
        step = env.receive()
    assert rounds


class Updates(unity_rl.Callback):
    def on_start(self):
        self.counts = []

    def on_step(self):
        self.counts.append(self.group.trainers[0].algorithm.updates)


class StopAmidARound(unity_rl.Callback):
    def on_step(self):
        if self.group.trainers[0].algorithm.updates:
            self.stop()


def test_a_run_that_a_callback_stops_saves_a_whole_round(tmp_path):
    stop = StopAmidARound()
    unity_rl.train(env="ball", algo="ppo", results_dir=tmp_path, settings=QUICK, callbacks=[stop], quiet=True)
    assert (
        checkpoints.newest(RunFolder(tmp_path / "ball")).state["trainers"][0]["counters"]["updates"] == UPDATES_A_ROUND
    )


@pytest.mark.parametrize("length", [{"run.steps": 560}, {"brains.Ball.max_steps": 560}])
def test_a_run_over_the_wire_ends_with_whole_rounds_and_its_seed_repeats(tmp_path, length):
    models = []
    for name in ("first", "second"):
        seen = Updates()
        given = {"settings": QUICK | length, "callbacks": [seen], "quiet": True}
        run = unity_rl.train(env="ball", algo="ppo", seed=1, run_id=name, results_dir=tmp_path, **given)
        models.append((run.path / "final" / "Ball.onnx").read_bytes())
        assert seen.counts[-1] == 2 * UPDATES_A_ROUND
        assert len(set(seen.counts)) > UPDATES_A_ROUND
    assert models[0] == models[1]
