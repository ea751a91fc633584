"""Finds the earlier policy that a behaviour starts from: in a run, in mlagents-learn's results, or in a file."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from unity_rl.config import brains as routing
from unity_rl.errors import BadInputError, suggest
from unity_rl.files import PathLike, user_path
from unity_rl.onnx_export.model import Model
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.migrations import Json
from unity_rl.runs.model_files import by_behavior
from unity_rl.runs.needs import FOR_LOADING
from unity_rl.runs.plan import Plan
from unity_rl.settings.config import Config
from unity_rl.spec import BrainSpec, behavior_of

LATEST_CHECKPOINT = "checkpoint.pt"


@dataclass(frozen=True)
class Origin:
    """Where one behaviour's earlier policy lies."""

    behavior: str  # its name there
    path: Path  # a run's folder, or the first of the files
    files: tuple[Path, ...] = ()  # a .pt checkpoint, or ONNX models: one, or one for each slot

    @cached_property
    def plan(self) -> Plan | None:
        plans = () if self.files else checkpoints.newest(RunFolder(self.path)).plans
        return next((plan for plan in plans if self.behavior in plan.team.role_of), None)

    @cached_property
    def models(self) -> list[Model]:
        return [Model(file, noiseless=True) for file in self.files if file.suffix.lower() != ".pt"]

    def fits(self, spec: BrainSpec) -> bool:
        if self.plan:
            team = self.plan.team
            return next(role for role in team.roles if role.name == team.role_of[self.behavior]).spec.fits(spec)
        return all(model.fits(spec) for model in self.models)

    def __str__(self) -> str:
        return str(self.path) if self.files else f"{self.behavior} of {self.path}"


def _of_checkpoint(file: Path) -> Origin:
    name = file.resolve().parent.name if file.name == LATEST_CHECKPOINT else re.sub(r"-\d+$", "", file.stem)
    return Origin(behavior_of(name), file, (file,))


def policies_in(place: PathLike) -> dict[str, Origin]:
    """Return the policies that a run, a folder or a file holds, by behaviour.

    Of mlagents-learn's results, the exported models come first, since they know their sensors.
    """
    path = user_path(place)
    torch_checkpoints: list[Path] = []
    models: list[Path] = []
    if path.suffix.lower() in (".pt", ".onnx", ".nn", ".sentis") and not path.is_dir():
        if not path.is_file():
            raise BadInputError(f"There is no file {path} to start from. Check the path.")
        if path.suffix.lower() in (".nn", ".sentis"):
            raise BadInputError(f"{path} is in a format of Unity's own. Start from the .onnx file of that policy.")
        if path.suffix.lower() == ".pt":
            torch_checkpoints = [path]
        else:
            models = [path]
    elif RunFolder(path).is_run:
        pass  # its policies are read from its own checkpoint, below
    elif (path / LATEST_CHECKPOINT).is_file():
        torch_checkpoints = [path / LATEST_CHECKPOINT]
    else:
        torch_checkpoints = sorted(path.glob(f"*/{LATEST_CHECKPOINT}"))
        models = sorted(path.glob("*.onnx"))
    found = {origin.behavior: origin for origin in map(_of_checkpoint, torch_checkpoints)}
    found |= {name: Origin(name, files[0], tuple(files)) for name, files in by_behavior(models).items()}
    if found:
        return found
    folder = RunFolder.find_policy(place)
    if folder.step is not None:
        return {name: Origin(name, files[0], tuple(files)) for name, files in folder.models().items()}
    folder.trust().require(FOR_LOADING)
    plans = checkpoints.newest(folder).plans
    return {name: Origin(name, folder.path) for plan in plans for name in plan.team.role_of}


class Origins:
    """Decides which earlier policy each of a scene's behaviours starts from."""

    def __init__(self, config: Config, brains: Mapping[str, BrainSpec]) -> None:
        self._config = config
        self._brains = brains
        self._places: dict[str, dict[str, Origin]] = {}
        self.guesses: dict[str, Json] = {}  # by behaviour: where its earlier policy's inputs were found to lie
        self.abandoned: set[str] = set()  # behaviours whose earlier policies were found to be of no use

    def of(self, spec: BrainSpec, place: str | None = None) -> Origin | None:
        """Return the policy that the brain starts from, or None if it is new.

        That is the one with its name; or else the only policy there, if that was named for it, was renamed, or fits.
        """
        config = self._config
        behavior = spec.behavior
        if behavior in self.abandoned:
            return None
        place = place or routing.source_run(config, behavior)
        if not place:
            return None
        if place not in self._places:
            self._places[place] = policies_in(place)
        found = self._places[place]
        sharing = [name for name in found if routing.policy_name(config, name) == routing.policy_name(config, behavior)]
        if behavior in found or sharing:
            return found.get(behavior) or found[sharing[0]]
        trained = {
            brain.behavior for brain in self._brains.values() if not routing.frozen_model(config, brain.behavior)
        }
        spare = sorted(found.keys() - trained)  # the policies that no behaviour here is named after
        only = next(iter(found.values())) if len(found) == 1 else None
        if len(spare) == len(trained - found.keys()) == 1 and (len(trained) == 1 or found[spare[0]].fits(spec)):
            return found[spare[0]]
        if place == routing.starting_run(config):
            return only if only and spare and only.fits(spec) else None
        if place in config.agent.values():
            return only if only and only.fits(spec) else None
        if not only:
            raise BadInputError(f"{place} has no policy '{behavior}' to start from. {suggest(behavior, found)}")
        return only

    def is_new(self, spec: BrainSpec) -> bool:
        """Return whether the brain was to start from somewhere that has no policy for it."""
        return (
            bool(routing.source_run(self._config, spec.behavior))
            and spec.behavior not in self.abandoned
            and not self.of(spec)
        )

    def require_some(self) -> None:
        """Refuse a place to start from that has a policy for none of the scene's behaviours."""
        specs = [spec for spec in self._brains.values() if not routing.frozen_model(self._config, spec.behavior)]
        origins = [self.of(spec) for spec in specs]  # all of them, since any may be refused
        if not any(origins) and self._places:
            place, found = next(iter(self._places.items()))
            behaviors = sorted({spec.behavior for spec in specs})
            raise BadInputError(
                f"{place} holds {', '.join(found)}, and the scene has {', '.join(behaviors)}"
                ". Say which starts from which, with --set brains.NAME.init_actors=FILE.onnx."
            )
