"""Scores the exported policies from time to time, keeps the best, and stops a run at its target."""

import math
from collections.abc import Mapping
from statistics import fmean

from unity_rl.adapters.base import Env
from unity_rl.algorithms.base import Metrics
from unity_rl.evaluation.scores import Evaluation, Player, run_evaluation
from unity_rl.runs.migrations import Json
from unity_rl.spec import behavior_of
from unity_rl.training.runner import Callback, Runner


class Evaluator(Callback):
    name = "evaluation"

    def __init__(self, runner: Runner, env: Env | None) -> None:
        super().__init__(runner)
        self._env, self._settings = env, self.group.config.eval
        self._evaluated_at: int = self.saved.get("at", 0)
        self._steps_spent: int = self.saved.get("steps", 0)
        self._next_consideration = 0
        self._cap = self._settings.max_steps or max(self.group.counter.length // 5, 50_000)

    def state(self) -> Json:
        return {"at": self._evaluated_at, "steps": self._steps_spent}

    def on_step(self) -> None:
        if self.runner.stop_reason or self._is_due():
            self._evaluate({})

    def play(self, player: Player) -> Evaluation:
        assert self._env
        with self.runner.interrupts.allowed():
            evaluation = run_evaluation(self._env, player, self._episodes(), self._cap)
        self._steps_spent += evaluation.steps
        self.runner.wants_reset = True
        return evaluation

    def _evaluate(self, figures: Mapping[str, float]) -> None:
        """`figures` are logged too, and kept with the best policy. Without a scene, the lowest `kl` is best."""
        runner, group = self.runner, self.group
        evaluation = self.play(group.policy(self._env)) if self._env else Evaluation({}, {}, 0)
        common: Metrics = {f"Evaluation/{name}": value for name, value in evaluation.stats.items()}
        common |= {f"Held Out/{name}": value for name, value in figures.items()}
        scalars = {behavior: dict(common) for behavior in (*group.trained, *map(behavior_of, evaluation.brains))}
        for brain, score in evaluation.brains.items():
            scalars[behavior_of(brain)] |= {
                "Evaluation/Cumulative Reward": score.mean,
                "Evaluation/Episode Length": score.length,
            }
        for callback in runner.callbacks:
            callback.on_evaluation(evaluation, scalars)
        self._evaluated_at = group.steps  # not before: a callback may play on, and be interrupted
        for trainer in group.trainers:
            own = {brain: s for brain, s in evaluation.brains.items() if behavior_of(brain) in trainer.team.role_of}
            if own or not self._env:
                mean = fmean(score.mean for score in own.values()) if own else -figures["kl"]
                if trainer.best is None or mean >= trainer.best.score:
                    trainer.keep_as_best(mean, own, figures)
                    runner.wants_checkpoint |= bool(own)
        means = [score.mean for brain, score in evaluation.brains.items() if behavior_of(brain) in group.trained]
        target, may_stop = group.config.run.target_return, all(each.allows_early_stop() for each in runner.callbacks)
        if target is not None and may_stop and min(means, default=-math.inf) >= target:
            runner.stop_reason = "target reached"
        runner.time_split.lap("evaluation")

    def _is_due(self) -> bool:
        steps, since, length = self.group.steps, self.group.steps - self._evaluated_at, self.group.counter.length
        if self._settings.every:
            return since >= self._settings.every
        if steps < self._next_consideration:
            return False
        self._next_consideration = steps + min(length // 100, 500)
        recent = [list(episodes)[-20:] for episodes in self.runner.episodes.recent.values()]
        target = self.group.config.run.target_return
        promising = target is not None and recent and all(fmean(total for total, _ in own) >= target for own in recent)
        agents = sum(trainer.plan.instances * trainer.team.size for trainer in self.group.trainers)
        episodes = math.ceil(self._episodes() * len(self.group.brains) / agents) * agents
        cost = min(episodes * self._episode_length(), self._cap)
        # An evaluation resets the scene, so it must also leave training episodes the time to end.
        advance = 0 if target is None else length / 8  # an early success saves the rest of the run
        spare = self._steps_spent + cost <= min(steps / 4 + advance, length / 4) and since >= 2 * cost
        return spare and steps + cost < length and (bool(promising) or since >= length / 20)

    def _episode_length(self) -> int:
        """The longest so far, those still running included."""
        return max(1, *(trainer.experience.longest_episode for trainer in self.group.trainers))

    def _episodes(self) -> int:
        """The more there are, the less luck decides which policy is best. One evaluation may take 1% of the run."""
        affordable = self.group.counter.length / 100 / self._episode_length() / len(self.group.brains)
        return self._settings.episodes or int(min(max(affordable, 10), 100))
