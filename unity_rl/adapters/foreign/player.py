"""Steps a Gymnasium or PettingZoo environment, and restarts it when its last agent is done."""

import itertools
import logging
import re
import sys
import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from PIL import Image

from unity_rl.adapters.base import Env
from unity_rl.adapters.foreign.acting import Acting
from unity_rl.adapters.foreign.infos import Infos
from unity_rl.adapters.foreign.reports import Report, added_observations, described_by, poses_of, read_report
from unity_rl.adapters.foreign.sensing import MASK_KEY, Sensing
from unity_rl.errors import BadInputError, RunError
from unity_rl.extra import INSTALL
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import Array, BrainSpec, Parameters
from unity_rl.steps import Actions, BrainStep, NamedColumns, Records, Step

log = logging.getLogger(__name__)
LARGEST_STATE = 4096

# Closing one environment quits pygame for all of them, so the last player to close does it for the others.
_OPEN: "weakref.WeakSet[ForeignPlayer]" = weakref.WeakSet()
_TO_CLOSE: list[Any] = []
_CLOSING = threading.Lock()  # a pool closes its players at once


class _Row(NamedTuple):
    """One agent's report, which becomes a row of its brain's records."""

    id: int
    observations: list[Array]
    reward: float
    allowed: Array
    state: Array
    truncated: bool = False
    report: Report = Report()


class _Brain:
    """The agents that share a name prefix and their spaces."""

    def __init__(self, name: str, observation_space: Any, action_space: Any, stack: int, state_size: int) -> None:
        self.spaces = observation_space, action_space
        self.sensing = Sensing(observation_space, stack)
        self.acting = Acting(action_space)
        self.spec = BrainSpec(name, self.sensing.sensors, self.acting.spec, state_size=state_size)
        self.is_described = False
        self._stack = stack
        self._nobody = Records.empty(self.spec)

    def describe(self, info: Any) -> None:
        """Complete `spec` with what the first info of any of its agents says."""
        self.is_described = True
        self.spec = described_by(self.spec, info, self._stack)
        self._nobody = Records.empty(self.spec)

    def observe(self, observation: Any, info: Any, previous: list[Array] | None) -> list[Array]:
        """Return an array for each sensor: first those of the observation, and then those that infos fill."""
        count = len(self.sensing.sensors)
        sensed = self.sensing.read(observation, previous and previous[:count])
        return sensed + added_observations(self.spec.sensors[count:], info, previous and previous[count:])

    def records(self, rows: Sequence[_Row], group: int) -> Records:
        if not rows:
            return self._nobody
        ids, observations, rewards, allowed, states, truncated, reports = zip(*rows, strict=True)
        return Records(
            ids=np.array(ids, np.int64),
            observations=[np.array(sensor) for sensor in zip(*observations, strict=True)],
            rewards=np.array(rewards, np.float32),
            groups=np.full(len(rows), group, np.int64),
            group_rewards=np.zeros(len(rows), np.float32),
            allowed=np.array(allowed),
            truncated=np.array(truncated, bool),
            state=np.array(states) if self.spec.state_size else None,
            reward_parts=NamedColumns.of([report.reward_parts for report in reports]),
            events=NamedColumns.of([report.events for report in reports]),
            poses=poses_of(reports),
        )


@dataclass
class _Agent:
    id: int
    brain: _Brain


def _state_size(env: Any) -> int:
    """Return the number of values in the environment's `state()`, or 0 if that is not kept.

    PettingZoo declares a `state_space` where `state()` works. A picture of the whole scene is too large to keep.
    """
    space = getattr(env, "state_space", None)
    size = gymnasium.spaces.flatdim(space) if space is not None and space.is_np_flattenable else 0
    return size if size <= LARGEST_STATE else 0


def _step_seconds(env: Any) -> float | None:
    """Return the game's time that one step takes, if the environment says how many frames it draws in a second."""
    fps = getattr(env, "metadata", {}).get("render_fps")
    return 1 / fps if isinstance(fps, int | float) and 0 < fps < float("inf") else None


class ForeignPlayer(Env):
    """One Gymnasium or PettingZoo environment as a player, stepped in this process."""

    def __init__(self, env: Any, settings: EnvSettings, seed: int) -> None:
        """Take over `env`, which has PettingZoo's parallel interface."""
        self.brains = {}
        is_gymnasium = hasattr(env, "is_single") or hasattr(env, "is_team")
        self.description = f"{'Gymnasium' if is_gymnasium else 'PettingZoo'}, in this process"
        self._group = 1 if hasattr(env, "is_team") and len(env.possible_agents) > 1 else 0  # 0 stands for none
        self._env = env
        self._settings = settings
        self._seed: int | None = seed
        modes = getattr(env, "metadata", {}).get("render_modes", ())
        self._renders = "rgb_array" in modes and getattr(env, "render_mode", None) == "rgb_array"
        self._agents: dict[Hashable, _Agent] = {}
        self._brains_by_prefix: dict[str, list[_Brain]] = {}  # by the prefix of their agents' names
        self._deciding: dict[Hashable, _Row] = {}  # the live agents, in the order of their decisions
        self._actions: dict[Hashable, Any] = {}
        self._state_size = _state_size(env)
        self._state = np.zeros(self._state_size, np.float32)
        _OPEN.add(self)
        try:
            if settings.pixels and not self._renders:
                raise BadInputError(f"env.pixels needs an rgb_array renderer, and {settings.path} has none. Remove it.")
            for name in getattr(env, "possible_agents", ()):
                spec = self._agent(name).brain.spec
                self.brains[spec.name] = replace(spec, possible_agents=self.brains[spec.name].possible_agents + 1)
        except BaseException:
            self.close()
            raise

    def set_parameters(self, parameters: Parameters) -> None:
        if parameters:
            raise BadInputError(f"{self._settings.path} has no environment parameters. Pass KEY=VALUE in env.args.")

    def reset(self) -> Step:
        self._restart()
        return Step(self._brain_steps({}), restarted=(0,))

    def send(self, actions: Mapping[str, Actions]) -> None:
        self._actions = {}
        rows = dict.fromkeys(self.brains, 0)
        for name in self._deciding:
            brain = self._agents[name].brain
            given = actions[brain.spec.name]
            row = rows[brain.spec.name]
            self._actions[name] = brain.acting.write(given.continuous[row], given.discrete[row])
            rows[brain.spec.name] += 1

    def receive(self) -> Step:
        observations, rewards, terminated, truncated, infos = self._env.step(self._actions)
        self._read_state()
        frame = self._frame()
        present = set(self._env.agents)
        acted = self._deciding
        self._deciding = {}
        ended = {}
        stats = []
        for name, before in acted.items():
            row = before  # some environments give a departing agent no last observation
            if name in observations:
                row = self._row(name, observations[name], infos.get(name), frame, before.observations)
            reward = np.asarray(rewards.get(name, 0.0)).item()
            row = row._replace(reward=reward, state=self._state, report=read_report(infos.get(name)))
            self._infos.add(name, infos.get(name))
            if terminated.get(name) or truncated.get(name) or name not in present:
                stats += self._infos.end(name)
                ended[name] = row._replace(truncated=bool(truncated.get(name)) and not terminated.get(name))
            else:
                self._deciding[name] = row
        for name in self._env.agents:
            if name not in acted and not (terminated.get(name) or truncated.get(name)):
                self._deciding[name] = self._first_row(name, observations[name], infos.get(name), frame)
        if not self._deciding:
            self._restart()
        return Step(self._brain_steps(ended), stats)

    def render(self) -> Array | None:
        try:
            frame = self._env.render() if self._renders else None
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            raise BadInputError(f"{self._settings.path} cannot render: {error}. For pygame, run: {INSTALL}") from None
        except Exception as error:  # each renderer has errors of its own, such as for a missing display
            log.warning(f"{self._settings.path} cannot render: {error}. If it needs a display, run under xvfb-run.")
            self._renders = False
            return None
        return None if frame is None else np.array(np.asarray(frame)[..., :3], np.uint8, order="C")

    def close(self) -> None:
        with _CLOSING:
            if self in _OPEN:
                _OPEN.remove(self)
                _TO_CLOSE.append(self._env)
            while _TO_CLOSE and not (_OPEN and "pygame" in sys.modules):
                _TO_CLOSE.pop().close()

    def _restart(self) -> None:
        observations, infos = self._env.reset(seed=self._seed)
        self._infos = Infos()
        self._seed = None  # later episodes continue the same random stream
        self._read_state()
        frame = self._frame()
        self._deciding = {
            name: self._first_row(name, observations[name], infos.get(name), frame) for name in self._env.agents
        }
        for brain in itertools.chain(*self._brains_by_prefix.values()):
            brain.is_described = True  # the pool now learns of each, also of those whose agents come later
        if not self._deciding:
            raise RunError(f"{self._settings.path} has no agents after a reset. Check env.args.")

    def _read_state(self) -> None:
        if self._state_size:
            flat = gymnasium.spaces.flatten(self._env.state_space, self._env.state())
            self._state = np.nan_to_num(np.asarray(flat, np.float32), posinf=0, neginf=0)

    def _frame(self) -> Array | None:
        """Render the picture that all agents observe under env.pixels. Without that setting, return None."""
        side = self._settings.pixels
        if not side:
            return None
        frame = self.render()
        if frame is None:
            raise RunError(f"{self._settings.path} rendered nothing. Remove env.pixels.")
        return np.asarray(Image.fromarray(frame).resize((side, side), Image.Resampling.BOX))

    def _first_row(self, name: Hashable, observation: Any, info: Any, frame: Array | None) -> _Row:
        """Return the row that begins an agent's episode. It follows no action, so of a report it has only the pose."""
        brain = self._agent(name).brain
        if not brain.is_described:
            brain.describe(info)
            possible_agents = self.brains[brain.spec.name].possible_agents
            self.brains[brain.spec.name] = replace(brain.spec, possible_agents=possible_agents)
        return self._row(name, observation, info, frame)._replace(report=Report(pose=read_report(info).pose))

    def _row(
        self, name: Hashable, observation: Any, info: Any, frame: Array | None, previous: list[Array] | None = None
    ) -> _Row:
        agent = self._agent(name)
        mask = observation.get(MASK_KEY) if isinstance(observation, dict) else None
        if mask is None and info:
            mask = info.get(MASK_KEY)
        observations = agent.brain.observe(observation if frame is None else frame, info, previous)
        return _Row(agent.id, observations, 0.0, agent.brain.acting.allowed(mask), self._state)

    def _brain_steps(self, ended: Mapping[Hashable, _Row]) -> dict[str, BrainStep]:
        """Sort these terminals and the waiting decisions by brain."""
        terminals: defaultdict[_Brain, list[_Row]] = defaultdict(list)
        decisions: defaultdict[_Brain, list[_Row]] = defaultdict(list)
        for name, row in ended.items():
            terminals[self._agents[name].brain].append(row)
        for name, row in self._deciding.items():
            decisions[self._agents[name].brain].append(row)
        steps = {
            brain.spec.name: BrainStep(
                brain.records(terminals[brain], self._group), brain.records(decisions[brain], self._group)
            )
            for brain in {*terminals, *decisions}
        }
        return dict(sorted(steps.items()))

    def _agent(self, name: Hashable) -> _Agent:
        if name not in self._agents:
            self._agents[name] = _Agent(len(self._agents), self._brain_for(name))
        return self._agents[name]

    def _brain_for(self, agent: Hashable) -> _Brain:
        """Find or add the brain of the agents that have this one's spaces, and its name apart from a final number."""
        if side := self._settings.pixels:
            observation_space = gymnasium.spaces.Box(0, 255, (side, side, 3), np.uint8)
        else:
            observation_space = self._env.observation_space(agent)
        spaces = observation_space, self._env.action_space(agent)
        prefix = str(agent)
        if not hasattr(self._env, "is_single"):
            prefix = re.sub(r"[-_ ]?\d+$", "", prefix) or "agent"
        namesakes = self._brains_by_prefix.setdefault(prefix, [])
        for brain in namesakes:
            if brain.spaces == spaces:
                return brain
        name = str(agent) if namesakes else prefix
        while name in self.brains:
            name += "_"
        brain = _Brain(name, *spaces, self._settings.frame_stack, self._state_size)
        brain.spec = replace(brain.spec, decision_seconds=_step_seconds(self._env))
        namesakes.append(brain)
        self.brains[name] = brain.spec
        return brain
