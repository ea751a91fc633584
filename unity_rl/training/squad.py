"""One learner, with the seating and recording that feed it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from unity_rl.agents import make_learner
from unity_rl.agents.learner import Context, Learner, Turn
from unity_rl.errors import BadInputError, RunError
from unity_rl.experience.recorder import Recorder
from unity_rl.experience.seating import PLAYING, Moves, Seating
from unity_rl.export.model import Model
from unity_rl.export.parity import exact_copy, verify_actor
from unity_rl.export.writer import export_actor_copy
from unity_rl.networks.actor import Actor
from unity_rl.spec import Actions, Records, Step, policy_inputs
from unity_rl.training.evaluation import Score
from unity_rl.training.planning import Plan


@dataclass(frozen=True)
class Best:
    """A team's policies at their best evaluation, kept together."""

    score: float
    brains: Mapping[str, Score]
    actors: Mapping[str, torch.Tensor]
    figures: Mapping[str, float]


class Squad:
    def __init__(self, plan: Plan, context: Context) -> None:
        self.plan, self.team = plan, plan.team
        self.learner: Learner[Any] = make_learner(plan.team, plan.settings, context)
        self.seating = Seating(plan.team)
        self.seen: dict[str, Records] = {}  # by role: real observations on which to compare exports
        self.best: Best | None = None
        self._recorder = Recorder(plan.team, self.learner.streams)
        self._indices = {role.name: index for index, role in enumerate(plan.team.roles)}
        self._placed: tuple[Step, Moves] | None = None

    def _moves(self, step: Step) -> Moves:
        if self._placed is None or self._placed[0] is not step:
            self._placed = step, self.seating.place(step)
        return self._placed[1]

    def act(self, step: Step) -> dict[str, Actions]:
        chosen = {}
        for role, (records, lanes, slots, arrivals) in self._moves(step).decisions.items():
            inputs = policy_inputs(self.team.roles[self._indices[role]].spec, records)
            turn = Turn(
                inputs, slots - self.team.slots[role].start, lanes * self.team.size + slots, arrivals != PLAYING
            )
            chosen[role] = self.learner.explore(self._indices[role], turn)
        return {brain: chosen[role].take(rows) for brain, (role, rows) in self.seating.rows_by_brain(step).items()}

    def observe(self, step: Step, actions: Mapping[str, Actions]) -> None:
        moves = self._moves(step)
        if self.seating.lane_count > self.plan.lanes:
            self.plan = self.plan.for_lanes(self.seating.lane_count, self.learner.context.steps)
            self._recorder.renumber(self.learner.refit(self.plan.settings, self.plan.lanes))
        by_role: dict[str, list[Actions]] = {}
        for brain, (role, _) in self.seating.rows_by_brain(step).items():
            if self.learner.notes(self.team.roles[self._indices[role]]).keys() != actions[brain].notes.keys():
                raise BadInputError(f"{self.plan.algo} learns only from its own actions: pass on what act() returned.")
            by_role.setdefault(role, []).append(actions[brain])
        self._recorder.record(
            moves, {role: Actions.join(own) for role, own in by_role.items()}, self.seating.lane_count
        )
        self.learner.longest_episode = max(self.learner.longest_episode, self._recorder.longest_episode)
        for seated in moves.terminals.values():
            self.learner.witness_rewards(seated.records.rewards + seated.records.group_rewards)
        for role, (records, *_) in moves.decisions.items():
            index = self._indices[role]
            self.learner.witness_rewards(records.rewards + records.group_rewards)
            self.learner.witness_decisions(index, policy_inputs(self.team.roles[index].spec, records)["vector"])
            if len(self.seen[role]) < 32 or self.learner.steps % 256 < len(records):
                self.remember(role, records)

    def remember(self, role: str, records: Records) -> None:
        self.seen[role] = Records.join([self.seen[role], records.take(slice(4))]).take(slice(-32, None))

    def require_finite(self) -> None:
        if not all(bool(torch.isfinite(parameter).all()) for parameter in self.learner.parameters()):
            raise RunError(
                f"The update of {' + '.join(self.team.role_of)} has diverged: its weights are not finite. Lower the "
                "learning rates, or set agent.max_grad_norm."
            )

    def offer(self, score: float, brains: Mapping[str, Score], figures: Mapping[str, float]) -> bool:
        """Keep the current policies if that score is their best so far."""
        is_best = self.best is None or score >= self.best.score
        if is_best:
            self.best = Best(score, brains, self._snapshot(), figures)
        return is_best

    def _snapshot(self) -> dict[str, torch.Tensor]:
        return {name: tensor.clone() for name, tensor in self.learner.policies.state_dict().items()}

    def export(self, model_format: int = 3, best: bool = False, sample: bool = False) -> dict[str, list[bytes]]:
        """Models by behaviour, one or one for each slot, each compared with torch. Unevaluated, the latest is best."""
        self.require_finite()
        policies = exact_copy(self.learner.policies)
        if best and self.best:
            policies.load_state_dict(self.best.actors)
        exported: dict[str, list[bytes]] = {}
        for role, actor in zip(self.team.roles, policies, strict=False):
            assert isinstance(actor, Actor)
            for spec in role.brains:
                for slot in range(actor.copies):
                    data = export_actor_copy(actor, spec, slot, model_format, sample)
                    verify_actor(Model(data), spec, actor, slot, self.seen[role.name])
                    exported.setdefault(spec.behavior, []).append(data)
        return exported


def require_stochastic(squads: Sequence[Squad]) -> None:
    if not any(actor.head.stochastic for squad in squads for actor in squad.learner.actors):
        raise BadInputError(
            f"--sample (run.sample) needs a policy with a distribution, and {squads[0].plan.algo} learns one best "
            "action. Leave it out, or train with --algo sac, ppo or mappo."
        )
