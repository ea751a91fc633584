"""Trains one team: its steps go through slots and rows into a buffer, from which its algorithm learns."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unity_rl.algorithms.averaging import WeightAverage
from unity_rl.algorithms.base import Algorithm
from unity_rl.algorithms.batch_source import BatchSource
from unity_rl.algorithms.cloning import Cloning
from unity_rl.algorithms.exploration import DecisionRequest
from unity_rl.algorithms.objective import Metrics
from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.algorithms.reward_signals.combined import RewardSignals
from unity_rl.errors import BadInputError, RunError
from unity_rl.evaluation.scores import Score
from unity_rl.experience.buffer import LEDGER, Column, TrajectoryBuffer
from unity_rl.experience.group_rewards import GroupRewards
from unity_rl.experience.row_writer import RowWriter
from unity_rl.experience.slots import PLAYING, AssignedStep, SlotAssignment
from unity_rl.experience.team import Team
from unity_rl.hardware import flushing_denormals, keep_freed_memory
from unity_rl.networks.actor import Actor
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.parity import exact_copy, verify_actor
from unity_rl.onnx_export.writer import export_actor_copy
from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import ActorCriticSettings, ReplaySettings, SharingSettings
from unity_rl.settings.reward_signals import RewardSettings
from unity_rl.spec import behavior_of
from unity_rl.steps import Actions, Records, Step, policy_inputs
from unity_rl.training.storage import Resources, columns_of, fit_storage
from unity_rl.training.transfer.handover import LAST_STAGE, Handover


@dataclass(frozen=True)
class Best:
    """A team's policies at their best evaluation, kept together."""

    score: float
    brains: Mapping[str, Score]
    actors: Mapping[str, Tensor]
    figures: Mapping[str, float]
    stale: bool = False  # its scores are from before a resume, when the scene may have been another
    measure: Score | None = None  # of eval.measure, signed so that more is better
    step: int = 0  # of the run, at which they were exported
    samples: bool = False  # the form in which they were scored


class TeamTrainer(nn.Module):
    """Acts for one team, stores its steps and updates its algorithm. Its `state_dict` is all that it has learnt."""

    def __init__(self, plan: Plan, resources: Resources) -> None:
        super().__init__()
        team, self.resources = plan.team, resources
        kind: type[Algorithm[Any]] = plan.settings.algorithm()
        self._notes = {role.name: kind.notes(plan.settings, role) for role in team.roles}
        self.plan, rows, rings = fit_storage(plan, resources)
        self.buffer, self.slots = TrajectoryBuffer(columns_of(plan), rows, rings), SlotAssignment(team)
        keep_freed_memory()
        self._group_rewards = GroupRewards()
        self.experience = experience = BatchSource(
            team, self.plan.settings, self.buffer, resources.seed, resources.device, resources.threads
        )
        self.steering = experience.steering
        pools_rewards = plan.settings.group(SharingSettings).pool_rewards
        self._writer = RowWriter(team, self.buffer, pools_rewards, self.steering.ledger)
        self.reward_scale = experience.reward_scale
        self.rewards = rewards = plan.settings.group(RewardSettings)
        with experience.device:  # networks keep their own references to their weights, so these are made in place
            self.algorithm = kind(team, self.plan.settings, experience)
            self.signals = experience.signals = RewardSignals(
                team, rewards, self.buffer, experience.rng, experience.device
            )
            self.clonings = [
                Cloning(self.algorithm, actor, rewards.cloning) for actor in self.algorithm.actors if rewards.cloning
            ]
            self.cloning = nn.ModuleList(self.clonings)
        self.average = WeightAverage(self.algorithm.policies, plan.settings.group(ReplaySettings).averaging)
        self.best: Best | None = None
        self.samples = False  # the form of its latest policies, unless `run.sample` fixes it
        self.handover: Handover | None = None  # while it takes over from earlier policies
        # By role: real observations on which to compare exports. Zeros stand in until the brain has decided.
        self.seen = {r.name: Records.of(r.spec, [0], [np.zeros(s.shape) for s in r.spec.sensors]) for r in team.roles}
        self._indices = {role.name: index for index, role in enumerate(team.roles)}
        self._unstored: tuple[Step, AssignedStep] | None = None  # between `act` and `store`

    @property
    def team(self) -> Team:
        return self.plan.team

    def act(self, step: Step) -> dict[str, Actions]:
        if not (self._unstored and self._unstored[0].shows_the_same(step, observations=True)):
            self._unstored = step, self._place(step)
        chosen = {}
        for name, deciding in self._unstored[1].decisions.items():
            index, slots = self._indices[name], deciding.slots - self.team.slots[name].start
            inputs = policy_inputs(self.team.roles[index].spec, deciding.records)
            request = DecisionRequest(inputs, deciding.instances, slots, deciding.arrivals != PLAYING)
            chosen[name] = self.algorithm.explore(index, request)
            if self.handover:
                chosen[name] = self.handover.advise(index, request, deciding.records.observations, chosen[name])
        return {brain: chosen[role].take(rows) for brain, (role, rows) in self.slots.rows_by_brain(step).items()}

    def store(self, step: Step, actions: Mapping[str, Actions]) -> None:
        by_role: dict[str, list[Actions]] = {}
        for brain, (role, _) in self.slots.rows_by_brain(step).items():
            if self._notes[role].keys() != actions[brain].notes.keys():
                raise BadInputError(f"{self.plan.algo} learns only from its own actions: pass on what act() returned.")
            by_role.setdefault(role, []).append(actions[brain])
        if self._unstored and self._unstored[0].shows_the_same(step):
            assigned = self._unstored[1].with_records_of(self.slots.by_role(step))
        else:
            assigned = self._place(step)
        self._unstored = None
        teams_step = step.only(lambda brain: behavior_of(brain) in self.team.role_of)
        earned = {} if self.team.independent else self._group_rewards.update(teams_step).rewards
        self._writer.write(
            assigned, {role: Actions.join(parts) for role, parts in by_role.items()}, earned, self.slots.instance_count
        )
        self.experience.longest_episode = max(self.experience.longest_episode, self._writer.longest_episode)
        for records, *_ in assigned.terminals.values():
            self.experience.ends += len(records)
            self.experience.true_ends += int(np.count_nonzero(~records.truncated))
        self._update_normalisers(assigned)
        self.steering.follow(teams_step, self.algorithm.updates)

    def _place(self, step: Step) -> AssignedStep:
        assigned = self.slots.place(step)
        if self.slots.instance_count > self.plan.instances or self.slots.team is not self.team:
            self._make_room(self.slots.team, max(self.slots.instance_count, self.plan.instances))
        return assigned

    def _make_room(self, team: Team, instances: int) -> None:
        """Give agents that come late the slots, update ratio and storage that they would have had from the start."""
        self.finish_updates()  # their rows are about to move
        self._fit(replace(self.plan, team=team).for_instances(instances, self.resources.steps))

    def keep_within(self, memory: float) -> None:
        """Shrink a replay whose size was left to us, to make room for other behaviours."""
        self.resources = replace(self.resources, free_memory=memory)
        if self.plan.is_by_rule("replay_size"):
            refitted, _, _ = fit_storage(self.plan.with_settings(replay_size=None), self.resources)
            new_size, size = (plan.settings.group(ReplaySettings).replay_size or 0 for plan in (refitted, self.plan))
            if new_size < size:
                self._fit(refitted)

    def _fit(self, plan: Plan) -> None:
        before, team, columns, buffer = self.team, plan.team, columns_of(plan), self.buffer
        self.plan, rows, rings = fit_storage(plan, self.resources)
        self.algorithm.settings = self.experience.settings = self.plan.settings
        if (rows // rings, rings, team.size) != (buffer.buffer_size, len(buffer.written), before.size):
            columns[LEDGER] = Column((team.size, buffer.columns[LEDGER].shape[-1]), np.float32)
            self._writer.widen(team)
            self._writer.renumber(
                buffer.resize(columns, rows, rings, lambda values, name: team.widened(values, before, name))
            )
            self.experience.follow(team)

    def _update_normalisers(self, step: AssignedStep) -> None:
        for role, (records, *_) in (*step.terminals.items(), *step.decisions.items()):
            if self.plan.settings.normalize_rewards:
                self.reward_scale.update(self.rewards.extrinsic_strength * self.steering.of_records(role, records))
        for role, (records, *_) in step.decisions.items():
            actor = self.algorithm.actors[self._indices[role]]
            if self.plan.settings.normalize:
                actor.encoder.normaliser.update(policy_inputs(actor.spec, records)["vector"])
            self.algorithm.critic_normalisers.update(self._indices[role], actor.spec, records)
            if len(self.seen[role]) < 32 or self.experience.steps % 256 < len(records):
                self.remember(role, records)

    def remember(self, role: str, records: Records) -> None:
        self.seen[role] = Records.join([self.seen[role], records.take(slice(4))]).take(slice(-32, None))

    def update(self, overlapping: bool = False) -> Metrics:
        """Run the updates that are due: the algorithm's, then the reward signals' and cloning's. Returns the latest.

        With `overlapping`, a part of them may be left for the next calls. A call without it leaves none.
        """
        # A handover must hold back a whole round, or the actors would make up for it in the round's later parts.
        self.algorithm.overlaps_with_play = overlapping and not self.handover
        with flushing_denormals():
            with self.handover.restraining() if self.handover else contextlib.nullcontext():
                updates = self.algorithm.learn()
            others: list[Mapping[str, Tensor | float]] = []
            if self.handover:
                others += self.handover.learn(len(updates))
                self.handover = self.handover if self.handover.stage < LAST_STAGE else None
            for _ in updates if self.signals.active else ():
                others += self.signals.update(
                    *self.experience.draw(self.algorithm.batch_rows), self.experience.peak_progress
                )
            for cloning in self.clonings if updates else ():
                others += cloning.learn(len(updates))
            self.average.take_in(len(updates), self.algorithm.updates)
        discount = [{"Policy/Discount": self.experience.gamma}] if updates else []
        return {tag: value for metrics in (*updates, *others, *discount) for tag, value in metrics.items()}

    def finish_updates(self) -> None:
        """Run the updates that were put off to overlap with play."""
        if self.algorithm.is_amid_updates:
            self.update()

    def gradient_norms(self) -> Metrics:
        """Return the norm of each optimiser's latest gradient, before any clipping."""
        # A plug-in may hold its optimisers itself.
        modules = [*self.algorithm.learner.optimisers.items(), *self.algorithm.named_children()]
        return {
            f"Gradient Norm/{(name.removesuffix('optimiser').rstrip('_') or 'network').title()}": module.gradient_norm()
            for name, module in modules
            if isinstance(module, Optimiser) and module.gradients
        }

    def require_finite(self) -> None:
        if not all(bool(torch.isfinite(parameter).all()) for parameter in self.parameters()):
            raise RunError(
                f"The update of {' + '.join(self.team.role_of)} has diverged: its weights are not finite. Lower the "
                "learning rates, or set agent.max_grad_norm."
            )

    @property
    def model_counts(self) -> dict[str, int]:
        pairs = zip(self.team.roles, self.algorithm.actors, strict=True)
        return {spec.behavior: actor.copies for role, actor in pairs for spec in role.brains}

    def latest_actors(self) -> dict[str, Tensor]:
        """Return a copy of the weights that would be scored and exported now."""
        return self.average.policy_weights(self.algorithm.updates)

    @property
    def can_sample_choices(self) -> bool:
        return any(actor.head.stochastic and actor.head.spans for actor in self.algorithm.actors)

    def scored_by_sampling(self, best: bool) -> bool:
        """Return whether the run has chosen to sample for its best policies, or for its latest."""
        return self.best.samples if best and self.best else self.samples

    def export(self, model_format: int = 3, best: bool = False, sample: bool | None = None) -> dict[str, list[bytes]]:
        """Return each behaviour's models, by default in their own form. Until there is a score, the latest is best."""
        self.require_finite()
        weights = self.best.actors if best and self.best else self.latest_actors()
        return self.export_weights(weights, model_format, self.scored_by_sampling(best) if sample is None else sample)

    def export_weights(self, weights: Mapping[str, Tensor], model_format: int, sample: bool) -> dict[str, list[bytes]]:
        """Return each behaviour's models with these weights, compared with torch."""
        policies = exact_copy(self.algorithm.policies)
        policies.load_state_dict(weights)
        steady = self.plan.settings.group(ActorCriticSettings).smooth
        exported: dict[str, list[bytes]] = {}
        for role, actor in zip(self.team.roles, policies, strict=False):
            assert isinstance(actor, Actor)
            for spec in role.brains:
                for slot in range(actor.copies):
                    data = export_actor_copy(actor, spec, slot, model_format, sample, steady)
                    verify_actor(Model(data), spec, actor, slot, self.seen[role.name])
                    exported.setdefault(spec.behavior, []).append(data)
        return exported


def require_stochastic(trainers: Sequence[TeamTrainer]) -> None:
    if not any(actor.head.stochastic for trainer in trainers for actor in trainer.algorithm.actors):
        raise BadInputError(
            f"--sample (run.sample) needs a policy with a distribution, and {trainers[0].plan.algo} learns one best "
            "action. Leave it out, or train with --algo sac, masac, ppo, mappo or poca."
        )
