"""The settings by which a designer steers a behaviour: weights for the parts of its reward, and limits on events."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator

from unity_rl.errors import BadInputError
from unity_rl.settings.section import Section, setting
from unity_rl.spec import BrainSpec
from unity_rl.steps import event_key


class Limit(NamedTuple):
    """A bound on an episode's mean count of an event, or on its mean sum of a numeric `info` key."""

    event: str
    sign: int  # 1 for an upper bound, and -1 for a lower one
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a limit such as `crash<=0.05`, or raise ValueError."""
        match = re.fullmatch(r"\s*([^<>=\s][^<>=]*?)\s*([<>])=\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*", text)
        if not match or not math.isfinite(float(match[3])):
            raise ValueError('Write a limit as "crash<=0.05" or "kill>=3", in quotes so that the shell leaves it alone')
        return cls(match[1], 1 if match[2] == "<" else -1, float(match[3]))

    def amount_in(self, events: Mapping[str, float]) -> float:
        """Return the limited amount among these events. One that is absent did not happen."""
        return events.get(event_key(self.event, events), 0.0)

    def excess(self, amount: float) -> float:
        """Return by how much this amount breaks the limit. It is 0 or less if the limit is kept."""
        return self.sign * (amount - self.bound)

    def __str__(self) -> str:
        return f"{self.event}{'<=' if self.sign > 0 else '>='}{self.bound:.12g}"


def _checked_limits(texts: tuple[str, ...]) -> tuple[str, ...]:
    bounds: dict[tuple[str, int], float] = {}
    for event, sign, bound in map(Limit.parse, texts):
        if (event, sign) in bounds:
            raise ValueError(f"Two limits bound '{event}' from the same side. Keep one")
        bounds[event, sign] = bound
        if bounds.get((event, -1), -math.inf) > bounds.get((event, 1), math.inf):
            raise ValueError(f"No count of '{event}' lies within both of its limits. Change one")
    return tuple(str(Limit.parse(text)) for text in texts)


def _weight_or_range(given: Any) -> Any:
    """Read the spellings 2, [0, 2] and `0:2`."""
    ends = given.split(":") if isinstance(given, str) else given if isinstance(given, list | tuple) else [given]
    try:
        numbers = tuple(map(float, ends))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) not in (1, 2) or not all(map(math.isfinite, numbers)) or isinstance(given, bool):
        raise ValueError("Give a weight such as 2, or a dial's two ends as in 0:2 or [0, 2]")
    if len(numbers) == 2 and numbers[0] == numbers[1]:
        raise ValueError("A dial between equal weights would do nothing. Give one number, or two that differ")
    return numbers if len(numbers) == 2 else numbers[0]


Weight = Annotated[float | tuple[float, float], BeforeValidator(_weight_or_range)]
Limits = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    AfterValidator(_checked_limits),
]


class SteeringSettings(Section):
    """What every algorithm that learns by playing takes."""

    reward_weights: dict[str, Weight] = setting(
        {}, "A factor for each named reward part; 0 drops it. [first, last] are its factors at a style dial's two ends."
    )
    limits: Limits = setting((), "Bounds on an episode's mean count of an event or an `info` key, as in crash<=0.05.")

    @property
    def parsed_limits(self) -> list[Limit]:
        return [Limit.parse(text) for text in self.limits]

    @property
    def ranged_parts(self) -> list[str]:
        """The reward parts whose weight follows a style dial."""
        return [part for part, weight in self.reward_weights.items() if isinstance(weight, tuple)]

    def weight_of(self, part: str, dial: Any) -> Any:
        """Return the part's weight with its dial at that value, which may be an array."""
        weight = self.reward_weights.get(part, 1.0)
        return weight[0] + dial * (weight[1] - weight[0]) if isinstance(weight, tuple) else weight

    def dials_in(self, spec: BrainSpec) -> dict[str, str]:
        """Return the style whose dial each ranged part follows: the one of its own name, or the brain's only one."""
        for part in self.ranged_parts:
            if part not in spec.styles and len(spec.styles) != 1:
                has = f"the dials {', '.join(spec.styles)}" if spec.styles else "no style dial"
                raise BadInputError(
                    f"The weight of '{part}' is a range, which needs a dial, and {spec.behavior} has {has}. Give its "
                    f"agents a Style Dial named '{part}', or give one weight. If the range is meant for another "
                    "behaviour, put it under brains.<behaviour name>.reward_weights."
                )
        return {part: part if part in spec.styles else spec.styles[0] for part in self.ranged_parts}
