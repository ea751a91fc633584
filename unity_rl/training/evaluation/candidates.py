"""The policies that a run might hand over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor

from unity_rl.onnx_export.model import Model
from unity_rl.runs.migrations import Json
from unity_rl.training.team_trainer import TeamTrainer
from unity_rl.training.trainer_group import TrainerGroup


@dataclass(eq=False)
class Candidate:
    """The policies of all trained behaviours at one step. They are scored together, and kept or replaced together."""

    step: int
    actors: Mapping[TeamTrainer, Mapping[str, Tensor]]
    files: Mapping[str, Sequence[bytes]]  # by behaviour
    models: Mapping[str, Sequence[Model]]  # those files, and the frozen brains' models
    figures: Mapping[str, float] = field(default_factory=dict)  # from held-out demonstrations
    against: Json = field(default_factory=dict)  # under self-play: shares of the matches, by behaviour and opponent

    @property
    def samples(self) -> bool:
        """Whether any of its models sample their actions."""
        return any(map(self.samples_for, self.actors))

    def samples_for(self, trainer: TeamTrainer) -> bool:
        return any(self.models[behavior][0].meant_to_sample for behavior in trainer.team.role_of)

    def in_other_form(self, group: TrainerGroup) -> Self:
        """Return the same weights as models that sample their choices if these do not, and the other way round."""
        files: dict[str, list[bytes]] = {}
        for trainer, actors in self.actors.items():
            files |= trainer.export_weights(actors, 3, trainer.can_sample_choices and not self.samples)
        return replace(self, files=files, models=group.load_models(files))

    @classmethod
    def latest(cls, group: TrainerGroup, figures: Mapping[str, float]) -> Self:
        """Export the policies as they are now."""
        actors = {trainer: trainer.latest_actors() for trainer in group.trainers}
        files = group.export()
        return cls(group.steps, actors, files, group.load_models(files), figures)

    @classmethod
    def kept(cls, group: TrainerGroup, against: Json) -> Self:
        """Return the policies that the trainers keep as their best. One that keeps none gives its latest."""
        bests = [trainer.best for trainer in group.trainers if trainer.best]
        actors = {
            trainer: trainer.best.actors if trainer.best else trainer.latest_actors() for trainer in group.trainers
        }
        files = group.export(best=True)
        return cls(max(best.step for best in bests), actors, files, group.load_models(files), bests[0].figures, against)
