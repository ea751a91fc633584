"""The two losses of DDPG (Lillicrap et al. 2016), TD3 (Fujimoto et al. 2018) and MADDPG (Lowe et al. 2017)."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from unity_rl.algorithms import losses
from unity_rl.algorithms.ddpg.settings import DDPGSettings, MADDPGSettings
from unity_rl.algorithms.objective import Metrics, Objective, Scalars
from unity_rl.algorithms.values import Prediction
from unity_rl.experience.batches import Timestep, Transitions
from unity_rl.networks.heads import Head, gumbel_like

if TYPE_CHECKING:
    from unity_rl.algorithms.ddpg.algorithm import DDPG

LOGIT_MARGIN = 2.0


class BellmanError(Objective):
    """Q(s, a) should be the reward, plus the discounted target value of the target actors' next actions."""

    def loss(self, ddpg: "DDPG", batch: Transitions, scalars: Scalars) -> tuple[Tensor, Metrics]:
        now, then = batch.now, batch.then
        with torch.no_grad():
            next_inputs = ddpg.target_critic_input.forward(ddpg.features_of(then), _target_actions(ddpg, then), then)
            following = ddpg.values.estimate(ddpg.target_critic.forward(next_inputs))
            target = ddpg.values.target(reward=batch.reward, discount=batch.discount, following=following)

        loss = ddpg.critic_loss(ddpg.values, Prediction(ddpg.critic.forward(ddpg.stored_inputs(now))), target, now)
        mean_value = target.mean.mean() * scalars["reward_unit"]
        return loss, {"Losses/Value Loss": loss, "Policy/Extrinsic Value Estimate": mean_value}


class DeterministicPolicyGradient(Objective):
    """Each member's action should have a high value under the first critic, and should not saturate."""

    def loss(self, ddpg: "DDPG", batch: Transitions, scalars: Scalars) -> tuple[Tensor, Metrics]:
        settings, now = ddpg.settings, batch.now
        features, heads = ddpg.detached_features(now), [actor.head for actor in ddpg.actors]
        outputs = [actor.body.forward(role) for actor, role in zip(ddpg.actors, features, strict=True)]
        actions = [
            _relaxed_action(head, role_outputs, role["allowed"], settings.gumbel_temperature)
            for head, role_outputs, role in zip(heads, outputs, now.roles, strict=True)
        ]
        if isinstance(settings, MADDPGSettings) and settings.other_actions == "current":
            actions = ddpg.where_acted(actions, now)
            team_inputs = ddpg.critic_input.forward(features, actions, now)
        else:
            team_inputs = ddpg.stored_inputs(now)
        inputs = ddpg.critic_input.with_own_actions(team_inputs.detach(), features, actions, now)
        value = ddpg.values.estimate(ddpg.critic.first(inputs)).mean
        penalties = [_saturation(head, role, settings) for head, role in zip(heads, outputs, strict=True)]
        loss = losses.weighted_mean(losses.by_slot(penalties) - value, now.acted)
        return ddpg.losses.actor(ddpg, now, loss), {"Losses/Policy Loss": loss}


def _target_actions(ddpg: "DDPG", timestep: Timestep) -> list[Tensor]:
    """Return what each member's target actor does, with TD3's noise if there is any."""
    settings, chosen = ddpg.settings, []
    roles = zip(ddpg.actors, ddpg.target_actors, ddpg.features_of(timestep), timestep.roles, strict=True)
    for actor, target_actor, features, role in roles:
        head, outputs = actor.head, target_actor.forward(features)
        action = head.squash(head.mean(outputs))
        if settings.target_noise:
            noise = settings.target_noise * torch.randn_like(action)
            action = (action + noise.clamp(-settings.target_noise_clip, settings.target_noise_clip)).clamp(-1, 1)
        if head.spans:
            action = torch.cat([action, head.one_hot(head.best(head.logits(outputs, role["allowed"])))], -1)
        chosen.append(action)
    return ddpg.where_acted(chosen, timestep)


def _relaxed_action(head: Head, outputs: Tensor, allowed: Tensor, temperature: float) -> Tensor:
    """Return an action through which the critic's gradient reaches the actor, even for discrete choices."""
    continuous = head.squash(head.mean(outputs))
    if not head.spans:
        return continuous
    logits = head.logits(outputs, allowed)
    choices = losses.straight_through_gumbel(
        logits=logits, noise=gumbel_like(logits), branches=head.spans, temperature=temperature
    )
    return torch.cat([continuous, choices], -1)


def _saturation(head: Head, outputs: Tensor, settings: DDPGSettings) -> Tensor:
    """Return the penalty on large outputs. Logits are free within a margin, so that a faint preference can grow."""
    raw = head.mean(outputs)
    penalty = (raw * raw).sum(-1) * (settings.action_penalty / max(head.actions.continuous, 1))
    if head.spans:
        excess = (outputs[..., head.first_choice :].abs() - LOGIT_MARGIN).relu()
        penalty = penalty + settings.logit_penalty * excess.square().mean(-1)
    return penalty
