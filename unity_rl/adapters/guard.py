"""Checks what passes between any environment and its user: bad numbers, blank cameras and misshapen actions."""

import dataclasses
import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.better_agent import BetterAgent
from unity_rl.adapters.pool import Pool
from unity_rl.errors import BadInputError, RunError, suggest
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import Array, BrainSpec, Parameters, SensorSpec
from unity_rl.steps import Actions, BrainStep, Records, Stat, Step, local_id

log = logging.getLogger(__name__)
CAMERA_TRIAL_STEPS = 200
CAMERA_TRIAL_SECONDS = 5.0
MAX_STEPS_ALL_DROPPED = 20_000


def find_bad_numbers(spec: BrainSpec, records: Records) -> dict[int, str]:
    """Find the agents with a NaN or an infinity, and say for each where its first one is."""
    sensors_read = (*spec.sensed, *spec.sensors_in("critic"))
    sensors = [(spec.sensors[index], records.observations[index]) for index in sensors_read]
    columns = [(f"sensor {sensor.name}", values, sensor.value_names) for sensor, values in sensors]
    # A bad part spoils the whole reward, so the parts come first: their names say more.
    for kind, named in (("reward parts", records.reward_parts), ("events", records.events)):
        if named:
            columns.append((kind, named.values, named.names))
    columns += [("reward", records.rewards, ()), ("group reward", records.group_rewards, ())]
    problems: dict[int, str] = {}
    for name, values, value_names in columns:
        finite = np.isfinite(values)
        if finite.all():
            continue
        for row, *index in np.argwhere(~finite).tolist():
            agent = int(records.ids[row])
            place = f"{name}, index {', '.join(map(str, index))}" if index else name
            if value_names and value_names[index[0]]:
                place += f" ({value_names[index[0]]})"
            problems.setdefault(agent, f"Brain {spec.name}, agent {local_id(agent)}, {place} is {values[row, *index]}")
    return problems


def _newest_planes(sensor: SensorSpec) -> int:
    """Count the planes that hold the current frame.

    The older ones of a stack start as zeros, even on a blank camera.
    """
    if stacked := re.match(r"StackingSensor_size([1-9]\d*)_", sensor.name):
        return max(1, sensor.shape[0] // int(stacked[1]))
    return 1 if sensor.shape[0] % 3 else 3


@dataclasses.dataclass
class _CameraTrial:
    """A camera that has shown nothing but its first frame so far."""

    first_frame: Array
    started_at: float
    steps: int = 0

    def is_over(self) -> bool:
        is_late = self.steps >= 20 and time.monotonic() - self.started_at > CAMERA_TRIAL_SECONDS
        return self.steps >= CAMERA_TRIAL_STEPS or is_late


class Guard(Env):
    """A pool of players whose steps and actions are checked. Agents with bad numbers are dropped, or stop the run."""

    def __init__(self, pool: Pool, settings: EnvSettings) -> None:
        self.pool = pool
        self.brains = pool.brains
        self.description = ""
        self.dropped_episodes = 0
        self.settings = settings
        self._better_agent: BetterAgent | None = None
        self._unanswered: Step | None = None  # as the players sent it, dropped agents included
        self._dropping: set[int] = set()  # the agents that idle, unseen, until their episodes end
        self._bad_stats: set[str] = set()
        self._steps_all_dropped = 0
        self._warned_of_vanishing = False
        self._camera_trials: dict[tuple[str, int], _CameraTrial] = {}  # by brain and sensor
        self._judged_cameras: set[tuple[str, int]] = set()

    def set_parameters(self, parameters: Parameters) -> None:
        self.pool.set_parameters(parameters)

    def render(self) -> Array | None:
        return self.pool.render()

    def close(self) -> None:
        self.pool.close()

    def reset(self) -> Step:
        self.pool.recording = self.recording
        step = self._checked(self.pool.reset())
        if not self.description:
            self.description = self.pool.description
            self._check_sensor_patterns()
        return step

    def receive(self) -> Step:
        if self._unanswered is not None or not self.description:
            raise BadInputError("receive() needs a send() before it, and reset() comes first of all.")
        self.pool.recording = self.recording
        return self._checked(self.pool.receive())

    def send(self, actions: Mapping[str, Actions]) -> None:
        if self._unanswered is None:
            raise BadInputError("send() answers a step: call reset() or receive() first.")
        for name in actions:
            if name not in self.brains:
                raise BadInputError(f"There is no brain '{name}'. {suggest(name, self.brains)}")
        complete = {}
        for name, (_, decisions) in self._unanswered.brains.items():
            if len(decisions):
                complete[name] = self._completed(self.brains[name], decisions, actions.get(name))
        self._unanswered = None
        self.pool.send(complete)

    def _completed(self, spec: BrainSpec, decisions: Records, given: Actions | None) -> Actions:
        """Check the user's actions, and return them with idle ones added for the agents that are being dropped."""
        kept = ~np.isin(decisions.ids, list(self._dropping)) if self._dropping else None
        count = len(decisions) if kept is None else int(kept.sum())
        given = given or Actions.zeros(spec.actions, 0)
        wanted = (count, spec.actions.continuous), (count, len(spec.actions.branches))
        shapes = np.shape(given.continuous), np.shape(given.discrete)
        if shapes != wanted:
            raise BadInputError(f"{spec.name} needs continuous and discrete actions shaped {wanted}, not {shapes}.")
        if not np.isfinite(given.continuous).all():
            raise RunError(f"An action for {spec.name} is not finite, and was not sent. The policy has diverged.")
        if spec.actions.branches and given.discrete.dtype.kind not in "iu":
            raise BadInputError(f"The discrete actions for {spec.name} should be integers, not {given.discrete.dtype}.")
        if spec.actions.branches and ((given.discrete < 0) | (given.discrete >= spec.actions.branches)).any():
            raise BadInputError(f"A discrete action for {spec.name} lies outside its {spec.actions}.")
        if kept is None:
            return given
        actions = Actions.idle(spec.actions, decisions.allowed)
        actions.continuous[kept], actions.discrete[kept] = given.continuous, given.discrete
        return actions

    def _checked(self, step: Step) -> Step:
        """Return the step as the user gets it: without the agents and statistics that hold bad numbers."""
        self._unanswered = step
        if step.restarted:
            self._dropping = {agent for agent in self._dropping if not step.abandons(agent)}
        if step.dropped and not self._warned_of_vanishing:
            self._warned_of_vanishing = True
            log.warning(
                f"Agent {local_id(step.dropped[0])} stopped asking for decisions without ending its episode, so such "
                "episodes are dropped. Call EndEpisode before you remove an agent, or disable its Agent component."
            )
        self._dropping.difference_update(step.dropped)
        dropped = list(step.dropped)
        brains = {}
        for name, (terminals, decisions) in step.brains.items():
            clean_terminals = self._without_bad(self.brains[name], terminals, dropped)
            self._dropping.difference_update(terminals.ids.tolist())
            brains[name] = BrainStep(clean_terminals, self._without_bad(self.brains[name], decisions, dropped))
            self._watch_cameras(self.brains[name], brains[name].decisions)
        step = dataclasses.replace(step, brains=brains, stats=self._finite_stats(step.stats), dropped=dropped)
        self._steps_all_dropped = 0 if step.decision_count or not self._dropping else self._steps_all_dropped + 1
        if self._steps_all_dropped > MAX_STEPS_ALL_DROPPED:
            raise RunError("Every agent keeps sending NaN or infinity, so nothing can be learnt. Mend the scene.")
        self._better_agent = self._better_agent or BetterAgent(step)
        return self._better_agent.added_to(step)

    def _finite_stats(self, stats: Sequence[Stat]) -> list[Stat]:
        for stat in stats:
            if not math.isfinite(stat.value) and stat.name not in self._bad_stats:
                self._bad_stats.add(stat.name)
                log.warning(f"The statistic '{stat.name}' was {stat.value}. Values that are not finite are skipped.")
        return [stat for stat in stats if math.isfinite(stat.value)]

    def _without_bad(self, spec: BrainSpec, records: Records, dropped: list[int]) -> Records:
        """Return the records of the agents that are not being dropped, and add newly bad ones to `dropped`."""
        if not len(records):
            return records
        for agent, problem in find_bad_numbers(spec, records).items():
            if self.settings.bad_numbers == "stop":
                raise RunError(f"{problem}. Mend the scene, or drop such episodes with --set env.bad_numbers=drop.")
            if agent not in self._dropping:
                self._dropping.add(agent)
                dropped.append(agent)
                self.dropped_episodes += 1
                if self.dropped_episodes.bit_count() == 1:  # ever more rarely
                    log.warning(f"{problem}. Dropping that episode ({self.dropped_episodes} so far).")
        return records.take(~np.isin(records.ids, list(self._dropping))) if self._dropping else records

    def _watch_cameras(self, spec: BrainSpec, records: Records) -> None:
        """Report each camera that does not show two different frames within its first steps."""
        for index, sensor in enumerate(spec.sensors):
            camera = (spec.name, index)
            hidden = sensor.group == "recording" and not self.recording
            rendered = sensor.pixels and not sensor.is_grid  # a grid is empty while nothing is near
            if not rendered or hidden or not len(records) or camera in self._judged_cameras:
                continue
            stacks = records.observations[index]
            frames = stacks[:, -_newest_planes(sensor) :]
            trial = self._camera_trials.pop(camera, None) or _CameraTrial(frames[0].copy(), time.monotonic())
            blank = not np.ptp(trial.first_frame, axis=(1, 2)).any()
            varied = (frames != trial.first_frame).any() or (blank and np.ptp(stacks, axis=(2, 3)).any())
            if varied:
                self._judged_cameras.add(camera)
            elif trial.is_over():
                self._judged_cameras.add(camera)
                self._report_constant(spec, index, blank)
            else:
                trial.steps += 1
                self._camera_trials[camera] = trial

    def _report_constant(self, spec: BrainSpec, index: int, blank: bool) -> None:
        sensor = spec.sensors[index]
        problem = (
            f"The camera {sensor.name} of {spec.name} sends a constant frame. Run without --no-graphics; "
            "on a server, use a virtual display: xvfb-run unity-rl ..."
        )
        if blank and sensor.group == "policy" and self.settings.blank_cameras == "stop":
            raise RunError(f"{problem}\nIf the view is meant to be empty at first, --set env.blank_cameras=warn.")
        log.warning(problem)

    def _check_sensor_patterns(self) -> None:
        """Warn of each pattern in env.record_only and env.critic_only that matches no sensor."""
        sensors = [sensor for spec in self.brains.values() for sensor in spec.sensors]
        for key, patterns, kind, noun in (
            ("record_only", self.settings.record_only, "image", "camera"),
            ("critic_only", self.settings.critic_only, "vector", "vector sensor"),
        ):
            names = [sensor.name for sensor in sensors if sensor.kind == kind]
            for pattern in patterns:
                if not any(fnmatchcase(name, pattern) for name in names):
                    log.warning(f"env.{key}: no {noun} so far matches '{pattern}'. {suggest(pattern, names)}")
