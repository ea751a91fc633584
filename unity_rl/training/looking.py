"""The verbs that look at things: `open_env`, `inspect`, `check`, `plot` and `player`."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.config.loading import PathLike, user_path
from unity_rl.errors import BadInputError
from unity_rl.export.checker import CheckReport, check_file
from unity_rl.scenes.launcher import write_launcher
from unity_rl.spec import BrainSpec
from unity_rl.training.comparing import Comparison, group_by_settings
from unity_rl.training.configuring import configure
from unity_rl.training.console import speaking
from unity_rl.training.folder import RunFolder
from unity_rl.training.planning import census, survey
from unity_rl.training.sweeps.folder import SweepFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inspection:
    player: str
    brains: dict[str, BrainSpec]
    agents: dict[str, int]  # the most seen at once, by brain
    groups: dict[str, list[int]]
    stats: list[str]

    def __str__(self) -> str:
        lines = [f"Player: {self.player}"]
        for name, spec in self.brains.items():
            groups = f" in the groups {self.groups[name]}" if self.groups[name] else ", no groups"
            lines += [f"Brain {name}: {self.agents[name]} agent(s){groups}", f"  actions: {spec.actions}"]
            lines += [f"  obs_{index}: {sensor}" for index, sensor in enumerate(spec.sensors)]
        return "\n".join([*lines, *(f"Statistic: {name}" for name in self.stats)])


def open_env(env: PathLike = "ball", *, seed: int = 1, side_channels: Sequence[Any] = (), **settings: Any) -> Env:
    """Launch an environment. The keywords are the `env` settings; `brains` fills at the first `reset`."""
    config = configure({"env": settings}, None, env=env, seed=seed)
    with speaking():
        return open_players(config.env, seed, side_channels=side_channels)


def inspect(
    env: PathLike | None = None, *, exchanges: int = 100, settings: Mapping[str, Any] | None = None
) -> Inspection:
    """What a scene offers, seen while playing it at random for a while, since brains can appear late."""
    config = configure(None, settings, env=env)
    with speaking(), open_players(config.env, config.run.seed) as players:
        players.filming = False
        steps = survey(players, players.reset(), exchanges, config.run.seed)
    agents: Counter[str] = Counter()
    groups: dict[str, set[int]] = {name: set() for name in players.brains}
    for now in census(steps):
        agents |= Counter(brain for brain, _ in now)
        for (brain, _), group in now.items():
            groups[brain] |= {group} - {0}
    stats = sorted({stat.name for step in steps for stat in step.stats})
    return Inspection(players.description, players.brains, agents, {k: sorted(v) for k, v in groups.items()}, stats)


def check(model: PathLike, *, env: PathLike | None = None, settings: Mapping[str, Any] | None = None) -> CheckReport:
    """What an ONNX file lacks for Unity and, given `env`, where it disagrees with the brain that it is nearest to."""
    if settings and env is None:
        raise BadInputError("Settings describe the scene to compare with. Name it with --env.")
    report, loaded = check_file(user_path(model))
    if env is not None and loaded and loaded.version:
        specs = inspect(env, settings=settings).brains.values()
        spec = min(specs, key=lambda spec: (spec.behavior != user_path(model).stem, len(loaded.disagreements(spec))))
        report.problems.extend(f"{spec.behavior}: {problem}" for problem in loaded.disagreements(spec))
        has_buffer = any(sensor.kind == "buffer" for sensor in spec.sensors)
        if has_buffer and bool(loaded.scrambled) == (spec.runtime == "sentis"):
            report.problems.append(f"It reads buffer sensors in another layout than this build's {spec.runtime}.")
    return report


def plot(*runs: PathLike, out: PathLike | None = None) -> Path:
    """Draw the returns of runs or sweeps together, with a band over the runs that differ only in their seed.

    The default is rewards.png: in the folder that was given, or for several, here.
    """
    sweeps = [SweepFolder.find(run) for run in runs]
    folders = [RunFolder.find(run) for run, sweep in zip(runs, sweeps, strict=True) if not sweep]
    own = [folder.path for folder in [*folders, *sweeps] if folder]
    path = user_path(out) if out else (own[0] if len(own) == 1 else Path()) / "rewards.png"
    if not runs or path.suffix.lower() != ".png":
        raise BadInputError("Give at least one run, and an --out that ends in .png.")
    groups = group_by_settings(folders)
    for sweep in filter(None, sweeps):
        groups += [replace(g, name=f"{sweep.path.name}/{g.name}") if len(own) > 1 else g for g in sweep.groups()]
    comparison = Comparison(groups)
    comparison.plot(path)
    if len(folders) > 1 or any(sweeps):
        with speaking():
            log.info(comparison)
    return path


def player(scene: str, out: PathLike, args: Sequence[str] = ()) -> Path:
    """Write an executable that any ML-Agents client can launch as a build of a built-in scene."""
    return write_launcher(scene, user_path(out), args)
