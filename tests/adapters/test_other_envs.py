import dataclasses
import subprocess
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.test import parallel_api_test

from tests.toy_envs import make, train
from unity_rl.adapters.as_gymnasium import as_gymnasium, as_gymnasium_env
from unity_rl.adapters.as_pettingzoo import as_pettingzoo
from unity_rl.adapters.base import Env
from unity_rl.adapters.foreign.acting import Acting
from unity_rl.adapters.foreign.making import keyword_arguments
from unity_rl.adapters.foreign.sensing import Sensing
from unity_rl.adapters.opening import open_players
from unity_rl.errors import BadInputError, RunError
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Actions, BrainStep, Records, Step


def opened(path, **settings):
    return open_players(EnvSettings(path=path, **settings), 1)


def scene(name, **settings):
    return opened(name, in_process=True, num_areas=2, **settings)


def act(continuous=(), discrete=()):
    return Actions(np.array([continuous], np.float32), np.array([discrete], np.int64))


def random_step(env, step):
    rng = np.random.default_rng(0)
    return env.step({n: Actions.random(env.brains[n].actions, d.allowed, rng) for n, (_, d) in step.brains.items()})


def test_pendulum_matches_gymnasium_through_a_time_limit():
    plain = gymnasium.make("Pendulum-v1")
    with opened("gym:Pendulum-v1", args=["max_episode_steps=3"]) as env:
        step = env.reset()
        assert list(step.restarted) == [0]
        assert (step.brains["Pendulum-v1"].decisions.observations[0][0] == plain.reset(seed=1)[0]).all()
        for action, torque in ((0.5, 1), (-3, -2), (1, 2)):
            terminals, decisions = env.step({"Pendulum-v1": act([action])}).brains["Pendulum-v1"]
            observation, reward, *_ = plain.step(np.float32([torque]))
            latest = terminals if len(terminals) else decisions
            assert (latest.observations[0][0] == observation).all()
            assert latest.rewards[0] == np.float32(reward)
    assert terminals.truncated.tolist() == [True]
    assert (decisions.ids.tolist(), decisions.rewards.tolist()) == (terminals.ids.tolist(), [0])
    assert (decisions.observations[0][0] == plain.reset()[0]).all()


def test_a_fallen_pole_is_terminated_and_the_stack_starts_anew():
    with opened("gym:CartPole-v1", frame_stack=3) as env:
        terminals, decisions = env.reset().brains["CartPole-v1"]
        while not len(terminals):
            before = decisions.observations[0][0]
            terminals, decisions = env.step({"CartPole-v1": act(discrete=[1])}).brains["CartPole-v1"]
    final, first = terminals.observations[0][0], decisions.observations[0].reshape(3, 4)
    assert terminals.truncated.tolist() == [False]
    assert (final[:8] == before[4:]).all()
    assert abs(final[10]) > 0.2
    assert (first == first[0]).all()


def test_pixels_and_render_need_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    with opened("gym:CartPole-v1", pixels=32, frame_stack=2, num_envs=2) as env:
        frames = env.reset().brains["CartPole-v1"].decisions.observations[0]
        assert env.brains["CartPole-v1"].sensors == (SensorSpec("observation", (6, 32, 32), pixels=True),)
        assert (frames.shape, frames.dtype, frames.max()) == ((2, 6, 32, 32), np.float32, 1)
        assert frames.min() < 0.9
        assert env.render().shape == (400, 600, 3)


def test_taxis_mask_comes_from_its_info():
    name = gymnasium.spec(next(name for name in gymnasium.registry if name.startswith("Taxi"))).id
    state, info = gymnasium.make(name).reset(seed=1)
    with opened(f"gym:{name}") as env:
        decisions = env.reset().brains[name].decisions
    assert decisions.allowed[0].tolist() == info["action_mask"].astype(bool).tolist()
    assert np.flatnonzero(decisions.observations[0]).tolist() == [state]


def test_nested_observations_become_sensors():
    space = spaces.Dict(
        action_mask=spaces.MultiBinary(3),
        eye=spaces.Box(0, 255, (6, 8, 3), np.uint8),
        grey=spaces.Box(0, 255, (6, 8), np.uint8),
        grid=spaces.Box(0, 1, (2, 6, 8)),
        rest=spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(-1, 1, (2, 2))]),
    )
    sensing, sample = Sensing(space, 1), space.sample()
    shapes = {"eye": (3, 6, 8), "grey": (1, 6, 8), "grid": (2, 6, 8), "rest.0": (5,), "rest.1": (4,)}
    assert {sensor.name: sensor.shape for sensor in sensing.sensors} == shapes
    assert [sensor.pixels for sensor in sensing.sensors] == [True, True, False, False, False]
    values = sensing.read(sample, None)
    assert [value.shape for value in values] == list(shapes.values())
    assert values[0][2, 5, 7] == pytest.approx(sample["eye"][5, 7, 2] / 255)


def test_nested_actions_and_their_masks():
    box = spaces.Box(np.float32([0, -np.inf, 5]), np.float32([10, np.inf, np.inf]))
    rest = spaces.Tuple([spaces.MultiBinary(2), spaces.Box(3, 5, (1,), int)])
    space = spaces.Dict(a=box, b=spaces.Discrete(3, start=-1), c=rest)
    acting = Acting(space)
    assert acting.spec == ActionSpec(3, (3, 2, 2, 3))
    action = acting.write(np.float32([0.5, -0.25, -1]), np.array([0, 1, 0, 2]))
    assert action in space
    assert [action["a"].tolist(), action["b"], *map(list, action["c"])] == [[7.5, -0.25, 5], -1, [1, 0], [5]]
    mask = {"a": None, "b": np.int8([0, 1, 1]), "c": (np.int8([1, 2]), None)}
    assert acting.allowed(mask).tolist() == [0, 1, 1, 0, 1, 1, 1, 1, 1, 1]
    assert acting.allowed([0, 0, 0, 0, 1, 1, 0, 1, 0, 0]).tolist() == [1, 1, 1, 0, 1, 1, 0, 1, 0, 0]
    with pytest.raises(RunError, match="does not fit"):
        acting.allowed(np.ones(4))


def test_spaces_without_a_counterpart_are_refused():
    with pytest.raises(BadInputError, match="Text"):
        Sensing(spaces.Text(4), 1)
    with pytest.raises(BadInputError, match="short list"):
        Acting(spaces.Box(0, 10**6, (1,), int))


def test_arguments_are_typed():
    given = keyword_arguments(["a=1", "b=1e-3", "c=true", "d=False", "e=8x8", "f=[1, 2]", "g="])
    assert given == {"a": 1, "b": 0.001, "c": True, "d": False, "e": "8x8", "f": [1, 2], "g": ""}


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("gym:Pendlum-v1", {}, "Pendulum"),
        ("gym:", {}, "names no environment"),
        ("gym:Pendulum-v1", {"args": ["--fast"]}, "KEY=VALUE"),
        ("gym:Pendulum-v1", {"args": ["gee=1"]}, "gee"),
        ("gym:Pendulum-v1", {"time_scale": 2}, "env.time_scale does not apply"),
        ("gym:Pendulum-v1", {"num_areas": 100, "num_envs": 100}, "At most 4,096 copies"),
        ("gym:Pendulum-v1", {"parameters": {"g": 1}}, "env.args"),
        ("gym:Pendulum-v1", {"pixels": 8, "args": ["render_mode=None"]}, "rgb_array"),
        ("pettingzoo:json", {}, "parallel_env"),
        ("pettingzoo:no_such_module", {}, "PYTHONPATH"),
    ],
)
def test_mistakes_are_explained(path, settings, message):
    with pytest.raises(BadInputError, match=message):
        opened(path, **settings)


def test_the_extra_is_optional(monkeypatch):
    modules = ", ".join(f"unity_rl.adapters.{name}" for name in ("opening", "as_gymnasium", "as_pettingzoo"))
    code = f"import sys, {modules}; sys.exit('gymnasium' in sys.modules or 'pettingzoo' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(BadInputError, match=r"-m pip install .*gym"):
        opened("gym:Pendulum-v1")


def test_pettingzoo_agents_form_brains():
    pytest.importorskip("mpe2")
    with opened("pettingzoo:mpe2.simple_adversary_v3", args=["max_cycles=2"]) as env:
        step = random_step(env, random_step(env, env.reset()))
        assert env.render().ndim == 3
    assert {name: decisions.ids.tolist() for name, (_, decisions) in step.brains.items()} == {
        "adversary": [0],
        "agent": [1, 2],
    }
    assert step.brains["agent"].terminals.truncated.tolist() == [True, True]


def test_closing_one_environment_leaves_anothers_renderer_working():
    pytest.importorskip("mpe2")
    path = "pettingzoo:mpe2.simple_speaker_listener_v4"
    with opened(path) as env:
        env.reset()
        opened(path).close()
        assert env.render().any()


def test_pettingzoos_registry_is_used_for_ids(monkeypatch):
    def make(kind, name):
        return {("parallel", "own/relay-v0"): Relay}[kind, name]()

    monkeypatch.setattr("pettingzoo.make", make, raising=False)
    with opened("pettingzoo:own/relay-v0") as env:
        assert env.reset().decision_count == 2


class Relay:
    """runner_0 leaves after one step, as runner_1 arrives. runner_2 has other actions. Rewards echo actions."""

    def observation_space(self, _):
        return spaces.Dict(observation=spaces.Box(0, 9, (1,)), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Box(0, 10, ()) if agent == "runner_2" else spaces.Discrete(3)

    def _seen(self, agents):
        return {agent: {"observation": [self.time], "action_mask": np.int8([0, 1, 1])} for agent in agents}

    def reset(self, seed):
        self.time, self.agents = 0, ["runner_0", "runner_2"]
        return self._seen(self.agents), {}

    def step(self, actions):
        self.time += 1
        self.agents = ["runner_1", "runner_2"] if self.time == 1 else []
        terminated = {agent: agent == "runner_0" for agent in actions}
        return self._seen([*actions, *self.agents]), actions, terminated, dict.fromkeys(actions, self.time == 2), {}

    def close(self):
        pass


def test_pettingzoo_agents_come_and_go(monkeypatch):
    monkeypatch.setitem(sys.modules, "relay", types.SimpleNamespace(parallel_env=Relay))
    with opened("pettingzoo:relay") as env:
        assert env.reset().brains["runner"].decisions.allowed.tolist() == [[False, True, True]]
        assert env.render() is None
        actions = {"runner": act(discrete=[2]), "runner_2": act([0.5])}
        step = env.step(actions)
        terminals, decisions = step.brains["runner"]
        assert (terminals.ids, terminals.rewards, terminals.truncated) == (0, 2, False)
        assert (decisions.ids, decisions.rewards) == (2, 0)
        assert step.brains["runner_2"].decisions.rewards == 7.5
        terminals, decisions = env.step(actions).brains["runner"]
        assert (terminals.ids, terminals.truncated, terminals.observations[0], decisions.ids) == (2, True, 2, 0)


class Informed(Relay):
    """It names an agent and a behaviour that never come. Only its state shows the time."""

    possible_agents = ("runner_0", "runner_1", "runner_2", "runner_3", "reserve_0")
    state_space = spaces.Box(0, 9, (2, 1))

    def state(self):
        return np.float32([[7], [self.time]])


@pytest.mark.parametrize("algo", ["maddpg", "masac", "poca"])
def test_pettingzoos_state_reaches_the_critic_and_possible_agents_size_the_team(monkeypatch, algo):
    monkeypatch.setitem(sys.modules, "informed", types.SimpleNamespace(parallel_env=Informed))
    with opened("pettingzoo:informed") as env:
        (trainer,) = train(env, make(env, algo, 600)).trainers
    assert {role.name: role.size for role in trainer.team.roles} == {"reserve": 1, "runner": 3, "runner_2": 1}
    algorithm, moment = trainer.algorithm, trainer.experience.batcher.timestep(np.arange(12))
    always_there = [role.name for role in trainer.team.roles].index("runner_2")
    times = moment.roles[always_there]["vector"][0, :, 0].tolist()
    assert algorithm.updates and moment.state.tolist() == [[7, time] for time in times] and set(times) == {0, 1, 2}
    views = algorithm.critic_input(
        algorithm.encode(moment), None if algo == "poca" else algorithm.stored_actions(moment), moment
    )
    assert (views[..., -2:] == algorithm.critic_normalisers.state(moment.state)).all() and views[..., -1].min() < 0
    assert trainer.export().keys() == {"reserve", "runner", "runner_2"}


@pytest.mark.filterwarnings("error", "ignore:No agents present but not all")
@pytest.mark.parametrize("name", ["ball", "signal", "herd", "grid", "forage", "tennis"])
def test_scenes_pass_pettingzoos_own_test(name):
    env = as_pettingzoo(scene(name))
    parallel_api_test(env, num_cycles=120)
    for agent, observation in env.reset()[0].items():
        assert observation in env.observation_space(agent)
    env.close()


def test_a_player_over_the_wire_passes_pettingzoos_own_test():
    with opened("ball", num_areas=2) as env:
        parallel_api_test(as_pettingzoo(env), num_cycles=30)


class Script(Env):
    """Agent n decides every `periods[n]` ticks and ends at tick `ends[n]`, even ones by a time limit.

    Each observes the tick and its id, and earns 1 with each report and 0.5 with its group.
    """

    def __init__(self, periods, ends):
        self.spec = BrainSpec("A?team=0", (SensorSpec("v", (2,)),), ActionSpec(2, (3, 4)))
        self.brains, self.periods, self.ends = {self.spec.name: self.spec}, periods, ends

    def _records(self, ids, **given):
        return Records.of(self.spec, ids, [[(self.tick, n) for n in ids]], rewards=1, group_rewards=0.5, **given)

    def reset(self):
        self.tick, self.received = -1, []
        return self.receive()

    def send(self, actions):
        for row, agent in enumerate(self.asking):
            own = actions[self.spec.name]
            self.received.append((agent, own.continuous[row].tolist(), own.discrete[row].tolist()))

    def receive(self):
        self.tick += 1
        self.asking = [n for n, period in enumerate(self.periods) if self.tick % period == 0][::-1]
        ending = [n for n, end in enumerate(self.ends) if end == self.tick]
        terminals = self._records(ending, truncated=[n % 2 == 0 for n in ending])
        return Step({self.spec.name: BrainStep(terminals, self._records(self.asking, allowed=[0, 1, 1, 1, 1, 1, 1]))})

    def close(self):
        pass

    def set_parameters(self, parameters):
        pass


FIRST, SECOND = "A_team0_0", "A_team0_1"
MOVES = {
    FIRST: {"continuous": [0.25, -0.5], "discrete": [1, 3]},
    SECOND: {"continuous": [0.75, 1.0], "discrete": [2, 0]},
}
BATCH = {key: np.array([move[key] for move in MOVES.values()]) for key in ("continuous", "discrete")}
SENT = [(1, [0.75, 1.0], [2, 0]), (0, [0.25, -0.5], [1, 3])]


def test_parallel_agents_keep_their_own_pace_and_actions():
    script = Script(periods=[2, 4], ends=[3, 7])
    env = as_pettingzoo(script)
    _, infos = env.reset()
    assert all(env.action_space(FIRST).sample(infos[FIRST]["action_mask"])["discrete"][0] for _ in range(30))
    with pytest.raises(BadInputError, match=SECOND):
        env.step({FIRST: MOVES[FIRST]})
    observations, rewards, _, _, infos = env.step(MOVES)
    assert script.received == SENT
    assert [observations[FIRST].tolist(), observations[SECOND].tolist()] == [[2, 0], [0, 1]]
    assert (rewards, infos[SECOND]["deciding"]) == ({FIRST: 1.5, SECOND: 0}, False)
    observations, _, terminated, truncated, _ = env.step({FIRST: MOVES[FIRST]})
    assert (observations[FIRST][0], terminated[FIRST], truncated[FIRST], env.agents) == (3, False, True, [SECOND])
    _, _, terminated, _, _ = env.step(MOVES)
    assert script.received[-1] == (0, [0, 0], [1, 0])
    assert (terminated, env.agents) == ({SECOND: True}, [])


def test_vector_episodes_restart_within_the_step():
    script = Script(periods=[2, 2], ends=[3, 4])
    env = as_gymnasium(script)
    assert env.metadata["autoreset_mode"] is gymnasium.vector.AutoresetMode.SAME_STEP
    assert env.reset()[1]["action_mask"][:, 0].tolist() == [False, False]
    with pytest.raises(BadInputError, match="no action"):
        env.step({**BATCH, "discrete": BATCH["discrete"] + 1})
    assert "final_obs" not in env.step(BATCH)[4]
    assert script.received == SENT
    observations, rewards, terminated, truncated, infos = env.step(BATCH)
    assert (observations.tolist(), rewards.tolist()) == ([[4, 0], [4, 1]], [1.5, 1.5])
    assert (terminated.tolist(), truncated.tolist()) == ([False, True], [True, False])
    assert [final.tolist() for final in infos["final_obs"]] == [[3, 0], [4, 1]]


def test_next_step_autoreset_shows_the_end_and_then_a_start():
    script = Script(periods=[1, 1], ends=[1, 9])
    env = as_gymnasium(script, autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP)
    env.reset()
    observations, rewards, _, truncated, infos = env.step(BATCH)
    assert (observations[0, 0], rewards[0], truncated.tolist(), "final_obs" in infos) == (1, 1.5, [True, False], False)
    observations, rewards, _, truncated, _ = env.step(BATCH)
    assert script.received[-2:] == [SENT[0], (0, [0, 0], [1, 0])]  # the action for the ended one is ignored
    assert (observations[0, 0], rewards.tolist(), truncated.any()) == (2, [0, 1.5], False)
    assert env.step(BATCH)[1].tolist() == [3, 1.5]  # with the idle step's reward, so that the return is whole


def test_next_step_autoreset_skips_nothing_when_all_end_together():
    script = Script(periods=[2, 2], ends=[1, 1])
    env = as_gymnasium(script, autoreset_mode="NEXT_STEP")
    env.reset()
    assert env.step(BATCH)[0].tolist() == [[1, 0], [1, 1]]
    observations, rewards, terminated, truncated, _ = env.step(BATCH)
    assert (observations.tolist(), rewards.tolist(), script.received) == ([[2, 0], [2, 1]], [0, 0], SENT)
    assert not (terminated | truncated).any()


def test_gymnasiums_vector_wrappers_work_with_next_step_autoreset():
    wrappers = gymnasium.wrappers.vector
    env = wrappers.RecordEpisodeStatistics(as_gymnasium(scene("grid-vector"), autoreset_mode="NextStep"))
    env = wrappers.DictInfoToList(wrappers.NormalizeReward(wrappers.NormalizeObservation(env)))
    env.reset()
    episodes = [
        info["episode"] for _ in range(200) for info in env.step(env.action_space.sample())[4] if "episode" in info
    ]
    assert len(episodes) > 10 and all(1 <= episode["l"] <= 30 for episode in episodes)


@pytest.mark.parametrize("view", [as_gymnasium, as_gymnasium_env, as_pettingzoo])
def test_a_seed_that_cannot_reach_the_scene_gets_one_warning(view, caplog):
    env = view(Script([1], []))
    env.reset()
    assert not caplog.text
    for seed in (1, 2):
        env.reset(seed=seed)
    assert caplog.text.count("does not reach the scene") == 1


def test_autoreset_cannot_be_turned_off():
    with pytest.raises(BadInputError, match="SAME_STEP or NEXT_STEP"):
        as_gymnasium(Script([1], []), autoreset_mode=gymnasium.vector.AutoresetMode.DISABLED)


class Masked(Script):
    """Agent n may make only choice n of each branch."""

    def __init__(self, agents, actions):
        super().__init__([1] * agents, [])
        self.spec = dataclasses.replace(self.spec, actions=actions)
        self.brains = {self.spec.name: self.spec}

    def _records(self, ids, **_):
        masks = [np.hstack([np.arange(size) == n for size in self.spec.actions.branches]) for n in ids]
        return super()._records(ids, allowed=np.reshape(masks, (len(ids), self.spec.actions.choices)))


@pytest.mark.parametrize(
    "actions", [ActionSpec(0, (3,)), ActionSpec(0, (3, 4)), ActionSpec(2, (3,)), ActionSpec(2, (3, 4))]
)
def test_each_action_space_samples_within_the_mask_that_its_view_gives(actions):
    def choices(space, mask):
        samples = [space.sample(mask) for _ in range(10)]
        assert all(sample in space for sample in samples)
        return np.array([sample["discrete"] if actions.continuous else sample for sample in samples])

    vector, single = as_gymnasium(Masked(2, actions)), as_gymnasium_env(Masked(1, actions))
    masks = vector.reset()[1]["action_mask"]
    assert vector.action_space == gymnasium.vector.utils.batch_space(single.action_space, 2)
    batches = choices(vector.action_space, masks)
    assert (batches[:, 0] == 0).all() and (batches[:, 1] == 1).all()
    assert (choices(vector.single_action_space, masks[1]) == 1).all()
    assert (choices(single.action_space, single.reset()[1]["action_mask"]) == 0).all()
    with pytest.raises(BadInputError, match="for each of 2 agent"):
        vector.action_space.sample(masks[0])


def test_early_vector_agents_repeat_their_action(caplog):
    script = Script(periods=[1, 3], ends=[])
    env = as_gymnasium(script)
    env.reset()
    assert env.step(BATCH)[1].tolist() == [4.5, 1.5]
    assert script.received == [*SENT, SENT[1], SENT[1]]
    assert "repeat their action" in caplog.text


@pytest.mark.parametrize(("name", "brain"), [("ball", None), ("signal", "Speaker"), ("herd", None), ("forage", None)])
def test_scenes_as_vector_environments(name, brain):
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(as_gymnasium(scene(name), brain))
    env.reset()
    for _ in range(1000):
        observations, *_, infos = env.step(env.action_space.sample())
        assert observations in env.observation_space
        if "final_obs" in infos:
            break
    assert infos["final_obs"][infos["_final_obs"]][0] in env.single_observation_space
    env.close()


def test_a_vector_environment_needs_one_brain():
    with pytest.raises(BadInputError, match="Listener"):
        as_gymnasium(scene("signal"))
    with pytest.raises(BadInputError, match="Speaker"):
        as_gymnasium(scene("signal"), "Speeker?team=0")


def test_a_camera_is_rendered():
    assert as_pettingzoo(scene("grid")).render().shape[2] == 3
