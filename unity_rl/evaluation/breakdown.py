"""What a return was made of: the means of its reward parts and events, as figures to log and as words."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from unity_rl.steps import INFO_EVENT

REWARD_PARTS = "Reward Parts/"  # the prefixes of their tags, in TensorBoard and in measures.csv
EVENTS = "Events/"
UNNAMED = "(unnamed)"  # the part of a return that came through plain AddReward, SetReward or a group
ROUNDING = 1e-4  # rewards are summed in float32, so a remainder below this share of the parts is no reward


def means_by_name(episodes: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of each name over these episodes. One that lacks a name counts as 0."""
    totals: dict[str, float] = defaultdict(float)
    for sums in episodes:
        for name, value in sums.items():
            totals[name] += value
    return {name: totals[name] / len(episodes) for name in sorted(totals)}


def with_unnamed(reward_parts: Mapping[str, float], total: float) -> dict[str, float]:
    """Return the parts with the rest of the return as one more, unless there are no parts or there is no rest."""
    rest = total - sum(reward_parts.values())
    if reward_parts and abs(rest) > ROUNDING * sum(map(abs, reward_parts.values())):
        return {**reward_parts, UNNAMED: rest}
    return dict(reward_parts)


def shares(reward_parts: Mapping[str, float]) -> dict[str, float]:
    """Return each part's share of all that was paid and charged, the largest first. The shares add up to 1."""
    sizes = {name: abs(value) for name, value in reward_parts.items()}
    whole = sum(sizes.values()) or 1.0
    return {name: sizes[name] / whole for name in sorted(sizes, key=lambda name: -sizes[name])}


def tagged(reward_parts: Mapping[str, float], events: Mapping[str, float], total: float) -> dict[str, float]:
    """Return the parts of the return `total` and the events, each under the tag with which it is logged."""
    figures = {f"{REWARD_PARTS}{name}": value for name, value in with_unnamed(reward_parts, total).items()}
    return figures | {f"{EVENTS}{name}": count for name, count in events.items()}


def described(reward_parts: Mapping[str, float], events: Mapping[str, float], total: float) -> list[str]:
    """Return a line for the reward parts and one for the events, where there are any."""
    lines = []
    if parts := with_unnamed(reward_parts, total):
        listed = (f"{name} {parts[name]:+.4g} ({share:.0%})" for name, share in shares(parts).items())
        lines.append(f"reward parts: {', '.join(listed)}")
    # An info's own keys are mostly states, such as a position, whose sum would mean nothing to the reader.
    if counted := {name: count for name, count in events.items() if not name.startswith(INFO_EVENT)}:
        lines.append(f"events in an episode: {', '.join(f'{name} {count:.3g}' for name, count in counted.items())}")
    return lines
