"""Checkpoints: safetensors and JSON, checksummed, and put in place by one rename. docs/runs.md has the format."""

import contextlib
import json
import logging
import shutil
import uuid
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from unity_rl.errors import BadInputError
from unity_rl.experience.buffer import TrajectoryBuffer
from unity_rl.files import move, sync_folder, write_atomically
from unity_rl.runs import migrations
from unity_rl.runs.folder import RunFolder, read_versioned, write_versioned
from unity_rl.runs.migrations import Json
from unity_rl.runs.plan import Plan
from unity_rl.spec import Array

log = logging.getLogger(__name__)
STATE, REPLAY, OPPONENTS = "state.json", "replay", "opponents"
SEGMENT_BYTES = 32 * 2**20  # replay is written in pieces of this size, so that saving needs little memory


class TrainerState(NamedTuple):
    description: Json
    arrays: Mapping[str, Array]
    buffer: TrajectoryBuffer


def _write_arrays(path: Path, arrays: Mapping[str, Array]) -> int:
    data = safetensors.numpy.save({name: np.array(array, order="C") for name, array in arrays.items()})
    write_atomically(path, data)
    return zlib.crc32(data)


def _read_arrays(path: Path, checksum: int) -> dict[str, Array]:
    return safetensors.numpy.load(_read_checked(path, checksum))


def _read_checked(path: Path, checksum: int) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInputError(f"{path} cannot be read ({error.strerror}).") from None
    if zlib.crc32(data) != checksum:
        raise BadInputError(f"{path} is damaged.")
    return data


def _checksum(state: Mapping[str, Any]) -> int:
    content = {key: value for key, value in state.items() if key not in ("format", "checksum")}
    return zlib.crc32(json.dumps(content).encode())


class Checkpoint:
    """One checkpoint whose files are whole."""

    def __init__(self, path: Path) -> None:
        self.path, state = path, read_versioned(path / STATE)
        if state.get("checksum") != _checksum(state):
            raise BadInputError(f"{path / STATE} is damaged.")
        self.state = migrations.checkpoint_state(state)
        stored = [_read_arrays(path / own["file"], own["checksum"]) for own in self.state["trainers"]]
        self.arrays = [migrations.checkpoint_arrays(self.state, index, own) for index, own in enumerate(stored)]
        self.plans = [Plan.from_dict(own) for own in self.state["trainers"]]

    def restore_replay(self, index: int, buffer: TrajectoryBuffer) -> None:
        own = self.state["trainers"][index]
        buffer.written[:], buffer.consumed = own["written"], own["consumed"]
        for segment in own["segments"]:
            try:
                buffer.restore(_read_arrays(self.path.parent / REPLAY / segment["file"], segment["checksum"]))
            except BadInputError as error:
                log.warning(f"{error} Resuming without that part of replay.")
        buffer.relink()

    def opponent(self, name: str) -> bytes | None:
        """A model of the self-play pool."""
        try:
            return _read_checked(self.path.parent / OPPONENTS / name, self.state[OPPONENTS][name])
        except BadInputError as error:
            log.warning(f"{error} Resuming without that opponent.")
            return None


def numbered(folder: RunFolder) -> list[Path]:
    """Newest first."""
    return sorted((path for path in folder.checkpoints.glob("*") if path.name.isdecimal()), reverse=True)


def newest(folder: RunFolder) -> Checkpoint:
    folder.models()  # a run of a later format is refused as such, not taken for a damaged one
    paths = numbered(folder)
    for path in paths:
        try:
            return Checkpoint(path)
        except BadInputError as error:
            log.warning(f"{error}{' Falling back to the checkpoint before.' * (path != paths[-1])}")
    raise BadInputError(f"{folder.path} has no whole checkpoint. Restore one from a copy, or train again with --force.")


class Saver:
    """Keeps the latest two checkpoints. They share replay's segments and the opponents, each written once."""

    def __init__(self, folder: RunFolder, resumed: Checkpoint | None) -> None:
        self._folder = folder
        self._previous: tuple[Path, Json] | None = (resumed.path, resumed.state) if resumed else None

    def save(
        self, trainers: Sequence[TrainerState], progress: Mapping[str, Any], opponents: Mapping[str, bytes]
    ) -> None:
        root, earlier = self._folder.checkpoints, numbered(self._folder)
        path = root / f"{int(earlier[0].name) + 1 if earlier else 1:08d}"
        partial = root / f".partial-{uuid.uuid4().hex[:8]}"  # an earlier one may be held open
        kept = [self._previous] if self._previous else []
        try:
            described = [self._save_trainer(partial, index, trainer) for index, trainer in enumerate(trainers)]
            pool = self._save_opponents(opponents)
            state = json.loads(json.dumps({**progress, "trainers": described, OPPONENTS: pool}))
            write_versioned(partial / STATE, state | {"checksum": _checksum(state)})
            sync_folder(root / REPLAY)
            sync_folder(partial)
            move(partial, path)
            sync_folder(root)
            self._previous = path, state
            kept.append(self._previous)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        self._remove_all_but(kept, earlier)

    def _remove_all_but(self, kept: Sequence[tuple[Path, Json]], checkpoints: Sequence[Path]) -> None:
        for path in {*checkpoints, *self._folder.checkpoints.glob(".partial*")} - {path for path, _ in kept}:
            shutil.rmtree(path, ignore_errors=True)
        states = [state for _, state in kept]
        needed = {segment["file"] for state in states for own in state["trainers"] for segment in own["segments"]}
        needed |= {name for state in states for name in state.get(OPPONENTS, {})}
        for file in [file for part in (REPLAY, OPPONENTS) for file in (self._folder.checkpoints / part).glob("*")]:
            if file.name not in needed:
                with contextlib.suppress(PermissionError):  # held open by another program, so left for the next save
                    file.unlink()

    def _save_opponents(self, models: Mapping[str, bytes]) -> dict[str, int]:
        """A model's name holds its checksum, so one that the previous checkpoint has is there already."""
        folder, there = (
            self._folder.checkpoints / OPPONENTS,
            self._previous[1].get(OPPONENTS, {}) if self._previous else {},
        )
        for name in models.keys() - there.keys():
            write_atomically(folder / name, models[name])
        sync_folder(folder)
        return {name: zlib.crc32(data) for name, data in models.items()}

    def _save_trainer(self, into: Path, index: int, trainer: TrainerState) -> Json:
        buffer, file = trainer.buffer, f"trainer-{index}.safetensors"
        layout = [buffer.buffer_size, len(buffer.written), buffer.row_bytes]
        before = self._previous[1]["trainers"][index : index + 1] if self._previous else []
        before = [own for own in before if own.get("layout", layout) == layout]  # resizing renumbers the rows
        return trainer.description | {
            "file": file,
            "checksum": _write_arrays(into / file, trainer.arrays),
            "layout": layout,
            "written": buffer.written.tolist(),
            "consumed": buffer.consumed,
            "segments": self._save_replay(buffer, before[0] if before else {"segments": [], "written": 0}),
        }

    def _save_replay(self, buffer: TrajectoryBuffer, before: Json) -> list[Json]:
        segments = [segment for segment in before["segments"] if buffer.holds_any(np.array(segment["newest"]))]
        serials = buffer.serials_since(np.array(before["written"]))
        rows = max(SEGMENT_BYTES // buffer.row_bytes, 1)
        for some in (serials[start : start + rows] for start in range(0, len(serials), rows)):
            file = f"{uuid.uuid4().hex}.safetensors"
            checksum = _write_arrays(self._folder.checkpoints / REPLAY / file, buffer.extract(some))
            segments.append({"file": file, "checksum": checksum, "newest": buffer.newest_of(some).tolist()})
        return segments
