"""The policies in a ladder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from unity_rl.adapters.base import Env
from unity_rl.errors import BadInputError
from unity_rl.evaluation.sources import find_models, frozen_files, split_source
from unity_rl.experience.team import Team
from unity_rl.files import PathLike, user_path
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.onnx_export.weakening import weakened
from unity_rl.runs.folder import RunFolder, by_behavior
from unity_rl.spec import behavior_of


@dataclass(frozen=True, eq=False)
class Entrant:
    name: str
    files: Mapping[str, Sequence[bytes]]  # by behaviour
    teams: Sequence[Team] = ()
    weakness: float = 0.0

    @cached_property
    def _models(self) -> dict[str, list[Model]]:
        models = {name: [Model(data, self.name) for data in own] for name, own in self.files.items()}
        for model in (model for own in models.values() for model in own):
            model.meant_to_sample |= model.needs_box_ticked  # as Unity plays it with no box ticked
        return models

    def policy(self, env: Env) -> Policy:
        return Policy(env.brains, self._models, self.teams)

    def weakened(self, weakness: float) -> "Entrant":
        files = {name: [weakened(data, weakness) for data in own] for name, own in self.files.items()}
        name = "random play" if weakness == 1 else f"{self.name}, {weakness:.0%} random"
        return replace(self, name=name, files=files, weakness=weakness)


def _mlagents_checkpoints(path: Path) -> dict[int, dict[str, list[Path]]]:
    """By step, in its results or in one behaviour's folder of them. Other behaviours get their nearest."""
    places = sorted(path.glob("*/")) if (path / "run_logs").is_dir() else [path] * (path.parent / "run_logs").is_dir()
    found = {
        place.name: own
        for place in places
        if (own := {int(step): f for f in place.glob("*-*.onnx") if (step := f.stem.rpartition("-")[2]).isdecimal()})
    }
    return {
        step: {name: [own[min(own, key=lambda other: abs(other - step))]] for name, own in found.items()}
        for step in next(iter(found.values()), ())
    }


def candidates(source: PathLike, with_history: bool) -> dict[str, tuple[dict[str, list[Path]], RunFolder | None]]:
    """By name: the files of each policy that a source stands for, and their run."""
    if numbered := _mlagents_checkpoints(user_path(source)):
        return {f"{source}@{step}": (numbered[step], None) for step in sorted(numbered)[0 if with_history else -1 :]}
    folder, files = split_source(source)
    if not folder:
        return {str(source): (by_behavior(files), None)}
    frozen = frozen_files(folder)
    steps = sorted({own.step for own in folder.history()}) if with_history and folder.step is None else []
    earlier = {f"{source}@{step}": RunFolder(folder.path, step) for step in steps}
    return {name: (frozen | own.models(), folder) for name, own in (earlier | {str(source): folder}).items()}


def enter(found: Mapping[str, tuple[dict[str, list[Path]], RunFolder | None]], env: Env) -> list[Entrant]:
    """Files go to the behaviours that they are named after or fit. Equal policies enter once, under the last name."""
    entrants: dict[tuple[bytes, ...], Entrant] = {}
    for name, (paths, folder) in found.items():
        named = {behavior: [Model(path) for path in own] for behavior, own in paths.items()}
        models = {behavior_of(brain): find_models(named, env.brains, True, spec) for brain, spec in env.brains.items()}
        files = {behavior: [Path(model.name).read_bytes() for model in own] for behavior, own in models.items() if own}
        if not files:
            raise BadInputError(f"{name} has no model for {', '.join(env.brains)}. Name its scene with --env.")
        entrants[tuple(data for own in files.values() for data in own)] = Entrant(
            name, files, folder.teams() if folder else ()
        )
    return list(entrants.values())
