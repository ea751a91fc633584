"""One learner, with the seating and recording that feed it."""

from collections.abc import Mapping
from typing import Any

import torch

from unity_rl.agents import make_learner
from unity_rl.agents.learner import Context, Learner, Turn
from unity_rl.errors import BadInputError, RunError
from unity_rl.experience.recorder import Recorder
from unity_rl.experience.seating import PLAYING, Moves, Seating
from unity_rl.export.model import Model
from unity_rl.export.parity import verify
from unity_rl.export.writer import export_actor_copy
from unity_rl.spec import Actions, Records, Step, policy_inputs
from unity_rl.training.planning import Plan


class Squad:
    def __init__(self, plan: Plan, context: Context) -> None:
        self.plan, self.team = plan, plan.team
        self.learner: Learner[Any] = make_learner(plan.team, plan.settings, context)
        self.seating = Seating(plan.team)
        self.seen: dict[str, Records] = {}  # by role: real observations on which to compare exports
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
        for seated in moves.terminals.values():
            self.learner.witness_rewards(seated.records.rewards + seated.records.group_rewards)
        for role, (records, *_) in moves.decisions.items():
            index = self._indices[role]
            self.learner.witness_rewards(records.rewards + records.group_rewards)
            self.learner.witness_decisions(index, policy_inputs(self.team.roles[index].spec, records)["vector"])
            if role not in self.seen or self.learner.steps % 256 < len(records):
                self.remember(role, records)

    def remember(self, role: str, records: Records) -> None:
        self.seen[role] = Records.join([self.seen.get(role, records), records.take(slice(4))]).take(slice(-32, None))

    def require_finite(self) -> None:
        if not all(bool(torch.isfinite(parameter).all()) for parameter in self.learner.parameters()):
            raise RunError(
                f"The update of {' + '.join(self.team.role_of)} has diverged: its weights are not finite. Lower the "
                "learning rates, or set agent.max_grad_norm."
            )

    def export(self, model_format: int = 3) -> dict[str, list[bytes]]:
        """The current policies by behaviour, one model or one for each slot, each compared with torch."""
        self.require_finite()
        exported: dict[str, list[bytes]] = {}
        for role, actor in zip(self.team.roles, self.learner.actors, strict=True):
            for spec in role.brains:
                for copy in range(actor.copies):
                    data = export_actor_copy(actor, spec, copy, model_format)

                    def network(some: Records, actor: Any = actor, copy: int = copy) -> Any:
                        return actor.decide(policy_inputs(actor.spec, some), [copy] * len(some))[0]

                    verify(Model(data), spec, actor.head, network, self.seen[role.name])
                    exported.setdefault(spec.behavior, []).append(data)
        return exported
