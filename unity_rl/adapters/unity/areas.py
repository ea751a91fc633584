"""Notices a scene that did not make the areas that `env.num_areas` asked for. Unity itself gives no answer."""

import logging
import weakref

from unity_rl.settings.config import EnvSettings
from unity_rl.steps import Step
from unity_rl.wire import FIRST_PACKAGE_WITH_AREAS

log = logging.getLogger(__name__)
WATCHED_STEPS = 50  # agents may decide in turns, or spawn a little later
_REMEDY = "Add a Training Area Replicator (for the Editor, untick Build Only), or run more players with --num-envs."
# The players of one run share their settings object, and one message is enough for them all.
_settings_told_of: weakref.WeakValueDictionary[int, EnvSettings] = weakref.WeakValueDictionary()


class AreaCheck:
    """Counts one player's agents over its first steps, and says once whether they fit the number of areas."""

    def __init__(self, settings: EnvSettings, package: tuple[int, ...]) -> None:
        self._settings = settings
        self._package = package
        self._areas = settings.num_areas or 1
        self._playing: set[int] = set()
        self._most_playing = self._steps = 0
        self._is_done = self._areas == 1

    def watch(self, step: Step) -> None:
        if self._is_done:
            return
        for terminals, decisions in step.brains.values():
            self._playing.difference_update(terminals.ids.tolist())
            self._playing.update(decisions.ids.tolist())
        self._most_playing = max(self._most_playing, len(self._playing))
        self._steps += 1
        agents = self._most_playing
        areas = self._areas
        if self._package and self._package < FIRST_PACKAGE_WITH_AREAS:
            self._tell(
                logging.WARNING,
                f"--num-areas {areas} changed nothing: the scene has no area replicator, which needs ML-Agents 2.2 "
                "or later. Copy the area in the scene, or run more players with --num-envs.",
            )
        elif agents and agents % areas == 0:
            self._tell(
                logging.INFO,
                f"The scene has {agents} agents for {areas} areas. If it has as many without --num-areas, it lacks a "
                "Training Area Replicator.",
            )
        elif self._steps >= WATCHED_STEPS:
            self._tell(
                logging.WARNING,
                f"--num-areas {areas} seems to have changed nothing: the scene has {agents} agent(s), which {areas} "
                f"equal areas would not. It has no area replicator at work. {_REMEDY}",
            )

    def _tell(self, level: int, message: str) -> None:
        self._is_done = True
        if id(self._settings) not in _settings_told_of:
            _settings_told_of[id(self._settings)] = self._settings
            log.log(level, message)
