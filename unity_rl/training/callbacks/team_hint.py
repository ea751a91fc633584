"""Says so when agents that train independently turn out to be a team."""

import logging

from unity_rl.evaluation.reward_ties import RewardTies
from unity_rl.spec import behavior_of
from unity_rl.steps import Step
from unity_rl.training.episode_history import Finished
from unity_rl.training.partners import may_hide_partners
from unity_rl.training.runner import Callback, Runner, Scalars

log = logging.getLogger(__name__)
LOOK_EVERY = 50  # exchanges
MOST_WATCHED = 64  # agents in one world, since each two are compared at every step


class TeamHint(Callback):
    """Watches the rewards until they show who gains together. Rare ones may not have come before training."""

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        group = self.group
        self._is_watching = (
            may_hide_partners(group.config, group.brains, runner.env.latest)
            and all(trainer.team.independent for trainer in group.trainers)
            and sum(spec.possible_agents for spec in group.brains.values()) <= MOST_WATCHED
        )
        self._ties = RewardTies(by_agent=True)

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        if not self._is_watching:
            return
        self._ties.update(self.runner.env.latest)
        if self.runner.env.roster.exchanges % LOOK_EVERY:
            return
        teams = [team for team in self._ties.partners() if set(map(behavior_of, team)) <= set(self.group.trained)]
        for team in teams:
            log.warning(
                f"By step {self.steps:,}, the rewards of all agents of {' + '.join(team)} have risen and fallen "
                "together, but they train as independent agents. A new run with --algo masac trains them as a team."
            )
        self._is_watching = not (teams or self._ties.is_informed)
