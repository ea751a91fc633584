"""What one behaviour has sensed, done and earned. Steps are gathered as they come and read in bulk, which is cheap."""

from collections import Counter, deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Actions, BrainStep, Records, Step

CHUNK_BYTES, CHUNK_ROWS = 2**24, 4096  # of steps that wait to be digested
FIRST_ROWS, FIRST_BYTES = 4000, 2**19  # of observations, from when play is still nearly random
LEAST_FIRST_ROWS = 600
TRACED_ROWS = 50_000  # the records whose rewards and endings are kept
NEAR_BOUND = 0.8  # leaves room for exploration noise
LEAST_DECISIONS, LEAST_EPISODES = 2000, 10  # for a verdict on what has not happened
LONG_EPISODE = 1000  # decisions, as in Unity's examples: a Max Step of 5,000 at a Decision Period of 5


class Episodes(NamedTuple):
    """Whole episodes, with one entry for each in every array."""

    total: Array
    length: Array
    last_reward: Array
    truncated: Array
    wait: Array  # decisions until the first reward that is not the usual one; 0 if there was none


class Outcomes(NamedTuple):
    """What the traced decisions earned."""

    rewards: Array  # of each action
    step_rewards: Array  # of each action that did not end its episode
    first_rewards: Array  # that came with an agent's first decision after the end of its last episode
    episodes: Episodes  # the whole ones


class Transitions(NamedTuple):
    """Steps within episodes, with their vector observations. Discrete actions are one-hot."""

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    ended: Array


class _Report(NamedTuple):
    """One step's terminals or its decisions, waiting to be digested."""

    records: Records
    actions: Actions | None  # None for terminals
    era: int
    episode_lengths: list[int]  # for each record: that of the whole episode that it ends, or 0


class _Trace(NamedTuple):
    """Records without their observations, with one entry for each in every array."""

    era: Array  # how often running episodes had been abandoned before it
    agent: Array
    reward: Array
    ended: Array
    truncated: Array
    episode_length: Array  # of the whole episode that it ends, or 0

    def same_agent_as_previous(self) -> Array:
        """Mark each record that has the era and the agent of the one before it."""
        return np.append(False, (self.era[1:] == self.era[:-1]) & (self.agent[1:] == self.agent[:-1]))

    def follows_an_action(self) -> Array:
        """Mark each record that is the result of the action taken at the one before it."""
        return np.asarray(self.same_agent_as_previous() & np.append(False, ~self.ended[:-1]))


class Evidence:
    """One behaviour's ranges of observations and rewards, and its first records in full."""

    def __init__(self, spec: BrainSpec) -> None:
        self.spec = spec
        self.decisions = 0
        self.lowest = {index: np.full(spec.sensors[index].shape, np.inf, np.float32) for index in spec.sensed}
        self.highest = {index: -lowest for index, lowest in self.lowest.items()}
        self.rewards = (np.inf, -np.inf)  # the lowest and the highest that followed an action
        self.at_bounds: deque[Array] = deque(maxlen=3)  # each recent chunk's shares, as (2, continuous actions)
        self.ended = 0  # episodes
        self.longest_without_end = 0  # the most decisions of one agent in a row, counted until any episode ends
        self._decisions_by_agent: Counter[tuple[int, int]] = Counter()  # by era and id
        self._most_deciding = 0  # agents in one step
        self._pending: list[_Report] = []
        self._pending_rows = 0
        self._era = 0  # counts how often running episodes were abandoned
        self._row_bytes = 4 * sum(int(np.prod(spec.sensors[index].shape)) for index in spec.sensed) + 1
        self._traces: list[_Trace] = []
        self._first_rows: list[Array] = []  # for the first traced records: the vector observation, then the action
        self._vector_sensors = [index for index in spec.sensed if spec.sensors[index].kind == "vector"]
        self._vector_size = sum(spec.sensors[index].shape[0] for index in self._vector_sensors)

    @property
    def is_enough(self) -> bool:
        """Tell whether something that has not happened so far can be said to be missing."""
        episodes = max(LEAST_EPISODES, self._most_deciding // 2)  # in a crowd, the first to end are the short ones
        return self.decisions >= LEAST_DECISIONS and (
            self.ended >= episodes or self.decisions >= episodes * LONG_EPISODE
        )

    def restart(self) -> None:
        """Note that the running episodes were abandoned."""
        self._era += 1

    def add(self, step: BrainStep, actions: Actions | None, lengths: Mapping[int, int]) -> None:
        """Add a step and the actions that answered it. `lengths` has those of its whole episodes, by agent."""
        self._most_deciding = max(self._most_deciding, len(step.decisions))
        for records, taken in ((step.terminals, None), (step.decisions, actions)):
            if count := len(records.ids):
                ends = [lengths.get(agent, 0) for agent in records.ids.tolist()] if taken is None else [0] * count
                self._pending.append(_Report(records, taken, self._era, ends))
                self._pending_rows += count
        if self._pending_rows >= min(CHUNK_ROWS, CHUNK_BYTES // self._row_bytes):
            self.digest()

    def digest(self) -> None:
        """Read the steps that were added since the last call into the counts, the ranges and the trace."""
        reports = self._pending
        self._pending = []
        self._pending_rows = 0
        if not reports:
            return
        observations = {}
        for index in self.lowest:
            observations[index] = np.concatenate([report.records.observations[index] for report in reports])
            np.minimum(self.lowest[index], observations[index].min(0), out=self.lowest[index])
            np.maximum(self.highest[index], observations[index].max(0), out=self.highest[index])
        trace = _trace_of(reports)
        self.decisions += int((~trace.ended).sum())
        self.ended += int(trace.ended.sum())
        lowest_reward, highest_reward = self.rewards
        self.rewards = min(lowest_reward, float(trace.reward.min())), max(highest_reward, float(trace.reward.max()))
        if not self.ended:
            self._count_running_episodes(reports)
        chosen = [report.actions for report in reports if report.actions is not None]
        continuous = np.concatenate([actions.continuous for actions in chosen]) if chosen else np.zeros((0, 0))
        if len(continuous) >= 100:
            self.at_bounds.append(np.stack([(continuous < -NEAR_BOUND).mean(0), (continuous > NEAR_BOUND).mean(0)]))
        traced_rows = sum(len(earlier.agent) for earlier in self._traces)
        if traced_rows >= TRACED_ROWS:
            return
        self._traces.append(trace)
        rows_that_fit = FIRST_BYTES // (4 * self._vector_size + 1)
        if traced_rows < max(min(FIRST_ROWS, rows_that_fit), LEAST_FIRST_ROWS):
            vectors = [observations[index] for index in self._vector_sensors]
            self._first_rows.append(np.hstack([*vectors, self._action_rows(chosen, trace.ended)]))

    def _action_rows(self, chosen: list[Actions], ended: Array) -> Array:
        """Return a row for each record: its continuous actions and its one-hot choices, or zeros for a terminal."""
        spec = self.spec.actions
        rows = np.zeros((len(ended), spec.continuous + spec.choices), np.float32)
        if chosen:
            continuous = np.concatenate([actions.continuous for actions in chosen])
            discrete = np.concatenate([actions.discrete for actions in chosen])
            one_hots = [discrete[:, [branch]] == np.arange(size) for branch, size in enumerate(spec.branches)]
            rows[~ended] = np.hstack([continuous, *one_hots])
        return rows

    def _count_running_episodes(self, reports: list[_Report]) -> None:
        counts = self._decisions_by_agent
        counts.update((report.era, agent) for report in reports for agent in report.records.ids.tolist())
        self.longest_without_end = max(self.longest_without_end, *counts.values())
        still_running = {(era, agent): count for (era, agent), count in counts.items() if era == self._era}
        self._decisions_by_agent = Counter(still_running)

    def first_values(self, index: int) -> Array:
        """Return the earliest readings of a vector sensor."""
        start = sum(self.spec.sensors[earlier].shape[0] for earlier in self._vector_sensors if earlier < index)
        return np.concatenate(self._first_rows)[:, start : start + self.spec.sensors[index].shape[0]]

    def _trace_by_agent(self) -> tuple[_Trace, Array]:
        """Return the traced records agent by agent, and the position that each had in order of time."""
        trace = _Trace(*map(np.concatenate, zip(*self._traces, strict=True)))
        positions = np.lexsort((trace.agent, trace.era))
        return _Trace(*(column[positions] for column in trace)), positions

    def outcomes(self) -> Outcomes:
        """Sort the traced rewards by the action and the episode that they belong to."""
        trace, _ = self._trace_by_agent()
        follows_an_action = trace.follows_an_action()
        # Not the first decision after a reset, which brings whatever was pending in the abandoned episode.
        follows_an_end = trace.same_agent_as_previous() & ~follows_an_action
        return Outcomes(
            rewards=trace.reward[follows_an_action],
            step_rewards=trace.reward[follows_an_action & ~trace.ended],
            first_rewards=trace.reward[follows_an_end & ~trace.ended],
            episodes=_whole_episodes(trace),
        )

    def transitions(self) -> Transitions:
        """Return the transitions among the first records, whose observations were kept."""
        trace, positions = self._trace_by_agent()
        first_rows = np.concatenate(self._first_rows)
        results = np.flatnonzero(trace.follows_an_action() & (positions < len(first_rows)))
        observations, actions = np.split(first_rows[positions[results - 1]], [self._vector_size], 1)
        next_observations = first_rows[positions[results], : self._vector_size]
        return Transitions(observations, actions, trace.reward[results], next_observations, trace.ended[results])


def _trace_of(reports: list[_Report]) -> _Trace:
    parts = [report.records for report in reports]
    counts = [len(records.ids) for records in parts]
    rewards = np.concatenate([records.rewards for records in parts])
    group_rewards = np.concatenate([records.group_rewards for records in parts])
    return _Trace(
        era=np.repeat([report.era for report in reports], counts),
        agent=np.concatenate([records.ids for records in parts]),
        reward=(rewards + group_rewards).astype(np.float64),
        ended=np.repeat([report.actions is None for report in reports], counts),
        truncated=np.concatenate([records.truncated for records in parts]).astype(bool),
        episode_length=np.array([length for report in reports for length in report.episode_lengths]),
    )


def _whole_episodes(trace: _Trace) -> Episodes:
    """Find the episodes that were traced from start to end. The trace must run agent by agent."""
    follows_an_action = trace.follows_an_action()
    rewards = trace.reward * follows_an_action  # an episode's first record pays for no action
    starts = np.flatnonzero(~follows_an_action)
    lasts = np.append(starts[1:], len(rewards)) - 1
    lengths = lasts - starts
    usual_reward = np.median(rewards[follows_an_action]) if follows_an_action.any() else 0
    is_unusual = follows_an_action & ~np.isclose(rewards, usual_reward, rtol=1e-3, atol=1e-9)
    unusual = np.append(np.flatnonzero(is_unusual), len(rewards))  # the added one lies beyond every episode
    first_unusual = unusual[np.searchsorted(unusual, starts)]
    waits = np.where(first_unusual <= lasts, first_unusual - starts, 0)
    is_whole = trace.ended[lasts] & (lengths > 0) & (trace.episode_length[lasts] == lengths)
    return Episodes(
        total=np.add.reduceat(rewards, starts)[is_whole],
        length=lengths[is_whole],
        last_reward=rewards[lasts][is_whole],
        truncated=trace.truncated[lasts][is_whole],
        wait=waits[is_whole],
    )


def gather(
    evidence: dict[str, Evidence],
    brains: Mapping[str, BrainSpec],
    step: Step,
    actions: Mapping[str, Actions],
    lengths: Mapping[int, int],
) -> None:
    """Add a step, and the actions that answered it, to the evidence of each behaviour.

    `lengths` has those of the episodes that the step ends, by agent, but for any that was only part of a round.
    """
    if step.restarted or step.dropped:
        for behavior_evidence in evidence.values():
            behavior_evidence.restart()
    for brain, part in step.brains.items():
        behavior = brains[brain].behavior
        if behavior not in evidence:
            evidence[behavior] = Evidence(brains[brain])
        evidence[behavior].add(part, actions.get(brain), lengths)
