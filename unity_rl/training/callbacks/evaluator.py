"""Decides when a run's policies are scored: from time to time beside training, and once more at its end."""

from collections.abc import Mapping
from dataclasses import replace

from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.runs.migrations import Json
from unity_rl.training.evaluation.referee import Referee
from unity_rl.training.runner import Callback, Runner


class Evaluator(Callback):
    """Has the latest policies challenge the best whenever that is due, and stops a run at its target."""

    name = "evaluation"

    def __init__(self, runner: Runner, scene: TrackedEnv) -> None:
        super().__init__(runner)
        self.scene = scene
        self._settings = self.group.config.eval
        self._referee = Referee(runner, scene, self.saved)
        self._target = self._referee.target
        self.closed_at: int = self.saved.get("at", 0)
        self._lesson = scene.roster.lesson  # this and the next are as they were when the scores were taken
        self._trainer_count = len(self.group.trainers)
        self._next_budget_check = 0  # the exchange at which the budget may be asked again

    def state(self) -> Json:
        return {"at": self.closed_at, "horizon": self.runner.horizon.natural, **self._referee.state()}

    def status(self) -> Json:
        reached = self.group.steps if self.runner.stop_reason == "target reached" else None
        return {
            "minimises": self._settings.minimise,
            "target_reached": reached,
            "horizon": self.runner.horizon.natural,
            "against": self._referee.against,
        }

    def on_start(self) -> None:
        self._begin_scoring_if_due()

    def on_step(self) -> None:
        self._follow_changes()
        if self.scene.scoring:
            self._referee.record_if_over()
        elif not self.runner.stop_reason:  # not in the exchange that ended a scoring: a GIF or a new turn may be due
            self._begin_scoring_if_due()
        self.runner.may_be_done = self._referee.expects_target
        self.stop_if_due()

    def stop_if_due(self) -> None:
        """Stop the run if its target is reached, and score its last policies if it is stopping."""
        if self._target.is_reached():
            self.runner.stop_reason = "target reached"
        if self.runner.stop_reason:
            self._close()

    def figures(self) -> Mapping[str, float]:
        """Return further figures of the latest policies, which are logged and kept with them."""
        return {}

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
        self._referee.start_afresh()

    def _begin_scoring_if_due(self) -> None:
        """Begin the next scoring, if one is due and the run can afford it."""
        referee, budget, exchanges = self._referee, self._referee.budget, self.scene.roster.exchanges
        if not referee.contest:
            referee.open_trial(is_last=False)
        is_due = referee.is_urgent or self.group.steps - referee.challenged_at >= budget.interval
        if not (referee.contest or is_due) or exchanges < self._next_budget_check or self._target.is_met:
            return
        if not referee.contest:
            self.runner.horizon.update(self.scene.roster)
        if not (referee.is_urgent or referee.is_confirming or budget.affords_more(referee.challenged_at)):
            self._next_budget_check = exchanges + 10  # the estimate takes a look at every agent
        elif referee.contest or (self._has_a_policy and referee.challenge(is_last=False)):
            referee.begin_scoring(everyone=False, repeats=True)
        self.runner.time_split.lap("evaluation")

    @property
    def _has_a_policy(self) -> bool:
        """Whether there is a policy to score: one that has learnt or was carried over, and is not being copied."""
        trainers = self.group.trainers
        if any(trainer.handover and trainer.handover.is_copying for trainer in trainers):
            return False
        return bool(self._settings.every) or any(trainer.algorithm.updates or trainer.handover for trainer in trainers)

    def _close(self) -> None:
        """Finish the contest that is under way, and hold one for the last policies."""
        referee = self._referee
        try:
            referee.wind_up()
            if not self._target.is_met and referee.challenge(is_last=True, figures=self.figures()):
                referee.play_out(repeats=True)
                if referee.open_trial(is_last=True):
                    referee.play_out(repeats=True)
            self._target.wait_for_late_behaviors()
            if self.runner.wants_fresh_score:
                referee.score_afresh()
        except KeyboardInterrupt:
            self._prefer_the_last_to_an_outdated_best()
            raise
        finally:
            self.scene.scoring = None
            self.runner.time_split.lap("evaluation")
        if self._target.is_reached():
            self.runner.stop_reason = "target reached"
        self.closed_at = self.group.steps

    def _prefer_the_last_to_an_outdated_best(self) -> None:
        """Hand over the last policies, unscored, unless they might break a limit."""
        trainers = self.group.trainers
        if self._referee.champion_is_outdated and not any(trainer.steering.limits for trainer in trainers):
            for trainer in trainers:
                trainer.best = None
