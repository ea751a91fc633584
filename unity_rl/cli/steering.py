"""The flags that steer a behaviour: reward weights, limits and styles."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Option

from unity_rl.errors import BadInputError

Smooth = Annotated[bool, Option("--smooth", help="Lower the jitter of actions and choices, with no weight to tune.")]
RewardWeights = Annotated[
    list[str] | None,
    Option("--reward-weight", metavar="PART=W", help="Multiply a reward part; 0 drops it, and W0:W1 follows a dial."),
]
Limits = Annotated[
    list[str] | None,
    Option("--limit", metavar='"EVENT<=N"', help="Bound an episode's mean count of an event. Repeat it for more."),
]
Styles = Annotated[
    list[str] | None, Option("--style", metavar="DIAL=VALUE", help="Hold a style dial at a value from 0 to 1.")
]


def _by_name(flag: str, assignments: Sequence[str], example: str) -> dict[str, str]:
    values = {}
    for assignment in assignments:
        name, _, value = (part.strip() for part in assignment.rpartition("="))
        if not (name and value):
            raise BadInputError(f"{flag} {assignment}: write a name and a value, as in {flag} {example}.")
        values[name] = value
    return values


def settings(reward_weights: Sequence[str] | None, limits: Sequence[str] | None) -> dict[str, Any]:
    """Return the settings that `--reward-weight` and `--limit` stand for."""
    given = {
        "agent.reward_weights": _by_name("--reward-weight", reward_weights or (), "crash=2"),
        "agent.limits": list(limits or ()),
    }
    return {key: value for key, value in given.items() if value}


def styles(assignments: Sequence[str] | None) -> dict[str, float]:
    """Return the values of `--style`, by dial."""
    try:
        return {name: float(value) for name, value in _by_name("--style", assignments or (), "caution=0.8").items()}
    except ValueError:
        raise BadInputError("--style takes a number from 0 to 1, as in --style caution=0.8.") from None
