"""Scores each side of a scene with rivals against opponents that do not learn.

These scores are only reported. They take no part in the contests that choose the best policies.
"""

import contextlib
import logging
from dataclasses import asdict
from typing import NamedTuple

from unity_rl.evaluation.readings import Reading
from unity_rl.evaluation.scores import Tally
from unity_rl.evaluation.scoring import Scoring
from unity_rl.files import WarnOnFailure
from unity_rl.onnx_export.policy import Policy
from unity_rl.reporting.console import FILE_ONLY
from unity_rl.runs.migrations import Json
from unity_rl.spec import behavior_of
from unity_rl.steps import Step
from unity_rl.training.episode_history import Finished
from unity_rl.training.evaluation.budget import Budget
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.evaluation.fixed_opponents import FixedMatch, Past, RandomPlay, choose_past
from unity_rl.training.evaluation.rivalry import Rivalry
from unity_rl.training.runner import Callback, Runner, Scalars

log = logging.getLogger(__name__)


class Fixture(NamedTuple):
    """One side's match against one opponent."""

    side: frozenset[str]  # its brains
    past: Past | None  # None stands for random play


class _UnderWay(NamedTuple):
    fixture: Fixture
    policy_step: int
    scoring: Scoring


class Yardstick(Callback):
    """Plays rounds of fixtures beside training, whenever the evaluator leaves the scene free, and one at the end."""

    name = "yardstick"

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.rivalry = Rivalry(self.group, self.saved.get("sides", {}))
        self._scene = runner.env
        self._budget = Budget(self.group, runner.env, runner.horizon, spent_before=0)
        self._readings = [Reading.from_dict(values) for values in self.saved.get("readings", [])]
        self._past: Past | None = None
        self._waiting: list[Fixture] = []  # the rest of this round
        self._round_began_at = self.group.steps
        self._under_way: _UnderWay | None = None
        self._latest_match: FixedMatch | None = None  # it plays on until its agents' episodes end
        self._spent_before: int = self.saved.get("decisions", 0)  # before that match
        self._scene_was_free = False
        self._next_budget_check = 0  # the exchange at which the budget may be asked again
        self._warn_on_failure = WarnOnFailure("A score against a fixed opponent is left out; training goes on.")

    @property
    def spent(self) -> int:
        """The decisions of all its matches."""
        return self._spent_before + (self._latest_match.decisions if self._latest_match else 0)

    def state(self) -> Json:
        readings = list(map(asdict, self._readings))
        return {"sides": self.rivalry.sides_by_rewards, "readings": readings, "decisions": self.spent}

    def status(self) -> Json:
        return {"yardstick": list(map(asdict, self._readings))}

    def on_start(self) -> None:
        self.rivalry.update(Step({}))

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        self.rivalry.update(self._scene.latest)
        # A GIF or self-play's next turn may be waiting for one exchange without a scoring.
        self._scene_was_free = self._scene.scoring is None

    def on_step(self) -> None:
        if not self.rivalry.sides:
            return
        if self._under_way and self._under_way.scoring is not self._scene.scoring:
            self._under_way = None  # a new lesson, a new behaviour or the run's end has called it off
        if self.runner.stop_reason:
            self._score_the_best()
        elif self._under_way:
            if self._under_way.scoring.is_over:
                self._record(self._scene.finish_scoring())
        elif self._scene_was_free and not self._scene.scoring:
            self._begin_if_due()
        self.runner.time_split.lap("evaluation")

    def _begin_if_due(self) -> None:
        group = self.group
        exchanges = self._scene.roster.exchanges
        is_due = self._waiting or group.steps - self._round_began_at >= self._budget.interval
        if not is_due or exchanges < self._next_budget_check:
            return
        if not (self._has_learnt and self._budget.affords_yardstick(self.spent)):
            self._next_budget_check = exchanges + 10  # the estimate takes a look at every agent
            return
        if not self._waiting:
            self._waiting = self._round()
            self._round_began_at = group.steps
        fixture = self._waiting.pop(0)
        with self._warn_on_failure:
            self._begin(fixture, Candidate.latest(group, {}), closing=False)

    @property
    def _has_learnt(self) -> bool:
        return any(trainer.algorithm.updates for trainer in self.group.trainers)

    def _round(self) -> list[Fixture]:
        """Return each side's fixture against random play, and then each one's against the past, if there is any."""
        played = [reading.opponent_step for reading in self._readings if reading.opponent_step]
        with self._warn_on_failure:
            self._past = choose_past(self.runner.folder, self.group, self._past, played[-1] if played else None)
        opponents = [None, self._past] if self._past else [None]
        return [Fixture(side, past) for past in opponents for side in self.rivalry.sides_to_score()]

    def _begin(self, fixture: Fixture, candidate: Candidate, closing: bool) -> None:
        group = self.group
        policy = Policy(group.brains, candidate.models, [trainer.team for trainer in group.trainers])
        seed = group.config.run.seed + group.steps
        opponent = fixture.past.lineup(group) if fixture.past else RandomPlay(self._scene, seed)
        self._spent_before = self.spent
        self._latest_match = FixedMatch(policy, fixture.side, opponent)
        scoring = self._scene.begin_scoring(self._latest_match, self._budget.plan_yardstick(closing))
        self._under_way = _UnderWay(fixture, candidate.step, scoring)

    def _record(self, tally: Tally) -> None:
        """Keep and report a reading for each trained behaviour that the finished scoring gives a fair score."""
        assert self._under_way
        (_, past), policy_step, _ = self._under_way
        self._under_way = None
        evaluation = tally.evaluation()
        for brain, score in evaluation.judged.items():
            behavior = behavior_of(brain)
            if behavior not in self.group.trained:
                continue
            # The history keeps one score for each behaviour, which says nothing of one that plays both sides.
            earlier_mean = past.scores.get(behavior) if past and self.rivalry.is_on_one_side(behavior) else None
            reading = Reading(
                behavior=behavior,
                step=policy_step,
                opponent_step=past.step if past else None,
                mean=score.mean,
                std=score.std,
                episodes=score.episodes,
                outcomes=evaluation.outcomes.get(brain),
                earlier_mean=earlier_mean,
            )
            self._readings.append(reading)
            log.info(f"{reading}.", extra=FILE_ONLY if self.runner.stop_reason else None)  # the closing lines say it
            for callback in self.runner.callbacks:
                callback.on_yardstick(reading)

    def _score_the_best(self) -> None:
        """Play the policies that are handed over against random play, and against the past if that is cheap."""
        group = self.group
        if self.runner.interrupts.requested or not self._has_learnt:
            return
        spent_in_training = self.spent
        with contextlib.suppress(KeyboardInterrupt), self._warn_on_failure:
            is_kept = any(trainer.best for trainer in group.trainers)
            best = Candidate.kept(group, {}) if is_kept else Candidate.latest(group, {})
            for fixture in self._round():
                if fixture.past and not self._budget.affords_closing_yardstick(self.spent - spent_in_training):
                    break
                self._begin(fixture, best, closing=True)
                with self.runner.interrupts.allowed():
                    tally = self._scene.finish_scoring(self._show)
                if tally.interrupted:
                    break
                self._record(tally)
        self._scene.scoring = None

    def _show(self, scoring: Scoring) -> None:
        for callback in self.runner.callbacks:
            callback.on_scoring(scoring)
