"""When a run evaluates, on how many episodes, and for how long at most. Costs are in decisions."""

import math
from statistics import fmean

from unity_rl.training.imitation import NoScene
from unity_rl.training.runner import Runner

USUAL_CAP, LEAST_PATIENCE = 50_000, 3000
LONG_EPISODE = 200  # one that has gone on for this many may have no end


class EvaluationBudget:
    def __init__(self, runner: Runner, spent: int) -> None:
        self._runner, self._group, self._settings = runner, runner.group, runner.group.config.eval
        self.spent = spent
        self._next_consideration = self._latest_cost = 0

    def pay(self, cost: int) -> None:
        self.spent, self._latest_cost = self.spent + cost, cost

    def is_due(self, since: int) -> bool:
        """`since` is the steps since the latest evaluation."""
        steps, history = self._group.steps, self._runner.episodes
        if self._settings.every:
            return since >= self._settings.every
        if steps < self._next_consideration or not history.count:
            return False
        length = self._group.counter.length
        self._next_consideration = steps + min(length // 100, 500)
        recent, target = [list(own)[-20:] for own in history.recent.values()], self._group.config.run.target_return
        target = None if self._group.config.run.target_window else target
        promising = (
            target is not None
            and not self._settings.measure
            and all(fmean(total for total, _ in own) >= target for own in recent)
        )
        cost = min(max(self._cost(self._episode_length), self._latest_cost), self.cap)
        # An evaluation resets the scene, so it must also leave training episodes the time to end.
        advance = 0 if target is None else length / 8  # an early success saves the rest of the run
        spare = self.spent + cost <= min(steps / 4 + advance, length / 4) and since >= 2 * cost
        return spare and steps + cost < length and (promising or since >= length / 20)

    @property
    def agents(self) -> int:
        return sum(own.plan.instances * own.team.size * own.plan.sides for own in self._group.trainers)

    @property
    def episodes(self) -> int:
        """The more there are, the less luck decides which policy is best. One evaluation may take 1% of the run."""
        affordable = self._group.counter.length / 100 / self._episode_length / len(self._group.brains)
        return self._settings.episodes or int(min(max(affordable, 10), 100))

    @property
    def cap(self) -> int:
        """Room for whole episodes where any has ended, and for far longer ones, since a policy may outlast them all."""
        ended = [length for own in self._runner.episodes.recent.values() for _, length in own]
        cost, share = self._cost(max(ended, default=LONG_EPISODE)), self._group.counter.length // 5
        return self._settings.max_steps or max(share, min(USUAL_CAP, 100 * cost), 3 * cost if ended else 0)

    @property
    def patience(self) -> float:
        """Waiting for a brain whose episodes have never been seen to end takes only a share of the run."""
        if self._settings.max_steps or isinstance(self._runner.env, NoScene):
            return math.inf
        return max(self._group.counter.length // 5, LEAST_PATIENCE * (self._episode_length < LONG_EPISODE))

    @property
    def _episode_length(self) -> int:
        """The longest so far, those still running included."""
        return max(1, *(trainer.experience.longest_episode for trainer in self._group.trainers))

    def _cost(self, episode_length: int) -> int:
        return math.ceil(self.episodes * len(self._group.brains) / self.agents) * self.agents * episode_length
