"""SAC's settings."""

from typing import Any, Self

from unity_rl.settings.agent import (
    MOST_DECISIONS_AN_UPDATE,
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

BODY_JOINTS, MANY_JOINTS = 3, 6
BODY_UPDATE_EVERY, BODY_WARMUP, BODY_GAMMA_START = 5.0, 5000, 0.95
# A long warm-up, held noise and longer returns get a body past the first gait that it finds.
BODY: dict[str, Any] = {
    "bins": 51,
    "min_n_step": 4,
    "noise_correlation": 0.6,
    "entropy_start": None,
    "continuous_entropy": -0.5,
}
BODY |= {"batch_size": 256, "horizon_share": 0.05}
# With more joints, explored actions stray further from the policy's, which biases a long return more.
MANY_JOINTED = {"min_n_step": 2, "noise_correlation": 0.0, "continuous_entropy": -1.0, "critic_layers": (256, 256)}
CHOICE_UPDATES = 10_000  # a run with fewer needs them all
DECAY_STEPS = 18_000  # over a run's steps, a weight decay whose whole effect is the same at any length
# Its opponents are its past selves, so only varied choices show it the positions that a stranger will bring about.
AGAINST_ITSELF = {"discrete_entropy": 0.6, "entropy_in_values": False, "actor_delay": 1, "actor_lr": 3e-3, "tau": 0.05}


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
    discrete_entropy_start: float | None = setting(
        None, "That share at the start, from which it falls over the run; null keeps it constant.", gt=0, lt=1
    )


class SACSettings(SoftSettings, LoneReplaySettings):
    def suited_to(self, actions: ActionSpec, self_play: bool) -> dict[str, Any]:
        if actions.continuous < BODY_JOINTS:
            return AGAINST_ITSELF if self_play and actions.branches else {}
        body = BODY | (MANY_JOINTED if actions.continuous >= MANY_JOINTS else {})
        return body | self._for_effort()

    def _for_effort(self) -> dict[str, Any]:
        """More updates of the same size would learn a small replay by heart, so each moves less."""
        if (factor := self.effort_factor) <= 1:
            return {}
        defaults = type(self)()
        rates = {key: getattr(defaults, key) / factor**0.5 for key in ("actor_lr", "critic_lr")}
        return rates | {"tau": defaults.tau / factor, "weight_decay": 0.025 * factor}

    def _automatic(self, scale: Scale) -> dict[str, Any]:
        values = super()._automatic(scale)
        if scale.actions.continuous >= BODY_JOINTS:
            values["update_every"] = min(values["update_every"], BODY_UPDATE_EVERY)
            values["warmup_steps"] = min(scale.steps // 20, BODY_WARMUP)
            if scale.actions.continuous >= MANY_JOINTS:
                values["gamma_start"] = max(values["gamma_start"], min(self.gamma, BODY_GAMMA_START))
        elif not scale.actions.continuous:  # with more updates, choices' values fit the noise in their returns
            halved = min(2 * scale.agents, scale.steps // CHOICE_UPDATES, MOST_DECISIONS_AN_UPDATE)
            values["update_every"] = max(values["update_every"], float(halved))
        elif not scale.actions.branches:  # one or two continuous actions are learnt as soon with fewer updates
            values["update_every"] *= 1.5
        return values


class MASACSettings(SoftSettings, TeamReplaySettings):
    uses_teams = True

    batch_size: Whole | None = variant(TeamReplaySettings, "batch_size", None)
    # A member that dies for its group would otherwise lose its entropy bonus, and learn to hang back.
    entropy_in_values: bool = variant(SoftSettings, "entropy_in_values", False)
    # Teammates find what pays together only by straying far, and for some time.
    noise_correlation: float = variant(SoftSettings, "noise_correlation", 0.85)
    discrete_entropy_start: float | None = variant(SoftSettings, "discrete_entropy_start", 0.75)
    discrete_entropy: float = variant(SoftSettings, "discrete_entropy", 0.05)  # so that they can rely on each other
    # A team gets few updates for each decision, so each moves further.
    actor_delay: Whole = variant(SoftSettings, "actor_delay", 1)
    actor_lr: float = variant(SoftSettings, "actor_lr", 3e-3)
    critic_lr: float = variant(SoftSettings, "critic_lr", 3e-3)
    tau: float = variant(SoftSettings, "tau", 0.05)

    def _automatic(self, scale: Scale) -> dict[str, Any]:
        return super()._automatic(scale) | {
            "update_every": float(max(1, min(scale.agents, scale.steps // 7500, MOST_DECISIONS_AN_UPDATE)))
        }

    def scaled(self, scale: Scale) -> Self:
        """A team that only chooses learns a short run's few episodes by heart, unless its weights decay."""
        if scale.actions.continuous or "weight_decay" in self.model_fields_set:
            return super().scaled(scale)
        return super().scaled(scale).model_copy(update={"weight_decay": round(min(DECAY_STEPS / scale.steps, 0.3), 4)})
