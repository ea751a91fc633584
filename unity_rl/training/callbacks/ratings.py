"""Reports on self-play: Elo ratings, and win rates against the first and the latest policies."""

import logging
from dataclasses import asdict

from unity_rl.evaluation.scores import Evaluation
from unity_rl.runs.migrations import Json
from unity_rl.steps import Step
from unity_rl.training.callbacks.curriculum import ELO
from unity_rl.training.episode_history import Finished
from unity_rl.training.runner import Callback, Runner, Scalars

log = logging.getLogger(__name__)


class Ratings(Callback):
    name = "self_play"

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self._self_play = self.group.self_play
        self._turn = self._self_play.turn

    def on_start(self) -> None:
        self._self_play.describe(0)

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        if self._self_play.members:
            self._self_play.describe(max(self.group.progress(), self.steps / self.group.counter.length))
            for behavior, rating in self._self_play.ratings().items():
                scalars.setdefault(behavior, {})[ELO] = rating
            if self._turn != self._self_play.turn:
                self.runner.wants_reset = True  # so no match is begun by another policy
            self._turn = self._self_play.turn

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        for behavior, rating in self._self_play.ratings().items():
            against = evaluation.against.get(behavior, {})
            rates = "".join(
                f" Against the {opponent} opponent it {outcomes}." for opponent, outcomes in against.items()
            )
            log.info(f"{behavior} is rated {rating:.0f}.{rates}")
            scalars[behavior] |= {
                f"Self-play/{kind.title()} Rate/{opponent.title()} Opponent": rate
                for opponent, outcomes in against.items()
                for kind, rate in asdict(outcomes).items()
            }

    def on_end(self, failed: bool) -> None:
        for behavior in sorted(self._self_play.members.keys() - self._self_play.ratings().keys()):
            log.warning(
                f"{behavior} never learnt, so its model is untrained and it has no rating. Train for longer, or lower "
                "self_play.team_change."
            )

    def state(self) -> Json:
        return self._self_play.state()

    def status(self) -> Json:
        return {"ratings": self._self_play.ratings()}
