"""The reward that an inverse-q run learnt, as a function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from unity_rl.algorithms.inverse_q.algorithm import InverseQ
from unity_rl.errors import BadInputError
from unity_rl.files import PathLike
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.needs import FOR_LOADING
from unity_rl.spec import Array
from unity_rl.steps import Records, policy_inputs
from unity_rl.training.saving import load_trainers


class LearnedReward:
    """Call it with one array for each sensor, and optionally the discrete actions (agents, branches)."""

    def __init__(self, algorithm: InverseQ) -> None:
        self._algorithm, self.spec = algorithm, algorithm.team.roles[0].spec

    def _inputs(self, observations: Sequence[Any]) -> dict[str, Array]:
        try:
            return policy_inputs(self.spec, Records.of(self.spec, range(len(observations[0])), observations))
        except (ValueError, TypeError, IndexError):
            raise BadInputError(f"Give a list with one (agents, ...) array for each sensor of: {self.spec}.") from None

    def __call__(self, observations: Sequence[Any], actions: Any = None) -> Array:
        """Return each choice's reward, branches end to end; or, given actions, their reward summed over branches."""
        rewards = self._algorithm.predict(self._inputs(observations)).reward
        if actions is not None:
            chosen = torch.as_tensor(np.array(actions), dtype=torch.int64).reshape(len(rewards), -1)
            rewards = (rewards * self._algorithm.head.one_hot(chosen)).sum(1)
        return rewards.numpy()

    def cloning(self, observations: Sequence[Any]) -> Array:
        """Return the plain cloning baseline's probability for each choice."""
        return self._algorithm.predict(self._inputs(observations)).cloning.exp().numpy()


def load_reward(run: PathLike, *, final: bool = False) -> LearnedReward:
    """Return the reward that an inverse-q run learnt."""
    folder = RunFolder.find(run)
    folder.trust().require(FOR_LOADING)
    trainer = load_trainers(checkpoints.newest(folder))[0]
    algorithm = trainer.algorithm
    if not isinstance(algorithm, InverseQ):
        raise BadInputError(f"{run} has no learned reward: only a run of inverse-q does.")
    if trainer.best and not final:
        algorithm.policies.load_state_dict(trainer.best.actors)
    return LearnedReward(algorithm)
