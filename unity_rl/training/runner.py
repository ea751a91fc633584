"""The one training loop. All else that a run does is a callback."""

import time
from collections.abc import Mapping, Sequence

from unity_rl.adapters.opening import speaks_unity
from unity_rl.algorithms.objective import Metrics
from unity_rl.evaluation.readings import Reading
from unity_rl.evaluation.scores import Evaluation
from unity_rl.evaluation.scoring import Scoring
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.experience.episodes import Episode
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.migrations import Json
from unity_rl.steps import Actions, Step
from unity_rl.training.episode_history import EpisodeHistory, Finished
from unity_rl.training.evaluation.candidates import Candidate
from unity_rl.training.evaluation.horizon import Horizon
from unity_rl.training.evaluation.shared_step import SharedStep
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.time_split import TimeSplit
from unity_rl.training.trainer_group import TrainerGroup

Scalars = dict[str, Metrics]  # by behaviour


class Callback:
    """Hooks into a run's events. Each event reaches the callbacks in order, and `on_end` in reverse."""

    name = ""  # the key of its state in a checkpoint

    def __init__(self, runner: "Runner | None" = None) -> None:
        if runner:
            self.attach(runner)

    def attach(self, runner: "Runner") -> None:
        self.runner = runner
        self.group = runner.group
        self.saved: Json = self.group.saved.state["callbacks"].get(self.name, {}) if self.group.saved else {}

    @property
    def steps(self) -> int:
        return self.group.steps

    def stop(self, reason: str = "a callback stopped it") -> None:
        """Stop the run. It then evaluates, saves and exports, as at any end."""
        self.runner.stop_reason = self.runner.stop_reason or reason or "stopped"

    def on_start(self) -> None: ...

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        """Handle a step that has been stored and learnt from. What it adds to `scalars` is logged.

        The players simulate meanwhile, so leave the scene alone.
        """
        for episode in finished.episodes:
            self.on_episode(episode)

    def on_episode(self, episode: Episode) -> None:
        """Handle a training episode that has ended."""

    def on_step(self) -> None:
        """Handle a new step: the players have reported, and wait for their actions."""

    def on_export(self, models: Mapping[str, Sequence[bytes]]) -> None:
        """Handle the latest policies, which have been exported and are about to be evaluated."""

    def on_scoring_start(self, scoring: Scoring, candidate: Candidate, scene: TrackedEnv) -> None:
        """Handle a scoring that is about to begin, in which one step's policies play every trained brain."""

    def on_scoring(self, scoring: Scoring) -> None:
        """Handle one more exchange of an evaluation for which training has stopped."""

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        """Handle the scores of the policies of `evaluation.policy_step`."""

    def on_yardstick(self, reading: Reading) -> None:
        """Handle one side's score against a fixed opponent, in a scene with rivals."""

    def on_end(self, failed: bool) -> None: ...

    def state(self) -> Json:
        """Return what a checkpoint should keep. A resumed run finds it in `saved`."""
        return {}

    def status(self) -> Json:
        """Return its entries for status.json."""
        return {}

    def allows_early_stop(self) -> bool:
        """Return whether the run may stop now, at its target or because it has stopped improving."""
        return True


class Runner:
    """Exchanges steps with the scene, has the trainers act and learn, and tells the callbacks."""

    def __init__(self, env: TrackedEnv, group: TrainerGroup, folder: RunFolder, interrupts: Interrupts) -> None:
        self.env = env
        self.group = group
        self.folder = folder
        self.interrupts = interrupts
        self.callbacks: list[Callback] = []
        self.episodes = EpisodeHistory(group.saved.state["episodes"] if group.saved else {})
        self.horizon = Horizon(group)
        self.stop_reason = ""
        self.actions: Mapping[str, Actions] = {}  # the trainers' for the latest step
        self.wants_reset = False
        self.wants_checkpoint = False
        self.may_be_done = False  # a policy seems to meet the target, and is being scored to be sure
        self.wants_fresh_score = False  # of the best policies at the end, for comparing this run with others
        self.time_split = TimeSplit(group)
        self._players_run_apart = speaks_unity(group.config.env)  # in processes of their own
        self._stored_exchange = env.roster.exchanges - 1
        self._began = time.monotonic() - (group.saved.state["callbacks"]["reports"]["seconds"] if group.saved else 0)

    def run(self) -> str:
        """Train from the scene's latest step on, and return why it stopped."""
        for callback in self.callbacks:
            callback.on_start()
        self.time_split = TimeSplit(self.group)  # again, so that starting up is left out
        try:
            while not self.stop_reason:
                self._exchange()
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
        except Exception:
            self._end(failed=True)
            raise
        self.group.finish_updates()
        self._end(failed=False)
        return self.stop_reason

    def _end(self, failed: bool) -> None:
        self.interrupts.end_grace()
        for callback in reversed(self.callbacks):
            callback.on_end(failed)

    def _exchange(self) -> None:
        """Act on the latest step, learn from it while the players simulate, and receive the next."""
        env = self.env
        group = self.group
        clock = self.time_split
        # Steps that the trainers did not see, such as those of a GIF, leave a gap in every episode.
        missed_steps = env.roster.exchanges > self._stored_exchange + 1
        self._stored_exchange = env.roster.exchanges
        answers = env.exported_answers(self.horizon.in_force)
        clock.lap("evaluation")
        # Agents that are being scored get the exported models' actions, and the others get the trainers'.
        shared = SharedStep(env.latest, answers, env.roster, group, missed_steps)
        self.actions = group.act(shared.for_trainers)
        sent = shared.merge(self.actions)
        clock.lap("inference")
        clock.exchange(env.send, sent)
        group.self_play.holds_turn = env.scoring is not None
        stored = group.observe(shared.for_trainers, self.actions)  # until `receive`, the players simulate as we learn
        if self.may_be_done:
            group.forgo_updates()
        scalars = group.update(overlapping=self._players_run_apart)
        clock.lap("learning")
        finished = self.episodes.update(env.latest, env.roster, group.self_play.opposing)
        for callback in self.callbacks:
            callback.on_update(stored, finished, scalars)
        clock.lap("reports and saving")
        with self.interrupts.allowed():
            clock.exchange(env.receive)
        self._stop_at_length()
        if self.interrupts.requested:
            self.stop_reason = self.stop_reason or "interrupted"
        if self.stop_reason:  # before the last policies are scored
            group.finish_updates()
        for callback in self.callbacks:
            callback.on_step()
        clock.lap("reports and saving")
        if self.wants_reset and not self.stop_reason:
            with self.interrupts.allowed():
                clock.exchange(env.reset)
            self.wants_reset = False

    def _stop_at_length(self) -> None:
        counter = self.group.counter
        counter.episodes = self.episodes.count
        counter.seconds = time.monotonic() - self._began
        if counter.progress() >= 1 and not self.stop_reason:
            shares = {"episodes done": counter.episode_progress, "minutes done": counter.time_progress}
            self.stop_reason = next((reason for reason, share in shares.items() if share >= 1), "steps done")

    def status(self) -> Json:
        return {key: value for callback in self.callbacks for key, value in callback.status().items()}
