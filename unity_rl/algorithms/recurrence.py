"""Memory while acting, and over sequences from replay."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.algorithms.exploration import Deciding
from unity_rl.experience.batches import History
from unity_rl.networks.encoders import Encoder
from unity_rl.networks.memory import Memory, RecurrentActor


class SlotMemories:
    """Each playing agent's state. No checkpoint holds them, since every agent of a resumed run starts a new episode."""

    def __init__(self, size: int) -> None:
        self._states = np.zeros((0, size), np.float32)

    def recall(self, actor: RecurrentActor, deciding: Deciding) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """The actor's outputs, the mask, and the states before and after to store beside the action."""
        if (extra := int(deciding.slot_ids.max()) + 1 - len(self._states)) > 0:
            self._states = np.pad(self._states, [(0, extra), (0, 0)])
        self._states[deciding.slot_ids[deciding.starting]] = 0
        before = self._states[deciding.slot_ids]
        outputs, allowed, after = actor.recall(deciding.inputs, deciding.slots, before)
        self._states[deciding.slot_ids] = after.cpu().numpy()
        return outputs, allowed, {"memory": torch.from_numpy(before), "next_memory": after}


def replayed_features(senses: Sequence[nn.Module], history: History) -> Tensor:
    """A stored state was made by older weights, so some steps without gradient renew it first."""
    encoder, memory = senses
    assert isinstance(encoder, Encoder) and isinstance(memory, Memory)
    with torch.no_grad():
        state = history.state
        for features, real in zip(encoder.forward(history.burn_in, True), history.burning, strict=False):
            state = torch.where(real[:, None], memory.step(features, state), state)
    features = encoder.forward(history.inputs, True)
    return memory.join(
        features[history.positions], memory.run(memory.embed(features).relu(), state)[history.positions]
    )[None]
