"""One readable update for each algorithm."""

from typing import Any

from unity_rl.agents.ddpg import DDPG
from unity_rl.agents.dqn import DQN
from unity_rl.agents.inverse_q import InverseQ
from unity_rl.agents.learner import Context, Learner
from unity_rl.agents.ppo import PPO
from unity_rl.agents.recurrent_ppo import RecurrentPPO
from unity_rl.agents.sac import SAC
from unity_rl.config.algorithms import (
    AgentSettings,
    DDPGSettings,
    DQNSettings,
    InverseQSettings,
    PPOSettings,
    SACSettings,
)
from unity_rl.experience.team import Team

LEARNERS: dict[type[AgentSettings], type[Learner[Any]]] = {
    DDPGSettings: DDPG,
    DQNSettings: DQN,
    SACSettings: SAC,
    PPOSettings: PPO,
    InverseQSettings: InverseQ,
}


def make_learner(team: Team, settings: AgentSettings, context: Context) -> Learner[Any]:
    if isinstance(settings, PPOSettings) and settings.memory:
        return RecurrentPPO(team, settings, context)
    learner = next(learner for kind, learner in LEARNERS.items() if isinstance(settings, kind))
    return learner(team, settings, context)
