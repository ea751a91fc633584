"""The one training loop, and what surrounds it: evaluation, saving and stopping."""

import dataclasses
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from unity_rl.adapters.base import Env
from unity_rl.errors import RunError, UnityRLError
from unity_rl.files import safe_name, unless_held
from unity_rl.spec import Step, behavior_of
from unity_rl.training.agent import Agent
from unity_rl.training.checkpoints import Checkpoint, Saver
from unity_rl.training.coach import Coach
from unity_rl.training.configuring import as_resolved
from unity_rl.training.curriculum import Curriculum
from unity_rl.training.evaluation import Evaluation, Player, run_evaluation
from unity_rl.training.filming import film_run
from unity_rl.training.folder import RunFolder, write_models
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.planning import Plan
from unity_rl.training.reporter import Reporter
from unity_rl.training.time_split import TimeSplit

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Session:
    """What a trainer works with. Learning from demonstrations needs no `env`."""

    env: Env | None
    agent: Agent
    folder: RunFolder
    reporter: Reporter
    interrupts: Interrupts
    resumed: Checkpoint | None
    curriculum: Curriculum


class Trainer:
    def __init__(self, session: Session) -> None:
        self.env, self.agent, self.folder = session.env, session.agent, session.folder
        self.reporter, self._interrupts, self.config = session.reporter, session.interrupts, session.agent.config
        self._saver = Saver(self.folder, session.resumed)
        self.coach = Coach(self.env, self.agent, session.curriculum, self.reporter.board)
        self._length = self.agent.quotas.length
        self._evaluation_cap = self.config.eval.max_steps or max(self._length // 5, 50_000)
        evaluation: list[int] = session.resumed.state["evaluation"] if session.resumed else [0, 0]
        self._evaluated_at, self._evaluation_steps = evaluation
        self._next_consideration = self._saved_squads = 0
        self._described: list[Plan] = []
        self.models: list[Path] = []  # the best policies, but for any that could not be brought up to date
        self._next_checkpoint = 0.0
        self.time_split: TimeSplit | None = None  # learning from demonstrations has none

    def run(self, step: Step | None) -> str:
        """Train from that step on, and return why it stopped. However it ends, the policies are exported."""
        try:
            self.save()
            try:
                reason = self._train(step)
            except KeyboardInterrupt:
                reason = "interrupted"
            except (UnityRLError, MemoryError):
                self._save_what_is_sound()
                raise
            self.save()
            self.reporter.plot()
            if self.time_split:
                log.info(self.time_split)
        except OSError as error:
            raise RunError(
                f"Cannot write to {self.folder.path}: {error}. The earlier checkpoints are whole: free some space or "
                "mend the permissions, then go on with --resume."
            ) from error
        return reason

    def _train(self, step: Step | None) -> str:
        env, agent, run = self.env, self.agent, self.config.run
        assert env and step
        split = self.time_split = TimeSplit(self.config.env)
        while True:
            actions = agent.act(step)
            split.lap("inference")
            split.exchange(env.send, actions)
            own = agent.league.learners_part(step)
            agent.observe(step, actions)  # from here to `receive`, the players simulate while we learn
            losses = agent.update()
            split.lap("learning")
            self.reporter.note_step(own, agent.steps, self.coach.follow(own, losses))
            split.lap("reports and saving")
            with self._interrupts.allowed():
                step = split.exchange(env.receive)
            agent.least_progress = self.reporter.episodes / run.episodes if run.episodes else 0
            is_over, resets = agent.progress() >= 1, self.coach.take_reset()
            if is_over or self._is_evaluation_due():
                evaluation = self._evaluate()
                split.lap("evaluation")
                if self._reaches_target(evaluation):
                    return "target reached"
                if is_over:
                    return "episodes done" if agent.least_progress >= 1 else "steps done"
                resets = True
            if resets:
                with self._interrupts.allowed():
                    step = split.exchange(env.reset)
            self._save_if_due()
            split.lap("reports and saving")

    def _is_evaluation_due(self) -> bool:
        steps, since = self.agent.steps, self.agent.steps - self._evaluated_at
        if self.config.eval.every:
            return since >= self.config.eval.every
        if steps < self._next_consideration:
            return False
        self._next_consideration = steps + min(self._length // 100, 500)
        recent = [list(episodes)[-20:] for episodes in self.reporter.recent.values()]
        target = self.config.run.target_return
        promising = target is not None and recent and all(fmean(total for total, _ in own) >= target for own in recent)
        agents = sum(squad.plan.lanes * squad.team.size for squad in self.agent.squads)
        episodes = math.ceil(self._evaluation_episodes() * len(self.agent.brains) / agents) * agents
        cost = min(episodes * self._episode_length(), self._evaluation_cap)
        # An evaluation resets the scene, so it must also leave training episodes the time to end.
        advance = 0 if target is None else self._length / 8  # an early success saves the rest of the run
        spare = (
            self._evaluation_steps + cost <= min(steps / 4 + advance, self._length / 4)
            and since >= 2 * cost
            and steps + cost < self._length
        )
        return spare and (bool(promising) or since >= self._length / 20)

    def _episode_length(self) -> int:
        """The longest so far, those still running included."""
        return max(1, *(squad.learner.longest_episode for squad in self.agent.squads))

    def _evaluation_episodes(self) -> int:
        """The more there are, the less luck decides which policy is best. One evaluation may take 1% of the run."""
        affordable = self._length / 100 / self._episode_length() / len(self.agent.brains)
        return self.config.eval.episodes or int(min(max(affordable, 10), 100))

    def _evaluate(self, figures: Mapping[str, float] | None = None) -> Evaluation:
        assert self.env
        evaluation = self._play(self.agent.policy(self.env))
        self.coach.review(evaluation, self._play)
        self._evaluated_at = self.agent.steps
        self.reporter.note_evaluation(evaluation, self.agent.steps)
        for squad in self.agent.squads:
            own = {brain: s for brain, s in evaluation.brains.items() if behavior_of(brain) in squad.team.role_of}
            if own and self.agent.league.members.keys() & squad.team.role_of.keys():
                squad.best = None  # under self-play the latest is best
            if own and squad.offer(fmean(score.mean for score in own.values()), own, figures or {}):
                self._next_checkpoint = 0
        if self.config.gif.every_evaluation:
            policy = self.agent.policy(self.env)
            with self._interrupts.allowed():
                film_run(self.env, policy, self.coach.config, self.folder.path / "gifs" / f"{self.agent.steps:09d}.gif")
        return evaluation

    def _play(self, player: Player) -> Evaluation:
        assert self.env
        with self._interrupts.allowed():
            evaluation = run_evaluation(self.env, player, self._evaluation_episodes(), self._evaluation_cap)
        self._evaluation_steps += evaluation.steps
        return evaluation

    def _reaches_target(self, evaluation: Evaluation) -> bool:
        trained = self.agent.trained
        means = [score.mean for brain, score in evaluation.brains.items() if behavior_of(brain) in trained]
        target = self.config.run.target_return
        return target is not None and self.coach.curriculum.at_last_lessons and min(means, default=-math.inf) >= target

    def _save_if_due(self) -> None:
        if time.monotonic() >= self._next_checkpoint or len(self.agent.squads) > self._saved_squads:
            self.save()

    def save(self) -> None:
        self.coach.keep_latest_as_best()
        latest, best = self.agent.export(), self.agent.export(best=True)
        if self._described != [squad.plan for squad in self.agent.squads]:
            with unless_held():
                self._describe({behavior: len(models) for behavior, models in latest.items()})
        self._saved_squads = len(self.agent.squads)
        progress = {
            "steps": self.agent.steps,
            "evaluation": [self._evaluated_at, self._evaluation_steps],
            "reporter": self.reporter.state(self.agent.steps),
        }
        with unless_held():
            self._saver.save(self.agent.squads, progress | self.coach.state(), self.agent.league.files())
        with unless_held():
            self.folder.write_status(self.coach.status())
        remedy = "It is out of date until the next save, or `unity-rl export`."
        write_models(self.folder.final, latest, remedy)
        self.models = write_models(self.folder.path, best, remedy)
        self._next_checkpoint = time.monotonic() + self.config.run.checkpoint_seconds

    def _describe(self, model_counts: Mapping[str, int]) -> None:
        squads, self._length = self.agent.squads, self.agent.quotas.length  # a late behaviour brings its max_steps
        settings = {
            behavior: {"algo": squad.plan.algo, **squad.learner.settings.model_dump(mode="json")}
            for squad in squads
            for behavior in squad.team.role_of
        }
        resolved = as_resolved(self.config.replace(run={"id": self.folder.path.name}), settings)
        if self.env is None:
            resolved["env"] = self.config.env.model_dump(mode="json", exclude_defaults=True)
        self.folder.describe(resolved, [dataclasses.asdict(squad.team) for squad in squads], model_counts)
        for behavior, own in settings.items():
            text = "\n".join(f"\t{key}: {value}" for key, value in own.items())
            self.reporter.board.text(safe_name(behavior), "Hyperparameters", text)
        self._described = [squad.plan for squad in squads]

    def _save_what_is_sound(self) -> None:
        try:
            self.save()
            self.reporter.plot()
        except (UnityRLError, OSError):
            log.info("The latest state is not saved, so the checkpoint before it stands.")
        log.info(f"The policies learnt so far are in {self.folder.path}. --resume goes on from there.")
