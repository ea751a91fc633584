"""Tells from a behaviour's scores over a run whether it is still improving."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# A run compares its latest scores with those from when it was about half as long.
EARLIER, RECENT = (0.35, 0.55), (0.75, 1.0)  # as shares of its steps
WORTHWHILE = 0.03  # of what it has gained so far
CERTAIN = 3.0  # standard errors
STRETCH = 1.05  # a run grows by this factor within one point of its training returns
LEAST_EPISODES = 3  # in each of the two spans


class Point(NamedTuple):
    """The mean of some episodes' scores, by the policy of one step."""

    step: float
    mean: float
    deviation: float
    episodes: int
    outlasted: int = 0  # the horizon, if every episode was still going by then

    @property
    def error(self) -> float:
        return self.deviation / math.sqrt(self.episodes)


def pooled(points: Sequence[Point]) -> Point | None:
    """Return the episodes of all these points as one, or None if there are none."""
    episodes = sum(point.episodes for point in points)
    if not episodes:
        return None
    mean = sum(point.mean * point.episodes for point in points) / episodes
    squares = sum(point.episodes * (point.deviation**2 + (point.mean - mean) ** 2) for point in points)
    return Point(points[-1].step, mean, math.sqrt(squares / episodes), episodes)


def in_span(points: Sequence[Point], span: tuple[float, float], steps: float) -> Point | None:
    """Pool the points within that span of the steps, with earlier ones if they are too few. None if all are."""
    first, last = (share * steps for share in span)
    until_last = [point for point in points if point.step <= last]
    chosen = [point for point in until_last if point.step > first]
    while sum(point.episodes for point in chosen) < LEAST_EPISODES and len(chosen) < len(until_last):
        chosen = until_last[-len(chosen) - 1 :]
    result = pooled(chosen)
    return result if result and result.episodes >= LEAST_EPISODES else None


def stretched(point: Point, length: int) -> Point:
    """Return the point as it would be over episodes of that length, if its own all outlasted a shorter horizon.

    The horizon grows with the run. Without this, a policy that never fails would seem to improve for ever.
    """
    if not 0 < point.outlasted < length:
        return point
    factor = length / point.outlasted
    return point._replace(mean=factor * point.mean, deviation=factor * point.deviation, outlasted=length)


def is_clearly_above(later: Point, earlier: Point) -> bool:
    gap = later.mean - earlier.mean
    return gap > CERTAIN * math.hypot(later.error, earlier.error) and not math.isclose(later.mean, earlier.mean)


def is_clearly_rising(recent: Point, earlier: Point, start: float) -> bool:
    """Return whether the recent scores show a gain over the earlier ones that is both certain and worthwhile."""
    return is_clearly_above(recent, earlier) and recent.mean - earlier.mean > WORTHWHILE * (recent.mean - start)


def extended(points: Sequence[Point], latest: Point) -> list[Point]:
    """Return the points with one more. It is pooled with the last if both lie in one short stretch of the run."""
    stretches = {math.floor(math.log(max(point.step, 1), STRETCH)) for point in (*points[-1:], latest)}
    together = pooled([points[-1], latest]) if points and len(stretches) == 1 else None
    return [*points[:-1], together] if together else [*points, latest]


def has_levelled_off(recent: Point, earlier: Point, start: float) -> bool:
    """Return whether the recent scores show no worthwhile gain over the earlier ones, given the score at the start.

    Where luck could hide such a gain, the recent scores must be no higher at all.
    """
    worthwhile = WORTHWHILE * max(recent.mean - start, recent.deviation)
    doubt = min(math.hypot(recent.error, earlier.error), worthwhile)
    return recent.mean - earlier.mean + doubt <= worthwhile or math.isclose(recent.mean, earlier.mean)
