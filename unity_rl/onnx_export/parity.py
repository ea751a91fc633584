"""Compares an exported model with the torch policy that it came from."""

import copy
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import nn

from unity_rl.errors import RunError
from unity_rl.networks.actor import Actor
from unity_rl.networks.heads import Head
from unity_rl.networks.memory import RecurrentActor
from unity_rl.onnx_export.model import Model
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Records, policy_inputs

ModuleT = TypeVar("ModuleT", bound=nn.Module)
TOLERANCE = 1e-3
BATCH_SIZES = (1, 3, 32)
RECURRENT_STEPS = 4


def exact_copy(network: ModuleT) -> ModuleT:
    """Return a copy on the CPU in double precision.

    That is out of reach of TF32, bfloat16 and autocast, which are too coarse to compare.
    """
    return copy.deepcopy(network).cpu().double()


def _inputs(spec: BrainSpec, records: Records) -> dict[str, Array]:
    return {
        name: values if values.dtype == bool else values.astype(np.float64)
        for name, values in policy_inputs(spec, records).items()
    }


def _require_close(difference: float, what: str) -> None:
    if not difference <= TOLERANCE:
        raise RunError(
            f"{what} differs from the torch policy by {difference:.3g}, so it was not written. If the observations "
            "are huge, scale them; otherwise this is a bug in unity-rl."
        )


@torch.inference_mode()
def verify(
    model: Model, spec: BrainSpec, head: Head, network: Callable[[dict[str, Array]], torch.Tensor], seen: Records
) -> None:
    """Raise an error unless the model acts as the network does on the records `seen`.

    `network` gives an exact copy's raw outputs. A choice may differ only where torch sees a tie.
    """
    for size in BATCH_SIZES:
        records = seen.take(np.arange(-size, 0) % len(seen))
        exported, _ = model.act(spec, records.observations, records.allowed, sample=False)
        outputs = network(_inputs(spec, records))
        allowed, exported_continuous, exported_discrete = map(
            torch.tensor, (records.allowed, exported.continuous, exported.discrete)
        )
        continuous, discrete = head.greedy(outputs, allowed)
        logits = head.logits(outputs, allowed)
        best_logit = (logits * head.one_hot(discrete)).sum(-1)
        exported_logit = (logits * head.one_hot(exported_discrete)).sum(-1)
        differences = [(best_logit - exported_logit) / (1 + best_logit.abs())]
        if not (model.version == 2 and model.meant_to_sample):  # which has no output without noise
            differences.append((continuous - exported_continuous) / (1 + continuous.abs()))
        worst = float(torch.cat([difference.flatten() for difference in differences]).abs().max())
        _require_close(worst, f"For {size} agents, the export of {spec.behavior}")


@torch.inference_mode()
def verify_actor(model: Model, spec: BrainSpec, actor: Actor, slot: int, seen: Records) -> None:
    """Raise an error unless the model acts as the actor does in that slot.

    `actor` is an exact copy. Its memory, if it has one, is followed through some decisions.
    """
    verify(model, spec, actor.head, lambda inputs: actor.decide(inputs, np.full(len(inputs["vector"]), slot))[0], seen)
    if isinstance(actor, RecurrentActor):
        memory = np.zeros((len(seen), actor.memory.size))
        for step in range(RECURRENT_STEPS):
            records = seen.take(np.roll(np.arange(len(seen)), step))
            _, exported = model.act(spec, records.observations, records.allowed, memory.astype(np.float32))
            memory = actor.recall(_inputs(spec, records), np.full(len(seen), slot), memory)[2].numpy()
            _require_close(
                float(np.abs(memory - np.asarray(exported)).max()), f"The exported memory of {spec.behavior}"
            )
