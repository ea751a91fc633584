"""All agents of an `Env` as a PettingZoo parallel environment."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pettingzoo import ParallelEnv

from unity_rl.adapters.base import Env
from unity_rl.adapters.views.common import SeedWarning, check_patience, idle_actions, picture
from unity_rl.adapters.views.spaces import BrainSpaces
from unity_rl.errors import BadInputError
from unity_rl.spec import Array
from unity_rl.steps import Records, Step

ByAgent = dict[str, Any]


@dataclass
class _Episode:
    """One agent's episode, and what it has gathered since the user's last step."""

    name: str
    brain: BrainSpaces
    records: Records  # its latest report is one row of these
    row: int
    reward: float = 0.0
    group_reward: float = 0.0
    deciding: bool = True
    terminated: bool = False
    truncated: bool = False

    def read_report(self, records: Records, row: int) -> None:
        self.records = records
        self.row = row
        self.reward += float(records.rewards[row] + records.group_rewards[row])
        self.group_reward += float(records.group_rewards[row])

    def info(self) -> dict[str, Any]:
        info = {
            "brain": self.brain.spec.name,
            "id": int(self.records.ids[self.row]),
            "group": int(self.records.groups[self.row]),
            "group_reward": self.group_reward,
            "deciding": self.deciding,
        }
        if self.brain.spec.actions.branches:
            info["action_mask"] = self.brain.mask(self.records.allowed[self.row])
        return info


class ParallelView(ParallelEnv):  # type: ignore[misc]
    """All agents as a parallel environment.

    PettingZoo forbids coming back to life, so an agent whose episode has ended idles until the next reset.
    """

    def __init__(self, env: Env) -> None:
        self.env = env
        self.metadata = {"name": "unity_rl", "render_modes": ["rgb_array"], "is_parallelizable": True}
        self.render_mode = "rgb_array"
        self.agents: list[str] = []
        self.possible_agents: list[str] = []
        self.observation_spaces: ByAgent = {}
        self.action_spaces: ByAgent = {}
        self._step = Step({})
        self._live: dict[int, _Episode] = {}
        self._retired: set[int] = set()  # the agents whose episodes have ended since the reset
        self._agent_counts: Counter[str] = Counter()  # since the reset, by the prefix of their names
        self._seed_warning = SeedWarning()
        self.reset()  # a build tells its agents and spaces only by running

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        """Start new episodes. `seed` has no effect: a player is seeded when it is launched."""
        self._seed_warning.give_for(seed)
        self._live = {}
        self._retired = set()
        self._agent_counts = Counter()
        self._step = self.env.reset()
        for exchanges in itertools.count():
            if self._step.decision_count:
                break
            check_patience(exchanges, "The scene's agents", "Check that they have a Decision Requester.")
            self._step = self.env.step({})
        self._read_decisions()
        observations, _, _, _, infos = self._report([])
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self._live:
            raise BadInputError("Every agent's episode has ended. Call reset().")
        answer = idle_actions(self.env, self._step)
        for episode in self._live.values():
            if episode.deciding:
                given = episode.brain.actions(actions.get(episode.name), 1, episode.name)
                rows = answer[episode.brain.spec.name]
                rows.continuous[episode.row], rows.discrete[episode.row] = given.continuous[0], given.discrete[0]
        for episode in self._live.values():
            episode.reward = episode.group_reward = 0.0
            episode.deciding = False
        ended: list[_Episode] = []
        for exchanges in itertools.count():
            check_patience(exchanges, "The live agents", "Call reset().")
            self._step = self.env.step(answer)
            ended += self._read_endings()
            # Agents that appear as the last one ends belong to the next episode.
            if not self._live or self._read_decisions():
                break
            answer = idle_actions(self.env, self._step)
        return self._report(ended)

    def render(self) -> Array | None:
        return picture(self.env, self._step)

    def close(self) -> None:
        self.env.close()

    def _read_endings(self) -> list[_Episode]:
        """Retire the agents whose episodes the latest step ends or abandons, and return those episodes."""
        for agent, episode in self._live.items():
            episode.truncated = self._step.abandons(agent)
        for terminals, _ in self._step.brains.values():
            for row, agent in enumerate(terminals.ids.tolist()):
                ending = self._live.get(agent)
                if ending and not (ending.truncated or ending.terminated):
                    ending.read_report(terminals, row)
                    ending.truncated = bool(terminals.truncated[row])
                    ending.terminated = not ending.truncated
        over = [agent for agent, episode in self._live.items() if episode.terminated or episode.truncated]
        self._retired.update(over)
        return [self._live.pop(agent) for agent in over]

    def _read_decisions(self) -> bool:
        """Take in the latest step's decisions, and say whether a live agent is asking for one."""
        for brain, (_, decisions) in self._step.brains.items():
            for row in np.argsort(decisions.ids).tolist():  # by id, so that names do not depend on Unity's order
                agent = int(decisions.ids[row])
                if episode := self._live.get(agent):
                    episode.read_report(decisions, row)
                    episode.deciding = True
                elif agent not in self._retired:
                    self._live[agent] = self._newcomer(brain, decisions, row)
        return any(episode.deciding for episode in self._live.values())

    def _newcomer(self, brain: str, decisions: Records, row: int) -> _Episode:
        prefix = brain.replace("?team=", "_team")
        spaces = BrainSpaces(self.env.brains[brain])
        name = f"{prefix}_{self._agent_counts[prefix]}"
        self._agent_counts[prefix] += 1
        if name not in self.action_spaces:
            self.possible_agents.append(name)
            self.observation_spaces[name] = spaces.observation_space()
            self.action_spaces[name] = spaces.action_space()
        return _Episode(name, spaces, decisions, row)

    def _report(self, ended: list[_Episode]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        self.agents = [episode.name for episode in self._live.values()]
        episodes = [*self._live.values(), *ended]
        return (
            {episode.name: episode.brain.observation(episode.records, episode.row) for episode in episodes},
            {episode.name: episode.reward for episode in episodes},
            {episode.name: episode.terminated for episode in episodes},
            {episode.name: episode.truncated for episode in episodes},
            {episode.name: episode.info() for episode in episodes},
        )
