"""Records a run's GIFs: at each evaluation if asked, and at its end."""

import logging
from collections.abc import Mapping, Sequence

from unity_rl.adapters.opening import is_foreign
from unity_rl.errors import UnityRLError
from unity_rl.evaluation.gifs import record_run_gif
from unity_rl.evaluation.scores import Evaluation
from unity_rl.evaluation.tracked_env import TrackedEnv
from unity_rl.files import WarnOnFailure, unless_held
from unity_rl.onnx_export.policy import Policy
from unity_rl.scenes import SCENES
from unity_rl.training.runner import Callback, Runner, Scalars

log = logging.getLogger(__name__)


class Gifs(Callback):
    def __init__(self, runner: Runner, env: TrackedEnv) -> None:
        super().__init__(runner)
        self._env = env
        self._exported: Mapping[str, Sequence[bytes]] = {}  # the models that are being evaluated
        self._due: list[tuple[int, Mapping[str, Sequence[bytes]]]] = []  # evaluated ones, with their step
        self._warn_on_failure = WarnOnFailure("That GIF is left out.")

    def on_export(self, models: Mapping[str, Sequence[bytes]]) -> None:
        self._exported = models

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        if self.group.config.gif.every_evaluation and self._exported:
            self._due.append((evaluation.policy_step, self._exported))
        self._exported = {}  # a step gets one GIF, even if its other form is scored too

    def on_step(self) -> None:
        """Record once the best policy is kept, so that a failed or interrupted GIF cannot cost it."""
        while self._due and not self._env.scoring:
            step, models = self._due.pop(0)
            with self._warn_on_failure:
                self._record(f"gifs/{step:09d}.gif", models)
            self.runner.time_split.lap("evaluation")

    def on_end(self, failed: bool) -> None:
        config = self.group.config
        draws_itself = config.env.path in SCENES or is_foreign(config.env)
        is_wanted = draws_itself if config.gif.final is None else config.gif.final
        if is_wanted and not (failed or self.runner.interrupts.requested):
            try:
                self._record("episode.gif", self.group.export(best=True))
            except KeyboardInterrupt:
                log.info("No episode.gif was recorded; `unity-rl record` makes one.")
            except (UnityRLError, OSError) as error:
                log.warning(f"No episode.gif was recorded: {error}")

    def _record(self, name: str, models: Mapping[str, Sequence[bytes]]) -> None:
        config = self.group.config
        teams = [trainer.team for trainer in self.group.trainers]
        policy = Policy(self._env.brains, self.group.load_models(models), teams)
        config = config.replace(env={"parameters": config.parameters_at(self.runner.status()["lessons"])})
        with self.runner.interrupts.allowed(), unless_held("That GIF is left out."):
            record_run_gif(self._env, policy, config, self.runner.folder.path / name, self.runner.horizon.natural)
