"""Single agents' decisions, whatever their team: picked from a buffer, or from demonstrations."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unity_rl.experience.buffer import ACTED, PRESENT, TrajectoryBuffer
from unity_rl.hardware import upload
from unity_rl.spec import Array


class Decisions(NamedTuple):
    """Tensors lead with (1, decisions), as those of a team of one do."""

    now: dict[str, Tensor]  # the policy's inputs, and the action that answered them
    then: dict[str, Tensor]  # what the agent saw next
    ended: Tensor  # 1 where that was the true end of its episode


def _tensor(values: Array, device: torch.device) -> Tensor:
    return upload(values[None], device)


class Played:
    """The decisions of one role whose outcomes lie between these rows and the rows that follow them."""

    def __init__(self, buffer: TrajectoryBuffer, role: int, span: slice, rows: Array, following: Array) -> None:
        now, then = (buffer.columns["flags"][some, span] for some in (rows, following))
        ended = ~then[..., PRESENT]
        # A member that holds its action while others decide has no outcome yet.
        settled = now[..., PRESENT] & (then[..., ACTED] | ended) & (rows != following)[:, None]
        self.positions, self.slots = np.nonzero(settled)
        self._rows, self._following, self._ended = rows[self.positions], following[self.positions], ended[settled]
        self._columns = buffer.of_role(role)

    def __len__(self) -> int:
        return len(self.slots)

    def take(self, part: slice, device: torch.device) -> Decisions:
        now, then = (
            {name: _tensor(column[rows[part], self.slots[part]], device) for name, column in self._columns.items()}
            for rows in (self._rows, self._following)
        )
        return Decisions(now, then, _tensor(self._ended[part], device).float())


class Demonstrated:
    """Episodes laid end to end. Each has a row for every decision, and then one for its last observation."""

    def __init__(self, columns: Mapping[str, Array], lengths: Array, ended: Array) -> None:
        """`lengths` counts each episode's decisions, and `ended` is true for those that came to a true end."""
        self._columns, self._lengths = columns, lengths
        self._lasts = np.cumsum(lengths + 1) - 1
        self._rows = np.delete(np.arange(self._lasts[-1] + 1), self._lasts)
        self._ended = np.zeros(self._lasts[-1] + 1, np.float32)
        self._ended[self._lasts] = ended
        self.bytes = sum(column.nbytes for column in columns.values())

    def __len__(self) -> int:
        return len(self._rows)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(self._rows, count)

    def draw_runs(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """That many rows in runs of consecutive decisions, and which of them begin a run.

        A run begins with its episode, or a multiple of `count` decisions into it.
        """
        runs: list[Array] = []
        while sum(map(len, runs)) < count:
            row = rng.choice(self._rows)
            episode = np.searchsorted(self._lasts, row)
            last = self._lasts[episode]
            first = row - (row - last + self._lengths[episode]) % count
            runs.append(np.arange(first, min(first + count, last)))
        return np.concatenate(runs)[:count], np.concatenate([run == run[0] for run in runs])[:count]

    def at(self, rows: Array, device: torch.device) -> dict[str, Tensor]:
        return {name: _tensor(column[rows], device) for name, column in self._columns.items()}

    def take(self, rows: Array, device: torch.device) -> Decisions:
        return Decisions(self.at(rows, device), self.at(rows + 1, device), _tensor(self._ended[rows + 1], device))
