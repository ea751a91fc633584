"""Goes on with a saved run: which settings may change, and whether the scene still fits."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from unity_rl.agents.learner import Context
from unity_rl.config import brains as routing
from unity_rl.config.algorithms import AgentSettings
from unity_rl.config.loading import load_config
from unity_rl.config.section import Section, overlaid, validate
from unity_rl.config.settings import RANDOM_SEED, Config
from unity_rl.errors import BadInputError
from unity_rl.scenes import SCENES
from unity_rl.spec import BrainSpec
from unity_rl.training import checkpoints
from unity_rl.training.folder import RunFolder, write_models
from unity_rl.training.planning import Plan
from unity_rl.training.quotas import Quotas, saved_counts
from unity_rl.training.squad import Squad

log = logging.getLogger(__name__)
# These shape the networks, the replay or what was stored in it.
FIXED_KEYS = frozenset(
    {"layers", "actor_layers", "critic_layers", "layer_norm", "activation", "normalize", "normalize_rewards"}
    | {
        "actors",
        "critics",
        "critic_input",
        "twin_critics",
        "replay",
        "replay_size",
        "rollout_size",
        "held_out",
        "demos",
    }
)
FIXED_SECTION_KEYS = frozenset({"size", "layers", "normalize", "use_actions"})


def _refuse(key: str, saved: Any, given: Any) -> BadInputError:
    return BadInputError(
        f"{key} was {saved} in this run and cannot become {given}. Resume without that change, or start a new run "
        "from this one's weights with --set agent.init_actors=RUN."
    )


def _changed_section(key: str, saved: dict[str, Any] | None, given: Section | None) -> dict[str, Any]:
    """Memory or an aid, which has networks in the checkpoint and so can be neither added nor removed."""
    if saved is None or given is None:
        raise _refuse(f"agent.{key}", *(("off", "on") if given else ("on", "off")))
    changes = given.model_dump(exclude_unset=True)
    for name in changes.keys() & FIXED_SECTION_KEYS:
        if changes[name] != saved[name]:
            raise _refuse(f"agent.{key}.{name}", saved[name], changes[name])
    return saved | changes


def find_checkpoint(folder: RunFolder) -> checkpoints.Checkpoint | None:
    if not checkpoints.numbered(folder):
        if folder.metrics.exists() and len(folder.metrics.read_bytes().splitlines()) > 1:
            raise BadInputError(f"{folder.checkpoints} is gone. Restore it, or train again with --force.")
        log.info(f"{folder.path} stopped before its first checkpoint, so it starts from the beginning.")
        return None
    saved = checkpoints.newest(folder)
    log.info(f"Resuming {folder.path} at step {saved.state['steps']:,}.")
    return saved


def merge(saved: Config, given: Config) -> Config:
    """The run's own settings, with those that were given again laid over them."""
    values, changes = saved.model_dump(exclude_unset=True), given.model_dump(exclude_unset=True)
    for key in given.teams.model_fields_set:
        if getattr(given.teams, key) != getattr(saved.teams, key):
            raise _refuse(f"teams.{key}", getattr(saved.teams, key), getattr(given.teams, key))
    if "sample" in given.run.model_fields_set and given.run.sample != saved.run.sample:
        raise BadInputError(
            f"run.sample was {saved.run.sample} in this run, and its scores are of that form. Resume without that "
            "change; `unity-rl export` writes the other form, with --sample or --deterministic."
        )
    if (algo := given.agent.get("algo")) and saved.agent.get("algo", algo) != algo:
        raise _refuse("agent.algo", saved.agent["algo"], algo)
    if given.run.seed == RANDOM_SEED:
        del changes["run"]["seed"]
    scene, limits = SCENES.get(saved.env.path), any(regime.max_steps for regime in routing.all_regimes(given))
    if scene and (given.run.steps or given.run.episodes or limits) and saved.run.target_return == scene.target_return:
        values["run"]["target_return"] = None  # a length that is asked for replaces the scene's own target
    values["agent"] = overlaid(saved.agent, changes.pop("agent", {}))
    values["brains"] = {name: _merged_brain(saved, given, name) for name in saved.brains | given.brains}
    changes.pop("brains", None)
    # One way to give the length, or a parameter, replaces the other.
    if limits and not given.run.steps:
        values["run"]["steps"] = None
    elif given.run.steps and not limits:
        for section in (values["agent"], *values["brains"].values()):
            section.pop("max_steps", None)
    for name in given.env.parameters:
        values.get("curriculum", {}).pop(name, None)
    for name in given.curriculum:
        values["env"].get("parameters", {}).pop(name, None)
    return load_config({name: values.get(name, {}) | changes.get(name, {}) for name in values | changes})


def _merged_brain(saved: Config, given: Config, name: str) -> dict[str, Any]:
    if routing.frozen_model(saved, name):
        return saved.brains[name] | given.brains.get(name, {})
    own = saved.brains.get(name, {})
    for_all = {key: value for key, value in given.agent.items() if key in own and key in routing.Regime.model_fields}
    return overlaid(overlaid(own, for_all), routing.own_settings(given, name))


def is_finished(saved: checkpoints.Checkpoint, config: Config) -> bool:
    """At its length, and evaluated there."""
    steps, episodes, run = saved.state["steps"], saved.state["reporter"]["episodes"], config.run
    quotas = Quotas(config, saved_counts(saved.state))
    quotas.enlist(behavior for plan in saved.plans for behavior in plan.team.role_of)
    at_length = (
        steps >= (run.steps or steps + 1) or episodes >= (run.episodes or episodes + 1) or quotas.share_done() >= 1
    )
    return bool(at_length and saved.state["evaluation"][0] == steps)


def finished_squads(folder: RunFolder, saved: checkpoints.Checkpoint) -> list[Squad]:
    """Their models are written again, in case the run was killed between its last checkpoint and its last export."""
    log.info("The run is already at its length. To train on, pass a larger --steps or raise max_steps.")
    squads, sample = saved.for_playing(), folder.config().run.sample
    for squad in squads:
        write_models(folder.final, squad.export(sample=sample))
        write_models(folder.path, squad.export(best=True, sample=sample))
    return squads


@dataclass(frozen=True)
class Resumption:
    saved: checkpoints.Checkpoint
    given: Config

    def squads(self, brains: Mapping[str, BrainSpec], context: Callable[[Plan, int], Context]) -> list[Squad]:
        plans = self.saved.plans
        trained = {spec.behavior: spec for plan in plans for role in plan.team.roles for spec in role.brains}
        if not any(spec.behavior in trained for spec in brains.values()):
            raise BadInputError(
                f"This run trained {', '.join(trained)}, but the scene has {', '.join(brains)}. "
                "Name the run's own scene with --env."
            )
        for spec in brains.values():
            if not trained.get(spec.behavior, spec).fits(spec):
                raise BadInputError(
                    f"This run trained {spec.behavior} with {trained[spec.behavior]}, but the scene now has {spec}. "
                    "Restore the scene, or start a new run."
                )
        return [self.saved.for_training(i, self._settings(plan), context(plan, i)) for i, plan in enumerate(plans)]

    def _settings(self, plan: Plan) -> AgentSettings:
        kind, values = type(plan.settings), plan.settings.model_dump()
        for behavior in plan.team.role_of:
            if (algo := routing.asked_algorithm(self.given, behavior)) not in (None, plan.algo):
                raise _refuse(f"The algorithm of {behavior}", plan.algo, algo)
            asked = routing.settings_for(self.given, behavior, plan.algo)
            for key in asked.model_fields_set:
                value = getattr(asked, key)
                if value is None and kind.model_fields[key].default is None and key in plan.settings.automatic_keys():
                    continue  # left to us, as it was at the start
                if isinstance(value, Section) or isinstance(values[key], dict):
                    value = _changed_section(key, values[key], value)
                if key in FIXED_KEYS and value != values[key]:
                    raise _refuse(f"agent.{key}", values[key], value)
                values[key] = value
        return validate(kind, values, ("agent",))
