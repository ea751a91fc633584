"""A test player that misbehaves as real scenes do. It runs in this process, behind the same pool and guard."""

import itertools
from dataclasses import dataclass, field

import numpy as np

import unity_rl
from tests.toy_envs import Toy
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step


@dataclass
class Unruly(Toy):
    """Each agent is shown a number, and earns up to `pay` an episode for repeating it. Each episode has a new id."""

    names: tuple = ("Echo",)
    agents: int = 8
    length: int = 5
    group_size: int = 0
    pay: float = 1.0
    luck: float = 0.0  # the deviation of a bonus that a group, or a lone agent, gets at the end
    pays_at_the_end: bool = False
    vanishing: float = 0.0  # the share of episodes that end with no terminal record
    entrance_gap: int = 0  # exchanges after a reset between one behaviour's appearance and the next's
    camera: int = 0  # its side
    brains: dict = field(default_factory=dict)

    def __post_init__(self):
        self._rng, self._new_ids, self.decisions = np.random.default_rng(0), itertools.count(), 0

    def reset(self):
        self._time, self._casts = 0, {}
        return Step(self._entrances(), restarted=(0,))

    def send(self, actions):
        for brain, cast in self._casts.items():
            cast["owed"] += self.pay * (1 - abs(actions[brain].continuous[:, 0] - cast["shown"])) / min(self.length, 99)
            cast["age"], self.decisions = cast["age"] + 1, self.decisions + self.agents

    def receive(self):
        self._time += 1
        return Step({brain: self._report(brain) for brain in self._casts} | self._entrances())

    def _entrances(self):
        due = [name for order, name in enumerate(self.names) if order * self.entrance_gap == self._time]
        camera = (SensorSpec("eye", (3, self.camera, self.camera), pixels=True),) * bool(self.camera)
        self.brains |= {name: BrainSpec(name, (*camera, SensorSpec("cue", (2,))), ActionSpec(1)) for name in due}
        return {name: BrainStep(Records.empty(self.brains[name]), self._begin(name)) for name in due}

    def _begin(self, brain):
        ids = [next(self._new_ids) for _ in range(self.agents)]
        self._casts[brain] = {"ids": ids, "age": 0, "owed": np.zeros(self.agents)}
        return self._records(brain, 0)

    def _report(self, brain):
        cast, nobody = self._casts[brain], Records.empty(self.brains[brain])
        ends = cast["age"] >= self.length
        if self.pays_at_the_end and not ends:
            return BrainStep(nobody, self._records(brain, 0))
        paid, cast["owed"] = cast["owed"], np.zeros(self.agents)
        if not ends:
            return BrainStep(nobody, self._records(brain, paid))
        paid += self._rng.normal(0, self.luck, self.agents)[np.arange(self.agents) // max(self.group_size, 1)]
        return BrainStep(
            self._records(brain, paid).take(self._rng.random(self.agents) >= self.vanishing), self._begin(brain)
        )

    def _records(self, brain, rewards):
        cast = self._casts[brain]
        cast["shown"] = self._rng.uniform(-0.8, 0.8, self.agents)
        pictures = [self._rng.random((self.agents, 3, self.camera, self.camera))] * bool(self.camera)
        groups = np.arange(self.agents) // self.group_size + 1 if self.group_size else 0
        cue = np.stack([cast["shown"], cast["owed"]], 1)
        return Records.of(self.brains[brain], cast["ids"], [*pictures, cue], rewards=rewards, groups=groups)


SMALL = {"agent.actor_layers": [16], "agent.critic_layers": [16], "gif.final": False, "run.threads": 1}


def train(monkeypatch, folder, player, steps=600, settings=None, **more):
    """A run called `run` in that folder. Whatever is launched from now on is this player."""
    monkeypatch.setattr("unity_rl.adapters.opening._launcher", lambda *_: lambda *_: player)
    more = {"env": "unruly", "algo": "ppo", "run_id": "run", "quiet": True, "seed": 1} | more
    return unity_rl.train(steps=steps, results_dir=folder, settings=SMALL | (settings or {}), **more)
