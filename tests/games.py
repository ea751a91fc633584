"""A family of small games whose true scores are known, and a callback that plants policies of known skill in a run."""

import itertools
import math
import signal
from dataclasses import dataclass, field

import numpy as np
import torch

import unity_rl
from tests.toy_envs import Toy
from tests.unruly import train
from unity_rl.onnx_export.model import Model
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step

LAYOUTS = {  # the brains of one arena's agents
    "alone": ["A?team=0"],
    "group": ["A?team=0"] * 3,
    "rivals": ["A?team=0", "B?team=1"],
    "rivals on one team": ["A?team=0", "B?team=0"],
    "turns": ["A?team=0", "B?team=1"],
}
LENGTHS = {"short": 4, "long": 30, "uneven": (2, 22), "rounds": 10, "endless": None}  # in decisions
HAZARD = 0.1  # in an endless game: the chance of failing at each tick, with no skill


@dataclass
class Game(Toy):
    """An agent's action is its skill. Each tick pays the arena's first side that, less any rival's, plus some luck.

    In an endless game each tick pays 1 instead, and a lack of skill may end it. A reset does not restart a round's
    timer, and makes the agents that are waiting act as if they had been sent zeros.
    """

    layout: str = "alone"
    ending: str = "short"
    arenas: int = 4
    luck: float = 0.2
    new_ids: bool = False
    brains: dict = field(default_factory=dict)

    def __post_init__(self):
        self._rng, self._ids, self._cast = np.random.default_rng(0), itertools.count(), LAYOUTS[self.layout]
        self._ticks_per_decision = 2 if self.layout == "turns" else 1
        self.brains |= {name: BrainSpec(name, (SensorSpec("cue", (1,)),), ActionSpec(1)) for name in self._cast}
        self.resets = self.decisions = 0
        self._agents = [[next(self._ids) for _ in self._cast] for _ in range(self.arenas)]
        self._skills, self._owed = np.zeros((2, self.arenas, len(self._cast)))
        self._ages, self._lengths = [0] * self.arenas, [self._draw_length() for _ in range(self.arenas)]

    def true_score(self, skills, horizon=None):
        """The mean return of A's agents, if each behaviour always plays that skill."""
        if self.ending == "endless":
            survives = 1 - HAZARD * (1 - skills["A"])
            return sum(survives**tick for tick in range(horizon or 10_000))
        return (skills["A"] - skills.get("B", 0)) * np.mean(LENGTHS[self.ending])

    def _draw_length(self):
        length = LENGTHS[self.ending]
        return self._ticks_per_decision * (int(self._rng.choice(np.ravel(length))) if length else math.inf)

    def reset(self):
        self.resets += 1
        self._ages = self._ages if self.ending == "rounds" else [0] * self.arenas
        self._owed[:] = 0
        return Step(self._report([]), restarted=(0,))

    def send(self, actions):
        for brain, places in self._asked.items():
            self.decisions += len(places)
            for place, (skill,) in zip(places, actions[brain].continuous, strict=True):
                self._skills[place] = skill

    def receive(self):
        ended = []
        for arena, skills in enumerate(self._skills):
            self._ages[arena] += 1
            if self.ending == "endless":
                self._owed[arena] += 1
                is_over = self._rng.random() < HAZARD * (1 - skills.mean())
            else:
                self._pay(arena, skills)
                is_over = self._ages[arena] >= self._lengths[arena]
            if is_over:
                ended += [
                    (arena, seat, agent, self._owed[arena, seat]) for seat, agent in enumerate(self._agents[arena])
                ]
                self._ages[arena], self._lengths[arena], self._owed[arena] = 0, self._draw_length(), 0
                self._agents[arena] = [next(self._ids) if self.new_ids else agent for agent in self._agents[arena]]
        return Step(self._report(ended))

    def _pay(self, arena, skills):
        if self._ages[arena] % self._ticks_per_decision == 0:  # once everybody has moved
            luck = self._rng.normal(0, self.luck)
            if len(self.brains) == 1:
                self._owed[arena] += skills.mean() + luck
            else:
                self._owed[arena] += np.array([1, -1]) * (skills[0] - skills[1] + luck)

    def _report(self, ended):
        self._asked, parts = {}, {}
        for brain, spec in self.brains.items():
            places = [
                (arena, seat)
                for arena, (seat, name) in itertools.product(range(self.arenas), enumerate(self._cast))
                if name == brain and (self.layout != "turns" or self._ages[arena] % 2 == seat)
            ]
            deciding = [(arena, seat, self._agents[arena][seat], self._owed[arena, seat]) for arena, seat in places]
            for place in places:
                self._owed[place] = 0
            ending = [row for row in ended if self._cast[row[1]] == brain]
            if places:
                self._asked[brain] = places
            if places or ending:
                parts[brain] = BrainStep(self._records(spec, ending), self._records(spec, deciding))
        return parts

    def _records(self, spec, rows):
        arenas, _, agents, rewards = zip(*rows, strict=True) if rows else ([], [], [], [])
        groups = np.add(arenas, 1) if self.layout == "group" else 0
        return Records.of(spec, agents, [self._rng.random(len(rows))], rewards=rewards, groups=groups)


class Planter(unity_rl.Callback):
    """Gives A each of these skills in turn, for `phase` steps each, and B half of that. It may press Ctrl-C."""

    def __init__(self, skills, phase, interrupt_at=math.inf):
        self.skills, self.phase, self.interrupt_at = skills, phase, interrupt_at

    def on_start(self):
        self.on_step()

    def on_step(self):
        skill = self.skills[min(self.steps // self.phase, len(self.skills) - 1)]
        for trainer in self.group.trainers:
            for role, actor in zip(trainer.team.roles, trainer.algorithm.actors, strict=True):
                *_, weight, bias = actor.body.parameters()
                wanted = skill / 2 if role.name == "B" else skill
                with torch.no_grad():
                    weight.zero_()
                    bias[..., 0] = wanted if "ppo" in trainer.plan.algo else math.atanh(min(wanted, 1 - 1e-7))
        if self.steps >= self.interrupt_at:
            self.interrupt_at = math.inf
            signal.raise_signal(signal.SIGINT)


def skills_of(models):
    """What each of these files plays, by behaviour."""
    feed = {"obs_0": np.zeros((1, 1), np.float32)}
    return {path.stem: round(float(Model(path).run(feed)["continuous_actions"][0, 0]), 3) for path in models}


def planted_run(monkeypatch, folder, game, algo, steps, planter, settings=None, **more):
    """A run in which nothing is learnt but what the planter puts there."""
    cheap = {"agent.rollout_size": 256, "agent.batch_size": 256, "agent.epochs": 1}
    if "ppo" not in algo:
        cheap = {"agent.update_every": 200, "agent.warmup_steps": 0, "agent.batch_size": 4, "agent.actor_layers": [4]}
        cheap["agent.averaging"] = 0  # or the export would mix the planted skills
    return train(monkeypatch, folder, game, steps, cheap | (settings or {}), algo=algo, callbacks=[planter], **more)
