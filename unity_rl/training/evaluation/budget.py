"""When a run scores its policies, with how many agents, and for how long. Costs are in decisions."""

import math
from collections.abc import Collection
from dataclasses import replace
from statistics import fmean

from unity_rl.evaluation.roster import Arena
from unity_rl.evaluation.scoring import ScoringPlan
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.training.evaluation.contest import Contest
from unity_rl.training.evaluation.horizon import Horizon
from unity_rl.training.trainer_group import TrainerGroup

# The most that exported models play of a run. An off-policy trainer learns from that, but less than from exploring.
SHARE_IF_LEARNT_FROM = 0.12
SHARE_IF_LOST = 0.1
CLOSING_SHARE = 0.04  # after the last step, where nothing is learnt
TARGET_ADVANCE = 25_000  # decisions beyond that share in a run with a target, since success saves the rest
OVERDUE_SHARE = 0.25  # the most that a scoring may cost beyond that share, in a run with no length
LEAST_ALLOWANCE = 400  # a few seconds of a slow player's time
LEAST_CLOSING_ALLOWANCE = 2000
LEAST_DECIDING_EPISODES = 2
LEAST_INTERVAL = 2000
INTERVAL_GROWTH = 0.1  # a share of the steps so far
LEAST_EPISODES = 10
MOST_EPISODES = 100
LEAST_ARENAS = 3
YARDSTICK_PART = 0.25  # of the exported models' share, for matches against fixed opponents
YARDSTICK_CLOSING_SHARE = 0.02
YARDSTICK_EPISODES = 16
YARDSTICK_FIXTURES = 4  # in a round: two sides, each against two opponents


class Budget:
    """Keeps the decisions of exported models within their share of the run, and plans each scoring to fit."""

    def __init__(self, group: TrainerGroup, scene: TrackedEnv, horizon: Horizon, spent_before: int) -> None:
        self._group = group
        self._scene = scene
        self._horizon = horizon
        self._settings = group.config.eval
        self._spent_before = spent_before  # by the run that this one resumes

    @property
    def spent(self) -> int:
        return self._spent_before + self._scene.exported_decisions

    @property
    def interval(self) -> float:
        """The steps from one challenger to the next. It does not depend on the run's length."""
        return self._settings.every or max(LEAST_INTERVAL, INTERVAL_GROWTH * self._group.steps)

    @property
    def _is_learnt_from(self) -> bool:
        return any(map(self._group.learns_from_any_policy, self._group.brains))

    @property
    def _share(self) -> float:
        return SHARE_IF_LEARNT_FROM if self._is_learnt_from else SHARE_IF_LOST

    def affords_more(self, challenged_at: int) -> bool:
        """Return whether another scoring would keep the run within its share, and end before the run does.

        A run with no length can only end by its scores, so it also gets one when it has doubled since the last.
        """
        if self._settings.every:
            return True
        group = self._group
        cost = self._least_cost()
        if group.counter.is_open_ended and group.steps >= max(2 * challenged_at, cost / OVERDUE_SHARE):
            return True
        steps_by_then = group.steps + (cost if self._is_learnt_from else 0)
        advance = 0 if group.config.run.target_return is None else TARGET_ADVANCE
        return self.spent + cost <= self._share * steps_by_then + advance and steps_by_then < (
            group.counter.most_steps or math.inf
        )

    def _least_cost(self) -> float:
        """Return the decisions of a scoring in which each of its agents plays one episode."""
        plan = self.plan(closing=False, expected=())
        return min(plan.most_arenas or math.inf, self._arena_count(plan.arena)) * self._arena_cost(plan.arena)

    def affords_yardstick(self, spent: int) -> bool:
        """Return whether matches against fixed opponents, which have cost that much, may have one more."""
        group = self._group
        # Agents that change over early play on until the rest have, and all wait for the long episodes.
        lengths = self._scene.roster.lengths.recent
        longer_by = fmean(lengths, lengths) / fmean(lengths) if lengths else 1
        cost = 3 * longer_by * self._least_cost()
        ends_in_time = group.steps + cost < (group.counter.most_steps or math.inf)
        return ends_in_time and spent + cost <= YARDSTICK_PART * self._share * group.steps

    def affords_closing_yardstick(self, spent: int) -> bool:
        """Return the same for the matches after the last step."""
        return spent + self._least_cost() <= max(YARDSTICK_CLOSING_SHARE * self._group.steps, LEAST_CLOSING_ALLOWANCE)

    def plan_yardstick(self, closing: bool) -> ScoringPlan:
        """Plan one match against a fixed opponent. It is short, since nothing is decided by it."""
        share = YARDSTICK_CLOSING_SHARE * self._group.steps if closing else YARDSTICK_PART * self._share * self.interval
        episodes = int(YARDSTICK_EPISODES * self._group_size())
        allowance = max(share / YARDSTICK_FIXTURES, LEAST_ALLOWANCE)
        return replace(self.plan(closing, expected=()), episodes=episodes, allowance=allowance)

    def affords_repeat(self, contest: Contest, spent: int) -> bool:
        """Return whether a contest that has cost that much may score its leader once more."""
        leader = contest.merit(contest.leader)
        if contest.is_last:
            cost_of_one_more = max((tally.decisions / tally.scorings for tally in contest.tallies.values()), default=0)
            is_cheap = spent + cost_of_one_more <= max(CLOSING_SHARE * self._group.steps, 2 * LEAST_ALLOWANCE)
            in_doubt = contest.merit(contest.in_doubt)
            return is_cheap or bool(in_doubt and in_doubt.samples < LEAST_DECIDING_EPISODES)
        if self._group.steps - contest.challenger.step < 2 * self.interval:
            return True
        # Newer policies are waiting. But a champion that has proved itself does not go on one lucky episode.
        champion = contest.champion and contest.merit(contest.champion)
        return bool(leader and champion and leader.samples < min(champion.samples, LEAST_DECIDING_EPISODES))

    def plan(self, closing: bool, expected: Collection[str], everyone: bool = False) -> ScoringPlan:
        """Plan one scoring. During training it takes only some arenas, unless `everyone` is asked for."""
        settings = self._settings
        arena = self._arena_kind()
        share = CLOSING_SHARE / 3 * self._group.steps if closing else self._share * self.interval
        share = max(share, LEAST_ALLOWANCE)
        allowance = max(2 * share, LEAST_CLOSING_ALLOWANCE) if closing else share
        affordable = share / self._episode_length() / max(len(self._scene.roster.seats), 1)
        # A group's members share their luck, so its episode counts once.
        episodes = settings.episodes or int(min(max(affordable, LEAST_EPISODES), MOST_EPISODES) * self._group_size())
        most_arenas = max(int(allowance / self._arena_cost(arena)), LEAST_ARENAS)
        if settings.episodes or self._group.config.run.target_return is not None:
            most_arenas = max(most_arenas, settings.episodes or LEAST_EPISODES)
        # Unity does not say whose a statistic is, so exploring agents would spoil those of the evaluation.
        if closing or self._scene.has_sent_stats or most_arenas > self._arena_count(arena) / 2:
            everyone = True
        return ScoringPlan(
            episodes=episodes,
            horizons=self._horizon.in_force,
            allowance=math.inf if settings.episodes else allowance,
            max_steps=settings.max_steps or math.inf,
            expected=expected,
            arena=arena,
            most_arenas=None if everyone else most_arenas,
        )

    def _arena_kind(self) -> Arena:
        """Return the smallest part of the scene that is not known to meet any other."""
        roster = self._scene.roster
        if len(roster.seats) > 1 or self._group.config.teams.join:
            return "player"
        groups = [seat.group for seats in roster.seats.values() for seat in seats]
        if any(groups):
            return "group" if all(groups) else "player"
        is_independent = self._group.trainers[0].team.independent and not roster.lengths.show_partners
        return "seat" if is_independent else "player"

    def _arena_count(self, arena: Arena) -> int:
        seats = [seat for seats in self._scene.roster.seats.values() for seat in seats]
        return max(len({seat.arena(arena) for seat in seats}), 1)

    def _arena_cost(self, arena: Arena) -> float:
        """Return the decisions that one episode of each of an arena's agents takes."""
        return max(self._scene.roster.seat_count, 1) / self._arena_count(arena) * self._episode_length()

    def _group_size(self) -> float:
        seats = [seat for seats in self._scene.roster.seats.values() for seat in seats if seat.group]
        return len(seats) / len({(seat.brain, seat.group) for seat in seats}) if seats else 1

    def _episode_length(self) -> float:
        """Estimate an episode's length from those that have ended, unless those under way are longer already."""
        roster = self._scene.roster
        horizon = max(map(self._horizon.in_force.of, roster.seats), default=1)
        if roster.seats.keys() - roster.lengths.brains or not roster.lengths.recent:
            return horizon
        under_way = fmean([episode.length for episode in roster.episodes()] or [0])
        return min(max(fmean(roster.lengths.recent), under_way), horizon)
