"""The scores on a run's page: a table of figures for each brain, and what its return is made of."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from unity_rl.evaluation.breakdown import shares, with_unnamed
from unity_rl.evaluation.jitter import Jitter
from unity_rl.evaluation.limits import limit_verdicts
from unity_rl.evaluation.readings import Reading, latest_readings
from unity_rl.evaluation.scores import Score
from unity_rl.pages.rendering import figure
from unity_rl.reporting.labels import brain_labels
from unity_rl.spec import behavior_of
from unity_rl.steps import INFO_EVENT


class Figure(NamedTuple):
    """One row of a brain's table."""

    name: str
    value: str
    is_alarming: bool = False  # it is then shown in red


class ScoreCard(NamedTuple):
    label: str
    figures: list[Figure]
    reward_parts: list[tuple[str, float, float]]  # each one's name, mean and share


def score_cards(scores: Mapping[str, Score], status: Mapping[str, Any]) -> list[ScoreCard]:
    """Return a card for each brain. `status` is what the run's status.json holds."""
    cards = []
    for brain, label in brain_labels(scores).items():
        score = scores[brain]
        parts = with_unnamed(score.reward_parts, score.mean)
        figures = _returns(score) + _conduct(score) + _against_others(behavior_of(brain), status)
        for verdict in limit_verdicts({brain: score}, status):
            figures.append(Figure(f"Limit {verdict.limit}", verdict.outcome, is_alarming=not verdict.is_kept))
        cards.append(ScoreCard(label, figures, [(name, parts[name], share) for name, share in shares(parts).items()]))
    return cards


def _returns(score: Score) -> list[Figure]:
    episodes = f"{score.episodes:,}, of {figure(score.length)} decisions on average"
    if score.unfinished:
        episodes += f"; {score.unfinished:,} had not ended"
    return [
        Figure("Mean return", f"{figure(score.mean)}, with a deviation of {figure(score.std, 3)}"),
        Figure("Episodes", episodes, is_alarming=not score.is_fair),
    ]


def _conduct(score: Score) -> list[Figure]:
    """Return how the agent behaves apart from its return."""
    figures = [Figure("Jitter", str(score.jitter))] if score.jitter != Jitter() else []
    events = {name: count for name, count in score.events.items() if not name.startswith(INFO_EVENT)}
    return figures + [Figure(name, f"{figure(count, 3)} in an episode") for name, count in events.items()]


def _against_others(behavior: str, status: Mapping[str, Any]) -> list[Figure]:
    figures = []
    for reading in latest_readings(map(Reading.from_dict, status.get("yardstick", []))):
        if reading.behavior == behavior:
            opponent = "random play" if reading.opponent_step is None else f"rivals of step {reading.opponent_step:,}"
            outcomes = f"; {reading.outcomes}" if reading.outcomes else ""
            figures.append(Figure(f"Against {opponent}", f"{figure(reading.mean)}{outcomes}"))
    if behavior in status.get("ratings", {}):
        figures.append(Figure("Elo", f"{status['ratings'][behavior]:.0f}"))
    return figures
