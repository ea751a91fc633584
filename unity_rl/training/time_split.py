"""Where a run's time goes, and which setting would save some."""

import time
from collections.abc import Callable
from typing import TypeVar

from unity_rl.adapters.opening import speaks_unity
from unity_rl.settings.config import EnvSettings

T = TypeVar("T")
_MORE_AGENTS = "more agents in each exchange (--num-areas or --num-envs)"
REMEDIES = {
    "simulation": "more players (--num-envs)",
    "wire": f"{_MORE_AGENTS}, or smaller cameras",
    "inference": _MORE_AGENTS,
    "learning": "a lower --effort, or --device cuda for cameras",
    "evaluation": "a higher eval.every, or fewer eval.episodes",
    "reports and saving": "a higher run.checkpoint_seconds",
}


class TimeSplit:
    """Each `lap` books the time since the one before. Simulation counts only while the trainer waits for it."""

    def __init__(self, env: EnvSettings) -> None:
        self.seconds = dict.fromkeys(REMEDIES, 0.0)
        self._over_wire, self._remedies = speaks_unity(env), dict(REMEDIES)
        if env.path == "editor":
            self._remedies["simulation"] = "a build, with --num-envs"
        elif self._over_wire:
            self._remedies["simulation"] += ", a higher --time-scale or --no-graphics"
        self._clock = time.perf_counter()

    def lap(self, part: str) -> None:
        now = time.perf_counter()
        self.seconds[part] += now - self._clock
        self._clock = now

    def exchange(self, call: Callable[..., T], *arguments: object) -> T:
        """Over the wire, this thread's own work is encoding and decoding, and the rest is waiting."""
        began = time.thread_time()
        result = call(*arguments)
        work = (time.thread_time() - began) * self._over_wire
        self.seconds["wire"] += work
        self._clock += work
        self.lap("simulation")
        return result

    def __str__(self) -> str:
        seconds = {part: max(spent, 0) for part, spent in self.seconds.items()}  # a thread's clock can be coarse
        shares = ", ".join(f"{part} {spent / (sum(seconds.values()) or 1):.0%}" for part, spent in seconds.items())
        effort = (
            "The scene is the slow part: turn --effort up, to learn more from each of its steps."
            if seconds["simulation"] + seconds["wire"] > seconds["learning"]
            else "Learning is the slow part: turn --effort down to save time, and up only to save steps."
        )
        return f"Time: {shares}. To go faster, try {self._remedies[max(seconds, key=seconds.__getitem__)]}.\n{effort}"
