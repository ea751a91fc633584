"""One brain's agents as a Gymnasium vector environment."""

import itertools
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from unity_rl.adapters.base import Env
from unity_rl.adapters.views.common import SeedWarning, check_patience, idle_actions, picture
from unity_rl.adapters.views.masked_spaces import with_flat_masks
from unity_rl.adapters.views.spaces import BrainSpaces
from unity_rl.errors import BadInputError, suggest
from unity_rl.spec import Array, behavior_of
from unity_rl.steps import Actions, Records, best_allowed

log = logging.getLogger(__name__)
MAX_SEARCH_EXCHANGES = 1000


@dataclass
class _Slot:
    """A sub-environment. It follows one agent, and after that agent's end the same id or a newcomer."""

    agent: int | None = None
    vacant: bool = True
    latest: Records | None = None  # None until an episode's first decision
    has_asked: bool = False  # it has asked for a decision since the user's last step
    reward: float = 0.0
    next_reward: float = 0.0  # earned by the next episode while the user has yet to hear of this one's end
    final: Records | None = None
    truncated: bool = False

    def earn(self, record: Records) -> None:
        """Add a record's reward to this step's, or to the next one's if the user has yet to hear of an end."""
        reward = float(record.rewards[0] + record.group_rewards[0])
        if self.final is None:
            self.reward += reward
        else:
            self.next_reward += reward

    def end(self, final: Records | None, truncated: bool) -> None:
        """Vacate the slot. Of several ends within one step, the user sees the first."""
        if self.final is None:
            self.final = final
            self.truncated = truncated
        self.vacant = True
        self.has_asked = False
        self.latest = None
        self.next_reward = 0.0

    def show_as_new(self) -> None:
        """Make this step look like a reset. What the episode has earned so far is paid with its next step."""
        if self.final is None:
            self.next_reward = self.reward
        self.reward = 0.0
        self.final = None
        self.truncated = False

    def begin_step(self) -> None:
        """Forget what the user's last step has shown."""
        self.reward = self.next_reward
        self.next_reward = 0.0
        self.final = None
        self.truncated = False


def _offered_mode(wanted: AutoresetMode | str) -> AutoresetMode:
    for mode in (AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP):
        if wanted in (mode, mode.name, mode.value):
            return mode
    raise BadInputError(
        f"Unity restarts episodes by itself, so autoreset_mode is SAME_STEP or NEXT_STEP, not {wanted}."
    )


class VectorView(VectorEnv[Any, Any, Any]):
    """One brain's agents as sub-environments. A step lasts until each of them has asked for a decision."""

    def __init__(self, env: Env, brain: str | None, autoreset_mode: AutoresetMode | str = "SAME_STEP") -> None:
        self.env = env
        self.autoreset_mode = _offered_mode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": ["rgb_array"]}
        self.render_mode = "rgb_array"
        self._step = env.reset()
        self.brain = self._find_brain(brain)
        self.num_envs = self._count_agents()
        self._spaces = BrainSpaces(env.brains[self.brain])
        self.single_observation_space = self._spaces.observation_space()
        plain_space = self._spaces.action_space()
        actions = self._spaces.spec.actions
        self.single_action_space = with_flat_masks(plain_space, actions)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = with_flat_masks(batch_space(plain_space, self.num_envs), actions)
        self._slots: list[_Slot] = []
        self._warned = False
        self._seed_warning = SeedWarning()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start new episodes. `seed` does not reach the scene: a player is seeded when it is launched."""
        if options and "reset_mask" in options:
            raise BadInputError("Unity cannot reset single agents. Call reset() without reset_mask.")
        super().reset(seed=seed)
        self._seed_warning.give_for(seed)
        self._slots = [_Slot() for _ in range(self.num_envs)]
        self._step = self.env.reset()
        self._read_step()
        self._simulate(Actions.zeros(self._spaces.spec.actions, self.num_envs))
        for slot in self._slots:
            slot.final = None
            slot.next_reward = 0.0
        return self._observed()

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        if not self._slots:
            raise BadInputError("step() needs a reset() before it.")
        given = self._spaces.actions(actions, self.num_envs, f"{self.num_envs} agents of {self.brain}")
        is_next_step = self.autoreset_mode is AutoresetMode.NEXT_STEP
        restarting = [index for index, slot in enumerate(self._slots) if is_next_step and slot.final is not None]
        for slot in self._slots:
            slot.begin_step()
        if len(restarting) < self.num_envs:  # otherwise the first observations are there already
            self._play(given, restarting)
        for index in restarting:
            self._slots[index].show_as_new()
        observations, infos = self._observed(show_finals=is_next_step)
        for index, slot in enumerate(self._slots):
            if slot.final is not None and not is_next_step:
                self._add_info(infos, {"final_obs": self._spaces.observation(slot.final), "final_info": {}}, index)
        ended = np.array([slot.final is not None for slot in self._slots])
        truncated = np.array([slot.truncated for slot in self._slots])
        return observations, np.array([slot.reward for slot in self._slots]), ended & ~truncated, truncated, infos

    def render(self) -> tuple[Any, ...] | None:
        frame = picture(self.env, self._step)
        return None if frame is None else (frame,) * self.num_envs

    def close_extras(self, **_: Any) -> None:
        self.env.close()

    def _find_brain(self, wanted: str | None) -> str:
        for _ in range(MAX_SEARCH_EXCHANGES):  # a brain is known only once one of its agents has reported
            matches = [name for name in self.env.brains if wanted in (None, name, behavior_of(name))]
            if len(matches) > 1:
                raise BadInputError(f"Several brains could be meant. Pass brain= one of: {', '.join(matches)}.")
            if matches:
                return matches[0]
            self._step = self.env.step(idle_actions(self.env, self._step))
        raise BadInputError(f"There is no brain '{wanted}'. {suggest(wanted or '', self.env.brains)}")

    def _count_agents(self) -> int:
        """Count the agents that decide before any of them reports a second time."""
        seen: set[int] = set()
        for exchanges in itertools.count():
            if reports := self._step.brains.get(self.brain):
                deciding = set(reports.decisions.ids.tolist())
                if seen & (deciding | set(reports.terminals.ids.tolist())):
                    break
                seen |= deciding
            check_patience(exchanges, f"The agents of {self.brain}", "Choose another brain.")
            self._step = self.env.step(idle_actions(self.env, self._step))
        return len(seen)

    def _play(self, actions: Actions, restarting: list[int]) -> None:
        """Play one step. Unity cannot hold an agent back, so one whose episode the user has yet to see begin idles."""
        for index in restarting:
            first = self._slots[index].latest
            assert first is not None
            idle = Actions.idle(self._spaces.spec.actions, first.allowed)
            actions.continuous[index], actions.discrete[index] = idle.continuous[0], idle.discrete[0]
        for slot in self._slots:
            slot.has_asked = False
        self._simulate(actions)

    def _simulate(self, actions: Actions) -> None:
        """Simulate until every slot has asked for a decision."""
        for exchanges in itertools.count():
            if all(slot.has_asked for slot in self._slots):
                return
            check_patience(exchanges, f"An agent of {self.brain}", "For agents that come and go, use as_pettingzoo.")
            self._step = self.env.step(self._answer(actions))
            self._read_step()

    def _answer(self, actions: Actions) -> dict[str, Actions]:
        """Return the actions for the latest step: the user's for the agents in slots, and idle ones for the rest."""
        answer = idle_actions(self.env, self._step)
        if self.brain in answer:
            rows = answer[self.brain]
            decisions = self._step.brains[self.brain].decisions
            slot_indices = self._slot_indices()
            for row, agent in enumerate(decisions.ids.tolist()):
                if agent in slot_indices:
                    index = slot_indices[agent]
                    rows.continuous[row], rows.discrete[row] = actions.continuous[index], actions.discrete[index]
                    if self._slots[index].has_asked:
                        rows.discrete[row] = self._repeated(actions.discrete[index], decisions.allowed[row])
        return answer

    def _repeated(self, choices: Array, allowed: Array) -> Array:
        """Return the same choices again, as far as the new mask allows them."""
        if not self._warned:
            self._warned = True
            log.warning(
                f"The agents of {self.brain} do not all decide together, so the early ones repeat their action "
                "while they wait. as_pettingzoo shows every decision."
            )
        spec = self._spaces.spec.actions
        scores = np.zeros(len(allowed))
        for choice, span in zip(choices, spec.branch_slices, strict=True):
            scores[span.start + choice] = 1
        return np.asarray(best_allowed(spec, scores[None], allowed[None])[0])

    def _slot_indices(self) -> dict[int | None, int]:
        return {slot.agent: index for index, slot in enumerate(self._slots) if not slot.vacant}

    def _read_step(self) -> None:
        """Give the latest step's terminals and decisions to their slots."""
        step = self._step
        for slot in self._slots:
            if slot.agent is not None and not slot.vacant and step.abandons(slot.agent):
                slot.end(slot.latest, truncated=True)
        if self.brain not in step.brains:
            return
        terminals, decisions = step.brains[self.brain]
        slots = {slot.agent: slot for slot in self._slots}
        for row, agent in enumerate(terminals.ids.tolist()):
            if agent in slots and not slots[agent].vacant:
                final = terminals.take(slice(row, row + 1))
                slots[agent].earn(final)
                slots[agent].end(final, bool(final.truncated[0]))
        # Known ids come first, so that each gets its own slot back before newcomers fill the rest.
        ids = decisions.ids.tolist()
        for row in sorted(range(len(ids)), key=lambda row: (ids[row] not in slots, ids[row])):
            agent_slot = slots.get(ids[row]) or next((slot for slot in self._slots if slot.vacant), None)
            if agent_slot is None:
                continue
            agent_slot.latest = decisions.take(slice(row, row + 1))
            if not agent_slot.vacant:
                agent_slot.earn(agent_slot.latest)
            agent_slot.agent = ids[row]
            agent_slot.vacant = False
            agent_slot.has_asked = True

    def _observed(self, show_finals: bool = False) -> tuple[Any, dict[str, Any]]:
        """Return the batch of observations and its infos. With `show_finals`, an ended slot shows its last one."""
        shown = [slot.final if show_finals and slot.final is not None else slot.latest for slot in self._slots]
        latest = Records.join([record for record in shown if record is not None])
        infos = {}
        if self._spaces.spec.actions.branches:
            infos = {"action_mask": latest.allowed.copy(), "_action_mask": np.ones(self.num_envs, bool)}
        return self._spaces.observation(latest, slice(None)), infos
