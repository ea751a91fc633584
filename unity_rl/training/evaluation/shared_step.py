"""Divides a step between the trainers and the exported models that are being scored."""

from collections.abc import Mapping
from dataclasses import replace

from unity_rl.evaluation.roster import Roster
from unity_rl.evaluation.tracked_env import Answers
from unity_rl.steps import Actions, BrainStep, Step
from unity_rl.training.trainer_group import TrainerGroup


class SharedStep:
    """One step as the trainers see it, and the merging of their actions with the exported models'.

    An off-policy trainer sees the exported models' agents, and learns from what they do. No other does.
    """

    def __init__(
        self, step: Step, answers: Mapping[str, Answers], roster: Roster, group: TrainerGroup, missed_steps: bool
    ) -> None:
        self._answers = answers
        self._hidden_brains = {brain for brain in answers if not group.learns_from_any_policy(brain)}
        self.for_trainers = step
        if missed_steps:
            players = {seat.player for seats in roster.seats.values() for seat in seats}
            self.for_trainers = replace(step, restarted=sorted(players))
        leaving = [episode for episode in roster.changes.handed_over if episode.seat.brain in self._hidden_brains]
        if self._hidden_brains:
            brains = dict(step.brains)
            for brain in self._hidden_brains:
                terminals, decisions = step.brains[brain]
                brains[brain] = BrainStep(terminals, decisions.take(~answers[brain].rows))
            dropped = [*step.dropped, *(episode.agent for episode in leaving if episode.lineup)]
            self.for_trainers = replace(self.for_trainers, brains=brains, dropped=dropped)

    def merge(self, explored: Mapping[str, Actions]) -> dict[str, Actions]:
        """Return the actions to send. The exported models' also replace those in `explored`, to be stored."""
        sent = dict(explored)
        for brain, (rows, exported) in self._answers.items():
            if brain not in self._hidden_brains:
                explored[brain].put(rows, exported.take(rows))
                continue
            sent[brain] = exported
            if brain in explored:
                exported.put(~rows, explored[brain])
        return sent
