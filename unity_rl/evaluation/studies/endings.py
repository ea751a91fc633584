"""Tells how each episode ended. Unity only says whether time ran out, so the rest is read from the last record."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unity_rl.evaluation.results import DRAW, LOSS, WIN
from unity_rl.evaluation.studies.footage import Counted
from unity_rl.evaluation.tape import Trace
from unity_rl.spec import Array
from unity_rl.steps import INFO_EVENT

RESULTS = {WIN: "won", DRAW: "drew", LOSS: "lost"}


class Cause(NamedTuple):
    label: str
    is_failure: bool


def _happenings(trace: Trace) -> dict[str, Array]:
    """Return, for each event and reward part, whether it came with each of the records that follow an action."""
    happened: dict[str, Array] = {}
    for columns in (trace.events, trace.reward_parts):
        for name, values in zip(columns.names, columns.values.T, strict=True):
            if not name.startswith(INFO_EVENT):
                happened[name] = happened.get(name, False) | (values[1:] != 0)
    return happened


def causes_of(episodes: Sequence[Counted], traces: Sequence[Trace]) -> list[Cause]:
    """Return why each of one brain's episodes ended.

    An event or a reward part counts as the cause if it came with the ending, and mostly comes with endings. That leaves
    out what merely happened then, such as the cost of time.
    """
    happenings = [_happenings(trace) for trace in traces]
    anywhere: Counter[str] = Counter()
    at_endings: Counter[str] = Counter()
    for happened in happenings:
        for name, records in happened.items():
            anywhere[name] += int(records.sum())
            at_endings[name] += int(records[-1:].sum())
    earlier_rewards = np.concatenate([trace.rewards[1:-1] for trace in traces])
    usual_reward = float(np.median(np.abs(earlier_rewards))) if len(earlier_rewards) else 0.0
    causes = []
    for counted, trace, happened in zip(episodes, traces, happenings, strict=True):
        names = [name for name in happened if happened[name][-1:].any() and 2 * at_endings[name] > anywhere[name]]
        last_reward = float(trace.rewards[-1])
        causes.append(_cause(counted, sorted(names), last_reward if abs(last_reward) > 2 * usual_reward else 0.0))
    return causes


def _cause(counted: Counted, names: Sequence[str], striking_reward: float) -> Cause:
    """Name one ending. `striking_reward` is its last reward if that stands out from the others, and otherwise 0."""
    if counted.sample.horizon:
        return Cause("still going when counted", is_failure=False)
    result = RESULTS[counted.sample.points] if counted.sample.points is not None else ""
    if counted.episode.timed_out:
        label = "time limit"
    elif names:
        label = ", ".join(names)
    elif striking_reward:
        label = "ended with a reward" if striking_reward > 0 else "ended with a penalty"
    else:
        label = "ended by the game"
    is_failure = result == "lost" if result else striking_reward < 0 and not counted.episode.timed_out
    return Cause(f"{label} ({result})" if result else label, is_failure)
