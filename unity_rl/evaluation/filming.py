"""The ways to film one agent's episode: from a renderer or a camera sensor, from above, or as a chart."""

from collections.abc import Mapping
from functools import partial
from typing import Protocol

import numpy as np

from unity_rl.evaluation.replays import has_poses, replay_of
from unity_rl.evaluation.roster import LiveEpisode
from unity_rl.evaluation.tape import Tape
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.reporting.chart import TOP_VIEW_SIDE, Chart
from unity_rl.reporting.gif import Reel, picture_of
from unity_rl.reporting.labels import brain_labels
from unity_rl.reporting.top_view import TopView
from unity_rl.settings.config import GifSettings
from unity_rl.steps import Actions


class Take(Protocol):
    """The filming of one episode."""

    def step(self, actions: Mapping[str, Actions]) -> None:
        """Film the scene's latest step, and answer it with these actions."""

    def reel(self) -> Reel:
        """Return the frames. This may be slow, so ask only for an episode that is kept."""


class CameraTake:
    """Keeps a picture at each of the agent's decisions: that of a sensor, or else the environment's own."""

    def __init__(self, scene: TrackedEnv, episode: LiveEpisode, sensor: int | None, gif: GifSettings) -> None:
        self._scene = scene
        self._episode = episode
        self._sensor = sensor
        self._reel = Reel(gif.max_frames, gif.size)

    def step(self, actions: Mapping[str, Actions]) -> None:
        brain = self._episode.seat.brain
        if brain in actions:
            decisions = self._scene.latest.brains[brain].decisions
            for row in np.flatnonzero(decisions.ids == self._episode.agent):
                if self._sensor is None:
                    self._reel.add(lambda: np.asarray(self._scene.render()))
                else:
                    pixels = self._scene.brains[brain].sensors[self._sensor].pixels
                    self._reel.add(partial(picture_of, decisions.observations[self._sensor][row], pixels))
        self._scene.step(actions)

    def reel(self) -> Reel:
        return self._reel


class DrawnTake:
    """Notes the episode down, and draws it afterwards: from above if its agent reports poses, or else as a chart."""

    def __init__(self, scene: TrackedEnv, episode: LiveEpisode, gif: GifSettings) -> None:
        self._scene = scene
        self._episode = episode
        self._gif = gif
        self._tape = Tape(scene.roster, scene.brains, with_values=False)
        self._first_exchange = scene.roster.exchanges

    def step(self, actions: Mapping[str, Actions]) -> None:
        self._tape.add_decisions(self._scene.latest, actions)
        self._tape.add_endings(self._scene.step(actions))

    def reel(self) -> Reel:
        brain = self._episode.seat.brain
        trace = self._tape.trace(self._episode, self._first_exchange, self._scene.roster.exchanges)
        decisions = int(np.isfinite(trace.actions).all(axis=1).sum())
        returns = np.cumsum(np.append(trace.rewards[1:], 0))[:decisions]  # each with the reward that its action earned
        title = brain_labels(self._scene.brains)[brain]
        chart = Chart(self._scene.brains[brain].actions, title, trace.actions, returns)
        draw = chart.with_return
        if has_poses(trace):
            replay = replay_of(self._tape, self._episode, trace, len(trace.exchanges), self._gif.arenas)
            draw = partial(chart.with_top_view, top_view=TopView(replay, TOP_VIEW_SIDE))
        return Reel.of(draw, decisions, self._gif.max_frames, self._gif.size)
