"""Ends a run that was given no length, once it has stopped improving."""

from collections import defaultdict
from statistics import fmean, pstdev

from unity_rl.diagnosis.findings import Finding
from unity_rl.evaluation.readings import Reading
from unity_rl.evaluation.scores import Evaluation, Score
from unity_rl.runs.migrations import Json
from unity_rl.spec import behavior_of
from unity_rl.steps import Step
from unity_rl.training.callbacks.doctor import Doctor
from unity_rl.training.episode_history import Finished
from unity_rl.training.evaluation import trend
from unity_rl.training.evaluation.horizon import USUAL
from unity_rl.training.evaluation.steering import reweighted_return
from unity_rl.training.evaluation.trend import Point
from unity_rl.training.outcome import NOTHING_LEARNT, STOPPED_IMPROVING
from unity_rl.training.runner import Callback, Runner, Scalars

LEAST_STEPS = 25_000
PATIENCE_WITHOUT_GAIN = 500_000  # steps, since a rare reward can take long to find
VERDICTS = 2  # evaluations in a row that must show no gain
RECENTLY = trend.RECENT[0]
FIRST_EPISODES = 20  # of training, whose play is close to random

Curves = dict[str, list[Point]]  # by behaviour


class Plateau(Callback):
    """Follows each behaviour's evaluations, its training returns, and its scores against any fixed opponents.

    Steps count from the start of the latest lesson, since a lesson changes what a score means.
    """

    name = "plateau"

    def __init__(self, runner: Runner, doctor: Doctor) -> None:
        super().__init__(runner)
        self._doctor = doctor
        self._lesson = runner.env.roster.lesson
        self._start: int = self.saved.get("start", 0)
        self._first_returns: dict[str, list[float]] = defaultdict(list, self.saved.get("first_returns", {}))
        self._evaluated, self._against_random, self._against_past = map(_read, self.saved.get("curves", [{}, {}, {}]))
        self._trained = _read(self.saved.get("trained", {}))
        self._verdicts: int = self.saved.get("verdicts", 0)

    def state(self) -> Json:
        return {
            "start": self._start,
            "first_returns": self._first_returns,
            "curves": [self._evaluated, self._against_random, self._against_past],
            "trained": self._trained,
            "verdicts": self._verdicts,
            "has_ended_the_run": self.runner.stop_reason in (STOPPED_IMPROVING, NOTHING_LEARNT),
        }

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        if self._lesson != self.runner.env.roster.lesson:
            self._lesson, self._start, self._verdicts = self.runner.env.roster.lesson, self.steps, 0
            for curves in (self._evaluated, self._trained, self._against_random, self._against_past):
                curves.clear()
        for episode in finished.episodes:
            behavior = behavior_of(episode.brain)
            total = reweighted_return(self.group.trainers, episode.brain, episode.total, episode.reward_parts)
            if len(self._first_returns[behavior]) < FIRST_EPISODES:
                self._first_returns[behavior].append(total)
            self._trained[behavior] = trend.extended(
                self._trained[behavior], Point(self.steps - self._start, total, 0, 1)
            )

    def on_yardstick(self, reading: Reading) -> None:
        curves = self._against_random if reading.opponent_step is None else self._against_past
        if (reading.opponent_step or self.steps) - self._start >= trend.EARLIER[0] * (self.steps - self._start):
            point = Point(reading.step - self._start, reading.mean, reading.std, reading.episodes)
            curves[reading.behavior].append(point)

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        settings, steps = self.group.config.eval, evaluation.policy_step - self._start
        for brain, score in evaluation.judged.items():
            judged = evaluation.measures.get(settings.measure) if settings.measure else score
            if judged and behavior_of(brain) in self.group.trained:
                self._add_evaluation(brain, judged, steps, evaluation.independent_episodes.get(brain, judged.episodes))
        if self.group.counter.is_open_ended and not self.runner.stop_reason:
            self._stop_if_level(steps)

    def _add_evaluation(self, brain: str, score: Score, steps: int, independent_episodes: int) -> None:
        mean = reweighted_return(self.group.trainers, brain, score.mean, score.reward_parts)
        mean = -mean if self.group.config.eval.minimise else mean
        episodes = min(score.episodes, independent_episodes)
        outlasted = (score.horizon or 0) if score.unfinished == score.episodes else 0
        latest = Point(steps, mean, score.std, episodes, outlasted)
        if _never_fails(latest):  # so long an episode shows as much as several, and a lone agent plays few of them
            latest = latest._replace(episodes=max(episodes, trend.LEAST_EPISODES))
        length = score.horizon or round(score.length)
        earlier = [trend.stretched(point, length) for point in self._evaluated[behavior_of(brain)]]
        self._evaluated[behavior_of(brain)] = [*earlier, latest]

    def _stop_if_level(self, steps: int) -> None:
        is_long_enough = self.steps - self._start >= LEAST_STEPS
        is_level = is_long_enough and all(self._is_level(name, steps) for name in self._evaluated)
        self._verdicts = self._verdicts + 1 if is_level else 0
        # Scoring policies that never fail takes long, and a second verdict would say the same.
        are_mastered = all(_earlier_mastery(points, steps) for points in self._evaluated.values())
        is_settled = self._verdicts >= (1 if are_mastered else VERDICTS)
        if not is_settled or not all(callback.allows_early_stop() for callback in self.runner.callbacks):
            return
        if any(self._has_learnt(name, steps) for name in self._evaluated):
            self.stop(STOPPED_IMPROVING)
        elif steps >= PATIENCE_WITHOUT_GAIN:
            for name in self.group.trained:
                self._doctor.add(_nothing_learnt(name, steps))
            self.stop(NOTHING_LEARNT)

    def _is_level(self, behavior: str, steps: int) -> bool:
        evaluated, against_random = self._evaluated[behavior], self._against_random[behavior]
        earlier = trend.in_span(evaluated, trend.EARLIER, steps)
        recent = trend.in_span(evaluated, trend.RECENT, steps)
        # Once policies never fail, scorings are few, and training returns rise only because exploration fades.
        if mastery := _earlier_mastery(evaluated, steps):
            earlier = mastery
        elif self._gains_in_training(behavior, steps):
            return False
        if not (earlier and recent):
            return False
        first = self._first_score(behavior) or evaluated[0]
        comparisons = [(recent, earlier, min(first.mean, evaluated[0].mean))]
        # Against the rivals of earlier steps it should not do better than it did back then.
        lately = [point for point in self._against_past[behavior] if point.step > RECENTLY * steps]
        if (against_past := trend.pooled(lately)) and trend.is_clearly_above(against_past, earlier):
            return False
        earlier, recent = (trend.in_span(against_random, span, steps) for span in (trend.EARLIER, trend.RECENT))
        if earlier and recent:
            comparisons.append((recent, earlier, against_random[0].mean))
        return all(trend.has_levelled_off(*comparison) for comparison in comparisons)

    def _gains_in_training(self, behavior: str, steps: int) -> bool:
        """Return whether the training returns still rise. Being many, they show a slow gain first."""
        earlier, recent = (
            trend.in_span(self._trained[behavior], span, steps) for span in (trend.EARLIER, trend.RECENT)
        )
        first = self._first_score(behavior)
        return bool(earlier and recent and first and trend.is_clearly_rising(recent, earlier, first.mean))

    def _has_learnt(self, behavior: str, steps: int) -> bool:
        """Return whether the behaviour has left random play's level, in this run or before."""
        if self._start or any(trainer.plan.settings.init_actors for trainer in self.group.trainers):
            return True
        evaluated, against_random = self._evaluated[behavior], self._against_random[behavior]
        first = self._first_score(behavior)
        starts = [(evaluated, first or evaluated[0])]
        if against_random:  # a side that meets random play does no better than at the start, unless it has learnt
            starts.append((against_random, first or against_random[0]))
        for curve, start in starts:
            recent = trend.in_span(curve, trend.RECENT, steps)
            if recent and trend.is_clearly_above(recent, start):
                return True
        return False

    def _first_score(self, behavior: str) -> Point | None:
        """Return the score of the first training episodes, unless the run is judged by something else."""
        returns = self._first_returns[behavior]
        if not returns or self.group.config.eval.measure:
            return None
        return Point(0, fmean(returns), pstdev(returns), len(returns))


def _never_fails(point: Point) -> bool:
    return point.outlasted >= USUAL


def _earlier_mastery(evaluated: list[Point], steps: int) -> Point | None:
    """If the latest policy never fails, return the last evaluation before the recent ones in which none did either."""
    unfailing = [point for point in evaluated if point.step <= RECENTLY * steps and _never_fails(point)]
    return unfailing[-1] if unfailing and _never_fails(evaluated[-1]) else None


def _read(saved: Json) -> Curves:
    return defaultdict(list, {behavior: [Point(*point) for point in points] for behavior, points in saved.items()})


def _nothing_learnt(behavior: str, steps: int) -> Finding:
    return Finding(
        "nothing_learnt",
        behavior,
        f"After {steps:,} decisions it scores no better than random play.",
        "The reward may not depend on its actions, its observations may not show what it needs, or the goal may be too "
        "rare to find.",
        "Mend any other finding first. Then pay for progress towards the goal, start with an easier lesson, or add "
        "demonstrations.",
    )
