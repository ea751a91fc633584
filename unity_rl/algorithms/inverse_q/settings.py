"""Inverse Q-learning's settings."""

from typing import Self

from pydantic import model_validator

from unity_rl.algorithms.dqn.settings import DQNSettings
from unity_rl.settings.agent import AgentSettings, ReplaySettings, variant
from unity_rl.settings.section import Layers, Whole, setting


class InverseQSettings(AgentSettings):
    implementation = "unity_rl.algorithms.inverse_q.update:InverseQ"

    demos: str | None = setting(None, "A .demo file, or a folder of them.", fixed=True)
    held_out: float = setting(0.2, "The share of episodes kept back to judge by.", fixed=True, gt=0, lt=1)
    gamma: float = variant(AgentSettings, "gamma", 0.9)
    layers: Layers = setting((128, 128), "The widths of each network's hidden layers.", fixed=True)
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
