"""The policies in a ladder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

from unity_rl.adapters.base import Env
from unity_rl.errors import BadInputError
from unity_rl.evaluation.sources import find_models, frozen_files, split_source
from unity_rl.experience.team import Team
from unity_rl.files import PathLike, user_path
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.onnx_export.weakening import at_random
from unity_rl.ranking.handicaps import Handicap
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.model_files import by_behavior
from unity_rl.spec import behavior_of


@dataclass(frozen=True, eq=False)
class Entrant:
    """One policy in a ladder, held as the bytes of its ONNX files."""

    name: str
    files: Mapping[str, Sequence[bytes]]  # by behaviour
    teams: Sequence[Team] = ()
    is_random: bool = False

    @cached_property
    def _models(self) -> dict[str, list[Model]]:
        models = {}
        for behavior, files in self.files.items():
            models[behavior] = [Model(data, self.name) for data in files]
            for model in models[behavior]:
                model.meant_to_sample |= model.needs_box_ticked  # as Unity plays it with no box ticked
        return models

    def policy(self, env: Env) -> Policy:
        return Policy(env.brains, self._models, self.teams)

    def handicapped(self, handicap: Handicap, amount: float) -> "Entrant":
        """Return a copy that has that much of the handicap."""
        files = self._changed_files(lambda data: handicap.apply(data, amount))
        return replace(self, name=f"{self.name}, {handicap.describe(amount)}", files=files)

    def at_random(self) -> "Entrant":
        """Return a policy for the same behaviours that acts uniformly at random."""
        return replace(self, name="random play", files=self._changed_files(at_random), is_random=True)

    def _changed_files(self, change: Callable[[bytes], bytes]) -> dict[str, list[bytes]]:
        return {behavior: list(map(change, files)) for behavior, files in self.files.items()}


def _models_by_step(folder: Path) -> dict[int, Path]:
    """Find the files that mlagents-learn names BEHAVIOR-STEP.onnx."""
    models = {}
    for file in folder.glob("*-*.onnx"):
        step = file.stem.rpartition("-")[2]
        if step.isdecimal():
            models[int(step)] = file
    return models


def _mlagents_checkpoints(path: Path) -> dict[int, dict[str, list[Path]]]:
    """Find the checkpoints in mlagents-learn's results, or in one behaviour's folder of them, by step.

    The steps are the first behaviour's. Other behaviours get their nearest checkpoint.
    """
    if (path / "run_logs").is_dir():
        folders = sorted(path.glob("*/"))
    elif (path.parent / "run_logs").is_dir():
        folders = [path]
    else:
        return {}
    behaviors = {}
    for folder in folders:
        if models := _models_by_step(folder):
            behaviors[folder.name] = models
    first_behavior = next(iter(behaviors.values()), {})
    return {
        step: {behavior: [_nearest_model(models, step)] for behavior, models in behaviors.items()}
        for step in first_behavior
    }


def _nearest_model(models: Mapping[int, Path], wanted_step: int) -> Path:
    return models[min(models, key=lambda step: abs(step - wanted_step))]


def candidates(source: PathLike, with_history: bool) -> dict[str, tuple[dict[str, list[Path]], RunFolder | None]]:
    """Find the policies that a source stands for. Return each one's files and its run, by its name."""
    if checkpoints := _mlagents_checkpoints(user_path(source)):
        steps = sorted(checkpoints) if with_history else [max(checkpoints)]
        return {f"{source}@{step}": (checkpoints[step], None) for step in steps}
    folder, files = split_source(source)
    if not folder:
        return {str(source): (by_behavior(files), None)}
    frozen = frozen_files(folder)
    versions = {}
    if with_history and folder.step is None:
        for step in sorted({kept.step for kept in folder.history()}):
            versions[f"{source}@{step}"] = RunFolder(folder.path, step)
    versions[str(source)] = folder
    return {name: (frozen | version.models(), folder) for name, version in versions.items()}


def enter(found: Mapping[str, tuple[dict[str, list[Path]], RunFolder | None]], env: Env) -> list[Entrant]:
    """Turn what `candidates` found into entrants for this scene.

    Files go to the behaviours that they are named after or fit. Equal policies enter once, under the last name.
    """
    entrants: dict[tuple[bytes, ...], Entrant] = {}
    for name, (paths, folder) in found.items():
        named = {behavior: list(map(Model, model_paths)) for behavior, model_paths in paths.items()}
        models = {behavior_of(brain): find_models(named, env.brains, True, spec) for brain, spec in env.brains.items()}
        files = {}
        for behavior, fitting in models.items():
            if fitting:
                files[behavior] = [Path(model.name).read_bytes() for model in fitting]
        if not files:
            raise BadInputError(f"{name} has no model for {', '.join(env.brains)}. Name its scene with --env.")
        contents = tuple(chain.from_iterable(files.values()))
        entrants[contents] = Entrant(name, files, folder.teams() if folder else ())
    return list(entrants.values())
