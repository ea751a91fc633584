"""Plays at random to see who is in a scene, since one message need not show every agent."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.evaluation.play import Act, play
from unity_rl.steps import Actions, BrainStep, Step

Members = Mapping[tuple[str, int], int]  # the group of each playing agent, by brain and id


def at_random(env: Env, seed: int) -> Act:
    """Return a policy that acts at random."""
    rng = np.random.default_rng(seed)

    def act(step: Step) -> dict[str, Actions]:
        deciding = {
            brain: brain_step.decisions for brain, brain_step in step.brains.items() if len(brain_step.decisions)
        }
        return {
            brain: Actions.random(env.brains[brain].actions, decisions.allowed, rng)
            for brain, decisions in deciding.items()
        }

    return act


def survey(env: Env, first: Step, seed: int) -> Iterator[Step]:
    """Yield `first` and the steps that follow it in random play.

    Only each brain's first observations are kept, so that many steps fit in memory.
    """
    met: set[str] = set()
    for exchange in play(env, at_random(env, seed), first):
        step = exchange.step
        brains = dict(step.brains)
        for brain, (terminals, decisions) in step.brains.items():
            if brain in met:
                brains[brain] = BrainStep(replace(terminals, observations=()), replace(decisions, observations=()))
        yield replace(step, brains=brains)
        met |= {brain for brain, part in step.brains.items() if len(part.decisions)}


def census(steps: Sequence[Step]) -> list[Members]:
    """Return who was playing after each of these consecutive steps."""
    playing: dict[tuple[str, int], int] = {}
    history: list[Members] = []
    for step in steps:
        playing = {member: group for member, group in playing.items() if not step.abandons(member[1])}
        for brain, (terminals, decisions) in step.brains.items():
            for agent in terminals.ids.tolist():
                playing.pop((brain, agent), None)
            for agent, group in zip(decisions.ids.tolist(), decisions.groups.tolist(), strict=True):
                playing[brain, agent] = group
        history.append(playing)
    return history
