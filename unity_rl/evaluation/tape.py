"""Notes down what agents see and do as they play, so that their episodes can be looked at afterwards."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from unity_rl.evaluation.roster import LiveEpisode, Roster
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import POSE_SIZE, Actions, NamedColumns, Records, Step


class Trace(NamedTuple):
    """One agent's records in order: its decisions, and then its ending if it had one.

    As in `Records`, a row's reward, reward parts and events follow the action of the row before.
    """

    exchanges: Array
    values: Array  # of the policy's vector sensors, end to end
    actions: Array  # the continuous ones, and then each branch's choice; NaN at an ending
    rewards: Array  # with the group's
    poses: Array  # NaN where the agent gave none
    reward_parts: NamedColumns
    events: NamedColumns

    def take(self, rows: Array) -> "Trace":
        exchanges, values, actions, rewards, poses, parts, events = self
        arrays = exchanges[rows], values[rows], actions[rows], rewards[rows], poses[rows]
        return Trace(*arrays, parts.take(rows), events.take(rows))


class _Noted(NamedTuple):
    """One brain's decisions or endings in one exchange. Noting them must be quick, so they are sorted out later."""

    exchange: int
    episodes: Sequence[LiveEpisode]
    vectors: Sequence[Array]
    actions: Sequence[Array]  # the continuous ones and the choices; empty for endings
    rewards: Array
    poses: Array | None
    reward_parts: NamedColumns
    events: NamedColumns


def vector_sensors(spec: BrainSpec) -> list[int]:
    """Return the positions of the sensors whose values make up `Trace.values`."""
    return [index for index in spec.sensed if spec.sensors[index].kind == "vector"]


class Tape:
    """The records of a scene's agents. Give it each step as it arrives, and again with the actions that answer it."""

    def __init__(
        self,
        roster: Roster,
        brains: Mapping[str, BrainSpec],
        is_wanted: Callable[[LiveEpisode], bool] = lambda _: True,
        with_values: bool = True,
    ) -> None:
        self.roster = roster
        self.brains = brains
        self.size = 0  # roughly, in bytes
        self._is_wanted = is_wanted
        self._with_values = with_values
        self._sensors: dict[str, list[int]] = {}  # those that are noted, by brain
        self._noted: dict[str, list[_Noted]] = defaultdict(list)
        self._tables: dict[str, tuple[Trace, dict[LiveEpisode, list[int]]]] = {}  # with each episode's rows

    def add_decisions(self, step: Step, actions: Mapping[str, Actions]) -> None:
        for brain, (_, decisions) in step.brains.items():
            if len(decisions):
                self._add(brain, decisions, self.roster.playing[brain], actions[brain])

    def add_endings(self, step: Step) -> None:
        if not self.roster.changes.ended:
            return
        ended = {episode.agent: episode for episode in self.roster.changes.ended}
        for brain, (terminals, _) in step.brains.items():
            self._add(brain, terminals, ended, None)

    def _add(self, brain: str, records: Records, by_agent: Mapping[int, LiveEpisode], actions: Actions | None) -> None:
        wanted = {
            row: by_agent[agent]
            for row, agent in enumerate(records.ids.tolist())
            if agent in by_agent and self._is_wanted(by_agent[agent])
        }
        if not wanted:
            return
        if brain not in self._sensors:
            self._sensors[brain] = vector_sensors(self.brains[brain]) if self._with_values else []
        if len(wanted) < len(records):
            rows = np.fromiter(wanted, np.intp)
            records, actions = records.take(rows), actions and actions.take(rows)
        # Observations and actions are copied, since a scene of the user's may go on using its arrays.
        noted = _Noted(
            exchange=self.roster.exchanges,
            episodes=list(wanted.values()),
            vectors=[records.observations[index].copy() for index in self._sensors[brain]],
            actions=[actions.continuous.copy(), actions.discrete.copy()] if actions else [],
            rewards=records.rewards + records.group_rewards,
            poses=records.poses,
            reward_parts=records.reward_parts,
            events=records.events,
        )
        self._noted[brain].append(noted)
        self._tables.pop(brain, None)
        self.size += 1000 + sum(array.nbytes for array in (*noted.vectors, *noted.actions))

    def episodes(self) -> list[LiveEpisode]:
        """Return every episode of which it holds a part."""
        return [episode for brain in self._noted for episode in self._table(brain)[1]]

    def trace(self, episode: LiveEpisode, first_exchange: int, last_exchange: int) -> Trace:
        """Return the part of an episode that lies between those exchanges."""
        table, rows_by_episode = self._table(episode.seat.brain)
        rows = np.array(rows_by_episode[episode], np.intp)
        exchanges = table.exchanges[rows]
        return table.take(rows[(first_exchange <= exchanges) & (exchanges <= last_exchange)])

    def _table(self, brain: str) -> tuple[Trace, dict[LiveEpisode, list[int]]]:
        """Return all of a brain's records as one trace, and the rows of each episode in it."""
        if brain not in self._tables:
            noted = self._noted[brain]
            rows_by_episode = defaultdict(list)
            for row, episode in enumerate(episode for part in noted for episode in part.episodes):
                rows_by_episode[episode].append(row)
            self._tables[brain] = _joined(noted, self.brains[brain]), rows_by_episode
        return self._tables[brain]


def _joined(noted: Sequence[_Noted], spec: BrainSpec) -> Trace:
    counts = [len(part.episodes) for part in noted]
    total = sum(counts)
    sensors = [np.concatenate(arrays) for arrays in zip(*(part.vectors for part in noted), strict=True)]
    actions = np.full((total, spec.actions.continuous + len(spec.actions.branches)), np.nan, np.float32)
    if chosen := [part.actions for part in noted if part.actions]:
        is_decision = np.repeat([bool(part.actions) for part in noted], counts)
        actions[is_decision] = np.hstack([np.concatenate(kind) for kind in zip(*chosen, strict=True)])
    poses = np.full((total, POSE_SIZE), np.nan, np.float32)
    if given := [part.poses for part in noted if part.poses is not None]:
        poses[np.repeat([part.poses is not None for part in noted], counts)] = np.concatenate(given)
    return Trace(
        exchanges=np.repeat([part.exchange for part in noted], counts),
        values=np.hstack(sensors) if sensors else np.zeros((total, 0), np.float32),
        actions=actions,
        rewards=np.concatenate([part.rewards for part in noted]),
        poses=poses,
        reward_parts=NamedColumns.join([part.reward_parts for part in noted], counts),
        events=NamedColumns.join([part.events for part in noted], counts),
    )
