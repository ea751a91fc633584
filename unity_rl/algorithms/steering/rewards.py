"""The reward that a team learns from: the scene's, with its parts reweighted and its limited events priced."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from unity_rl.algorithms.steering.multiplier import RECENT_WEIGHT, Multiplier
from unity_rl.experience.buffer import TrajectoryBuffer
from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.experience.ledger import Ledger
from unity_rl.experience.team import Team
from unity_rl.settings.steering import Limit, SteeringSettings
from unity_rl.spec import Array, behavior_of
from unity_rl.steps import Records, Step


@dataclass
class _Pace:
    """What a role's episodes have shown so far."""

    episodes: int = 0
    recent_return: float = 0.0  # a running mean of the sizes
    return_size: float = 0.0  # the most that it has been
    updates_an_episode: float = 0.0  # a running mean
    updates: int = 0  # the algorithm's, when the latest episode ended

    def take_episode(self, total: float, updates: int) -> None:
        since_latest = updates - self.updates if self.episodes else 0
        self.episodes += 1
        self.updates = updates
        self.recent_return += max(RECENT_WEIGHT, 1 / self.episodes) * (abs(total) - self.recent_return)
        self.return_size = max(self.return_size, self.recent_return)
        # Episodes often end together, and a rollout's updates come together, so this mean is over more of them.
        self.updates_an_episode += max(RECENT_WEIGHT / 5, 1 / self.episodes) * (since_latest - self.updates_an_episode)


@dataclass
class _RoleState:
    pace: _Pace = field(default_factory=_Pace)
    multipliers: dict[str, Multiplier] = field(default_factory=dict)  # by limit, as it is written


class SteeredRewards:
    """Works rewards out from the ledger whenever rows are drawn, so a new weight or price applies to all of replay."""

    def __init__(self, team: Team, settings: SteeringSettings, buffer: TrajectoryBuffer) -> None:
        self.team = team
        self.settings = settings
        self.limits = settings.parsed_limits
        self.ledger = Ledger(buffer, [limit.event for limit in self.limits])
        self._buffer = buffer
        self._dials = {role.name: settings.dials_in(role.spec) for role in team.roles}
        self._roles = {
            role.name: _RoleState(multipliers={str(limit): Multiplier() for limit in self.limits})
            for role in team.roles
        }
        self._episodes = EpisodeTracker()

    def weighted(self, rows: Array, following: Array) -> Array:
        """Return each slot's reward between these rows and those that follow, with its parts reweighted."""
        rewards: Array = self._buffer.columns["reward"][following]
        for part in self.settings.reward_weights:
            dial = self._stored_dials(part, rows) if part in self.settings.ranged_parts else None
            rewards += (self.settings.weight_of(part, dial) - 1) * self.ledger.part(part, following)
        return rewards

    def _stored_dials(self, part: str, rows: Array) -> Array:
        """Return the value of the part's dial that each slot of these rows saw."""
        return np.concatenate(
            [
                self._buffer.columns[f"{index}.vector"][rows, :, role.spec.style_offset(self._dials[role.name][part])]
                for index, role in enumerate(self.team.roles)
            ],
            axis=-1,
        )

    def of_records(self, role: str, records: Records) -> Array:
        """Return the reweighted rewards of a role's records, their group's included."""
        rewards: Array = records.rewards + records.group_rewards
        for part in self.settings.reward_weights:
            dial = None
            if style := self._dials[role].get(part):
                spec = next(known.spec for known in self.team.roles if known.name == role)
                dial = records.observations[spec.style_sensor(style)][:, 0]
            rewards += (self.settings.weight_of(part, dial) - 1) * records.reward_part(part)
        return rewards

    def with_prices(self, rewards: Array, following: Array) -> Array:
        """Return these rewards less the prices of the limited events that led to those rows."""
        if not self.limits:
            return rewards
        priced = rewards.copy()
        counts = [self.ledger.event(limit.event, following) for limit in self.limits]
        for role, slots in self.team.slots.items():
            for price, count in zip(self.prices(role).values(), counts, strict=True):
                if isinstance(count, np.ndarray):
                    priced[..., slots] -= price * count[..., slots]
            # Where prices outweigh the task, the task shrinks instead, so that values stay within the critic's range.
            multipliers = self._roles[role].multipliers.values()
            priced[..., slots] /= max(sum(one.share for one in multipliers if one.usual_amount), 1)
        return priced

    def reweighted_return(
        self, role: str, total: float, parts: Mapping[str, float], styles: Mapping[str, float]
    ) -> float:
        """Return an episode's return under the weights. A dial that `styles` lacks counts as in its middle."""
        for part in self.settings.reward_weights:
            dial = styles.get(self._dials[role].get(part, ""), 0.5)
            total += (self.settings.weight_of(part, dial) - 1) * parts.get(part, 0.0)
        return total

    def styles_of(self, behavior: str) -> list[str]:
        """Return the behaviour's dials that some weight follows. One of another team has none."""
        return sorted(set(self._dials.get(self.team.role_of.get(behavior, ""), {}).values()))

    @property
    def reported_limits(self) -> list[Limit]:
        """The limits whose event the team's agents have reported, if only with a count of 0."""
        return [limit for limit in self.limits if self.ledger.has_event(limit.event)]

    def can_rework_replay_of(self, earlier: SteeringSettings) -> bool:
        """Return whether rows that were stored under those settings hold all that the present ones need."""
        known = {limit.event for limit in (*earlier.parsed_limits, *self.reported_limits)}
        is_needed = bool(self.settings.reward_weights or self.limits)
        return not is_needed or (self.ledger.is_complete and all(limit.event in known for limit in self.limits))

    def multiplier(self, role: str, limit: Limit) -> Multiplier:
        return self._roles[role].multipliers[str(limit)]

    def prices(self, role: str) -> dict[str, float]:
        """Return what one event costs this role now, by limit."""
        state = self._roles[role]
        size = state.pace.return_size or 1.0  # until there is any reward, any price will do
        return {str(limit): state.multipliers[str(limit)].price(limit, size) for limit in self.limits}

    def follow(self, step: Step, updates: int) -> None:
        """Take in a step of the team, and move the prices by the episodes that it ends."""
        for episode in self._episodes.update(step) if self.limits else ():
            role = self.team.role_of[behavior_of(episode.brain)]
            pace = self._roles[role].pace
            pace.take_episode(self.reweighted_return(role, episode.total, episode.reward_parts, {}), updates)
            for limit in self.reported_limits:
                amount = limit.amount_in(episode.events)
                self.multiplier(role, limit).take_episode(limit, amount, pace.updates_an_episode)

    def state(self) -> dict[str, Any]:
        return {"ledger": self.ledger.state(), "roles": {name: asdict(role) for name, role in self._roles.items()}}

    def load(self, state: Mapping[str, Any]) -> None:
        """Take over a checkpoint's state. A limit that is new starts afresh."""
        self.ledger.load(state.get("ledger"))
        for name, stored in state.get("roles", {}).items():
            role = self._roles[name]
            role.pace = _Pace(**stored["pace"])
            for limit in role.multipliers.keys() & stored["multipliers"].keys():
                role.multipliers[limit] = Multiplier(**stored["multipliers"][limit])
