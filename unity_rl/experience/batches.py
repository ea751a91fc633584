"""Stored rows as tensors. Every tensor leads with (slots, batch)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from unity_rl.experience.buffer import ACTED, PRESENT, VALUED, Pay, TrajectoryBuffer
from unity_rl.experience.resident import columns_for
from unity_rl.experience.team import Team
from unity_rl.hardware import upload
from unity_rl.spec import Array


@dataclass(frozen=True)
class Moment:
    roles: list[dict[str, Tensor]]  # for each role: the policy's inputs, the actions and the algorithm's notes
    present: Tensor
    acted: Tensor
    valued: Tensor


@dataclass(frozen=True)
class Transitions:
    now: Moment
    then: Moment
    reward: Tensor
    discount: Tensor  # 0 at a true end; otherwise gamma to the number of steps, at time limits too


class Batcher:
    def __init__(self, team: Team, buffer: TrajectoryBuffer, device: torch.device, pay: Pay | None = None) -> None:
        self._team, self._buffer, self._device, self._pay = team, buffer, device, pay
        self._columns = columns_for(buffer, device)
        self._role_columns = [
            {name.partition(".")[2]: name for name in buffer.columns if name.startswith(f"{index}.")}
            for index in range(len(team.roles))
        ]

    def tensor(self, by_row: Array) -> Tensor:
        return upload(by_row.swapaxes(0, 1), self._device)

    def moment(self, rows: Array, slots: Array | None = None) -> Moment:
        """With `slots` (batch, team size), each slot is filled from that other slot of its role."""
        roles = [
            self._columns.gather(names, rows, None if slots is None else slots[:, span] - span.start)
            for names, span in zip(self._role_columns, self._team.slots.values(), strict=True)
        ]
        flags = self._buffer.columns["flags"]
        flags = flags.take(rows, 0) if slots is None else flags[rows[:, None], slots]
        by_flag = upload(flags.T.astype(np.float32, order="C"), self._device).unbind()
        return Moment(roles, by_flag[PRESENT], by_flag[ACTED], by_flag[VALUED])

    def sample(self, count: int, n_step: int, gamma: float, rng: np.random.Generator, mix: bool = False) -> Transitions:
        """With `mix`, each slot learns from the experience of any slot of its role."""
        rows = self._buffer.draw(count, rng)
        reached, reward, discount = self._buffer.follow(rows, n_step, gamma, self._pay)
        slots = None
        if mix:
            spans = self._team.slots.values()
            slots = np.hstack([rng.integers(s.start, s.stop, (count, s.stop - s.start)) for s in spans])
            reward, discount = (np.take_along_axis(values, slots, 1) for values in (reward, discount))
        return Transitions(self.moment(rows, slots), self.moment(reached, slots), *map(self.tensor, (reward, discount)))
