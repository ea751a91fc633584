"""SAC's settings."""

from unity_rl.settings.agent import ActorCriticSettings, LoneReplaySettings, Schedule, variant
from unity_rl.settings.section import Whole, setting


class SACSettings(ActorCriticSettings, LoneReplaySettings):
    implementation = "unity_rl.algorithms.sac.update:SAC"

    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 1e-3)
    temperature: float = setting(0.01, "The entropy bonus's weight at the start.", gt=0)
    temperature_lr: float = setting(1e-3, "The learning rate of its logarithm; 0 keeps it fixed.", ge=0)
    temperature_schedule: Schedule | None = setting("constant", "That rate's schedule; null follows lr_schedule.")
    policy_delay: Whole = setting(2, "Critic updates for each update of the actor and the temperature.", ge=1)
    continuous_entropy: float = setting(-1.0, "The target entropy for each continuous action.", lt=0.69)
    discrete_entropy: float = setting(0.3, "The target entropy of a branch, as a share of its most.", gt=0, lt=1)
