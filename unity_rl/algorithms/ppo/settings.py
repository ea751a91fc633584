"""The settings of PPO and MAPPO."""

import pkgutil
from typing import Any, Self

from pydantic import model_validator

from unity_rl.settings.agent import (
    ActorCriticSettings,
    AgentSettings,
    MemorySettings,
    RolloutSettings,
    Scale,
    Schedule,
    SharingSettings,
    variant,
)
from unity_rl.settings.section import Whole, setting


class PPOSettings(ActorCriticSettings, RolloutSettings):
    implementation = "unity_rl.algorithms.ppo.update:PPO"

    actor_lr: float = variant(ActorCriticSettings, "actor_lr", 1e-3)
    max_grad_norm: float | None = variant(AgentSettings, "max_grad_norm", 0.5)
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
    shared_body: bool = setting(
        False,
        "The critic is one more output of the actor's layers, as with mlagents-learn's shared_critic.",
        fixed=True,
    )
    memory: MemorySettings | None = setting(None, "An LSTM, with a state for each agent. {} turns it on.")

    @model_validator(mode="after")
    def _batch_fits_rollout(self) -> Self:
        if self.batch_size and self.rollout_size and self.batch_size > self.rollout_size:
            raise ValueError("batch_size is larger than rollout_size: lower it, or raise rollout_size")
        if self.shared_body and (self.uses_teams or self.actor_body):
            raise ValueError("shared_body is for ppo's own layers, and not for a team or an actor_body")
        for key in ("batch_size", "rollout_size"):
            if self.memory and self.memory.sequence_length > (getattr(self, key) or self.memory.sequence_length):
                raise ValueError(f"memory.sequence_length is larger than {key}: lower it, or raise {key}")
        return self

    def algorithm(self) -> Any:
        return pkgutil.resolve_name(
            "unity_rl.algorithms.ppo.recurrent:RecurrentPPO" if self.memory else self.implementation
        )

    def _automatic(self, scale: Scale) -> dict[str, Any]:
        length = self.memory.sequence_length if self.memory else 0  # a rollout's end cuts every agent's sequence
        usual = min(max(scale.steps // 200, 512), 4096)
        rollout = self.rollout_size or max(usual, self.batch_size or 0, length * min(max(scale.agents, 4), 128))
        batch = max(rollout // 8, min(4 * length, rollout), 2)
        return super()._automatic(scale) | {"rollout_size": rollout, "batch_size": batch}


class MAPPOSettings(SharingSettings, PPOSettings):
    uses_teams = True


class POCASettings(MAPPOSettings):
    pool_rewards: bool = variant(SharingSettings, "pool_rewards", True)
