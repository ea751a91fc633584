"""Shows the doctor a run as it goes, and says each finding once."""

import logging
import math
from collections import defaultdict
from dataclasses import asdict, replace

from unity_rl.config import brains as routing
from unity_rl.diagnosis.evidence import LEAST_DECISIONS, Evidence, gather
from unity_rl.diagnosis.findings import TOO_EARLY, Circumstances, Finding
from unity_rl.diagnosis.learning import LearningCurves, Mean, TrainingFacts, examine_learning
from unity_rl.diagnosis.scene import examine_scene
from unity_rl.evaluation.readings import Reading
from unity_rl.evaluation.scores import Evaluation
from unity_rl.files import WarnOnFailure
from unity_rl.runs.migrations import Json
from unity_rl.spec import behavior_of, side_of
from unity_rl.steps import Step
from unity_rl.training.episode_history import Finished
from unity_rl.training.evaluation.rivalry import Rivalry
from unity_rl.training.runner import Callback, Runner, Scalars
from unity_rl.training.trainer_group import scored_by_sampling

log = logging.getLogger(__name__)
DUE_SHARE, DUE_DECISIONS = 0.18, 40_000  # what has not happened by the first of these counts as missing
SCENE_VISITS = (0.05, DUE_SHARE, 0.5)  # reading all the evidence takes some milliseconds
FIGURES = 100  # readings of the algorithm's figures in a run


class Doctor(Callback):
    name = "doctor"

    def __init__(self, runner: Runner, rivalry: Rivalry) -> None:
        super().__init__(runner)
        self._rivalry = rivalry
        self._said = {finding.key: finding for finding in map(Finding.from_dict, self.saved.get("findings", []))}
        self._before_resuming = list(self._said.values())
        self._of_scene, self._of_learning = self._before_resuming, list[Finding]()
        self._of_others: list[Finding] = []
        self._evidence: dict[str, Evidence] = {}
        self._curves: dict[str, LearningCurves] = defaultdict(lambda: LearningCurves(self._every))
        self._latest: Scalars = {}
        self._start, length = self.group.steps, self.group.counter.length
        self._every: int = min(max(length // FIGURES, 100), 2000)
        self._visits = sorted(
            {*(math.ceil(share * length) for share in SCENE_VISITS), DUE_DECISIONS, 4 * DUE_DECISIONS}
        )
        self._due, self._next_reading = min(round(DUE_SHARE * length), DUE_DECISIONS), self._start + self._every
        self._warn_on_failure = WarnOnFailure("The doctor may miss something; training goes on.")

    @property
    def findings(self) -> list[Finding]:
        """Those that still hold."""
        found = [*self._of_scene, *self._of_learning, *self._of_others]
        return [
            replace(finding, step=self._said.get(finding.key, finding).step)
            for finding in {finding.key: finding for finding in found}.values()
        ]

    def add(self, finding: Finding) -> None:
        """Take in a finding that another part of the run has made."""
        self._of_others.append(finding)

    def on_update(self, step: Step, finished: Finished, scalars: Scalars) -> None:
        lengths = {
            episode.agent: episode.length for episode in self.runner.env.roster.changes.ended if episode.is_whole
        }
        gather(self._evidence, self.group.brains, step, self.runner.actions, lengths)
        for episode in finished.episodes:
            self._curves[behavior_of(episode.brain)].add_return(episode.total, self.group.steps)
        self._latest |= scalars

    def on_evaluation(self, evaluation: Evaluation, scalars: Scalars) -> None:
        for brain, score in evaluation.judged.items():
            if curves := self._curves.get(behavior_of(brain)):
                curves.add_evaluation(Mean(score.mean, score.std, score.episodes))

    def on_yardstick(self, reading: Reading) -> None:
        score = Mean(reading.mean, reading.std, reading.episodes)
        self._curves[reading.behavior].add_reading(reading.opponent_step, reading.step, score)

    def on_step(self) -> None:
        steps, is_over = self.group.steps, bool(self.runner.stop_reason)
        visit = is_over or (self._visits and steps - self._start >= self._visits[0])
        if visit or steps >= self._next_reading:
            self._next_reading = steps + self._every
            with self._warn_on_failure:
                self._read(bool(visit))
            self._visits = [at for at in self._visits if at > steps - self._start]

    def _read(self, whole: bool) -> None:
        group, config = self.group, self.group.config
        circumstances, self._of_learning = {}, []
        due = group.steps - self._start >= self._due or self.runner.stop_reason not in ("", "interrupted")
        share_done = max(group.progress(), group.steps / group.counter.length)
        for trainer in group.trainers:
            settings, rewards = trainer.plan.settings, trainer.rewards
            guided = bool(trainer.signals.active or rewards.cloning)
            for name in trainer.team.role_of.keys() & self._evidence.keys():
                evidence, curves = self._evidence[name], self._curves[name]
                if evidence.decisions < DUE_DECISIONS / 4:  # later on, it is read often enough as it comes
                    evidence.digest()
                latest = self._latest.pop(name, {})
                curves.add_figures({tag: float(value) for tag, value in latest.items() if tag.startswith("Policy/")})
                sides = {side_of(brain) for brain in group.brains}
                has_rivals = self._rivalry.is_rival(name)
                is_alone = len(sides) == 1 and not (has_rivals or routing.run_settings_of(config, name).self_play)
                steady = is_alone and not config.curriculum
                has_yardstick = has_rivals and not config.curriculum
                from_scratch = not (settings.init_actors or self._start)
                improving = None
                if from_scratch and steady:
                    improving = curves.improving
                elif from_scratch and has_yardstick:
                    improving = curves.improving_against_fixed_opponents
                if not improving and share_done < DUE_SHARE:  # a slow start is no stall
                    improving = None
                circumstances[name] = Circumstances(due, settings.gamma, improving, from_scratch, not guided)
                weight = math.inf if guided else max(rewards.extrinsic_strength, 1) * trainer.team.size
                facts = TrainingFacts(
                    settings.gamma,
                    weight,
                    steady,
                    scored_by_sampling(group.trainers, config, best=False),
                    share_done < 0.5,
                    from_scratch,
                    has_yardstick,
                )
                if evidence.decisions >= LEAST_DECISIONS:
                    self._of_learning += examine_learning(name, evidence, curves, facts)
        if whole:  # a resumed run keeps its findings until it has enough evidence of its own
            found = examine_scene(self._evidence, circumstances)
            judged = circumstances.keys() - {note.behavior for note in found if note.kind == TOO_EARLY}
            self._of_scene = [*(earlier for earlier in self._before_resuming if earlier.behavior not in judged), *found]
        for finding in self.findings:
            if not finding.harmless and finding.key not in self._said:
                self._said[finding.key] = replace(finding, step=group.steps)
                log.warning(f"The doctor, at step {group.steps:,}: {finding}")

    def state(self) -> Json:
        return {"findings": [asdict(finding) for finding in self.findings if not finding.harmless]}

    def status(self) -> Json:
        return {"examined": True, "findings": list(map(asdict, self.findings))}
