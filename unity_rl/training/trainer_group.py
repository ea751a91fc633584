"""All that plays a scene in training: a trainer for each team of policies, self-play's opponents and frozen brains."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import onnxruntime
import torch

from unity_rl.adapters.base import Env
from unity_rl.algorithms.objective import Metrics
from unity_rl.algorithms.off_policy import OffPolicyAlgorithm
from unity_rl.config import brains as routing
from unity_rl.errors import BadInputError, suggest
from unity_rl.evaluation.roster import Roster
from unity_rl.evaluation.survey import census
from unity_rl.experience.team import MOST_SLOTS
from unity_rl.files import user_path
from unity_rl.hardware import choose_device, free_memory, spare_cores
from unity_rl.onnx_export.model import Model
from unity_rl.onnx_export.policy import Policy
from unity_rl.runs import resuming
from unity_rl.runs.checkpoints import Checkpoint
from unity_rl.runs.origins import Origins
from unity_rl.runs.plan import Plan
from unity_rl.runs.saver import Saver, TrainerState
from unity_rl.settings.agent import PlayingSettings
from unity_rl.settings.config import Config
from unity_rl.spec import BrainSpec, behavior_of
from unity_rl.steps import Actions, Step
from unity_rl.training import planning
from unity_rl.training.demonstrations import load_demonstrations
from unity_rl.training.effort import with_measured_effort
from unity_rl.training.gpu_choice import gains_from_gpu
from unity_rl.training.saving import load_trainer, restore_replay, state_of
from unity_rl.training.self_play.turns import SelfPlay
from unity_rl.training.step_counter import StepCounter
from unity_rl.training.storage import Resources, shares
from unity_rl.training.team_trainer import TeamTrainer, require_stochastic
from unity_rl.training.transfer.starting import resume_handover, start_from_earlier

log = logging.getLogger(__name__)
FEW_BEHAVIORS = 3  # a file that names more absent ones serves many scenes, and they are no slips of the pen


class Resumption(NamedTuple):
    saved: Checkpoint
    given: Config  # the settings that were given again


class TrainerGroup:
    """In each round: `act`, send, `observe`, `update`, receive."""

    def __init__(
        self,
        brains: Mapping[str, BrainSpec],
        config: Config,
        seen: Sequence[Step],
        resumption: Resumption | None = None,
        demonstrated: int = 0,
        roster: Roster | None = None,
        origins: Origins | None = None,
        player_seconds: float = 0.0,
    ) -> None:
        """Make a trainer for each team that the steps in `seen` show.

        `roster` is one that the caller keeps up to date. Without it, `observe` keeps one. `player_seconds` is what
        the players take for a decision, where an effort is to follow that.
        """
        self.config, self.brains, self._demonstrated = config, brains, demonstrated
        self._roster, self._keeps_roster = roster or Roster(), roster is None
        self._player_seconds = resumption.saved.state.get("player_seconds", 0.0) if resumption else player_seconds
        self.saved = saved = resumption.saved if resumption else None
        frozen = {name: path for name in config.brains if (path := routing.frozen_model(config, name))}
        self._frozen = Policy(brains, {name: [Model(user_path(path))] for name, path in frozen.items()})
        self.counter = StepCounter(config, saved.state["behavior_steps"] if saved else {})
        self.self_play = SelfPlay(config, brains, self._roster, self.counter, saved)
        self.trainers: list[TeamTrainer] = []
        self._known: set[str] = set()  # brains
        self._finished: set[str] = set()  # behaviours that have done their max_steps, and only play on
        self._warned_of_overflow = False
        self._memory = free_memory()  # for all trainers, late ones too; demonstrations are taken off as they load
        self._origins = origins or Origins(config, brains)
        self._origins.guesses |= saved.state["guesses"] if saved else {}
        torch.manual_seed(config.run.seed)
        if resumption:
            self._resume(*resumption)
        elif not origins:
            self._origins.require_some()
        self._add_trainers(seen)
        if saved:
            torch.set_rng_state(torch.frombuffer(bytearray.fromhex(saved.state["torch_rng"]), dtype=torch.uint8))
        else:
            planning.check_team_settings(config, [trainer.plan for trainer in self.trainers], census(seen))
        unseen = self.unseen_behaviors()
        expected = filter(None, (routing.asked_algorithm(config, name) for name in unseen))
        routing.check_all_used(config, [*(trainer.plan.algo for trainer in self.trainers), *expected])
        for name in unseen if len(unseen) <= FEW_BEHAVIORS else ():
            log.warning(f"brains.{name}: no such behaviour so far. {suggest(name, map(behavior_of, self.brains))}")
        if not self.trainers:
            raise BadInputError("Every brain is frozen, so there is nothing to train. Play them with `unity-rl eval`.")
        if config.run.sample:
            require_stochastic(self.trainers)

    @property
    def steps(self) -> int:
        return self.counter.done.total()

    @property
    def trained(self) -> list[str]:
        """The behaviours that are not frozen."""
        return [behavior for trainer in self.trainers for behavior in trainer.team.role_of]

    def progress(self, behaviors: Collection[str] | None = None) -> float:
        return self.counter.progress(behaviors)

    def unseen_behaviors(self) -> list[str]:
        return sorted(set(routing.listed_behaviors(self.config)) - set(map(behavior_of, self.brains)))

    def act(self, step: Step) -> dict[str, Actions]:
        """Return exploring actions for every deciding agent."""
        self._add_trainers([step])
        actions = self._frozen.act(step) if self._frozen.models else {}
        actions |= self.self_play.act(step)
        learners_step = self.self_play.without_opponents(step)
        for trainer in self.trainers:
            actions |= trainer.act(learners_step)
        return actions

    def observe(self, step: Step, actions: Mapping[str, Actions]) -> Step:
        """Store the step, with the actions that answered it. Call it once for every step, in order.

        Returns what was stored: the step without self-play's opponents.
        """
        self._add_trainers([step])
        learners_step = self.self_play.without_opponents(step)
        self.counter.count(learners_step, self._finished)
        for trainer in self._learning():
            trainer.experience.steps = sum(map(self.counter.done.__getitem__, trainer.team.role_of))
            trainer.store(learners_step, actions)
            if trainer.slots.overflowed and not self._warned_of_overflow:
                self._warned_of_overflow = True
                log.warning(
                    f"A team has more members than slots, so they learn as several teams. Raise teams.max_size, up to "
                    f"{MOST_SLOTS}, or leave it out and keep the default networks, which take any size."
                )
        if self.self_play.members:
            if self._keeps_roster:
                self._roster.update(step)
            self.self_play.observe(step)
        return learners_step

    def update(self, overlapping: bool = False) -> dict[str, Metrics]:
        """Run the updates that are due. Returns the latest losses, by behaviour.

        With `overlapping`, PPO spreads a rollout's updates over the next calls, so that the players need not wait.
        """
        latest: dict[str, Metrics] = {}
        for trainer in self._learning():
            progress = self.progress(trainer.team.role_of)
            trainer.experience.advance(progress, trainer.algorithm.updates)
            if metrics := trainer.update(overlapping and progress < 1):
                latest |= {behavior: dict(metrics) for behavior in trainer.team.role_of}
            self._note_if_finished(trainer)
        return latest

    def finish_updates(self) -> None:
        for trainer in self.trainers:
            trainer.finish_updates()

    def forgo_updates(self) -> None:
        """Let the latest decisions go into replay without the updates that they would call for."""
        for trainer in self.trainers:
            if isinstance(trainer.algorithm, OffPolicyAlgorithm):
                trainer.algorithm.forgo_updates()

    def export(self, model_format: int = 3, best: bool = False) -> dict[str, list[bytes]]:
        return export_all(self.trainers, model_format, best, self.config.run.sample)

    def load_models(self, exported: Mapping[str, Sequence[bytes]]) -> dict[str, Sequence[Model]]:
        """Make exported models ready to play, and add the frozen ones."""
        onnxruntime.set_seed(self.config.run.seed + self.steps)  # or sampling is seeded from the clock
        models = {name: [Model(data, name) for data in slots] for name, slots in exported.items()}
        return {**models, **self._frozen.models}

    def policy(self, env: Env | None = None, best: bool = False) -> Policy:
        """Return the policies without exploration, as the very models that Unity would get."""
        teams = [trainer.team for trainer in self.trainers]
        return Policy(env.brains if env else self.brains, self.load_models(self.export(best=best)), teams)

    def learns_from_any_policy(self, brain: str) -> bool:
        """Return whether this brain's trainer can learn from decisions that it did not make itself."""
        return brain not in self.self_play.opposing and any(
            behavior_of(brain) in trainer.team.role_of and isinstance(trainer.algorithm, OffPolicyAlgorithm)
            for trainer in self._learning()
        )

    def states(self) -> list[TrainerState]:
        return list(map(state_of, self.trainers))

    def checkpoint(self, saver: Saver, **more: Any) -> None:
        rng = torch.get_rng_state().numpy().tobytes().hex()
        state = {"steps": self.steps, "behavior_steps": self.counter.done, "torch_rng": rng, **more}
        state["player_seconds"] = self._player_seconds
        state["guesses"] = self._origins.guesses
        saver.save(self.states(), state, self.self_play.files())

    def _learning(self) -> list[TeamTrainer]:
        return [trainer for trainer in self.trainers if self._finished.isdisjoint(trainer.team.role_of)]

    def _note_if_finished(self, trainer: TeamTrainer) -> None:
        if self.counter.share_done(trainer.team.role_of) >= 1:
            self._finished.update(trainer.team.role_of)

    def _share_memory(self, coming: Sequence[Plan] = ()) -> list[Resources]:
        """Divide the memory among all trainers, and return what each of the coming ones gets."""
        run, count = self.config.run, len(self.trainers)
        memories = shares(self._memory, [*(trainer.plan for trainer in self.trainers), *coming])
        resources = [
            Resources(
                routing.learning_length(self.config, plan.team.role_of),
                memories[index],
                run.seed + index,
                choose_device(run.device, gains_from_gpu(plan)),
                self._demonstrated,
                spare_cores(self.config),
            )
            for index, plan in enumerate(coming, count)
        ]
        for trainer, memory in zip(self.trainers, memories, strict=False):
            trainer.keep_within(memory)
        return resources

    def _take_on(self, trainer: TeamTrainer) -> None:
        self._memory -= load_demonstrations(trainer, self.config.env, self.brains)
        self.trainers.append(trainer)

    def _resume(self, saved: Checkpoint, given: Config) -> None:
        plans = resuming.plans_for(saved, given, self.brains)
        for index, (plan, resources) in enumerate(zip(plans, self._share_memory(plans), strict=True)):
            trainer = load_trainer(saved, index, plan, resources)
            trainer.experience.steps = sum(map(self.counter.done.__getitem__, trainer.team.role_of))
            trainer.best = trainer.best and replace(trainer.best, stale=bool(trainer.best.brains))
            restore_replay(saved, index, trainer)
            if isinstance(trainer.algorithm, OffPolicyAlgorithm) and not trainer.buffer.transitions:
                trainer.algorithm.wait_for_replay()
            resume_handover(trainer, self._origins)
            self._take_on(trainer)

    def _add_trainers(self, steps: Sequence[Step]) -> None:
        """Add a trainer for each behaviour that has none, whenever a brain has appeared."""
        if len(self.brains) == len(self._known):
            return
        taken = {*self.trained, *self._frozen.models}
        specs = [spec for spec in self.brains.values() if spec.behavior not in taken]
        planning.check_listed(self.config, specs, self.unseen_behaviors())
        roles = {role.name: role for trainer in self.trainers for role in trainer.team.roles}
        for spec in (self.brains[name] for name in self.brains.keys() - self._known):
            if role := roles.get(routing.policy_name(self.config, spec.behavior)):
                planning.require_same_brain(role.spec, spec)
                if spec in specs:
                    log.warning(f"{spec.behavior} appeared after its shared policy was built, so it gets its own.")
        self._known = set(self.brains)
        plans = planning.plan(self.config, specs, census(steps), self._origins)
        for plan, resources in zip(plans, self._share_memory(plans), strict=True):
            log.info(plan)
            if plan.settings.group(PlayingSettings).effort == "auto":
                with torch.random.fork_rng(devices=[]):  # so that the run is the one that a given effort makes
                    plan = with_measured_effort(plan, resources, steps, self._player_seconds)
            trainer = TeamTrainer(plan, resources)
            start_from_earlier(trainer, self._origins)
            for brain, (_, decisions) in (item for step in steps for item in step.brains.items()):
                if len(decisions) and decisions.observations and behavior_of(brain) in plan.team.role_of:
                    trainer.remember(plan.team.role_of[behavior_of(brain)], decisions)
            self._take_on(trainer)
        self._share_memory()
        self.counter.add_behaviors(self.trained)
        self.self_play.add_members(self.trainers)
        for trainer in self.trainers:
            self._note_if_finished(trainer)


def export_all(
    trainers: Sequence[TeamTrainer], model_format: int, best: bool, sample: bool | None
) -> dict[str, list[bytes]]:
    return {name: models for trainer in trainers for name, models in trainer.export(model_format, best, sample).items()}


def scored_by_sampling(trainers: Sequence[TeamTrainer], config: Config, best: bool) -> bool:
    """Return whether the best or the latest policies sample: as `run.sample` says, or else as the run has chosen."""
    chosen = any(trainer.scored_by_sampling(best) for trainer in trainers)
    return chosen if config.run.sample is None else config.run.sample
