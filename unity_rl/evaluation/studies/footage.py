"""Gathers, while a scoring is played, all that a study of its episodes needs. It only reads the scene's steps."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from unity_rl.evaluation.roster import Lineup, LiveEpisode, Roster
from unity_rl.evaluation.scores import Sample
from unity_rl.evaluation.tape import Tape
from unity_rl.spec import Array, BrainSpec
from unity_rl.steps import Actions, Records, Step

MOST_BYTES = 2**26  # of a tape; episodes that end after it is full are not studied
EXAMPLES, EXAMPLES_WITH_IMAGES = 96, 16  # whole decisions that are kept of each brain, or up to twice as many
CAMERA_FRAMES = 60


class Counted(NamedTuple):
    """An episode that the scoring counted, and the exchanges over which it did."""

    episode: LiveEpisode
    first_exchange: int
    last_exchange: int
    sample: Sample


class Examples:
    """Some of a brain's decisions with all their sensors, spread evenly over a scoring of any length."""

    def __init__(self, spec: BrainSpec) -> None:
        self.decisions: list[Records] = []
        self._wanted = EXAMPLES_WITH_IMAGES if spec.reads_images else EXAMPLES
        self._offered = 0
        self._stride = 1

    def is_due(self) -> bool:
        """Count one more exchange in which the brain decides, and return whether to keep a part of it."""
        self._offered += 1
        return (self._offered - 1) % self._stride == 0

    def add(self, decisions: Records, rows: list[int]) -> None:
        """Keep a few of these rows. Others are taken each time, so that every agent has its turn."""
        most = math.ceil(self._wanted / 12)
        self.decisions.append(decisions.take(np.roll(rows, -most * self._offered)[:most]))
        if sum(map(len, self.decisions)) > 2 * self._wanted:
            self.decisions = self.decisions[::2]
            self._stride *= 2


class Footage:
    """What the agents of one lineup saw and did in one scoring."""

    def __init__(self, roster: Roster, brains: Mapping[str, BrainSpec], lineup: Lineup) -> None:
        self.tape = Tape(roster, brains, lambda episode: episode.lineup is lineup)
        self.counted: dict[str, list[Counted]] = defaultdict(list)  # by brain, as are the examples
        self.examples: dict[str, Examples] = {}
        self.camera_frames: list[Array] = []  # the start of one episode, if a policy reads a camera or a grid
        self.camera: tuple[LiveEpisode, int] | None = None  # that episode, and the position of the sensor
        self._lineup = lineup

    @property
    def is_full(self) -> bool:
        return self.tape.size > MOST_BYTES

    def note_actions(self, step: Step, actions: Mapping[str, Actions]) -> None:
        if self.is_full:
            return
        self.tape.add_decisions(step, actions)
        for brain, (_, decisions) in step.brains.items():
            if len(decisions):
                self._note_examples(brain, decisions)
        if self.camera and len(self.camera_frames) < CAMERA_FRAMES:
            self._note_camera(step, *self.camera)

    def note_endings(self, step: Step) -> None:
        if not self.is_full:
            self.tape.add_endings(step)

    def note_count(self, episode: LiveEpisode, first_exchange: int, sample: Sample) -> None:
        if not self.is_full:
            self.counted[episode.seat.brain].append(
                Counted(episode, first_exchange, self.tape.roster.exchanges, sample)
            )

    def _note_examples(self, brain: str, decisions: Records) -> None:
        spec = self.tape.brains[brain]
        if brain in self.examples and not self.examples[brain].is_due():
            return
        episodes = [self.tape.roster.playing[brain][agent] for agent in decisions.ids.tolist()]
        rows = [row for row, episode in enumerate(episodes) if episode.lineup is self._lineup]
        if not rows:
            return
        if brain not in self.examples:
            self.examples[brain] = Examples(spec)
            images = [index for index in spec.sensed if spec.sensors[index].kind == "image"]
            if images and not self.camera:
                self.camera = episodes[rows[0]], images[0]
        self.examples[brain].add(decisions, rows)

    def _note_camera(self, step: Step, episode: LiveEpisode, sensor: int) -> None:
        brain = episode.seat.brain
        if brain in step.brains and self.tape.roster.playing[brain].get(episode.agent) is episode:
            decisions = step.brains[brain].decisions
            self.camera_frames += list(decisions.observations[sensor][decisions.ids == episode.agent])
