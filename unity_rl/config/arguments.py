"""From a verb's arguments to a whole configuration, and back."""

import os
import random
from collections.abc import Collection, Mapping
from typing import Any

from unity_rl import plugins
from unity_rl.config import brains as routing
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError
from unity_rl.files import PathLike
from unity_rl.scenes import SCENES
from unity_rl.settings.agent import gives_a_share_of_the_run
from unity_rl.settings.config import DEFAULT_STEPS, RANDOM_SEED, Config

DEFAULT_UPDATES = 4000  # of a run on demonstrations
ARGUMENT_KEYS = {
    "env": "env.path",
    "algo": "agent.algo",
    "effort": "agent.effort",
    "demos": "agent.demos",
    "run_id": "run.id",
    "num_envs": "env.num_envs",
    "steps": "run.steps",
    "minutes": "run.minutes",
    "seed": "run.seed",
    "results_dir": "run.results_dir",
}


def as_overrides(settings: Mapping[str, Any] | None, **arguments: Any) -> dict[str, Any]:
    """Return the settings and the named arguments by dotted key. An argument wins, unless it is None."""
    named = {ARGUMENT_KEYS[name]: value for name, value in arguments.items() if value is not None}
    if not isinstance(env := named.get("env.path", ""), str | os.PathLike):
        named["env.path"] = plugins.USER_ENVIRONMENT + plugins.name_of(env)
    return {**(settings or {}), **named}


def refuse_other_settings(settings: Mapping[str, Any] | None, allowed: Collection[str], remedy: str) -> None:
    """Refuse any setting but the allowed sections and keys, for a verb that does not train."""
    for key in settings or {}:
        if key not in allowed and key.split(".")[0] not in allowed:
            raise BadInputError(f"{key} is a setting of training. {remedy}")


def target_of_scene(config: Config) -> float | None:
    """Return the return at which a built-in scene counts as solved, if it has one and the run is judged by returns."""
    return SCENES[config.env.path].target_return if config.env.path in SCENES and not config.eval.measure else None


def _needs_a_length(config: Config) -> bool:
    """Return whether a given setting is a share of the run, and so means nothing in a run without a length."""
    sections = [config.agent, *(config.agent | section for section in config.brains.values())]
    criteria = [lesson.completion_criteria for lessons in config.curriculum.values() for lesson in lessons]
    return (
        any(map(gives_a_share_of_the_run, sections))
        or any(settings.even_checkpoints for settings in routing.all_run_settings(config))
        or any(criterion and criterion.measure == "progress" for criterion in criteria)
    )


def with_length(config: Config) -> Config:
    """Return the configuration with its seed fixed, and with a length or a target where it needs one."""
    if config.run.seed == RANDOM_SEED:
        config = config.replace(run={"seed": random.SystemRandom().randrange(10_000)})
    run, by_behavior = config.run, routing.all_run_settings(config)
    has_max_steps = any(settings.max_steps for settings in by_behavior)
    if routing.learns_offline(config):
        if config.curriculum or has_max_steps or any(settings.self_play for settings in by_behavior):
            raise BadInputError(
                "A run on demonstrations alone takes no max_steps, self_play or curriculum. Remove them, or the "
                "mlagents-learn file that brings them; --steps counts its updates."
            )
        return config.replace(run={"steps": run.steps or DEFAULT_UPDATES})
    if not routing.is_open_ended(config):
        return config
    if run.target_return is None and (target := target_of_scene(config)) is not None:
        config = config.replace(run={"target_return": target})
    return config.replace(run={"steps": DEFAULT_STEPS}) if _needs_a_length(config) else config


def configure(
    source: PathLike | Mapping[str, Any] | None, settings: Mapping[str, Any] | None, **arguments: Any
) -> Config:
    return with_length(load_config(source, as_overrides(settings, **arguments)))


def as_resolved(config: Config, trained: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Return the configuration with each trained behaviour's settings spelled out, so that it repeats the run."""
    values = config.model_dump(mode="json")
    first, *rest = trained.values()
    if all(other == first for other in rest) and not (config.brains.keys() - trained.keys()):
        run_keys = routing.BehaviorRunSettings.model_fields
        run_settings = {key: value for key, value in values["agent"].items() if key in run_keys}
        brains = {
            name: {key: first.get(key, value) for key, value in section.items()}
            for name, section in values["brains"].items()
        }
        return values | {"agent": dict(first) | run_settings, "brains": brains}
    others = values["brains"].get(routing.OTHERS, {})
    brains = {name: values["brains"].get(name, others) | dict(settings) for name, settings in trained.items()}
    return values | {"brains": values["brains"] | brains}
