"""SAC's settings."""

from typing import Any

from unity_rl.settings.agent import (
    ActorCriticSettings,
    AgentSettings,
    HeldNoiseSettings,
    LoneReplaySettings,
    ReplaySettings,
    Scale,
    Schedule,
    TeamReplaySettings,
    variant,
)
from unity_rl.settings.section import Whole, setting
from unity_rl.spec import ActionSpec

BODY_JOINTS, LARGE_BODY_JOINTS = 3, 9
BODY_UPDATE_EVERY, BODY_WARMUP = 5.0, 5000
# Held noise and longer returns get a body past the first gait that it finds.
BODY = {"bins": 51, "min_n_step": 4, "noise_correlation": 0.6, "entropy_start": None, "continuous_entropy": -0.5}


class SoftSettings(ActorCriticSettings, HeldNoiseSettings, ReplaySettings):
    implementation = "unity_rl.algorithms.sac.update:SAC"

    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 1e-3)
    residual: bool = variant(AgentSettings, "residual", True)
    min_n_step: Whole = variant(ReplaySettings, "min_n_step", 3)
    horizon_share: float = variant(AgentSettings, "horizon_share", 0.1)
    temperature: float = setting(0.01, "The entropy bonus's weight at the start.", gt=0)
    temperature_lr: float = setting(5e-3, "The learning rate of its logarithm; 0 keeps it fixed.", ge=0)
    temperature_schedule: Schedule | None = setting("constant", "That rate's schedule; null follows lr_schedule.")
    entropy_in_values: bool = setting(
        True, "Values count the future's entropy bonus, which pays an agent for staying alive."
    )
    actor_delay: Whole = setting(2, "Critic updates for each update of the actor and the temperature.", ge=1)
    continuous_entropy: float = setting(-1.0, "The target entropy for each continuous action, at the end.", lt=0.69)
    entropy_start: float | None = setting(
        0.3, "That target at the start, from which it falls over the run; null keeps it constant.", lt=0.69
    )
    discrete_entropy: float = setting(0.3, "The target entropy of a branch, as a share of its most.", gt=0, lt=1)


class SACSettings(SoftSettings, LoneReplaySettings):
    def suited_to(self, actions: ActionSpec) -> dict[str, Any]:
        if actions.continuous < BODY_JOINTS:
            return {}
        large = actions.continuous >= LARGE_BODY_JOINTS
        wide = {"critic_layers": (256, 256)} if large or self.effort >= 4 else {}
        return BODY | wide | {"batch_size": 128 if large and self.effort < 4 else 256}

    def _automatic(self, scale: Scale) -> dict[str, Any]:
        values = super()._automatic(scale)
        if scale.actions.continuous >= BODY_JOINTS:
            values["update_every"] = min(values["update_every"], BODY_UPDATE_EVERY)
            values["warmup_steps"] = min(
                scale.steps // 20, BODY_WARMUP
            )  # or it may settle on the first gait that it finds
        elif not scale.actions.branches:  # one or two continuous actions are learnt as soon with fewer updates
            values["update_every"] *= 1.5
        return values


class MASACSettings(SoftSettings, TeamReplaySettings):
    uses_teams = True

    batch_size: Whole | None = variant(TeamReplaySettings, "batch_size", None)
