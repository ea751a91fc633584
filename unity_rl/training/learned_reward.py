"""The reward that an inverse-q run learnt, as a function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from unity_rl.agents.inverse_q import InverseQ
from unity_rl.config.loading import PathLike
from unity_rl.errors import BadInputError
from unity_rl.spec import Array, Records, policy_inputs
from unity_rl.training import checkpoints
from unity_rl.training.folder import RunFolder


class LearnedReward:
    """Call it with one array for each sensor, and optionally the discrete actions (agents, branches)."""

    def __init__(self, learner: InverseQ) -> None:
        self._learner, self.spec = learner, learner.team.roles[0].spec

    def _inputs(self, observations: Sequence[Any]) -> dict[str, Array]:
        try:
            return policy_inputs(self.spec, Records.of(self.spec, range(len(observations[0])), observations))
        except (ValueError, TypeError, IndexError):
            raise BadInputError(f"Give a list with one (agents, ...) array for each sensor of: {self.spec}.") from None

    def __call__(self, observations: Sequence[Any], actions: Any = None) -> Array:
        """Each choice's reward, branches end to end; or, given actions, their reward summed over the branches."""
        rewards = self._learner.predict(self._inputs(observations)).reward
        if actions is not None:
            chosen = torch.as_tensor(np.array(actions), dtype=torch.int64).reshape(len(rewards), -1)
            rewards = (rewards * self._learner.head.one_hot(chosen)).sum(1)
        return rewards.numpy()

    def cloning(self, observations: Sequence[Any]) -> Array:
        """The plain cloning baseline's probability for each choice."""
        return self._learner.predict(self._inputs(observations)).cloning.exp().numpy()


def load_reward(run: PathLike, *, final: bool = False) -> LearnedReward:
    """The reward that an inverse-q run learnt."""
    squad = checkpoints.newest(RunFolder.find(run)).for_playing()[0]
    learner = squad.learner
    if not isinstance(learner, InverseQ):
        raise BadInputError(f"{run} has no learned reward: only a run of inverse-q does.")
    if squad.best and not final:
        learner.policies.load_state_dict(squad.best.actors)
    return LearnedReward(learner)
