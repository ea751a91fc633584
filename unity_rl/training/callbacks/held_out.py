"""Evaluates a run on demonstrations: against those that were held out, and in the scene if there is one."""

import logging
import math
from dataclasses import replace

import numpy as np
import torch

from unity_rl.adapters.base import Env
from unity_rl.algorithms.inverse_q.update import InverseQ
from unity_rl.spec import Actions, Records, policy_inputs
from unity_rl.training.callbacks.evaluator import Evaluator
from unity_rl.training.imitation import CHUNK, Demonstrations
from unity_rl.training.runner import Runner

log = logging.getLogger(__name__)
JUDGINGS, JUDGINGS_IN_A_SCENE = 20, 5


class HeldOutEvaluator(Evaluator):
    def __init__(self, runner: Runner, env: Env | None, demonstrations: Demonstrations) -> None:
        super().__init__(runner, env)
        (trainer,), episodes = self.group.trainers, demonstrations.held_out
        assert isinstance(trainer.algorithm, InverseQ)
        self._algorithm, self._spec = trainer.algorithm, demonstrations.spec
        records = Records.join([episode.records(0, len(episode)) for episode in episodes])
        self._actions = Actions.join([episode.actions for episode in episodes])
        self._held_out = replace(records, allowed=records.allowed | demonstrations.taken(self._actions))
        seen = np.concatenate([episode.actions.discrete for episode in demonstrations.training])
        choices, counts = np.unique(seen, axis=0, return_counts=True)
        self._commonest = float((self._actions.discrete == choices[counts.argmax()]).all(1).mean())
        log.info(f"Learning from {trainer.buffer.transitions:,} decisions; {len(self._held_out):,} are held out.")

    def on_step(self) -> None:
        self._score_again_after_resuming()
        usual = math.ceil(self.group.counter.length / (JUDGINGS_IN_A_SCENE if self._env else JUDGINGS))
        if self.runner.stop_reason or self.group.steps % (self._settings.every or usual) == 0:
            self._evaluate(self._judge() | {"commonest_action_agreement": self._commonest})

    def _judge(self) -> dict[str, float]:
        """Only the expert's action is known, not its distribution, so KL is minus that action's log probability."""
        spec, head = self._spec, self._algorithm.head
        chunks = [self._held_out.take(slice(start, start + CHUNK)) for start in range(0, len(self._held_out), CHUNK)]
        predictions = [self._algorithm.predict(policy_inputs(spec, chunk)) for chunk in chunks]
        expert, figures = torch.from_numpy(self._actions.discrete), {}
        for prefix, parts in (("", [p.policy for p in predictions]), ("cloning_", [p.cloning for p in predictions])):
            log_probabilities = torch.cat(parts)
            figures[f"{prefix}agreement"] = float((head.best(log_probabilities) == expert).all(1).float().mean())
            figures[f"{prefix}kl"] = float(-(log_probabilities * head.one_hot(expert)).sum(1).mean())
        return figures
