"""Scores the exported policies as training goes on, keeps the best, and stops a run at its target."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from unity_rl.evaluation.roster import Lineup
from unity_rl.evaluation.scores import Evaluation, Tally
from unity_rl.evaluation.scoring import Scoring
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.files import WarnOnFailure
from unity_rl.runs.migrations import Json
from unity_rl.spec import behavior_of
from unity_rl.training.evaluation.budget import Budget
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.evaluation.contest import Contest, Merit, Pairing, is_settled
from unity_rl.training.evaluation.forms import Forms
from unity_rl.training.evaluation.pairings import against_first, lineup_for, pairings_for
from unity_rl.training.evaluation.reporting import Absences, logged_scalars
from unity_rl.training.evaluation.target import Target
from unity_rl.training.runner import Callback, Runner
from unity_rl.training.team_trainer import Best

OUTDATED_SHARE = 2 / 3  # of the steps so far


class Evaluator(Callback):
    """From time to time the latest policies challenge the best. Their contest is played out beside training."""

    name = "evaluation"

    def __init__(self, runner: Runner, scene: TrackedEnv) -> None:
        super().__init__(runner)
        self.scene = scene
        self._settings = self.group.config.eval
        self._budget = Budget(self.group, scene, runner.horizon, self.saved.get("steps", 0))
        self._target = Target(runner, scene)
        self._forms = Forms(runner, self.saved.get("forms", {}))
        self._champion: Candidate | None = None
        self._champion_tally: Tally | None = None
        self._contest: Contest | None = None
        self._trial: Contest | None = None  # the latest contest for a challenger's other form
        self._pairing: Pairing | None = None  # the one that is being scored
        self._scoring: Scoring | None = None  # its own latest; the yardstick has scorings too
        self._scoring_confirms = False  # that one only confirms that the target is met
        self._lineups: dict[Pairing, Lineup] = {}
        self._reported: Candidate | None = None  # the latest challenger whose evaluation was logged
        self._training_merits: dict[int, Merit | None] = {}  # of the training returns, by each challenger's step
        self._against: Json = self.saved.get("against", {})
        self.closed_at: int = self.saved.get("at", 0)
        self._challenged_at = self.group.steps
        # A resumed scene may have changed, and a policy that was carried over must not be lost to training.
        self._is_urgent = bool(self.group.saved) or any(trainer.handover for trainer in self.group.trainers)
        self._lesson = scene.roster.lesson  # this and the next are as they were when the scores were taken
        self._trainer_count = len(self.group.trainers)
        self._absences = Absences(self._settings.measure)
        self._next_budget_check = 0  # the exchange at which the budget may be asked again
        self._spent_before_contest = 0
        self._warn_on_failure = WarnOnFailure("Without an export there is no evaluation; training goes on.")

    def state(self) -> Json:
        return {
            "at": self.closed_at,
            "steps": self._budget.spent,
            "horizon": self.runner.horizon.natural,
            "against": self._against,
            "forms": self._forms.state(),
        }

    def status(self) -> Json:
        reached = self.group.steps if self.runner.stop_reason == "target reached" else None
        return {
            "minimises": self._settings.minimise,
            "target_reached": reached,
            "horizon": self.runner.horizon.natural,
            "against": self._against,
        }

    def on_start(self) -> None:
        self._begin_scoring_if_due()

    def on_step(self) -> None:
        self._follow_changes()
        if self.scene.scoring:
            if self.scene.scoring is self._scoring and self._scoring.is_over:
                self._record(self.scene.finish_scoring())
        elif not self.runner.stop_reason:  # not in the exchange that ended a scoring: a GIF or a new turn may be due
            self._begin_scoring_if_due()
        is_scoring = self._scoring is not None and self._scoring is self.scene.scoring
        self.runner.may_be_done = is_scoring and (self._scoring_confirms or self._target.looks_met_in_training())
        self.stop_if_due()

    def stop_if_due(self) -> None:
        """Stop the run if its target is reached, and score its last policies if it is stopping."""
        if self._target.is_reached():
            self.runner.stop_reason = "target reached"
        if self.runner.stop_reason:
            self._close()

    def _follow_changes(self) -> None:
        """Start afresh after a new lesson or a new behaviour, since earlier scores say nothing about the scene now."""
        is_new_lesson = self._lesson != self.scene.roster.lesson
        if not is_new_lesson and self._trainer_count == len(self.group.trainers):
            return
        for trainer in self.group.trainers:
            if is_new_lesson:
                trainer.best = None
            elif trainer.best:
                trainer.best = replace(trainer.best, stale=True)
        self._lesson = self.scene.roster.lesson
        self._trainer_count = len(self.group.trainers)
        self._champion = None
        self._champion_tally = None
        self._contest = None
        self._forms.follow_change()
        self.scene.scoring = None
        self._target.is_met = False

    def _begin_scoring_if_due(self) -> None:
        """Begin the next scoring, if one is due and the run can afford it."""
        if not self._contest:
            self._open_trial(is_last=False)
        is_due = self._is_urgent or self.group.steps - self._challenged_at >= self._budget.interval
        if (
            not (self._contest or is_due)
            or self.scene.roster.exchanges < self._next_budget_check
            or self._target.is_met
        ):
            return
        if not self._contest:
            self.runner.horizon.update(self.scene.roster)
        if not (self._is_urgent or self._is_confirming or self._budget.affords_more(self._challenged_at)):
            self._next_budget_check = self.scene.roster.exchanges + 10  # the estimate takes a look at every agent
        elif self._contest or (self._has_a_policy and self._challenge(is_last=False)):
            self._begin_scoring(everyone=False, repeats=True)
        self.runner.time_split.lap("evaluation")

    @property
    def _has_a_policy(self) -> bool:
        """Whether there is a policy to score: one that has learnt or was carried over, and is not being copied."""
        trainers = self.group.trainers
        if any(trainer.handover and trainer.handover.is_copying for trainer in trainers):
            return False
        return bool(self._settings.every) or any(trainer.algorithm.updates or trainer.handover for trainer in trainers)

    @property
    def _is_confirming(self) -> bool:
        """Whether the challenger seems to meet the target, and must be scored again to be sure."""
        contest = self._contest
        if not contest:
            return False
        pairing = Pairing(contest.challenger)
        return contest.is_worth_retrying(pairing) and self._target.needs_more_episodes(contest.tallies.get(pairing))

    def _challenge(self, is_last: bool, figures: Mapping[str, float] | None = None) -> bool:
        """Export the latest policies and open their contest, and return whether that worked."""
        group = self.group
        self._challenged_at = group.steps
        for trainer in group.trainers:
            trainer.require_finite()
        with self._warn_on_failure:
            challenger = Candidate.latest(group, figures or {})
            if not self._champion and any(trainer.best for trainer in group.trainers):
                self._champion = Candidate.kept(group, self._against)
        if self._warn_on_failure.failure:
            self._is_urgent = False
            return False
        self.runner.horizon.update(self.scene.roster, closing=is_last)
        if self._champion and self._champion.files == challenger.files:  # nothing was learnt since
            challenger = self._reported = self._champion
        self._open_contest(challenger, is_last)
        self._training_merits[challenger.step] = self.runner.episodes.merit()
        self._forms.note_training()
        for callback in self.runner.callbacks:
            callback.on_export(challenger.files)
        return True

    def _open_trial(self, is_last: bool) -> bool:
        """Open a contest for the latest challenger's other form if one is due, and return whether it was."""
        challenger = None
        with self._warn_on_failure:
            challenger = None if self._target.is_met else self._forms.begin_trial()
        if challenger:
            self._reported = challenger  # its score is logged only if it wins
            self._open_contest(challenger, is_last)
            self._trial = self._contest
            self._is_urgent = True  # trials are rare, and the next challenger waits for the budget instead
        return challenger is not None

    def _open_contest(self, challenger: Candidate, is_last: bool) -> None:
        champion = None if challenger is self._champion else self._champion
        tally = self._champion_tally
        if tally and not tally.holds_for(self.runner.horizon.in_force.of):
            tally = None
        pairings = pairings_for(self.group, challenger, champion)
        reports = against_first(self.group, challenger)
        self._contest = Contest(challenger, champion, tally, pairings, reports, self._settings, is_last)
        self._lineups = {}
        self._spent_before_contest = self._budget.spent

    def _begin_scoring(self, everyone: bool, repeats: bool) -> bool:
        """Begin the contest's next scoring. If there is none, end the contest and return False."""
        contest = self._contest
        assert contest
        may_repeat = repeats and self._budget.affords_repeat(contest, self._budget.spent - self._spent_before_contest)
        pairing = Pairing(contest.challenger) if self._is_confirming else contest.next_pairing(may_repeat)
        if pairing is None:
            self._end_contest()
            return False
        if pairing not in self._lineups:
            self._lineups[pairing] = lineup_for(pairing, self.scene.brains)
        rivals = set() if isinstance(pairing.rival, Candidate) else set(map(behavior_of, pairing.rival_brains))
        expected = set(self.group.trained) - rivals - self._absences.behaviors
        plan = self._budget.plan(contest.is_last, expected, everyone or self._is_confirming)
        self._scoring = self.scene.begin_scoring(self._lineups[pairing], plan)
        self._scoring_confirms = self._is_confirming
        self._pairing = pairing
        if pairing.rival is None:
            for callback in self.runner.callbacks:
                callback.on_scoring_start(self._scoring, pairing.candidate, self.scene)
        return True

    def _record(self, tally: Tally) -> None:
        """Take in a finished scoring: report it, keep the leader, and end the contest if it is decided."""
        contest = self._contest
        pairing = self._pairing
        assert contest and pairing
        if tally.interrupted and not tally.episodes:
            return
        contest.record(pairing, tally)
        if self._reported is not contest.challenger and (contest.can_report or tally.interrupted):
            self._report(contest)
        if self._target.is_met_by(contest.tallies[Pairing(contest.challenger)]) and contest.can_report:
            contest.concede()
            self._target.is_met = True
        self._keep_leader(contest)
        if not self._is_confirming and contest.next_pairing(may_repeat=True) is None:
            self._end_contest()
        self.runner.time_split.lap("evaluation")

    def _end_contest(self) -> None:
        contest = self._contest
        assert contest
        self._keep_leader(contest)
        is_kept = any(trainer.best for trainer in self.group.trainers)
        self._champion = contest.leader if is_kept else None
        self._champion_tally = contest.tallies.get(Pairing(contest.leader)) if is_kept else None
        self._contest = None
        self._is_urgent = False
        if contest is not self._trial:
            self._forms.consider(contest)
            return
        self._forms.judge(contest)
        if contest.leader is contest.challenger:
            self._report(contest)

    def _report(self, contest: Contest) -> None:
        challenger = contest.challenger
        self._reported = challenger
        evaluation = contest.evaluation(challenger)
        self._absences.follow(evaluation, self.group.trained)
        self.announce(evaluation, challenger.figures)

    def announce(self, evaluation: Evaluation, figures: Mapping[str, float]) -> None:
        """Tell the callbacks of an evaluation, with the figures that are logged for it."""
        scalars = logged_scalars(evaluation, figures, self.group.trained)
        for callback in self.runner.callbacks:
            callback.on_evaluation(evaluation, scalars)

    def _keep_leader(self, contest: Contest) -> None:
        """Make the contest's leader what the run hands over."""
        leader = contest.leader
        if Pairing(leader) not in contest.tallies:
            return
        evaluation = contest.evaluation(leader)
        measure = evaluation.measures.get(self._settings.measure or "")
        if measure and self._settings.minimise:
            measure = replace(measure, mean=-measure.mean)
        has_score = bool(measure if self._settings.measure else evaluation.brains)
        is_fair = evaluation.judged.keys() == evaluation.brains.keys()
        # A policy without a fair score is only the latest, and stays so only if training is over.
        is_judged = has_score and (is_fair or bool(self.runner.stop_reason))
        leader.against = contest.against(leader) or leader.against
        self._against = leader.against
        for trainer, actors in leader.actors.items():
            if not is_judged:
                trainer.best = None
                continue
            scores = {
                brain: score for brain, score in evaluation.brains.items() if behavior_of(brain) in trainer.team.role_of
            }
            merit = measure.mean if measure else fmean([score.mean for score in scores.values()] or [0])
            samples = leader.samples_for(trainer)
            if not (trainer.best and trainer.best.actors is actors and trainer.best.samples == samples):
                self.runner.wants_checkpoint = True
            trainer.best = Best(
                merit, scores, actors, leader.figures, measure=measure, step=leader.step, samples=samples
            )

    def _close(self) -> None:
        """Finish the contest that is under way, and hold one for the last policies."""
        if self.scene.scoring is not self._scoring:
            self.scene.scoring = None
        try:
            if self._contest and (self._contest.tallies.get(Pairing(self._contest.challenger)) or self._is_counting):
                self._play_out(repeats=False)
            self._contest = None
            self.scene.scoring = None
            if not self._target.is_met and self._challenge(is_last=True, figures=self.figures()):
                self._play_out(repeats=True)
                if self._open_trial(is_last=True):
                    self._play_out(repeats=True)
            self._target.wait_for_late_behaviors()
            if self.runner.wants_fresh_score:
                self._score_afresh()
        except KeyboardInterrupt:
            self._prefer_the_last_to_an_outdated_best()
            raise
        finally:
            self.scene.scoring = None
            self.runner.time_split.lap("evaluation")
        if self._target.is_reached():
            self.runner.stop_reason = "target reached"
        self.closed_at = self.group.steps

    @property
    def _is_counting(self) -> bool:
        return bool(self.scene.scoring and self.scene.scoring.has_begun)

    def figures(self) -> Mapping[str, float]:
        """Return further figures of the latest policies, which are logged and kept with them."""
        return {}

    def _play_out(self, repeats: bool) -> None:
        """Play the contest to its end, with training at a standstill."""
        while self._contest:
            if self.scene.scoring or self._begin_scoring(everyone=True, repeats=repeats):
                with self.runner.interrupts.allowed():
                    tally = self.scene.finish_scoring(self._show)
                self._record(tally)
                if tally.interrupted:
                    raise KeyboardInterrupt

    def hold_contest(self) -> None:
        """Hold a whole contest now, in a scene that training does not play in."""
        if self._challenge(is_last=False, figures=self.figures()):
            self._play_out(repeats=True)

    def _show(self, scoring: Scoring) -> None:
        for callback in self.runner.callbacks:
            callback.on_scoring(scoring)

    def _score_afresh(self) -> None:
        """Replace the best policies' score by one from episodes that played no part in choosing them."""
        if best := self._champion:
            reports = against_first(self.group, best)
            self._contest = Contest(best, None, None, {best: [Pairing(best)]}, reports, self._settings, is_last=True)
            self._reported = best
            self._play_out(repeats=False)

    def _prefer_the_last_to_an_outdated_best(self) -> None:
        """Hand over the last policies, unscored, if all that is known is that training was still gaining long ago."""
        if not (self._champion and self._reported) or self._champion.step != self._reported.step:
            return
        if any(trainer.steering.limits for trainer in self.group.trainers):  # unscored policies may break them
            return
        earlier = self._training_merits.get(self._champion.step)
        latest = self.runner.episodes.merit()
        has_fallen = earlier and latest and latest.mean < earlier.mean and is_settled(earlier, latest)
        if self._champion.step < OUTDATED_SHARE * self.group.steps and not has_fallen:
            for trainer in self.group.trainers:
                trainer.best = None
