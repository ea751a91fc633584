"""A run's folder: who may write it, and what is where."""

import contextlib
import itertools
import json
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError, suggest
from unity_rl.experience.team import Team
from unity_rl.files import PathLike, remove, safe_name, unless_held, user_path, write_atomically
from unity_rl.settings.config import Config

log = logging.getLogger(__name__)
FORMAT = 2
MANIFEST, STATUS, LOCK = "run.json", "status.json", ".lock"


def model_paths(folder: Path, behavior: str, count: int) -> list[Path]:
    return [folder / f"{safe_name(behavior)}{f'-{slot}' * (count > 1)}.onnx" for slot in range(count)]


def write_models(folder: Path, models: Mapping[str, Sequence[bytes]], remedy: str | None = None) -> list[Path]:
    """Returns the files that are now up to date. With a `remedy`, one that is held open gets only a warning."""
    written = []
    for name, own in models.items():
        for path, data in zip(model_paths(folder, name, len(own)), own, strict=True):
            with unless_held(remedy) if remedy else contextlib.nullcontext():
                write_atomically(path, data)
                written.append(path)
    return written


def read_versioned(path: Path) -> dict[str, Any]:
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = int(content["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None
    if version > FORMAT:
        raise BadInputError(f"{path} has format {version}, and this unity-rl reads up to {FORMAT}. Upgrade unity-rl.")
    return content


def write_versioned(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}, indent=1).encode())


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs, self.final, self.checkpoints = path / "logs", path / "final", path / "checkpoints"
        self.metrics, self.plot, self.config_file = path / "metrics.csv", path / "rewards.png", path / "config.yaml"

    @property
    def is_run(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @classmethod
    def find(cls, name: PathLike, results_dir: PathLike = "results") -> "RunFolder":
        """A run by its path, or by its id under models/ or the other folder."""
        roots = dict.fromkeys([Path("models"), user_path(results_dir)])
        paths = [user_path(name), *(root / user_path(name) for root in roots)]
        for path in paths:
            if cls(path).is_run:
                return cls(path)
        for path in paths:
            _refuse_mlagents_results(path)
        runs = [str(manifest.parent) for root in roots for manifest in sorted(root.glob(f"*/{MANIFEST}"))]
        remedy = suggest(str(name), runs) if runs else "Give the path of a folder that `unity-rl train` wrote."
        raise BadInputError(f"{name} is not a run folder: it has no {MANIFEST}. {remedy}")

    def config(self) -> Config:
        return load_config(self.config_file)

    def teams(self) -> list[Team]:
        return [Team.from_dict(team) for team in read_versioned(self.path / MANIFEST)["teams"]]

    def models(self, final: bool = False) -> dict[str, list[Path]]:
        counts = read_versioned(self.path / MANIFEST)["models"]
        return {name: model_paths(self.final if final else self.path, name, count) for name, count in counts.items()}

    def status(self) -> dict[str, Any]:
        """The lessons, ratings and win rates at the latest checkpoint, in a run that has any."""
        return read_versioned(self.path / STATUS) if (self.path / STATUS).exists() else {}

    def write_status(self, status: Mapping[str, Any]) -> None:
        if any(status.values()) or (self.path / STATUS).exists():
            write_versioned(self.path / STATUS, status)

    def describe(self, config: Mapping[str, Any], teams: Sequence[Any], model_counts: Mapping[str, int]) -> None:
        write_atomically(self.config_file, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True).encode())
        write_versioned(self.path / MANIFEST, {"teams": teams, "models": model_counts})

    def start_afresh(self) -> None:
        """Remove what --force replaces, checkpoints first. The manifest marks the folder as a run throughout."""
        write_versioned(self.path / MANIFEST, {"teams": [], "models": {}})
        self.metrics.unlink(missing_ok=True)
        shutil.rmtree(self.checkpoints, ignore_errors=True)
        for entry in self.path.iterdir():
            if entry.name not in (LOCK, MANIFEST, self.logs.name):  # the new players already write to the logs
                try:
                    remove(entry)
                except PermissionError:
                    log.warning(f"{entry} is left from the earlier run: another program holds it open.")


def _refuse_mlagents_results(path: Path) -> None:
    if (path / "run_logs").is_dir():
        raise BadInputError(
            f"{path} was written by mlagents-learn, whose checkpoints cannot be read here, so it is left alone. Train "
            "under another --run-id. Its .onnx files play with --inference, `unity-rl eval` or brains.NAME.frozen."
        )


def _is_vacant(path: Path) -> bool:
    return not path.exists() or (
        path.is_dir() and all(entry.name in (LOCK, "logs", f".{MANIFEST}.partial") for entry in path.iterdir())
    )


def choose_path(config: Config, force: bool, resume: bool) -> Path:
    """Without an id: the scene's name for --force, its latest numbered run for --resume, and otherwise a new one."""
    results, run_id = user_path(config.run.results_dir), config.run.id
    if run_id is None:
        source = (
            config.env.path if "path" in config.env.model_fields_set else config.agent.get("demos") or config.env.path
        )
        scene = safe_name(user_path(source.rpartition(":")[2]).stem or "run")
        paths = (results / f"{scene}{f'-{number}' * (number > 1)}" for number in itertools.count(1))
        taken = list(itertools.takewhile(Path.exists, paths))
        if resume and taken:
            return taken[-1]
        return results / (scene if force or not taken else f"{scene}-{len(taken) + 1}")
    return path_of_id(run_id, results)


def path_of_id(run_id: str, results: Path) -> Path:
    if safe_name(run_id) != run_id:
        raise BadInputError(f"The run id '{run_id}' is not a plain folder name. Choose the place with --results-dir.")
    return results / run_id


@contextlib.contextmanager
def claim(config: Config, force: bool, resume: bool) -> Iterator[RunFolder]:
    """The run's folder, locked. It is removed again if it was new and the run never started."""
    if force and resume:
        raise BadInputError("--resume goes on with a run and --force replaces it. Give one of them.")
    folder = RunFolder(choose_path(config, force, resume))
    if resume and not folder.path.exists():
        runs = [manifest.parent.name for manifest in sorted(folder.path.parent.glob(f"*/{MANIFEST}"))]
        raise BadInputError(f"There is no run {folder.path} to resume. {suggest(folder.path.name, runs)}")
    if not _is_vacant(folder.path):
        if not folder.is_run:
            _refuse_mlagents_results(folder.path)
            raise BadInputError(f"{folder.path} exists and is not a run, so it is left alone. Choose another --run-id.")
        if not (force or resume):
            raise BadInputError(
                f"The run {folder.path} exists. Go on with --resume, replace it with --force, or give another --run-id."
            )
    is_new = not folder.path.exists()
    lock = locked(folder.path)
    try:
        with lock:
            yield folder
    finally:
        if is_new and _is_vacant(folder.path):
            shutil.rmtree(folder.path, ignore_errors=True)


def locked(path: Path) -> contextlib.AbstractContextManager[object]:
    """Makes the folder of a run or a sweep, and locks it at once. Leaving the context unlocks it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        return FileLock(path / LOCK, timeout=0).acquire()
    except Timeout:
        raise BadInputError(f"Another process is writing {path}. Stop it, or choose another --run-id.") from None
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}. Choose another --results-dir.") from None
