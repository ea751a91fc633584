"""Goes on with a saved run: which settings may change, and whether the scene still fits."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from unity_rl.algorithms.ppo.settings import PPOSettings
from unity_rl.algorithms.recipe import Choice
from unity_rl.config import brains as routing
from unity_rl.config.arguments import target_of_scene
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.plan import Plan
from unity_rl.settings.agent import AgentSettings, PlayingSettings, gives_a_share_of_the_run
from unity_rl.settings.config import RANDOM_SEED, Config
from unity_rl.settings.section import Section, overlaid, validate
from unity_rl.settings.steering import SteeringSettings
from unity_rl.spec import BrainSpec

log = logging.getLogger(__name__)


def _refuse(key: str, saved: Any, given: Any) -> BadInputError:
    return BadInputError(
        f"{key} was {saved} in this run and cannot become {given}. Resume without that change, or start a new run "
        "from this one with --initialize-from RUN."
    )


def _changed(
    name: str, saved: Section, given: Section, skipped: Collection[str] = (), passed_over: Collection[str] = ()
) -> dict[str, Any]:
    """Return the saved values, with those given again. An inner section has networks, so it cannot be switched."""
    values = saved.model_dump()
    for key in given.model_fields_set.difference(skipped):
        old, new = getattr(saved, key), getattr(given, key)
        if isinstance(old, Section) != isinstance(new, Section):
            raise _refuse(f"{name}.{key}", *(("off", "on") if old is None else ("on", "off")))
        if old != new and key in passed_over and saved.is_fixed(key) and not saved.changed(key):
            log.warning(f"{name}.{key}={new} would need other networks, so this run goes on without it.")
            continue
        if saved.is_fixed(key) and old != new:
            raise _refuse(f"{name}.{key}", old, new)
        values[key] = _changed(f"{name}.{key}", old, new, passed_over=passed_over) if isinstance(new, Section) else new
    return values


def find_checkpoint(folder: RunFolder) -> checkpoints.Checkpoint | None:
    if not checkpoints.numbered(folder):
        if folder.has_results:
            raise BadInputError(
                f"{folder.checkpoints} is gone, so the run cannot go on, and is left as it is. Restore that folder, "
                "train under another --run-id, or replace the run with --force."
            )
        log.info(f"{folder.path} stopped before its first checkpoint, so it starts from the beginning.")
        return None
    saved = checkpoints.newest(folder)
    log.info(f"Resuming {folder.path} at step {saved.state['steps']:,}.")
    return saved


def merge(saved: Config, given: Config) -> Config:
    """Return the run's settings, with those that were given again laid over them."""
    values, changes = saved.model_dump(exclude_unset=True), given.model_dump(exclude_unset=True)
    _changed("teams", saved.teams, given.teams)
    if "sample" in given.run.model_fields_set and given.run.sample != saved.run.sample:
        raise BadInputError(
            "run.sample cannot change: the run has a form, and its scores are of that form. Resume without that "
            "change; `unity-rl export` writes the other form, with --sample or --deterministic."
        )
    if (algo := given.agent.get("algo")) and saved.agent.get("algo", algo) != algo:
        raise _refuse("agent.algo", saved.agent["algo"], algo)
    if given.run.seed == RANDOM_SEED:
        del changes["run"]["seed"]
    limits = any(run_settings.max_steps for run_settings in routing.all_run_settings(given))
    if not routing.is_open_ended(given) and saved.run.target_return == target_of_scene(saved):
        values["run"]["target_return"] = None  # a length that is asked for replaces the scene's own target
    values["agent"] = overlaid(saved.agent, changes.pop("agent", {}))
    values["brains"] = {name: _merged_brain(saved, given, name) for name in saved.brains | given.brains}
    changes.pop("brains", None)
    for name, section in {routing.OTHERS: values["agent"], **values["brains"]}.items():
        asked = given.agent | routing.behavior_section(given, name)
        if "rollout_size" in asked and "batch_size" not in asked:
            section.pop("batch_size", None)  # it may no longer fit
    # One way to give the length, or a parameter, replaces the other.
    if limits or given.run.steps or given.run.minutes:
        values["run"] |= {"steps": None, "minutes": None}
    if (given.run.steps or given.run.minutes) and not limits:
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
    section = saved.brains.get(name, {})
    for_all = {
        key: value
        for key, value in given.agent.items()
        if key in section and key in routing.BehaviorRunSettings.model_fields
    }
    return overlaid(overlaid(section, for_all), routing.behavior_section(given, name))


def plans_for(saved: checkpoints.Checkpoint, given: Config, brains: Mapping[str, BrainSpec]) -> list[Plan]:
    """Return the saved plans with the settings that were given again, if the scene still fits them."""
    trained = {spec.behavior: spec for plan in saved.plans for role in plan.team.roles for spec in role.brains}
    remedy = f"carry on in a new run with --initialize-from {saved.path.parents[1]}."
    if not any(spec.behavior in trained for spec in brains.values()):
        raise BadInputError(
            f"This run trained {', '.join(trained)}, but the scene has {', '.join(brains)}. "
            f"Name the run's own scene with --env, or {remedy}"
        )
    for spec in brains.values():
        if not trained.get(spec.behavior, spec).fits(spec):
            raise BadInputError(
                f"This run trained {spec.behavior} with {trained[spec.behavior]}, but the scene now has {spec}. "
                f"Restore the scene, or {remedy}"
            )
    return [_with_given_settings(plan, given) for plan in saved.plans]


def _following_from(asked: AgentSettings) -> dict[str, Any]:
    """Return the values that follow from those given, as in a new run: a given one holds throughout."""
    given = {key: value for key, value in asked if key in asked.model_fields_set and value is not None}
    following: dict[str, Any] = {"pace": "length"} if gives_a_share_of_the_run(given) else {}
    if "gamma" in given and "gamma_start" not in given:
        following["gamma_start"] = asked.gamma
    for key, change in (("update_every", "update_taper"), ("discrete_entropy", "discrete_entropy_start")):
        if key in given and change not in given:
            following[change] = None
    return following


def _with_given_settings(plan: Plan, given: Config) -> Plan:
    """Return the plan with the settings that were given again, and their new sources."""
    settings, places = plan.settings, dict[str, Choice]()
    for behavior in plan.team.role_of:
        algo = routing.asked_algorithm(given, behavior)
        if algo not in (None, plan.algo, *plan.passed_over):
            raise _refuse(f"The algorithm of {behavior}", plan.algo, algo)
        asked = routing.settings_for(given, behavior, plan.algo)
        left_to_us = [key for key, value in asked if value is None and asked.is_automatic(key)]
        if asked.group(PlayingSettings).effort == "auto":
            if plan.choices["effort"].source != "measured":
                raise _refuse("agent.effort", dict(settings)["effort"], "auto")
            left_to_us.append("effort")
        values = _changed("agent", settings, asked, left_to_us, plan.passed_over)
        values |= _following_from(asked)
        if "reward_weights" in asked.model_fields_set:  # a part that is not named again keeps its weight
            values["reward_weights"] = settings.group(SteeringSettings).reward_weights | values["reward_weights"]
        if isinstance(asked, PPOSettings) and asked.rollout_size and not asked.batch_size:
            values["batch_size"] = min(values["batch_size"], asked.rollout_size)
        settings = validate(type(settings), values, ("agent",))
        places |= routing.given_choices(given, behavior)
    before = dict(plan.settings)
    changed = {key: places.get(key, Choice("user")) for key, value in settings if value != before[key]}
    return replace(plan, settings=settings, choices={**plan.choices, **changed})
