"""All that plays a scene in training: a squad for each team of policies, and the frozen brains."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime
import torch

from unity_rl.adapters.base import Env
from unity_rl.agents.learner import Context, Metrics
from unity_rl.config import brains as routing
from unity_rl.config.loading import user_path
from unity_rl.config.settings import Config
from unity_rl.errors import BadInputError, suggest
from unity_rl.export.model import Model
from unity_rl.export.policy import Policy
from unity_rl.spec import Actions, BrainSpec, Records, Step, behavior_of
from unity_rl.training import planning
from unity_rl.training.configuring import configure
from unity_rl.training.demo_loading import show_demonstrations
from unity_rl.training.hardware import choose_device, choose_threads, flushing_denormals, free_memory
from unity_rl.training.league import League
from unity_rl.training.quotas import Quotas, saved_counts
from unity_rl.training.resuming import Resumption
from unity_rl.training.squad import Squad, require_stochastic
from unity_rl.training.transfer import start_from_other_runs

log = logging.getLogger(__name__)
SURVEY_STEPS, SURVEY_STEPS_FOR_TEAMS = 10, 100


class Agent:
    """In each round: `act`, send, `observe`, `update`, receive."""

    def __init__(
        self,
        brains: Mapping[str, BrainSpec],
        config: Config,
        seen: Sequence[Step],
        resumption: Resumption | None = None,
        demonstrated: int = 0,
    ) -> None:
        """`seen` is what the scene has shown so far, from which its teams are told."""
        self.config, self.brains = config, brains
        self.steps = resumption.saved.state["steps"] if resumption else 0
        self.least_progress = 0.0  # for a run whose length is in episodes
        self._demonstrated = demonstrated
        frozen = {name: path for name in config.brains if (path := routing.frozen_model(config, name))}
        self._frozen_models = {name: [Model(user_path(path))] for name, path in frozen.items()}
        self._frozen = Policy(brains, self._frozen_models)
        self._known: set[str] = set()
        self.quotas = Quotas(config, saved_counts(resumption.saved.state) if resumption else {})
        self.league = League(config, brains, self.quotas, resumption.saved if resumption else None)
        self._learning: list[Squad] = []  # the others have done their max_steps, and only play on
        self._retired: set[str] = set()  # their behaviours
        self._warned_of_overflow = False
        torch.manual_seed(config.run.seed)
        self.squads: list[Squad] = resumption.squads(brains, self._context) if resumption else []
        for squad in self.squads:
            show_demonstrations(squad, config.env, brains)
        self._enlist(seen)
        if resumption:
            resumption.saved.restore_random_state()
        else:
            planning.check_team_settings(config, [squad.plan for squad in self.squads], planning.census(seen))
        unseen = self.unseen_behaviors()
        expected = [routing.asked_algorithm(config, name) for name in unseen]
        routing.check_all_used(config, [squad.plan.algo for squad in self.squads] + list(filter(None, expected)))
        for name in unseen:
            log.warning(f"brains.{name}: no such behaviour so far. {suggest(name, map(behavior_of, self.brains))}")
        if not self.squads:
            raise BadInputError("Every brain is frozen, so there is nothing to train. Play them with `unity-rl eval`.")
        if config.run.sample:
            require_stochastic(self.squads)

    def _context(self, plan: planning.Plan, index: int) -> Context:
        run, behaviors = self.config.run, {spec.behavior for spec in self.brains.values()}
        device = choose_device(run.device, [role.spec for role in plan.team.roles])
        memory = free_memory() * min(len(plan.team.role_of) / len(behaviors), 1)
        length = routing.learning_length(self.config, plan.team.role_of)
        return Context(length, plan.lanes, memory, run.seed + index, device, self._demonstrated)

    def unseen_behaviors(self) -> list[str]:
        return sorted(set(routing.listed_behaviors(self.config)) - set(map(behavior_of, self.brains)))

    @property
    def trained(self) -> list[str]:
        """The behaviours that are not frozen."""
        return [behavior for squad in self.squads for behavior in squad.team.role_of]

    def progress(self, behaviors: Collection[str] | None = None) -> float:
        """The share of their learning that these behaviours, or all, have done. The first limit to be met counts."""
        of_run = self.steps / self.config.run.steps if self.config.run.steps else 0
        return min(1.0, max(self.least_progress, of_run, self.quotas.share_done(behaviors)))

    def _retire(self) -> None:
        self._learning = [squad for squad in self.squads if self.quotas.share_done(squad.team.role_of) < 1]
        self._retired = {name for squad in self.squads if squad not in self._learning for name in squad.team.role_of}

    def _untrained(self) -> list[BrainSpec]:
        taken = {behavior for squad in self.squads for behavior in squad.team.role_of} | self._frozen_models.keys()
        return [spec for _, spec in sorted(self.brains.items()) if spec.behavior not in taken]

    def _enlist(self, steps: Sequence[Step]) -> None:
        """Give a squad to each behaviour that has none."""
        specs = self._untrained()
        planning.check_listed(self.config, specs, self.unseen_behaviors())
        roles = {role.name: role for squad in self.squads for role in squad.team.roles}
        for name in self.brains.keys() - self._known:
            spec = self.brains[name]
            if role := roles.get(routing.policy_name(self.config, spec.behavior)):
                planning.require_same_brain(role.spec, spec)
                if spec in specs:
                    log.warning(f"{spec.behavior} appeared after its shared policy was built, so it gets its own.")
        self._known = set(self.brains)
        for plan in planning.plan(self.config, specs, planning.census(steps)):
            log.info(plan)
            squad = Squad(plan, self._context(plan, len(self.squads)))
            start_from_other_runs(squad)
            show_demonstrations(squad, self.config.env, self.brains)
            for role in plan.team.roles:  # stands in until the brain has decided
                squad.seen[role.name] = Records.of(role.spec, [0], [np.zeros(s.shape) for s in role.spec.sensors])
            for step in steps:
                for brain, (_, decisions) in step.brains.items():
                    if (
                        len(decisions)
                        and decisions.observations
                        and (role_name := plan.team.role_of.get(behavior_of(brain)))
                    ):
                        squad.remember(role_name, decisions)
            self.squads.append(squad)
        self.quotas.enlist(self.trained)
        self.league.enlist(self.squads)
        self._retire()

    def act(self, step: Step) -> dict[str, Actions]:
        """Exploring actions for every deciding agent."""
        if len(self.brains) > len(self._known):
            self._enlist([step])
        actions = self._frozen.act(step) if self._frozen_models else {}
        actions |= self.league.act(step)
        own = self.league.learners_part(step)
        for squad in self.squads:
            actions |= squad.act(own)
        return actions

    def observe(self, step: Step, actions: Mapping[str, Actions]) -> None:
        """Store the step, with the actions that answered it. Call it once for every step, in order."""
        if len(self.brains) > len(self._known):
            self._enlist([step])
        own = self.league.learners_part(step)
        self.steps += self.quotas.count(own, self._retired)
        for squad in self._learning:
            squad.observe(own, actions)
            if squad.seating.overflowed and not self._warned_of_overflow:
                self._warned_of_overflow = True
                log.warning("A team has more members than slots, so they learn as several teams. Raise teams.max_size.")
        if self.league.members:
            self.league.observe(step)

    def update(self) -> dict[str, Metrics]:
        """Run the updates that are due. Returns the latest losses, by behaviour."""
        latest: dict[str, Metrics] = {}
        for squad in self._learning:
            squad.learner.progress = self.progress(squad.team.role_of)
            with flushing_denormals():
                updates = squad.learner.learn()
            if metrics := {tag: value for update in updates for tag, value in update.items()}:
                latest |= dict.fromkeys(squad.team.role_of, metrics)
            if squad.learner.progress >= 1:
                self._retire()
        return latest

    def export(self, model_format: int = 3, best: bool = False) -> dict[str, list[bytes]]:
        exported = (squad.export(model_format, best, self.config.run.sample) for squad in self.squads)
        return {name: models for own in exported for name, models in own.items()}

    def policy(self, env: Env | None = None, best: bool = False) -> Policy:
        """The policies without exploration, as the very models that Unity would get."""
        onnxruntime.set_seed(self.config.run.seed + self.steps)  # or sampling is seeded from the clock
        models = {name: [Model(data, name) for data in slots] for name, slots in self.export(best=best).items()}
        return Policy(env.brains if env else self.brains, models | self._frozen_models, [s.team for s in self.squads])


def meet(env: Env, config: Config, first: Step, resumption: Resumption | None = None) -> tuple[Agent, Step]:
    """An agent for a scene that has just been reset, and the step to begin at.

    One message need not show every agent, so it first plays at random for a while: longer if there are teams to find.
    """
    if resumption:
        return Agent(env.brains, config, [first], resumption), first

    def is_enough(seen: Sequence[Step]) -> bool:
        if len(seen) != SURVEY_STEPS:
            return False
        trained = [spec for spec in env.brains.values() if not routing.frozen_model(config, spec.behavior)]
        return not planning.wants_teams(config, trained, planning.census(seen))

    seen = planning.survey(env, first, SURVEY_STEPS_FOR_TEAMS, config.run.seed, is_enough)
    return Agent(env.brains, config, seen), env.reset()


def make_agent(
    env: Env,
    algo: str | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Agent:
    """An agent for a loop of your own. It resets `env` to look at it, so reset it again before you start.

    `steps` is the length that schedules are fitted to, and `settings` takes dotted keys, as `--set` does. It sets
    torch's thread count for this process (`run.threads`): more threads than a small network needs slow it greatly.
    """
    config = configure(None, settings, algo=algo, steps=steps or (settings or {}).get("run.steps", 500_000), seed=seed)
    if config.curriculum:
        raise BadInputError("A curriculum belongs to train(). In a loop of your own, call env.set_parameters().")
    first = env.reset()
    torch.set_num_threads(choose_threads(config, env.brains.values()))
    return meet(env, config, first)[0]
