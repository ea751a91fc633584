"""Teams that gain members after training has begun."""

import numpy as np
import pytest

import unity_rl
from tests.toy_envs import CONTINUOUS, HYBRID, Toy, make, train
from unity_rl.experience.buffer import PRESENT, VALUED
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.spec import BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step


class Recruits(Toy):
    """One group, paid 1 an exchange. An A joins every 3 and a B every 7; each sees its id and the time."""

    def __init__(self):
        self.recruiting = False
        self.brains = {n: BrainSpec(n, (SensorSpec("who", (2,)),), a) for n, a in (("A", HYBRID), ("B", CONTINUOUS))}

    def reset(self):
        self.time = 0
        return Step(self._brains(), restarted=[0])

    def send(self, actions):
        self.time += 1

    def receive(self):
        return Step(self._brains())

    def _brains(self):
        brains = {}
        for first, period, spec in zip((1, 101), (3, 7), self.brains.values(), strict=True):
            ranks = np.arange(1 + self.recruiting * self.time // period)
            seen, paid = [(first + rank, self.time) for rank in ranks], self.time > period * ranks
            decisions = Records.of(spec, first + ranks, [seen], groups=1, group_rewards=paid)
            brains[spec.name] = BrainStep(Records.empty(spec), decisions)
        return brains


@pytest.mark.parametrize(
    ("algo", "settings"),
    [("maddpg", {"curiosity": {}}), ("masac", {}), ("poca", {"memory": {"size": 8, "sequence_length": 2}})],
    ids=["maddpg", "masac", "poca"],
)
def test_a_team_gains_slots_and_keeps_every_row_and_reward(algo, settings):
    env = Recruits()
    settings |= {"rollout_size": 128} if algo == "poca" else {"warmup_steps": 20, "batch_size": 8}
    agent, env.recruiting = make(env, algo, 5000, **settings), True
    (trainer,) = train(env, agent, 280).trainers
    assert [role.size for role in trainer.team.roles] == [1 + (env.time - 1) // 3, 1 + (env.time - 1) // 7]
    assert trainer.algorithm.updates and trainer.slots.instance_count == 1

    columns = trainer.buffer.columns
    rows = trainer.buffer.row_of(trainer.buffer.serials_since(np.zeros(1, int)))
    seen = np.concatenate([columns["0.vector"][rows], columns["1.vector"][rows]], 1)
    times, sizes = np.arange(env.time)[-len(rows) :, None], [role.size for role in trainer.team.roles]
    joined = np.concatenate([3 * np.arange(sizes[0]), 7 * np.arange(sizes[1])])
    ids = np.concatenate([1 + np.arange(sizes[0]), 101 + np.arange(sizes[1])])
    assert len(rows) == env.time or algo == "poca"
    assert (columns["flags"][rows, :, PRESENT] == (times >= joined)).all()
    assert (columns["flags"][rows, :, VALUED] == (times >= joined)).all()
    assert (seen[..., 0] == ids * (times >= joined)).all() and (seen[..., 1] == times * (times >= joined)).all()
    assert (columns["reward"][rows] == (times > joined)).all()


def test_a_run_resumes_with_a_larger_team_and_its_critic_starts_a_smaller_one(tmp_path):
    def run(members, steps, **more):
        settings = {"env.in_process": True, "env.num_areas": 1, "env.parameters.members": members, "gif.final": False}
        settings |= {"agent.update_every": 100, "eval.episodes": 1, **more.pop("settings", {})}
        return unity_rl.train(env="posts", steps=steps, results_dir=tmp_path, settings=settings, quiet=True, **more)

    def saved(run):
        (trainer,) = checkpoints.newest(RunFolder(run.path)).state["trainers"]
        return trainer["team"]["roles"][0]["size"], trainer["written"][0]

    assert saved(run(3, 300, run_id="crew")) == (3, pytest.approx(100, abs=3))
    assert saved(run(10, 600, run_id="crew", resume=True)) == (10, pytest.approx(130, abs=3))
    grown = run(10, 900, run_id="crew", resume=True)
    assert saved(grown) == (10, pytest.approx(160, abs=3))
    assert saved(run(2, 200, run_id="pair", settings={"agent.init_critics": str(grown.path)}))[0] == 2
