"""Teaches an actor to act as a teacher does, on the states that either leads to (Ross et al. 2011)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unity_rl.algorithms.base import Algorithm
from unity_rl.algorithms.exploration import DecisionRequest, SlotStates
from unity_rl.algorithms.optimiser import Optimiser
from unity_rl.hardware import upload
from unity_rl.networks.actor import Actor
from unity_rl.networks.memory import RecurrentActor
from unity_rl.spec import Array
from unity_rl.steps import Actions
from unity_rl.training.transfer.matching import NEW, Matching
from unity_rl.training.transfer.teacher import Advice, Teacher

BATCH_SIZE, MOST_BYTES, MOST_ROWS = 256, 2**28, 200_000
DEVIATION = 0.2  # that the student explores with afterwards
BEST, SAMPLED, ANY = 0.6, 0.35, 0.05  # shares of a label: the teacher's best choice stays best, and none is ruled out


class Distillation:
    def __init__(self, algorithm: Algorithm[Any], actor: Actor, teacher: Teacher, matching: Matching) -> None:
        self._algorithm, self._actor, self._teacher = algorithm, actor, teacher
        head = actor.head
        known = [
            matching.continuous != NEW,
            *(np.full(size, old != NEW) for size, old in zip(head.actions.branches, matching.branches, strict=True)),
        ]
        self._known = upload(np.concatenate(known), algorithm.device)  # the actions that the teacher has
        self._columns: dict[str, Array] = {}
        self._count, self._latest = 0, SlotStates(1)  # each agent's latest row, counted from 1

    def optimiser(self, rate: float, all_actions: bool) -> Optimiser:
        fading = self._algorithm.settings.model_copy(update={"lr_schedule": "linear", "weight_decay": 0.0})
        return Optimiser(
            [self._actor] if all_actions else [*self._actor.feature_extractors, self._actor.body], rate, fading
        )

    def observe(self, request: DecisionRequest, observations: Sequence[Array], chosen: Actions) -> Advice:
        """Asks the teacher, and keeps its answer while there is room."""
        advice, allowed = self._teacher.advise(request, observations), request.inputs["allowed"]
        choices, agents = np.zeros(allowed.shape, np.float32), np.arange(len(allowed))
        for branch, span in enumerate(self._actor.head.spans):
            choices[:, span] = ANY * allowed[:, span] / allowed[:, span].sum(1, keepdims=True).clip(min=1)
            choices[agents, span.start + advice.best.discrete[:, branch]] += BEST
            choices[agents, span.start + advice.sampled[:, branch]] += SAMPLED
        rows = {
            **request.inputs,
            **{name: chosen.notes[name] for name in chosen.notes.keys() & {"memory"}},
            "wanted": np.hstack([advice.best.continuous, choices]),
            "slot": request.slots,
            "previous": self._latest[request][:, 0].astype(np.int64) - 1,
        }
        if not self._columns:
            room = max(min(MOST_BYTES // sum(values[0].nbytes for values in rows.values()), MOST_ROWS), len(agents))
            self._columns = {name: np.zeros((room, *values.shape[1:]), values.dtype) for name, values in rows.items()}
        if self._count + len(agents) <= len(self._columns["slot"]):
            for name, values in rows.items():
                self._columns[name][self._count + agents] = values
            self._latest[request] = (self._count + agents + 1)[:, None]
            self._count += len(agents)
        return advice

    def loss(self, all_actions: bool) -> Tensor | None:
        """With `all_actions`, new actions are held neutral, and the policy's spread is set too."""
        if not self._count:
            return None
        actor, head, (shown, features) = self._actor, self._actor.head, self._draw()
        outputs = actor.respond(features, shown["slot"][0].cpu().numpy())
        mean, count = head.mean(outputs), head.actions.continuous
        wanted, weights = shown["wanted"][0], self._known | all_actions
        error = mean + (head.squash(mean) - mean).detach() - wanted[:, :count]  # a saturated action keeps a gradient
        scores = head.log_probabilities(outputs / self._algorithm.cloning_temperature, shown["allowed"][0])
        loss = (torch.cat([error.square(), -scores * wanted[:, count:]], 1) * weights).sum(1).mean()
        if all_actions and count and (spread := head.log_deviation_of(outputs)) is not None:
            loss = loss + 0.01 * (spread - math.log(DEVIATION)).square().sum(-1).mean()
        return loss

    def _draw(self) -> tuple[dict[str, Tensor], Tensor]:
        """With memory, rows come in sequences, each from the state that the student had at its start."""
        actor, algorithm, previous = self._actor, self._algorithm, self._columns["previous"]
        length = algorithm.settings.memory.sequence_length if isinstance(actor, RecurrentActor) else 1
        paths = [algorithm.rng.integers(self._count, size=max(BATCH_SIZE // length, 16))]
        for _ in range(length - 1):
            paths.insert(0, np.where(paths[0] < 0, -1, previous[paths[0]]))
        path = np.stack(paths, 1)
        shown = {
            name: upload(column[path[path >= 0]][None], algorithm.device) for name, column in self._columns.items()
        }
        features = actor.encoder.forward(shown)
        if not isinstance(actor, RecurrentActor):
            return shown, features
        begins = upload(((path >= 0).cumsum(1) == 1)[path >= 0], algorithm.device)
        return shown, actor.memory.join(
            features, actor.memory.unroll(features[0], begins, shown["memory"][0][begins])[None]
        )
