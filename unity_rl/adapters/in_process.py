"""A built-in scene without the wire. It yields the very steps that the stand-in player would."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.unity.observations import sensor_group
from unity_rl.scenes.player.academy import Academy
from unity_rl.scenes.player.options import PlayerOptions
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import Array, BrainSpec, Parameters, drawer_of
from unity_rl.steps import Actions, Step


class InProcessScene(Env):
    def __init__(self, options: PlayerOptions, settings: EnvSettings, seed: int) -> None:
        self._academy = Academy(options.build_scene(seed), options.camera, options.behavior_name)
        self._settings = settings
        self._seed = seed
        self._actions: Mapping[str, Actions] = {}
        self.brains = {}
        self.description = "simulated in this process"

    def set_parameters(self, parameters: Parameters) -> None:
        for name, value in parameters.items():
            self._academy.scene.samplers[name] = drawer_of(name, value, self._seed)

    def reset(self) -> Step:
        return self._learn_brains(dataclasses.replace(self._academy.reset(), restarted=(0,)))

    def send(self, actions: Mapping[str, Actions]) -> None:
        self._actions = actions

    def receive(self) -> Step:
        return self._learn_brains(self._academy.step(self._actions))

    def _learn_brains(self, step: Step) -> Step:
        """Add the brains that appear in this step for the first time, and return the step."""
        for name in step.brains:
            if name not in self.brains:
                self.brains[name] = self._with_sensor_groups(self._academy.brains[name])
        return step

    def _with_sensor_groups(self, spec: BrainSpec) -> BrainSpec:
        sensors = [
            dataclasses.replace(sensor, group=sensor_group(sensor.name, sensor.shape, self._settings))
            for sensor in spec.sensors
        ]
        return dataclasses.replace(spec, sensors=tuple(sensors))

    def render(self) -> Array | None:
        scene = self._academy.scene
        return np.asarray(scene.draw(0)) if scene.arenas == 1 else None

    def close(self) -> None:
        """Do nothing, since nothing runs apart from this object."""
