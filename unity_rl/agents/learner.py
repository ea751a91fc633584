"""What every algorithm shares: a team's actors, its streams, and when to update."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.agents.aids.kit import Aids, Draw
from unity_rl.agents.optimiser import Target
from unity_rl.config.algorithms import AgentSettings, ReplaySettings, SharingSettings
from unity_rl.errors import BadInputError
from unity_rl.experience.batches import Batcher, Moment, Transitions
from unity_rl.experience.streams import Column, Streams, row_bytes, team_columns
from unity_rl.experience.team import Role, Team
from unity_rl.networks.actor import Actor
from unity_rl.networks.critic import TeamView
from unity_rl.networks.heads import Head
from unity_rl.networks.normaliser import RewardScale
from unity_rl.spec import Actions, Array

SettingsT = TypeVar("SettingsT", bound=AgentSettings)
ReplaySettingsT = TypeVar("ReplaySettingsT", bound=ReplaySettings)
Metrics = dict[str, Tensor | float]  # by TensorBoard tag; tensors are read only when they are reported
LONGEST_REWARD_GAP = 5


@dataclass(frozen=True)
class Context:
    """What a learner knows of its run."""

    steps: int
    lanes: int  # teams in play at the start
    free_memory: float
    seed: int = 0
    device: str = "cpu"
    demonstrated: int = 0  # rows of demonstrations to make room for


class Turn(NamedTuple):
    """The deciding agents of one role."""

    inputs: Mapping[str, Array]
    slots: Array  # within the role
    seats: Array  # unique among the playing agents
    starting: Array  # true at an episode's first decision


class Learner(nn.Module, ABC, Generic[SettingsT]):
    """Its `state_dict` is everything that it has learnt; `streams` is what it has seen."""

    actor_kind: type[Actor] = Actor
    counted: tuple[str, ...] = (
        "steps",
        "updates",
        "progress",
        "longest_episode",
        "reward_gap",
    )  # saved with the networks

    def __init__(self, team: Team, settings: SettingsT, context: Context) -> None:
        super().__init__()
        self.team, self.settings, self.context = team, settings, context
        self.sharing = settings if isinstance(settings, SharingSettings) else SharingSettings()
        self.rng = np.random.default_rng(context.seed)
        self.device = torch.device(context.device)
        self.steps = self.updates = self.longest_episode = 0
        self.reward_gap = 1
        self.progress = 0.0  # the share of the run that is done
        self.reward_scale = RewardScale()
        self.actors: list[Actor] = []
        with self.device:  # networks keep their own references to their weights, so these are made in place
            self.build()
        self._columns = team_columns(team, {role.name: self.notes(role) for role in team.roles})
        self.streams = Streams(self._columns, *self.storage(self._columns))
        self.batcher = Batcher(team, self.streams, self.device, self.rewards)
        with self.device:
            self.aids = Aids(team, settings, self.actors, self.streams, self.rng)

    @abstractmethod
    def build(self) -> None:
        """Make the networks and their optimisers."""

    @abstractmethod
    def storage(self, columns: Mapping[str, Column]) -> tuple[int, int]:
        """The rows to make room for, and the buffers to divide them among."""

    @abstractmethod
    def explore(self, role: int, turn: Turn) -> Actions: ...

    @abstractmethod
    def learn(self) -> list[Metrics]:
        """Run the updates that the decisions so far call for."""

    def notes(self, role: Role) -> dict[str, tuple[int, ...]]:
        """The shapes of what `explore` wants stored beside each action."""
        return {}

    def refit(self, settings: SettingsT, lanes: int) -> Callable[[Array], Array]:
        """Take the settings and the storage for that many lanes. Returns what gives each stored row's new serial."""
        self.settings, self.context = settings, replace(self.context, lanes=lanes)
        capacity, buffers = self.storage(self._columns)
        if (capacity // buffers, buffers) == (self.streams.buffer_size, len(self.streams.written)):
            return lambda serials: serials
        renumbered = self.streams.resize(capacity, buffers)
        self.batcher = Batcher(self.team, self.streams, self.device, self.rewards)
        return renumbered

    def make_actors(self, layers: Sequence[int], heads: Sequence[Head]) -> None:
        for role, head in zip(self.team.roles, heads, strict=True):
            copies = role.size if self.sharing.actors == "per_agent" else 1
            self.actors.append(self.actor_kind(role.spec, self.settings, layers, head, copies).to(self.device))
        self.policies = nn.ModuleList(self.actors)

    def make_view(self, widths: Sequence[int]) -> TeamView:
        sizes = [role.size for role in self.team.roles]
        return TeamView(sizes, widths, self.sharing.critic_input == "central", not self.team.independent).to(
            self.device
        )

    @property
    def critic_copies(self) -> int:
        return self.team.size if self.sharing.critics == "per_agent" else 1

    @property
    def gamma(self) -> float:
        """Values are far less noisy over a short horizon, so it starts short (as in Schwarzer et al. 2023).

        It grows geometrically over the first half of the run. Sparse rewards stretch it, since it must reach as many of
        them, but never beyond what the episodes call for.
        """
        final, start = self.settings.gamma, self.settings.gamma_start
        if start is None or start == final:
            return final
        grown = min(2 * self.progress, 1)
        scheduled = 1 - max(1 - start, 1e-4) ** (1 - grown) * max(1 - final, 1e-4) ** grown
        stretched, called_for = 1 - (1 - scheduled) / self.reward_gap, 1 - 2 / max(self.longest_episode, 1)
        return float(min(stretched, max(start, called_for), max(start, final)))

    def measure_reward_gap(self) -> None:
        """The steps between unusual rewards: 1 where they vary all the time, more where they are sparse or constant."""
        rewards = self.streams.columns["reward"][self.streams.next[self.streams.draw(512, self.rng)]]
        rewards = rewards * self.aids.settings.extrinsic_strength
        self.reward_gap = round(1 / max(float(np.mean(rewards != np.median(rewards))), 1 / LONGEST_REWARD_GAP))

    def rewards(self, rows: Array, following: Array) -> Array:
        """What each slot learns from between these rows and those that follow: the scene's reward and the signals'."""
        rewards: Array = self.aids.settings.extrinsic_strength * self.streams.columns["reward"][following]
        if self.aids.signals:
            bonus = self.aids.bonus(rows.ravel(), following.ravel(), self.gamma, self.progress)
            rewards += bonus.reshape(rewards.shape)
            if self.settings.normalize_rewards:
                self.reward_scale.update(rewards[rows != following].ravel())
        return rewards

    def train_aids(self, updates: int, draw: Draw) -> list[Metrics]:
        """Call it after a round of that many updates."""
        return [{**self.aids.learn(updates, draw, self.steps, self.progress)}] if updates and self.aids.at_work else []

    def encode(self, moment: Moment) -> list[Tensor]:
        return [actor.encoder.forward(role, True) for actor, role in zip(self.actors, moment.roles, strict=True)]

    def by_role(self, by_slot: Tensor) -> list[Tensor]:
        return [by_slot[span] for span in self.team.slots.values()]

    def witness_decisions(self, role: int, vectors: Array) -> None:
        self.steps += len(vectors)
        if self.settings.normalize and vectors.size:
            self.actors[role].encoder.normaliser.update(vectors)

    def witness_rewards(self, rewards: Array) -> None:
        if self.settings.normalize_rewards:
            self.reward_scale.update(self.aids.settings.extrinsic_strength * rewards)

    def follow_targets(self, tau: float) -> None:
        for module in self.modules():
            if isinstance(module, Target):
                module.follow(tau)

    def counters(self) -> dict[str, Any]:
        """The state that is no tensor."""
        return {name: getattr(self, name) for name in self.counted} | {"rng": self.rng.bit_generator.state}

    def load_counters(self, counters: Mapping[str, Any]) -> None:
        self.rng.bit_generator.state = counters["rng"]
        for name in self.counted:
            setattr(self, name, counters[name])

    def check_fits_memory(self, rows: int, columns: Mapping[str, Column], key: str, value: int) -> None:
        needed, free = rows * row_bytes(columns), self.context.free_memory
        if needed > free:
            raise BadInputError(
                f"agent.{key}={value:,} needs {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of "
                f"memory is free. Lower it to {int(0.8 * value * free / needed):,} or less."
            )


class ReplayLearner(Learner[ReplaySettingsT]):
    """Off-policy learning: a random warm-up, then updates in a fixed ratio to decisions."""

    answered = 0.0  # decisions that have had their updates, so that the ratio may change when a run resumes
    counted = (*Learner.counted, "answered")

    @abstractmethod
    def choose(self, role: int, turn: Turn) -> Actions:
        """Exploring actions, after the warm-up."""

    @abstractmethod
    def update(self, batch: Transitions) -> Metrics: ...

    def storage(self, columns: Mapping[str, Column]) -> tuple[int, int]:
        settings, context, size = self.settings, self.context, self.team.size
        # A team's rows keep each slot in a column of its own already, so only lone agents need separate rings.
        buffers = context.lanes if settings.replay == "per_agent" and self.team.independent else 1
        if settings.replay_size is None:
            affordable = int(min(context.free_memory / 2 / row_bytes(columns), 1e9)) * size
            wanted = max(min(context.steps * 5 // 4, 10**6), 100 * context.lanes * size)
            self.settings = settings = settings.model_copy(update={"replay_size": min(wanted, affordable)})
        assert settings.replay_size
        if settings.replay_size < (least := 4 * context.lanes * size):
            raise BadInputError(f"agent.replay_size is too small for this many agents. Raise it to {least} or more.")
        self.check_fits_memory(settings.replay_size // size, columns, "replay_size", settings.replay_size)
        return settings.replay_size // size, buffers

    @torch.inference_mode()
    def explore(self, role: int, turn: Turn) -> Actions:
        if self.steps < (self.settings.warmup_steps or 0) and not self.settings.init_actors:
            return Actions.random(self.team.roles[role].spec.actions, turn.inputs["allowed"], self.rng)
        return self.choose(role, turn)

    def sample(self) -> Transitions:
        settings = self.settings
        mix = settings.replay == "shared" and self.sharing.critic_input == "local"
        if self.updates % 100 == 1:
            self.measure_reward_gap()
        batch = self.batcher.sample(settings.batch_size, settings.n_step or self.reward_gap, self.gamma, self.rng, mix)
        batch.reward.div_(self.reward_scale.unit)
        return batch

    def learn(self) -> list[Metrics]:
        settings, metrics = self.settings, []
        learning_steps = max(self.steps - (settings.warmup_steps or 0), 0)
        due = int((learning_steps - self.answered) / (settings.update_every or 1))
        for _ in range(due * settings.updates_per_round if self.streams.transitions else 0):
            self.updates += 1
            metrics.append(self.update(self.sample()))
        self.answered += due * (settings.update_every or 1) if metrics else 0
        return metrics + self.train_aids(len(metrics), self._draw_steps)

    def _draw_steps(self) -> tuple[Array, Array]:
        rows = self.streams.draw(self.settings.batch_size, self.rng)
        return rows, self.streams.next[rows]
