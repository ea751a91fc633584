"""SAC's settings."""

from unity_rl.settings.agent import (
    ActorCriticSettings,
    HeldNoiseSettings,
    RecurrentReplaySettings,
    ReplaySettings,
    Schedule,
    SharingSettings,
)
from unity_rl.settings.section import Whole, setting


class SoftSettings(ReplaySettings, ActorCriticSettings, HeldNoiseSettings, RecurrentReplaySettings):
    """What SAC takes, for lone agents and for teams."""

    implementation = "unity_rl.algorithms.sac.algorithm:SAC"

    temperature: float = setting(0.01, "The entropy bonus's weight at the start.", gt=0)
    temperature_lr: float = setting(5e-3, "The learning rate of its logarithm; 0 keeps it fixed.", ge=0)
    temperature_schedule: Schedule | None = setting("constant", "That rate's schedule; null follows lr_schedule.")
    entropy_in_values: bool = setting(
        False, "Values count the future's entropy bonus, which pays an agent for staying alive."
    )
    pessimism: float | None = setting(
        None,
        "The lower twin critic's weight in a value, against the twins' mean. Default: twice the share of episodes "
        "that end before their time limit, up to 1, and less where rewards are very rare.",
        ge=0,
        le=1,
    )
    actor_delay: Whole = setting(2, "Critic updates for each update of the actor and the temperature.", ge=1)
    continuous_entropy: float = setting(-0.5, "The target entropy for each continuous action, at the end.", lt=0.69)
    entropy_start: float | None = setting(
        None, "That target at the start, from which it falls over the run; null keeps it constant.", lt=0.69
    )
    discrete_entropy: float = setting(0.01, "A branch's target entropy at the end, as a share of its most.", gt=0, lt=1)
    discrete_entropy_start: float | None = setting(
        None, "That share at the start, from which it falls over the run; null keeps it constant.", gt=0, lt=1
    )


class SACSettings(SoftSettings):
    """SAC for independent agents."""


class MASACSettings(SoftSettings, SharingSettings):
    """SAC for teams."""

    uses_teams = True
