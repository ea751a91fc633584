"""DQN (Mnih et al. 2015) and Double DQN (van Hasselt et al. 2016). An action's value sums its branches' heads."""

import numpy as np
import torch

from unity_rl.algorithms import losses
from unity_rl.algorithms.base import Deciding, Metrics, OffPolicyAlgorithm
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.algorithms.exploration import linear_schedule
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.errors import BadInputError
from unity_rl.experience.batches import Transitions
from unity_rl.networks.heads import Head
from unity_rl.spec import Actions


class DQN(OffPolicyAlgorithm[DQNSettings]):
    cloning_temperature = 0.1  # Q-values lie close together, and the gaps that logits need would ruin them

    def build(self) -> None:
        spec = self.team.roles[0].spec
        if spec.actions.continuous:
            raise BadInputError(f"dqn takes discrete actions only, and {spec.name} has {spec.actions}. Use sac or ppo.")
        self.make_actors(self.settings.layers, [Head(spec.actions)])
        self.target = Target(self.actors[0].body)
        self.target_encoder = Target(self.actors[0].encoder)
        self.target_encoder.network.normaliser = self.actors[0].encoder.normaliser  # statistics are no weights
        self.optimiser = Optimiser(self.actors, self.settings.lr, self.settings)

    @property
    def epsilon(self) -> float:
        settings = self.settings
        return linear_schedule(settings.epsilon_start, settings.epsilon_final, settings.epsilon_decay, self.progress)

    def choose(self, role: int, deciding: Deciding) -> Actions:
        greedy = self.actors[0].greedy(deciding.inputs)
        random = Actions.random(self.actors[0].spec.actions, deciding.inputs["allowed"], self.rng)
        exploring = self.rng.random((len(greedy.discrete), 1)) < self.epsilon
        return Actions(greedy.continuous, np.where(exploring, random.discrete, greedy.discrete))

    def update(self, batch: Transitions) -> Metrics:
        settings, network, head = self.settings, self.actors[0].body, self.actors[0].head

        with torch.no_grad():
            judged = self.target.forward(self.target_encoder.forward(batch.then.roles[0], True))
            next_value = losses.greedy_value(
                chooser=network.forward(*self.encode(batch.then)) if settings.double else judged,
                judge=judged,
                allowed=batch.then.roles[0]["allowed"],
                branches=head.spans,
            )
            target = losses.td_target(reward=batch.reward, discount=batch.discount, next_value=next_value)

        (features,) = self.encode(batch.now)
        value = (network.forward(features) * head.one_hot(batch.now.roles[0]["discrete"])).sum(-1)
        loss = losses.td_loss(values=value[None], target=target, weights=batch.now.valued)
        self.optimiser.descend(loss, self.progress)

        if settings.target_period is None:
            self.follow_targets(settings.tau)
        elif self.updates % settings.target_period == 0:
            self.follow_targets(1.0)
        return {
            "Losses/Value Loss": loss.detach(),
            "Policy/Extrinsic Value Estimate": target.mean() * self.experience.reward_scale.unit,
            "Policy/Epsilon": self.epsilon,
            "Policy/Learning Rate": self.optimiser.rate(self.progress),
        }
