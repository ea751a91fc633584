"""Training from demonstrations alone. A step of such a run is one update."""

import dataclasses
import logging
import math
from collections.abc import Iterator, Mapping

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.unity.demos import read_demos
from unity_rl.errors import BadInputError
from unity_rl.settings.agent import OfflineSettings
from unity_rl.settings.config import Config
from unity_rl.settings.section import validate
from unity_rl.spec import Array, Constraints, Parameters
from unity_rl.steps import Actions, BrainStep, Records, Step
from unity_rl.training.trainer_group import Resumption, TrainerGroup

log = logging.getLogger(__name__)
CHUNK = 256


class Demonstrations:
    """The episodes of one behaviour, divided into those to learn from and those to judge by."""

    def __init__(self, config: Config, constraints: Constraints | None) -> None:
        given = {key: value for key, value in config.agent.items() if key in ("demos", "held_out")}
        settings = validate(OfflineSettings, given, ("agent",))
        if settings.demos is None:
            raise BadInputError(
                f"{config.agent.get('algo')} learns from demonstrations. Name a .demo file or a folder with --demos."
            )
        without_scene = "path" not in config.env.model_fields_set
        if config.run.episodes or (without_scene and config.run.target_return is not None):
            raise BadInputError("A run on demonstrations takes no run.episodes, and a target_return only with --env.")
        self._files = files = read_demos(settings.demos, config.env)
        self.spec, self._constraints = files[0].spec, constraints
        if not any(math.prod(self.spec.sensors[index].shape) for index in self.spec.sensed):
            raise BadInputError(
                f"{settings.demos} holds no observations, so there is nothing to act on. Give the agent a sensor, or "
                "a Vector Observation Space Size above 0, and record it again."
            )
        episodes = [episode for file in files for episode in file.labelled]
        if sum(map(len, episodes)) < 2:
            raise BadInputError(f"{settings.demos} holds fewer than two usable decisions. Record for longer.")
        if len(episodes) == 1:  # its end is held out
            (whole,) = episodes
            training_length = min(max(round(len(whole) * (1 - settings.held_out)), 1), len(whole) - 1)
            episodes = list(whole.cut(training_length))
        else:
            episodes = [episodes[index] for index in np.random.default_rng(config.run.seed).permutation(len(episodes))]
        held = min(max(round(len(episodes) * settings.held_out), 1), len(episodes) - 1)
        self.training, self.held_out = episodes[:-held], episodes[-held:]

    def build_trainers(self, config: Config, env: Env | None, resumption: Resumption | None) -> "OfflineTrainers":
        """Return a trainer that holds the training episodes. In a scene, it serves the brain that they fit."""
        if env:
            fitting = [spec for spec in env.brains.values() if spec.fits(self.spec)]
            if not fitting:
                offered = "; ".join(f"{spec.name} has {spec}" for spec in env.brains.values())
                raise BadInputError(f"The demonstrations have {self.spec}, but {offered}. Record them in this scene.")
            self.spec = max(fitting, key=lambda spec: spec.behavior == self.spec.behavior)
        elif any(sensor.kind == "buffer" for sensor in self.spec.sensors):
            log.warning(
                f"Buffer sensors are exported for {self.spec.runtime}, which is a guess. Pass --env to be sure."
            )
        for file in self._files:
            file.take_float_order(self.spec if env else None)
        first = Step({self.spec.name: BrainStep(Records.empty(self.spec), self.training[0].records(0, 1))})
        rows = sum(len(episode) + 1 for episode in self.training)
        group = OfflineTrainers({self.spec.name: self.spec}, config, [first], resumption, rows)
        (trainer,) = group.trainers
        obeys_constraints = "permitted" in trainer.algorithm.notes(trainer.plan.settings, trainer.team.roles[0])
        if self._constraints and not obeys_constraints:
            raise BadInputError(f"`constraints` is for inverse-q, and this run uses {trainer.plan.algo}. Remove it.")
        if not trainer.buffer.written.any():
            for step, actions in self.steps(obeys_constraints):
                trainer.store(step, actions)
        return group

    def steps(self, notes_permitted: bool) -> Iterator[tuple[Step, dict[str, Actions]]]:
        """Yield the training episodes as a player would have sent them, side by side, with the expert's answers."""
        for first in range(0, len(self.training), CHUNK):
            episodes = self.training[first : first + CHUNK]
            for time in range(max(map(len, episodes)) + 1):
                playing = [(agent, episode) for agent, episode in enumerate(episodes) if time <= len(episode)]
                records = Records.join([episode.records(time, time + 1) for _, episode in playing])
                idle = Actions.zeros(self.spec.actions, 1)
                actions = Actions.join(
                    [
                        episode.file.actions(episode.start + time, episode.start + time + 1)
                        if time < len(episode)
                        else idle
                        for _, episode in playing
                    ]
                )
                last = np.array([time == len(episode) for _, episode in playing])
                ending = last & [episode.finished for _, episode in playing]
                records = dataclasses.replace(records, ids=np.array([agent for agent, _ in playing]))
                notes = {"permitted": self._permitted(records)} if notes_permitted else {}
                records = dataclasses.replace(records, allowed=records.allowed | (self.taken(actions) & ~last[:, None]))
                # A time limit is replayed as one more decision, which keeps what is permitted there.
                ending &= ~records.truncated
                step = Step(
                    {self.spec.name: BrainStep(records.take(ending), records.take(~ending))},
                    restarted=[] if time else [0],
                )
                yield step, {self.spec.name: dataclasses.replace(actions, notes=notes).take(~ending)}

    def taken(self, actions: Actions) -> Array:
        """Return a mask of the choices that were taken. The expert could make those, whatever its mask says."""
        taken = np.zeros((len(actions.discrete), self.spec.actions.choices), bool)
        starts = np.array([span.start for span in self.spec.actions.branch_slices], np.int64)
        np.put_along_axis(taken, actions.discrete + starts, True, axis=1)
        return taken

    def _permitted(self, records: Records) -> Array:
        permitted = records.allowed
        if self._constraints:
            given = np.asarray(self._constraints(records.observations), bool)
            if given.shape != permitted.shape:
                raise BadInputError(
                    f"`constraints` should return an array shaped {permitted.shape}, not {given.shape}."
                )
            permitted = permitted & given
        if not all(permitted[:, span].any(1).all() for span in self.spec.actions.branch_slices):
            raise BadInputError("`constraints` forbids every choice of a branch in some state. Leave one permitted.")
        return permitted


class OfflineTrainers(TrainerGroup):
    """The buffer is full from the start, so a round only counts its update."""

    def observe(self, step: Step, actions: Mapping[str, Actions]) -> Step:
        self.counter.done[self.trained[0]] += 1
        return step


class NoScene(Env):
    """What the loop exchanges with: no agent ever reports."""

    def __init__(self) -> None:
        self.brains = {}

    def reset(self) -> Step:
        return Step({})

    receive = reset

    def send(self, actions: Mapping[str, Actions]) -> None: ...

    def set_parameters(self, parameters: Parameters) -> None: ...

    def close(self) -> None: ...
