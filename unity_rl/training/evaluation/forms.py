"""Decides whether a run's models take their best choices or sample them, where `run.sample` leaves that open.

A policy that has learnt its task can still get stuck in its best choices, standing still or alternating between two.
Its training returns show that, since it samples there. So after such a contest the same weights get a *trial* in the
other form, and later challengers take the form that scored more.
"""

import logging
from typing import NamedTuple

from unity_rl.runs.migrations import Json
from unity_rl.settings.agent import ActorCriticSettings
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.evaluation.contest import Contest, Merit, Pairing, is_clearly_above
from unity_rl.training.runner import Runner

log = logging.getLogger(__name__)
GROWTH_BETWEEN_TRIALS = 2  # of the run's steps
LATEST_EPISODES = 30  # of each brain; earlier ones would hide what it has just learnt


class _Scored(NamedTuple):
    candidate: Candidate
    returns: Merit


class Forms:
    """Each challenger needs `note_training` and `consider`, and each candidate from `begin_trial` needs `judge`."""

    def __init__(self, runner: Runner, saved: Json) -> None:
        self._runner = runner
        self._group = runner.group
        self._first_returns = Merit(*saved["first_returns"]) if saved.get("first_returns") else None
        self._in_training: Merit | None = None  # when the latest challenger was exported
        self._tried_at: int = saved.get("tried_at", 0)
        self._due: _Scored | None = None  # a challenger whose other form is to be tried
        self._on_trial: _Scored | None = None
        self._take_form(any(trainer.samples for trainer in self._group.trainers))

    def state(self) -> Json:
        return {"first_returns": self._first_returns, "tried_at": self._tried_at}

    def follow_change(self) -> None:
        """Follow a new lesson, or a new behaviour, which takes the others' form. The next trial need not wait."""
        self._due = None
        self._tried_at = 0
        self._take_form(any(trainer.samples for trainer in self._group.trainers))

    def _take_form(self, samples: bool) -> None:
        for trainer in self._group.trainers:
            trainer.samples = samples and trainer.can_sample_choices and self._is_open

    @property
    def _is_open(self) -> bool:
        """Whether the form is ours to choose, and some behaviour has choices that it could sample."""
        group = self._group
        # Self-play's training returns are against other opponents than its scores, and so show nothing here.
        if group.config.run.sample is not None or group.self_play.members:
            return False
        # Chance would undo what these ask for.
        if any(one.steering.limits or one.plan.settings.group(ActorCriticSettings).smooth for one in group.trainers):
            return False
        return any(trainer.can_sample_choices for trainer in group.trainers)

    def note_training(self) -> None:
        """Note the training returns of the policies that are being exported."""
        merit = self._runner.episodes.merit(LATEST_EPISODES)
        self._in_training = merit if merit and merit.samples > 1 else None
        self._first_returns = self._first_returns or self._in_training

    def consider(self, contest: Contest) -> None:
        """Note whether the challenger of a finished contest should be tried in the other form."""
        self._due = None
        challenger = contest.challenger
        is_time = contest.is_last or challenger.step >= GROWTH_BETWEEN_TRIALS * self._tried_at
        returns = _challengers_returns(contest) if is_time and self._is_open else None
        if returns and (challenger.samples or self._seems_stuck(returns)):
            self._due = _Scored(challenger, returns)

    def _seems_stuck(self, returns: Merit) -> bool:
        """Return whether the challenger has learnt something, and yet returns clearly less than it does in training."""
        in_training = self._in_training
        if not (in_training and is_clearly_above(in_training, returns)):
            return False
        if self._runner.env.roster.lesson or any(one.plan.settings.init_actors for one in self._group.trainers):
            return True
        # Before that, sampling would only hand over random play.
        return bool(self._first_returns and is_clearly_above(in_training, self._first_returns))

    def begin_trial(self) -> Candidate | None:
        """Return the latest challenger in its other form, if that is due."""
        self._on_trial, self._due = self._due, None
        if not self._on_trial:
            return None
        self._tried_at = self._on_trial.candidate.step
        return self._on_trial.candidate.in_other_form(self._group)

    def judge(self, trial: Contest) -> None:
        """Choose the form of the policies to come. A few lucky episodes do not bring back the best choices."""
        assert self._on_trial
        old, new, samples = self._on_trial.returns, _challengers_returns(trial), trial.challenger.samples
        if not new or not (new.mean > old.mean if samples else is_clearly_above(new, old)):
            return
        self._take_form(samples)
        best, sampled = (old, new) if samples else (new, old)
        log.info(
            f"The policies of step {trial.challenger.step:,} return {sampled.mean:.4g} when they sample, and "
            f"{best.mean:.4g} with their best choices. So they now {'sample' if samples else 'take those'}."
        )


def _challengers_returns(contest: Contest) -> Merit | None:
    """Return what the challenger's policies earn with each other, as they do in training."""
    tally = contest.tallies.get(Pairing(contest.challenger))
    return Merit.of(list(tally.episodes.values())) if tally and tally.episodes else None
