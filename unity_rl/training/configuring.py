"""From a verb's arguments to a whole configuration, and back."""

from collections.abc import Mapping
from typing import Any

from unity_rl.config.loading import PathLike, load_config
from unity_rl.config.settings import Config
from unity_rl.scenes import SCENES

DEFAULT_STEPS = 500_000
DEFAULT_UPDATES = 4000  # of a run on demonstrations
ARGUMENT_KEYS = {
    "env": "env.path",
    "algo": "agent.algo",
    "demos": "agent.demos",
    "run_id": "run.id",
    "num_envs": "env.num_envs",
    "steps": "run.steps",
    "seed": "run.seed",
    "results_dir": "run.results_dir",
}


def read_config(
    source: PathLike | Mapping[str, Any] | None, settings: Mapping[str, Any] | None, **arguments: Any
) -> Config:
    """Named arguments override `settings`, which override the source. An argument that is None was not given."""
    named = {ARGUMENT_KEYS[name]: value for name, value in arguments.items() if value is not None}
    return load_config(source, {**(settings or {}), **named})


def with_length(config: Config) -> Config:
    if "demos" in config.agent or config.agent.get("algo") == "inverse-q":
        config = config.model_copy(update={"agent": {"algo": "inverse-q"} | config.agent})
        return config.replace(run={"steps": config.run.steps or DEFAULT_UPDATES})
    scene, run = SCENES.get(config.env.path), config.run
    if scene and run.steps is None and run.episodes is None and run.target_return is None:
        config = config.replace(run={"target_return": scene.target_return})
    return config.replace(run={"steps": run.steps or (scene.steps if scene else DEFAULT_STEPS)})


def configure(
    source: PathLike | Mapping[str, Any] | None, settings: Mapping[str, Any] | None, **arguments: Any
) -> Config:
    return with_length(read_config(source, settings, **arguments))


def as_resolved(config: Config, learners: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The configuration with each trained behaviour's settings spelled out, so that it repeats the run."""
    values = config.model_dump(mode="json")
    first, *others = learners.values()
    if all(other == first for other in others) and not (config.brains.keys() - learners.keys()):
        return values | {"agent": dict(first)}
    brains = {name: values["brains"].get(name, {}) | dict(settings) for name, settings in learners.items()}
    return values | {"brains": values["brains"] | brains}
