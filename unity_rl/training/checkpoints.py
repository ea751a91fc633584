"""Saves squads as safetensors and JSON, and brings them back."""

import dataclasses
import logging
import math
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from unity_rl.agents.learner import Context
from unity_rl.config.algorithms import ALGORITHMS
from unity_rl.errors import BadInputError, suggest
from unity_rl.experience.team import Team
from unity_rl.files import write_atomically
from unity_rl.spec import Records
from unity_rl.training.folder import RunFolder, read_versioned, write_versioned
from unity_rl.training.planning import Plan
from unity_rl.training.squad import Squad

log = logging.getLogger(__name__)
KEPT = 2
STATE = "state.json"
Weights = dict[str, Tensor]


def snapshot(module: nn.Module) -> Weights:
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }


def _section(tensors: Mapping[str, Tensor], prefix: str) -> Weights:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _numbered(folder: RunFolder) -> list[Path]:
    """Newest first."""
    return sorted((path for path in folder.checkpoints.glob("*") if path.name.isdecimal()), reverse=True)


def save(folder: RunFolder, squads: Sequence[Squad], best: Mapping[int, Weights], progress: Mapping[str, Any]) -> None:
    """`best` holds the best evaluated actors, by squad. The checkpoint appears whole or not at all."""
    earlier = _numbered(folder)
    partial = folder.checkpoints / "partial"
    shutil.rmtree(partial, ignore_errors=True)
    described = []
    for index, squad in enumerate(squads):
        squad.require_finite()
        tensors = {f"learner.{name}": tensor for name, tensor in snapshot(squad.learner).items()}
        tensors |= {f"best.{name}": tensor for name, tensor in best.get(index, {}).items()}
        for position, role in enumerate(squad.team.roles):
            seen = squad.seen[role.name]
            arrays = {"allowed": seen.allowed} | {f"obs_{i}": values for i, values in enumerate(seen.observations)}
            tensors |= {
                f"seen.{position}.{name}": torch.from_numpy(np.array(v, order="C")) for name, v in arrays.items()
            }
        write_atomically(partial / f"squad-{index}.safetensors", safetensors.torch.save(tensors))
        described.append(
            {
                "team": dataclasses.asdict(squad.team),
                "algo": squad.plan.algo,
                "settings": squad.learner.settings.model_dump(mode="json"),
                "lanes": squad.plan.lanes,
                "counters": squad.learner.counters(),
            }
        )
    write_versioned(partial / STATE, {**progress, "squads": described})
    partial.rename(folder.checkpoints / f"{int(earlier[0].name) + 1 if earlier else 1:08d}")
    for outdated in earlier[KEPT - 1 :]:
        shutil.rmtree(outdated)


def load(folder: RunFolder, best: bool) -> list[Squad]:
    """The squads of the newest whole checkpoint, with their best actors or their last."""
    problem = "it has none"
    for path in _numbered(folder):
        try:
            state = read_versioned(path / STATE)
            return [_load_squad(own, path / f"squad-{i}.safetensors", best) for i, own in enumerate(state["squads"])]
        except (BadInputError, SafetensorError, OSError, KeyError, ValueError, RuntimeError) as error:
            problem = str(error)
            log.warning(f"The checkpoint {path} cannot be read ({problem}). Trying the one before.")
    raise BadInputError(f"{folder.path} has no checkpoint that can be read: {problem}")


def _load_squad(described: Mapping[str, Any], file: Path, best: bool) -> Squad:
    settings = ALGORITHMS[described["algo"]].model_validate(described["settings"])
    plan = Plan(Team.from_dict(described["team"]), described["algo"], "as saved", settings, described["lanes"])
    squad = Squad(plan, Context(steps=1, lanes=plan.lanes, free_memory=math.inf))
    tensors = safetensors.torch.load(file.read_bytes())
    squad.learner.load_state_dict(_section(tensors, "learner."))
    squad.learner.load_counters(described["counters"])
    if best and (actors := _section(tensors, "best.")):
        squad.learner.policies.load_state_dict(actors)
    for position, role in enumerate(plan.team.roles):
        seen = _section(tensors, f"seen.{position}.")
        observations = [seen[f"obs_{index}"].numpy() for index in range(len(role.spec.sensors))]
        allowed = seen["allowed"].numpy()
        squad.seen[role.name] = Records.of(role.spec, range(len(allowed)), observations, allowed=allowed)
    return squad


def start_from_other_runs(squad: Squad) -> None:
    """Apply `init_actors` and `init_critics`. Critics bring the encoders and the reward scale that they learnt with."""
    learner = squad.learner
    if run := getattr(learner.settings, "init_critics", None):
        source, _ = _find_role(run, squad.team.roles[0].name, best=False)
        if not hasattr(source.learner, "critic") or source.team.slots != squad.team.slots:
            raise BadInputError(f"agent.init_critics: {run} has no critic for this team. Name a run of the same kind.")
        for name in ("critic", "reward_scale", "value_scale"):
            if hasattr(learner, name) and hasattr(source.learner, name):
                _copy(
                    getattr(source.learner, name), getattr(learner, name), f"agent.init_critics: the critics of {run}"
                )
        for theirs, ours in zip(source.learner.actors, learner.actors, strict=True):
            _copy(theirs.encoder, ours.encoder, f"agent.init_critics: the sensors of {run}")
    if run := learner.settings.init_actors:
        for role, actor in zip(squad.team.roles, learner.actors, strict=True):
            source, position = _find_role(run, role.name, best=True)
            theirs = source.learner.actors[position]
            if differing := [
                k
                for k in ("activation", "layer_norm", "normalize")
                if getattr(source.learner.settings, k) != getattr(learner.settings, k)
            ]:
                raise BadInputError(f"agent.init_actors: {run} differs in {differing[0]}. Use that run's value.")
            _copy(theirs, actor, f"agent.init_actors: the actors of {run}")
    learner.sync_targets()


def _find_role(run: str, name: str, best: bool) -> tuple[Squad, int]:
    squads = load(RunFolder.find(run), best)
    roles = {role.name: (squad, position) for squad in squads for position, role in enumerate(squad.team.roles)}
    if name not in roles and len(roles) > 1:
        raise BadInputError(f"The run {run} has no policy '{name}' to start from. {suggest(name, roles)}")
    return roles.get(name) or next(iter(roles.values()))


def _copy(source: nn.Module, target: nn.Module, what: str) -> None:
    """One shared network may start each of a stack."""
    given, wanted = source.state_dict(), target.state_dict()
    for name in sorted(given.keys() | wanted.keys()):
        shapes = [list(weights[name].shape) if name in weights else None for weights in (given, wanted)]
        if None in shapes or shapes[0] not in (shapes[1], (shapes[1] or [])[1:]):
            raise BadInputError(
                f"{what} do not fit: {name} is {shapes[0] or 'absent'} there and {shapes[1] or 'absent'} here. "
                "Use the same scene, algorithm and layers as that run."
            )
    target.load_state_dict({name: given[name].expand_as(tensor) for name, tensor in wanted.items()})
