"""Scores the exported policies from time to time, keeps the best, and stops a run at its target."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from unity_rl.adapters.base import Env
from unity_rl.algorithms.base import Metrics
from unity_rl.config import brains as routing
from unity_rl.errors import suggest
from unity_rl.evaluation.play import play
from unity_rl.evaluation.scores import Evaluation, Player, Score, beats, run_evaluation
from unity_rl.files import Spared
from unity_rl.runs.migrations import Json
from unity_rl.spec import behavior_of
from unity_rl.training.callbacks.evaluation_budget import EvaluationBudget
from unity_rl.training.runner import Callback, Runner
from unity_rl.training.team_trainer import TeamTrainer

log = logging.getLogger(__name__)
WATCHED_EXCHANGES = 200
Scores = dict[str, Score]  # by brain


def _scores_of(trainer: TeamTrainer, scores: Scores) -> Scores:
    return {brain: score for brain, score in scores.items() if behavior_of(brain) in trainer.team.role_of}


def _mean(scores: Scores) -> float:
    return fmean(score.mean for score in scores.values())


class Evaluator(Callback):
    """A policy must beat the holder by more than luck, but at a run's end the holder must beat the last policy."""

    name = "evaluation"

    def __init__(self, runner: Runner, env: Env | None) -> None:
        super().__init__(runner)
        self._env, self._settings = env, self.group.config.eval
        self.evaluated_at: int = self.saved.get("at", 0)
        self._budget = EvaluationBudget(runner, self.saved.get("steps", 0))
        self._resumed, self._were_held = bool(self.saved), False
        self._unjudged: set[str] = set()  # behaviours whose latest evaluation could not judge them
        self._spared = Spared("Without an export there is no evaluation; training goes on.")

    def state(self) -> Json:
        for trainer in self.group.trainers if self.evaluated_at != self.group.steps else ():
            if trainer.best and not all(score.is_whole for score in trainer.best.brains.values()):
                trainer.best = None  # it was only the latest, and no longer is
        return {"at": self.evaluated_at, "steps": self._budget.spent}

    def status(self) -> Json:
        reached = self.group.steps if self.runner.stop_reason == "target reached" else None
        return {"minimises": self._settings.minimise, "target_reached": reached}

    def on_step(self) -> None:
        self._score_again_after_resuming()
        handovers = [trainer.handover for trainer in self.group.trainers if trainer.handover]
        if any(own.is_copying for own in handovers) and not self.runner.stop_reason:
            self._were_held = True
            return
        # What was carried over is scored before the algorithm moves it, so that nothing worse is handed over.
        were_held, self._were_held = self._were_held, any(own.stage < 1 for own in handovers)
        if (
            self.runner.stop_reason
            or were_held > self._were_held
            or self._budget.is_due(self.group.steps - self.evaluated_at)
        ):
            self._evaluate({})

    def _score_again_after_resuming(self) -> None:
        """The scene may have changed."""
        if self._resumed:
            self._resumed = False
            self._score_again([own for own in self.group.trainers if own.best and own.best.stale])

    def play(self, player: Player, expected: Collection[str] = ()) -> Evaluation:
        assert self._env
        budget = self._budget
        with self.runner.interrupts.allowed():
            evaluation = run_evaluation(
                self._env, player, budget.episodes, budget.cap, expected, budget.patience, self.runner.episodes.recent
            )
        budget.pay(evaluation.steps)
        self.runner.wants_reset = True
        return evaluation

    def _play_exports(self, best: bool) -> Evaluation | None:
        if not self._env:
            return Evaluation({}, {}, 0)
        for trainer in self.group.trainers:
            trainer.require_finite()
        with self._spared:
            policy = self.group.policy(self._env, best)
        return None if self._spared.failure else self.play(policy, self.group.trained)

    def _evaluate(self, figures: Mapping[str, float]) -> None:
        """`figures` are logged too, and kept with the best policy. Without a scene, the lowest `kl` is best."""
        runner, group = self.runner, self.group
        if (evaluation := self._play_exports(best=False)) is None:
            self.evaluated_at = group.steps
            return
        common: Metrics = {f"Evaluation/{name}": value for name, value in evaluation.stats.items()}
        common |= {f"Held Out/{name}": value for name, value in figures.items()}
        scalars = {behavior: dict(common) for behavior in (*group.trained, *map(behavior_of, evaluation.brains))}
        for brain, score in evaluation.judged.items():
            scalars[behavior_of(brain)] |= {
                "Evaluation/Cumulative Reward": score.mean,
                "Evaluation/Episode Length": score.length,
            }
        for callback in runner.callbacks:
            callback.on_evaluation(evaluation, scalars)
        if self._env:
            scores = {trainer: self._judged(trainer, evaluation) for trainer in group.trainers}
            measure = self._measure(evaluation)
            if self._reaches_target(list(scores.values()), measure) and not self._others_may_come(evaluation):
                runner.stop_reason = "target reached"
            self._keep_best({trainer: own for trainer, own in scores.items() if own}, figures, measure)
            self._keep_latest([trainer for trainer, own in scores.items() if not own], evaluation, figures)
        else:
            for trainer in (own for own in group.trainers if own.best is None or -figures["kl"] >= own.best.score):
                trainer.keep_as_best(-figures["kl"], {}, figures)
        self.evaluated_at = group.steps  # not before: playing on can be interrupted
        runner.time_split.lap("evaluation")

    def _judged(self, trainer: TeamTrainer, evaluation: Evaluation) -> Scores:
        """The scores of all its behaviours, or else none."""
        own = _scores_of(trainer, evaluation.brains)
        reasons = dict.fromkeys(trainer.team.role_of.keys() - set(map(behavior_of, own)), "it never appeared")
        reasons |= {behavior_of(brain): "its episodes did not end" for brain in own.keys() - evaluation.judged.keys()}
        for behavior in sorted(reasons.keys() - self._unjudged):
            log.warning(
                f"An evaluation could not judge {behavior}: {reasons[behavior]} in {evaluation.steps:,} decisions. "
                "That gives no score, picks no model and reaches no target. Set the agents' Max Step, or raise "
                "eval.max_steps."
            )
        self._unjudged = self._unjudged.difference(trainer.team.role_of).union(reasons)
        return {} if reasons or (self._settings.measure and not self._measure(evaluation)) else own

    def _measure(self, evaluation: Evaluation) -> Score | None:
        """Signed so that more is better."""
        if not (name := self._settings.measure):
            return None
        if name not in evaluation.measures and name not in self._unjudged:
            self._unjudged.add(name)
            log.warning(
                f"An evaluation did not see eval.measure '{name}', so it picks no model and reaches no target. "
                f"{suggest(name, evaluation.measures)}"
            )
        score = evaluation.measures.get(name)
        return replace(score, mean=-score.mean) if score and self._settings.minimise else score

    def _reaches_target(self, scores: Sequence[Scores], measure: Score | None) -> bool:
        run = self.group.config.run
        if run.target_return is None or run.target_window or not all(scores) or self.group.unseen_behaviors():
            return False
        means = [measure.mean] if measure else [score.mean for own in scores for score in own.values()]
        reached = min(means) >= (-run.target_return if self._settings.minimise else run.target_return)
        return reached and all(callback.allows_early_stop() for callback in self.runner.callbacks)

    def _others_may_come(self, evaluation: Evaluation) -> bool:
        """A behaviour can first appear some time after a reset, so a target waits until that much has been seen."""
        assert self._env
        group, watched = self.group, max(evaluation.steps, self.group.steps - self.evaluated_at)
        if watched < WATCHED_EXCHANGES * self._budget.agents:
            with self.runner.interrupts.allowed():
                exchanges = islice(play(self._env, group.policy(self._env).act), WATCHED_EXCHANGES)
                self._budget.spent += sum(exchange.step.decision_count for exchange in exchanges)
        others = set(map(behavior_of, self._env.brains)).difference(group.trained)
        return any(not routing.frozen_model(group.config, behavior) for behavior in others)

    def _keep_best(
        self, scores: Mapping[TeamTrainer, Scores], figures: Mapping[str, float], measure: Score | None
    ) -> None:
        def held(trainer: TeamTrainer) -> Collection[Score]:
            if not (trainer.best and trainer.best.is_judged):
                return ()
            return list(filter(None, [trainer.best.measure])) if measure else trainer.best.brains.values()

        def holder_wins(trainer: TeamTrainer) -> bool:
            own, holder = [measure] if measure else scores[trainer].values(), held(trainer)
            return bool(holder) and (beats(holder, own) if self.runner.stop_reason else not beats(own, holder))

        if self.runner.stop_reason:  # the best of many evaluations was lucky, so it must win on new episodes too
            self._score_again(list(filter(holder_wins, scores)))
        for trainer in [trainer for trainer in scores if not holder_wins(trainer)]:
            trainer.keep_as_best(measure.mean if measure else _mean(scores[trainer]), scores[trainer], figures, measure)
            self.runner.wants_checkpoint = True

    def _score_again(self, trainers: Sequence[TeamTrainer]) -> None:
        if trainers and self._env and (evaluation := self._play_exports(best=True)):
            for trainer in trainers:
                if trainer.best and (own := self._judged(trainer, evaluation)):
                    score = measure.mean if (measure := self._measure(evaluation)) else _mean(own)
                    trainer.best = replace(trainer.best, score=score, brains=own, stale=False, measure=measure)
            self.runner.time_split.lap("evaluation")

    def _keep_latest(
        self, trainers: Sequence[TeamTrainer], evaluation: Evaluation, figures: Mapping[str, float]
    ) -> None:
        """For those that could not be judged. A holder that was judged stays."""
        for trainer in trainers:
            own, best = _scores_of(trainer, evaluation.brains), trainer.best
            if self._settings.measure or not own or set(map(behavior_of, own)) != trainer.team.role_of.keys():
                continue
            if not best or not all(score.is_whole for score in best.brains.values()):
                trainer.keep_as_best(_mean(own), own, figures)
            elif self.runner.stop_reason and _mean(own) > best.score:  # as where only failure ends an episode
                log.warning(
                    f"The last policy of {' + '.join(trainer.team.role_of)} earned more in unfinished episodes than "
                    f"the one handed over did in whole ones. It may be the better: it is in {self.runner.folder.final}."
                )
