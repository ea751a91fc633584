"""What the algorithms that learn from recordings share."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TypeVar

from torch import Tensor

from unity_rl.algorithms.base import Algorithm
from unity_rl.algorithms.exploration import DecisionRequest
from unity_rl.algorithms.objective import Metrics
from unity_rl.errors import BadInputError
from unity_rl.settings.agent import (
    OfflineSettings,
)
from unity_rl.spec import Array
from unity_rl.steps import Actions

OfflineSettingsT = TypeVar("OfflineSettingsT", bound=OfflineSettings)


class OfflineAlgorithm(Algorithm[OfflineSettingsT]):
    """Learns from recordings, which fill its storage from the start. Each round is one update."""

    held_out_loss: str  # the one of `judge`'s figures that picks the best model, by being lowest

    @abstractmethod
    def judge(self, inputs: Mapping[str, Array], recorded: Actions) -> dict[str, Tensor]:
        """Return figures of how the policy's actions compare with these recorded ones, for each decision."""

    def explore(self, role: int, request: DecisionRequest) -> Actions:
        raise BadInputError("This algorithm learns from demonstrations and not by playing. Use train() with `demos`.")

    def learn(self) -> list[Metrics]:
        if not self.experience.buffer.transitions:
            raise BadInputError("This algorithm has no demonstrations to learn from. Use train() with `demos`.")
        self.set_schedules()
        return [self.learner.update(self.experience.sample(self.settings.batch_size, n_step=1))]
