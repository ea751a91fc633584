"""The networks of inverse Q-learning, which `objectives.py` trains."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unity_rl.algorithms import losses
from unity_rl.algorithms.inverse_q.objectives import ExpertClassification, RewardRegression, ValueIteration
from unity_rl.algorithms.inverse_q.settings import InverseQSettings
from unity_rl.algorithms.learner import Stage
from unity_rl.algorithms.objective import Objective, once_per_update
from unity_rl.algorithms.offline import OfflineAlgorithm
from unity_rl.algorithms.optimiser import Optimiser, Target
from unity_rl.errors import BadInputError
from unity_rl.experience.batches import Timestep
from unity_rl.experience.team import Role
from unity_rl.networks.heads import SoftmaxHead
from unity_rl.networks.mlp import MLP
from unity_rl.networks.user_modules import UserBody
from unity_rl.spec import Array
from unity_rl.steps import Actions


class _PlanValues(nn.Module):
    """Q and its shifted part for one set of allowed actions, each with a target."""

    def __init__(self, q: MLP | UserBody, shifted: MLP) -> None:
        super().__init__()
        self.q = q
        self.shifted = shifted
        self.target_q = Target(q)
        self.target_shifted = Target(shifted)


class Predictions(NamedTuple):
    policy: Tensor  # the log probability of each choice
    cloning: Tensor  # the same, by the classifier
    reward: Tensor


class InverseQ(OfflineAlgorithm[InverseQSettings]):
    """A row's `allowed` is what the expert could do, and its note `permitted` what the learnt policy may."""

    held_out_loss = "kl"

    def build(self) -> None:
        settings, spec = self.settings, self.team.roles[0].spec
        if spec.actions.continuous or min(spec.actions.branches, default=0) < 2:
            raise BadInputError(
                f"Inverse Q-learning compares the probabilities of two or more discrete choices, and {spec.behavior} "
                f"has {spec.actions}. Leave out --algo, or pass --algo cloning."
            )
        self.head = SoftmaxHead(spec.actions)
        self.make_actors(settings.layers, [self.head])
        (actor,) = self.actors

        def network() -> MLP:
            return MLP([actor.encoder.size, *settings.layers, spec.actions.choices], settings, output_scale=0.05)

        self.classifier = network()
        self.reward = network()
        # Beside the actor, so that the best checkpoint keeps the reward and the baseline that belong to its encoder.
        self.policies.extend([self.classifier, self.reward])
        self.expert_plan = _PlanValues(network(), network())
        self.constrained_plan = _PlanValues(actor.body, network())

    def stages(self) -> list[Stage]:
        settings = self.settings
        values = [part for plan in (self.expert_plan, self.constrained_plan) for part in (plan.q, plan.shifted)]
        optimiser = Optimiser([self.actors[0].encoder, self.classifier, self.reward, *values], settings.lr, settings)
        objectives: list[Objective] = [ExpertClassification(), RewardRegression(), ValueIteration()]
        return [Stage(objectives, {"network": optimiser}, targets=self.all_targets(), tau=settings.tau)]

    @classmethod
    def notes(cls, settings: InverseQSettings, role: Role) -> dict[str, tuple[int, ...]]:
        return {"permitted": (role.spec.actions.choices,)}

    @once_per_update
    def expert_log_probabilities(self, timestep: Timestep) -> Tensor:
        """Return the classifier's estimate of the expert's policy."""
        scores = self.classifier.forward(*self.features_of(timestep))
        return self.head.log_probabilities(scores, timestep.roles[0]["allowed"])

    @once_per_update
    @torch.no_grad()
    def implied_reward(self, timestep: Timestep) -> Tensor:
        """Return the reward of each choice that makes the expert's policy the softmax of its values."""
        return losses.inverse_reward(
            log_probabilities=self.expert_log_probabilities(timestep).clamp(min=self.settings.least_log_probability),
            shifted=self.expert_plan.target_shifted.forward(*self.features_of(timestep)),
            allowed=timestep.roles[0]["allowed"],
            branches=self.head.spans,
        )

    @torch.inference_mode()
    def predict(self, inputs: Mapping[str, Array]) -> Predictions:
        (features,), allowed = self.actors[0].perceive(inputs)
        return Predictions(
            self.head.log_probabilities(self.actors[0].body.forward(features), allowed).cpu(),
            self.head.log_probabilities(self.classifier.forward(features), allowed).cpu(),
            self.reward.forward(features).cpu(),
        )

    def judge(self, inputs: Mapping[str, Array], recorded: Actions) -> dict[str, Tensor]:
        """Compare the policy and the classifier with the expert, whose one action stands for its distribution."""
        predictions, expert = self.predict(inputs), torch.from_numpy(recorded.discrete)
        taken, figures = self.head.one_hot(expert.to(self.device)).cpu(), {}
        for prefix, log_probabilities in (("", predictions.policy), ("cloning_", predictions.cloning)):
            figures[f"{prefix}agreement"] = (self.head.best(log_probabilities) == expert).all(1).float()
            figures[f"{prefix}kl"] = -(log_probabilities * taken).sum(1)
        return figures
