"""A bonus for reaching situations that replay seldom holds, until it holds enough of the scene's own rewards.

Situations are counted in the cells that random planes cut observations into (Tang et al. 2017). The counts are taken
afresh from a sample of replay, so nothing is learnt.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from unity_rl.experience.buffer import PRESENT, TrajectoryBuffer
from unity_rl.spec import Array

GRIDS, PLANES = 3, 12  # each grid has up to 2**PLANES cells
PLACE_VALUES = 2 ** np.arange(PLANES, dtype=np.float32)  # as floats, whose products are far quicker
MOST_VALUES = 256  # that are read of one sensor
MOST_DEVIATIONS = 5.0


@dataclass
class CellCounts:
    """How often each cell was seen, among some observations."""

    normals: Array  # of the planes
    offsets: Array
    counts: Array
    usual_rarity: Array  # the mean and the deviation, among those observations

    @classmethod
    def of(cls, seen: Array) -> Self:
        rng = np.random.default_rng(0)  # the same planes each time
        directions = rng.standard_normal((seen.shape[1], GRIDS * PLANES))
        normals = (directions / (seen.std(0) + 1e-3 * seen.std() + 1e-9)[:, None]).astype(np.float32)
        distances = seen @ normals
        offsets = distances.mean(0) + distances.std(0) * rng.standard_normal(GRIDS * PLANES)
        counted = cls(normals, offsets, counts=np.zeros(0), usual_rarity=np.zeros(2))
        counted.counts = np.bincount(counted._cells(seen).ravel(), minlength=GRIDS << PLANES)
        rarities = counted._rarity(seen)
        counted.usual_rarity[:] = rarities.mean(), rarities.std() + 1e-6
        return counted

    def novelty(self, observations: Array) -> Array:
        """Return by how many deviations each observation is rarer than usual."""
        mean, deviation = self.usual_rarity
        deviations: Array = (self._rarity(observations) - mean) / deviation
        return deviations.clip(max=MOST_DEVIATIONS)

    def _cells(self, observations: Array) -> Array:
        """Return each observation's cell in every grid, as (grids, observations)."""
        sides = (self.offsets[:, None] < self.normals.T @ observations.T).reshape(GRIDS, PLANES, -1)
        cells: Array = (PLACE_VALUES @ sides).astype(np.int64) + (np.arange(GRIDS)[:, None] << PLANES)
        return cells

    def _rarity(self, observations: Array) -> Array:
        cells = self._cells(observations.reshape(-1, observations.shape[-1]))  # one large product beats many small
        rarity: Array = (1 / np.sqrt(self.counts[cells] + 1)).mean(0)
        return rarity.reshape(observations.shape[:-1])


def _observations(buffer: TrajectoryBuffer, role: int, rows: Array) -> Array:
    """Return what each of the role's slots saw in these rows, with large sensors thinned."""
    parts = []
    for name, column in buffer.of_role(role).items():
        if column.size and name.startswith(("vector", "sensor")):
            flat = column.reshape(*column.shape[:2], -1)
            parts.append(flat[..., :: flat.shape[-1] // MOST_VALUES + 1][rows])
    return np.concatenate(parts, -1, dtype=np.float32)


class Novelty:
    """The bonus of all a team's roles. It pays as much below the usual as above, so staying alive earns nothing."""

    def __init__(self) -> None:
        self._counts: dict[int, CellCounts] = {}  # by role

    def recount(self, buffer: TrajectoryBuffer, slots: Sequence[slice], rows: Array) -> None:
        """Count the situations in these rows, given each role's slots."""
        self._counts = {}
        for role, span in enumerate(slots):
            if (is_present := buffer.columns["flags"][rows, span, PRESENT]).any():
                self._counts[role] = CellCounts.of(_observations(buffer, role, rows)[is_present])

    def of_rows(self, buffer: TrajectoryBuffer, slots: Sequence[slice], reached: Array) -> Array:
        """Return how novel each row is, in deviations: the mean over its members, along a last axis of one.

        A team shares it as it shares a group's reward, or a member that should die for the others would hang back.
        """
        is_present = buffer.columns["flags"][reached, :, PRESENT]
        novelty = np.zeros(is_present.shape, np.float32)
        for role, counts in self._counts.items():
            novelty[..., slots[role]] = counts.novelty(_observations(buffer, role, reached))
        members = is_present.sum(-1, keepdims=True, dtype=np.float32)
        mean: Array = (novelty * is_present).sum(-1, keepdims=True) / members.clip(min=1)
        return mean

    def arrays(self) -> dict[str, Array]:
        """Return the counts for a checkpoint, so that a resumed run goes on as it would have."""
        return {
            f"novelty.{role}.{name}": array
            for role, counts in self._counts.items()
            for name, array in vars(counts).items()
        }

    def load(self, arrays: Mapping[str, Array], roles: int) -> None:
        """Take over the counts among a checkpoint's arrays."""
        self._counts = {
            role: CellCounts(*(arrays[f"novelty.{role}.{field.name}"].copy() for field in fields(CellCounts)))
            for role in range(roles)
            if f"novelty.{role}.counts" in arrays
        }
