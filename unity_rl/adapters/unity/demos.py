"""Reads and writes Unity's .demo files: length-prefixed protobuf messages, with each action stored one record late."""

import dataclasses
import logging
import math
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto
from mlagents_envs.communicator_objects.unity_rl_output_pb2 import UnityRLOutputProto

from unity_rl.adapters.guard import find_bad_numbers
from unity_rl.adapters.unity import modern
from unity_rl.adapters.unity.observations import CHANNELS_LAST, order_dependent
from unity_rl.adapters.unity.records import decode_records, varint
from unity_rl.adapters.unity.reports import report_position
from unity_rl.errors import BadInputError, PlayerError
from unity_rl.files import PathLike, user_path, write_atomically
from unity_rl.scenes.player import modern_wire
from unity_rl.scenes.player.options import PlayerOptions
from unity_rl.settings.config import EnvSettings
from unity_rl.spec import Array, BrainSpec, Runtime
from unity_rl.steps import Actions, Records

log = logging.getLogger(__name__)
MAX_FILE_BYTES = 2**30
HEADER_BYTES = 33


@dataclasses.dataclass(frozen=True, slots=True)
class DemoEpisode:
    """One agent's records. Action t answers record t, so there is one action fewer than there are records."""

    file: "DemoFile"
    start: int  # the index of its first record in the file
    length: int  # in actions
    finished: bool  # whether its last record ends the episode

    def __len__(self) -> int:
        return self.length

    @property
    def actions(self) -> Actions:
        return self.file.actions(self.start, self.start + self.length)

    def records(self, start: int = 0, stop: int | None = None) -> Records:
        """Decode these records of the episode. That is done on demand, as images are far larger decoded than stored."""
        count = len(self) + 1
        stop = count if stop is None else min(stop, count)
        return self.file.decode(self.start + start, self.start + stop)

    @property
    def total(self) -> float:
        """The episode's return."""
        return float(self.file.rewards[self.start + 1 : self.start + len(self) + 1].sum())

    def cut(self, at: int) -> tuple["DemoEpisode", "DemoEpisode"]:
        """Split the episode before that action. The two parts share the record there."""
        before = DemoEpisode(self.file, self.start, at, finished=False)
        after = DemoEpisode(self.file, self.start + at, self.length - at, self.finished)
        return before, after


class DemoFile:
    """One .demo file.

    It keeps the file's bytes and where each record begins, since parsed records take twenty times as much.
    """

    def __init__(self, path: Path, settings: EnvSettings) -> None:
        self.path = path
        self._settings = settings
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise BadInputError(f"{path} is over {MAX_FILE_BYTES >> 30} GiB. Record several shorter files.")
            self._data = data = path.read_bytes()
        except OSError as error:
            raise BadInputError(f"Cannot read the demonstration {path}: {error.strerror}. Check the path.") from None
        self.metadata, end = self._message(DemonstrationMetaProto, data, 0, "its header")
        if end > HEADER_BYTES or self.metadata.api_version not in (0, 1):
            raise self._broken("its header at byte 0", "is not one that Unity writes")
        behavior, end = self._message(BrainParametersProto, data, HEADER_BYTES, "its behaviour")
        self._offsets = array("I")
        self._done = array("b")
        rewards = array("d")
        for offset, pair in self._read_pairs(data, end):
            self._offsets.append(offset)
            rewards.append(pair.agent_info.reward + pair.agent_info.group_reward)
            self._done.append(pair.agent_info.done)
        self.rewards = np.frombuffer(rewards)
        try:
            spec = modern.describe_brain(behavior, self._pair(0).agent_info, (), settings)
        except PlayerError as error:
            raise self._broken("record 0", f"is unusable: {error}") from None
        # Nothing else in the file tells which runtime recorded it.
        observations = self._pair(0).agent_info.observations
        channels_last = any(tuple(observation.dimension_properties) == CHANNELS_LAST for observation in observations)
        runtime: Runtime = "barracuda" if channels_last else "sentis"
        self.spec = dataclasses.replace(spec, name=spec.name or path.stem, runtime=runtime)
        self._unusable: list[int] = []  # the records that hold an action which the agent cannot take
        # Some of Unity's own files hold each action beside its observation. Their last record has none.
        self._lag = 1 if self._action(-1) else 0
        self.episodes = list(self._read_episodes())
        if self._unusable:
            log.warning(
                f"{path}: {len(self._unusable):,} action(s) do not fit {self.spec.actions}, such as "
                f"{self._action(self._unusable[0])[:20]} in record {self._unusable[0]}. Unity records whatever the "
                "agent's heuristic sets, so correct its Heuristic method. Nothing learns from those actions."
            )

    def _read_pairs(self, data: bytes, end: int) -> Iterator[tuple[int, Any]]:
        """Yield each record with its offset, from byte `end` on.

        Unity fills in the header's count on closing. It also appends a copy with no length, so a stated count is
        obeyed.
        """
        stated = self.metadata.number_steps
        count = 0
        while end < len(data) and count < (stated or math.inf):
            try:
                pair, following = self._message(AgentInfoActionPairProto, data, end, f"record {count}")
            except BadInputError:
                if stated:
                    raise
                break
            if not stated and not pair.HasField("agent_info"):  # a crash can leave zeros at the end
                break
            yield end, pair
            end = following
            count += 1
        if not count:
            raise self._broken(f"record 0 at byte {end}", "is missing, so it holds no steps")
        if not stated:
            rest = f", and the last {len(data) - end:,} bytes are left out" if end < len(data) else ""
            log.warning(
                f"{self.path} was never closed, as when Unity crashes, is killed or is still recording. "
                f"Its {count:,} whole records are read{rest}."
            )
        elif count < stated:
            log.warning(f"{self.path} is cut short: it holds {count:,} of {stated:,} records. Copy it again.")

    def _pair(self, index: int) -> Any:
        """Parse one record: what the agent observed, paired with an action."""
        pair = self._message(AgentInfoActionPairProto, self._data, self._offsets[index], "a record")[0]
        position = report_position(pair.agent_info)
        if position is not None:  # it was recorded while unity-rl was connected, and so has the Unity package's sensor
            del pair.agent_info.observations[position]
        return pair

    @property
    def has_unusable_actions(self) -> bool:
        return bool(self._unusable)

    @property
    def labelled(self) -> list[DemoEpisode]:
        """The episodes, cut around each action that the agent cannot take, for algorithms that read actions."""
        unusable = {index - self._lag for index in self._unusable}
        parts = []
        for episode in self.episodes:
            for index in sorted(unusable.intersection(range(episode.start, episode.start + len(episode)))):
                before, rest = episode.cut(index - episode.start)
                parts.append(before)
                episode = rest.cut(1)[1]
            parts.append(episode)
        return [part for part in parts if len(part)]

    def take_float_order(self, scene: BrainSpec | None) -> None:
        """Read uncompressed images as the scene lays them out, since a file states no package version."""
        if scene:
            self.spec = dataclasses.replace(self.spec, float_image_order=scene.float_image_order)
        elif self._settings.float_image_order == "auto" and self.spec.runtime == "sentis":
            for sensor in order_dependent(self.spec, self._pair(0).agent_info):
                log.warning(
                    f"{self.path}: the uncompressed image {sensor.name} is read in hwc order, which is a guess. "
                    "If ML-Agents 4.0.1 or later recorded it, pass --env or set env.float_image_order=chw."
                )

    @property
    def follows_an_end(self) -> Array:
        """Mark each record that is the first decision after an episode's end."""
        done = np.array(self._done, bool)
        return np.append(False, done[:-1] & ~done[1:])

    @property
    def mean_return(self) -> float:
        """The mean return as Unity states it: closing the file counts as one more ending."""
        return float(self.rewards.sum() / (1 + sum(self._done)))

    def _broken(self, place: str, problem: str) -> BadInputError:
        return BadInputError(
            f"{self.path} is not a whole Unity demonstration: {place} {problem}. Record or copy it again."
        )

    def _message(self, kind: Any, data: bytes, offset: int, name: str) -> tuple[Any, int]:
        """Parse the length-prefixed message at that offset, and return it with its end. `name` is for errors."""
        size = 0
        start = offset
        for position, byte in enumerate(data[offset : offset + 5]):  # the length is a varint
            size |= (byte & 0x7F) << (7 * position)
            start += 1
            if byte < 0x80:
                break
        if start == offset or start + size > len(data):
            raise self._broken(f"{name} at byte {offset}", "runs past the end of the file")
        try:
            return kind.FromString(data[start : start + size]), start + size
        except DecodeError:
            raise self._broken(f"{name} at byte {offset}", "cannot be read") from None

    def decode(self, start: int, stop: int) -> Records:
        """Decode these records, and refuse the file if they hold a bad number."""
        try:
            records = decode_records([self._pair(index).agent_info for index in range(start, stop)], self.spec, False)
        except PlayerError as error:
            raise self._broken(f"one of the records {start} to {stop - 1}", f"is unusable: {error}") from None
        numbered = dataclasses.replace(records, ids=np.arange(start, stop))
        if problems := find_bad_numbers(self.spec, numbered):
            index, problem = next(iter(problems.items()))
            raise self._broken(f"record {index}", f"holds a bad number: {problem.split(', ', 2)[-1]}")
        return records

    def _action(self, index: int) -> list[float]:
        stored = self._pair(index).action_info
        return [*stored.continuous_actions, *stored.discrete_actions] or list(stored.vector_actions_deprecated)

    def _read_episodes(self) -> Iterator[DemoEpisode]:
        """Yield the episodes, and fill the table of actions on the way."""
        spec = self.spec.actions
        start = 0
        self._actions = np.zeros((len(self._done), spec.continuous + len(spec.branches)), np.float32)
        for index, done in enumerate(self._done):
            if not done and index < len(self._done) - 1:
                self._actions[index] = self._checked_action(index + self._lag)
                continue
            if index > start:
                yield DemoEpisode(self, start, index - start, bool(done))
            start = index + 1

    def _checked_action(self, index: int) -> list[float]:
        spec = self.spec.actions
        row = self._action(index)
        if len(row) != spec.continuous + len(spec.branches):
            raise self._broken(f"record {index}", f"holds the action {row[:20]}, which does not fit {spec}")
        choices = zip(row[spec.continuous :], spec.branches, strict=True)
        if all(map(math.isfinite, row)) and all(0 <= choice < size for choice, size in choices):
            return row
        self._unusable.append(index)
        return [0] * len(row)  # a filler, which `labelled` leaves out

    def actions(self, start: int, stop: int) -> Actions:
        """Return the actions that answer these records."""
        continuous, discrete = np.split(self._actions[start:stop], [self.spec.actions.continuous], 1)
        return Actions(continuous, discrete.astype(np.int64))


def demo_paths(place: PathLike) -> list[Path]:
    """Return the one file, or all .demo files in a folder."""
    path = user_path(place)
    if not path.is_dir():
        return [path]
    files = sorted(file for file in path.iterdir() if file.suffix.lower() == ".demo" and not file.name.startswith("."))
    if not files:
        raise BadInputError(
            f"{path} holds no .demo file. Give the Demonstration Recorder's folder, or one of its files."
        )
    return files


def read_demos(place: PathLike, settings: EnvSettings | None = None) -> list[DemoFile]:
    """Read one file, or all in a folder. The files must fit one another."""
    files = [DemoFile(path, settings or EnvSettings()) for path in demo_paths(place)]
    first, *others = files
    for other in others:
        if not first.spec.fits(other.spec):
            raise BadInputError(
                f"{first.path} has {first.spec}, but {other.path} has {other.spec}. "
                "Keep each behaviour's files in a folder of their own."
            )
    return files


def _delimited(message: Any) -> bytes:
    body: bytes = message.SerializeToString()
    return varint(len(body)) + body


def encode_record(spec: BrainSpec, record: Records, done: bool, previous: Actions) -> bytes:
    """Encode one agent's record, with the action that led to it."""
    spec = spec.without_trainer  # as Unity's own recorder would write it
    record = dataclasses.replace(record, observations=record.observations[: len(spec.sensors)])
    infos = UnityRLOutputProto.ListAgentInfoProto().value
    package = "3.0.0" if spec.runtime == "sentis" else "2.0.1"
    modern_wire.add_records(infos, spec, record, done, PlayerOptions(scene="", package_version=package))
    pair = AgentInfoActionPairProto(agent_info=infos[0])
    pair.action_info.continuous_actions.extend(previous.continuous[0].tolist())
    pair.action_info.discrete_actions.extend(previous.discrete[0].tolist())
    return _delimited(pair)


def write_demo(path: Path, spec: BrainSpec, episodes: Sequence[Sequence[bytes]], total_reward: float) -> None:
    """Write a .demo file from `episodes`, which hold what `encode_record` gave.

    The header counts as Unity does: closing is one more ending.
    """
    metadata = DemonstrationMetaProto(
        api_version=1,
        demonstration_name=path.stem.encode()[:10].decode(errors="ignore"),  # the header has a fixed size
        number_steps=sum(map(len, episodes)),
        number_episodes=len(episodes) + 1,
        mean_reward=total_reward / (len(episodes) + 1),
    )
    behavior = BrainParametersProto()
    modern_wire.describe_brain(behavior, spec)
    header = _delimited(metadata).ljust(HEADER_BYTES, b"\0")
    records = [record for episode in episodes for record in episode]
    write_atomically(path, b"".join([header, _delimited(behavior), *records]))
