"""All that plays a scene in training: a squad for each team of policies, and the frozen brains."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import psutil
import torch

from unity_rl.adapters.base import Env
from unity_rl.agents.learner import Context, Metrics
from unity_rl.config import brains as routing
from unity_rl.config.loading import user_path
from unity_rl.config.settings import Config
from unity_rl.errors import BadInputError, suggest
from unity_rl.export.model import Model
from unity_rl.export.policy import Policy
from unity_rl.spec import Actions, BrainSpec, Step, behavior_of
from unity_rl.training import planning
from unity_rl.training.checkpoints import start_from_other_runs
from unity_rl.training.configuring import configure
from unity_rl.training.squad import Squad

log = logging.getLogger(__name__)
SURVEY_STEPS = 100


def choose_device(name: str, specs: Sequence[BrainSpec]) -> str:
    if name == "auto":  # small vector networks run faster on the CPU
        sees = any(spec.sensors[index].kind == "image" for spec in specs for index in spec.sensed)
        return "cuda" if sees and torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name)
    except (RuntimeError, AssertionError, NotImplementedError):
        raise BadInputError(f"This torch cannot use the device '{name}' here. Pass --device cpu.") from None
    return name


class Agent:
    """In each round: `act`, send, `observe`, `update`, receive."""

    def __init__(self, env: Env, config: Config, first: Step) -> None:
        """Teams are found by playing on from `first` at random, after which `env` needs a reset (`surveyed`)."""
        self.config, self.brains = config, env.brains
        self.squads: list[Squad] = []
        self.steps = 0
        self.least_progress = 0.0  # for a run whose length is in episodes
        frozen = {name: path for name in config.brains if (path := routing.frozen_model(config, name))}
        self._frozen_models = {name: [Model(user_path(path))] for name, path in frozen.items()}
        self._frozen = Policy(env.brains, self._frozen_models)
        self._known: set[str] = set()
        self._warned_of_overflow = False
        torch.manual_seed(config.run.seed)
        self.surveyed = planning.wants_teams(config, self._untrained(), planning.census([first]))
        steps = planning.survey(env, first, SURVEY_STEPS * self.surveyed, config.run.seed)
        self._enlist(steps)
        planning.check_team_settings(config, [squad.plan for squad in self.squads], planning.census(steps))
        unseen = self.unseen_behaviors()
        expected = [routing.asked_algorithm(config, name) for name in unseen]
        routing.check_all_used(config, [squad.plan.algo for squad in self.squads] + list(filter(None, expected)))
        for name in unseen:
            log.warning(f"brains.{name}: no such behaviour so far. {suggest(name, map(behavior_of, self.brains))}")
        if not self.squads:
            raise BadInputError(
                "Every brain is frozen, so there is nothing to train. Use `unity-rl eval` to play them."
            )

    def unseen_behaviors(self) -> list[str]:
        return sorted(self.config.brains.keys() - map(behavior_of, self.brains))

    def _untrained(self) -> list[BrainSpec]:
        taken = {behavior for squad in self.squads for behavior in squad.team.role_of} | self._frozen_models.keys()
        return [spec for _, spec in sorted(self.brains.items()) if spec.behavior not in taken]

    def _enlist(self, steps: Sequence[Step]) -> None:
        """Give a squad to each behaviour that has none."""
        run, specs = self.config.run, self._untrained()
        roles = {role.name: role for squad in self.squads for role in squad.team.roles}
        for name in self.brains.keys() - self._known:
            spec = self.brains[name]
            if role := roles.get(routing.policy_name(self.config, spec.behavior)):
                planning.require_same_brain(role.spec, spec)
                if spec in specs:
                    log.warning(f"{spec.behavior} appeared after its shared policy was built, so it gets its own.")
        self._known = set(self.brains)
        plans = planning.plan(self.config, specs, planning.census(steps))
        for plan in plans:
            log.info(plan)
            device = choose_device(run.device, [role.spec for role in plan.team.roles])
            memory = psutil.virtual_memory().available / len(plans)
            squad = Squad(plan, Context(run.steps or 1, plan.lanes, memory, run.seed + len(self.squads), device))
            start_from_other_runs(squad)
            for step in steps:
                for brain, (_, decisions) in step.brains.items():
                    if (
                        len(decisions)
                        and decisions.observations
                        and (role_name := plan.team.role_of.get(behavior_of(brain)))
                    ):
                        squad.remember(role_name, decisions)
            self.squads.append(squad)

    def act(self, step: Step) -> dict[str, Actions]:
        """Exploring actions for every deciding agent."""
        if len(self.brains) > len(self._known):
            self._enlist([step])
        actions = self._frozen.act(step) if self._frozen_models else {}
        for squad in self.squads:
            actions |= squad.act(step)
        return actions

    def observe(self, step: Step, actions: Mapping[str, Actions]) -> None:
        """Store the step, with the actions that answered it. Call it once for every step, in order."""
        if len(self.brains) > len(self._known):
            self._enlist([step])
        self.steps += step.decision_count
        for squad in self.squads:
            squad.observe(step, actions)
            if squad.seating.overflowed and not self._warned_of_overflow:
                self._warned_of_overflow = True
                log.warning("A team has more members than slots, so they learn as several teams. Raise teams.max_size.")

    def update(self) -> dict[str, Metrics]:
        """Run the updates that are due. Returns the latest losses, by behaviour."""
        progress = min(1.0, max(self.least_progress, self.steps / (self.config.run.steps or 1)))
        latest: dict[str, Metrics] = {}
        for squad in self.squads:
            squad.learner.progress = progress
            if metrics := {tag: value for update in squad.learner.learn() for tag, value in update.items()}:
                latest |= dict.fromkeys(squad.team.role_of, metrics)
        return latest

    def export(self, model_format: int = 3) -> dict[str, list[bytes]]:
        return {name: models for squad in self.squads for name, models in squad.export(model_format).items()}

    def policy(self, env: Env | None = None) -> Policy:
        """The current policies without exploration, as the very models that Unity would get."""
        models = {name: [Model(data, name) for data in slots] for name, slots in self.export().items()}
        return Policy(env.brains if env else self.brains, models | self._frozen_models, [s.team for s in self.squads])


def make_agent(
    env: Env,
    algo: str | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Agent:
    """An agent for a loop of your own. It resets `env` to look at it, so reset it again before you start.

    `steps` is the length that schedules are fitted to, and `settings` takes dotted keys, as `--set` does.
    """
    config = configure(None, settings, algo=algo, steps=steps or (settings or {}).get("run.steps", 500_000), seed=seed)
    return Agent(env, config, env.reset())
