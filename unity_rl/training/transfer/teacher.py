"""An earlier policy that answers today's observations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unity_rl.algorithms.exploration import DecisionRequest, SlotStates
from unity_rl.errors import BadInputError
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.steadying import STEADIED
from unity_rl.onnx_export.value_names import with_stored_names
from unity_rl.runs.origins import Origin
from unity_rl.settings.agent import RecurrentSettings
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Actions
from unity_rl.training.transfer.matching import NEW, Matching
from unity_rl.training.transfer.mlagents_checkpoint import MLAgentsCheckpoint

Player = Model | MLAgentsCheckpoint


def players_of(origin: Origin) -> Sequence[Player]:
    """Return the origin's ONNX models, or else its mlagents-learn checkpoint."""
    return origin.models or [MLAgentsCheckpoint(origin.path)]


def memory_size_of(origin: Origin) -> int:
    """Return the size of memory that a policy needs to take over from this one."""
    if origin.plan:
        memory = origin.plan.settings.group(RecurrentSettings).memory
        return memory.size if memory else 0
    player = players_of(origin)[0]
    is_only_steadied = isinstance(player, Model) and STEADIED in player.metadata.items()
    return 128 if player.memory_size > 0 and not is_only_steadied else 0


def brain_of(player: Player, scene: BrainSpec) -> BrainSpec:
    """Return the sensors and actions that the player was trained with, as far as its file tells."""
    scene = scene.without_trainer
    if isinstance(player, MLAgentsCheckpoint):
        return player.brain(scene)
    if player.version not in (2, 3):
        raise BadInputError(f"{player.name} is not an ML-Agents model. `unity-rl check` says what it lacks.")
    if player.fits(scene) and not player.sensor_names:
        return scene
    if player.version == 2 and not player.fits(scene):
        raise BadInputError(
            f"{player.name} is in format 2, which joins all sensors and branches, so it cannot start a scene that "
            "differs. Start a run from it in its own scene, and then start from that run."
        )
    if player.version == 2:
        return scene
    return with_stored_names(replace(scene, sensors=player.sensors(), actions=player.actions), player.metadata)


class Advice(NamedTuple):
    best: Actions
    sampled: Array  # choices


class Teacher:
    def __init__(self, players: Sequence[Player], matching: Matching) -> None:
        """Take the earlier policy's players: one, or one for each slot."""
        self._players = players
        self._matching = matching
        self._memories = SlotStates(max(players[0].memory_size, 0))

    def advise(self, request: DecisionRequest, observations: Sequence[Array]) -> Advice:
        """Return what the earlier policy would do, as actions of today's brain.

        A new continuous action is 0, and a new branch takes its first allowed choice.
        """
        old_spec = self._matching.old
        new_actions = self._matching.new.actions
        allowed = request.inputs["allowed"]
        old_observations = self._matching.as_before(observations)
        old_allowed = self._old_mask(allowed)
        memories = self._memories[request]
        best = Actions.idle(new_actions, allowed)
        sampled = best.discrete.copy()
        for slot, player in enumerate(self._players):
            rows = np.flatnonzero(request.slots % len(self._players) == slot)
            if not len(rows):
                continue
            slot_observations = [values[rows] for values in old_observations]
            memory = memories[rows] if memories.size else None
            drawn, next_memory = player.act(old_spec, slot_observations, old_allowed[rows], memory, sample=True)
            kept = np.flatnonzero(self._matching.continuous != NEW)
            best.continuous[np.ix_(rows, kept)] = drawn.continuous[:, self._matching.continuous[kept]].clip(-1, 1)
            if old_spec.actions.branches:
                greedy, _ = player.act(old_spec, slot_observations, old_allowed[rows], memory, sample=False)
                self._put_choices(best.discrete, rows, greedy.discrete, allowed)
                self._put_choices(sampled, rows, drawn.discrete, allowed)
            if next_memory is not None:
                memories[rows] = next_memory
        self._memories[request] = memories
        return Advice(best, sampled)

    def _old_mask(self, allowed: Array) -> Array:
        """Return the old brain's mask. A branch with no allowed choice left allows all."""
        old_actions = self._matching.old.actions
        sources = self._matching.choices
        kept = sources != NEW
        mask = np.zeros((len(allowed), old_actions.choices), bool)
        mask[:, sources[kept]] = allowed[:, kept]
        for span in old_actions.branch_slices:
            mask[~mask[:, span].any(1), span] = True
        return mask

    def _put_choices(self, into: Array, rows: Array, old_choices: Array, allowed: Array) -> None:
        """Write the old policy's choices into those rows, wherever today's brain allows them."""
        actions = self._matching.new.actions
        for branch, (span, old_branch) in enumerate(zip(actions.branch_slices, self._matching.branches, strict=True)):
            if old_branch == NEW:
                continue
            choices = old_choices[:, old_branch].clip(0, actions.branches[branch] - 1)
            into[rows, branch] = np.where(allowed[rows, span.start + choices], choices, into[rows, branch])
