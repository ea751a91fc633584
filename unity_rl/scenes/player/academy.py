"""Runs a scene as Unity's Academy does, quirks included.

Ids outlive episodes. A done record leaves with the next exchange, which may hold nothing else, or that id's next
decision too. Zero actions run between an episode's end and the next decision. A reset sends no done records and keeps
unreported rewards.
"""

import dataclasses
from collections.abc import Mapping

import numpy as np

from unity_rl.scenes.common.canvas import HEIGHT, WIDTH
from unity_rl.scenes.common.scene import Cast, Scene
from unity_rl.spec import Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions, BrainStep, Records, Stat, Step

CAMERA = SensorSpec("RecordingCamera", (3, HEIGHT, WIDTH), pixels=True, group="recording")


class _BrainAgents:
    """One cast's agents in all arenas."""

    def __init__(self, cast: Cast, spec: BrainSpec, arenas: int, groups_per_arena: int) -> None:
        self.spec = spec
        shape = (arenas, cast.count)
        self.ids = np.full(shape, -1)  # -1 while disabled
        self.groups = np.zeros(shape, np.int64)
        if cast.group:
            self.groups += np.arange(arenas)[:, None] * groups_per_arena + cast.group
        self.rewards, self.group_rewards = np.zeros((2, *shape))
        self.owes_decision = np.zeros(shape, bool)  # a second ending before the next decision is never reported
        self.actions = Actions.zeros(spec.actions, *shape)
        self.deciding = np.zeros(shape, bool)
        self.terminals: list[Records] = []
        self.no_records = Records.empty(spec)

    def report(self, mask: Array, observations: list[Array], allowed: Array | bool, truncated: Array | bool) -> Records:
        """Return the records of the agents in that mask, and clear the rewards that those carry."""
        records = Records(
            ids=self.ids[mask],
            observations=[values[mask].astype(np.float32) for values in observations],
            rewards=self.rewards[mask].astype(np.float32),
            groups=self.groups[mask],
            group_rewards=self.group_rewards[mask].astype(np.float32),
            allowed=np.full((*mask.shape, self.spec.actions.choices), allowed)[mask],
            truncated=np.full(mask.shape, truncated)[mask],
        )
        self.rewards[mask] = self.group_rewards[mask] = 0
        return records

    def idle(self, mask: Array | slice) -> None:
        self.actions.continuous[mask] = self.actions.discrete[mask] = 0


class Academy:
    """Steps a scene from one exchange to the next, with the agent ids, groups and rewards that Unity would send."""

    def __init__(self, scene: Scene, camera: bool = False, behavior_name: str | None = None) -> None:
        self.scene = scene
        self._camera = camera
        groups_per_arena = max(cast.group for cast in scene.casts)
        self._by_brain = []
        for cast in scene.casts:
            sensors = list(cast.spec.sensors)
            if camera:
                sensors.append(CAMERA)
            sensors.sort(key=lambda sensor: sensor.name)
            name = cast.spec.name.replace(cast.spec.behavior, behavior_name or cast.spec.behavior, 1)
            spec = dataclasses.replace(cast.spec, name=name, sensors=tuple(sensors))
            self._by_brain.append(_BrainAgents(cast, spec, scene.arenas, groups_per_arena))
        self.brains = {agents.spec.name: agents.spec for agents in self._by_brain}
        self._next_id = self._tick = 0
        self._ages = np.zeros(scene.arenas, np.int64)  # of each arena's episode, in ticks
        self._stats: list[Stat] = []

    def reset(self) -> Step:
        self.scene.restart(np.arange(self.scene.arenas))
        for index, agents in enumerate(self._by_brain):
            agents.idle(slice(None))
            present = self.scene.present(index)
            if present is not None:
                agents.ids[~present] = -1
        self._enable_newcomers()
        self._tick = self._ages[:] = 0
        self._act()  # the tick in which the reset arrived still finishes
        return self._run_to_exchange()

    def step(self, actions: Mapping[str, Actions]) -> Step:
        for agents in self._by_brain:
            if given := actions.get(agents.spec.name):
                agents.actions.continuous[agents.deciding] = given.continuous
                agents.actions.discrete[agents.deciding] = given.discrete
            else:
                agents.idle(agents.deciding)
        self._act()
        return self._run_to_exchange()

    def expert_actions(self) -> dict[str, Actions]:
        """Return the scripted answer to the latest step."""
        pairs = zip(self._by_brain, self.scene.expert(), strict=True)
        return {agents.spec.name: actions.take(agents.deciding) for agents, actions in pairs}

    def _run_to_exchange(self) -> Step:
        """Tick until there is something to report, and return that."""
        while True:
            deciding = self._tick % self.scene.decision_period == 0
            self._tick += 1
            self._ages += 1
            if deciding or any(agents.terminals for agents in self._by_brain):
                step = self._gather(deciding)
                if step.brains:
                    return step
            self._act()

    def _gather(self, deciding: bool) -> Step:
        brains = {}
        observations = self._observe() if deciding else []
        for index, agents in enumerate(self._by_brain):
            agents.deciding = (agents.ids >= 0) & deciding
            agents.owes_decision &= ~agents.deciding
            decisions = agents.no_records
            if deciding:
                decisions = agents.report(agents.deciding, observations[index], self.scene.allowed(index), False)
            terminals = Records.join(agents.terminals or [agents.no_records])
            agents.terminals = []
            if len(terminals) or len(decisions):
                brains[agents.spec.name] = BrainStep(terminals, decisions)
        stats, self._stats = self._stats, []
        return Step(dict(sorted(brains.items())), stats)

    def _observe(self) -> list[list[Array]]:
        observations = self.scene.observe()
        if self._camera:
            frames = np.stack([np.asarray(self.scene.draw(arena)) for arena in range(self.scene.arenas)])
            pixels = frames.transpose(0, 3, 1, 2)[:, None] / np.float32(255)
            for agents, sensors in zip(self._by_brain, observations, strict=True):
                shared_view = np.broadcast_to(pixels, agents.ids.shape + CAMERA.shape)
                sensors.insert(agents.spec.sensors.index(CAMERA), shared_view)
        return observations

    def _act(self) -> None:
        """Advance the scene by one tick with the current actions, and end the episodes that are over."""
        outcome = self.scene.advance([agents.actions for agents in self._by_brain])
        for agents, reward in zip(self._by_brain, outcome.rewards, strict=True):
            agents.rewards[:] = reward if self.scene.sets_reward else agents.rewards + reward
        for agents, reward in zip(self._by_brain, outcome.group_rewards, strict=False):
            agents.group_rewards += reward
        out_of_time = (self._ages >= self.scene.max_ticks) & np.logical_not(outcome.ended)
        over = out_of_time | outcome.ended
        presence = [self.scene.present(index) for index in range(len(self._by_brain))]
        if over.any() or any(present is not None for present in presence):
            self._end_episodes(over, out_of_time, presence)

    def _end_episodes(self, over: Array, out_of_time: Array, presence: list[Array | None]) -> None:
        observations = None
        for index, (agents, present) in enumerate(zip(self._by_brain, presence, strict=True)):
            lost = np.zeros_like(agents.deciding) if present is None else ~present
            ending = (agents.ids >= 0) & (over[:, None] | lost)
            reporting = ending & ~agents.owes_decision
            if reporting.any():
                observations = observations or self._observe()
                truncated = out_of_time[:, None] & ~lost
                agents.terminals.append(agents.report(reporting, observations[index], True, truncated))
            agents.owes_decision |= ending
            agents.idle(ending)
            agents.ids[lost] = -1
        arenas = np.flatnonzero(over)
        if len(arenas):
            scores = self.scene.scores().items()
            self._stats += [Stat(name, float(np.float32(values[arena]))) for name, values in scores for arena in arenas]
            self.scene.restart(arenas)
            self._ages[arenas] = 0
        self._enable_newcomers()

    def _enable_newcomers(self) -> None:
        for index, agents in enumerate(self._by_brain):
            present = self.scene.present(index)
            new = agents.ids < 0
            if present is not None:
                agents.ids[~present] = -1
                new &= present
            agents.ids[new] = self._next_id + np.arange(new.sum())
            agents.rewards[new] = agents.group_rewards[new] = 0
            self._next_id += int(new.sum())
