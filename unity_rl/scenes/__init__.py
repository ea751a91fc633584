"""Built-in scenes, and the stand-in player that serves them over Unity's wire."""

from unity_rl.scenes.ball import Ball
from unity_rl.scenes.scene import Scene

SCENES: dict[str, type[Scene]] = {"ball": Ball}
