"""Compares an exported model with the torch policy that it came from."""

from collections.abc import Callable

import numpy as np
import torch

from unity_rl.devices import upload
from unity_rl.errors import RunError
from unity_rl.export.model import Model
from unity_rl.networks.heads import Head
from unity_rl.networks.memory import RecurrentActor
from unity_rl.spec import BrainSpec, Records, policy_inputs

TOLERANCE = 1e-3
BATCH_SIZES = (1, 3, 32)
RECURRENT_STEPS = 4


@torch.inference_mode()
def verify(
    model: Model, spec: BrainSpec, head: Head, network: Callable[[Records], torch.Tensor], seen: Records
) -> None:
    """`network` gives the torch policy's raw outputs. A choice may differ only where torch sees a tie."""
    for size in BATCH_SIZES:
        records = seen.take(np.arange(-size, 0) % len(seen))
        exported, _ = model.act(spec, records.observations, records.allowed)
        outputs = network(records)
        allowed, sent, choices = (
            upload(values, outputs.device) for values in (records.allowed, exported.continuous, exported.discrete)
        )
        continuous, discrete = head.greedy(outputs, allowed)
        logits = head.logits(outputs, allowed)
        best, chosen = ((logits * head.one_hot(d)).sum(-1) for d in (discrete, choices))
        differences = [
            (continuous - sent) / (1 + continuous.abs()),
            (best - chosen) / (1 + best.abs()),
        ]
        worst = float(torch.cat([difference.flatten() for difference in differences]).abs().max())
        if not worst <= TOLERANCE:
            raise RunError(
                f"The export of {spec.behavior} differs from the torch policy by {worst:.3g} for {size} agents, so it "
                "was not written. If the observations are huge, scale them; otherwise this is a bug in unity-rl."
            )


@torch.inference_mode()
def verify_memory(model: Model, spec: BrainSpec, actor: RecurrentActor, seen: Records) -> None:
    """`verify` sees only an episode's first decision. This follows the state through some more."""
    memory = np.zeros((len(seen), actor.memory.size), np.float32)
    for step in range(RECURRENT_STEPS):
        records = seen.take(np.roll(np.arange(len(seen)), step))
        _, exported = model.act(spec, records.observations, records.allowed, memory)
        assert exported is not None
        memory = actor.recall(policy_inputs(actor.spec, records), np.zeros(len(seen), int), memory)[2].cpu().numpy()
        if not (worst := float(np.abs(memory - exported).max())) <= TOLERANCE:
            raise RunError(
                f"The exported memory of {spec.behavior} differs from the torch policy's by {worst:.3g}, so it was not "
                "written. If the observations are huge, scale them; otherwise this is a bug in unity-rl."
            )
