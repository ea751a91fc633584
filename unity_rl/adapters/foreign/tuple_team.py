"""A Gymnasium environment that holds several agents, with a tuple of spaces and a list of rewards."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from unity_rl.adapters.foreign.acting import Acting
from unity_rl.adapters.foreign.sensing import MASK_KEY
from unity_rl.steps import Actions


def holds_a_team(env: Any) -> bool:
    """Say whether each part of the environment's spaces belongs to an agent of its own.

    One agent may have tuples too, so this takes one idle step to see whether each part gets a reward.
    """
    observed, acted = env.observation_space, env.action_space
    if not (isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple) and len(observed) == len(acted)):
        return False
    _, info = env.reset(seed=0)
    acting = Acting(acted)
    idle = Actions.idle(acting.spec, acting.allowed(info.get(MASK_KEY))[None])
    rewards = env.step(acting.write(idle.continuous[0], idle.discrete[0]))[1]
    return bool(np.shape(rewards) == (len(acted),))


class TupleTeam:
    """Such an environment as a parallel one, whose agents form one group."""

    is_team = True

    def __init__(self, env: Any) -> None:
        self.env = env
        self.possible_agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.agents: list[str] = []
        self.metadata = env.metadata
        self.render_mode = env.render_mode
        self.close = env.close
        self._latest_actions: dict[str, Any] = {}

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> Any:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None) -> tuple[dict[str, Any], ...]:
        observations, info = self.env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return self._by_agent(observations), self._infos(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        self._latest_actions.update(actions)  # the tuple needs an entry for an agent that has ended, too
        joint_action = tuple(self._latest_actions[agent] for agent in self.possible_agents)
        observations, rewards, terminated, truncated, info = self.env.step(joint_action)
        terminated, truncated = self._flags(terminated), self._flags(truncated)
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return self._by_agent(observations), self._by_agent(rewards), terminated, truncated, self._infos(info)

    def render(self) -> Any:
        # Environments that began under Gym, such as RWARE, open a window unless they are told the mode in each call.
        if "mode" in inspect.signature(self.env.unwrapped.render).parameters:
            return self.env.unwrapped.render(mode=self.render_mode)
        return self.env.render()

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

    def _flags(self, flags: Any) -> dict[str, Any]:
        """Give each agent its own flag, or the one that stands for all."""
        return self._by_agent(np.broadcast_to(flags, len(self.possible_agents)).tolist())

    def _infos(self, info: Mapping[str, Any]) -> dict[str, Any]:
        """Give each agent the one info, with its own part of the mask."""
        if info.get(MASK_KEY) is None:
            return dict.fromkeys(self.possible_agents, info)
        return {agent: {**info, MASK_KEY: mask} for agent, mask in self._by_agent(info[MASK_KEY]).items()}
