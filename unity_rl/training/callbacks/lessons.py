"""Tells a curriculum what the run logs, and the scene each new lesson."""

from unity_rl.evaluation.scores import Evaluation
from unity_rl.runs.migrations import Json
from unity_rl.steps import Step
from unity_rl.training.callbacks.curriculum import Curriculum
from unity_rl.training.episode_history import Finished
from unity_rl.training.runner import Callback, Runner, Scalars


class Lessons(Callback):
    name = "curriculum"

    def __init__(self, runner: Runner, curriculum: Curriculum) -> None:
        super().__init__(runner)
        self._curriculum = curriculum

    def on_start(self) -> None:
        self._curriculum.announce(self._curriculum.lessons())
        self._curriculum.check_behaviors(self.group.trained)

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        if not self._curriculum.at_last_lessons:
            self._follow(self.runner.episodes.in_this_lesson, scalars)
        for name, index in self._curriculum.lessons().items():
            for behavior in self.group.trained:
                scalars.setdefault(behavior, {})[f"Environment/Lesson Number/{name}"] = index

    def _follow(self, finished: Finished, scalars: Scalars) -> None:
        """Give the curriculum this step's figures, and send the scene any new lesson."""
        curriculum = self._curriculum
        env = self.runner.env
        trained = self.group.trained
        for behavior, tag, value in finished.scalars():
            if behavior in trained:
                curriculum.observe(behavior, {tag: value}, averaged=True)
        for stat in finished.stats:
            curriculum.observe(None, {stat.name: stat.value}, averaged=stat.aggregation != "latest")
        for behavior, figures in scalars.items():
            curriculum.observe(behavior, figures)
        met = curriculum.advance(lambda behavior: self.group.progress([behavior] if behavior else None))
        if met:
            env.set_parameters({name: value for name, value in curriculum.parameters().items() if name in met})
            legacy = any(spec.runtime == "legacy" for spec in env.brains.values())  # reads them only at a reset
            if legacy or any(criteria.require_reset for criteria in met.values()):
                self.runner.wants_reset = True
            env.roster.begin_lesson()

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        stats = {f"Evaluation/{name}": value for name, value in evaluation.stats.items()}
        self._curriculum.observe(None, stats)  # once, not for each behaviour: each time moves a smoothed measure
        for behavior, figures in scalars.items():
            self._curriculum.observe(behavior, {tag: value for tag, value in figures.items() if tag not in stats})
        self._curriculum.check_measures()

    def allows_early_stop(self) -> bool:
        return self._curriculum.at_last_lessons

    def state(self) -> Json:
        return self._curriculum.state()

    def status(self) -> Json:
        return {"lessons": self._curriculum.lessons()}
