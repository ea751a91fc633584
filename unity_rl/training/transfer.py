"""Starts a trainer's actors or critics from another run's."""

from torch import nn

from unity_rl.errors import BadInputError, suggest
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.training.saving import load_trainers
from unity_rl.training.team_trainer import TeamTrainer


def start_from_other_runs(trainer: TeamTrainer) -> None:
    """Apply `init_actors` and `init_critics`. Critics bring the encoders and the reward scale that they learnt with."""
    algorithm = trainer.algorithm
    if run := getattr(algorithm.settings, "init_critics", None):
        source, _ = _find_role(run, trainer.team.roles[0].name, best=False)
        if not hasattr(source.algorithm, "critic") or source.team.slots.keys() != trainer.team.slots.keys():
            raise BadInputError(f"agent.init_critics: {run} has no critic for this team. Name a run of the same kind.")
        algorithm.experience.reward_scale.load_state_dict(source.reward_scale.state_dict())
        for name in ("critic", "view", "baseline", "baseline_view", "value_scale", "state_normaliser"):
            if getattr(algorithm, name, None) and getattr(source.algorithm, name, None):
                _copy(
                    getattr(source.algorithm, name),
                    getattr(algorithm, name),
                    f"agent.init_critics: the critics of {run}",
                )
        for theirs, ours in zip(source.algorithm.actors, algorithm.actors, strict=True):
            _copy(nn.ModuleList(theirs.senses), nn.ModuleList(ours.senses), f"agent.init_critics: the sensors of {run}")
    if run := algorithm.settings.init_actors:
        for role, actor in zip(trainer.team.roles, algorithm.actors, strict=True):
            source, position = _find_role(run, role.name, best=True)
            theirs = source.algorithm.actors[position]
            if differing := [
                k
                for k in ("activation", "layer_norm", "residual", "normalize")
                if getattr(source.algorithm.settings, k) != getattr(algorithm.settings, k)
            ]:
                raise BadInputError(f"agent.init_actors: {run} differs in {differing[0]}. Use that run's value.")
            _copy(theirs, actor, f"agent.init_actors: the actors of {run}")
    algorithm.follow_targets(1.0)


def _find_role(run: str, name: str, best: bool) -> tuple[TeamTrainer, int]:
    trainers = load_trainers(checkpoints.newest(RunFolder.find(run)))
    for trainer in trainers:
        if best and trainer.best:
            trainer.algorithm.policies.load_state_dict(trainer.best.actors)
    roles = {role.name: (trainer, position) for trainer in trainers for position, role in enumerate(trainer.team.roles)}
    if name not in roles and len(roles) > 1:
        raise BadInputError(f"The run {run} has no policy '{name}' to start from. {suggest(name, roles)}")
    return roles.get(name) or next(iter(roles.values()))


def _copy(source: nn.Module, target: nn.Module, what: str) -> None:
    """One shared network may start each of a stack."""
    given, wanted = source.state_dict(), target.state_dict()
    statistics = {name: given.pop(name) for name in list(given) if name.endswith("_extra_state") and name in wanted}
    wanted = {name: tensor for name, tensor in wanted.items() if name not in statistics}  # their length varies
    for name in sorted(given.keys() | wanted.keys()):
        shapes = [list(weights[name].shape) if name in weights else None for weights in (given, wanted)]
        if None in shapes or shapes[0] not in (shapes[1], (shapes[1] or [])[1:]):
            raise BadInputError(
                f"{what} do not fit: {name} is {shapes[0] or 'absent'} there and {shapes[1] or 'absent'} here. "
                "Use the same scene, algorithm and layers as that run."
            )
    target.load_state_dict({name: given[name].expand_as(tensor) for name, tensor in wanted.items()} | statistics)
