"""Targets and losses as pure functions. A `discount` is 0 at a true end, so none of them needs a done flag."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _same_shape(*tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors}) > 1:  # broadcasting would hide the mistake
        raise ValueError(f"Expected equal shapes, got {[tuple(tensor.shape) for tensor in tensors]}")


def by_slot(by_role: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(by_role)) if len(by_role) > 1 else by_role[0]


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """The mean where `weights` is 1. Leading axes that the weights lack, such as twin critics, are summed."""
    return (values * (weights / weights.sum().clamp_(min=1))).sum()


def standardised(values: Tensor, weights: Tensor) -> Tensor:
    centred = values - weighted_mean(values, weights)
    return centred / (weighted_mean(centred.square(), weights).sqrt() + 1e-8)


def td_target(*, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    _same_shape(reward, discount, next_value)
    return torch.addcmul(reward, discount, next_value)


def td_loss(*, values: Tensor, target: Tensor, weights: Tensor) -> Tensor:
    """`values` holds one estimate of the target for each twin."""
    _same_shape(values[0], target, weights)
    errors = values - target
    return weighted_mean(errors * errors, weights)


def straight_through_gumbel(*, logits: Tensor, noise: Tensor, branches: Sequence[slice], temperature: float) -> Tensor:
    """A one-hot sample for each branch, with the gradient of its softmax relaxation (Jang et al. 2017)."""
    samples = []
    for branch in branches:
        soft = ((logits + noise)[..., branch] / temperature).softmax(-1)
        hard = torch.zeros_like(soft).scatter_(-1, soft.argmax(-1, keepdim=True), 1)
        samples.append(hard + (soft - soft.detach()))
    return torch.cat(samples, -1)


def greedy_values(*, chooser: Tensor, judge: Tensor, allowed: Tensor, branches: Sequence[slice]) -> Tensor:
    """The judge's value of the chooser's best allowed choice in each branch. Two networks make it Double DQN."""
    _same_shape(chooser, judge, allowed)
    scores = chooser.masked_fill(~allowed, -torch.inf)
    return torch.cat([judge[..., b].gather(-1, scores[..., b].argmax(-1, keepdim=True)) for b in branches], -1)


def greedy_value(*, chooser: Tensor, judge: Tensor, allowed: Tensor, branches: Sequence[slice]) -> Tensor:
    return greedy_values(chooser=chooser, judge=judge, allowed=allowed, branches=branches).sum(-1)


def inverse_reward(*, log_probabilities: Tensor, shifted: Tensor, allowed: Tensor, branches: Sequence[slice]) -> Tensor:
    """The rewards under which a softmax expert has these probabilities, averaging zero over each branch's choices."""
    _same_shape(log_probabilities, shifted, allowed)
    eta = (log_probabilities - shifted) * allowed
    means = [eta[..., b].sum(-1, keepdim=True) / allowed[..., b].sum(-1, keepdim=True) for b in branches]
    return torch.cat([eta[..., b] - mean for b, mean in zip(branches, means, strict=True)], -1)


def divergence(*, target: Tensor, model: Tensor) -> Tensor:
    """Kullback-Leibler, from log probabilities along the last axis."""
    _same_shape(target, model)
    return (target.exp() * (target - model)).sum(-1)


def projected(*, atoms: Tensor, probabilities: Tensor, bound: float) -> Tensor:
    """A distribution moved onto evenly spaced bins from -bound to bound. Each atom is split between its neighbours."""
    last = atoms.shape[-1] - 1
    position = ((atoms + bound) * (last / (2 * bound))).clamp_(0, last)
    below = position.long().clamp_(0, last - 1)  # a NaN must reach the loss, where it is reported
    upper = probabilities * (position - below)
    return torch.zeros_like(upper).scatter_add_(-1, below, probabilities - upper).scatter_add_(-1, below + 1, upper)


def temperature_loss(*, log_temperature: Tensor, entropy: Tensor, target: Tensor) -> Tensor:
    """Descending it raises the temperature while the entropy is below its target."""
    _same_shape(log_temperature, entropy, target)
    return (log_temperature * (entropy - target).detach()).sum()


def generalised_advantages(*, errors: Tensor, decay: Tensor, following: Tensor) -> Tensor:
    """Solves A[t] = errors[t] + decay[t] * A[following[t]] along the last axis; `following` is -1 at an end.

    Each pass doubles the reach, so trajectories of any length and interleaving need no loop over time.
    """
    _same_shape(errors, decay)
    advantages = errors
    while (following >= 0).any():
        decay = decay * (following >= 0)
        advantages = advantages + decay * advantages[..., following]
        decay = decay * decay[..., following]
        following = torch.where(following >= 0, following[following], -1)
    return advantages


def clipped_surrogate(*, log_ratio: Tensor, advantages: Tensor, clip: Tensor) -> Tensor:
    """PPO's objective for each sample, to be maximised."""
    _same_shape(log_ratio, advantages)
    ratio = log_ratio.clamp(max=20).exp()
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def action_error(*, continuous: Tensor, log_probabilities: Tensor, wanted: Tensor) -> Tensor:
    """Squared error plus cross-entropy, for each sample. `wanted` is the continuous action, then one-hot choices."""
    values, choices = wanted[..., : continuous.shape[-1]], wanted[..., continuous.shape[-1] :]
    _same_shape(continuous, values)
    _same_shape(log_probabilities, choices)
    return (continuous - values).square().sum(-1) - (log_probabilities * choices).sum(-1)


def discriminator_loss(*, policy: Tensor, expert: Tensor) -> Tensor:
    """The cross-entropy of logits that should be high for the expert's samples, and low for the policy's."""
    return torch.nn.functional.softplus(policy).mean() + torch.nn.functional.softplus(-expert).mean()
