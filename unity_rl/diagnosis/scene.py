"""Faults of a scene: in its rewards, sensors and episodes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from unity_rl.diagnosis.evidence import Episodes, Evidence, Transitions
from unity_rl.diagnosis.findings import Finding, listed
from unity_rl.spec import Array

LEAST_DECISIONS, LEAST_EPISODES = 200, 10
LONG_EPISODE, ENDLESS = 100, 5000  # decisions without any end: suspect once the verdict is due, and at any time
OUTLIER_RATIO, CERTAIN = 100, 5.5  # times the usual range; standard errors
DENSE = 0.2  # the share of rewards that are not the usual one
MOST_TESTED = 64  # observed values


class Circumstances(NamedTuple):
    due: bool  # enough of the run has passed that what has not happened counts
    gamma: float
    improving: bool | None = None  # None before any training
    from_scratch: bool = True  # a skilled policy may well earn the same at every step
    rewarded: bool = True  # false where it learns from demonstrations or curiosity too


def examine_scene(evidence: Mapping[str, Evidence], circumstances: Mapping[str, Circumstances]) -> list[Finding]:
    found: list[Finding] = []
    for own in evidence.values():
        own.digest()
    ready = {name: own for name, own in evidence.items() if own.decisions >= LEAST_DECISIONS and name in circumstances}
    doubted = {
        name: own for name, own in ready.items() if circumstances[name].due and not circumstances[name].improving
    }
    effects = {name: _effects(own) for name, own in doubted.items()}
    for name, own in ready.items():
        now, (rewards, episodes, longest) = circumstances[name], own.outcomes()
        found += _outliers(name, own)
        if not own.ended and (longest >= ENDLESS or (now.due and longest >= LONG_EPISODE)):
            found.append(_endless(name, longest))
        if not now.due or not len(rewards):
            continue
        # Where rewards are sparse, that is reason enough for a slow start.
        stalled = now.improving is False and bool(np.mean(rewards != np.median(rewards)) > DENSE)
        sensors = list(_constant_sensors(name, own, stalled))
        found += sensors
        if now.rewarded:
            found += _rewards(name, own, rewards, episodes, now)
        if name in effects and not any(finding.sensor and not finding.indices for finding in sensors):
            alone = len(effects) == len(ready) and not any(any(other) for key, other in effects.items() if key != name)
            found += _without_effect(name, episodes, effects[name], alone)
    return found


def _endless(name: str, longest: int) -> Finding:
    return Finding(
        *("endless_episodes", name, f"No episode has ended, and the longest has had {longest:,} decisions."),
        "Without ends there is no return to follow, no score to pick a model by, and no fresh start after a dead end.",
        "Set the agent's Max Step, or call EndEpisode.",
    )


def _rewards(
    name: str, evidence: Evidence, rewards: Array, episodes: Episodes, now: Circumstances
) -> Iterator[Finding]:
    usual, seen = float(np.median(rewards)), f"{evidence.decisions:,} decisions"
    low, high = evidence.rewards
    if low == high == 0:
        yield Finding(
            *("no_reward", name, f"No reward came in {seen}."),
            "With no reward, or one that random play never meets, nothing tells good actions from bad.",
            "Check that AddReward is reached. If it is only rare, pay for progress towards it, start with an easier "
            "lesson, or add agent.curiosity or demonstrations.",
        )
        return
    # A decision's reward sums its ticks, and the last of an episode has fewer.
    is_constant = np.isclose(rewards, usual, rtol=1e-3).sum() + episodes.truncated.sum() >= len(rewards)
    is_constant &= min(usual, 0) * 1.001 <= low and high <= max(usual, 0) * 1.001
    if (
        is_constant
        and (episodes.truncated.all() or np.ptp(episodes.length) == 0)
        and now.from_scratch
        and not now.improving
    ):
        yield Finding(
            *("constant_reward", name, f"The reward was a constant {usual:.4g} for {seen}, whatever the agent did."),
            "Every policy then earns the same. If there is a goal, random play never meets it.",
            "Make the reward depend on the task, pay for progress towards the goal, or end the episode on failure.",
        )
    yield from _dying_pays(name, usual, episodes)
    waits = episodes.wait[episodes.wait > 0]
    if len(waits) >= LEAST_EPISODES / 2 and now.gamma ** ((wait := float(np.quantile(waits, 0.1))) - 1) < 0.05:
        yield Finding(
            "short_horizon",
            name,
            f"A reward comes after {wait:.0f} decisions or more, and the discount {now.gamma:g} has a horizon of "
            f"{1 / (1 - now.gamma):.0f}.",
            "So long a wait leaves almost nothing of the reward for the actions that earned it.",
            f"Set agent.gamma to {1 - 1 / wait:.4g} or more, raise the Decision Period, or pay for progress.",
            harmless=bool(now.improving),
        )


def _dying_pays(name: str, usual: float, episodes: Episodes) -> Iterator[Finding]:
    """A death is an early end that brings no bonus. Where it costs nothing extra, it may as well be a goal."""
    died = ~episodes.truncated & (episodes.last_reward <= usual * 0.999)
    if usual >= 0 or died.sum() < LEAST_EPISODES or not np.ptp(episodes.length):
        return
    totals, lengths = episodes.total[died], episodes.length[died]
    quick = totals[lengths <= np.quantile(lengths, 0.25)].mean()
    others = [episodes.total[own].mean() for own in (episodes.truncated, ~episodes.truncated & ~died) if own.any()]
    others = others or [totals[lengths >= np.quantile(lengths, 0.75)].mean()]
    is_failure = died.mean() > 0.5 or episodes.last_reward[died].mean() < usual * 1.01
    if is_failure and quick > max(others) + abs(usual):
        yield Finding(
            "dying_pays",
            name,
            f"A step costs {-usual:.3g}, and episodes that end early with no bonus return {quick:.3g}, against at most "
            f"{max(others):.3g} for the others.",
            "With this step penalty, dying at once is the best policy.",
            "Unless that end is the goal: make the penalty for dying larger than all the step penalties of an "
            "episode, or pay for staying alive.",
        )


def _constant_sensors(name: str, evidence: Evidence, stalled: bool) -> Iterator[Finding]:
    for index, lowest in evidence.lowest.items():
        sensor, constant = evidence.spec.sensors[index], np.flatnonzero(lowest == evidence.highest[index])
        whole = 0 < len(constant) == lowest.size
        if whole or (len(constant) and sensor.kind == "vector" and "RayPerception" not in sensor.name):
            where = "" if whole else f" at {listed(constant)}"
            yield Finding(
                "constant_sensor",
                name,
                f"The sensor {sensor.name} was constant{where} for {evidence.decisions:,} decisions.",
                "A constant value tells the agent nothing, so it may lack what it needs.",
                "Check that CollectObservations reads live values and fills the Space Size, or that the sensor can see "
                "its targets.",
                sensor.name,
                () if whole else tuple(constant.tolist()),
                harmless=not (whole or len(constant) >= lowest.size / 2 or stalled),
            )


def _outliers(name: str, evidence: Evidence) -> Iterator[Finding]:
    for index, lowest in evidence.lowest.items():
        if (sensor := evidence.spec.sensors[index]).kind != "vector" or not lowest.size:
            continue
        low, high = np.quantile(evidence.first_values(index), [0.05, 0.95], axis=0)
        extremes = np.where(evidence.highest[index] - high > low - lowest, evidence.highest[index], lowest)
        if len(odd := np.flatnonzero(np.abs(extremes - (low + high) / 2) > OUTLIER_RATIO * np.maximum(high - low, 1))):
            yield Finding(
                "outlier",
                name,
                f"The sensor {sensor.name} has outliers at {listed(odd)}: {extremes[odd[0]]:.3g}, where it is usually "
                f"from {low[odd[0]]:.3g} to {high[odd[0]]:.3g}.",
                "They are clipped here, but often mean a division by nearly zero or physics that has blown up.",
                "Find what produces them, and clamp the value or end the episode there.",
                sensor.name,
                tuple(odd.tolist()),
            )


class _Effects(NamedTuple):
    """Whether the actions affect each. True where that cannot be told."""

    observations: bool
    rewards: bool


def _effects(evidence: Evidence) -> _Effects:
    """Looks for a correlation of an action, or its product with a value, with what the values alone do not predict."""
    spec, seen = evidence.spec, evidence.transitions()
    if len(seen.now) < LEAST_DECISIONS or any(spec.sensors[index].kind != "vector" for index in spec.sensed):
        return _Effects(True, True)
    varied = np.flatnonzero(np.ptp(seen.now, axis=0))[-MOST_TESTED:]
    seen = seen._replace(now=seen.now[:, varied], then=seen.then[:, varied])
    within = Transitions(*(column[~seen.ended] for column in seen))
    moves = len(within.now) < LEAST_DECISIONS or _is_affected(within, within.then - within.now)
    return _Effects(moves, _is_affected(seen, np.stack([seen.rewards, seen.ended], 1)))


def _is_affected(seen: Transitions, outcomes: Array) -> bool:
    known = np.hstack([np.ones((len(seen.now), 1)), _standardised(seen.now)])
    curved = np.hstack([known, known[:, 1:] ** 2])  # a policy and a reward can both bend with the same value

    def unexplained(values: Array) -> Array:
        rest = values - curved @ np.linalg.lstsq(curved, values, rcond=None)[0]
        return _standardised(rest * (rest.std(0) > 1e-4 * np.abs(values).max(0)))

    surprises = unexplained(np.hstack([outcomes, np.abs(outcomes)]).astype(np.float64))
    for action in unexplained(np.hstack([seen.actions, seen.actions**2]).astype(np.float64)).T:
        probes = action[:, None] * known
        errors = np.sqrt(np.square(probes).T @ np.square(surprises)) + 1e-9
        if (np.abs(probes.T @ surprises) / errors).max(initial=0) > CERTAIN:
            return True
    return False


def _standardised(values: Array) -> Array:
    return np.asarray((values - values.mean(0)) / (values.std(0) + 1e-12))


def _without_effect(name: str, episodes: Episodes, effects: _Effects, alone: bool) -> Iterator[Finding]:
    """A one-step task is sound if its reward answers the action. `alone` says that no other behaviour has an effect."""
    if len(episodes.length) >= LEAST_EPISODES and np.mean(episodes.length <= 2) > 0.9:
        if not effects.rewards or not np.ptp(episodes.total):
            yield Finding(
                "instant_episodes",
                name,
                f"Episodes end at once, after {episodes.length.mean():.1f} decisions on average.",
                "The agent has no time to do anything that earns a reward.",
                "Check that OnEpisodeBegin resets whatever ended the episode before, and that Max Step counts physics "
                "ticks, not decisions.",
            )
    elif not effects.observations and alone:
        yield Finding(
            "actions_without_effect",
            name,
            f"Its actions never affect its observations{', nor its reward' * (not effects.rewards)}.",
            "The agent cannot see what it does, so it cannot learn to steer.",
            "Check that OnActionReceived applies them with enough force, and that the sensors show what they move.",
            harmless=effects.rewards,
        )
