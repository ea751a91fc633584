"""What a scene consists of: its brains, their sensors and actions, and its parameters."""

import math
import re
import unicodedata
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from unity_rl.errors import BadInputError, suggest

Array = NDArray[Any]
Constraints = Callable[[Sequence[Array]], Array]  # from each sensor's observations to the permitted choices
Runtime = Literal["sentis", "barracuda", "legacy"]
ImageOrder = Literal["hwc", "chw"]
SensorGroup = Literal["policy", "critic", "recording"]  # who reads a sensor; critics also read the policy's
STYLE_DIAL = "StyleDial_"  # begins the name of a sensor that is a style dial
_STACKED = re.compile(r"StackingSensor_size(\d+)_")


@dataclass(frozen=True)
class ParameterDistribution:
    """A parameter that the scene draws anew each time it reads it."""

    kind: Literal["uniform", "gaussian", "ranges"]
    pairs: tuple[tuple[float, float], ...]  # lowest and highest, or mean and deviation; only `ranges` has several
    seed: int | None = None

    def seed_for(self, name: str, player_seed: int) -> int:
        """Without a seed of its own, each parameter of each player draws other values."""
        return (player_seed + zlib.crc32(name.encode())) % 2**31 if self.seed is None else self.seed

    def drawer(self, seed: int) -> Callable[[int], Array]:
        """A function that draws that many values. As in Unity, a range's chance follows its width."""
        rng, pairs = np.random.default_rng(seed % 2**32), np.array(self.pairs)
        if self.kind != "ranges":
            return lambda count: (rng.normal if self.kind == "gaussian" else rng.uniform)(*self.pairs[0], count)
        widths = np.ptp(pairs, axis=1) + 1e-12
        return lambda count: np.asarray(rng.uniform(*rng.choice(pairs, count, p=widths / widths.sum()).T))

    def __str__(self) -> str:
        return f"{self.kind} " + ", ".join(f"[{first:g}, {second:g}]" for first, second in self.pairs)


Parameter = float | ParameterDistribution
Parameters = Mapping[str, Parameter]  # of the environment, by name


def drawer_of(name: str, value: Parameter, player_seed: int) -> Callable[[int], Array]:
    if isinstance(value, ParameterDistribution):
        return value.drawer(value.seed_for(name, player_seed))
    return lambda count: np.full(count, value)


@dataclass(frozen=True)
class SensorSpec:
    """One observation: a vector, a buffer (entities, features) or an image (channels, height, width)."""

    name: str
    shape: tuple[int, ...]
    pixels: bool = False  # values are multiples of 1/255 in [0, 1], so a byte holds each
    group: SensorGroup = "policy"
    goal: bool = False  # Unity's observation type Goal Signal
    # One for each value of a vector, with "" for a value that has none. It is empty if no value has a name.
    value_names: tuple[str, ...] = field(default=(), compare=False)
    trainer_only: bool = False  # only a trainer gets it, so models and recordings lack it. Such sensors come last.

    @property
    def unstacked_name(self) -> str:
        """Its name without what Unity puts before the name of a stacked sensor."""
        return _STACKED.sub("", self.name)

    @property
    def stacked_frames(self) -> int:
        """How many frames Unity stacks in it, as far as its name tells."""
        return max(math.prod(map(int, _STACKED.findall(self.name))), 1)

    @property
    def style(self) -> str:
        """The name of the style whose dial it is, or "" for any other sensor."""
        return self.name.removeprefix(STYLE_DIAL) if self.name.startswith(STYLE_DIAL) and self.shape == (1,) else ""

    @property
    def kind(self) -> str:
        return ("vector", "buffer", "image")[len(self.shape) - 1]

    @property
    def is_grid(self) -> bool:
        """Only the name tells a grid sensor from a camera. Unity appends -OneHot to whatever name the user gives."""
        name = self.name.lower()
        return name.endswith("-onehot") or ("grid" in name and "camera" not in name and "texture" not in name)

    def __str__(self) -> str:
        marks = "" if self.group == "policy" else f", {self.group} only"
        marks += ", goal" if self.goal else ""
        return f"{self.name} ({self.kind} {'x'.join(map(str, self.shape))}{marks})"


@dataclass(frozen=True)
class ActionSpec:
    continuous: int = 0
    branches: tuple[int, ...] = ()
    names: tuple[str, ...] = field(default=(), compare=False)  # of the continuous actions, then of the branches

    @property
    def choices(self) -> int:
        """The width of a mask: all branches end to end."""
        return sum(self.branches)

    @property
    def branch_slices(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(accumulate(self.branches, initial=0))]

    def __str__(self) -> str:
        continuous = [f"{self.continuous} continuous"] if self.continuous else []
        discrete = [f"discrete branches {list(self.branches)}"] if self.branches else []
        return " and ".join(continuous + discrete) or "none"


def behavior_of(brain: str) -> str:
    """`Striker` for the brain `Striker?team=1`. Accents are composed, as in settings, however Unity sent them."""
    return unicodedata.normalize("NFC", brain.partition("?team=")[0])


def side_of(brain: str) -> str:
    """Who a brain plays for: its Unity team id, or itself where the protocol has none."""
    return brain.partition("?team=")[2] or brain


@dataclass(frozen=True)
class BrainSpec:
    """What one brain senses and does. `runtime` is what will run its exported model in Unity."""

    name: str
    sensors: tuple[SensorSpec, ...]
    actions: ActionSpec
    runtime: Runtime = "sentis"
    float_image_order: ImageOrder = field(default="hwc", compare=False)  # on the wire and in .demo files
    state_size: int = field(default=0, compare=False)  # of PettingZoo's `state()`
    possible_agents: int = field(default=0, compare=False)  # 0 where the environment does not say
    decision_seconds: float | None = field(default=None, compare=False)  # of the game's time, where the scene says

    @property
    def behavior(self) -> str:
        return behavior_of(self.name)

    @property
    def sensed(self) -> list[int]:
        """The positions of the sensors that a policy reads."""
        return self.sensors_in("policy")

    def sensors_in(self, group: SensorGroup) -> list[int]:
        return [index for index, sensor in enumerate(self.sensors) if sensor.group == group]

    @property
    def styles(self) -> list[str]:
        """The names of its style dials."""
        return [sensor.style for sensor in self.sensors if sensor.style]

    def style_sensor(self, style: str) -> int:
        """Return the position of the sensor that is this style's dial."""
        if style not in self.styles:
            remedy = suggest(style, self.styles) if self.styles else "Add a Style Dial component to its agents."
            raise BadInputError(f"{self.name} has no style dial '{style}'. {remedy}")
        return [sensor.style for sensor in self.sensors].index(style)

    def style_offset(self, style: str) -> int:
        """Return the position of this style's dial among the values of the policy's vector sensors."""
        before = [self.sensors[index] for index in self.sensed if index < self.style_sensor(style)]
        return sum(sensor.shape[0] for sensor in before if sensor.kind == "vector")

    @property
    def without_trainer(self) -> "BrainSpec":
        """The brain as a shipped game has it. The sensors that are left keep their positions."""
        sensors = tuple(sensor for sensor in self.sensors if not sensor.trainer_only)
        return self if len(sensors) == len(self.sensors) else replace(self, sensors=sensors)

    @property
    def privileged_size(self) -> int:
        """The number of values that only critics read."""
        return sum(self.sensors[index].shape[0] for index in self.sensors_in("critic"))

    @property
    def reads_images(self) -> bool:
        return any(self.sensors[index].kind == "image" for index in self.sensed)

    def fits(self, other: "BrainSpec") -> bool:
        """Whether one policy can serve both brains."""
        mine, theirs = ([(sensor.shape, sensor.group) for sensor in spec.sensors] for spec in (self, other))
        return mine == theirs and self.actions == other.actions

    def __str__(self) -> str:
        return f"sensors {', '.join(map(str, self.sensors)) or 'none'}; actions {self.actions}"

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`, after a trip through JSON."""
        sensors = tuple(SensorSpec(**_with_tuples(sensor)) for sensor in data["sensors"])
        actions = ActionSpec(**_with_tuples(data["actions"]))
        return cls(data["name"], sensors, actions, data["runtime"], state_size=data["state_size"])


def _with_tuples(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in data.items()}
