"""One learner, with the seating and recording that feed it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from unity_rl.agents import make_learner
from unity_rl.agents.learner import Context, Learner, Turn
from unity_rl.errors import BadInputError, RunError
from unity_rl.experience.recorder import Recorder
from unity_rl.experience.seating import PLAYING, Moves, Seating
from unity_rl.export.model import Model
from unity_rl.export.parity import verify, verify_memory
from unity_rl.export.writer import export_actor_copy
from unity_rl.networks.memory import RecurrentActor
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

    def export(self, model_format: int = 3, best: bool = False) -> dict[str, list[bytes]]:
        """Models by behaviour, one or one for each slot, each compared with torch. Unevaluated, the latest is best."""
        if not (best and self.best):
            return self._export(model_format)
        latest = self._snapshot()
        self.learner.policies.load_state_dict(self.best.actors)
        try:
            return self._export(model_format)
        finally:
            self.learner.policies.load_state_dict(latest)

    def _export(self, model_format: int) -> dict[str, list[bytes]]:
        self.require_finite()
        exported: dict[str, list[bytes]] = {}
        for role, actor in zip(self.team.roles, self.learner.actors, strict=True):
            for spec in role.brains:
                for copy in range(actor.copies):
                    data = export_actor_copy(actor, spec, copy, model_format)

                    def network(some: Records, actor: Any = actor, copy: int = copy) -> Any:
                        return actor.decide(policy_inputs(actor.spec, some), [copy] * len(some))[0]

                    model = Model(data)
                    verify(model, spec, actor.head, network, self.seen[role.name])
                    if isinstance(actor, RecurrentActor):
                        verify_memory(model, spec, actor, self.seen[role.name])
                    exported.setdefault(spec.behavior, []).append(data)
        return exported
