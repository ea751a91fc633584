"""What passes between players and trainers: each step's records, and the actions that answer it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from unity_rl.spec import ActionSpec, Array, BrainSpec

INFO_EVENT = "Info/"  # begins the name of an event that is a numeric key of Gymnasium's or PettingZoo's `info`
POSE_SIZE = 6  # a position and a heading, each as x, y and z
# Unity's agent and group ids are 32-bit. Each player's are shifted by its own multiple of this.
PLAYER_STRIDE = 1 << 32


def player_of(agent_id: int) -> int:
    return (agent_id + PLAYER_STRIDE // 2) // PLAYER_STRIDE


def local_id(agent_id: int) -> int:
    """The id as the player itself knows it."""
    return agent_id - player_of(agent_id) * PLAYER_STRIDE


@dataclass(frozen=True)
class NamedColumns:
    """Named numbers for each row of some records, such as the parts of their rewards.

    A name can first appear at any step, and in any place among the others. A name that is absent stands for zeros.
    """

    names: tuple[str, ...] = ()
    values: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # (agents, names), if it has names

    def __bool__(self) -> bool:
        return bool(self.names)

    def column(self, name: str, rows: int) -> Array:
        """Return the value of that name for each of the records, of which there are `rows`."""
        return self.values[:, self.names.index(name)] if name in self.names else np.zeros(rows, np.float32)

    def add_row_to(self, row: int, sums: dict[str, float]) -> None:
        """Add one row's values to sums that are kept by name."""
        if self.names:
            for name, value in zip(self.names, self.values[row].tolist(), strict=True):
                sums[name] = sums.get(name, 0.0) + value

    def take(self, rows: Array | slice) -> "NamedColumns":
        return NamedColumns(self.names, self.values[rows]) if self.names else self

    @classmethod
    def of(cls, rows: Sequence[Mapping[str, float]]) -> "NamedColumns":
        """Return the columns of these rows, each of which may have other names."""
        names = tuple({name: None for row in rows for name in row})
        if not names:
            return NO_COLUMNS
        return cls(names, np.array([[row.get(name, 0.0) for name in names] for row in rows], np.float32))

    @classmethod
    def join(cls, parts: Sequence["NamedColumns"], rows: Sequence[int]) -> "NamedColumns":
        """Return the parts one below the other. `rows` says how many records each belongs to."""
        names = tuple({name: None for part in parts for name in part.names})
        if not names:
            return NO_COLUMNS
        blocks = [
            part.values if part.names == names else np.stack([part.column(name, count) for name in names], axis=1)
            for part, count in zip(parts, rows, strict=True)
            if count or part.names
        ]
        return cls(names, np.concatenate(blocks))


NO_COLUMNS = NamedColumns()


@dataclass(frozen=True)
class Records:
    """One row for each agent that reports. A reward belongs to that agent's previous action."""

    ids: Array
    observations: Sequence[Array]  # float32, one array for each sensor
    rewards: Array
    groups: Array  # 0 for an agent without a group
    group_rewards: Array
    allowed: Array  # (agents, choices), true where a discrete action may be taken
    truncated: Array  # for terminals: a time limit ended the episode, so the future still has value
    state: Array | None = None  # (agents, size): the whole environment's at this report, which no policy reads
    reward_parts: NamedColumns = NO_COLUMNS  # the named parts of `rewards`, which need not add up to them
    events: NamedColumns = NO_COLUMNS  # how often each has happened since the agent's previous action
    poses: Array | None = None  # (agents, POSE_SIZE), with NaN for an agent that reports none

    def __len__(self) -> int:
        return len(self.ids)

    def reward_part(self, name: str) -> Array:
        """Return each agent's reward of that name."""
        return self.reward_parts.column(name, len(self))

    def event(self, name: str) -> Array:
        """Return each agent's count of the event, or else of the numeric `info` key, of that name."""
        return self.events.column(event_key(name, self.events.names), len(self))

    def take(self, rows: Array | slice) -> "Records":
        return Records(
            self.ids[rows],
            [observation[rows] for observation in self.observations],
            self.rewards[rows],
            self.groups[rows],
            self.group_rewards[rows],
            self.allowed[rows],
            self.truncated[rows],
            None if self.state is None else self.state[rows],
            self.reward_parts.take(rows),
            self.events.take(rows),
            None if self.poses is None else self.poses[rows],
        )

    @classmethod
    def of(cls, spec: BrainSpec, ids: Any, observations: Sequence[Any], **given: Any) -> "Records":
        """Records with no reward, no group and every action allowed, except as given."""
        count = len(ids)
        return cls(
            ids=np.asarray(ids, np.int64),
            observations=[
                np.asarray(values, np.float32).reshape(count, *sensor.shape)
                for values, sensor in zip(observations, spec.sensors, strict=True)
            ],
            rewards=np.full(count, given.get("rewards", 0), np.float32),
            groups=np.full(count, given.get("groups", 0), np.int64),
            group_rewards=np.full(count, given.get("group_rewards", 0), np.float32),
            allowed=np.full((count, spec.actions.choices), given.get("allowed", True), bool),
            truncated=np.full(count, given.get("truncated", False), bool),
            state=np.full((count, spec.state_size), given.get("state", 0), np.float32) if spec.state_size else None,
        )

    @classmethod
    def empty(cls, spec: BrainSpec) -> "Records":
        return cls.of(spec, [], [[] for _ in spec.sensors])

    @classmethod
    def join(cls, parts: Sequence["Records"]) -> "Records":
        if len(parts) == 1:
            return parts[0]
        observations = [np.concatenate(sensor) for sensor in zip(*(part.observations for part in parts), strict=True)]
        columns = ["ids", "rewards", "groups", "group_rewards", "allowed", "truncated"]
        if parts[0].state is not None:
            columns.append("state")
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in columns}
        if any(part.poses is not None for part in parts):
            joined["poses"] = np.concatenate(
                [
                    np.full((len(part), POSE_SIZE), np.nan, np.float32) if part.poses is None else part.poses
                    for part in parts
                ]
            )
        rows = [len(part) for part in parts]
        return cls(
            observations=observations,
            reward_parts=NamedColumns.join([part.reward_parts for part in parts], rows),
            events=NamedColumns.join([part.events for part in parts], rows),
            **joined,
        )


def event_key(name: str, known: Collection[str]) -> str:
    """Return the name under which events hold `name`: itself if it is `known`, and otherwise that of an `info` key."""
    return name if name in known else f"{INFO_EVENT}{name}"


class BrainStep(NamedTuple):
    """Terminals come first in time: one id can end an episode and ask for the next one's first action."""

    terminals: Records
    decisions: Records

    @classmethod
    def join(cls, parts: Sequence["BrainStep"]) -> "BrainStep":
        return cls(Records.join([part.terminals for part in parts]), Records.join([part.decisions for part in parts]))


class Stat(NamedTuple):
    """A custom statistic from the scene."""

    name: str
    value: float
    aggregation: Literal["mean", "latest", "sum", "histogram"] = "mean"


@dataclass(frozen=True)
class Step:
    """What the players report at once. Brains with nothing to report are left out."""

    brains: Mapping[str, BrainStep]
    stats: Sequence[Stat] = ()
    restarted: Sequence[int] = ()  # players whose episodes were all abandoned before this step
    dropped: Sequence[int] = ()  # agents whose episode was abandoned before this step

    @property
    def decision_count(self) -> int:
        return sum(len(brain.decisions) for brain in self.brains.values())

    def abandons(self, agent_id: int) -> bool:
        return player_of(agent_id) in self.restarted or agent_id in self.dropped

    def shows_the_same(self, other: "Step", observations: bool = False) -> bool:
        """Whether the same agents end and decide in both and, if asked, see the same."""

        def shown(step: Step) -> list[object]:
            parts = [records for part in step.brains.values() for records in part]
            seen = [values.tobytes() for records in parts if observations for values in records.observations]
            return [*step.brains, *(records.ids.tobytes() for records in parts), *seen]

        return shown(self) == shown(other)

    def only(self, keep: Callable[[str], bool]) -> "Step":
        """The same step with some of its brains."""
        brains = {brain: part for brain, part in self.brains.items() if keep(brain)}
        return Step(brains, self.stats, self.restarted, self.dropped)


@dataclass(frozen=True)
class Actions:
    """One row for each deciding agent, in the order of the decisions."""

    continuous: Array  # (agents, size) float32
    discrete: Array  # (agents, branches) integers
    notes: Mapping[str, Array] = field(default_factory=dict)  # what the algorithm wants stored beside each action

    def take(self, rows: Array | slice) -> "Actions":
        return Actions(self.continuous[rows], self.discrete[rows], {k: v[rows] for k, v in self.notes.items()})

    def put(self, rows: Array, actions: "Actions") -> None:
        """Overwrite these rows with other actions. Any notes stay as they are."""
        self.continuous[rows], self.discrete[rows] = actions.continuous, actions.discrete

    @classmethod
    def join(cls, parts: Sequence["Actions"]) -> "Actions":
        if len(parts) == 1:
            return parts[0]
        notes = {name: np.concatenate([part.notes[name] for part in parts]) for name in parts[0].notes}
        return cls(np.concatenate([p.continuous for p in parts]), np.concatenate([p.discrete for p in parts]), notes)

    @classmethod
    def zeros(cls, spec: ActionSpec, *shape: int) -> "Actions":
        return cls(np.zeros((*shape, spec.continuous), np.float32), np.zeros((*shape, len(spec.branches)), np.int64))

    @classmethod
    def idle(cls, spec: ActionSpec, allowed: Array) -> "Actions":
        """Zeros, and the first allowed choices."""
        continuous = np.zeros((len(allowed), spec.continuous), np.float32)
        return cls(continuous, best_allowed(spec, np.zeros(allowed.shape), allowed))

    @classmethod
    def random(cls, spec: ActionSpec, allowed: Array, rng: np.random.Generator) -> "Actions":
        """Uniform over [-1, 1] and over the allowed choices."""
        continuous = rng.uniform(-1, 1, (len(allowed), spec.continuous)).astype(np.float32)
        return cls(continuous, best_allowed(spec, rng.random(allowed.shape), allowed))


def best_allowed(spec: ActionSpec, scores: Array, allowed: Array) -> Array:
    """The allowed choice with the highest score in each branch."""
    chosen = np.zeros((len(scores), len(spec.branches)), np.int64)
    for branch, span in enumerate(spec.branch_slices):
        chosen[:, branch] = np.where(allowed[:, span], scores[:, span], -np.inf).argmax(1)
    return chosen


def privileged_inputs(spec: BrainSpec, records: Records) -> dict[str, Array]:
    """Return the vector sensors that only critics read, as one array, if there are any."""
    vectors = [records.observations[index] for index in spec.sensors_in("critic")]
    return {"privileged": np.concatenate(vectors, axis=1)} if vectors else {}


def policy_inputs(spec: BrainSpec, records: Records) -> dict[str, Array]:
    """The arrays that a policy reads: all vector sensors as one, each other sensor alone, and the mask."""
    inputs, vectors = {"allowed": records.allowed}, []
    for position, index in enumerate(spec.sensed):
        if spec.sensors[index].kind == "vector":
            vectors.append(records.observations[index])
        else:
            inputs[f"sensor{position}"] = records.observations[index]
    inputs["vector"] = np.concatenate(vectors, axis=1) if vectors else np.zeros((len(records), 0), np.float32)
    return inputs
