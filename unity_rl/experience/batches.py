"""Stored rows as tensors. Every tensor leads with (slots, batch)."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from unity_rl.experience.buffer import ACTED, PRESENT, VALUED, Pay, TrajectoryBuffer
from unity_rl.experience.resident import columns_for
from unity_rl.experience.streaks import find_streaks
from unity_rl.experience.team import Team
from unity_rl.hardware import upload
from unity_rl.spec import Array


@dataclass(frozen=True)
class Timestep:
    """A batch of rows: what each slot saw and did. `buffer.py` explains the three flags."""

    roles: list[dict[str, Tensor]]  # for each role: the policy's inputs, the actions and the algorithm's notes
    present: Tensor
    acted: Tensor
    valued: Tensor
    state: Tensor | None = None  # (batch, size): the environment's own, where it has one
    history: "History | None" = None  # in replay with memory
    sees_teammates: Tensor | None = None  # 0 where a slot's critic must do without them; None if all see them


@dataclass(frozen=True)
class Sequences:
    """Runs of consecutive rows, laid end to end."""

    rows: Timestep
    is_first: Tensor  # true at each run's first row


@dataclass(frozen=True)
class History:
    """What led up to a timestep's rows."""

    sequences: Sequences
    positions: Tensor  # of the timestep's rows among those of the sequences


@dataclass(frozen=True)
class Streaks:
    """Runs of three decisions that a member made in succession."""

    rows: Timestep  # all first decisions, then all second ones, then all third ones
    is_whole: Tensor  # (slots, streaks): 0 where an episode ended, or the member decided at another pace


@dataclass(frozen=True)
class Transitions:
    """A batch of timesteps, and those that they led to some decisions later."""

    now: Timestep
    then: Timestep
    reward: Tensor
    discount: Tensor  # 0 at a true end; otherwise gamma to the number of steps, at time limits too
    streaks: Streaks | None = None  # only for `agent.smooth`


class Batcher:
    """Gathers a buffer's rows into tensors on a device."""

    def __init__(self, team: Team, buffer: TrajectoryBuffer, device: torch.device, pay: Pay | None = None) -> None:
        self._team, self._buffer, self._device, self._pay = team, buffer, device, pay
        self._columns = columns_for(buffer, device)
        self._role_columns = [
            {name.partition(".")[2]: name for name in buffer.columns if name.startswith(f"{index}.")}
            for index in range(len(team.roles))
        ]

    def tensor(self, by_row: Array) -> Tensor:
        return upload(by_row.swapaxes(0, 1), self._device)

    def timestep(self, rows: Array, slots: Array | None = None) -> Timestep:
        """Gather these rows. With `slots` (batch, team size), each slot is filled from that other slot of its role."""
        roles = [
            self._columns.gather(names, rows, None if slots is None else slots[:, span] - span.start)
            for names, span in zip(self._role_columns, self._team.slots.values(), strict=True)
        ]
        flags = self._buffer.columns["flags"]
        flags = flags.take(rows, 0) if slots is None else flags[rows[:, None], slots]
        by_flag = upload(flags.T.astype(np.float32, order="C"), self._device).unbind()
        state = upload(self._buffer.columns["state"][rows], self._device) if self._team.state_size else None
        return Timestep(roles, by_flag[PRESENT], by_flag[ACTED], by_flag[VALUED], state)

    def transitions(self, rows: Array, n_step: int, gamma: float, rng: np.random.Generator, mix: bool) -> Transitions:
        """Gather the transitions from these rows. With `mix`, each slot learns from any slot of its role."""
        reached, reward, discount = self._buffer.follow(rows, n_step, gamma, self._pay)
        slots = None
        if mix:
            spans = self._team.slots.values()
            slots = np.hstack([rng.integers(s.start, s.stop, (len(rows), s.stop - s.start)) for s in spans])
            reward, discount = (np.take_along_axis(values, slots, 1) for values in (reward, discount))
        now, then = self.timestep(rows, slots), self.timestep(reached, slots)
        return Transitions(now, then, self.tensor(reward), self.tensor(discount))

    def streaks(self, first: Array, successors: Array, rng: np.random.Generator) -> Streaks:
        """Gather the streaks that begin at these rows. `successors` holds each row's next one, or -1."""
        rows, is_whole = find_streaks(first, successors, self._buffer.columns["flags"][:, :, ACTED], rng)
        return Streaks(self.timestep(rows.ravel()), self.tensor(is_whole.astype(np.float32)))

    def sequences(
        self, rows: Array, length: int, burn_in: int, n_step: int, gamma: float, rng: np.random.Generator
    ) -> Transitions:
        """Gather a sequence around each row, and return the transitions from all but the rows of its burn-in."""
        buffer, count = self._buffer, len(rows)
        # Each holds its row at a random place, so that an episode's first steps are learnt from too.
        leading_up = buffer.path(rows, length - 1, backwards=True)
        starts = leading_up[rng.integers(length, size=count), np.arange(count)]
        earlier = buffer.path(starts, burn_in, backwards=True)[:0:-1]
        path = np.concatenate([earlier, buffer.path(starts, length + n_step - 1)]).T  # (sequences, time)

        is_new = np.ones(path.shape, bool)  # a path repeats its row beyond an episode's ends
        is_new[:, 1:] = path[:, 1:] != path[:, :-1]
        position = is_new.cumsum().reshape(path.shape) - 1
        is_first = np.zeros(int(is_new.sum()), bool)
        is_first[position[:, 0]] = True
        sequences = Sequences(self.timestep(path[is_new]), upload(is_first, self._device))

        sequence, time = np.nonzero(is_new[:, burn_in + 1 : burn_in + 1 + length])  # the rows that have a next one
        time += burn_in
        reached, reward, discount = buffer.follow(path[sequence, time], n_step, gamma, self._pay)
        now, then = (
            replace(self.timestep(its_rows), history=History(sequences, upload(position[sequence, at], self._device)))
            for its_rows, at in ((path[sequence, time], time), (reached, time + n_step))
        )
        return Transitions(now, then, self.tensor(reward), self.tensor(discount))
