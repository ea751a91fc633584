"""Scores policies outside training, in a scene that was launched for them, and shows how far it has got."""

import math
from collections.abc import Collection

from unity_rl.evaluation.roster import Lineup
from unity_rl.evaluation.scores import Evaluation
from unity_rl.evaluation.scoring import Horizons, Scoring, ScoringPlan
from unity_rl.evaluation.sources import Source, is_same_scene, run_with_the_scene
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.reporting.progress import Display
from unity_rl.settings.config import EnvSettings

UNKNOWN_SCENE_HORIZON = 20_000


def horizon_for(source: Source, scene: EnvSettings) -> int:
    """Return the most decisions to count of one episode: in a run's own scene, as many as the run itself did."""
    folder = run_with_the_scene(source, None)
    if not folder or not is_same_scene(scene.path, folder.config().env):
        return UNKNOWN_SCENE_HORIZON
    return int(folder.status().get("horizon", UNKNOWN_SCENE_HORIZON))


class Scorer:
    def __init__(self, scene: TrackedEnv, display: Display, horizon: int, max_steps: int | None = None) -> None:
        """Set up scoring in the scene. `max_steps` is shared equally among the agents, in place of `horizon`."""
        self.scene = scene
        self._display = display
        self._horizon = horizon
        self._max_steps = max_steps
        self.title = "evaluating"

    def score(self, lineup: Lineup, episodes: int, expected: Collection[str] = ()) -> Evaluation:
        """Score the lineup from where the scene is now, and wait for the `expected` behaviours to appear."""
        agents = max(self.scene.roster.seat_count, 1)
        horizon = max(self._max_steps // agents, 1) if self._max_steps else self._horizon
        plan = ScoringPlan(episodes, Horizons(horizon), max_steps=self._max_steps or math.inf, expected=expected)
        return self.scene.score(lineup, plan, self._show).evaluation()

    def _show(self, scoring: Scoring) -> None:
        self._display.show(*scoring.progress, f"{self.title}: {scoring}")
