"""DQN (Mnih et al. 2015) and Double DQN (van Hasselt et al. 2016). An action's value sums its branches' heads."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from unity_rl.algorithms import losses, schedules
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.algorithms.exploration import DecisionRequest, SlotNoise
from unity_rl.algorithms.explorers import ReplayExplorer
from unity_rl.algorithms.learner import Stage
from unity_rl.algorithms.objective import Metrics, Objective, Scalars
from unity_rl.algorithms.off_policy import OffPolicyAlgorithm
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.algorithms.recurrence import replayed_features
from unity_rl.algorithms.values import Prediction, ValueHead
from unity_rl.errors import BadInputError
from unity_rl.experience.batches import Timestep, Transitions
from unity_rl.networks.actor import Actor, as_actions
from unity_rl.networks.heads import Head
from unity_rl.steps import Actions, best_allowed


class DQN(OffPolicyAlgorithm[DQNSettings]):
    """The actor is the Q-network, and all of it has a target."""

    loss_terms = ("value", "critic")
    cloning_temperature = 0.1  # Q-values lie close together, and the gaps that logits need would ruin them

    def build(self) -> None:
        spec = self.team.roles[0].spec
        if spec.actions.continuous:
            raise BadInputError(f"dqn takes discrete actions only, and {spec.name} has {spec.actions}. Use sac or ppo.")
        self.values = ValueHead(self.settings.bins, has_base=False)
        self.make_actors(self.settings.layers, [Head(spec.actions, skipped=self.values.size)])
        (actor,) = self.actors
        self.target = Target(actor.body)
        self.target_encoder = Target(actor.encoder)
        self.target_encoder.network.normaliser = actor.encoder.normaliser  # statistics are no weights
        self.target_memory = Target(actor.feature_extractors[1]) if self.settings.memory else None
        self.explorer = EpsilonGreedyExplorer(self.actors, self.experience)

    def stages(self) -> list[Stage]:
        settings = self.settings
        optimiser = Optimiser(self.actors, settings.lr, settings)
        return [
            Stage([QLearningError()], {"network": optimiser}, ("critic", "actor")),
            Stage(
                targets=self.all_targets(),
                tau=1.0 if settings.target_period else settings.tau,
                every=settings.target_period or 1,
            ),
        ]

    def target_features(self, timestep: Timestep) -> Tensor:
        if timestep.history and self.target_memory:
            extractors = [self.target_encoder.network, self.target_memory.network]
            features = replayed_features(extractors, timestep.history.sequences, role=0, slots=slice(1))
            return features.index_select(1, timestep.history.positions)
        return self.target_encoder.forward(timestep.roles[0], True)


class QLearningError(Objective):
    """Q(s, a) should be the reward, plus the discounted target value of the best allowed next action."""

    def loss(self, dqn: DQN, batch: Transitions, scalars: Scalars) -> tuple[Tensor, Metrics]:
        network, head = dqn.actors[0].body, dqn.actors[0].head
        choices = slice(head.first_choice, None)  # among the outputs

        with torch.no_grad():
            judge = dqn.target.forward(dqn.target_features(batch.then))
            chooser = network.forward(*dqn.features_of(batch.then)) if dqn.settings.double else judge
            best = losses.greedy_value(
                chooser=chooser[..., choices],
                judge=judge[..., choices],
                allowed=batch.then.roles[0]["allowed"],
                branches=head.spans,
            )
            following = dqn.values.estimate(judge[None], best[None])
            target = dqn.values.target(reward=batch.reward, discount=batch.discount, following=following)

        outputs = network.forward(*dqn.features_of(batch.now))[None]
        chosen = (outputs[..., choices] * head.one_hot(batch.now.roles[0]["discrete"])).sum(-1)
        loss = dqn.critic_loss(dqn.values, Prediction(outputs, chosen), target, batch.now)
        return loss, {
            "Losses/Value Loss": loss,
            "Policy/Extrinsic Value Estimate": target.mean.mean() * scalars["reward_unit"],
            "Policy/Epsilon": scalars["epsilon"],
        }


class EpsilonGreedyExplorer(ReplayExplorer):
    """Takes a random action with the chance epsilon. With correlated noise it is held a while (Dabney et al. 2021)."""

    def __init__(self, actors: Sequence[Actor], experience: BatchSource) -> None:
        super().__init__(actors, experience)
        self._settings = experience.settings.group(DQNSettings)
        self._noise = SlotNoise(1 + actors[0].head.actions.choices, self._settings.noise_correlations)

    def choose(self, role: int, request: DecisionRequest, outputs: Tensor, allowed: Tensor) -> Actions:
        head, noise = self.actors[0].head, self._noise.sample(request, self.experience.rng)
        chance = torch.special.ndtr(torch.from_numpy(noise[:, :1]))  # uniform from 0 to 1
        is_exploring = chance < schedules.epsilon(self._settings, self.experience)
        random = best_allowed(head.actions, noise[:, 1:], request.inputs["allowed"])
        greedy = as_actions(*head.greedy(outputs, allowed))
        return Actions(greedy.continuous, np.where(is_exploring, random, greedy.discrete))
