"""Behavioural cloning (Pomerleau 1989): the policy learns to give the recorded action, of whatever kind."""

from collections.abc import Mapping

import torch
from torch import Tensor

from unity_rl.algorithms.behaviour_cloning.settings import BehaviourCloningSettings
from unity_rl.algorithms.cloning import imitation_error
from unity_rl.algorithms.learner import Stage
from unity_rl.algorithms.objective import Metrics, Objective, Scalars
from unity_rl.algorithms.offline import OfflineAlgorithm
from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.experience.batches import Transitions
from unity_rl.hardware import upload
from unity_rl.networks.heads import Head, SoftmaxHead
from unity_rl.spec import Array
from unity_rl.steps import Actions


class BehaviourCloning(OfflineAlgorithm[BehaviourCloningSettings]):
    held_out_loss = "loss"

    def build(self) -> None:
        actions = self.team.roles[0].spec.actions
        self.make_actors(self.settings.layers, [SoftmaxHead(actions) if actions.branches else Head(actions)])

    def stages(self) -> list[Stage]:
        optimiser = Optimiser(self.actors, self.settings.lr, self.settings)
        return [Stage([ImitationError()], {"network": optimiser}, ("actor",))]

    @torch.inference_mode()
    def judge(self, inputs: Mapping[str, Array], recorded: Actions) -> dict[str, Tensor]:
        (actor,) = self.actors
        outputs, allowed = actor.decide(inputs)
        continuous, discrete = upload(recorded.continuous, self.device), upload(recorded.discrete, self.device)
        figures = {"loss": imitation_error(actor.head, outputs, allowed, continuous, discrete)}
        best_continuous, best_choices = actor.head.greedy(outputs, allowed)
        if actor.head.actions.continuous:
            figures["action_error"] = (best_continuous - continuous.clamp(-1, 1)).abs().mean(1)
        if actor.head.spans:
            figures["agreement"] = (best_choices == discrete).all(1).float()
        return figures


class ImitationError(Objective):
    """The policy's action should be the recorded one."""

    def loss(self, networks: BehaviourCloning, batch: Transitions, scalars: Scalars) -> tuple[Tensor, Metrics]:
        (actor,), (shown,) = networks.actors, batch.now.roles
        outputs = actor.body.forward(*networks.features_of(batch.now))
        loss = imitation_error(actor.head, outputs, shown["allowed"], shown["continuous"], shown["discrete"]).mean()
        return loss, {"Losses/Pretraining Loss": loss}
