"""Stops a run whose evaluations have ceased to improve: `--set 'run.callbacks={use: patience, evaluations: 5}'`"""

from unity_rl import Callback


class Patience(Callback):
    name = "patience"  # under which checkpoints keep its state

    def __init__(self, evaluations: int = 3):
        self.evaluations = evaluations

    def on_start(self):
        self.scores = self.saved.get("scores", [])

    def on_evaluation(self, evaluation, scalars):
        if evaluation.judged:
            self.scores.append(sum(score.mean for score in evaluation.judged.values()))
            if len(self.scores) - 1 - self.scores.index(max(self.scores)) >= self.evaluations:
                self.stop(f"no better in {self.evaluations} evaluations")

    def state(self):
        return {"scores": self.scores}
