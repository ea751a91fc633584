"""PPO (Schulman et al. 2017). MAPPO (Yu et al. 2022) is the same for a team, with a central critic.

MA-POCA (Cohen et al. 2021) measures a member's advantage from a counterfactual baseline: the return to expect given
what its teammates did, whatever it did itself.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.algorithms import losses
from unity_rl.algorithms.base import Algorithm
from unity_rl.algorithms.learner import Stage
from unity_rl.algorithms.objective import Metrics, Objective, once_per_update
from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.algorithms.ppo.explorer import SamplingExplorer
from unity_rl.algorithms.ppo.objectives import BaselineRegression, ClippedSurrogate, Minibatch, ValueRegression
from unity_rl.algorithms.ppo.settings import POCASettings, PPOSettings
from unity_rl.experience.batches import Timestep
from unity_rl.experience.buffer import GOES_ON, ROLLOUTS_HELD, cut_every
from unity_rl.experience.team import Role
from unity_rl.hardware import upload
from unity_rl.networks.critic import Critic
from unity_rl.networks.heads import GaussianHead
from unity_rl.networks.mlp import MLP
from unity_rl.networks.normaliser import ValueScale
from unity_rl.spec import Array

OVERLAP_SHARE = 0.5  # of the next rollout, by which a round of updates that overlaps with play is done


class _Rollout(NamedTuple):
    rows: Array
    following: Array  # the row after each
    links: Array  # the position of each row's successor, or -1
    rewards: Tensor
    discounts: Tensor
    advantages: Tensor
    returns: Tensor  # in the critic's own scale


@dataclass
class _Round:
    """The updates that one rollout gets."""

    rollout: _Rollout
    minibatches: list[Array]  # of all epochs, as positions in the rollout
    metrics: list[Metrics] = field(default_factory=list)  # of those that are done


class PPO(Algorithm[PPOSettings]):
    """Stochastic actors and a critic of states, which make several passes over each rollout."""

    loss_terms = (*Algorithm.loss_terms, "surrogate")
    has_critic = True
    _round: _Round | None = None  # until it is done

    def build(self) -> None:
        settings = self.settings
        self._heads = [GaussianHead(role.spec.actions, settings.initial_deviation) for role in self.team.roles]
        self.make_actors(settings.actor_layers, self._heads)
        self.critic_input = self.make_critic_input([0] * len(self.actors))
        sizes = [self.critic_input.size, *settings.critic_layers]
        if settings.shared_body:  # one layer on the actor's last hidden one
            sizes = [settings.actor_layers[-1] if settings.actor_layers else self.actors[0].feature_size]
        self.critic = Critic([*sizes, 1], settings, self.critic_copies)
        self._has_baseline = isinstance(settings, POCASettings)
        if self._has_baseline:
            self.baseline_input = self.make_critic_input([head.size for head in self._heads])
            self.baseline = Critic([self.baseline_input.size, *settings.critic_layers, 1], settings, self.critic_copies)
        self.value_scale = ValueScale()
        self.explorer = SamplingExplorer(self.actors, self.experience, self.capturing)

    def stages(self) -> list[Stage]:
        """Return one stage for all losses, since all of them train the encoders."""
        settings = self.settings
        objectives: list[Objective] = [ClippedSurrogate(), ValueRegression()]
        critics: list[nn.Module] = [self.critic, self.critic_input]
        if self._has_baseline:
            objectives.append(BaselineRegression())
            critics += [self.baseline, self.baseline_input]
        policies = [part for actor in self.actors for part in (actor.body, actor.head)]
        optimisers = {
            "actor": Optimiser(policies, settings.actor_lr, settings),
            "critic": Optimiser([*critics, *self.feature_extractors], settings.critic_lr, settings),
        }
        return [Stage(objectives, optimisers, ("critic", "actor"))]

    @classmethod
    def notes(cls, settings: PPOSettings, role: Role) -> dict[str, tuple[int, ...]]:
        return {"unclipped": (role.spec.actions.continuous,), "log_probability": ()}

    @property
    def batch_rows(self) -> int:
        least = self.settings.memory.sequence_length if self.settings.memory else 1
        return max((self.settings.batch_size or 0) // self.team.size, least)

    def learn(self) -> list[Metrics]:
        """Go on with the round of updates, or begin one. Its figures are returned together, once it is done."""
        rollout_rows = max((self.settings.rollout_size or 0) // self.team.size, 1)
        collected = self.experience.buffer.transitions / rollout_rows
        metrics = self._continue_round(min(collected / OVERLAP_SHARE, 1) if self.overlaps_with_play else 1)
        if collected >= 1:
            self._begin_round(minibatch_rows=rollout_rows // max(rollout_rows // self.batch_rows, 1))
            if not self.overlaps_with_play or self._could_lose_rows(rollout_rows):
                metrics += self._continue_round(1)
        return metrics

    @property
    def is_amid_updates(self) -> bool:
        return self._round is not None

    def _begin_round(self, minibatch_rows: int) -> None:
        rollout = self._take_rollout()
        self.set_schedules()
        epochs = max(round(self.settings.epochs * self.settings.updates_factor), 1)
        minibatches = [chosen for _ in range(epochs) for chosen in self.minibatches(rollout.links, minibatch_rows)]
        self._round = _Round(rollout, minibatches)

    def _could_lose_rows(self, rollout_rows: int) -> bool:
        """Return whether play could overwrite a row of the round before it is done, as it may a slow agent's."""
        assert self._round
        buffer = self.experience.buffer
        instances = buffer.buffer_size / ROLLOUTS_HELD - rollout_rows
        most_new_rows = 2 * (OVERLAP_SHARE * rollout_rows + instances)  # if every decision ends an episode
        rows_until_overwritten = (self._round.rollout.rows - buffer.written[0]) % buffer.buffer_size
        return bool(rows_until_overwritten.min() < most_new_rows)

    def _continue_round(self, share: float) -> list[Metrics]:
        """Update until that share of the round is done. Return its figures if that ends it."""
        if not self._round:
            return []
        rollout, minibatches, metrics = self._round.rollout, self._round.minibatches, self._round.metrics
        for chosen in minibatches[len(metrics) : math.ceil(share * len(minibatches))]:
            batch = self._minibatch(rollout, chosen)
            metrics.append(self.learner.update(batch))
        if len(metrics) < len(minibatches):
            return []
        metrics[-1] |= self._diagnostics(batch)
        self._round = None
        return metrics

    def minibatches(self, links: Array, size: int) -> Iterable[Array]:
        """Return one epoch's positions in the rollout. So that all have one size, a few are left out or used twice."""
        return np.resize(self.rng.permutation(len(links)), (round(len(links) / size), size))

    @once_per_update
    def unshifted_features(self, timestep: Timestep) -> list[Tensor]:
        """Return the features of the very images that were seen, on which the ratio compares both policies."""
        return self.encode(timestep, augment=False)

    def features_of(self, timestep: Timestep) -> list[Tensor]:
        return super().features_of(timestep) if self.settings.random_shift else self.unshifted_features(timestep)

    def score_stored_actions(self, timestep: Timestep) -> tuple[Tensor, Tensor]:
        """Return the log of each action's probability now over that when it was taken, and the policy's entropy."""
        log_ratios, entropies = [], []
        roles = zip(self.actors, self._heads, self.unshifted_features(timestep), timestep.roles, strict=True)
        for actor, head, features, role in roles:
            outputs = actor.body.forward(features)
            log_probability, entropy = head.score(outputs, role["allowed"], role["unclipped"], role["discrete"])
            log_ratios.append(log_probability - role["log_probability"])
            entropies.append(entropy)
        return losses.by_slot(log_ratios), losses.by_slot(entropies)

    def value(self, features: Sequence[Tensor], timestep: Timestep) -> Tensor:
        """Return each member's value of the state, in the critic's own scale."""
        if self.settings.shared_body and isinstance(body := self.actors[0].body, MLP):
            return self.critic.first(body.hidden(features[0])[None]).squeeze(-1)
        return self.critic.first(self.critic_input.forward(features, None, timestep)).squeeze(-1)

    def counterfactual_baseline(self, features: Sequence[Tensor], timestep: Timestep) -> Tensor:
        """Return each member's value given its teammates' actions, with its own unknown."""
        actions = self.stored_actions(timestep)
        inputs = self.baseline_input.forward(features, actions, timestep)
        unknown = list(map(torch.zeros_like, actions))
        return self.baseline.first(self.baseline_input.with_own_actions(inputs, features, unknown, timestep)).squeeze(
            -1
        )

    @torch.no_grad()
    def _take_rollout(self) -> _Rollout:
        """Work out advantages along each trajectory's own links, so that paces and interleaving do not matter."""
        settings, experience, batcher = self.settings, self.experience, self.experience.batcher
        rows, following = experience.take_rollout()
        valued_rows = np.union1d(rows, following)
        positions = upload(np.searchsorted(valued_rows, np.concatenate([rows, following])), self.device)
        value, next_value = self._estimates(self.value, valued_rows).index_select(1, positions).chunk(2, 1)
        reward = batcher.tensor(experience.rewards(rows, following))
        discount = experience.gamma * batcher.tensor(experience.buffer.columns["flags"][following, :, GOES_ON])
        position = np.searchsorted(rows, following).clip(max=len(rows) - 1)
        links = np.where(rows[position] == following, position, -1)
        advantages = losses.generalised_advantages(
            errors=losses.td_target(reward=reward, discount=discount, next_value=next_value) - value,
            decay=settings.gae_lambda * discount,
            following=torch.from_numpy(cut_every(settings.horizon, links)).to(self.device),
        )
        returns = value + advantages
        if self._has_baseline:
            advantages = returns - self._estimates(self.counterfactual_baseline, rows)
        if settings.normalize_rewards:
            self.value_scale.update(returns[batcher.tensor(experience.valued(rows))])
        return _Rollout(rows, following, links, reward, discount, advantages, self.value_scale.standardise(returns))

    def _estimates(self, critic: Callable[[Sequence[Tensor], Timestep], Tensor], rows: Array) -> Tensor:
        """Return a critic's estimates for these rows in units of reward, a few at a time to bound the memory."""
        has_only_vectors = all(sensor.kind == "vector" for role in self.team.roles for sensor in role.spec.sensors)
        at_once = max(self.batch_rows, (1024 if has_only_vectors else 64) // self.team.size)
        timesteps = map(self.experience.batcher.timestep, np.array_split(rows, len(rows) // at_once + 1))
        estimates = [critic(self.encode(timestep, augment=False), timestep) for timestep in timesteps]
        return self.value_scale.restore(torch.cat(estimates, 1))

    def _minibatch(self, rollout: _Rollout, chosen: Array) -> Minibatch:
        at, gather = upload(chosen, self.device), self.experience.batcher.timestep
        batch = Minibatch(gather(rollout.rows[chosen]), rollout.advantages[:, at], rollout.returns[:, at])
        if not self.has_added_objectives:
            return batch
        if self.pays_for_jitter:
            successors = np.full_like(self.experience.buffer.next, -1)  # the buffer has forgotten the rollout's links
            successors[rollout.rows] = rollout.following
            batch = replace(batch, streaks=self.experience.batcher.streaks(rollout.rows[chosen], successors, self.rng))
        then = gather(rollout.following[chosen])
        return replace(batch, then=then, reward=rollout.rewards[:, at], discount=rollout.discounts[:, at])

    @torch.no_grad()
    def _diagnostics(self, batch: Minibatch) -> Metrics:
        """Return how far a round has moved the policy, and how well the critic fits. KL follows Schulman (2020)."""
        now = batch.now
        log_ratio, _ = self.score_stored_actions(now)
        errors = batch.returns - self.value(self.unshifted_features(now), now)
        self.shared_results.clear()

        def variance(values: Tensor) -> Tensor:
            return losses.weighted_mean((values - losses.weighted_mean(values, now.valued)).square(), now.valued)

        ratio = log_ratio.clamp(max=20).exp()
        is_clipped = (ratio - 1).abs() > self.learner.scalars["clip"]
        return {
            "Policy/Approximate KL": losses.weighted_mean(ratio - 1 - log_ratio, now.acted),
            "Policy/Clip Fraction": losses.weighted_mean(is_clipped.float(), now.acted),
            "Policy/Explained Variance": 1 - variance(errors) / variance(batch.returns).clamp(min=1e-8),
        }
