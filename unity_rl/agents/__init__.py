"""One readable update for each algorithm."""

from typing import Any

from unity_rl.agents.ddpg import DDPG
from unity_rl.agents.learner import Context, Learner
from unity_rl.config.algorithms import AgentSettings, DDPGSettings
from unity_rl.experience.team import Team

LEARNERS: dict[type[AgentSettings], type[Learner[Any]]] = {DDPGSettings: DDPG}


def make_learner(team: Team, settings: AgentSettings, context: Context) -> Learner[Any]:
    learner = next(learner for kind, learner in LEARNERS.items() if isinstance(settings, kind))
    return learner(team, settings, context)
