"""Turns the `agent` and `brains` sections into one behaviour's settings."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from pydantic import field_validator

from unity_rl import plugins
from unity_rl.algorithms import ALGORITHMS, BUILT_IN
from unity_rl.algorithms.recipe import Choice
from unity_rl.errors import BadInputError, suggest
from unity_rl.settings.agent import AgentSettings, OfflineSettings
from unity_rl.settings.config import DEFAULT_STEPS, Config, SelfPlaySettings
from unity_rl.settings.section import IMPLIED, Key, Section, Sources, Whole, locate, setting, validate
from unity_rl.spec import ActionSpec

# Keys that say what a brain is played by, rather than how it learns.
ROUTING_KEYS = {
    "algo": f"{', '.join(ALGORITHMS)}, or a plug-in. Default: from the scene's groups and actions.",
    "policy": "Under `brains`: behaviours that give the same name here share one policy.",
    "frozen": "Under `brains`: an ONNX file that plays this behaviour, which is then not trained.",
}
OTHERS = "*"  # under `brains`: every behaviour that is not named there


class BehaviorRunSettings(Section):
    """For how long a behaviour learns, against whom, and what is kept on the way. No algorithm sees these keys."""

    max_steps: Whole | None = setting(
        None, "A behaviour stops learning after this many of its own decisions; the run ends when all have.", ge=1
    )
    self_play: SelfPlaySettings | None = setting(
        None, "`true`, or the keys below: one team learns at a time, against past policies."
    )
    keep_checkpoints: Whole | None = setting(
        None,
        "The most policies in its history. Default: 20, or 5 with either key below; 0 keeps none.",
        ge=0,
        le=10_000,
    )
    checkpoint_interval: Whole | None = setting(
        None, "Keep a policy after every so many of its decisions, and drop the oldest. Default: span the run.", ge=1
    )
    even_checkpoints: bool = setting(False, "Set that interval to its run's length over keep_checkpoints.")

    @field_validator("self_play", mode="before")
    @classmethod
    def _switch(cls, given: Any) -> Any:
        return {"true": {}, "false": None}.get(str(given).lower(), given)


def behavior_section(config: Config, behavior: str) -> dict[str, Any]:
    return config.brains.get(behavior, config.brains.get(OTHERS, {}))


def listed_behaviors(config: Config) -> list[str]:
    return [name for name in config.brains if name != OTHERS]


def _given(config: Config, behavior: str) -> dict[str, Any]:
    return config.agent | behavior_section(config, behavior)


def _run_settings(values: Mapping[str, Any], at: Key = (), sources: Sources | None = None) -> BehaviorRunSettings:
    return validate(
        BehaviorRunSettings,
        {key: values[key] for key in BehaviorRunSettings.model_fields if key in values},
        at,
        sources,
    )


def run_settings_of(config: Config, behavior: str) -> BehaviorRunSettings:
    if frozen_model(config, behavior):
        return BehaviorRunSettings()
    given, common = _given(config, behavior), config.agent.get("self_play")
    if isinstance(common, dict) and isinstance(given["self_play"], dict):
        given["self_play"] = common | given["self_play"]
    return _run_settings(given)


def all_run_settings(config: Config) -> list[BehaviorRunSettings]:
    """Return the run settings that any behaviour could get."""
    return [run_settings_of(config, name) for name in (OTHERS, *config.brains)]


def step_limit(config: Config, behavior: str) -> int | None:
    """Return the decisions that a behaviour learns from, or None if it learns until the run ends.

    If only max_steps can end the run, a behaviour without any gets the usual length.
    """
    ends_by_max_steps = not config.run.steps and any(settings.max_steps for settings in all_run_settings(config))
    return run_settings_of(config, behavior).max_steps or (DEFAULT_STEPS if ends_by_max_steps else None)


def is_open_ended(config: Config) -> bool:
    """Return whether the run was given no length, and so goes on while it improves."""
    has_max_steps = any(settings.max_steps for settings in all_run_settings(config))
    return not (config.run.changed("steps", "episodes", "minutes") or has_max_steps)


def learning_length(config: Config, behaviors: Collection[str]) -> int:
    """Return the most decisions that these behaviours can learn from together, or the usual length if none is set."""
    limits = [step_limit(config, behavior) for behavior in behaviors]
    total = sum(filter(None, limits)) if limits and all(limits) else None
    return min(filter(None, [total, config.run.steps]), default=DEFAULT_STEPS)


def starting_run(config: Config) -> str | None:
    """Return the path that run.initialize_from stands for."""
    if (name := config.run.initialize_from) is None:
        return None
    beside = Path(config.run.results_dir) / name
    without_step = Path(str(beside).rpartition("@")[0] or beside)
    return str(beside) if beside.expanduser().exists() or without_step.expanduser().exists() else name


def source_run(config: Config, behavior: str) -> str | None:
    given = _given(config, behavior)
    return _within(config, given.get("init_actors") or given.get("init_critics"), behavior) or starting_run(config)


def is_within_start(config: Config, name: str | None) -> bool:
    """Return whether this is a checkpoint's bare name, which mlagents-learn looks for in the run to start from."""
    return bool(name and config.run.initialize_from and name.endswith(".pt") and Path(name).name == name)


def _within(config: Config, name: str | None, behavior: str) -> str | None:
    return str(Path(starting_run(config) or "", behavior, name or "")) if is_within_start(config, name) else name


def asked_algorithm(config: Config, behavior: str) -> str | None:
    return _given(config, behavior).get("algo")


def measures_effort(config: Config) -> bool:
    """Return whether any behaviour's effort is to follow the players' speed."""
    return any(section.get("effort") == "auto" for section in (config.agent, *config.brains.values()))


def learns_offline(config: Config) -> bool:
    """Return whether the run learns from recordings alone."""
    algo = config.agent.get("algo")
    return "demos" in config.agent or (algo in BUILT_IN and issubclass(ALGORITHMS[algo], OfflineSettings))


def policy_name(config: Config, behavior: str) -> str:
    return str(behavior_section(config, behavior).get("policy") or behavior)


def frozen_model(config: Config, behavior: str) -> str | None:
    return config.brains.get(behavior, {}).get("frozen")


def choose_algorithm(
    config: Config, behavior: str, actions: ActionSpec, grouped: bool, source: str | None = None
) -> tuple[str, str]:
    """Return the algorithm's name and the reason for it. `source` is that of the run that it starts from."""
    if asked := asked_algorithm(config, behavior):
        return asked, "as asked"
    given = _given(config, behavior).keys()
    if learns_offline(config):
        if actions.continuous or min(actions.branches, default=0) < 2:
            return "cloning", "the default for recordings with continuous actions"
        return "inverse-q", "the default for recordings of choices"
    if source and not issubclass(ALGORITHMS[source], OfflineSettings) and given <= known_keys([source]):
        outgrown = (grouped and not ALGORITHMS[source].uses_teams) or (source == "dqn" and actions.continuous)
        if not outgrown:
            return source, f"because it starts from a run of {source.upper()}"
    if grouped:
        return "masac", "because its agents form groups, and it learns most team scenes in the fewest steps"
    return "sac", "the default for agents without groups"


def settings_for(config: Config, behavior: str, algo: str) -> AgentSettings:
    """Return the settings that were given for a behaviour, before any default is chosen.

    Keys of `agent` that this algorithm lacks are left for other brains; `check_all_used` sees to those.
    """
    kind = ALGORITHMS[algo]
    section = behavior_section(config, behavior)
    _check_keys(section, [algo], ("brains", behavior), None)
    start = dict.fromkeys(("init_actors", "init_critics"), starting_run(config)) if config.run.initialize_from else {}
    given = _given(config, behavior)
    given |= {key: _within(config, given.get(key), behavior) or run for key, run in start.items()}
    values = {key: value for key, value in given.items() if key in kind.model_fields}
    return validate(kind, values, ("brains", behavior) if section else ("agent",))


def given_choices(config: Config, behavior: str) -> dict[str, Choice]:
    """Return, for each key that was given for a behaviour, whether the user or a file gave it."""
    section_name = behavior if behavior in config.brains else OTHERS
    choices = {}
    for key, value in _given(config, behavior).items():
        is_from_agent = key in config.agent and config.agent[key] == value
        at = ("agent", key) if is_from_agent else ("brains", section_name, key)
        place = locate(at, config.places).removesuffix(": ")
        if place == IMPLIED:
            choices[key] = Choice("rule", f"{IMPLIED}.")
        else:
            choices[key] = Choice("file", place) if place else Choice("user")
    return choices


def check_all_used(config: Config, algorithms: Collection[str]) -> None:
    """Refuse a key of `agent` that none of the algorithms in use takes."""
    _check_keys(config.agent, algorithms, ("agent",), None)


def check_early(config: Config, sources: Sources) -> None:
    """Find what is wrong whichever brains the scene has, before a player is launched."""
    sections: dict[Key, dict[str, Any]] = {("agent",): config.agent}
    sections |= {("brains", name): values for name, values in config.brains.items()}
    for at, values in sections.items():
        _run_settings(values, at, sources)
        for key in ROUTING_KEYS.keys() & values.keys():
            if (key != "algo" and at == ("agent",)) or (key == "frozen" and at == ("brains", OTHERS)):
                raise BadInputError(f"{locate((*at, key), sources)}'{key}' belongs under brains.<behaviour name>.")
            if not isinstance(values[key], str | None):
                raise BadInputError(f"{locate((*at, key), sources)}{'.'.join(at)}.{key} should be one name.")
        if (algo := values.get("algo")) and algo not in ALGORITHMS:
            nearest = suggest(algo, [*ALGORITHMS, *plugins.installed()])
            raise BadInputError(f"{locate((*at, 'algo'), sources)}Unknown algorithm '{algo}'. {nearest}")
        if values.get("frozen") and len(values) > 1:
            raise BadInputError(f"{locate(at, sources)}A frozen brain is not trained: remove its other settings.")
    for name, lessons in config.curriculum.items():
        for criteria in filter(None, (lesson.completion_criteria for lesson in lessons)):
            concerned = [run_settings_of(config, criteria.behavior)] if criteria.behavior else all_run_settings(config)
            if criteria.measure == "elo" and not any(run_settings.self_play for run_settings in concerned):
                raise BadInputError(f"A lesson of '{name}' ends on elo, which needs self_play for its behaviour.")
    overridden = [values["algo"] for values in config.brains.values() if values.get("algo")]
    for at, values in sections.items():
        asked = values.get("algo") or config.agent.get("algo")
        candidates = [asked, *(overridden if at == ("agent",) else [])] if asked else list(ALGORITHMS)
        _check_keys(values, candidates, at, sources)
        best = ALGORITHMS[max(candidates, key=lambda algo: len(ALGORITHMS[algo].model_fields.keys() & values.keys()))]
        validate(best, {key: value for key, value in values.items() if key in best.model_fields}, at, sources)


def known_keys(algorithms: Collection[str]) -> set[str]:
    return {key for algo in algorithms for key in ALGORITHMS[algo].model_fields} | {
        *ROUTING_KEYS,
        *BehaviorRunSettings.model_fields,
    }


def _check_keys(values: Mapping[str, Any], algorithms: Collection[str], at: Key, sources: Sources | None) -> None:
    known = known_keys(algorithms)
    for key in values:
        if key in known:
            continue
        name, place = ".".join((*at, key)), locate((*at, key), sources)
        if takers := [algo for algo, kind in ALGORITHMS.items() if key in kind.model_fields]:
            # The first that suits the scene as the default does: for lone agents, or for a team.
            uses_teams = any(ALGORITHMS[algo].uses_teams for algo in algorithms)
            takers.sort(key=lambda algo: ALGORITHMS[algo].uses_teams != uses_teams)
            others = f" (or {', '.join(takers[1:])})" if takers[1:] else ""
            raise BadInputError(
                f"{place}{name} does not apply to {' or '.join(sorted(set(algorithms))) or 'a frozen brain'}. "
                f"Remove it, or add --algo {takers[0]}{others}."
            )
        raise BadInputError(f"{place}Unknown setting '{name}'. {suggest(key, sorted(known))} See `unity-rl settings`.")
