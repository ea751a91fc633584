"""Tiny environments that are learnt in a few hundred updates, and a loop to drive them."""

import numpy as np
import torch

import unity_rl
from unity_rl.adapters.base import Env
from unity_rl.evaluation.standalone import Scorer
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.reporting.progress import Display
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step

CONTINUOUS, BRANCHES, HYBRID = ActionSpec(2), ActionSpec(0, (3, 4)), ActionSpec(1, (3,))

# Spelled out, so that tuning the defaults cannot break a test.
_COMMON = {"gamma": 0.9, "normalize": True, "normalize_rewards": True, "layer_norm": True, "activation": "relu"}
_REPLAY = {"batch_size": 64, "warmup_steps": 256, "update_every": 16, "updates_per_round": 1, "n_step": 1, "tau": 0.1}
_REPLAY |= {"residual": False, "bins": 0, "averaging": 0, "novelty": 0, "rehearsal": 0}
_NETWORKS = {"actor_layers": [32], "critic_layers": [32, 32], "actor_lr": 3e-3, "critic_lr": 5e-3}
_DDPG = _REPLAY | _NETWORKS | {"noise": "gaussian", "noise_scale": 0.4, "noise_final": 0.3, "action_penalty": 1e-3}
_PPO = _NETWORKS | {"rollout_size": 256, "batch_size": 64, "epochs": 3, "gae_lambda": 0.9, "entropy_bonus": 1e-3}
_SAC = _REPLAY | _NETWORKS | {"temperature": 0.03, "temperature_lr": 1e-3, "actor_delay": 1, "noise_correlation": 0}
_SAC |= {"entropy_start": None, "continuous_entropy": -1, "discrete_entropy": 0.3, "entropy_in_values": True}
_SAC |= {"discrete_entropy_start": None, "pessimism": 1}
SETTINGS = {
    **dict.fromkeys(["ddpg", "td3", "maddpg", "matd3"], _DDPG),
    **dict.fromkeys(["ppo", "mappo", "poca"], _PPO | {"initial_deviation": 0.5, "clip": 0.2}),
    **dict.fromkeys(["sac", "masac"], _SAC),
    "dqn": _REPLAY | {"layers": [32, 32], "lr": 5e-3, "epsilon_decay": 0.5, "epsilon_final": 0.2},
}


def settings_of(algo, at="agent", **changes):
    values = _COMMON | {"lr_schedule": "linear", "algo": algo} | SETTINGS[algo] | changes
    return {f"{at}.{key}": value for key, value in values.items()}


def make(env, algo, steps=5000, more=None, **changes):
    """`changes` are keys of `agent`; `more` are dotted keys."""
    torch.set_num_threads(1)
    settings = (settings_of(algo, **changes) if algo else {}) | {"run.device": "cpu"} | (more or {})
    return unity_rl.make_agent(env, steps=steps, seed=1, settings=settings)


def train(env, agent, steps=None):
    step = env.reset()
    while agent.steps < (steps or agent.config.run.steps):
        actions = agent.act(step)
        env.send(actions)
        agent.observe(step, actions)
        agent.update()
        step = env.receive()
    return agent


def play(env, agent, exchanges=20):
    """The exported models' mean score in the worst part of any brain's action: 1 is perfect, and chance 1/3 or less."""
    policy, step = agent.policy(), env.reset()
    env.scores.clear()
    for _ in range(exchanges):
        step = env.step(policy.act(step))
    return min(np.concatenate(scores).mean(0).min() for scores in env.scores.values())


class Toy(Env):
    description = "a toy"

    def close(self):
        pass

    def set_parameters(self, parameters):
        pass


class Cues(Toy):
    """Each agent sees a cue of -1 or 1, which sets its right action. A random choice of each branch is masked.

    `cast` gives each brain's actions and its agents in each arena. With `delayed`, the score is first shown and paid a
    step later, so that only bootstrapping finds it. With `grouped`, an arena's mean score is its group reward.
    """

    def __init__(self, cast, arenas=8, *, delayed=False, grouped=False, late=(), sensors=()):
        self._rng = np.random.default_rng(0)
        self._delayed, self._grouped, self._late, self._arenas = delayed, grouped, late, arenas
        self._specs, self._ids, self._arena = {}, {}, {}
        for index, (name, (actions, count)) in enumerate(cast.items()):
            self._specs[name] = BrainSpec(name, (SensorSpec("cue", (3,)), *sensors), actions)
            self._ids[name] = 100 * index + np.arange(arenas * count)
            self._arena[name] = np.arange(arenas * count) // count
        self.brains = {name: spec for name, spec in self._specs.items() if name not in late}
        self.scores, self._exchanges = {}, 0

    def reset(self):
        self._deal()
        return Step({n: BrainStep(Records.empty(s), self._ask(n)) for n, s in self.brains.items()}, restarted=[0])

    def send(self, actions):
        for name in self.brains:
            spec, chosen = self.brains[name].actions, actions[name]
            assert np.all(np.abs(chosen.continuous) <= 1)
            for branch, span in enumerate(spec.branch_slices):
                allowed = self._allowed[name][:, span]
                assert allowed[np.arange(len(allowed)), chosen.discrete[:, branch]].all(), "a masked action was chosen"
        self.sent = actions

    def receive(self):
        self._exchanges += 1
        if not self._earned:
            self._earned = {name: self.earnings(name) for name in self.brains}
            if self._delayed:
                return Step({n: BrainStep(Records.empty(s), self._ask(n)) for n, s in self.brains.items()})
        arenas, earned = (np.concatenate([values[n] for n in self.brains]) for values in (self._arena, self._earned))
        shared = np.bincount(arenas, earned) / np.bincount(arenas)
        ended = {}
        for name in self.brains:
            pay = {"group_rewards": shared[self._arena[name]]} if self._grouped else {"rewards": self._earned[name]}
            ended[name] = self._records(name, **pay)
        if self._exchanges >= 10:
            self.brains.update(self._specs)
        self._deal()
        return Step({n: BrainStep(ended.get(n) or Records.empty(s), self._ask(n)) for n, s in self.brains.items()})

    def earnings(self, name):
        cue, chosen = self._cues[name], self.sent[name]
        parts = list(1 - 2 * np.abs(chosen.continuous.T - 0.5 * cue))
        for branch, span in enumerate(self.brains[name].actions.branch_slices):
            right = (cue > 0) + branch
            possible = self._allowed[name][np.arange(len(cue)), span.start + right]
            parts.append(np.where((chosen.discrete[:, branch] == right) | ~possible, 1.0, -1.0))
        self.scores.setdefault(name, []).append(np.stack(parts, 1))
        return np.mean(parts, 0)

    def draw_cues(self, count):
        return self._rng.choice([-1.0, 1.0], count)

    def _deal(self):
        self._cues = {name: self.draw_cues(len(ids)) for name, ids in self._ids.items()}
        self._earned, self._allowed = {}, {}

    def _ask(self, name):
        actions, count = self.brains[name].actions, len(self._ids[name])
        allowed = self._allowed[name] = np.ones((count, actions.choices), bool)
        for span in actions.branch_slices:
            allowed[np.arange(count), self._rng.integers(span.start, span.stop, count)] = False
        return self._records(name, allowed=allowed)

    def _records(self, name, **given):
        spec, ids = self.brains[name], self._ids[name]
        vector = np.zeros((len(ids), 3))
        if self._earned:
            vector[:, 1], vector[:, 2] = 1, self._earned[name]
        else:
            vector[:, 0] = self._cues[name]
        others = [self._rng.integers(256, size=(len(ids), *sensor.shape)) / 255 for sensor in spec.sensors[1:]]
        return Records.of(spec, ids, [vector, *others], groups=(self._arena[name] + 1) * self._grouped, **given)


class Tug(Cues):
    """Two agents who see the same: the first earns the sum of their actions, and the second its opposite."""

    def __init__(self):
        super().__init__({"Tug": (ActionSpec(1), 2)})

    def draw_cues(self, count):
        return np.ones(count)

    def earnings(self, name):
        pull = self.sent[name].continuous.reshape(-1, 2).sum(1)
        return np.stack([pull, -pull], 1).flatten()


class Vault(Toy):
    """In the hall, choice 0 leads to the vault and choice 1 ends with 0.5. In the vault, choice 0 ends with 1.

    Half of the agents start in the vault. With `locked`, those who walk in see the same but have choice 0 masked.
    """

    def __init__(self, locked):
        self._spec = BrainSpec("Vault", (SensorSpec("room", (1,)),), ActionSpec(0, (2,)))
        self.brains, self._locked, self._ids = {"Vault": self._spec}, locked, np.arange(16)
        self._start = self._ids % 2 == 1

    def reset(self):
        self._inside = self._start
        return Step({"Vault": BrainStep(Records.empty(self._spec), self._records())}, restarted=[0])

    def send(self, actions):
        self._first = actions["Vault"].discrete[:, 0] == 0

    def receive(self):
        entering = self._first & ~self._inside
        ended = self._records(np.where(self._inside, self._first, 0.5)).take(~entering)
        self._inside = entering | self._start
        return Step({"Vault": BrainStep(ended, self._records())})

    def _records(self, rewards=0):
        allowed = np.ones((16, 2), bool)
        allowed[:, 0] = ~(self._inside & ~self._start & self._locked)
        return Records.of(self._spec, self._ids, [self._inside], rewards=rewards, allowed=allowed)


def run_evaluation(env, policy, episodes, max_steps):
    """Score a policy from a fresh start of this environment."""
    return Scorer(tracked(env), Display(), max_steps, max_steps).score(policy, episodes)
