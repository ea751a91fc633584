"""With `agent.smooth`, an exported model leans to the choices that it holds, and away from those that it just left."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

from unity_rl.errors import BadInputError
from unity_rl.evaluation.jitter import choice_reversals
from unity_rl.onnx_export import steadying, weakening
from unity_rl.onnx_export.model import Model
from unity_rl.steps import policy_inputs

BUILDER = runpy.run_path(str(Path(__file__).resolve().parents[2] / ".ci" / "export_samples.py"))
brain, build_trainer, random_records = (BUILDER[name] for name in ("brain", "build_trainer", "random_records"))
SPEC = brain("vector", "branches")
PLAY = [random_records(SPEC, 64, seed) for seed in range(12)]


def choices_of(data):
    """Return the model's choices along `PLAY`, as (decisions, agents, branches)."""
    model, choices = Model(data), []
    memory = np.zeros((64, model.memory_size), np.float32) if model.memory_size else None
    for records in PLAY:
        actions, memory = model.act(SPEC, records.observations, records.allowed, memory)
        choices.append(actions.discrete)
    return np.stack(choices)


def jitter_of(choices):
    allowed = np.stack([records.allowed for records in PLAY])
    return np.mean([choice_reversals(SPEC.actions, choices[:, agent], allowed[:, agent]) for agent in range(64)])


def test_it_adds_its_leanings_to_the_policys_scores_and_obeys_masks():
    trainer = build_trainer("ppo", SPEC, smooth=True)
    (actor,) = trainer.algorithm.actors
    lead = steadying.usual_lead(actor, 0)
    held = left = torch.zeros(64, SPEC.actions.choices)
    for records, exported in zip(PLAY, choices_of(trainer.export()["Sample"][0]), strict=True):
        outputs, allowed = actor.decide(policy_inputs(SPEC, records))
        leanings = steadying.HOLDING * held + steadying.RETURNING * left
        choices = actor.head.best(actor.head.logits(outputs, allowed) + lead * leanings)
        np.testing.assert_array_equal(exported, choices)
        chosen = actor.head.one_hot(choices)
        held, left = chosen, held * (1 - chosen) * allowed


def test_it_lowers_jitter_alike_at_any_scale_of_the_scores():
    plain, steadied = (build_trainer("ppo", SPEC, smooth=smooth) for smooth in (False, True))
    choices = choices_of(steadied.export()["Sample"][0])
    assert jitter_of(choices) < jitter_of(choices_of(plain.export()["Sample"][0])) / 2
    with torch.no_grad():
        for last_layer in list(steadied.algorithm.actors[0].body.parameters())[-2:]:
            last_layer.mul_(1024)
    np.testing.assert_array_equal(choices_of(steadied.export()["Sample"][0]), choices)


def test_a_level_keeps_the_steadying():
    (data,) = build_trainer("sac", SPEC, smooth=True).export()["Sample"]
    for unchanged in (weakening.slower(data, 1), weakening.coarser(data, 0)):
        np.testing.assert_array_equal(choices_of(unchanged), choices_of(data))


def test_only_choices_need_the_memory_that_format_2_lacks():
    (data,) = build_trainer("sac", brain("vector", "continuous"), smooth=True).export(2)["Sample"]
    assert Model(data).memory_size == 0
    with pytest.raises(BadInputError, match=r"--smooth .* format 2"):
        build_trainer("sac", SPEC, smooth=True).export(2)
