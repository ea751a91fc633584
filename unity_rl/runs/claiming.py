"""Chooses the folder that a run will write, refuses one that it must leave alone, and locks it."""

import contextlib
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from unity_rl.errors import BadInputError, suggest
from unity_rl.files import file_key, safe_name, user_path
from unity_rl.reporting.metrics import MEASURES
from unity_rl.runs.folder import MANIFEST, RunFolder, refuse_mlagents_results
from unity_rl.settings.config import Config

LOCK = ".lock"


def _is_vacant(path: Path) -> bool:
    return not path.exists() or (
        path.is_dir() and all(entry.name in (LOCK, "logs", f".{MANIFEST}.partial") for entry in path.iterdir())
    )


def choose_path(config: Config, force: bool, resume: bool) -> Path:
    """Choose the run's folder. Without an id, that is a new one, or the scene's latest run for --resume.

    For --force it has the scene's plain name, unless the scene has several runs.
    """
    results = user_path(config.run.results_dir)
    if config.run.id is not None:
        return path_of_id(config.run.id, results)
    source = config.env.path
    if "path" not in config.env.model_fields_set:
        source = config.agent.get("demos") or source
    scene = safe_name(user_path(source.rpartition(":")[2]).stem or "run")
    taken = []
    free = results / scene
    while free.exists():
        taken.append(free)
        free = results / f"{scene}-{len(taken) + 1}"
    if force and taken:
        _refuse_to_choose_among_runs(results, scene)
    if resume and taken:
        return taken[-1]
    return results / scene if force else free


def _refuse_to_choose_among_runs(results: Path, scene: str) -> None:
    numbered = [
        path.name
        for path in sorted(results.iterdir(), key=lambda path: (len(path.name), path.name))
        if re.fullmatch(rf"{re.escape(file_key(scene))}-\d+", file_key(path.name)) and RunFolder(path).is_run
    ]
    if numbered:
        raise BadInputError(
            f"{results} has several runs of this scene: {', '.join([scene, *numbered])}. Say which one --force should "
            "replace with --run-id, or leave --force out to start a new run."
        )


def _refuse_linked_files(folder: RunFolder) -> None:
    """Refuse a link in place of a file that training writes into, since it could lead to any file of the user's."""
    for path in (folder.metrics, folder.path / MEASURES, *folder.logs.glob("*")):
        if path.is_symlink() and not path.is_dir():
            raise BadInputError(
                f"{path} is a link, so training would write into another file. Replace it with a copy, or remove it."
            )


def path_of_id(run_id: str, results: Path) -> Path:
    if safe_name(run_id) != run_id:
        raise BadInputError(f"The run id '{run_id}' is not a plain folder name. Choose the place with --results-dir.")
    return results / run_id


@contextlib.contextmanager
def claim(config: Config, force: bool, resume: bool) -> Iterator[RunFolder]:
    """Yield the run's folder, locked. It is removed again if it was new and the run never started."""
    if force and resume:
        raise BadInputError("--resume goes on with a run and --force replaces it. Give one of them.")
    folder = RunFolder(choose_path(config, force, resume))
    if resume and not folder.path.exists():
        runs = [manifest.parent.name for manifest in sorted(folder.path.parent.glob(f"*/{MANIFEST}"))]
        raise BadInputError(f"There is no run {folder.path} to resume. {suggest(folder.path.name, runs)}")
    if not _is_vacant(folder.path):
        if not folder.is_run:
            refuse_mlagents_results(folder.path)
            raise BadInputError(f"{folder.path} exists and is not a run, so it is left alone. Choose another --run-id.")
        if not (force or resume):
            raise BadInputError(
                f"The run {folder.path} exists. Go on with --resume, replace it with --force, or give another --run-id."
            )
    _refuse_linked_files(folder)
    is_new = not folder.path.exists()
    lock = locked(folder.path)
    try:
        with lock:
            yield folder
    finally:
        if is_new and _is_vacant(folder.path):
            shutil.rmtree(folder.path, ignore_errors=True)


def locked(path: Path) -> contextlib.AbstractContextManager[object]:
    """Make the folder of a run or a sweep, and lock it at once. Leaving the context unlocks it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        return FileLock(path / LOCK, timeout=0).acquire()
    except Timeout:
        raise BadInputError(f"Another process is writing {path}. Stop it, or choose another --run-id.") from None
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}. Choose another --results-dir.") from None
