"""Turns the `agent` and `brains` sections into one behaviour's settings."""

from collections.abc import Collection, Mapping
from typing import Any

from unity_rl.config.algorithms import ALGORITHMS, AgentSettings
from unity_rl.config.section import Key, Sources, locate, validate
from unity_rl.config.settings import Config
from unity_rl.errors import BadInputError, suggest
from unity_rl.spec import ActionSpec

# Keys that say what a brain is played by, rather than how it learns.
ROUTING_KEYS = {
    "algo": f"{', '.join(ALGORITHMS)}. Default: from the scene's groups and actions.",
    "policy": "Under `brains`: behaviours that give the same name here share one policy.",
    "frozen": "Under `brains`: an ONNX file that plays this behaviour, which is then not trained.",
}


def _given(config: Config, behavior: str) -> dict[str, Any]:
    return config.agent | config.brains.get(behavior, {})


def asked_algorithm(config: Config, behavior: str) -> str | None:
    return _given(config, behavior).get("algo")


def policy_name(config: Config, behavior: str) -> str:
    return str(config.brains.get(behavior, {}).get("policy") or behavior)


def frozen_model(config: Config, behavior: str) -> str | None:
    return config.brains.get(behavior, {}).get("frozen")


def choose_algorithm(config: Config, behavior: str, actions: ActionSpec, grouped: bool) -> tuple[str, str]:
    """The algorithm's name, and the reason for it."""
    if asked := asked_algorithm(config, behavior):
        return asked, "as asked"
    if grouped:
        return "maddpg", "because the scene sends groups"
    if actions.branches:
        return "sac", "because it has discrete actions"
    return "ddpg", "because its actions are all continuous"


def settings_for(config: Config, behavior: str, algo: str) -> AgentSettings:
    """Keys of `agent` that this algorithm lacks are left for other brains; `check_all_used` sees to those."""
    kind = ALGORITHMS[algo]
    own = config.brains.get(behavior, {})
    _check_keys(own, [algo], ("brains", behavior), None)
    values = {key: value for key, value in _given(config, behavior).items() if key in kind.model_fields}
    return validate(kind, values, ("brains", behavior) if own else ("agent",))


def check_all_used(config: Config, algorithms: Collection[str]) -> None:
    """Refuse a key of `agent` that none of the algorithms in use takes."""
    _check_keys(config.agent, algorithms, ("agent",), None)


def check_early(config: Config, sources: Sources) -> None:
    """Find what is wrong whichever brains the scene has, before a player is launched."""
    sections: dict[Key, dict[str, Any]] = {("agent",): config.agent}
    sections |= {("brains", name): values for name, values in config.brains.items()}
    for at, values in sections.items():
        for key in ROUTING_KEYS.keys() & values.keys():
            if key != "algo" and at == ("agent",):
                raise BadInputError(f"{locate((*at, key), sources)}'{key}' belongs under brains.<behaviour name>.")
            if not isinstance(values[key], str | None):
                raise BadInputError(f"{locate((*at, key), sources)}{'.'.join(at)}.{key} should be one name.")
        if (algo := values.get("algo")) and algo not in ALGORITHMS:
            raise BadInputError(
                f"{locate((*at, 'algo'), sources)}Unknown algorithm '{algo}'. {suggest(algo, ALGORITHMS)}"
            )
        if values.get("frozen") and len(values) > 1:
            raise BadInputError(f"{locate(at, sources)}A frozen brain is not trained: remove its other settings.")
    overridden = [values["algo"] for values in config.brains.values() if values.get("algo")]
    for at, values in sections.items():
        asked = values.get("algo") or config.agent.get("algo")
        candidates = [asked, *(overridden if at == ("agent",) else [])] if asked else list(ALGORITHMS)
        _check_keys(values, candidates, at, sources)
        best = ALGORITHMS[max(candidates, key=lambda algo: len(ALGORITHMS[algo].model_fields.keys() & values.keys()))]
        validate(best, {key: value for key, value in values.items() if key in best.model_fields}, at, sources)


def _check_keys(values: Mapping[str, Any], algorithms: Collection[str], at: Key, sources: Sources | None) -> None:
    known = {key for algo in algorithms for key in ALGORITHMS[algo].model_fields} | ROUTING_KEYS.keys()
    for key in values:
        if key in known:
            continue
        name, place = ".".join((*at, key)), locate((*at, key), sources)
        if takers := [algo for algo, kind in ALGORITHMS.items() if key in kind.model_fields]:
            raise BadInputError(
                f"{place}{name} does not apply to {' or '.join(sorted(set(algorithms))) or 'a frozen brain'}. "
                f"Remove it, or choose one of {', '.join(takers)} with --algo."
            )
        raise BadInputError(f"{place}Unknown setting '{name}'. {suggest(key, sorted(known))} See `unity-rl settings`.")
