"""Steadies a model's choices, for `--smooth`: it leans to the one that it holds, and away from one just left.

A policy that sees only the scene cannot know which way it last turned, so it dithers wherever two choices are about
as good. The model therefore keeps its leaning to each choice in the agent's memory, and adds that to its scores.
"""

import torch

from unity_rl.networks.actor import Actor
from unity_rl.networks.graph import ExportGraph
from unity_rl.onnx_export.choices import one_hot
from unity_rl.spec import ActionSpec

# In usual leads of the best choice. A choice that matters leads by far more, so it is still made at once.
HOLDING, RETURNING = 0.3, -1.25
PROBES = 256
STEADIED = ("unity-rl memory", "leanings")  # in the metadata: the policy itself has no memory


@torch.inference_mode()
def usual_lead(actor: Actor, copy: int) -> float:
    """Return by how much a branch's best choice usually scores above the branch's mean.

    Features are normalised, so fixed random ones stand in for the scene's. Equal weights then give an equal model.
    """
    weight = next(actor.body.parameters())
    features = torch.randn(PROBES, actor.feature_size, generator=torch.Generator().manual_seed(0)).to(weight)
    scores = actor.respond(features[None], torch.full((PROBES,), copy).numpy())[:, actor.head.first_choice :]
    leads = [(scores[:, span].amax(1) - scores[:, span].mean(1)).median() for span in actor.head.spans]
    return float(torch.stack(leads).mean())


def read_leanings(graph: ExportGraph, actions: ActionSpec) -> str:
    """Return each agent's leaning to each choice, in usual leads. ML-Agents clears it at an episode's start."""
    return graph.reshape("recurrent_in", -1, actions.choices)


def write_leanings(graph: ExportGraph, actions: ActionSpec, leanings: str, choices: str) -> None:
    """Leave the leanings for the next decision, given the earlier ones and the choices that were made now."""
    chosen = one_hot(graph, actions, choices)
    held = graph.scale(graph.add("Relu", leanings), 1 / HOLDING)
    # A choice that a mask has taken away was not left freely.
    left = graph.add("Mul", graph.add("Relu", graph.add("Sub", held, chosen)), "action_masks")
    following = graph.add("Add", graph.scale(chosen, HOLDING), graph.scale(left, RETURNING))
    graph.add("Identity", graph.reshape(following, -1, 1, actions.choices), output="recurrent_out")
