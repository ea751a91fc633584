"""Reports on self-play: Elo ratings, and win rates against the first and the latest policies."""

import logging
from collections.abc import Mapping
from dataclasses import asdict

from unity_rl.evaluation.matches import Match
from unity_rl.evaluation.results import Outcomes
from unity_rl.evaluation.scores import Evaluation
from unity_rl.experience.episodes import Finished
from unity_rl.runs.migrations import Json
from unity_rl.spec import Step, behavior_of
from unity_rl.training.callbacks.curriculum import ELO
from unity_rl.training.callbacks.evaluator import Evaluator
from unity_rl.training.runner import Callback, Runner, Scalars

log = logging.getLogger(__name__)
LOPSIDED = 1.25  # two opposed teams cannot both win, or both lose, more often than this together


class Ratings(Callback):
    name = "self_play"

    def __init__(self, runner: Runner, evaluator: Evaluator) -> None:
        super().__init__(runner)
        self._self_play, self._evaluator = self.group.self_play, evaluator
        self._turn, self._warned_of_results = self._self_play.turn, False
        self._rates: dict[str, dict[str, dict[str, float]]] = self.saved.get("against", {})  # by behaviour and opponent

    def on_start(self) -> None:
        self._self_play.describe(0)
        if self._self_play.members and self.group.config.eval.measure:
            log.warning("Under self-play the latest policy is handed over, so eval.measure can only meet a target.")

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        if self._self_play.members:
            self._self_play.describe(self.group.progress())
            for behavior, rating in self._self_play.ratings().items():
                scalars.setdefault(behavior, {})[ELO] = rating
            self.runner.wants_reset |= self._turn != self._self_play.turn  # so no match is begun by another policy
            self._turn = self._self_play.turn

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        sides, measured = self._self_play.sides, self._self_play.members.keys() - self._self_play.ratings().keys()
        self._check_results_oppose(evaluation)
        for side in sorted(set(sides.values())):
            own = [brain for brain in sides if sides[brain] == side and behavior_of(brain) not in measured]
            if own and (rivals := {brain for brain in sides if sides[brain] != side}):  # symmetric teams play once
                match = Match(self.group.policy(), self._self_play.first_policy(), rivals.__contains__)
                against = {"first": self._evaluator.play(match).outcomes, "latest": evaluation.outcomes}
                for brain in own:
                    measured.add(behavior := behavior_of(brain))
                    scalars[behavior] |= self._report(behavior, {k: v[brain] for k, v in against.items() if brain in v})
        for member in self._self_play.members.values():
            member.trainer.best = None  # a return that depends on the opponent cannot choose, so the latest is best

    def on_end(self, failed: bool) -> None:
        for behavior in sorted(self._self_play.members.keys() - self._self_play.ratings().keys()):
            log.warning(
                f"{behavior} never learnt, so its model is untrained and it has no rating. Train for longer, or lower "
                "self_play.team_change."
            )

    def _report(self, behavior: str, against: Mapping[str, Outcomes]) -> dict[str, float]:
        self._rates[behavior] = {opponent: asdict(outcomes) for opponent, outcomes in against.items()}
        rates = "".join(f" Against the {opponent} opponent it {outcomes}." for opponent, outcomes in against.items())
        log.info(f"{behavior} is rated {self._self_play.members[behavior].rating:.0f}.{rates}")
        return {
            f"Self-play/{kind.title()} Rate/{opponent.title()} Opponent": rate
            for opponent, own in self._rates[behavior].items()
            for kind, rate in own.items()
        }

    def _check_results_oppose(self, evaluation: Evaluation) -> None:
        teams = {side: evaluation.outcomes[b] for b, side in self._self_play.sides.items() if b in evaluation.outcomes}
        both = max(sum(own.win for own in teams.values()), sum(own.loss for own in teams.values()))
        if len(teams) == 2 and both > LOPSIDED and not self._warned_of_results:
            self._warned_of_results = True
            log.warning(
                "Both teams end the same matches with rewards of the same sign, so ratings and win rates mislead. "
                "Make an episode's last reward positive for the winner, negative for the loser and 0 in a draw."
            )

    def state(self) -> Json:
        for member in self._self_play.members.values():
            if self._evaluator.evaluated_at != self.group.steps:  # the latest policy is handed over, and has no score
                member.trainer.best = None
        return self._self_play.state() | {"against": self._rates} if self._self_play.members else {}

    def status(self) -> Json:
        return {"ratings": self._self_play.ratings(), "against": self._rates}
