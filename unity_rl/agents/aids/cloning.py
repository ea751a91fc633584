"""Behavioural cloning beside an algorithm: supervised steps on the actor, at a learning rate that fades."""

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.agents import losses
from unity_rl.agents.optimiser import Optimiser
from unity_rl.config.aids import CloningSettings
from unity_rl.config.algorithms import AgentSettings, DQNSettings
from unity_rl.experience.decisions import Demonstrated
from unity_rl.networks.actor import Actor
from unity_rl.networks.memory import RecurrentActor

Q_TEMPERATURE = 0.1  # Q-values lie close together, and the gaps that logits need would ruin them


class Cloning(nn.Module):
    """It has an optimiser of its own, so that its strength does not depend on the size of the algorithm's loss."""

    demonstrated: Demonstrated

    def __init__(self, actor: Actor, own: CloningSettings, settings: AgentSettings, rng: np.random.Generator) -> None:
        super().__init__()
        self._actors, self._batch_size, self._rng = [actor], own.batch_size, rng  # a list, so it is not saved twice
        self._temperature = Q_TEMPERATURE if isinstance(settings, DQNSettings) else 1.0
        rate = own.strength * getattr(settings, "lr" if isinstance(settings, DQNSettings) else "actor_lr")
        fading = settings.model_copy(update={"lr_schedule": "linear", "weight_decay": 0.0})
        self.optimiser = Optimiser([*actor.senses, actor.body], rate, fading)

    def update(self, faded: float, device: torch.device) -> Tensor:
        (actor,) = self._actors
        shown, features = self._draw(actor, device)
        head, outputs = actor.head, actor.body.forward(features.expand(actor.copies, -1, -1))
        taken, mean = head.one_hot(shown["discrete"]), head.mean(outputs)
        loss = losses.action_error(
            continuous=mean + (head.squash(mean) - mean).detach(),  # a saturated action must still get a gradient
            log_probabilities=head.log_probabilities(outputs / self._temperature, shown["allowed"] | (taken > 0)),
            wanted=torch.cat([shown["continuous"], taken], -1).expand(actor.copies, -1, -1),
        ).mean()
        self.optimiser.descend(loss, faded)
        return loss.detach()

    def _draw(self, actor: Actor, device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
        """Demonstrated decisions, and their features. With memory they come in runs, each from a blank state."""
        if not isinstance(actor, RecurrentActor):
            shown = self.demonstrated.at(self.demonstrated.draw(self._batch_size, self._rng), device)
            return shown, actor.encoder.forward(shown, True)
        rows, begins = self.demonstrated.draw_runs(self._batch_size, self._rng)
        shown = self.demonstrated.at(rows, device)
        features = actor.encoder.forward(shown, True)
        blank = features.new_zeros(int(begins.sum()), actor.memory.size)
        outputs = actor.memory.unroll(features[0], torch.from_numpy(begins).to(device), blank)
        return shown, actor.memory.join(features, outputs[None])
