"""Finds the price of a limited event: a Lagrange multiplier, normalised against the task as in Roy et al. (2022).

The price is `share` times the size of a return, over the usual amount of the event in an episode. So one set of
constants suits rewards and events of any size.
"""

import math
from dataclasses import dataclass

from unity_rl.settings.steering import Limit

LEAST_SHARE, MOST_SHARE = 0.003, 10.0
CEILING_UPDATES = 6000  # after which the share may be 1; its ceiling grows with their cube
RESPONSE_UPDATES = 600  # about what a policy needs to answer a new price, and so the time in which that grows e-fold
LARGEST_STEP = 0.1  # of the share's logarithm, for one episode with a usual excess
MARGIN = 0.1  # it aims this share inside the bound, or every second policy would break the limit
RECENT_WEIGHT = 0.05  # of each episode, in the running means
SPREAD_WEIGHT = 0.02  # likewise in `square`, which must outlast the gaps between rare events
EVALUATION_WEIGHT = 0.5  # of each evaluation, in `exploration_gap`


@dataclass
class Multiplier:
    """The state of one limit for one policy. It rises while episodes break the limit, and falls while they keep it."""

    share: float = LEAST_SHARE
    episodes: int = 0
    updates: float = 0.0
    amount: float = 0.0  # the running mean of the training episodes
    square: float = 0.0  # the running mean of their excess's square
    usual_amount: float = 0.0  # the most that `amount` has been, in size
    exploration_gap: float = 0.0  # how much more of the event the exported policy has than the exploring one

    def take_episode(self, limit: Limit, amount: float, updates: float) -> None:
        """Take in an episode's amount of the event. The policy has `updates` updates in the time of one episode."""
        self.episodes += 1
        self.updates += updates
        weight = max(RECENT_WEIGHT, 1 / self.episodes)
        excess = limit.excess(amount + self.exploration_gap) + MARGIN * abs(limit.bound)
        self.amount += weight * (amount - self.amount)
        self.usual_amount = max(self.usual_amount, abs(self.amount))
        # The step is linear in the excess, and its unit is that of the earlier episodes alone. Otherwise a rare event
        # would count for less than the many episodes without it.
        if usual_excess := max(math.sqrt(self.square), abs(limit.bound)):
            step = min(updates / RESPONSE_UPDATES, LARGEST_STEP) * excess / usual_excess
            # A beginner breaks limits at any price, and even at a modest one it would learn not to try.
            ceiling = min(LEAST_SHARE + (self.updates / CEILING_UPDATES) ** 3, MOST_SHARE)
            self.share = min(max(self.share * math.exp(min(step, 1)), LEAST_SHARE), ceiling)
        self.square += max(SPREAD_WEIGHT, 1 / self.episodes) * (excess**2 - self.square)

    def take_evaluation(self, amount: float) -> None:
        """Take in the exported policy's mean amount. The limit is on that policy, and exploring is often riskier."""
        if self.episodes:
            self.exploration_gap += EVALUATION_WEIGHT * (amount - self.amount - self.exploration_gap)

    def price(self, limit: Limit, return_size: float) -> float:
        """Return what one event costs, in units of reward. Under a lower bound it is paid instead."""
        amount = max(self.usual_amount, abs(limit.bound))
        return limit.sign * self.share * return_size / amount if amount else 0.0

    @property
    def is_exhausted(self) -> bool:
        """Whether the event already outweighs the task so far that a higher price would change nothing."""
        return self.share > MOST_SHARE / 2
