"""What a built-in scene provides. Every array leads with (arenas, agents of that brain)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from unity_rl.errors import BadInputError, suggest
from unity_rl.spec import ActionSpec, Array, BrainSpec, SensorSpec
from unity_rl.steps import Actions


@dataclass(frozen=True)
class Cast:
    """One brain's part in each arena."""

    spec: BrainSpec
    count: int = 1  # its agents in each arena
    group: int = 0  # 0 for none; casts with the same number form one group in each arena


def vector_brain(name: str, size: int, actions: ActionSpec) -> BrainSpec:
    """Describe a brain whose only sensor is a vector, named as Unity would name it."""
    return BrainSpec(name, (SensorSpec(f"VectorSensor_size{size}", (size,)),), actions)


@dataclass(frozen=True)
class Outcome:
    """One physics tick's result. Rewards are given for each cast, in order."""

    rewards: list[Any]
    group_rewards: list[Any] = field(default_factory=list)
    ended: Any = False  # arenas whose episode is over


class Scene(ABC):
    """A game in several arenas, which are simulated together as arrays."""

    casts: ClassVar[tuple[Cast, ...]]
    default_arenas: ClassVar[int]
    max_ticks: ClassVar[int]
    target_return: ClassVar[float | None] = None  # at which it is solved; a run without a length stops there
    decision_period: ClassVar[int] = 1
    tick_seconds: ClassVar[float | None] = None  # for a game that runs in real time
    sets_reward: ClassVar[bool] = False  # as SetReward does: each tick's reward replaces the unreported one
    parameters: ClassVar[Mapping[str, float]] = {}

    def __init__(self, arenas: int, rng: np.random.Generator) -> None:
        self.arenas = arenas
        self.rng = rng
        self.samplers: dict[str, Callable[[int], Any]] = {}  # each gives a parameter's values for that many arenas
        self.build()
        self.restart(np.arange(arenas))

    @abstractmethod
    def build(self) -> None:
        """Allocate the state."""

    @abstractmethod
    def restart(self, arenas: Array) -> None:
        """Begin new episodes in these arenas."""

    @abstractmethod
    def observe(self) -> list[list[Array]]:
        """Return, for each cast, one array for each sensor."""

    @abstractmethod
    def advance(self, actions: list[Actions]) -> Outcome:
        """Simulate one physics tick with each cast's actions."""

    @abstractmethod
    def expert(self) -> list[Actions]:
        """Return a scripted policy's actions, which show what is reachable."""

    @abstractmethod
    def draw(self, arena: int) -> Image.Image: ...

    def allowed(self, cast: int) -> Any:
        """Return which discrete actions each agent of that cast may take."""
        return True

    def present(self, cast: int) -> Array | None:
        """Return which agents of that cast are enabled, in a scene where some come and go."""
        return None

    def scores(self) -> Mapping[str, Array]:
        """Return the statistics to report when an episode ends, each with a value for every arena."""
        return {}

    def parameter(self, name: str, count: int) -> Array:
        """Draw an environment parameter for that many arenas. One that the trainer has not set has its default."""
        values = self.samplers[name](count) if name in self.samplers else self.parameters[name]
        return np.full(count, values, np.float32)

    @classmethod
    def check_parameters(cls, names: Iterable[str]) -> None:
        for name in names:
            if name not in cls.parameters:
                raise BadInputError(f"This scene has no parameter '{name}'. {suggest(name, cls.parameters)}")


def continuous(values: Array) -> Actions:
    """Make continuous actions of these values, clipped to [-1, 1]."""
    return Actions(values.clip(-1, 1).astype(np.float32), np.zeros((*values.shape[:-1], 0), np.int64))


def discrete(choices: Array) -> Actions:
    """Make the actions of one branch from these choices."""
    return Actions(np.zeros((*choices.shape, 0), np.float32), choices[..., None].astype(np.int64))


def length(vectors: Array) -> Array:
    """Return the Euclidean length along the last axis."""
    lengths: Array = np.sqrt((vectors * vectors).sum(-1))
    return lengths
