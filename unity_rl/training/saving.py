"""A trainer as what a checkpoint holds, and back."""

import logging
import math
from dataclasses import asdict, replace

import torch
from torch import Tensor

from unity_rl.evaluation.scores import Score
from unity_rl.runs.checkpoints import Checkpoint
from unity_rl.runs.plan import Plan
from unity_rl.runs.saver import TrainerState
from unity_rl.settings.steering import SteeringSettings
from unity_rl.steps import Records
from unity_rl.training.storage import Resources
from unity_rl.training.team_trainer import Best, TeamTrainer

log = logging.getLogger(__name__)
_EXPERIENCE_COUNTERS = (
    "share_done",
    "progress",
    "peak_progress",
    "longest_episode",
    "reward_gap",
    "rewards_met",
    "ends",
    "true_ends",
)


def state_of(trainer: TeamTrainer) -> TrainerState:
    trainer.require_finite()
    algorithm, experience, best = trainer.algorithm, trainer.experience, trainer.best
    tensors = trainer.state_dict(prefix="weights.") | {f"best.{k}": v for k, v in (best.actors if best else {}).items()}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    arrays |= experience.arrays()
    for index, seen in enumerate(trainer.seen.values()):
        arrays[f"seen.{index}.allowed"] = seen.allowed
        arrays |= {f"seen.{index}.obs_{sensor}": values for sensor, values in enumerate(seen.observations)}
    counters = {name: getattr(algorithm, name) for name in algorithm.counters}
    counters |= {name: getattr(experience, name) for name in _EXPERIENCE_COUNTERS}
    counters["rng"] = experience.rng.bit_generator.state
    counters["steering"] = trainer.steering.state()
    counters["samples"] = trainer.samples
    counters["apartness"] = experience.apartness
    scores = best and asdict(replace(best, actors={}))
    return TrainerState(trainer.plan.to_dict() | {"counters": counters, "best": scores}, arrays, trainer.buffer)


def load_trainer(saved: Checkpoint, index: int, plan: Plan, resources: Resources) -> TeamTrainer:
    """Return one of a checkpoint's trainers, without its replay."""
    if plan.is_by_rule("replay_size") and resources.free_memory < math.inf:  # the length or the memory may differ now
        plan = plan.with_settings(replay_size=None)
    trainer, stored, arrays = TeamTrainer(plan, resources), saved.state["trainers"][index], saved.arrays[index]

    def tensors(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): torch.tensor(a) for name, a in arrays.items() if name.startswith(prefix)}

    trainer.load_state_dict(tensors("weights."))
    for owner, names in ((trainer.algorithm, trainer.algorithm.counters), (trainer.experience, _EXPERIENCE_COUNTERS)):
        for name in names:
            setattr(owner, name, stored["counters"][name])
    trainer.experience.updates = trainer.algorithm.updates
    trainer.experience.rng.bit_generator.state = stored["counters"]["rng"]
    trainer.experience.load(arrays)
    trainer.steering.load(stored["counters"].get("steering", {}))
    trainer.samples = stored["counters"].get("samples", False)
    trainer.experience.apartness = stored["counters"].get("apartness", 1.0)
    if best := stored["best"]:
        scores = {brain: Score(**score) for brain, score in best["brains"].items()}
        measure = Score(**best["measure"]) if best["measure"] else None
        trainer.best = Best(**best | {"brains": scores, "actors": tensors("best."), "measure": measure})
    for position, role in enumerate(plan.team.roles):
        observations = [arrays[f"seen.{position}.obs_{sensor}"].copy() for sensor in range(len(role.spec.sensors))]
        allowed = arrays[f"seen.{position}.allowed"]
        trainer.seen[role.name] = Records.of(role.spec, range(len(allowed)), observations, allowed=allowed)
    return trainer


def restore_replay(saved: Checkpoint, index: int, trainer: TeamTrainer) -> None:
    """Fill the trainer's buffer from the checkpoint, unless those rows lack what its weights and limits need."""
    stored = saved.state["trainers"][index]
    if trainer.steering.can_rework_replay_of(saved.plans[index].settings.group(SteeringSettings)):
        saved.restore_replay(index, trainer.buffer)
    elif stored["segments"]:
        log.warning(
            f"The replay of {' + '.join(trainer.team.role_of)} does not hold the reward parts or events that its new "
            "weights and limits need, so it is filled anew."
        )
        trainer.buffer.resizes = stored["layout"][3] + 1  # or the next checkpoint would build on the old segments
    if not trainer.buffer.written.any():
        trainer.steering.ledger.is_complete = True


def load_trainers(saved: Checkpoint) -> list[TeamTrainer]:
    """Return a checkpoint's trainers, to play or export and not to train on."""
    return [load_trainer(saved, index, plan, Resources(1, math.inf)) for index, plan in enumerate(saved.plans)]
