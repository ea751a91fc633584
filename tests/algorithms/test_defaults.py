"""The defaults follow sizes and statistics smoothly, and never the run's length."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import unity_rl
from tests.toy_envs import CONTINUOUS, Cues, make, train
from unity_rl.algorithms import ALGORITHMS, schedules
from unity_rl.algorithms.averaging import WeightAverage
from unity_rl.algorithms.recipe import resolve
from unity_rl.experience.buffer import GOES_ON, PRESENT
from unity_rl.settings.agent import PlayingSettings
from unity_rl.settings.profile import SceneProfile
from unity_rl.spec import ActionSpec

PLAYING = [algo for algo, kind in ALGORITHMS.items() if issubclass(kind, PlayingSettings)]
SEEDED = settings(derandomize=True, max_examples=60, deadline=None)
SCENES = st.builds(
    lambda teams, size, continuous, branches: SceneProfile(
        10**6, teams * size, size, ActionSpec(continuous, (3,) * max(branches, continuous == 0))
    ),
    teams=st.integers(1, 64),
    size=st.integers(1, 16),
    continuous=st.integers(0, 24),
    branches=st.integers(0, 4),
)


def defaults(algo, scene, **given):
    return resolve(ALGORITHMS[algo](**given), scene).settings


def assert_close(first, second, factor):
    """Numbers may differ by that factor, and all else must be equal."""
    firsts, seconds = map(dict, (first, second))
    if "update_taper" in firsts:  # what counts is its effect
        for values, chosen in ((firsts, first), (seconds, second)):
            values["update_taper"] = schedules.decisions_a_round(chosen, 50_000)
    for values in (firsts, seconds):
        if "noise_correlation" in values:  # what counts is how much of the mixed noise is new at each decision
            values["noise_correlation"] = 1 - np.mean(values["noise_correlation"])
    for key in firsts.keys() & seconds.keys():
        one, other = firsts[key], seconds[key]
        if one != other:
            assert not isinstance(one, bool | str | None) and np.shape(one) == np.shape(other), key
            assert np.all(np.abs(np.log(np.divide(one, other))) <= np.log(factor)), (key, one, other)


@SEEDED
@given(st.sampled_from(PLAYING), SCENES, st.booleans())
def test_one_more_action_changes_little(algo, scene, is_continuous):
    continuous, branches = scene.actions.continuous, scene.actions.branches
    more = ActionSpec(continuous + 1, branches) if is_continuous else ActionSpec(continuous, (*branches, 2))
    assert_close(defaults(algo, scene), defaults(algo, scene._replace(actions=more)), 1.51)


@SEEDED
@given(SCENES)
def test_a_group_changes_little(scene):
    alone = scene._replace(agents=2 * scene.agents, team_size=1)
    lone, paired = defaults("sac", alone), defaults("masac", alone._replace(team_size=2))
    assert lone.batch_size <= 2 * paired.batch_size <= 2 * lone.batch_size  # a pair's row holds two decisions
    assert_close(lone, paired.model_copy(update={"batch_size": lone.batch_size}), 1)


@SEEDED
@given(st.sampled_from(PLAYING), SCENES)
def test_no_default_follows_the_length(algo, scene):
    assert defaults(algo, scene._replace(steps=50_000)) == defaults(algo, scene._replace(steps=30_000_000))


@pytest.mark.parametrize("algo", ["sac", "maddpg", "ppo"])
def test_a_short_run_is_the_start_of_a_long_one(algo):
    def weights(length):
        env = Cues({"A": (CONTINUOUS, 2)})
        agent = train(env, make(env, None, length, {"agent.algo": algo}), 1100)
        assert agent.trainers[0].algorithm.updates
        return torch.cat([weight.flatten() for weight in agent.trainers[0].latest_actors().values()])

    assert torch.equal(weights(4000), weights(30_000_000))


@pytest.mark.parametrize(
    ("given", "pace"),
    [
        ({}, "learning"),
        ({"lr_schedule": "linear"}, "length"),
        ({"lr_schedule": "linear", "pace": "learning"}, "learning"),
    ],
)
def test_a_schedule_that_is_given_spans_the_run(given, pace):
    chosen = defaults("ppo", SceneProfile(1000), **given)
    assert chosen.pace == pace
    assert schedules.progress(chosen, updates=7500, share_done=0.9) == (0.9 if pace == "length" else 0.5)


@pytest.fixture(scope="module")
def experience():
    env = Cues({"A": (CONTINUOUS, 1)})
    return train(env, make(env, None, 10**5, {"agent.warmup_steps": 10**5}), 8000).trainers[0].experience


def gap_of(experience, rewards, ends=False):
    columns = experience.buffer.columns
    columns["reward"][:, 0] = np.resize(rewards, len(columns["reward"]))
    columns["flags"][:, 0, GOES_ON] = ~np.resize(ends, len(columns["reward"]))
    experience.reward_gap = 0
    experience.measure_reward_gap()
    return experience.reward_gap


@pytest.mark.parametrize("gap", [5, 40, 150])
def test_neither_a_scale_nor_a_trace_of_shaping_changes_the_gap_between_rewards(experience, gap):
    rng = np.random.default_rng(0)
    sparse, shaping = rng.random(10**5) < 1 / gap, rng.normal(0, 1e-4, 10**5)
    for rewards in (sparse, 1000 * sparse, -0.001 * sparse, sparse + shaping, sparse - 0.002):
        assert gap_of(experience, rewards) == pytest.approx(gap, rel=0.35)


def test_dense_rewards_have_no_gap_and_a_fall_that_ends_them_is_a_late_reward(experience):
    rng = np.random.default_rng(0)
    assert gap_of(experience, rng.normal(size=10**5)) < 2
    assert gap_of(experience, [0.1], ends=rng.random(10**5) < 1 / 50) == pytest.approx(50, rel=0.3)


def test_targets_and_the_horizon_shorten_smoothly_as_rewards_grow_many_and_a_late_one_stays_in_sight():
    runs = [SimpleNamespace(reward_gap=75, rewards_met=met, true_ends=0) for met in (0, 100, 10**6)]
    assert [schedules.n_step(defaults("sac", SceneProfile(10**6)), run, 500) for run in runs] == [9, 3, 1]
    assert horizon(250) > horizon(250, rewards_met=100) > horizon(250, rewards_met=10**6) > 100


def horizon(gap, longest_episode=1000, updates=0, rewards_met=0, **given):
    run = SimpleNamespace(
        reward_gap=gap,
        rewards_met=rewards_met,
        longest_episode=longest_episode,
        updates=updates,
        ends=1000,
        true_ends=0,
    )
    return 1 / (1 - schedules.discount(defaults("sac", SceneProfile(10**6), **given), run))


def test_the_horizon_reaches_the_next_reward_and_grows_with_the_updates():
    assert horizon(gap=1) < 30 and 250 < horizon(gap=250) < 300
    assert horizon(1) < horizon(1, updates=60_000) < horizon(1, updates=10**7) == pytest.approx(101, abs=1)
    assert horizon(250, longest_episode=60) == pytest.approx(30)
    assert horizon(250, gamma=0.9) == pytest.approx(10)


@pytest.mark.parametrize(("gap", "length", "summed"), [(25, 500, 1), (50, 500, 4), (5000, 500, 10), (50, 10, 1)])
def test_returns_are_longer_where_rewards_are_rare_and_episodes_long(gap, length, summed):
    run = SimpleNamespace(reward_gap=gap, rewards_met=0, true_ends=0)
    assert schedules.n_step(defaults("sac", SceneProfile(10**6)), run, length) == summed


@pytest.mark.parametrize(("scene", "least", "most"), [("ball", 0.95, 1), ("arms", 0, 0.1)])
def test_the_lower_twin_counts_as_far_as_episodes_can_fail(scene, least, most):
    with unity_rl.open_env(scene, in_process=True) as env:
        trainer = train(env, make(env, None, 10**5, {"agent.warmup_steps": 10**5}), 2500).trainers[0]
    assert least <= schedules.pessimism(trainer.plan.settings, trainer.experience) <= most


def test_updates_thin_out_unless_their_ratio_is_given():
    usual, given = (defaults("sac", SceneProfile(10**6, 16), **own) for own in ({}, {"update_every": 4}))
    first, later, last = (schedules.decisions_a_round(usual, steps) for steps in (0, 3 * usual.update_taper, 10**9))
    assert (later, last) == (2 * first, 32) and schedules.decisions_a_round(given, 10**9) == 4


def bonus_for(experience, rows):
    novelty = experience.novelty.of_rows(experience.buffer, [slice(0, 1)], rows)[:, 0]
    return experience.novelty_weight * novelty


def test_novelty_pays_for_seldom_seen_places_until_rewards_are_met():
    with unity_rl.open_env("grid-sparse", in_process=True) as env:
        experience = train(env, make(env, None, 10**5, {"agent.warmup_steps": 10**5}), 4000).trainers[0].experience
    assert gap_of(experience, [0]) > 1000
    experience.recount_novelty()
    rows = np.flatnonzero(experience.buffer.next >= 0)
    bonus = bonus_for(experience, rows)
    places = experience.buffer.columns["0.vector"][rows, 0]
    _, place_of, visits = np.unique(places, axis=0, return_inverse=True, return_counts=True)
    is_rare = visits[place_of] <= np.quantile(visits[place_of], 0.1)
    assert bonus[is_rare].mean() > 0.03 and abs(bonus.mean()) < 0.01
    gap_of(experience, np.arange(1000) % 4 == 0)
    experience.recount_novelty()
    assert not bonus_for(experience, rows).any()


def test_the_average_of_the_weights_covers_its_share_of_the_updates():
    policy = torch.nn.Linear(1, 1, bias=False)
    average = WeightAverage(policy, share=0.1)
    for update in range(1, 1001):
        torch.nn.init.constant_(policy.weight, update + 50 * (-1) ** update)
        average.take_in(1, update)
    assert float(average.policy_weights(1000)["weight"]) == pytest.approx(1000 / 1.1, abs=2)
    assert float(policy.weight.detach()) == 1050


def test_the_export_has_the_averaged_weights():
    envs = {share: Cues({"A": (CONTINUOUS, 1)}) for share in (0.5, 0)}
    averaged, latest = (train(env, make(env, "sac", averaging=share), 600).trainers[0] for share, env in envs.items())
    assert torch.equal(*(next(trainer.algorithm.policies.parameters()) for trainer in (averaged, latest)))
    assert averaged.export() != latest.export()


def test_a_dead_member_shares_its_teams_novelty():
    with unity_rl.open_env("posts", in_process=True) as env:
        experience = train(env, make(env, None, 10**5, {"agent.warmup_steps": 10**5}), 2000).trainers[0].experience
    rows = np.flatnonzero(experience.buffer.next >= 0)
    following = experience.buffer.next[rows]
    experience.buffer.columns["flags"][following, 0, PRESENT] = False
    experience.recount_novelty()
    bonus = experience._rewards_with_novelty(rows, following) - experience.rewards(rows, following)
    assert bonus[:, 0].std() > 0 and np.allclose(bonus[:, 0], bonus[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("rewards_met", "given", "least", "most"),
    [(0, {}, 0.45, 0.55), (5, {}, 0.15, 0.22), (10, {}, 0, 0), (0, {"novelty": 0}, 0, 0)],
)
def test_half_of_the_search_for_rewards_is_random_play(rewards_met, given, least, most):
    chosen = defaults("sac", SceneProfile(10**6, 16), **given)
    steps = chosen.warmup_steps * np.geomspace(1, 256, 1000)
    runs = (SimpleNamespace(steps=step, rewards_met=rewards_met) for step in steps)
    assert least <= np.mean([schedules.plays_at_random(chosen, run) for run in runs]) <= most
    assert schedules.plays_at_random(chosen, SimpleNamespace(steps=chosen.warmup_steps - 1, rewards_met=rewards_met))


def test_penalties_count_for_little_among_the_rewards_that_were_met(experience):
    def met(rewards):
        for _ in range(40):  # the count is smoothed
            gap_of(experience, rewards)
        return experience.rewards_met

    rng = np.random.default_rng(0)
    rare, time_cost = rng.random(10**5) < 1 / 100, rng.normal(-0.003, 1e-7, 10**5)
    assert met(time_cost + rare) == pytest.approx(80, rel=0.3)
    assert met(time_cost - rare) == pytest.approx(80 / 25, rel=0.3)
    assert met(time_cost) < 0.01  # its rounding is no reward
    assert min(met(-rng.random(10**5)), met(rng.random(10**5))) > 1000


def test_doubt_fades_where_rewards_are_very_rare():
    chosen = defaults("sac", SceneProfile(10**6))
    runs = [SimpleNamespace(reward_gap=gap, ends=100, true_ends=100) for gap in (1, 250, 5000)]
    assert [schedules.pessimism(chosen, run) for run in runs] == pytest.approx([1, 0.5, 0.05], abs=0.01)
