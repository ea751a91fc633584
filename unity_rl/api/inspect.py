"""The verbs `inspect` and `inspect_demos`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from unity_rl.adapters.opening import open_players
from unity_rl.adapters.unity.demos import read_demos
from unity_rl.config.arguments import configure, refuse_other_settings
from unity_rl.diagnosis.rewards import LOST_REWARD_ADVICE, lost_share
from unity_rl.evaluation.survey import census, survey
from unity_rl.files import PathLike
from unity_rl.reporting.console import speaking
from unity_rl.spec import BrainSpec
from unity_rl.steps import NamedColumns


@dataclass(frozen=True)
class Inspection:
    player: str
    brains: dict[str, BrainSpec]
    agents: dict[str, int]  # the most seen at once, by brain
    groups: dict[str, list[int]]
    stats: list[str]
    reward_parts: dict[str, list[str]] = field(default_factory=dict)  # the names that were seen, by brain
    events: dict[str, list[str]] = field(default_factory=dict)  # likewise
    posed: list[str] = field(default_factory=list)  # the brains that report a position and a heading

    def __str__(self) -> str:
        lines = [f"Player: {self.player}"]
        for name, spec in self.brains.items():
            groups = f" in the groups {self.groups[name]}" if self.groups[name] else ", no groups"
            lines += [f"Brain {name}: {self.agents[name]} agent(s){groups}", f"  actions: {spec.actions}"]
            if spec.actions.names:
                lines.append(f"    {', '.join(spec.actions.names)}")
            for index, sensor in enumerate(spec.sensors):
                lines.append(f"  {'not in the model' if sensor.trainer_only else f'obs_{index}'}: {sensor}")
                if sensor.value_names:
                    lines.append(f"    {', '.join(value_name or '?' for value_name in sensor.value_names)}")
            named = {
                "reward parts": self.reward_parts.get(name),
                "events": self.events.get(name),
                "styles": spec.styles,
            }
            lines += [f"  {kind}: {', '.join(names)}" for kind, names in named.items() if names]
            if name in self.posed:
                lines.append("  reports its position and heading")
        return "\n".join([*lines, *(f"Statistic: {name}" for name in self.stats)])


def inspect(
    env: PathLike | None = None, *, exchanges: int = 100, settings: Mapping[str, Any] | None = None
) -> Inspection:
    """Return what a scene offers. It is played at random for a while, since brains can appear late."""
    refuse_other_settings(settings, ("env", "run.seed"), "`inspect` takes env.* settings, and run.seed.")
    config = configure(None, settings, env=env)
    with speaking(), open_players(config.env, config.run.seed) as players:
        players.recording = False
        steps = list(islice(survey(players, players.reset(), config.run.seed), exchanges + 1))
    agents: Counter[str] = Counter()
    groups: dict[str, set[int]] = {name: set() for name in players.brains}
    for playing in census(steps):
        agents |= Counter(brain for brain, _ in playing)
        for (brain, _), group in playing.items():
            if group:
                groups[brain].add(group)
    stats = sorted({stat.name for step in steps for stat in step.stats})
    sorted_groups = {brain: sorted(ids) for brain, ids in groups.items()}
    reported = {
        brain: [records for step in steps for records in step.brains.get(brain, ())] for brain in players.brains
    }
    return Inspection(
        players.description,
        players.brains,
        agents,
        sorted_groups,
        stats,
        reward_parts={brain: _names(records.reward_parts for records in seen) for brain, seen in reported.items()},
        events={brain: _names(records.events for records in seen) for brain, seen in reported.items()},
        posed=[brain for brain, seen in reported.items() if any(records.poses is not None for records in seen)],
    )


def _names(columns: Iterable[NamedColumns]) -> list[str]:
    return sorted({name for named in columns for name in named.names})


@dataclass(frozen=True)
class DemoSummary:
    path: Path
    spec: BrainSpec
    steps: int
    episodes: int
    mean_return: float  # of those episodes
    stated_mean_return: float  # as Unity's inspector shows it
    lost_reward_share: float = 0.0  # what came with an episode's first decision, and so is in no return

    def __str__(self) -> str:
        lines = [
            f"{self.path}: {self.spec.behavior}, {self.steps:,} steps, {self.episodes} episode(s), mean return "
            f"{self.mean_return:.4g} (Unity states {self.stated_mean_return:.4g}, counting the file's end as one)",
            f"  actions: {self.spec.actions}",
            *(f"  obs_{index}: {sensor}" for index, sensor in enumerate(self.spec.sensors)),
        ]
        if self.lost_reward_share:
            lines.append(
                f"  {100 * self.lost_reward_share:.3g}% of the reward arrives with an episode's first decision, and is "
                "lost: it follows no action. A little is usual with a Decision Period, but rewards given after "
                f"EndEpisode() go this way too. {LOST_REWARD_ADVICE}"
            )
        return "\n".join(lines)


def inspect_demos(path: PathLike) -> list[DemoSummary]:
    """Return what a .demo file, or each one in a folder, holds."""
    summaries = []
    for file in read_demos(path):
        for start in range(0, len(file.rewards), 256):
            file.decode(start, min(start + 256, len(file.rewards)))  # a damaged record is found now
        totals = [episode.total for episode in file.episodes]
        mean = float(np.mean(totals)) if totals else 0.0
        is_first = file.follows_an_end
        lost = lost_share(file.rewards[is_first], file.rewards[~is_first])
        summaries.append(
            DemoSummary(file.path, file.spec, len(file.rewards), len(totals), mean, file.mean_return, lost)
        )
    return summaries
