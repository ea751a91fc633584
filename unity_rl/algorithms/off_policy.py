"""What the algorithms that learn from replay share: the warm-up, the pace of updates, and drawing batches."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from unity_rl.algorithms import schedules
from unity_rl.algorithms.base import Algorithm
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.exploration import DecisionRequest
from unity_rl.algorithms.explorers import PluginExplorer
from unity_rl.algorithms.objective import Metrics
from unity_rl.algorithms.values import Prediction, TDTarget, ValueHead
from unity_rl.errors import BadInputError
from unity_rl.experience.batches import Timestep, Transitions
from unity_rl.experience.team import Role, Team
from unity_rl.settings.agent import (
    RecurrentReplaySettings,
    RecurrentSettings,
    ReplaySettings,
)
from unity_rl.steps import Actions

ReplaySettingsT = TypeVar("ReplaySettingsT", bound=ReplaySettings)
MIN_SEQUENCES = 16  # of all slots in a batch, whose steps would otherwise be too alike
MEASURING_INTERVAL = 100  # updates between looks at the rewards in replay


class OffPolicyAlgorithm(Algorithm[ReplaySettingsT]):
    """Plays at random for a warm-up, and then updates from replay in step with the decisions.

    A built-in one has `stages` and an explorer. A plug-in may write `update` and `choose` in their place.
    """

    trained_decisions = 0.0  # decisions that have had their updates, so that the ratio may change when a run resumes
    counters = (*Algorithm.counters, "trained_decisions")

    def __init__(self, team: Team, settings: ReplaySettingsT, experience: BatchSource) -> None:
        super().__init__(team, settings, experience)
        self._require_written("explorer" in vars(self), "choose")
        self._require_written(bool(self.learner.stages), "update")
        if "explorer" not in vars(self):
            self.explorer = PluginExplorer(self.actors, experience, self.choose)
        if not self.learner.stages:
            self.learner.run_stages = self._run_written_update

    def choose(self, role: int, request: DecisionRequest, outputs: Tensor, allowed: Tensor) -> Actions:
        """Return exploring actions from the actor's raw outputs, after the warm-up."""
        raise NotImplementedError

    def update(self, batch: Transitions) -> Metrics:
        """Step the optimisers on one batch, and return losses by tag."""
        raise NotImplementedError

    def _require_written(self, is_replaced: bool, method: str) -> None:
        if not is_replaced and getattr(type(self), method) is getattr(OffPolicyAlgorithm, method):
            raise BadInputError(f"The algorithm {type(self).__name__} needs a method `{method}`. See docs/plugins.md.")

    def _run_written_update(self, batch: Transitions, due: Sequence[bool]) -> Metrics:
        try:
            return self.update(batch)
        finally:
            self.shared_results.clear()

    @classmethod
    def notes(cls, settings: ReplaySettingsT, role: Role) -> dict[str, tuple[int, ...]]:
        memory = settings.group(RecurrentSettings).memory
        return {"memory": (memory.size,)} if memory else {}

    @property
    def batch_rows(self) -> int:
        return self.settings.batch_size or 1

    def learn(self) -> list[Metrics]:
        settings = self.settings
        decisions_a_round = schedules.decisions_a_round(settings, self.experience.steps)
        untrained = max(self.experience.steps - (settings.warmup_steps or 0), 0) - self.trained_decisions
        rounds = int(untrained / decisions_a_round)
        if rounds < 1 or not self.experience.buffer.transitions:
            return []
        self.set_schedules()
        metrics = []
        for _ in range(rounds * settings.updates_per_round):
            metrics.append(self.learner.update(self.sample()))
            if settings.sampler and self.experience.unreported is not None:
                raise BadInputError("agent.sampler needs an algorithm whose update calls report_errors. Remove it.")
        self.trained_decisions += rounds * decisions_a_round
        return metrics

    def sample(self) -> Transitions:
        """Draw the next update's batch from replay."""
        settings, experience = self.settings, self.experience
        if self.updates % MEASURING_INTERVAL == 0:
            rewards = experience.measure_reward_gap()
            gains = rewards.surprises.clip(min=0)
            experience.rehearsal.refill(rewards.rows, gains, settings.rehearsal, rewards.earners_apart)
            experience.recount_novelty()
            if settings.bins:
                experience.measure_returns()
        n_step = experience.n_step
        if memory := settings.group(RecurrentReplaySettings).memory:
            sequences = max(self.batch_rows // memory.sequence_length, math.ceil(MIN_SEQUENCES / self.team.size))
            return experience.sample_sequences(sequences, n_step, memory)
        mixes_slots = settings.replay == "shared" and self.sharing.critic_input == "local"
        batch = experience.sample(self.batch_rows, n_step, mixes_slots)
        if not self.pays_for_jitter:
            return batch
        first = experience.buffer.draw(self.batch_rows, self.rng)
        return replace(batch, streaks=experience.batcher.streaks(first, experience.buffer.next, self.rng))

    def critic_loss(self, head: ValueHead, predicted: Prediction, target: TDTarget, timestep: Timestep) -> Tensor:
        """Return the critic's loss, and tell replay's sampler its errors."""
        if self.settings.sampler:
            self.report_errors(head.estimate(*predicted).mean - target.mean, timestep)
        return self.losses.critic(self, timestep, head.loss(*predicted, target, timestep.valued, self.losses))

    def report_errors(self, errors: Tensor, timestep: Timestep) -> None:
        """Tell replay's sampler the latest batch's errors, whose last axis is the batch."""
        counted = (timestep.valued > 0).expand(torch.broadcast_shapes(errors.shape, timestep.valued.shape))
        totals = (errors.detach().abs() * counted).flatten(0, -2).sum(0)
        self.experience.report_errors(totals / counted.flatten(0, -2).sum(0).clamp(min=1))

    def forgo_updates(self) -> None:
        """Count all decisions so far as having had their updates."""
        after_warmup = self.experience.steps - (self.settings.warmup_steps or 0)
        self.trained_decisions = max(self.trained_decisions, after_warmup)

    def wait_for_replay(self) -> None:
        """After resuming without replay, put off updates for a warm-up's time, or a few rows are learnt by heart."""
        if self.experience.steps > (self.settings.warmup_steps or 0):
            self.trained_decisions = self.experience.steps
