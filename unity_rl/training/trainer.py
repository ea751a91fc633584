"""The one training loop."""

import dataclasses
import logging
import math
import time
from statistics import fmean

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import is_foreign, open_players
from unity_rl.config.settings import Config
from unity_rl.errors import UnityRLError
from unity_rl.export.model import Model
from unity_rl.export.policy import Policy
from unity_rl.files import safe_name
from unity_rl.scenes import SCENES
from unity_rl.spec import Step, behavior_of
from unity_rl.training import checkpoints
from unity_rl.training.agent import Agent
from unity_rl.training.configuring import as_resolved
from unity_rl.training.evaluation import Evaluation, Score, run_evaluation
from unity_rl.training.filming import film, with_camera
from unity_rl.training.folder import RunFolder, write_models
from unity_rl.training.interrupts import Interrupts
from unity_rl.training.reporter import Reporter

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Best:
    score: float
    brains: dict[str, Score]
    actors: checkpoints.Weights
    models: dict[str, list[bytes]]


class Trainer:
    def __init__(self, env: Env, agent: Agent, folder: RunFolder, reporter: Reporter, interrupts: Interrupts) -> None:
        self.env, self.agent, self.folder, self.reporter = env, agent, folder, reporter
        self.config: Config = agent.config
        self.best: dict[int, _Best] = {}  # by squad: a team's policies are kept together
        self._interrupts = interrupts
        self._length = self.config.run.steps or 1
        self._evaluation_cap = self.config.eval.max_steps or max(self._length // 5, 50_000)
        self._evaluated_at = self._evaluation_steps = self._next_consideration = self._described_squads = 0
        self._next_checkpoint = time.monotonic() + self.config.run.checkpoint_seconds

    def run(self, step: Step) -> str:
        """Train from that step on, and return why it stopped. However it ends, the policies are exported."""
        try:
            reason = self._train(step)
        except KeyboardInterrupt:
            reason = "interrupted"
        except Exception:
            self._save_what_is_sound()
            raise
        self.save()
        return reason

    def _train(self, step: Step) -> str:
        env, agent, run = self.env, self.agent, self.config.run
        while True:
            if len(agent.squads) > self._described_squads:
                self._describe()
            actions = agent.act(step)
            env.send(actions)
            agent.observe(step, actions)  # from here to `receive`, the players simulate while we learn
            losses = agent.update()
            self.reporter.note_step(step, agent.steps, losses)
            with self._interrupts.allowed():
                step = env.receive()
            agent.least_progress = self.reporter.episodes / run.episodes if run.episodes else 0
            is_over = agent.steps >= self._length or agent.least_progress >= 1
            if is_over or self._is_evaluation_due():
                if self._reaches_target(self._evaluate()):
                    return "target reached"
                if is_over:
                    return "steps done" if agent.steps >= self._length else "episodes done"
                with self._interrupts.allowed():
                    step = env.reset()
            if time.monotonic() >= self._next_checkpoint:
                self.save()

    def _describe(self) -> None:
        """Export once before any time is spent, and write down the settings as resolved."""
        squads = self.agent.squads
        self._described_squads = len(squads)
        settings = {
            behavior: {"algo": squad.plan.algo, **squad.learner.settings.model_dump(mode="json")}
            for squad in squads
            for behavior in squad.team.role_of
        }
        resolved = as_resolved(self.config.replace(run={"id": self.folder.path.name}), settings)
        counts = {behavior: len(models) for behavior, models in self.agent.export().items()}
        self.folder.describe(resolved, [dataclasses.asdict(squad.team) for squad in squads], counts)
        for behavior, own in settings.items():
            self.reporter.board.text(
                safe_name(behavior), "Hyperparameters", "\n".join(f"\t{k}: {v}" for k, v in own.items())
            )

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
        # An evaluation resets the scene, so it must also leave training episodes the time to end.
        agents = sum(squad.plan.lanes * squad.team.size for squad in self.agent.squads)
        episodes = math.ceil(self.config.eval.episodes * len(self.agent.brains) / agents) * agents
        longest = max((length for own in recent for _, length in own), default=math.inf)
        cost = min(episodes * longest, self._evaluation_cap)
        spare = self._evaluation_steps + cost <= steps / 4 and since >= 2 * cost and steps + cost < self._length
        return spare and (bool(promising) or since >= self._length / 20)

    def _evaluate(self) -> Evaluation:
        policy = self.agent.policy()
        with self._interrupts.allowed():
            evaluation = run_evaluation(self.env, policy, self.config.eval.episodes, self._evaluation_cap)
        self._evaluated_at = self.agent.steps
        self._evaluation_steps += evaluation.steps
        self.reporter.note_evaluation(evaluation, self.agent.steps)
        for index, squad in enumerate(self.agent.squads):
            own = {
                brain: score for brain, score in evaluation.brains.items() if behavior_of(brain) in squad.team.role_of
            }
            score = fmean(score.mean for score in own.values()) if own else None
            if score is not None and (index not in self.best or score >= self.best[index].score):
                self.best[index] = _Best(score, own, checkpoints.snapshot(squad.learner.policies), squad.export())
                write_models(self.folder.path, self.best[index].models)
        if self.config.gif.every_evaluation:
            self.record(f"gifs/{self.agent.steps:09d}.gif", self.agent.policy())
        return evaluation

    def _reaches_target(self, evaluation: Evaluation) -> bool:
        trained = {behavior for squad in self.agent.squads for behavior in squad.team.role_of}
        means = [score.mean for brain, score in evaluation.brains.items() if behavior_of(brain) in trained]
        return (
            self.config.run.target_return is not None and min(means, default=-math.inf) >= self.config.run.target_return
        )

    def save(self) -> None:
        """Until a squad has been evaluated, its latest policy is its best."""
        if len(self.agent.squads) > self._described_squads:
            self._describe()
        actors = {index: best.actors for index, best in self.best.items()}
        checkpoints.save(self.folder, self.agent.squads, actors, {"steps": self.agent.steps})
        for index, squad in enumerate(self.agent.squads):
            latest = squad.export()
            write_models(self.folder.final, latest)
            write_models(self.folder.path, self.best[index].models if index in self.best else latest)
        self.reporter.flush(self.agent.steps)
        self._next_checkpoint = time.monotonic() + self.config.run.checkpoint_seconds

    def _save_what_is_sound(self) -> None:
        try:
            self.save()
            log.info(f"The policies learnt so far are in {self.folder.path}.")
        except (UnityRLError, OSError):
            log.info(f"The latest state could not be saved. Anything saved earlier stands in {self.folder.path}.")

    def record_best(self) -> None:
        wanted = self.config.gif.final
        if wanted or (wanted is None and (self.config.env.path in SCENES or is_foreign(self.config.env))):
            latest = self.agent.policy()
            best = {name: [Model(d, name) for d in own] for b in self.best.values() for name, own in b.models.items()}
            self.record("episode.gif", Policy(latest.brains, {**latest.models, **best}, latest.teams))

    def record(self, name: str, policy: Policy) -> None:
        """A built-in scene draws in a player of its own, so that training never pays for pictures."""
        out, config = self.folder.path / name, self.config
        with self._interrupts.allowed():
            if config.env.path not in SCENES:
                film(self.env, policy, config.gif, out, explain=not any(self.folder.path.rglob("*.gif")))
                return
            with open_players(with_camera(config.env).model_copy(update={"base_port": None}), config.run.seed) as env:
                film(env, Policy(env.brains, policy.models, policy.teams), config.gif, out)
