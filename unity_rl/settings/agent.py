"""The settings that algorithms share, as plain schemas. `algorithms/defaults.py` chooses what the user leaves open.

An algorithm's settings extend one of `ReplaySettings`, `RolloutSettings` and `OfflineSettings`, which decides what it
learns from, and add any of the groups at the end of this file.
"""

import functools
import math
import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator, model_validator

from unity_rl.plugins import Plugin
from unity_rl.settings.reward_signals import RewardSettings, VisualEncoder
from unity_rl.settings.section import Layers, Plugins, Section, Whole, setting
from unity_rl.settings.steering import SteeringSettings

Sharing = Literal["shared", "per_agent"]
Schedule = Literal["constant", "linear"]
Correlation = Annotated[float, Field(ge=0, lt=1)]
GroupT = TypeVar("GroupT", bound=Section)
LEAST_SIDE = {"simple": 20, "nature_cnn": 36, "resnet": 15, "match3": 5, "fully_connected": 1}  # by encoder
USUAL_EFFORT, HIGHEST_EFFORT = 2, 4
REPLACED_LAYERS = (("actor_body", "actor_layers"), ("actor_body", "layers"), ("critic_body", "critic_layers"))
SHARES_OF_THE_RUN = ("entropy_start", "discrete_entropy_start", "epsilon_decay", "noise_decay")


def gives_a_share_of_the_run(given: Mapping[str, Any]) -> bool:
    """Return whether these given values ask for a schedule that spans the run, and so for a run with a length."""
    if given.get("pace"):
        return bool(given["pace"] == "length")
    is_linear = any(value == "linear" for key, value in given.items() if key.endswith("_schedule"))
    return is_linear or any(given.get(key) is not None for key in SHARES_OF_THE_RUN)


@functools.cache
def _defaults_of(group: type[Section]) -> Any:
    return group()


class AgentSettings(Section):
    """What every algorithm takes."""

    implementation: ClassVar[str]  # as `module:Class`, so that reading settings needs no torch
    uses_teams: ClassVar[bool] = False

    gamma: float = setting(
        0.99,
        "The discount for each decision. Unless it is given, it is the most that the discount grows to.",
        ge=0,
        le=1,
    )
    gamma_start: float | None = setting(
        None,
        "The discount at the start, which grows towards gamma with the updates and where rewards come late. "
        "Default: 0.96, or 0.985 for PPO; or gamma, if that is given.",
        automatic=True,
        ge=0,
        le=1,
    )
    horizon_share: float = setting(
        0.5,
        "With only time limits, the share of an episode that the horizon may grow to. Late rewards stretch it further.",
        gt=0,
        le=1,
    )
    normalize: bool = setting(True, "Normalise vector observations by their running mean and deviation.", fixed=True)
    normalize_rewards: bool = setting(
        True, "Learn values in units that follow the running size of rewards or returns.", fixed=True
    )
    layer_norm: bool = setting(True, "Layer normalisation in hidden layers.", fixed=True)
    residual: bool = setting(False, "Add each hidden layer's input to its output, where the widths agree.", fixed=True)
    activation: Literal["relu", "tanh", "swish"] = setting("relu", "The hidden layers' activation.", fixed=True)
    weight_decay: float = setting(0.0, "Decoupled weight decay.", ge=0)
    max_grad_norm: float | None = setting(None, "Clip each network's gradient to this norm.", gt=0)
    pace: Literal["learning", "length"] | None = setting(
        None,
        "What schedules follow: the updates so far, or the share of the run that is done. Default: `learning`; or "
        "`length`, if a schedule is given.",
        automatic=True,
    )
    lr_schedule: Schedule = setting("linear", "`linear` takes learning rates towards 0 as the run goes on.")
    random_shift: Whole = setting(0, "Shift training images at random by up to this many pixels.", ge=0, le=64)
    visual_encoder: VisualEncoder | None = setting(
        None, "One of mlagents-learn's encoders for cameras and grids. Default: a small one for any size.", fixed=True
    )
    pool_images: bool = setting(
        True, "The default encoder centres each frame, and also averages what it finds over the frame.", fixed=True
    )
    goal_conditioning: Literal["hyper", "none"] = setting(
        "hyper", "With `hyper`, goal sensors also generate the weights of a layer.", fixed=True
    )
    encoders: dict[str, Plugin] = setting({}, "Your own encoder for each sensor name or pattern.", fixed=True)
    actor_body: Plugin | None = setting(None, "Your own module in place of the actor's layers.", fixed=True)
    init_actors: str | None = setting(
        None, "What the actors start from: a run, mlagents-learn's results or .pt file, or an ONNX policy."
    )
    handover_steps: Whole | None = setting(
        None,
        "With init_actors: decisions in which the critic learns and the actors only copy. Default: 1,000, and as "
        "many more for each action; a quarter of that where actors and critic are copied.",
        automatic=True,
        ge=0,
    )

    @model_validator(mode="after")
    def _a_body_replaces_its_layers(self) -> Self:
        values = dict(self)
        for body, layers in REPLACED_LAYERS:
            if values.get(body) and layers in self.model_fields_set and self.changed(layers):
                raise ValueError(f"{body} replaces {layers}: give one of the two")
        return self

    @model_validator(mode="after")
    def _smoothing_needs_no_memory(self) -> Self:
        if self.group(ActorCriticSettings).smooth and self.group(RecurrentSettings).memory:
            raise ValueError("smooth compares single decisions, and memory needs sequences: give one of the two")
        return self

    def algorithm(self) -> Any:
        """Import and return the class that learns with these settings."""
        return pkgutil.resolve_name(self.implementation)

    def group(self, group: type[GroupT]) -> GroupT:
        """Return these settings as one of their groups, or that group's defaults if this algorithm lacks it."""
        values: GroupT = self if isinstance(self, group) else _defaults_of(group)
        return values

    @property
    def policy_lr(self) -> float:
        """The learning rate of the policy's layers."""
        return self.actor_lr if isinstance(self, ActorCriticSettings) else self.group(NetworkSettings).lr


class PlayingSettings(AgentSettings, RewardSettings, SteeringSettings):
    """For algorithms that learn by playing."""

    objectives: Plugins = setting((), "Your own Objectives, which are learnt beside the algorithm's.", fixed=True)
    losses: Plugin | None = setting(None, "Your own Losses, which replace or add a term.", fixed=True)
    deterministic: bool = setting(False, "Take the best action in training too, which explores nothing.")
    effort: Annotated[Whole, Field(ge=1, le=HIGHEST_EFFORT)] | Literal["auto"] = setting(
        USUAL_EFFORT,
        f"From 1 to {HIGHEST_EFFORT}. Each step up spends about twice the time on a decision, and needs fewer of them. "
        "`auto` takes the highest that fits in the players' time.",
    )
    capture: bool = setting(
        True,
        "Replay updates and acting, in ONNX Runtime or as CUDA graphs, where that is possible and faster. False keeps "
        "them in torch.",
    )

    @field_validator("effort", mode="wrap")
    @classmethod
    def _one_message_for_both_forms(cls, given: Any, read: ValidatorFunctionWrapHandler) -> Any:
        try:
            return read(given)
        except ValidationError:
            raise ValueError(f"Input should be a whole number from 1 to {HIGHEST_EFFORT}, or auto") from None

    @property
    def effort_factor(self) -> float:
        """It doubles with each step above the usual effort. Until `auto` has been measured, it is 1."""
        return 1.0 if self.effort == "auto" else 2.0 ** (self.effort - USUAL_EFFORT)

    @property
    def updates_factor(self) -> float:
        """By how much the effort multiplies the updates."""
        return self.effort_factor


class ReplaySettings(PlayingSettings):
    """For algorithms that learn from a replay of all their play."""

    batch_size: Whole | None = setting(
        None,
        "Transitions in each update; a team's holds all its members'. Default: from 128 to 256, and fewer for teams.",
        automatic=True,
        ge=1,
        le=2**20,
    )
    replay_size: Whole | None = setting(
        None,
        "Decisions that replay holds. Default: the whole run, or 625,000 if it has no length; at most a million, or "
        "half the free memory.",
        automatic=True,
        ge=2,
    )
    replay: Sharing = setting("shared", "One replay buffer for all agents, or one for each.", fixed=True)
    sampler: Plugin | None = setting(None, "How replay is drawn: `prioritised`, or your own. Default: uniformly.")
    warmup_steps: Whole | None = setting(
        None,
        "Random decisions before learning. Default: 625 for one action, rising to 5,000 for many.",
        automatic=True,
        ge=0,
    )
    update_every: float | None = setting(
        None,
        "Decisions between rounds of updates at first. Default: from 1 to 32, by the agents and actions.",
        automatic=True,
        gt=0,
    )
    update_taper: Whole | None = setting(
        None,
        "After three times this many decisions the gap between rounds has doubled, and it grows on to 32; null keeps "
        "it. Default: by the actions; or null, if update_every is given.",
        ge=1,
    )
    updates_per_round: Whole = setting(1, "Updates in each round.", ge=1)
    n_step: Whole | None = setting(
        None,
        "Rewards summed before bootstrapping. Default: min_n_step, or up to 10 where rewards are sparse.",
        ge=1,
        le=1000,
    )
    min_n_step: float = setting(
        1,
        "The least that the default n_step sums, where episodes can end before their time limit. It is rounded. SAC's "
        "default grows from 1 to 3 with the first three continuous actions.",
        ge=1,
        le=1000,
    )
    bins: Whole = setting(
        0,
        "A critic learns a distribution of returns over this many bins; with 0, only their mean.",
        fixed=True,
        ge=0,
        le=1000,
    )
    tau: float = setting(0.02, "How far target networks move at each of their updates.", gt=0, le=1)
    novelty: float = setting(
        0.0,
        "The weight of a bonus for seldom seen situations, which fades as the scene's rewards are met. "
        "With 0, there are no stretches of random play after the warm-up either.",
        ge=0,
    )
    rehearsal: float = setting(
        0.0,
        "The largest share of a batch's decisions that are drawn since they led to their own agent's rare reward.",
        ge=0,
        le=1,
    )
    averaging: float = setting(
        0.0,
        "The policy that is scored and exported averages its weights over this share of the updates so far.",
        fixed=True,
        ge=0,
        le=1,
    )

    @model_validator(mode="after")
    def _bins_can_hold_the_returns(self) -> Self:
        if self.bins == 1 or (self.bins and not self.normalize_rewards):
            raise ValueError("a distribution needs two bins or more, and normalize_rewards to keep returns within them")
        if self.sampler and self.group(RecurrentSettings).memory:
            raise ValueError("a sampler draws single steps, and memory needs sequences: give one of the two")
        if self.sampler and self.rehearsal:
            raise ValueError("a sampler draws the whole batch, and rehearsal a share of it: give one of the two")
        return self


class RolloutSettings(PlayingSettings):
    """For algorithms that learn from their latest play, and then discard it."""

    rollout_size: Whole | None = setting(
        None,
        "Decisions between rounds of learning. Default: 32 for each agent, from 512 to 4,096.",
        automatic=True,
        ge=2,
    )
    batch_size: Whole | None = setting(
        None, "Decisions in each update. Default: an eighth of a rollout.", automatic=True, ge=2
    )

    @property
    def updates_factor(self) -> float:
        return math.sqrt(self.effort_factor)  # many more passes over one rollout would take the policy too far


class OfflineSettings(AgentSettings):
    """For algorithms that learn from recordings alone. A step of their run is one update."""

    demos: str | None = setting(None, "A .demo file, or a folder of them.", fixed=True)
    held_out: float = setting(0.2, "The share of episodes kept back to judge by.", fixed=True, gt=0, lt=1)
    batch_size: Whole = setting(128, "Recorded decisions in each update.", ge=1, le=2**20)

    @model_validator(mode="after")
    def _has_no_scene_rewards(self) -> Self:
        if self.changed("normalize_rewards"):
            raise ValueError("normalize_rewards has no effect, since a recording's rewards are not read: remove it")
        return self


class ActorCriticSettings(Section):
    """For algorithms with an actor and a critic."""

    actor_layers: Layers = setting((128, 128), "The widths of the actor's hidden layers.", fixed=True)
    critic_layers: Layers = setting((128, 128), "The widths of the critic's hidden layers.", fixed=True)
    actor_lr: float = setting(5e-4, "The actor's learning rate.", gt=0)
    critic_lr: float = setting(2e-3, "The learning rate of the critic and the sensor encoders.", gt=0)
    critic_body: Plugin | None = setting(None, "Your own module in place of the critic's layers.", fixed=True)
    init_critics: str | None = setting(None, "A run whose critics this one starts from.")
    smooth: bool = setting(False, "Lower the jitter of continuous actions and of choices, with no weight to tune.")


class NetworkSettings(Section):
    """For algorithms whose networks all have one shape and one learning rate."""

    layers: Layers = setting((128, 128), "The widths of each network's hidden layers.", fixed=True)
    lr: float = setting(1e-3, "The learning rate.", gt=0)


class SharingSettings(Section):
    """How a team shares its networks. Independent agents learn as teams of one, with these defaults."""

    actors: Sharing = setting(
        "shared", "One actor for a policy's agents, or one for each slot of the team.", fixed=True
    )
    critics: Sharing = setting(
        "shared", "One critic for the team, told whose value to give, or one for each slot.", fixed=True
    )
    critic_input: Literal["attention", "central", "local"] = setting(
        "attention",
        "What a critic sees: whoever of the team is present, all its slots side by side, or its own agent.",
        fixed=True,
    )
    pool_rewards: bool = setting(
        False, "Each member of a group also earns its teammates' own rewards, as in mlagents-learn's POCA.", fixed=True
    )

    @property
    def takes_any_size(self) -> bool:
        """Whether no network depends on the number of slots."""
        return (self.actors, self.critics, self.critic_input) == ("shared", "shared", "attention")


class MemorySettings(Section):
    size: Whole = setting(
        128,
        "Numbers kept for each agent: the LSTM's output and cells, half each.",
        fixed=True,
        ge=8,
        le=8192,
        multiple_of=2,
    )
    sequence_length: Whole = setting(32, "The decisions that are learnt from in one piece.", ge=1, le=4096)


class ReplayMemorySettings(MemorySettings):
    burn_in: Whole = setting(
        8, "Decisions before each sequence that renew the stored state, and have no loss.", ge=0, le=4096
    )


class HeldNoiseSettings(Section):
    noise_correlation: Correlation | Annotated[tuple[Correlation, ...], Field(min_length=1)] = setting(
        0.0, "How much of its exploration noise an agent keeps from one decision to the next. A list mixes noises."
    )

    @property
    def noise_correlations(self) -> tuple[float, ...]:
        return self.noise_correlation if isinstance(self.noise_correlation, tuple) else (self.noise_correlation,)


class RecurrentSettings(Section):
    """For algorithms whose policies can have a memory."""

    memory: MemorySettings | None = setting(None, "An LSTM, with a state for each agent. {} turns it on.")


class RecurrentReplaySettings(RecurrentSettings):
    memory: ReplayMemorySettings | None = setting(None, "An LSTM, with a state for each agent. {} turns it on.")


class TeamReplaySettings(ReplaySettings, SharingSettings):
    """For algorithms that learn from a replay of whole teams."""

    uses_teams = True
