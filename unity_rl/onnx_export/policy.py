"""Plays a scene's brains from model files."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from unity_rl.errors import BadInputError
from unity_rl.experience.slots import SlotAssignment
from unity_rl.experience.team import Role, Team
from unity_rl.onnx_export.model import Model
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Actions, Records, Step


def require_fit(model: Model, spec: BrainSpec) -> None:
    """Refuse a model that cannot play the brain, and say why."""
    if model.version not in (2, 3):
        raise BadInputError(f"{model.name} is not an ML-Agents model. `unity-rl check` says what it lacks.")
    if problems := model.disagreements(spec, ignoring_cameras=True):
        raise BadInputError(f"{model.name} does not fit {spec.name}. {' '.join(problems)} Name its scene with --env.")


class Policy:
    """The models that play a scene's brains. A brain with no model stays idle.

    Give `act` every step, in order: it keeps each agent's memory and slot.
    """

    def __init__(
        self,
        brains: Mapping[str, BrainSpec],
        models: Mapping[str, Sequence[Model]],
        teams: Sequence[Team] = (),
        sample: bool | None = None,
        find: Callable[[BrainSpec], Sequence[Model]] = lambda _: (),
    ) -> None:
        """Take `models` by behaviour name: one, or one for each slot. `find` is asked about any other brain."""
        self.brains = brains
        self.models = models
        self.teams = teams
        self._sample = sample
        self._find = find
        self._models_by_brain: dict[str, Sequence[Model]] = {}
        self._assignments: list[SlotAssignment] = []
        self._memories: dict[int, Array] = {}

    def models_for(self, brain: str) -> Sequence[Model]:
        """Return the brain's models. They are settled when a brain is first met, since brains can appear late."""
        if brain not in self._models_by_brain:
            spec = self.brains[brain]
            models = self.models.get(spec.behavior) or self._find(spec)
            for model in models:
                require_fit(model, spec)
            has_slots = any(spec.behavior in assignment.team.role_of for assignment in self._assignments)
            if len(models) > 1 and not has_slots:
                alone = Team((Role(spec.behavior, (spec,), len(models)),), independent=False)
                team = next((team for team in self.teams if spec.behavior in team.role_of), alone)
                self._assignments.append(SlotAssignment(team))
            self._models_by_brain[brain] = models
        return self._models_by_brain[brain]

    def is_scored(self, brain: str) -> bool:
        """Return whether an evaluation scores this brain: one with no model only stays idle."""
        return bool(self.models_for(brain))

    def act(self, step: Step) -> dict[str, Actions]:
        models = {brain: self.models_for(brain) for brain in step.brains}
        if step.restarted or step.dropped:
            self._memories = {agent: memory for agent, memory in self._memories.items() if not step.abandons(agent)}
        slots = {}
        for assignment in self._assignments:
            assigned = assignment.place(step).decisions
            for brain, (role, rows) in assignment.rows_by_brain(step).items():
                slots[brain] = assigned[role].slots[rows] - assignment.team.slots[role].start
        for terminals, _ in step.brains.values():
            for agent in terminals.ids.tolist():
                self._memories.pop(agent, None)
        return {
            brain: self._decide(models[brain], self.brains[brain], decisions, slots.get(brain))
            for brain, (_, decisions) in step.brains.items()
            if len(decisions)
        }

    def _decide(self, models: Sequence[Model], spec: BrainSpec, decisions: Records, slots: Array | None) -> Actions:
        if len(models) == 1:
            return self._run(models[0], spec, decisions)
        actions = Actions.idle(spec.actions, decisions.allowed)
        for slot, model in enumerate(models):
            rows = np.flatnonzero(slots == slot)
            if len(rows):
                actions.put(rows, self._run(model, spec, decisions.take(rows)))
        return actions

    def _run(self, model: Model, spec: BrainSpec, decisions: Records) -> Actions:
        memory = None
        if model.memory_size > 0:
            blank = np.zeros(model.memory_size, np.float32)
            memory = np.stack([self._memories.get(agent, blank) for agent in decisions.ids.tolist()])
        actions, memory = model.act(spec, decisions.observations, decisions.allowed, memory, self._sample)
        if memory is not None:
            self._memories.update(zip(decisions.ids.tolist(), memory, strict=True))
        return actions
