"""Holds the contests between a run's latest policies and its best, and keeps each winner as what the run hands over."""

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
from unity_rl.training.runner import Runner
from unity_rl.training.team_trainer import Best

OUTDATED_SHARE = 2 / 3  # of the steps so far


class Referee:
    """Open a contest with `challenge` or `open_trial`. Then `play_out` plays all of it.

    Beside training, it is played one scoring at a time instead: `begin_scoring`, and `record_if_over` at each step.
    """

    def __init__(self, runner: Runner, scene: TrackedEnv, saved: Json) -> None:
        self._runner = runner
        self._group = group = runner.group
        self._scene = scene
        self._settings = group.config.eval
        self.budget = Budget(group, scene, runner.horizon, saved.get("steps", 0))
        self.target = Target(runner, scene)
        self._forms = Forms(runner, saved.get("forms", {}))
        self.contest: Contest | None = None
        self.against: Json = saved.get("against", {})  # the champion's shares of its matches under self-play
        self.challenged_at = group.steps
        # A resumed scene may have changed, and a policy that was carried over must not be lost to training.
        self.is_urgent = bool(group.saved) or any(trainer.handover for trainer in group.trainers)
        self._champion: Candidate | None = None
        self._champion_tally: Tally | None = None
        self._trial: Contest | None = None  # the latest contest for a challenger's other form
        self._pairing: Pairing | None = None  # the one that is being scored
        self._scoring: Scoring | None = None  # its own latest; the yardstick has scorings too
        self._scoring_confirms = False  # that one only confirms that the target is met
        self._lineups: dict[Pairing, Lineup] = {}
        self._reported: Candidate | None = None  # the latest challenger whose evaluation was logged
        self._training_merits: dict[int, Merit | None] = {}  # of the training returns, by each challenger's step
        self._absences = Absences(self._settings.measure)
        self._spent_before_contest = 0
        self._warn_on_failure = WarnOnFailure("Without an export there is no evaluation; training goes on.")

    def state(self) -> Json:
        return {"steps": self.budget.spent, "against": self.against, "forms": self._forms.state()}

    def start_afresh(self) -> None:
        """Forget the champion and any contest, whose scores say nothing about a scene that has changed."""
        self._champion = None
        self._champion_tally = None
        self.contest = None
        self._forms.follow_change()
        self._scene.scoring = None
        self.target.is_met = False

    @property
    def is_scoring(self) -> bool:
        """Whether the scene plays one of its scorings."""
        return self._scoring is not None and self._scoring is self._scene.scoring

    @property
    def expects_target(self) -> bool:
        """Whether the scoring that is under way looks likely to meet the run's target."""
        return self.is_scoring and (self._scoring_confirms or self.target.looks_met_in_training())

    @property
    def is_confirming(self) -> bool:
        """Whether the challenger seems to meet the target, and must be scored again to be sure."""
        contest = self.contest
        if not contest:
            return False
        pairing = Pairing(contest.challenger)
        return contest.is_worth_retrying(pairing) and self.target.needs_more_episodes(contest.tallies.get(pairing))

    @property
    def champion_is_outdated(self) -> bool:
        """Whether all that is known is that training was still gaining long ago."""
        if not (self._champion and self._reported) or self._champion.step != self._reported.step:
            return False
        earlier = self._training_merits.get(self._champion.step)
        latest = self._runner.episodes.merit()
        has_fallen = earlier and latest and latest.mean < earlier.mean and is_settled(earlier, latest)
        return self._champion.step < OUTDATED_SHARE * self._group.steps and not has_fallen

    def challenge(self, is_last: bool, figures: Mapping[str, float] | None = None) -> bool:
        """Export the latest policies and open their contest, and return whether that worked."""
        group = self._group
        self.challenged_at = group.steps
        for trainer in group.trainers:
            trainer.require_finite()
        with self._warn_on_failure:
            challenger = Candidate.latest(group, figures or {})
            if not self._champion and any(trainer.best for trainer in group.trainers):
                self._champion = Candidate.kept(group, self.against)
        if self._warn_on_failure.failure:
            self.is_urgent = False
            return False
        self._runner.horizon.update(self._scene.roster, closing=is_last)
        if self._champion and self._champion.files == challenger.files:  # nothing was learnt since
            challenger = self._reported = self._champion
        self._open_contest(challenger, is_last)
        self._training_merits[challenger.step] = self._runner.episodes.merit()
        self._forms.note_training()
        for callback in self._runner.callbacks:
            callback.on_export(challenger.files)
        return True

    def open_trial(self, is_last: bool) -> bool:
        """Open a contest for the latest challenger's other form if one is due, and return whether it was."""
        challenger = None
        with self._warn_on_failure:
            challenger = None if self.target.is_met else self._forms.begin_trial()
        if challenger:
            self._reported = challenger  # its score is logged only if it wins
            self._open_contest(challenger, is_last)
            self._trial = self.contest
            self.is_urgent = True  # trials are rare, and the next challenger waits for the budget instead
        return challenger is not None

    def _open_contest(self, challenger: Candidate, is_last: bool) -> None:
        champion = None if challenger is self._champion else self._champion
        tally = self._champion_tally
        if tally and not tally.holds_for(self._runner.horizon.in_force.of):
            tally = None
        pairings = pairings_for(self._group, challenger, champion)
        reports = against_first(self._group, challenger)
        self.contest = Contest(challenger, champion, tally, pairings, reports, self._settings, is_last)
        self._lineups = {}
        self._spent_before_contest = self.budget.spent

    def begin_scoring(self, everyone: bool, repeats: bool) -> bool:
        """Begin the contest's next scoring. If there is none, end the contest and return False."""
        contest = self.contest
        assert contest
        may_repeat = repeats and self.budget.affords_repeat(contest, self.budget.spent - self._spent_before_contest)
        pairing = Pairing(contest.challenger) if self.is_confirming else contest.next_pairing(may_repeat)
        if pairing is None:
            self._end_contest()
            return False
        if pairing not in self._lineups:
            self._lineups[pairing] = lineup_for(pairing, self._scene.brains)
        rivals = set() if isinstance(pairing.rival, Candidate) else set(map(behavior_of, pairing.rival_brains))
        expected = set(self._group.trained) - rivals - self._absences.behaviors
        plan = self.budget.plan(contest.is_last, expected, everyone or self.is_confirming)
        self._scoring = self._scene.begin_scoring(self._lineups[pairing], plan)
        self._scoring_confirms = self.is_confirming
        self._pairing = pairing
        if pairing.rival is None:
            for callback in self._runner.callbacks:
                callback.on_scoring_start(self._scoring, pairing.candidate, self._scene)
        return True

    def record_if_over(self) -> None:
        """Take in its scoring, if the scene has played it to its end."""
        if self._scoring and self.is_scoring and self._scoring.is_over:
            self._record(self._scene.finish_scoring())

    def play_out(self, repeats: bool) -> None:
        """Play the contest to its end, with training at a standstill."""
        while self.contest:
            if self._scene.scoring or self.begin_scoring(everyone=True, repeats=repeats):
                with self._runner.interrupts.allowed():
                    tally = self._scene.finish_scoring(self._show)
                self._record(tally)
                if tally.interrupted:
                    raise KeyboardInterrupt

    def _show(self, scoring: Scoring) -> None:
        for callback in self._runner.callbacks:
            callback.on_scoring(scoring)

    def wind_up(self) -> None:
        """Leave no contest open. One whose challenger has begun to play is played out, with no repeats."""
        if not self.is_scoring:
            self._scene.scoring = None
        is_counting = self._scene.scoring and self._scene.scoring.has_begun
        if self.contest and (self.contest.tallies.get(Pairing(self.contest.challenger)) or is_counting):
            self.play_out(repeats=False)
        self.contest = None
        self._scene.scoring = None

    def score_afresh(self) -> None:
        """Replace the best policies' score by one from episodes that played no part in choosing them."""
        if best := self._champion:
            reports = against_first(self._group, best)
            self.contest = Contest(best, None, None, {best: [Pairing(best)]}, reports, self._settings, is_last=True)
            self._reported = best
            self.play_out(repeats=False)

    def _record(self, tally: Tally) -> None:
        """Take in a finished scoring: report it, keep the leader, and end the contest if it is decided."""
        contest = self.contest
        pairing = self._pairing
        assert contest and pairing
        if tally.interrupted and not tally.episodes:
            return
        contest.record(pairing, tally)
        if self._reported is not contest.challenger and (contest.can_report or tally.interrupted):
            self._report(contest)
        if self.target.is_met_by(contest.tallies[Pairing(contest.challenger)]) and contest.can_report:
            contest.concede()
            self.target.is_met = True
        self._keep_leader(contest)
        if not self.is_confirming and contest.next_pairing(may_repeat=True) is None:
            self._end_contest()
        self._runner.time_split.lap("evaluation")

    def _end_contest(self) -> None:
        contest = self.contest
        assert contest
        self._keep_leader(contest)
        is_kept = any(trainer.best for trainer in self._group.trainers)
        self._champion = contest.leader if is_kept else None
        self._champion_tally = contest.tallies.get(Pairing(contest.leader)) if is_kept else None
        self.contest = None
        self.is_urgent = False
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
        self._absences.follow(evaluation, self._group.trained)
        self.announce(evaluation, challenger.figures)

    def announce(self, evaluation: Evaluation, figures: Mapping[str, float]) -> None:
        """Tell the callbacks of an evaluation, with the figures that are logged for it."""
        scalars = logged_scalars(evaluation, figures, self._group.trained)
        for callback in self._runner.callbacks:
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
        is_judged = has_score and (is_fair or bool(self._runner.stop_reason))
        leader.against = contest.against(leader) or leader.against
        self.against = leader.against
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
                self._runner.wants_checkpoint = True
            trainer.best = Best(
                merit, scores, actors, leader.figures, measure=measure, step=leader.step, samples=samples
            )
