"""Scores each earlier policy in the scene before training, to find how its inputs match and whether its skill holds."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import onnxruntime

from unity_rl.config import brains as routing
from unity_rl.evaluation.roster import Arena
from unity_rl.evaluation.scores import Score, Tally
from unity_rl.evaluation.scoring import Horizons, Scoring, ScoringPlan
from unity_rl.evaluation.survey import at_random
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.files import user_path
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.reporting.progress import Display
from unity_rl.runs.origins import Origins
from unity_rl.settings.config import Config
from unity_rl.spec import Array, BrainSpec, behavior_of
from unity_rl.steps import Actions, Step
from unity_rl.training.evaluation import horizon
from unity_rl.training.evaluation.contest import MOST_SCORINGS, Merit, error_of_difference, is_settled
from unity_rl.training.transfer import guesses
from unity_rl.training.transfer.earlier_policy import EarlierPolicy, TeacherPlay
from unity_rl.training.transfer.guesses import Moments, Statistics
from unity_rl.training.transfer.matching import Guess, Matching
from unity_rl.training.transfer.starting import require_something_in_common

log = logging.getLogger(__name__)
Act = Callable[[Step], Mapping[str, Actions]]
EPISODES = 24  # of one scoring
ALLOWANCE = 2500  # decisions of one scoring, after which each agent gives only one episode
SEARCH_HORIZON = 250  # enough to tell a wrong match from the right one
SEARCH_ALLOWANCE = 50_000  # decisions, within which every place in a sensor is tried
# Shares of the way from an untrained policy's score to the earlier one's in its own scene.
KEPT_SHARE = 0.8
LOST_SHARE = 0.25
MOST_OBSERVATIONS = 5000
ADVICE = "Check that its sensors keep their names, and their values their order and scale."


@dataclass(frozen=True)
class CarriedSkill:
    """What an earlier policy scores in this scene."""

    brain: str
    score: Score
    untrained: float | None  # the better of random and idle play, if that had to be measured


@dataclass(eq=False)
class _AuditionLineup:
    """A lineup in which one brain is scored."""

    brain: str
    acts: Mapping[str, Act]  # by brain
    others: Act
    watch: Callable[[Step], None]

    def is_scored(self, brain: str) -> bool:
        return brain == self.brain

    def act(self, step: Step) -> dict[str, Actions]:
        self.watch(step)
        actions = dict(self.others(step.only(lambda brain: brain not in self.acts)))
        for name, act in self.acts.items():
            actions |= act(step.only(name.__eq__))
        return actions


def hold_auditions(
    scene: TrackedEnv, config: Config, origins: Origins, display: Display, may_abandon: bool
) -> list[CarriedSkill]:
    """Tell `origins` how each policy's inputs match and which policies are no use, and return the others' scores."""
    specs = {spec.behavior: spec for _, spec in sorted(scene.brains.items(), reverse=True)}
    onnxruntime.set_seed(config.run.seed)  # for policies that sample
    policies = {}
    for behavior, spec in sorted(specs.items()):
        origin = None if routing.frozen_model(config, behavior) else origins.of(spec)
        if origin:
            policies[behavior] = EarlierPolicy.load(origin, spec)
    matchings = {behavior: Matching(policy.spec, specs[behavior]) for behavior, policy in policies.items()}
    auditions = [_Audition(scene, config, policies, matchings, specs[behavior], display) for behavior in policies]
    for audition in auditions:  # all of them first, since a behaviour may need its partners matched to show its skill
        audition.find_matching()
    skills = []
    for audition, behavior in zip(auditions, policies, strict=True):
        origins.guesses[behavior] = asdict(matchings[behavior].guess)
        insists = (
            not may_abandon
            or (config.agent | routing.behavior_section(config, behavior)).get("handover_steps") is not None
        )
        if not audition.is_worth_carrying(insists):
            origins.abandoned.add(behavior)
        elif skill := audition.skill():
            skills.append(skill)
    return skills


class _Audition:
    """The trial of one behaviour's earlier policy: first `find_matching`, and then `is_worth_carrying`."""

    def __init__(
        self,
        scene: TrackedEnv,
        config: Config,
        policies: Mapping[str, EarlierPolicy],
        matchings: dict[str, Matching],
        spec: BrainSpec,
        display: Display,
    ) -> None:
        """Prepare the trial. `matchings` is shared with the other auditions, and this one improves its own entry."""
        self._scene = scene
        self._config = config
        self._display = display
        self._policies = policies
        self._matchings = matchings
        self._spec = spec
        self._behavior = spec.behavior
        self._policy = policies[spec.behavior]
        self._random = at_random(scene, config.run.seed)
        self._observations: list[Sequence[Array]] = []
        self._tally = Tally(scorings=0)  # of the matching that is in force, at the usual horizon
        self._untrained: Merit | None = None

    # Scoring

    def _score(self, act: Act, most_decisions: int) -> Tally:
        """Score this way of playing the brain. Other behaviours play their own earlier policies, or at random."""
        scene = self._scene
        acts = {self._spec.name: act}
        for brain, spec in scene.brains.items():
            if path := routing.frozen_model(self._config, spec.behavior):
                acts[brain] = Policy(scene.brains, {spec.behavior: [Model(user_path(path))]}).act
            elif spec.behavior != self._behavior and spec.behavior in self._policies:
                acts[brain] = TeacherPlay(self._policies[spec.behavior], self._matchings[spec.behavior]).act
        if max_steps := self._config.eval.max_steps:
            most_decisions = max(max_steps // max(scene.roster.seat_count, 1), 1)
        plan = ScoringPlan(EPISODES, Horizons(most_decisions), ALLOWANCE, max_steps or math.inf, arena=self._arena)
        tally = scene.score(_AuditionLineup(self._spec.name, acts, self._random, self._watch), plan, self._show)
        if tally.interrupted:
            raise KeyboardInterrupt
        return tally

    @property
    def _arena(self) -> Arena:
        """The part of the scene that must change to the policy before an episode counts.

        A lone behaviour need not wait for agents that it does not meet, as all change to the new policy at once.
        """
        if len(self._scene.brains) > 1:
            return "player"
        return "group" if self._has_groups else "seat"

    @property
    def _has_groups(self) -> bool:
        return any(seat.group for seat in self._scene.roster.seats.get(self._spec.name, ()))

    def _show(self, scoring: Scoring) -> None:
        self._display.show(*scoring.progress, f"trying the earlier policy of {self._behavior}: {scoring}")

    def _watch(self, step: Step) -> None:
        """Keep the brain's vector observations, whose means and deviations rank the guesses."""
        brain_step = step.brains.get(self._spec.name)
        is_real = step is self._scene.latest  # not a roll call, whose observations are blank
        if brain_step and is_real and len(self._observations) * len(brain_step.decisions) < MOST_OBSERVATIONS:
            self._observations.append([brain_step.decisions.observations[index] for index in self._vector_sensors])

    @property
    def _vector_sensors(self) -> list[int]:
        return [index for index, sensor in enumerate(self._spec.sensors) if sensor.kind == "vector"]

    def _score_guess(self, guess: Guess, most_decisions: int) -> Tally:
        return self._score(
            TeacherPlay(self._policy, Matching(self._policy.spec, self._spec, guess)).act, most_decisions
        )

    def _merit(self, tally: Tally) -> Merit | None:
        samples = tally.episodes.get(self._spec.name)
        return Merit.of([samples]) if samples else None

    def _score_again(self) -> None:
        self._tally = self._tally.joined(self._score_guess(self._matchings[self._behavior].guess, horizon.USUAL))

    def _earlier_score(self, tally: Tally) -> Score | None:
        """Return the policy's score in its own scene, if this tally can be compared with it."""
        earlier = self._policy.score
        current = tally.evaluation().judged.get(self._spec.name)
        has_sides = len([brain for brain in self._scene.brains if behavior_of(brain) == self._behavior]) > 1
        if not (earlier and current) or has_sides or self._config.eval.max_steps:
            return None
        return earlier if earlier.horizon == current.horizon or current.is_whole else None

    def _is_as_good_as_before(self, tally: Tally) -> bool:
        earlier = self._earlier_score(tally)
        merit = self._merit(tally)
        if not (earlier and merit):
            return False
        return merit.mean + math.hypot(earlier.error or 0, merit.error if merit.samples > 1 else 0) >= earlier.mean

    # Finding the match

    def find_matching(self) -> None:
        """Search for where the policy's inputs lie now, unless it scores as before with the usual matching."""
        usual = self._matchings[self._behavior]
        if usual.sensors:
            require_something_in_common(self._policy.origin, usual)
            self._score_again()
            if self._is_as_good_as_before(self._tally):
                return
        self._untrained = self._score_untrained()
        observed = (np.concatenate(values) for values in zip(*self._observations, strict=True))
        moments = [Moments(values.mean(0), values.std(0)) for values in observed if len(values)]
        statistics = Statistics(self._policy.moments, dict(zip(self._vector_sensors, moments, strict=False)))
        self._choose(guesses.sensor_guesses(usual, statistics, self._policy.knows_names))
        require_something_in_common(self._policy.origin, self._matchings[self._behavior])
        for sensor in list(guesses.resized_sensors(self._matchings[self._behavior])):
            blocks = guesses.block_guesses(self._matchings[self._behavior], sensor)
            self._choose(guesses.value_guesses(self._matchings[self._behavior], sensor, statistics), blocks)
        if self._matchings[self._behavior].guess != usual.guess:
            self._tally = Tally(scorings=0)

    def _choose(self, ranked: Sequence[Guess], in_a_row: Sequence[Guess] = ()) -> None:
        """Take the likeliest guess, unless another clearly scores more.

        `in_a_row` are guesses of which each is like the next, so that the best of them can be closed in on.
        """
        tallies: dict[Guess, Tally] = {}
        waiting = [guess for guess in ranked if guess.sensors]
        best = None
        while len(ranked) > 1 and waiting:
            guess = waiting.pop(0)
            tallies[guess] = self._score_guess(guess, SEARCH_HORIZON)
            if best is None or self._beats(guess, best, tallies):
                best = guess
                if self._is_as_good_as_before(tallies[best]):
                    break
            waiting = waiting or _untried_neighbours(best, in_a_row, tallies)
            if not waiting and sum(tally.decisions for tally in tallies.values()) < SEARCH_ALLOWANCE:
                waiting = [guess for guess in in_a_row if guess not in tallies][:1]
        merit = self._merit(tallies[best]) if best else None
        if not (best and merit and self._untrained and merit.mean > self._untrained.mean):
            best = ranked[0]  # where no guess shows any skill, their scores say nothing
        self._matchings[self._behavior] = Matching(self._policy.spec, self._spec, best)

    def _beats(self, guess: Guess, best: Guess, tallies: dict[Guess, Tally]) -> bool:
        """Return whether the guess scores more than luck explains. One of many may be lucky, so it must do so twice."""
        while True:
            new = self._merit(tallies[guess])
            old = self._merit(tallies[best])
            if not (new and old and new.mean > old.mean):
                return False
            is_clear = is_settled(new, old) and new.mean - old.mean > error_of_difference(new, old)
            if tallies[guess].scorings >= (2 if is_clear else MOST_SCORINGS):
                return is_clear
            for contender in (guess, best):
                if tallies[contender].scorings < MOST_SCORINGS:
                    tallies[contender] = tallies[contender].joined(self._score_guess(contender, SEARCH_HORIZON))

    # The verdict

    def _score_untrained(self) -> Merit | None:
        """Return the better of the merits of random and of idle play."""

        def idle(step: Step) -> dict[str, Actions]:
            deciding = {brain: part.decisions for brain, part in step.brains.items() if len(part.decisions)}
            return {brain: Actions.idle(self._spec.actions, records.allowed) for brain, records in deciding.items()}

        merits = [self._merit(self._score(act, horizon.USUAL)) for act in (self._random, idle)]
        return max(filter(None, merits), key=lambda merit: merit.mean, default=None)

    def is_worth_carrying(self, insists: bool) -> bool:
        """Log what the policy scores, and return whether enough of its skill is left.

        `insists` keeps it even if not.
        """
        if not self._tally.scorings or len(self._policies) > 1:
            self._tally = Tally(scorings=0)
            self._score_again()
        while self._share_kept() < KEPT_SHARE and self._tally.scorings < MOST_SCORINGS and not self._is_clearly_lost():
            self._score_again()
        merit = self._merit(self._tally)
        if not merit:
            return True
        earlier = self._earlier_score(self._tally)
        share = self._share_kept()
        untrained = self._untrained
        scores = f"{self._policy.origin} scores {merit.mean:.4g} in this scene"
        scores += f", and scored {earlier.mean:.4g} in its own." if earlier else "."
        if share >= KEPT_SHARE or not untrained:
            log.info(scores)
            return True
        scores += f" An untrained policy scores {untrained.mean:.4g}."
        # Where an untrained policy never meets a reward, even a little skill is worth more than none.
        is_sparse = untrained.error == 0 and merit.mean >= untrained.mean
        if share >= LOST_SHARE or is_sparse or insists:
            log.warning(
                f"{scores} Unless the task or its rewards have changed, {self._behavior} has lost skill. {ADVICE}"
            )
            return True
        log.warning(
            f"{scores} Its skill is lost here, so {self._behavior} starts afresh. {ADVICE} To start from it all the "
            "same, give agent.handover_steps."
        )
        return False

    def _share_kept(self) -> float:
        """Return how far its score is along the way from an untrained policy's to its own earlier one.

        Without an earlier score, that is 1 if it beats an untrained policy, and 0 if not.
        """
        merit = self._merit(self._tally)
        untrained = self._untrained
        earlier = self._earlier_score(self._tally)
        if not (merit and untrained) or self._config.eval.max_steps or self._is_as_good_as_before(self._tally):
            return 1.0
        noise = error_of_difference(merit, untrained)
        noise = noise if noise < math.inf else 0.0
        if earlier is None:
            return 1.0 if merit.mean - untrained.mean > noise else 0.0
        gain = earlier.mean - untrained.mean
        return (merit.mean - untrained.mean) / gain if gain > 2 * noise else 1.0  # or else it had no skill to lose

    def _is_clearly_lost(self) -> bool:
        merit = self._merit(self._tally)
        untrained = self._untrained
        return bool(merit and untrained and merit.mean <= untrained.mean and is_settled(merit, untrained))

    def skill(self) -> CarriedSkill | None:
        """Return the policy's score, if training's evaluations can be compared with it."""
        score = self._tally.evaluation().judged.get(self._spec.name)
        if not score or len(self._scene.brains) > 1 or self._config.eval.max_steps:
            return None  # training's evaluations will meet other opponents, or are cut short
        return CarriedSkill(self._spec.name, score, self._untrained.mean if self._untrained else None)


def _untried_neighbours(best: Guess, in_a_row: Sequence[Guess], tried: Mapping[Guess, Tally]) -> list[Guess]:
    """Return the guesses half-way between the best and the nearest that have been tried on either side."""
    if best not in in_a_row:
        return []
    place = in_a_row.index(best)
    tried_places = [index for index, guess in enumerate(in_a_row) if guess in tried]
    before = max((index for index in tried_places if index < place), default=-1)
    after = min((index for index in tried_places if index > place), default=len(in_a_row))
    return [in_a_row[(place + other) // 2] for other in (before, after) if abs(place - other) > 1]
