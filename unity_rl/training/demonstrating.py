"""Writes a policy's episodes as a .demo file, and describes such files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from unity_rl.adapters.base import Env
from unity_rl.adapters.unity.demos import encode_record, read_demos, write_demo
from unity_rl.config.loading import PathLike
from unity_rl.errors import RunError
from unity_rl.spec import Actions, BrainSpec, Step

MAX_STEPS_WITHOUT_AN_ENDING = 100_000


@dataclass
class _Take:
    previous: Actions
    records: list[bytes] = field(default_factory=list)
    total: float = 0.0


def record_episodes(
    env: Env,
    first: Step,
    act: Callable[[Step], Mapping[str, Actions]],
    spec: BrainSpec,
    path: Path,
    episodes: int,
    above: float | None = None,
) -> list[float]:
    """Keep the first episodes that start, so that long ones are not left out. Returns the kept ones' returns."""
    running: dict[int, _Take] = {}
    done: list[_Take] = []
    step, waited = first, 0
    while len(done) < episodes:
        running = {agent: take for agent, take in running.items() if not step.abandons(agent)}
        actions = act(step)
        for records, is_done in zip(step.brains.get(spec.name, ()), (True, False), strict=False):
            for row, agent in enumerate(records.ids.tolist()):
                record = replace(records.take(slice(row, row + 1)), ids=np.zeros(1, np.int64))
                if agent not in running:
                    if is_done or len(done) + len(running) >= episodes:
                        continue
                    running[agent] = _Take(Actions.zeros(spec.actions, 1))
                    record = replace(record, rewards=np.zeros(1), group_rewards=np.zeros(1))  # it follows no action
                take = running[agent]
                take.records.append(encode_record(spec, record, is_done, take.previous))
                take.total += float(record.rewards[0] + record.group_rewards[0])
                if is_done:
                    done.append(running.pop(agent))
                    waited = 0
                else:
                    take.previous = actions[spec.name].take(slice(row, row + 1))
        if (waited := waited + 1) > MAX_STEPS_WITHOUT_AN_ENDING:
            raise RunError(f"No episode of {spec.name} ends, so none can be recorded. Give its agents a Max Step.")
        step = env.step(actions)
    kept = [take for take in done if above is None or take.total > above]
    if not kept:
        raise RunError(
            f"No episode returned more than {above:g}; the best was {max(t.total for t in done):.4g}. Lower --above."
        )
    write_demo(path, spec, [take.records for take in kept], sum(take.total for take in kept))
    return [take.total for take in kept]


@dataclass(frozen=True)
class DemoSummary:
    path: Path
    spec: BrainSpec
    steps: int
    episodes: int
    mean_return: float  # of those episodes
    stated_mean_return: float  # as Unity's inspector shows it

    def __str__(self) -> str:
        return "\n".join(
            [
                f"{self.path}: {self.spec.behavior}, {self.steps:,} steps, {self.episodes} episode(s), mean return "
                f"{self.mean_return:.4g} (Unity states {self.stated_mean_return:.4g}, counting the file's end as one)",
                f"  actions: {self.spec.actions}",
                *(f"  obs_{index}: {sensor}" for index, sensor in enumerate(self.spec.sensors)),
            ]
        )


def inspect_demos(path: PathLike) -> list[DemoSummary]:
    """What a .demo file, or each one in a folder, holds."""
    summaries = []
    for file in read_demos(path):
        for start in range(0, len(file.rewards), 256):
            file.decode(start, min(start + 256, len(file.rewards)))  # a damaged record is found now
        totals = [episode.total for episode in file.episodes]
        mean = float(np.mean(totals)) if totals else 0.0
        summaries.append(DemoSummary(file.path, file.spec, len(file.rewards), len(totals), mean, file.mean_return))
    return summaries
