"""Each algorithm's settings. Variants of an algorithm differ only in their defaults."""

from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from unity_rl.config.aids import AidSettings, Layers, MemorySettings
from unity_rl.config.section import Section, Whole, setting

Sharing = Literal["shared", "per_agent"]
Schedule = Literal["constant", "linear"]


def variant(kind: type[Section], key: str, default: Any) -> Any:
    """The same setting with another default."""
    field = kind.model_fields[key]
    changed = setting(default, field.description or "")
    changed.metadata = list(field.metadata)
    return changed


class AgentSettings(Section):
    """What every algorithm takes."""

    uses_teams: ClassVar[bool] = False

    gamma: float = setting(0.99, "The discount for each decision.", ge=0, le=1)
    gamma_start: float | None = setting(
        None,
        "The discount at the start, which grows towards gamma as far as the episodes' length calls for. "
        "Default: 0.9; or gamma, if that is given or the networks come from another run.",
        ge=0,
        le=1,
    )
    normalize: bool = setting(True, "Normalise vector observations by their running mean and deviation.")
    normalize_rewards: bool = setting(True, "Learn values in units that follow the running size of rewards or returns.")
    layer_norm: bool = setting(True, "Layer normalisation in hidden layers.")
    activation: Literal["relu", "tanh", "swish"] = setting("relu", "The hidden layers' activation.")
    weight_decay: float = setting(0.0, "Decoupled weight decay.", ge=0)
    max_grad_norm: float | None = setting(None, "Clip each network's gradient to this norm.", gt=0)
    lr_schedule: Schedule = setting("linear", "`linear` takes learning rates to 0 over the run.")
    random_shift: Whole = setting(0, "Shift training images at random by up to this many pixels.", ge=0, le=64)
    init_actors: str | None = setting(None, "A run whose actors this one starts from.")

    def scaled(self, steps: int, agents: int) -> Self:
        """These settings with each automatic value fixed, for a run of that length with that many agents."""
        automatic = self._automatic(steps, agents)
        return self.model_copy(update={key: value for key, value in automatic.items() if getattr(self, key) is None})

    def automatic_keys(self) -> set[str]:
        """The keys for which null means "work it out"."""
        return {*self._automatic(1, 1), "replay_size"}

    def _automatic(self, steps: int, agents: int) -> dict[str, Any]:
        fixed = self.model_fields_set & {"gamma"} or self.init_actors or getattr(self, "init_critics", None)
        return {"gamma_start": self.gamma if fixed else min(self.gamma, 0.9)}


class ActorCriticSettings(AidSettings, AgentSettings):
    actor_layers: Layers = setting((128, 128), "The widths of the actor's hidden layers.")
    critic_layers: Layers = setting((128, 128), "The widths of the critic's hidden layers.")
    actor_lr: float = setting(5e-4, "The actor's learning rate.", gt=0)
    critic_lr: float = setting(2e-3, "The learning rate of the critic and the sensor encoders.", gt=0)
    init_critics: str | None = setting(None, "A run whose critics this one starts from.")


class ReplaySettings(AidSettings, AgentSettings):
    batch_size: Whole = setting(128, "Transitions in each update.", ge=1, le=2**20)
    replay_size: Whole | None = setting(
        None, "Decisions that replay holds. Default: the whole run, at most a million or half the free memory.", ge=2
    )
    replay: Sharing = setting("shared", "One replay buffer for all agents, or one for each.")
    warmup_steps: Whole | None = setting(
        None, "Decisions taken at random before learning. Default: a twentieth of the run, at most 1,000.", ge=0
    )
    update_every: float | None = setting(
        None,
        "Decisions between rounds of updates. Default: the number of agents; at most 32, less in short runs.",
        gt=0,
    )
    updates_per_round: Whole = setting(1, "Updates in each round.", ge=1)
    n_step: Whole | None = setting(
        None,
        "Rewards summed before bootstrapping. Default: 1 where rewards vary at every step, up to 5 where sparse.",
        ge=1,
        le=1000,
    )
    tau: float = setting(0.02, "How far target networks move at each of their updates.", gt=0, le=1)

    def _automatic(self, steps: int, agents: int) -> dict[str, Any]:
        return super()._automatic(steps, agents) | {
            "warmup_steps": min(steps // 20, 1000),
            "update_every": float(max(1, min(agents, steps // 2500, 32))),
        }


class DDPGSettings(ActorCriticSettings, ReplaySettings):
    # Once failures cease the critic is nearly flat, and a faster actor drifts away from what it has learnt.
    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 2e-4)
    noise: Literal["ou", "gaussian"] = setting("gaussian", "Exploration noise: Ornstein-Uhlenbeck, or independent.")
    noise_scale: float = setting(0.2, "The noise's standard deviation at the start.", ge=0)
    noise_final: float | None = setting(None, "The deviation after decay. Default: a quarter of noise_scale.", ge=0)
    noise_decay: float = setting(0.5, "The share of the run over which the noise decays.", gt=0, le=1)
    ou_theta: float = setting(0.15, "How fast Ornstein-Uhlenbeck noise returns to zero.", gt=0, le=1)
    gumbel_temperature: float = setting(1.0, "The temperature of the relaxed gradient for discrete actions.", gt=0)
    action_penalty: float = setting(1e-3, "A penalty on continuous outputs before tanh, against saturation.", ge=0)
    logit_penalty: float = setting(
        0.02, "A penalty on logits beyond 2 either way, which keeps other choices in play.", ge=0
    )
    twin_critics: bool = setting(False, "Take the lower of two critics in targets (TD3).")
    policy_delay: Whole = setting(1, "Critic updates for each actor and target update (TD3).", ge=1)
    target_noise: float = setting(0.0, "The deviation of the noise on target actions (TD3).", ge=0)
    target_noise_clip: float = setting(0.5, "The bound on that noise.", ge=0)

    @model_validator(mode="after")
    def _theta_has_its_noise(self) -> Self:
        if self.noise != "ou" and self.changed("ou_theta"):
            raise ValueError("ou_theta belongs to Ornstein-Uhlenbeck noise: also set noise=ou")
        return self

    def _automatic(self, steps: int, agents: int) -> dict[str, Any]:
        return super()._automatic(steps, agents) | {"noise_final": round(self.noise_scale / 4, 6)}


class TD3Settings(DDPGSettings):
    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 5e-4)
    twin_critics: bool = variant(DDPGSettings, "twin_critics", True)
    policy_delay: Whole = variant(DDPGSettings, "policy_delay", 2)
    target_noise: float = variant(DDPGSettings, "target_noise", 0.2)


class SharingSettings(Section):
    """How a team shares its networks. Independent agents learn as teams of one, with these defaults."""

    actors: Sharing = setting("shared", "One actor for a policy's agents, or one for each slot of the team.")
    critics: Sharing = setting("shared", "One critic for the team, told whose value to give, or one for each slot.")
    critic_input: Literal["central", "local"] = setting("central", "What a critic sees: the team, or its own agent.")


class MADDPGSettings(SharingSettings, DDPGSettings):
    uses_teams = True

    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 5e-4)
    # Teammates find what pays together only by straying far, and for some time.
    noise: Literal["ou", "gaussian"] = variant(DDPGSettings, "noise", "ou")
    noise_scale: float = variant(DDPGSettings, "noise_scale", 0.3)
    other_actions: Literal["replay", "current"] = setting(
        "replay", "The other agents' actions in the actor's loss: from replay, or from their current actors."
    )

    @model_validator(mode="after")
    def _others_are_visible(self) -> Self:
        if self.critic_input == "local" and self.other_actions == "current":
            raise ValueError(
                "other_actions=current needs critic_input=central, since a local critic sees no other agent's action"
            )
        return self


class MATD3Settings(TD3Settings, MADDPGSettings):
    noise: Literal["ou", "gaussian"] = variant(DDPGSettings, "noise", "ou")
    noise_scale: float = variant(DDPGSettings, "noise_scale", 0.3)


class DQNSettings(ReplaySettings):
    layers: Layers = setting((128, 128), "The widths of the Q-network's hidden layers.")
    lr: float = setting(1e-3, "The learning rate.", gt=0)
    double: bool = setting(True, "Double DQN: the online network chooses the action that the target network values.")
    target_period: Whole | None = setting(
        None, "Copy the target network after this many updates, instead of `tau`.", ge=1
    )
    epsilon_start: float = setting(1.0, "The chance of a random action at the start.", ge=0, le=1)
    epsilon_final: float = setting(0.05, "That chance after decay.", ge=0, le=1)
    epsilon_decay: float = setting(0.2, "The share of the run over which epsilon decays.", gt=0, le=1)

    @model_validator(mode="after")
    def _one_kind_of_target_update(self) -> Self:
        if self.target_period and self.changed("tau"):
            raise ValueError("tau and target_period are two ways to update the target network: give one")
        return self


class SACSettings(ActorCriticSettings, ReplaySettings):
    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 1e-3)
    temperature: float = setting(0.01, "The entropy bonus's weight at the start.", gt=0)
    temperature_lr: float = setting(1e-3, "The learning rate of its logarithm; 0 keeps it fixed.", ge=0)
    continuous_entropy: float = setting(-1.0, "The target entropy for each continuous action.", lt=0.69)
    discrete_entropy: float = setting(0.3, "The target entropy of a branch, as a share of its most.", gt=0, lt=1)


class PPOSettings(ActorCriticSettings):
    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 1e-3)
    max_grad_norm: float | None = variant(AgentSettings, "max_grad_norm", 0.5)
    rollout_size: Whole | None = setting(
        None, "Decisions between rounds of learning. Default: a 200th of the run, from 512 to 4,096.", ge=2
    )
    batch_size: Whole | None = setting(None, "Decisions in each update. Default: an eighth of a rollout.", ge=2)
    epochs: Whole = setting(5, "Passes over each rollout.", ge=1)
    gae_lambda: float = setting(0.8, "Generalised advantage estimation's lambda.", ge=0, le=1)
    clip: float = setting(0.2, "How far the probability ratio may move from 1.", gt=0)
    entropy_bonus: float = setting(1e-3, "The entropy's weight in the actor's loss.", ge=0)
    clip_schedule: Schedule = setting("constant", "`linear` takes `clip` to at most 0.1 over the run.")
    entropy_schedule: Schedule = setting("constant", "`linear` takes `entropy_bonus` to 0 over the run.")
    horizon: Whole | None = setting(
        None, "Decisions after which advantages rest on the critic alone. Default: only at a rollout's end.", ge=1
    )
    initial_deviation: float = setting(0.35, "The standard deviation of continuous actions at the start.", gt=0)
    memory: MemorySettings | None = setting(None, "An LSTM, with a state for each agent. {} turns it on.")

    @model_validator(mode="after")
    def _batch_fits_rollout(self) -> Self:
        if self.batch_size and self.rollout_size and self.batch_size > self.rollout_size:
            raise ValueError("batch_size is larger than rollout_size: lower it, or raise rollout_size")
        for key in ("batch_size", "rollout_size"):
            if self.memory and self.memory.sequence_length > (getattr(self, key) or self.memory.sequence_length):
                raise ValueError(f"memory.sequence_length is larger than {key}: lower it, or raise {key}")
        return self

    def _automatic(self, steps: int, agents: int) -> dict[str, Any]:
        length = self.memory.sequence_length if self.memory else 0  # a rollout's end cuts every agent's sequence
        usual = min(max(steps // 200, 512), 4096)
        rollout = self.rollout_size or max(usual, self.batch_size or 0, length * min(max(agents, 4), 128))
        batch = max(rollout // 8, min(4 * length, rollout), 2)
        return super()._automatic(steps, agents) | {"rollout_size": rollout, "batch_size": batch}


class MAPPOSettings(SharingSettings, PPOSettings):
    uses_teams = True


class InverseQSettings(AgentSettings):
    demos: str | None = setting(None, "A .demo file, or a folder of them.")
    held_out: float = setting(0.2, "The share of episodes kept back to judge by.", gt=0, lt=1)
    gamma: float = variant(AgentSettings, "gamma", 0.9)
    layers: Layers = setting((128, 128), "The widths of each network's hidden layers.")
    lr: float = setting(2e-3, "The learning rate.", gt=0)
    batch_size: Whole = variant(ReplaySettings, "batch_size", 128)
    tau: float = variant(ReplaySettings, "tau", 0.05)
    double: bool = variant(DQNSettings, "double", True)
    least_log_probability: float = setting(-7.0, "The floor for actions that the expert never takes.", lt=0)

    @model_validator(mode="after")
    def _has_no_scene_rewards(self) -> Self:
        if self.changed("normalize_rewards"):
            raise ValueError("normalize_rewards has no effect, since inverse-q reads no rewards: remove it")
        return self


ALGORITHMS: dict[str, type[AgentSettings]] = {
    "ddpg": DDPGSettings,
    "td3": TD3Settings,
    "maddpg": MADDPGSettings,
    "matd3": MATD3Settings,
    "dqn": DQNSettings,
    "sac": SACSettings,
    "ppo": PPOSettings,
    "mappo": MAPPOSettings,
    "inverse-q": InverseQSettings,
}
