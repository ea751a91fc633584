"""Checkpoints: safetensors and JSON, checksummed, and put in place by one rename. docs/runs.md has the format."""

import contextlib
import dataclasses
import json
import logging
import math
import shutil
import uuid
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from unity_rl.agents.learner import Context
from unity_rl.config.algorithms import ALGORITHMS, AgentSettings
from unity_rl.errors import BadInputError
from unity_rl.experience.streams import Streams
from unity_rl.experience.team import Team
from unity_rl.files import move, sync_folder, write_atomically
from unity_rl.spec import Array, Records
from unity_rl.training.evaluation import Score
from unity_rl.training.folder import RunFolder, read_versioned, write_versioned
from unity_rl.training.planning import Plan
from unity_rl.training.squad import Best, Squad

log = logging.getLogger(__name__)
STATE, REPLAY, OPPONENTS = "state.json", "replay", "opponents"
SEGMENT_BYTES = 32 * 2**20  # replay is written in pieces of this size, so that saving needs little memory
Json = dict[str, Any]


def _write_arrays(path: Path, arrays: Mapping[str, Array | Tensor]) -> int:
    plain = {name: np.array(a.cpu().numpy() if isinstance(a, Tensor) else a, order="C") for name, a in arrays.items()}
    data = safetensors.numpy.save(plain)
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


def _tensors(arrays: Mapping[str, Array], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): torch.tensor(a) for name, a in arrays.items() if name.startswith(prefix)}


def _checksum(state: Mapping[str, Any]) -> int:
    content = {key: value for key, value in state.items() if key not in ("format", "checksum")}
    return zlib.crc32(json.dumps(content).encode())


class Checkpoint:
    """One checkpoint whose files are whole."""

    def __init__(self, path: Path) -> None:
        self.path, self.state = path, read_versioned(path / STATE)
        if self.state.get("checksum") != _checksum(self.state):
            raise BadInputError(f"{path / STATE} is damaged.")
        self._arrays = [
            _read_arrays(path / f"squad-{index}.safetensors", own["checksum"])
            for index, own in enumerate(self.state["squads"])
        ]
        self.plans = [
            Plan(
                Team.from_dict(own["team"]),
                own["algo"],
                "as saved",
                ALGORITHMS[own["algo"]](**own["settings"]),
                own["lanes"],
                tuple(own.get("automatic", ())),
            )
            for own in self.state["squads"]
        ]

    def for_playing(self) -> list[Squad]:
        """The squads without their replay."""
        return [self._squad(i, plan.settings, Context(1, plan.lanes, math.inf)) for i, plan in enumerate(self.plans)]

    def for_training(self, index: int, settings: AgentSettings, context: Context) -> Squad:
        squad, own = self._squad(index, settings, context), self.state["squads"][index]
        streams = squad.learner.streams
        streams.written[:], streams.consumed = own["written"], own["consumed"]
        for segment in own["segments"]:
            try:
                streams.restore(_read_arrays(self.path.parent / REPLAY / segment["file"], segment["checksum"]))
            except BadInputError as error:
                log.warning(f"{error} Resuming without that part of replay.")
        streams.relink()
        return squad

    def opponent(self, name: str) -> bytes | None:
        """A model of the self-play pool."""
        try:
            return _read_checked(self.path.parent / OPPONENTS / name, self.state[OPPONENTS][name])
        except BadInputError as error:
            log.warning(f"{error} Resuming without that opponent.")
            return None

    def restore_random_state(self) -> None:
        torch.set_rng_state(torch.frombuffer(bytearray.fromhex(self.state["torch_rng"]), dtype=torch.uint8))

    def _squad(self, index: int, settings: AgentSettings, context: Context) -> Squad:
        own, arrays = self.state["squads"][index], self._arrays[index]
        plan = self.plans[index]
        automatic = tuple(key for key in plan.automatic if getattr(settings, key) == getattr(plan.settings, key))
        squad = Squad(dataclasses.replace(plan, settings=settings, automatic=automatic), context)
        squad.learner.load_state_dict(_tensors(arrays, "learner."))
        squad.learner.load_counters(own["counters"])
        if best := own["best"]:
            scores = {brain: Score(**score) for brain, score in best["brains"].items()}
            squad.best = Best(best["score"], scores, _tensors(arrays, "best."), best["figures"])
        for position, role in enumerate(squad.team.roles):
            observations = [arrays[f"seen.{position}.obs_{i}"].copy() for i in range(len(role.spec.sensors))]
            allowed = arrays[f"seen.{position}.allowed"]
            squad.seen[role.name] = Records.of(role.spec, range(len(allowed)), observations, allowed=allowed)
        return squad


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
        self, squads: Sequence[Squad], progress: Mapping[str, Any], opponents: Mapping[str, bytes] | None = None
    ) -> None:
        root, earlier = self._folder.checkpoints, numbered(self._folder)
        path = root / f"{int(earlier[0].name) + 1 if earlier else 1:08d}"
        partial = root / f".partial-{uuid.uuid4().hex[:8]}"  # an earlier one may be held open
        kept = [self._previous] if self._previous else []
        try:
            described = [self._save_squad(partial, index, squad) for index, squad in enumerate(squads)]
            rng = torch.get_rng_state().numpy().tobytes().hex()
            pool = self._save_opponents(opponents or {})
            state = json.loads(json.dumps({**progress, "squads": described, "torch_rng": rng, OPPONENTS: pool}))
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
        needed = {segment["file"] for state in states for own in state["squads"] for segment in own["segments"]}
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

    def _save_squad(self, into: Path, index: int, squad: Squad) -> Json:
        squad.require_finite()
        learner, best = squad.learner, squad.best
        arrays: dict[str, Array | Tensor] = {f"learner.{name}": tensor for name, tensor in learner.state_dict().items()}
        arrays |= {f"best.{name}": tensor for name, tensor in (best.actors if best else {}).items()}
        for position, role in enumerate(squad.team.roles):
            arrays[f"seen.{position}.allowed"] = squad.seen[role.name].allowed
            arrays |= {f"seen.{position}.obs_{i}": seen for i, seen in enumerate(squad.seen[role.name].observations)}
        layout = [learner.streams.buffer_size, len(learner.streams.written)]
        before = self._previous[1]["squads"][index : index + 1] if self._previous else []
        before = [own for own in before if own.get("layout", layout) == layout]  # resizing renumbers the rows
        return {
            "team": dataclasses.asdict(squad.team),
            "algo": squad.plan.algo,
            "settings": learner.settings.model_dump(mode="json"),
            "lanes": squad.plan.lanes,
            "automatic": squad.plan.automatic,
            "layout": layout,
            "counters": learner.counters(),
            "best": best
            and {
                "score": best.score,
                "brains": {brain: dataclasses.asdict(score) for brain, score in best.brains.items()},
                "figures": best.figures,
            },
            "checksum": _write_arrays(into / f"squad-{index}.safetensors", arrays),
            "written": learner.streams.written.tolist(),
            "consumed": learner.streams.consumed,
            "segments": self._save_replay(learner.streams, before[0] if before else {"segments": [], "written": 0}),
        }

    def _save_replay(self, streams: Streams, before: Json) -> list[Json]:
        segments = [segment for segment in before["segments"] if streams.holds_any(np.array(segment["newest"]))]
        serials = streams.serials_since(np.array(before["written"]))
        rows = max(SEGMENT_BYTES // streams.row_bytes, 1)
        for some in (serials[start : start + rows] for start in range(0, len(serials), rows)):
            file = f"{uuid.uuid4().hex}.safetensors"
            checksum = _write_arrays(self._folder.checkpoints / REPLAY / file, streams.extract(some))
            segments.append({"file": file, "checksum": checksum, "newest": streams.newest_of(some).tolist()})
        return segments
