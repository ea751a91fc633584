"""Reads the demonstrations that GAIL and cloning learn from, and gives each policy its own."""

import logging
from collections.abc import Collection, Sequence

import numpy as np

from unity_rl.adapters.unity.demos import DemoEpisode, DemoFile, demo_paths
from unity_rl.errors import BadInputError
from unity_rl.experience.buffer import Column, row_bytes, team_columns
from unity_rl.experience.decisions import Demonstrated
from unity_rl.experience.team import Role, Team
from unity_rl.hardware import free_memory
from unity_rl.settings.config import EnvSettings
from unity_rl.settings.reward_signals import GAILSettings
from unity_rl.spec import BrainSpec, behavior_of
from unity_rl.steps import policy_inputs
from unity_rl.training.team_trainer import TeamTrainer

log = logging.getLogger(__name__)
CHUNK = 256  # records decoded at once


def load_demonstrations(trainer: TeamTrainer, env: EnvSettings, brains: Collection[str]) -> int:
    """Give a trainer its demonstrations, and return their bytes. One folder may serve all of the scene's `brains`."""
    rewards, roles, behaviors = trainer.rewards, trainer.team.roles, set(map(behavior_of, brains))
    files: dict[str, list[DemoFile]] = {}
    loaded: dict[tuple[str, bool], dict[int, Demonstrated]] = {}
    for name, settings in (("gail", rewards.gail), ("cloning", rewards.cloning)):
        if settings is None:
            continue
        if not (place := settings.demos):
            raise BadInputError(f"agent.{name} learns from demonstrations. Name a .demo file in agent.{name}.demos.")
        if place not in files:
            files[place] = [DemoFile(path, env) for path in demo_paths(place)]
        reads_actions = not isinstance(settings, GAILSettings) or settings.use_actions
        labelled = reads_actions and any(file.has_unusable_actions for file in files[place])
        if (place, labelled) not in loaded:
            loaded[place, labelled] = _by_role(files[place], roles, behaviors, f"agent.{name}.demos", labelled)
        for index, role in enumerate(roles):
            if demonstrated := loaded[place, labelled].get(index):
                imitator = trainer.clonings[index] if name == "cloning" else trainer.signals.gails[index]
                imitator.demonstrated = demonstrated
                log.info(f"{role.name}: {name} learns from {len(demonstrated):,} demonstrated decisions.")
            else:
                log.warning(f"{place} holds no demonstration of {role.name}, so it learns without {name}.")
    return sum(demonstrated.bytes for by_role in loaded.values() for demonstrated in by_role.values())


def _by_role(
    files: Sequence[DemoFile], roles: Sequence[Role], behaviors: Collection[str], key: str, labelled: bool
) -> dict[int, Demonstrated]:
    """Load each role's decisions. A file serves the behaviour that it names or, failing that, each that it fits."""
    chosen: dict[int, list[DemoEpisode]] = {}
    for file in files:
        named = [i for i, role in enumerate(roles) if file.spec.behavior in (spec.behavior for spec in role.brains)]
        if not named and file.spec.behavior in behaviors:
            continue
        fitting = [index for index in named or range(len(roles)) if _fits(file.spec, roles[index].spec)]
        if named and not fitting:
            raise BadInputError(
                f"{key}: {file.path} has {file.spec}, but {file.spec.behavior} now has {roles[named[0]].spec}. "
                "Record it again in this scene."
            )
        if not fitting:
            log.warning(f"{file.path} is not used for {' or '.join(role.name for role in roles)}: it has {file.spec}.")
        episodes = file.labelled if labelled else file.episodes
        for index in fitting if episodes else ():
            file.take_float_order(roles[index].spec)
            chosen.setdefault(index, []).extend(episodes)
    if not chosen:
        wanted = "; ".join(f"{role.name} has {role.spec}" for role in roles)
        raise BadInputError(
            f"{key} holds no decision that fits: {wanted}, and {files[0].path} is of {files[0].spec.behavior} with "
            f"{files[0].spec}. Record this behaviour, or move the setting under brains.<the recorded behaviour>."
        )
    return {index: _load(episodes, roles[index]) for index, episodes in chosen.items()}


def _fits(first: BrainSpec, second: BrainSpec) -> bool:
    """Return whether the policies of both read the same shapes and take the same actions."""
    ours, theirs = ([spec.sensors[index].shape for index in spec.sensed] for spec in (first, second))
    return ours == theirs and first.actions == second.actions


def _load(episodes: Sequence[DemoEpisode], role: Role) -> Demonstrated:
    """Return the episodes in the layout of the role's rows, where pixels take a byte each."""
    layout = {
        name.removeprefix("0."): Column(column.shape[1:], column.dtype)
        for name, column in team_columns(Team((role,)), {}).items()
        if name.startswith("0.")
    }
    rows = sum(len(episode) + 1 for episode in episodes)
    if (needed := rows * row_bytes(layout)) > free_memory():
        raise BadInputError(f"The demonstrations need {needed / 1e9:,.1f} GB, more than is free. Use fewer files.")
    columns = {name: np.zeros((rows, *shape), dtype) for name, (shape, dtype) in layout.items()}
    first, ended = 0, []
    for episode in episodes:
        columns["continuous"][first : first + len(episode)] = episode.actions.continuous.clip(-1, 1)
        columns["discrete"][first : first + len(episode)] = episode.actions.discrete
        for start in range(0, len(episode) + 1, CHUNK):
            records = episode.records(start, start + CHUNK)
            for name, values in policy_inputs(episode.file.spec, records).items():
                stored = np.rint(values.clip(0, 1) * 255) if columns[name].dtype == np.uint8 else values
                columns[name][first : first + len(records)] = stored
            first += len(records)
        ended.append(episode.finished and not records.truncated[-1])
    return Demonstrated(columns, np.array([len(episode) for episode in episodes]), np.array(ended))
