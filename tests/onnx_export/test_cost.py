"""An export computes only what Unity reads, in each runtime's cheap forms, and its cost is counted rightly."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import unity_rl
from unity_rl.onnx_export.cost import cost_of
from unity_rl.onnx_export.model import RANDOM_OPERATORS, Model
from unity_rl.onnx_export.pruning import needed_by
from unity_rl.onnx_export.spare_samples import bring_back
from unity_rl.steps import policy_inputs
from unity_rl.training.transfer.earlier_policy import _moments_in

BUILDER = runpy.run_path(str(Path(__file__).resolve().parents[2] / ".ci" / "export_samples.py"))
brain, build_trainer, random_records = (BUILDER[name] for name in ("brain", "build_trainer", "random_records"))


def exported(spec, algo="sac", **settings):
    return onnx.load_from_string(build_trainer(algo, spec, **settings).export()["Sample"][0])


@pytest.mark.parametrize("runtime", ["sentis", "barracuda"])
def test_the_default_export_computes_only_what_unity_reads(runtime):
    model = exported(brain("vector", "hybrid", runtime), actor_layers=[16, 16], layer_norm=False, residual=False)
    graph = model.graph
    assert not [output for output in graph.output if "samples" in output.name]
    assert not {node.op_type for node in graph.node} & RANDOM_OPERATORS
    needed = needed_by(graph, [output.name for output in graph.output])
    assert needed >= {node.output[0] for node in graph.node} | {weight.name for weight in graph.initializer}
    assert cost_of(model).parameters == 6 * 16 + 17 * 16 + 17 * (2 + 5)  # none for the deviations


def test_a_layer_norm_is_one_layer_in_sentis_and_broadcasts_nothing_wide_in_barracuda():
    def layers(runtime, layer_norm):
        return cost_of(exported(brain("vector", "continuous", runtime), actor_layers=[8], layer_norm=layer_norm)).layers

    assert layers("sentis", True) == layers("sentis", False) + 1
    model = exported(brain("vector", "continuous", "barracuda"))
    inferred = onnx.shape_inference.infer_shapes(model).graph
    widths = {value.name: value.type.tensor_type.shape.dim[-1].dim_value for value in inferred.value_info}
    widths |= {weight.name: weight.dims[-1] for weight in inferred.initializer}
    arithmetic = [node for node in inferred.node if node.op_type in ("Add", "Sub", "Mul", "Div")]
    assert arithmetic and all(widths[node.input[0]] == widths[node.input[1]] for node in arithmetic)


@pytest.mark.parametrize("runtime", ["sentis", "barracuda"])
@pytest.mark.parametrize("offset", [0, 5000])
def test_the_normaliser_stays_exact_and_can_be_read_back(runtime, offset):
    spec = brain("vector", "continuous", runtime)
    trainer = build_trainer("ddpg", spec)
    normaliser = trainer.algorithm.actors[0].encoder.normaliser
    normaliser.mean[0], normaliser.inverse_deviation[0] = offset, 1000  # a sensor that never changes
    trainer.seen["Sample"].observations[0][:, 0] = offset
    model = onnx.load_from_string(trainer.export()["Sample"][0])  # which compares it with torch
    is_merged = any(node.op_type == "BatchNormalization" for node in model.graph.node)
    assert is_merged == (runtime == "barracuda" and not offset)
    mean, deviation = _moments_in(model, spec)[0]
    np.testing.assert_allclose(np.stack([mean, 1 / deviation]), [normaliser.mean, normaliser.inverse_deviation], 1e-4)


def test_a_model_of_an_earlier_release_samples_from_its_spare_outputs():
    spec = brain("vector", "continuous")
    model = exported(spec)
    bring_back(model)
    del model.metadata_props[:]
    records = random_records(spec, 1).take(np.zeros(50, int))
    player = Model(model.SerializeToString())
    best, drawn = (player.act(spec, records.observations, records.allowed, sample=sample)[0] for sample in (None, True))
    assert best.continuous.std(0).max() < 1e-5 < 0.01 < drawn.continuous.std(0).max()


@pytest.mark.parametrize("damage", ["renamed", "garbled"])
def test_a_model_that_has_lost_its_sampling_still_plays_its_best_action(damage):
    spec = brain("vector", "continuous")
    model, records = exported(spec), random_records(spec, 2)
    if damage == "renamed":
        model = onnx.compose.add_prefix(model, "other_", rename_inputs=False, rename_outputs=False)
    else:
        model.metadata_props[-1].value = "not a graph"
    player = Model(model.SerializeToString())
    assert player.act(spec, records.observations, records.allowed)[0].continuous.any()
    with pytest.raises(unity_rl.BadInputError, match="can no longer sample"):
        player.act(spec, records.observations, records.allowed, sample=True)


def test_check_counts_a_models_cost(tmp_path):
    path = unity_rl.export_actor(nn.Sequential(nn.Linear(8, 10), nn.ReLU(), nn.Linear(10, 2)), tmp_path / "A.onnx", 8)
    cost = unity_rl.check(path).cost
    assert (cost.size, cost.parameters, cost.multiplications) == (path.stat().st_size, 90 + 22, 80 + 20)
    assert cost.layers == 4  # the last keeps the deterministic output apart
    assert str(cost).endswith("kB, 112 parameters, 4 layers, 100 multiplications for each agent's decision")


def test_a_convolution_multiplies_at_every_place():
    spec = brain("grid", "continuous", "sentis")
    trainer = build_trainer("ddpg", spec)
    with FlopCounterMode(display=False) as counter:
        trainer.algorithm.actors[0].decide(policy_inputs(spec, random_records(spec, 1)))
    cost = cost_of(onnx.load_from_string(trainer.export()["Sample"][0]))
    assert 1 <= cost.multiplications / (counter.get_total_flops() / 2) < 1.02  # the layer norms add a few
