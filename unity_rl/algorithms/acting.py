"""From a few agents' observations to their actions in one captured call. The players wait for it."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor

from unity_rl.algorithms.capturing import Capturing
from unity_rl.hardware import upload
from unity_rl.networks.actor import Actor, as_actions
from unity_rl.spec import Array
from unity_rl.steps import Actions

FEWEST_ROWS, MOST_ROWS = 4, 128  # with more, the arithmetic outweighs torch's calls
Draw = Callable[..., dict[str, Tensor]]  # from outputs, the mask and any noise to `continuous`, `discrete` and notes


class CapturedActing:
    """Chooses the actions of an actor that all its agents share."""

    def __init__(self, actor: Actor, draw: Draw, capturing: Capturing) -> None:
        self._actor, self._draw = actor, draw
        self._device = actor.encoder.normaliser.mean.device
        has_slow_images = actor.spec.reads_images and self._device.type == "cpu"  # padding them costs more
        self.captured = capturing.wrap(self._act, is_worthwhile=actor.copies == 1 and not has_slow_images)

    def serves(self, agents: int) -> bool:
        return self.captured.enabled and agents <= MOST_ROWS

    @torch.no_grad()
    def _act(self, inputs: Mapping[str, Tensor], *noise: Tensor) -> dict[str, Tensor]:
        features = self._actor.encoder.forward({name: values[None] for name, values in inputs.items()})
        return self._draw(self._actor.respond(features, None), inputs["allowed"], *noise)

    def __call__(self, inputs: Mapping[str, Array], *noise: Array) -> Actions:
        """Return the agents' actions. A capture serves one size, so their rows repeat up to a power of two."""
        agents = len(inputs["allowed"])
        rows = np.arange(max(1 << (agents - 1).bit_length(), FEWEST_ROWS)) % agents
        padded = {name: upload(inputs[name].take(rows, 0), self._device) for name in sorted(inputs)}
        drawn = self.captured(padded, *(upload(values.take(rows, 0), self._device) for values in noise))
        return as_actions(**{name: values[:agents] for name, values in drawn.items()})
