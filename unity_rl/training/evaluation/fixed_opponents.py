"""Opponents that do not learn: random play, and the policies of one step of a run's history."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from unity_rl.evaluation.matches import Match
from unity_rl.evaluation.roster import Lineup
from unity_rl.evaluation.survey import at_random
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.onnx_export.policy import Policy
from unity_rl.runs.folder import RunFolder
from unity_rl.steps import Actions, Step
from unity_rl.training.trainer_group import TrainerGroup

# As multiples of a past opponent's step: it is first played when the run has come so far, and last.
FIRST_PLAYED, LAST_PLAYED = 2, 8


class RandomPlay:
    """A lineup that takes any allowed action."""

    def __init__(self, scene: TrackedEnv, seed: int) -> None:
        self._act = at_random(scene, seed)

    def is_scored(self, brain: str) -> bool:
        return False

    def act(self, step: Step) -> dict[str, Actions]:
        return dict(self._act(step))


@dataclass(frozen=True)
class Past:
    """The policies of an earlier step. They are held in memory, since the run's history may drop them."""

    step: int
    files: Mapping[str, Sequence[bytes]] = field(repr=False)  # by behaviour
    scores: Mapping[str, float]  # by behaviour: against each other, where the run evaluated them

    def lineup(self, group: TrainerGroup) -> Policy:
        return Policy(group.brains, group.load_models(self.files), [trainer.team for trainer in group.trainers])


def choose_past(folder: RunFolder, group: TrainerGroup, current: Past | None, resumed_with: int | None) -> Past | None:
    """Return the past opponent to play now. One stays for long, so that its scores make a curve.

    `resumed_with` is the step of the one that was being played before the run was resumed.
    """
    if current and group.steps <= LAST_PLAYED * current.step and current.files.keys() >= set(group.trained):
        return current
    old_enough = [
        snapshot
        for snapshot in folder.history()
        if 0 < FIRST_PLAYED * snapshot.step <= group.steps and snapshot.files.keys() >= set(group.trained)
    ]
    if not old_enough:
        return None

    def is_fresh(step: int) -> bool:
        return group.steps <= LAST_PLAYED * step

    chosen = max(
        old_enough,
        key=lambda kept: (is_fresh(kept.step), kept.step == resumed_with, bool(kept.evaluation), kept.step),
    )
    files = {behavior: [path.read_bytes() for path in paths] for behavior, paths in chosen.paths(folder.path).items()}
    return Past(chosen.step, files, chosen.evaluation)


class FixedMatch(Match):
    """One side against a fixed opponent, who plays all other brains. It counts its decisions, scored or not."""

    def __init__(self, policy: Policy, side: Collection[str], opponent: Lineup) -> None:
        super().__init__(policy, opponent, lambda brain: brain not in side)
        self.decisions = 0

    def act(self, step: Step) -> dict[str, Actions]:
        self.decisions += step.decision_count
        return super().act(step)
