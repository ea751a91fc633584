"""Unity's side of the legacy brain protocols."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unity_rl.scenes import SCENES
from unity_rl.scenes.common.scene import Scene
from unity_rl.scenes.player.academy import Academy
from unity_rl.scenes.player.modern_wire import actions_from_floats, encode_png
from unity_rl.scenes.player.options import PlayerOptions
from unity_rl.spec import BrainSpec, drawer_of
from unity_rl.steps import Actions, Records, Step
from unity_rl.wire import LEGACY_METHOD, OK, QUIT, RESET, legacy_schema

FIRST_ID = -1000  # Unity's instance ids are often negative


class LegacyWire:
    """The player's end of a legacy conversation.

    An ending waits for the agent's next decision, and travels with the new episode's first observation.
    """

    method = LEGACY_METHOD

    def __init__(self, options: PlayerOptions) -> None:
        assert options.legacy
        self.port = options.port
        self._options = options
        self._version = options.legacy
        self._message = legacy_schema.message_class(options.legacy)
        self._brains = Academy(options.build_scene(0), options.camera, options.behavior_name).brains
        self._endings: dict[int, tuple[float, bool]] = {}  # by agent: the last reward, and whether time ran out

    def greeting(self) -> bytes:
        floats = [{"key": name, "value": value} for name, value in SCENES[self._options.scene].parameters.items()]
        greeting = {
            "name": "Academy",
            "version": self._version,
            "brains": list(map(self._describe, self._brains.values())),
            "parameters": {"floats": floats},
        }
        message = self._message(header={"status": OK}, unity_output={"rl_initialization_output": greeting})
        return bytes(message.SerializeToString())

    def _describe(self, spec: BrainSpec) -> dict[str, Any]:
        images = [sensor.shape for sensor in spec.sensors if sensor.kind == "image"]
        sizes = spec.actions.branches or [spec.actions.continuous]
        brain = {
            "name": spec.behavior,
            "vector_size": sum(int(np.prod(sensor.shape)) for sensor in spec.sensors if sensor.kind != "image"),
            "stack": 1,
            "cameras": [{"width": width, "height": height, "grey": planes == 1} for planes, height, width in images],
            "action_type": int(not spec.actions.branches),
        }
        if self._version == "API-4":
            return brain | {"action_size": sizes[0], "observation_type": 1, "brain_type": legacy_schema.EXTERNAL}
        return brain | {"action_sizes": sizes, "is_training": legacy_schema.EXTERNAL if self._version == "API-5" else 1}

    def build_scene(self, reply: bytes) -> Scene:
        return self._options.build_scene(self._message.FromString(reply).unity_input.rl_initialization_input.seed)

    def encode(self, step: Step, brains: Mapping[str, BrainSpec]) -> bytes | None:
        """Encode a step. Return None for one of endings alone, which a legacy player keeps to itself."""
        lists = []
        for name, (terminals, decisions) in step.brains.items():
            last_rewards = terminals.rewards + terminals.group_rewards
            endings = zip(last_rewards.tolist(), terminals.truncated.tolist(), strict=True)
            self._endings.update(zip(terminals.ids.tolist(), endings, strict=True))
            records = [self._record(brains[name], decisions, row) for row in range(len(decisions))]
            lists.append({"key": brains[name].behavior, "value": {"value": records}})
        if not step.decision_count:
            return None
        message = self._message(header={"status": OK}, unity_output={"rl_output": {"brains": lists}})
        return bytes(message.SerializeToString())

    def _record(self, spec: BrainSpec, decisions: Records, row: int) -> dict[str, Any]:
        agent = int(decisions.ids[row])
        done = agent in self._endings
        if done:
            reward, truncated = self._endings.pop(agent)
        else:
            reward = float(decisions.rewards[row] + decisions.group_rewards[row])
            truncated = False
        vector = []
        images = []
        for sensor, values in zip(spec.sensors, decisions.observations, strict=True):
            if sensor.kind == "image":
                images.append(encode_png(values[row]))
            else:
                vector += values[row].ravel().tolist()
        return {
            "id": FIRST_ID + 4 * agent,
            "vector": vector,
            "images": images,
            "reward": reward,
            "done": done,
            "max_step_reached": truncated,
            "action_mask": (~decisions.allowed[row]).tolist() if legacy_schema.has_branches(self._version) else [],
        }

    def decode(self, reply: bytes, scene: Scene) -> tuple[int, dict[str, Actions]]:
        """Return the command and the actions in the trainer's reply. A reset also sets the scene's parameters."""
        message = self._message.FromString(reply)
        if message.header.status != OK:
            return QUIT, {}
        step = message.unity_input.rl_input
        if step.command == RESET:
            print(f"Reset in {'training' if step.is_training else 'inference'} mode")
            scene.samplers.update({entry.key: drawer_of(entry.key, entry.value, 0) for entry in step.parameters.floats})
            self._endings.clear()
        rows = {entry.key: [list(action.vector) for action in entry.value.value] for entry in step.brains}
        specs = [spec for spec in self._brains.values() if rows.get(spec.behavior)]
        return step.command, {spec.name: actions_from_floats(rows[spec.behavior], spec.actions) for spec in specs}
