"""The settings of DDPG and its variants."""

from typing import Literal, Self

from pydantic import model_validator

from unity_rl.settings.agent import ActorCriticSettings, RecurrentReplaySettings, ReplaySettings, SharingSettings
from unity_rl.settings.section import Whole, setting


class DDPGSettings(ReplaySettings, ActorCriticSettings, RecurrentReplaySettings):
    """DDPG for independent agents."""

    implementation = "unity_rl.algorithms.ddpg.algorithm:DDPG"

    noise: Literal["ou", "gaussian"] = setting("gaussian", "Exploration noise: Ornstein-Uhlenbeck, or independent.")
    noise_scale: float = setting(0.2, "The noise's standard deviation at the start.", ge=0)
    noise_final: float | None = setting(
        None, "The deviation after decay. Default: a quarter of noise_scale.", automatic=True, ge=0
    )
    noise_decay: float = setting(0.5, "The share of the run over which the noise decays.", gt=0, le=1)
    ou_theta: float = setting(0.15, "How fast Ornstein-Uhlenbeck noise returns to zero.", gt=0, le=1)
    gumbel_temperature: float = setting(1.0, "The temperature of the relaxed gradient for discrete actions.", gt=0)
    action_penalty: float = setting(1e-3, "A penalty on continuous outputs before tanh, against saturation.", ge=0)
    logit_penalty: float = setting(
        0.02, "A penalty on logits beyond 2 either way, which keeps other choices in play.", ge=0
    )
    twin_critics: bool = setting(False, "Take the lower of two critics in targets (TD3).", fixed=True)
    policy_delay: Whole = setting(1, "Critic updates for each actor and target update (TD3).", ge=1)
    target_noise: float = setting(0.0, "The deviation of the noise on target actions (TD3).", ge=0)
    target_noise_clip: float = setting(0.5, "The bound on that noise.", ge=0)


class TD3Settings(DDPGSettings):
    """DDPG with twin critics, a delayed actor and noisy targets as its defaults."""


class MADDPGSettings(DDPGSettings, SharingSettings):
    """DDPG for teams."""

    uses_teams = True

    other_actions: Literal["replay", "current"] = setting(
        "replay", "The other agents' actions in the actor's loss: from replay, or from their current actors."
    )

    @model_validator(mode="after")
    def _others_are_visible(self) -> Self:
        if self.critic_input == "local" and self.other_actions == "current":
            raise ValueError(
                "other_actions=current needs another critic_input, since a local critic sees no other agent's action"
            )
        return self


class MATD3Settings(MADDPGSettings):
    """MADDPG with TD3's defaults."""
