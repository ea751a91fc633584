"""What an algorithm learns from: stored rows, as batches with their rewards and discounts."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from unity_rl import plugins
from unity_rl.algorithms import schedules
from unity_rl.algorithms.novelty import Novelty
from unity_rl.algorithms.rarity import RewardSample
from unity_rl.algorithms.rehearsal import Rehearsal
from unity_rl.algorithms.reward_signals.combined import RewardSignals
from unity_rl.algorithms.steering.rewards import SteeredRewards
from unity_rl.capture.deferring import deferred
from unity_rl.experience.batches import Batcher, Transitions
from unity_rl.experience.buffer import GOES_ON, VALUED, TrajectoryBuffer
from unity_rl.experience.samplers import Replay, Sampler
from unity_rl.experience.team import Team
from unity_rl.hardware import upload
from unity_rl.networks.normaliser import RewardScale
from unity_rl.settings.agent import AgentSettings, ReplayMemorySettings, ReplaySettings
from unity_rl.settings.reward_signals import RewardSettings
from unity_rl.settings.steering import SteeringSettings
from unity_rl.spec import Array

GAP_SAMPLES, MOST_GAP_SAMPLES, SAMPLES_A_GAP = 16_384, 262_144, 24
GAP_SMOOTHING = 0.25  # the weight of each new measurement
LONGEST_RETURN, RETURN_SAMPLES = 200, 10_000  # in rows


class BatchSource:
    """Draws a team's batches, and holds what the run has measured. The team's trainer keeps it up to date."""

    signals: RewardSignals

    def __init__(
        self, team: Team, settings: AgentSettings, buffer: TrajectoryBuffer, seed: int, device: str, threads: int
    ) -> None:
        self.team = team
        self.settings = settings
        self.buffer = buffer
        self.rng = np.random.default_rng(seed)
        self.device = torch.device(device)
        self.threads = threads
        self.reward_scale = RewardScale()
        self.extrinsic_strength = settings.group(RewardSettings).extrinsic_strength
        self.steering = SteeredRewards(team, settings.group(SteeringSettings), buffer)
        self.steps = 0  # the team's decisions so far
        self.longest_episode = 0  # in rows
        self.ends = 0  # of episodes
        self.true_ends = 0  # those before a time limit
        self.updates = 0  # the algorithm's, as of the latest round
        self.share_done = 0.0  # the most of the run's length that has been done, or 0 if it has none
        self.progress = 0.0  # of the schedules: see `schedules.progress`
        self.peak_progress = 0.0  # the most that it has been: lengthening a run must not undo exploration's decay
        self.reward_gap = 0.0  # the decisions between rewards that stand out, or 0 until that is measured
        self.rewards_met = 0.0  # how many of them storage holds, with penalties counting for little
        self.apartness = 1.0  # how far a team's members earn apart: 0 if every reward pays all alike
        self.novelty = Novelty()
        self.rehearsal = Rehearsal(buffer, self.rng)
        self.batcher = Batcher(team, buffer, self.device, self._rewards_with_novelty)
        sampler = settings.group(ReplaySettings).sampler
        self.sampler = plugins.build(sampler, Sampler) if sampler else Sampler()
        self._replay = Replay(buffer, self.rng)
        self.unreported: Array | None = None  # the rows of the latest batch
        self._rollout: tuple[Array, Array] | None = None

    def advance(self, share_done: float, updates: int) -> None:
        """Take in how far the run has come."""
        self.share_done = max(self.share_done, share_done)
        self.updates = updates
        self.progress = schedules.progress(self.settings, updates, share_done)
        self.peak_progress = max(self.peak_progress, self.progress)

    def follow(self, team: Team) -> None:
        """Go on with this team, after the buffer was resized for it."""
        self.team = self.signals.team = self.steering.team = team
        self.batcher = Batcher(team, self.buffer, self.device, self._rewards_with_novelty)

    def arrays(self) -> dict[str, Array]:
        """Return what a checkpoint must hold of it beside its counters, so that a resumed run goes on as it would."""
        return self.novelty.arrays() | self.rehearsal.arrays()

    def load(self, arrays: Mapping[str, Array]) -> None:
        """Take over its part of a checkpoint's arrays."""
        self.novelty.load(arrays, len(self.team.roles))
        self.rehearsal.load(arrays)

    @property
    def n_step(self) -> int:
        """How many rewards a target sums before it bootstraps."""
        return schedules.n_step(self.settings.group(ReplaySettings), self, self.buffer.trajectory_length)

    @property
    def gamma(self) -> float:
        return schedules.discount(self.settings, self)

    @property
    def novelty_weight(self) -> float:
        return schedules.novelty_weight(self.settings.group(ReplaySettings), self)

    def valued(self, rows: Array) -> Array:
        """Return which slots of these rows count. An empty one would pass for a reward of 0."""
        return self.buffer.columns["flags"][rows, :, VALUED]

    def measure_reward_gap(self) -> RewardSample:
        """Measure how far apart and how many the rewards are that stand out, and return the sample that shows it."""
        samples = np.clip(SAMPLES_A_GAP * self.reward_gap, GAP_SAMPLES, MOST_GAP_SAMPLES)  # or a rare reward is missed
        rows = self.buffer.draw(min(int(samples), 4 * self.buffer.transitions), self.rng)
        following = self.buffer.next[rows]
        has_ended = ~self.buffer.columns["flags"][following, :, GOES_ON]
        sample = RewardSample.of(rows, self.valued(rows), self._scenes_rewards(rows, following), has_ended)

        gap = sample.gap or float(len(rows))
        self.reward_gap = (self.reward_gap or gap) ** (1 - GAP_SMOOTHING) * gap**GAP_SMOOTHING
        rewards_met = self.buffer.transitions * sample.earners_apart / gap * sample.share_of_gains
        self.rewards_met += GAP_SMOOTHING * (rewards_met - self.rewards_met)
        if sample.gap and self.team.size > 1:
            self.apartness = (sample.earners_apart - 1) / (self.team.size - 1)
        return sample

    def recount_novelty(self) -> None:
        """Count anew how often each situation is in replay, as long as the bonus for rare ones lasts."""
        if self.novelty_weight:
            rows = self.buffer.draw(min(GAP_SAMPLES, 4 * self.buffer.transitions), self.rng)
            self.novelty.recount(self.buffer, list(self.team.slots.values()), self.buffer.next[rows])

    def _scenes_rewards(self, rows: Array, following: Array) -> Array:
        """Return the scene's own rewards as they are weighted, with any glitch cut down."""
        rewards: Array = self.extrinsic_strength * self.steering.weighted(rows, following)
        limit = self.reward_scale.limit
        return rewards.clip(-limit, limit) if limit < math.inf else rewards

    def rewards(self, rows: Array, following: Array) -> Array:
        """Return each slot's reward between these rows and those that follow: the scene's, and the signals'."""
        rewards = self._scenes_rewards(rows, following)
        if self.signals.active:
            bonus = self.signals.bonus(rows.ravel(), following.ravel(), self.gamma, self.peak_progress)
            rewards += bonus.reshape(rewards.shape)
            if self.settings.normalize_rewards:
                self.reward_scale.update(rewards[self.valued(rows) & (rows != following)[..., None]])
        return self.steering.with_prices(rewards, following)

    def _rewards_with_novelty(self, rows: Array, following: Array) -> Array:
        """Add the bonus for novelty. It is in the critic's units, so it must not count towards those."""
        rewards = self.rewards(rows, following)
        if weight := self.novelty_weight:
            novelty = self.novelty.of_rows(self.buffer, list(self.team.slots.values()), following)
            rewards += self.reward_scale.unit * weight * novelty
        return rewards

    def sample(self, count: int, n_step: int, mix: bool = False) -> Transitions:
        """Draw from replay, in units of `reward_scale`. With `mix`, a slot learns from any slot of its role."""
        self._replay.progress = self.progress
        rows, weights = self.sampler.draw(self._replay, count)
        batch = self.batcher.transitions(self.rehearsal.mixed_into(rows), n_step, self.gamma, self.rng, mix)
        batch.reward.div_(self.reward_scale.unit)
        if weights is not None:
            batch.now.valued.mul_(upload(weights.astype(np.float32), self.device))
        self.unreported = rows
        return self._with_teammates_hidden(batch)

    def _with_teammates_hidden(self, batch: Transitions) -> Transitions:
        """Return the batch with some critics blind to their teammates, while rewards are few and rare."""
        share = schedules.hidden_teammates(self.settings, self)
        if not share or self.team.size == 1:
            return batch
        sees = upload((self.rng.random(batch.now.present.shape) >= share).astype(np.float32), self.device)
        now, then = (replace(timestep, sees_teammates=sees) for timestep in (batch.now, batch.then))
        return replace(batch, now=now, then=then)

    @deferred
    def report_errors(self, errors: Tensor) -> None:
        """Tell the sampler the error of each row of the latest batch."""
        if self.unreported is not None:
            self.sampler.update(self.unreported, errors.cpu().numpy().copy())  # a replay reuses the tensor
        self.unreported = None

    def sample_sequences(self, count: int, n_step: int, memory: ReplayMemorySettings) -> Transitions:
        """Draw that many sequences from replay, in units of `reward_scale`."""
        rows = self.rehearsal.mixed_into(self.buffer.draw(count, self.rng))
        batch = self.batcher.sequences(rows, memory.sequence_length, memory.burn_in, n_step, self.gamma, self.rng)
        batch.reward.div_(self.reward_scale.unit)
        return self._with_teammates_hidden(batch)

    def measure_returns(self) -> None:
        """Have the reward scale cover the values that a distribution must hold, judged by some stored trajectories."""
        gamma, horizon = self.gamma, min(round(1 / max(1 - self.gamma, 1e-3)), LONGEST_RETURN)
        rows = self.buffer.draw(RETURN_SAMPLES // horizon, self.rng)
        _, returns, discounts = self.buffer.follow(rows, horizon, gamma, self.rewards)
        returns, discounts = np.abs(returns[self.valued(rows)]), discounts[self.valued(rows)]
        continued = returns / np.maximum(1 - discounts, 1e-3)  # as if a trajectory that goes on paid the same for ever
        largest_reward = 3 * self.reward_scale.reward_unit  # a rare one may be in none of these
        self.reward_scale.cover(max(float(returns.max()), float(np.quantile(continued, 0.9)), largest_reward))

    def take_rollout(self) -> tuple[Array, Array]:
        """Return all rows that are new, and the rows that follow them."""
        self.measure_reward_gap()
        self._rollout = self.buffer.take_transitions()
        return self._rollout

    def draw(self, count: int) -> tuple[Array, Array]:
        """Return random rows of replay or of the latest rollout, and the rows that follow them."""
        if self._rollout is None:
            rows = self.buffer.draw(count, self.rng)
            return rows, self.buffer.next[rows]
        some = self.rng.integers(len(self._rollout[0]), size=count)
        return self._rollout[0][some], self._rollout[1][some]
