"""Connects the curriculum and self-play to a run: what they hear, what they report, and when the scene resets."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any

from unity_rl.adapters.base import Env
from unity_rl.agents.learner import Metrics
from unity_rl.config.settings import Config
from unity_rl.experience.episodes import EpisodeTracker
from unity_rl.experience.group_rewards import GroupRewards
from unity_rl.files import safe_name
from unity_rl.report.board import Board
from unity_rl.spec import Step, behavior_of
from unity_rl.training.agent import Agent
from unity_rl.training.curriculum import ELO, RETURN, Curriculum, parameters_at
from unity_rl.training.evaluation import Evaluation, Player
from unity_rl.training.matches import Match
from unity_rl.training.referee import Outcomes
from unity_rl.training.reporter import GROUP_RETURN

log = logging.getLogger(__name__)
LOPSIDED = 1.25  # two opposed teams cannot both win, or both lose, more often than this together


class Coach:
    def __init__(self, env: Env | None, agent: Agent, curriculum: Curriculum, board: Board) -> None:
        self._env, self._agent, self._league, self._board = env, agent, agent.league, board
        self.curriculum = curriculum
        self._tracker, self._group_rewards = EpisodeTracker(), GroupRewards()
        self._turn = self._league.turn
        self._wants_reset = self._warned_of_results = False
        self._rates: dict[str, dict[str, Outcomes]] = {}  # by behaviour and opponent
        self._league.describe(0)
        curriculum.announce(curriculum.lessons())
        curriculum.doubt_behaviors(agent.trained)

    @property
    def config(self) -> Config:
        """The run's settings with the parameters of the current lessons."""
        config = self._agent.config
        return config.replace(env={"parameters": parameters_at(config, self.curriculum.lessons())})

    def follow(self, step: Step, losses: dict[str, Metrics]) -> dict[str, Metrics]:
        """Take in the learners' part of a step. Returns the losses, joined by the ratings and lessons."""
        if self._league.members:
            self._league.describe(self._agent.progress())
        if not (self._league.members or self._agent.config.curriculum):
            return losses
        metrics = {behavior: dict(losses.get(behavior, {})) for behavior in self._agent.trained}
        for behavior, rating in self._league.ratings().items():
            metrics[behavior][ELO] = rating
        if not self.curriculum.at_last_lessons:
            self._teach(step, metrics)
        lessons = {f"Environment/Lesson Number/{name}": index for name, index in self.curriculum.lessons().items()}
        for own in metrics.values():
            own.update(lessons)
        return metrics

    def take_reset(self) -> bool:
        """Whether the scene should start afresh: for a lesson, or so that no match is begun by another policy."""
        wanted = self._wants_reset or self._turn != self._league.turn
        self._wants_reset, self._turn = False, self._league.turn
        return wanted

    def _teach(self, step: Step, metrics: Mapping[str, Metrics]) -> None:
        assert self._env
        curriculum = self.curriculum
        for episode in self._tracker.update(step):
            if (behavior := behavior_of(episode.brain)) in metrics:
                curriculum.count_episode(behavior)
                values = {
                    RETURN: episode.total,
                    "Environment/Episode Length": episode.length,
                }
                curriculum.hear(behavior, values, averaged=True)
        for brains, total in self._group_rewards.update(step).ended:
            for behavior in metrics.keys() & map(behavior_of, brains):
                curriculum.hear(behavior, {GROUP_RETURN: total}, averaged=True)
        for stat in step.stats:
            curriculum.hear(None, {stat.name: stat.value}, averaged=stat.aggregation != "latest")
        for behavior, own in metrics.items():
            curriculum.hear(behavior, own)
        if met := curriculum.advance(lambda behavior: self._agent.progress([behavior] if behavior else None)):
            self._env.set_parameters({name: value for name, value in curriculum.parameters().items() if name in met})
            legacy = any(spec.runtime == "legacy" for spec in self._env.brains.values())  # reads them only at a reset
            self._wants_reset |= legacy or any(criteria.require_reset for criteria in met.values())
            for squad in self._agent.squads:
                squad.best = None  # scores from another lesson say nothing about this one

    def review(self, evaluation: Evaluation, play: Callable[[Player], Evaluation]) -> None:
        """After an evaluation of the current policies. Under self-play it plays further matches."""
        for brain, score in evaluation.brains.items():
            values = {"Evaluation/Cumulative Reward": score.mean, "Evaluation/Episode Length": score.length}
            self.curriculum.hear(behavior_of(brain), values)
        self.curriculum.hear(None, {f"Evaluation/{name}": value for name, value in evaluation.stats.items()})
        if len(set(self._league.sides.values())) > 1:
            self._check_results_oppose(evaluation)
            self._measure_rates(evaluation, play)
        self.curriculum.doubt_measures()

    def _measure_rates(self, latest: Evaluation, play: Callable[[Player], Evaluation]) -> None:
        sides, measured = self._league.sides, set()
        for side in sorted(set(sides.values())):
            own = [brain for brain in sides if sides[brain] == side and behavior_of(brain) not in measured]
            if not own:  # the teams are symmetric
                continue
            rivals = {brain for brain in sides if sides[brain] != side}
            first = play(Match(self._agent.policy(self._env), self._league.first_policy(), rivals.__contains__))
            for brain in own:
                measured.add(behavior_of(brain))
                against = {"first": first.outcomes.get(brain), "latest": latest.outcomes.get(brain)}
                self._report(behavior_of(brain), {name: rates for name, rates in against.items() if rates})

    def _report(self, behavior: str, against: dict[str, Outcomes]) -> None:
        self._rates[behavior] = against
        scalars = {
            f"Self-play/{kind.title()} Rate/{opponent.title()} Opponent": rate
            for opponent, outcomes in against.items()
            for kind, rate in dataclasses.asdict(outcomes).items()
        }
        self._board.scalars(safe_name(behavior), self._agent.steps, scalars)
        self.curriculum.hear(behavior, scalars)
        rates = "".join(f" Against the {opponent} opponent it {outcomes}." for opponent, outcomes in against.items())
        log.info(f"{behavior} is rated {self._league.members[behavior].rating:.0f}.{rates}")

    def _check_results_oppose(self, evaluation: Evaluation) -> None:
        teams = {side: evaluation.outcomes[b] for b, side in self._league.sides.items() if b in evaluation.outcomes}
        both = max(sum(own.win for own in teams.values()), sum(own.loss for own in teams.values()))
        if len(teams) == 2 and both > LOPSIDED and not self._warned_of_results:
            self._warned_of_results = True
            log.warning(
                "Both teams end the same matches with rewards of the same sign, so ratings and win rates mislead. "
                "Make an episode's last reward positive for the winner, negative for the loser and 0 in a draw."
            )

    def keep_latest_as_best(self) -> None:
        """A return under self-play depends on the opponent, so it cannot choose among policies."""
        for member in self._league.members.values():
            if best := member.squad.best:
                member.squad.offer(best.score, best.brains, best.figures)

    def state(self) -> dict[str, Any]:
        """For a checkpoint."""
        steps = dict(self._agent.quotas.done)
        return {"behavior_steps": steps, "curriculum": self.curriculum.state(), "self_play": self._league.state()}

    def status(self) -> dict[str, Any]:
        """For the run's status.json."""
        rates = {
            behavior: {opponent: dataclasses.asdict(outcomes) for opponent, outcomes in against.items()}
            for behavior, against in self._rates.items()
        }
        return {"lessons": self.curriculum.lessons(), "ratings": self._league.ratings(), "against": rates}
