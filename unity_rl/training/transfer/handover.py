"""The first steps of a run that starts from earlier policies, in which their skill must survive.

stage 0 to 1   The critic learns, and its updates leave the actors alone. An actor without copied weights learns
               to act as the earlier policy, which plays the first half of this stage itself.
stage 1 to 3   The algorithm moves the actors more and more, while the earlier policy's pull fades.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from unity_rl.algorithms.base import Algorithm
from unity_rl.algorithms.exploration import DecisionRequest, SlotNoise
from unity_rl.algorithms.objective import Metrics
from unity_rl.algorithms.off_policy import OffPolicyAlgorithm
from unity_rl.settings.agent import ReplaySettings, RolloutSettings
from unity_rl.spec import Array
from unity_rl.steps import Actions, best_allowed
from unity_rl.training.transfer.distillation import Distillation

LAST_STAGE = 3
COPYING_RATE, COPYING_UPDATES = 3e-3, 3000
TEACHER_NOISE = 0.15  # shows the student how to recover, and the critic what other actions are worth
STRAYS_ABOVE, STRAYING_CORRELATION = 0.7, 0.97  # a quarter of the time, in spells of some tens of decisions


def stage_of(algorithm: Algorithm[Any]) -> float:
    """Return the handover's stage. The first takes at most half of the run."""
    if not algorithm.settings.handover_steps:
        return LAST_STAGE
    return max(algorithm.experience.steps / _length(algorithm), 2 * algorithm.experience.share_done)


def _length(algorithm: Algorithm[Any]) -> int:
    """Return the decisions in one stage. Those before a critic's first updates come on top."""
    settings = algorithm.settings
    waiting = settings.group(ReplaySettings).warmup_steps or 2 * (settings.group(RolloutSettings).rollout_size or 0)
    return int(settings.handover_steps + waiting)


class Handover:
    def __init__(self, algorithm: Algorithm[Any], lessons: Mapping[int, Distillation], copied: Collection[int]) -> None:
        """Take each role's lesson. The roles that are `copied` have the earlier weights already."""
        self._algorithm, self._lessons = algorithm, lessons
        rate = algorithm.settings.policy_lr
        self._students = {
            role: lesson.optimiser(COPYING_RATE, True) for role, lesson in lessons.items() if role not in copied
        }
        self._anchors = {role: lesson.optimiser(rate, False) for role, lesson in lessons.items()}
        self._held = [parameter for role in lessons for parameter in algorithm.held_parameters(role)]
        self._learns_from_replay = isinstance(algorithm, OffPolicyAlgorithm) and not algorithm.settings.deterministic
        specs = [role.spec.actions for role in algorithm.team.roles]
        self._noises = [SlotNoise(1 + spec.continuous + spec.choices, [STRAYING_CORRELATION]) for spec in specs]
        self._trained_decisions = float(algorithm.experience.steps)

    @property
    def stage(self) -> float:
        return stage_of(self._algorithm)

    @property
    def is_copying(self) -> bool:
        return bool(self._students) and self.stage < 1

    def advise(self, role: int, request: DecisionRequest, observations: Sequence[Array], chosen: Actions) -> Actions:
        """Return the actions to take, given those that the algorithm chose."""
        if role not in self._lessons:
            return chosen
        advice = self._lessons[role].observe(request, observations, chosen)
        if role in self._students and self.stage < 0.5:
            noisy = self._algorithm.rng.normal(advice.best.continuous, TEACHER_NOISE).clip(-1, 1)
            chosen = replace(chosen, continuous=noisy.astype(np.float32), discrete=advice.sampled)
        return self._straying(role, request, chosen) if self._learns_from_replay and self.stage < 2 else chosen

    def _straying(self, role: int, request: DecisionRequest, chosen: Actions) -> Actions:
        """Add spells of random play. A critic that has seen only success is flat, and its actor drifts."""
        spec = self._algorithm.team.roles[role].spec.actions
        noise = self._noises[role].sample(request, self._algorithm.rng)
        strays, continuous, scores = np.split(noise, [1, 1 + spec.continuous], 1)
        return replace(
            chosen,
            continuous=np.where(strays > STRAYS_ABOVE, continuous.clip(-1, 1), chosen.continuous),
            discrete=np.where(
                strays > STRAYS_ABOVE, best_allowed(spec, scores, request.inputs["allowed"]), chosen.discrete
            ),
        )

    @property
    def _freedom(self) -> float:
        return float(np.clip((self.stage - 1) / (LAST_STAGE - 1), 0, 1))

    @contextlib.contextmanager
    def restraining(self) -> Iterator[None]:
        """Let the actors keep only a share of the updates that run within this context."""
        before = [parameter.detach().clone() for parameter in self._held]
        yield
        with torch.no_grad():
            for parameter, old in zip(self._held, before, strict=True):
                parameter.lerp_(old, 1 - self._freedom)

    def learn(self, updates: int) -> list[Metrics]:
        """Take the steps towards the earlier policy that follow that many updates of the algorithm."""
        optimisers, faded = self._anchors, max(self._freedom, 1 - self._freedom)
        if copying := self.stage < 1:
            every = float(np.clip(_length(self._algorithm) / COPYING_UPDATES, 1, 4))
            updates = int((self._algorithm.experience.steps - self._trained_decisions) / every)
            self._trained_decisions += updates * every
            optimisers, faded = self._students, self.stage
        metrics: list[Metrics] = []
        for role, optimiser in list(optimisers.items()) * updates:
            if (loss := self._lessons[role].loss(all_actions=copying)) is not None:
                optimiser.descend(loss, faded)
                metrics.append({"Losses/Distillation Loss": loss.detach()})
        return metrics
