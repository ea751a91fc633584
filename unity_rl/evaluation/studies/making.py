"""Makes a study from the footage of one scoring."""

import base64
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from unity_rl.evaluation.gifs import decision_seconds
from unity_rl.evaluation.replays import ground_axes, has_poses, replay_of
from unity_rl.evaluation.studies.endings import Cause, causes_of
from unity_rl.evaluation.studies.footage import Footage
from unity_rl.evaluation.studies.reliance import Observation, measure_reliance, value_labels
from unity_rl.evaluation.studies.study import BrainStudy, Curve, Ending, Story, Study
from unity_rl.evaluation.studies.values import SimilarMoments, rewards_to_come
from unity_rl.evaluation.tape import vector_sensors
from unity_rl.onnx_export.model import Model
from unity_rl.reporting.gif import GifFile, Reel, picture_of
from unity_rl.reporting.labels import action_labels
from unity_rl.settings.config import Config
from unity_rl.spec import Array, behavior_of
from unity_rl.steps import Records

WORST_EPISODES = 3
MOST_EPISODES = 300  # of one brain
STORY_DECISIONS = 200
MOST_OBSERVATIONS, MOST_ACTIONS, MOST_REWARD_PARTS = 8, 8, 6  # in a story
REPLAY_FRAMES = 200
MOST_PATHS, PATH_POINTS = 40, 100


def make_study(footage: Footage, step: int, files: Mapping[str, Sequence[bytes]], config: Config) -> Study:
    """Study the trained brains. `files` are the models that played, by behaviour, as exported at `step`."""
    brains = {
        brain: _Episodes(footage, brain, files[behavior_of(brain)], config.gif.arenas).study()
        for brain in sorted(footage.counted)
        if behavior_of(brain) in files
    }
    return Study(step, brains, _camera_gif(footage, config))


def _camera_gif(footage: Footage, config: Config) -> str:
    if not (footage.camera and footage.camera_frames):
        return ""
    episode, sensor = footage.camera
    spec = footage.tape.brains[episode.seat.brain]
    frames = footage.camera_frames
    reel = Reel(len(frames), side=min(max(frames[0].shape[1:]), 160))  # the browser enlarges it
    for frame in frames:
        reel.add(partial(picture_of, frame, spec.sensors[sensor].pixels))
    file = GifFile(len(frames), config.gif.fps, decision_seconds(spec, config.env))
    file.add(reel)
    return base64.b64encode(bytes(file)).decode()


def _numbers(values: Array) -> list[float]:
    """Return the values with few digits, which keeps the study's file small."""
    return np.asarray(values, float).round(5).tolist()  # type: ignore[no-any-return]


class _Episodes:
    """One brain's counted episodes. Each is known by its number, and the one with the lowest return is number 0."""

    def __init__(self, footage: Footage, brain: str, files: Sequence[bytes], arenas: int | None) -> None:
        self._tape = footage.tape
        self._spec = footage.tape.brains[brain]
        self._arenas = arenas
        counted = sorted(footage.counted[brain], key=lambda counted: counted.first_exchange)[:MOST_EPISODES]
        self._counted = sorted(counted, key=lambda counted: counted.sample.total)
        self._traces = [self._tape.trace(episode, first, last) for episode, first, last, _ in self._counted]
        self._causes = causes_of(self._counted, self._traces)
        self._similar_moments = SimilarMoments(self._traces)
        self._models = [Model(data) for data in files]
        examples = footage.examples[brain].decisions if brain in footage.examples else []
        self._reliance = measure_reliance(self._spec, self._models, Records.join(examples)) if examples else []

    def study(self) -> BrainStudy:
        paths = self._paths()
        stride = len(paths) // MOST_PATHS + 1
        return BrainStudy(
            endings=self._endings(paths),
            reliance=[(observation.label, change) for observation, change in self._reliance],
            has_memory=self._models[0].memory_size > 0,
            paths=[_points(path[:: -(len(path) // PATH_POINTS + 1)]) for path in list(paths.values())[::stride]],
            typical=self._story(len(self._counted) // 2),
            worst=[self._story(number) for number in self._worst()],
        )

    def _worst(self) -> list[int]:
        """Return the worst episodes. Partners that shared a round and its return would only tell one story thrice."""
        rounds: dict[Hashable, int] = {}
        for number, (episode, first, last, sample) in enumerate(self._counted):
            rounds.setdefault((episode.seat.player, episode.group, first, last, sample.total), number)
        return list(rounds.values())[:WORST_EPISODES]

    def _paths(self) -> dict[int, Array]:
        """Return the positions of each episode that has any, as seen from above."""
        with_poses = {number: trace for number, trace in enumerate(self._traces) if has_poses(trace)}
        if not with_poses:
            return {}
        axes = ground_axes(list(with_poses.values()))
        return {number: trace.poses[np.isfinite(trace.poses).all(1)][:, axes] for number, trace in with_poses.items()}

    def _endings(self, paths: Mapping[int, Array]) -> list[Ending]:
        numbers_by_cause: dict[Cause, list[int]] = defaultdict(list)
        for number, cause in enumerate(self._causes):
            numbers_by_cause[cause].append(number)
        endings = [
            Ending(
                label=cause.label,
                is_failure=cause.is_failure,
                episodes=len(numbers),
                mean_return=fmean(self._counted[number].sample.total for number in numbers),
                mean_length=fmean(self._counted[number].sample.length for number in numbers),
                places=_points(np.array([paths[number][-1] for number in numbers if number in paths])),
            )
            for cause, numbers in numbers_by_cause.items()
        ]
        return sorted(endings, key=lambda ending: -ending.episodes)

    def _story(self, number: int) -> Story:
        counted, trace = self._counted[number], self._traces[number]
        decisions = max(len(trace.exchanges) - 1, 1)  # the last record is followed by no reward
        shown = slice(max(decisions - STORY_DECISIONS, 0), decisions)
        spec = self._spec.actions
        choices = [0] * spec.continuous + list(spec.branches)
        return Story(
            total=counted.sample.total,
            length=counted.sample.length,
            ending=self._causes[number].label,
            first_decision=shown.start + 1,
            observations=[Curve(label, _numbers(trace.values[shown, column])) for column, label in self._columns()],
            actions=[
                Curve(label, _numbers(trace.actions[shown, action]), choices[action])
                for action, label in enumerate(action_labels(spec)[:MOST_ACTIONS])
            ],
            rewards=self._rewards(number, shown),
            values=self._values(number, shown),
            replay=replay_of(self._tape, counted.episode, trace, REPLAY_FRAMES, self._arenas)
            if has_poses(trace)
            else None,
        )

    def _columns(self) -> list[tuple[int, str]]:
        """Return the columns of a trace's values that the policy relies on most, each with its label."""
        labels: list[str] = []
        first_column = {}
        for sensor in vector_sensors(self._spec):
            first_column[sensor] = len(labels)
            labels += value_labels(self._spec, self._spec.sensors[sensor])
        columns = [
            first_column[observation.sensor] + column
            for observation, _ in self._reliance
            for column in self._newest_columns(observation)
        ]
        return [(column, labels[column]) for column in columns[:MOST_OBSERVATIONS]]

    def _newest_columns(self, observation: Observation) -> list[int]:
        """Return the observation's columns, without those that only repeat the older frames of a stack."""
        sensor = self._spec.sensors[observation.sensor]
        newest_frame = sensor.shape[0] - sensor.shape[0] // sensor.stacked_frames
        return [column for column in observation.columns or () if column >= newest_frame]

    def _rewards(self, number: int, shown: slice) -> list[Curve]:
        trace = self._traces[number]
        parts = dict(zip(trace.reward_parts.names, trace.reward_parts.values.T, strict=True))
        paid = sorted((name for name in parts if parts[name][1:].any()), key=lambda name: -np.abs(parts[name]).sum())
        rewards = [("return", trace.rewards), *((name, parts[name]) for name in paid[:MOST_REWARD_PARTS])]
        return [Curve(label, _numbers(np.cumsum(values[1:])[shown])) for label, values in rewards]

    def _values(self, number: int, shown: slice) -> list[Curve]:
        trace = self._traces[number]
        curves = [Curve("what followed", _numbers(rewards_to_come(trace)[shown]))]
        expected = self._similar_moments.expected(trace.values[shown], number)
        return curves if expected is None else [*curves, Curve("after similar moments", _numbers(expected))]


def _points(positions: Array) -> list[tuple[float, float]]:
    return [(x, y) for x, y in np.asarray(positions, float).round(4).tolist()]
