"""Evaluates a run on demonstrations: against those that were held out, and in the scene if there is one."""

import copy
import logging
import math
from dataclasses import replace

import numpy as np
import torch

from unity_rl.algorithms.offline import OfflineAlgorithm
from unity_rl.evaluation.scores import Evaluation
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.steps import Actions, Records, policy_inputs
from unity_rl.training.callbacks.evaluator import Evaluator
from unity_rl.training.imitation import CHUNK, Demonstrations
from unity_rl.training.runner import Runner
from unity_rl.training.team_trainer import Best

log = logging.getLogger(__name__)
JUDGINGS, JUDGINGS_IN_A_SCENE = 20, 5


class HeldOutEvaluator(Evaluator):
    def __init__(self, runner: Runner, scene: TrackedEnv | None, demonstrations: Demonstrations) -> None:
        super().__init__(runner, scene or runner.env)
        self._has_scene = scene is not None
        (trainer,), episodes = self.group.trainers, demonstrations.held_out
        assert isinstance(trainer.algorithm, OfflineAlgorithm)
        self._algorithm, self._spec = trainer.algorithm, demonstrations.spec
        records = Records.join([episode.records(0, len(episode)) for episode in episodes])
        self._actions = Actions.join([episode.actions for episode in episodes])
        self._held_out = replace(records, allowed=records.allowed | demonstrations.taken(self._actions))
        self._baselines = _blind_baselines(
            Actions.join([episode.actions for episode in demonstrations.training]), self._actions
        )
        log.info(f"Learning from {trainer.buffer.transitions:,} decisions; {len(self._held_out):,} are held out.")

    def on_start(self) -> None:
        """Nothing is scored beside training, which does not play."""

    def on_step(self) -> None:
        usual = math.ceil(self.group.counter.length / (JUDGINGS_IN_A_SCENE if self._has_scene else JUDGINGS))
        is_due = self.group.steps % (self._settings.every or usual) == 0
        if not self._has_scene:
            if is_due or self.runner.stop_reason:
                self._keep_if_closest_to_the_expert()
            return
        if is_due and not self.runner.stop_reason and self._referee.challenge(is_last=False, figures=self.figures()):
            self._referee.play_out(repeats=True)  # at once, since training does not play in the scene
        self.stop_if_due()

    def _keep_if_closest_to_the_expert(self) -> None:
        (trainer,), figures, step = self.group.trainers, self.figures(), self.group.steps
        self._referee.announce(Evaluation({}, {}, 0, policy_step=step), figures)
        score = -figures[self._algorithm.held_out_loss]
        if trainer.best is None or score >= trainer.best.score:
            actors = copy.deepcopy(trainer.algorithm.policies.state_dict())
            trainer.best = Best(score, {}, actors, figures, step=step)
        self.closed_at = step

    def figures(self) -> dict[str, float]:
        """Return the algorithm's figures over the held-out decisions, and those of a policy that sees nothing."""
        chunks = [slice(start, start + CHUNK) for start in range(0, len(self._held_out), CHUNK)]
        judged = [
            self._algorithm.judge(policy_inputs(self._spec, self._held_out.take(rows)), self._actions.take(rows))
            for rows in chunks
        ]
        return {name: float(torch.cat([part[name] for part in judged]).mean()) for name in judged[0]} | self._baselines


def _blind_baselines(training: Actions, held_out: Actions) -> dict[str, float]:
    """Return how well the commonest choice, and the median continuous action, match the held-out actions."""
    baselines = {}
    if training.discrete.size:
        choices, counts = np.unique(training.discrete, axis=0, return_counts=True)
        baselines["commonest_action_agreement"] = float((held_out.discrete == choices[counts.argmax()]).all(1).mean())
    if training.continuous.size:
        errors = held_out.continuous.clip(-1, 1) - np.median(training.continuous.clip(-1, 1), axis=0)
        baselines["median_action_error"] = float(np.abs(errors).mean())
    return baselines
