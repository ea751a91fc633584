"""Teams in Gymnasium and PettingZoo environments: how they are found, and their copies."""

import logging
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import unity_rl
from unity_rl.errors import BadInputError
from unity_rl.steps import Actions, player_of

SIGHT = spaces.Box(-9, 9, (1,))


class Crew(gymnasium.Env):
    """Two agents in tuples, each paid its choice. The first ends after one step, and the second after three."""

    metadata: ClassVar = {"render_modes": ["rgb_array"]}
    observation_space = spaces.Tuple([SIGHT, SIGHT])
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(3)])

    def __init__(self, is_one_agent=False, has_display=True):
        self.is_one_agent, self.has_display, self.render_mode = is_one_agent, has_display, "rgb_array"

    def _seen(self):
        return np.float32([self.time]), np.float32([-self.time])

    def reset(self, seed=None, options=None):
        self.time = 0
        return self._seen(), {"action_mask": (np.int8([0, 1, 1]), np.int8([0, 0, 1]))}

    def step(self, action):
        assert self.time or (action[0] and action[1] == 2), "a masked choice was taken"
        self.time += 1
        if self.is_one_agent:
            return self._seen(), sum(action), False, self.time == 3, {}
        return self._seen(), list(action), [True, False], self.time == 3, {}

    def render(self, mode="human"):
        if not self.has_display:
            raise RuntimeError("no display")
        return np.zeros((4, 4, 3), np.uint8) if mode == "rgb_array" else True


def choose(*choices):
    return {"agent": Actions(np.zeros((len(choices), 0), np.float32), np.array(choices)[:, None])}


def test_a_tuple_of_spaces_with_a_list_of_rewards_is_a_group():
    with unity_rl.open_env(Crew) as env:
        first = env.reset().brains["agent"].decisions
        assert first.groups.tolist() == [1, 1]
        assert first.allowed.tolist() == [[False, True, True], [False, False, True]]
        ended, deciding = env.step(choose(1, 2)).brains["agent"]
        assert (ended.ids, ended.rewards, ended.truncated) == (0, 1, False)
        assert (deciding.ids, deciding.rewards, deciding.observations[0]) == (1, 2, -1)
        env.step(choose(0))
        ended, deciding = env.step(choose(1)).brains["agent"]
        assert (ended.ids, ended.rewards, ended.truncated, deciding.ids.tolist()) == (1, 1, True, [0, 1])
        assert env.render().shape == (4, 4, 3)


def test_tuples_with_one_reward_stay_one_agent():
    with unity_rl.open_env(Crew, args=["is_one_agent=true"]) as env:
        assert env.reset().decision_count == 1
        assert env.brains["Crew"].actions.branches == (3, 3)


def test_a_renderer_that_fails_costs_only_its_pictures(caplog):
    with unity_rl.open_env(Crew, args=["has_display=false"]) as env:
        env.reset()
        assert env.render() is None and env.render() is None
    assert caplog.text.count("no display") == 1


def test_areas_are_copies_with_groups_and_seeds_of_their_own():
    with unity_rl.open_env(Crew, num_areas=3, num_envs=2) as env:
        decisions = env.reset().brains["agent"].decisions
    assert len(set(decisions.groups.tolist())) == len(set(map(player_of, decisions.ids.tolist()))) == 6
    with unity_rl.open_env("gym:Pendulum-v1", num_areas=3) as env:
        assert len(np.unique(env.reset().brains["Pendulum-v1"].decisions.observations[0], axis=0)) == 3
    with pytest.raises(BadInputError, match=r"env\.num_areas does not apply"):
        unity_rl.open_env(Crew(), num_areas=2)


class World:
    """A PettingZoo environment with episodes of 20 steps, whose rewards follow the named rule."""

    possible_agents = ("red_0", "red_1", "blue_0")

    def __init__(self, rule, silent_steps=0):
        self.rule, self.silent_steps, self.steps, self.rng = rule, silent_steps, 0, np.random.default_rng(0)

    def observation_space(self, _):
        return SIGHT

    def action_space(self, _):
        return spaces.Discrete(2)

    def _seen(self):
        return {agent: np.float32([self.rng.random()]) for agent in self.possible_agents}

    def reset(self, seed):
        self.agents, self.places = list(self.possible_agents), np.zeros(3)
        return self._seen(), {}

    def _rewards(self):
        luck = self.rng.normal(size=3)
        self.places += luck
        return {
            "shared": luck[0] + 0.3 * luck,
            "rare": np.full(3, float(self.steps == 700)),
            "red against blue": luck[0] * np.array([1, 1, -1]),
            "red against red": luck[0] * np.array([1, -1, 0]),
            "each its own": -np.abs(self.places),  # they all start well, and all drift away
            "constant": np.ones(3),
        }[self.rule]

    def step(self, actions):
        self.steps += 1
        rewards = self._rewards() * (self.steps > self.silent_steps)
        over = dict.fromkeys(actions, self.steps % 20 == 0)
        return self._seen(), dict(zip(self.agents, rewards, strict=True)), over, {}, {}

    def close(self):
        pass


def teams_in(rule, **more):
    with unity_rl.open_env(World, args=[f"rule={rule}"]) as env:
        agent = unity_rl.make_agent(env, steps=100, **more)
    return sorted(sorted(trainer.team.role_of) for trainer in agent.trainers if not trainer.team.independent)


@pytest.mark.parametrize(
    ("rule", "teams", "said"),
    [
        ("shared", [["blue", "red"]], "blue + red rose and fell together"),
        ("rare", [["blue", "red"]], "blue + red rose and fell together"),
        ("red against blue", [["red"]], "of red rose and fell together"),
        ("red against red", [], ""),
        ("each its own", [], ""),
        ("constant", [], "did not show whether the agents gain together"),
    ],
)
def test_agents_form_a_team_where_their_rewards_show_it(rule, teams, said, caplog):
    caplog.set_level(logging.INFO)
    assert teams_in(rule) == teams
    assert said in caplog.text and ("rose and fell" in caplog.text) == bool(teams)


@pytest.mark.parametrize("choice", [{"algo": "ppo"}, {"settings": {"teams.ungrouped": "alone"}}])
def test_the_users_choice_is_not_overruled(choice, caplog):
    caplog.set_level(logging.INFO)
    assert teams_in("shared", **choice) == []
    assert "together" not in caplog.text


QUICK = {"agent.warmup_steps": 10**6, "gif.final": False, "run.threads": 1}


def test_a_team_that_was_found_trains_in_each_copy_and_resumes(tmp_path):
    class Teams(unity_rl.Callback):
        def on_end(self, failed):
            self.sizes = [trainer.team.size for trainer in self.group.trainers]
            self.overflowed = any(trainer.slots.overflowed for trainer in self.group.trainers)

    settings = QUICK | {"env.args": ["rule=shared"], "env.num_areas": 2}
    for steps, resume in ((120, False), (240, True)):
        teams = Teams()
        common = {"results_dir": tmp_path, "run_id": "run", "quiet": True, "callbacks": [teams]}
        run = unity_rl.train(env=World, steps=steps, resume=resume, settings=settings, **common)
        assert (run.steps, teams.sizes, teams.overflowed) == (steps, [3], False)


def test_rewards_that_come_only_in_training_get_a_hint(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("unity_rl.training.partners.MOST_DECISIONS", 300)
    settings = QUICK | {"env.args": ["rule=shared", "silent_steps=200"]}
    unity_rl.train(env=World, steps=1200, results_dir=tmp_path, settings=settings, quiet=True)
    assert caplog.text.count("A new run with --algo masac") == 1
