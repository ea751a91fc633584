"""The one training loop. All else that a run does is a callback."""

from collections.abc import Mapping

from unity_rl.adapters.base import Env
from unity_rl.algorithms.base import Metrics
from unity_rl.evaluation.scores import Evaluation
from unity_rl.experience.episodes import Episode, EpisodeHistory, Finished
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.migrations import Json
from unity_rl.spec import Actions, Step
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.time_split import TimeSplit
from unity_rl.training.trainer_group import TrainerGroup

Scalars = dict[str, Metrics]  # by behaviour


class Callback:
    """Each event reaches the callbacks in order, and `on_end` in reverse."""

    name = ""  # the key of its state in a checkpoint

    def __init__(self, runner: "Runner | None" = None) -> None:
        if runner:
            self.attach(runner)

    def attach(self, runner: "Runner") -> None:
        self.runner, self.group = runner, runner.group
        self.saved: Json = self.group.saved.state["callbacks"].get(self.name, {}) if self.group.saved else {}

    @property
    def steps(self) -> int:
        return self.group.steps

    def stop(self, reason: str = "a callback stopped it") -> None:
        """The run then evaluates, saves and exports, as at any end."""
        self.runner.stop_reason = self.runner.stop_reason or reason or "stopped"

    def on_start(self) -> None: ...

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        """While the players simulate, so leave the scene alone. What it adds to `scalars` is logged."""
        for episode in finished.episodes:
            self.on_episode(episode)

    def on_episode(self, episode: Episode) -> None:
        """A training episode has ended."""

    def on_step(self) -> None:
        """The players wait. After playing in the scene, set `runner.wants_reset`."""

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None: ...

    def on_end(self, failed: bool) -> None: ...

    def state(self) -> Json:
        """For a checkpoint. A resumed run finds it in `saved`."""
        return {}

    def status(self) -> Json:
        """For status.json."""
        return {}

    def allows_early_stop(self) -> bool:
        return True


class Runner:
    def __init__(self, env: Env, group: TrainerGroup, folder: RunFolder, interrupts: Interrupts) -> None:
        self.env, self.group, self.folder, self.interrupts = env, group, folder, interrupts
        self.callbacks: list[Callback] = []
        self.episodes = EpisodeHistory(group.saved.state["episodes"] if group.saved else {})
        self.stop_reason = ""
        self.actions: Mapping[str, Actions] = {}  # those that answered the latest step
        self.wants_reset = self.wants_checkpoint = False

    def run(self, step: Step) -> str:
        """Train from that step on, and return why it stopped."""
        for callback in self.callbacks:
            callback.on_start()
        self.time_split = TimeSplit(self.group)  # only now, so that starting up is left out
        try:
            while not self.stop_reason:
                step = self._round(step)
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
        except Exception:
            for callback in reversed(self.callbacks):
                callback.on_end(failed=True)
            raise
        for callback in reversed(self.callbacks):
            callback.on_end(failed=False)
        return self.stop_reason

    def _round(self, step: Step) -> Step:
        env, group, clock = self.env, self.group, self.time_split
        self.actions = actions = group.act(step)
        clock.lap("inference")
        clock.exchange(env.send, actions)
        stored = group.observe(step, actions)  # from here to `receive`, the players simulate while we learn
        scalars = group.update()
        clock.lap("learning")
        finished = self.episodes.update(stored)
        for callback in self.callbacks:
            callback.on_update(stored, finished, scalars)
        clock.lap("reports and saving")
        with self.interrupts.allowed():
            step = clock.exchange(env.receive)
        self._stop_at_length()
        for callback in self.callbacks:
            callback.on_step()
        clock.lap("reports and saving")
        if self.wants_reset and not self.stop_reason:
            with self.interrupts.allowed():
                step, self.wants_reset = clock.exchange(env.reset), False
        return step

    def _stop_at_length(self) -> None:
        counter = self.group.counter
        counter.episodes = self.episodes.count
        if counter.progress() >= 1 and not self.stop_reason:
            self.stop_reason = "episodes done" if counter.episode_progress >= 1 else "steps done"

    def status(self) -> Json:
        return {key: value for callback in self.callbacks for key, value in callback.status().items()}
