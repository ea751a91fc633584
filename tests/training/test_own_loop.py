"""`act` and `observe` go by what a step holds, and not by which object it is."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import unity_rl
from unity_rl.steps import Actions, BrainStep


def stored(scene, algo, settings, show=lambda step: step, acts=1):
    with unity_rl.open_env(scene, in_process=True, num_areas=2) as env:
        agent, step = unity_rl.make_agent(env, algo, steps=10_000, settings=settings), env.reset()
        for _ in range(130):
            for _ in range(acts):
                actions = agent.act(copy.deepcopy(step))
            agent.observe(show(step), actions)
            step = env.step({b: Actions.zeros(env.brains[b].actions, len(a.discrete)) for b, a in actions.items()})
    return [trainer.buffer for trainer in agent.trainers]


@pytest.mark.parametrize(
    ("scene", "algo", "settings"),
    [("ball", "ddpg", {}), ("herd", "maddpg", {}), ("soccer", "sac", {"agent.self_play": {"team_change": 50}})],
)
@pytest.mark.parametrize("acts", [1, 2])
def test_an_equal_copy_of_a_step_stores_the_same(scene, algo, settings, acts):
    plain, copied = stored(scene, algo, settings), stored(scene, algo, settings, copy.deepcopy, acts)
    for ours, theirs in zip(plain, copied, strict=True):
        assert ours.transitions < ours.written.sum() - 2, "no episode ended"
        assert np.array_equal(ours.next, theirs.next)
        assert all(np.array_equal(ours.columns[name], theirs.columns[name]) for name in ("reward", "flags", "0.vector"))


def test_the_rewards_that_observe_is_given_are_those_stored():
    def doubled(step):
        brains = {b: BrainStep(*(replace(r, rewards=2 * r.rewards) for r in own)) for b, own in step.brains.items()}
        return replace(step, brains=brains)

    (plain,), (shaped,) = stored("ball", "ddpg", {}), stored("ball", "ddpg", {}, doubled)
    assert plain.columns["reward"].min() == -1
    assert np.array_equal(shaped.columns["reward"], 2 * plain.columns["reward"])


def test_an_update_without_demonstrations_is_refused_and_does_not_hang():
    with unity_rl.open_env("grid-vector", in_process=True) as env, pytest.raises(unity_rl.BadInputError, match="demos"):
        unity_rl.make_agent(env, "inverse-q").update()
