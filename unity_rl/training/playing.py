"""The verbs that play finished policies: `load_policy`, `evaluate` and `record`. None of them imports torch."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players, speaks_unity
from unity_rl.config.brains import frozen_model
from unity_rl.config.loading import PathLike, user_path
from unity_rl.config.parameters import as_written
from unity_rl.config.settings import Config, EnvSettings
from unity_rl.errors import BadInputError
from unity_rl.export.model import Model
from unity_rl.export.policy import Policy, require_fit
from unity_rl.files import safe_name
from unity_rl.spec import BrainSpec
from unity_rl.training.configuring import configure
from unity_rl.training.console import speaking
from unity_rl.training.curriculum import parameters_at
from unity_rl.training.demonstrating import record_episodes
from unity_rl.training.evaluation import Evaluation, run_evaluation
from unity_rl.training.filming import Recording, choose_view, film, with_camera
from unity_rl.training.folder import RunFolder
from unity_rl.training.matches import play_each_side

log = logging.getLogger(__name__)
Source = PathLike | Sequence[PathLike]  # a run, or ONNX files
DECISIONS_PER_EPISODE = 20_000  # the default step cap
_FINAL_NEEDS_RUN = "--final chooses among a run's policies. Give a run folder, or leave it out."


def _split(source: Source) -> tuple[RunFolder | None, list[Path]]:
    paths = [user_path(path) for path in ([source] if isinstance(source, str | os.PathLike) else source)]
    if len(paths) == 1 and paths[0].suffix.lower() != ".onnx" and not paths[0].is_file():
        return RunFolder.find(paths[0]), []
    if not paths or any(path.is_dir() for path in paths):
        raise BadInputError("Give one run folder, or one or more .onnx files. `eval --against` takes an opponent.")
    return None, paths


def _find_models(
    named: Mapping[str, Sequence[Model]], brains: Mapping[str, BrainSpec], in_match: bool, spec: BrainSpec
) -> Sequence[Model]:
    """The models whose file is named after the behaviour, or else the only spare ones that fit it."""
    stem = safe_name(spec.behavior)
    if stem in named:
        return named[stem]
    taken = {name for other in brains.values() for name in (other.behavior, safe_name(other.behavior))}
    spare = [own for name, own in named.items() if name not in taken]
    fitting = [own for own in spare if own[0].fits(spec)]
    if len(fitting) > 1:
        raise BadInputError(
            f"Several of the models fit {spec.behavior}. Name the one to use {stem}.onnx, or give "
            "the other with --against."
        )
    if fitting:
        return fitting[0]
    if len(spare) == len(named) and not any(own[0].fits(other) for own in spare for other in brains.values()):
        require_fit(spare[0][0], spec)  # nothing would be played at all, so say why
    if not in_match:
        log.warning(f"No model is named after {spec.behavior} or fits it, so its agents stay idle.")
    return ()


def _by_behavior(files: Sequence[Path]) -> dict[str, list[Path]]:
    """`Name-0.onnx`, `Name-1.onnx` and so on are the slots of one behaviour."""
    named: dict[str, list[Path]] = {}
    for file in sorted(files, key=lambda file: (len(file.stem), file.stem)):
        base = re.sub(r"-\d+$", "", file.stem)
        slotted = {f"{base}-0", f"{base}-1"} <= {other.stem for other in files}
        if not slotted and file.stem in named:
            raise BadInputError(f"Two models are named {file.name}. Give one for each behaviour, or use --against.")
        named.setdefault(base if slotted else file.stem, []).append(file)
    return named


def _policy_maker(source: Source, sample: bool | None, final: bool, in_match: bool = False) -> Callable[[Env], Policy]:
    """Reads the files at once, so that a bad one is found before a player is launched."""
    folder, files = _split(source)
    if final and not (folder or in_match):
        raise BadInputError(_FINAL_NEEDS_RUN)
    paths, teams = _by_behavior(files), folder.teams() if folder else []
    if folder:
        config = folder.config()
        paths = {name: [user_path(path)] for name in config.brains if (path := frozen_model(config, name))}
        paths |= folder.models(final)
    named = {name: [Model(path) for path in own] for name, own in paths.items()}
    if sample is None:
        for model in (own[0] for own in named.values() if own[0].needs_box_ticked):
            log.warning(
                f"{model.name} is played as with Deterministic Inference ticked. Without that, Unity samples its "
                "actions, as --sample does."
                + " `unity-rl export` rewrites a run's own models to need no box."
                * bool(folder)
            )

    def make(env: Env) -> Policy:
        if not env.brains:
            env.reset()
        policy = Policy(env.brains, named, teams, sample, partial(_find_models, named, env.brains, in_match))
        for brain in env.brains:
            policy.models_for(brain)  # a misfit is refused now, not at the first decision
        return policy

    return make


def load_policy(source: Source, env: Env, *, sample: bool | None = None, final: bool = False) -> Policy:
    """A run's best policies, or ONNX files, ready to answer the steps of `env`."""
    return _policy_maker(source, sample, final)(env)


def _config_for(source: Source, env: PathLike | None, seed: int | None, settings: Mapping[str, Any] | None) -> Config:
    """A run is played by one player here, in its latest lessons. In another scene, its env settings do not apply."""
    for key in settings or {}:
        if key.split(".")[0] not in ("env", "gif"):
            raise BadInputError(
                f"{key} is a setting of training. Playing takes env.* settings, and `record` gif.* too."
            )
    values = None
    if folder := _split(source)[0]:
        config = folder.config()
        same = env is None or os.fspath(env) == config.env.path
        reached = parameters_at(config, folder.status().get("lessons", {}))
        own: dict[str, Any] = {"num_envs": 1, "ray": None, "players_per_actor": None, "ship_build": None}
        own["parameters"] = {name: as_written(value) for name, value in reached.items()}
        values = {"env": config.env.model_dump() | own if same else {}, "gif": config.gif.model_dump()}
    return configure(values, settings, env=env, seed=seed)


def _at_real_speed(settings: EnvSettings, given: Mapping[str, Any] | None) -> EnvSettings:
    if not speaks_unity(settings) or "env.time_scale" in (given or {}):
        return settings
    return settings.model_copy(update={"realtime": True})


def evaluate(
    source: Source,
    *,
    against: Source | None = None,
    env: PathLike | None = None,
    episodes: int = 10,
    seed: int | None = None,
    max_steps: int | None = None,
    realtime: bool = False,
    sample: bool | None = None,
    final: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Score a run or ONNX files. `episodes` is for each brain, rounded up to an equal number for each agent.

    With `against`, `source` plays each team that it can while that other run, or those files, play the rest.
    """
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise BadInputError("--episodes and --max-steps must be at least 1.")
    runs = [own for own in (source, against) if own is not None and _split(own)[0]]
    if final and not runs:
        raise BadInputError(_FINAL_NEEDS_RUN)
    config = _config_for(runs[0] if runs else source, env, seed, settings)
    make_policy = _policy_maker(source, sample, final, in_match=bool(against))
    make_rival = _policy_maker(against, sample, final, in_match=True) if against else None
    with (
        speaking(),
        open_players(_at_real_speed(config.env, settings) if realtime else config.env, config.run.seed) as players,
    ):
        players.filming = False
        agents = players.reset().decision_count
        cap = max_steps or DECISIONS_PER_EPISODE * max(episodes, agents)
        if make_rival:
            evaluation = play_each_side(
                players, partial(make_policy, players), partial(make_rival, players), episodes, cap
            )
        else:
            evaluation = run_evaluation(players, make_policy(players), episodes, cap)
        if evaluation.steps >= cap:
            log.warning(f"The evaluation was cut short after {cap:,} decisions. Raise --max-steps to let it finish.")
        return evaluation


def record(
    source: Source,
    *,
    env: PathLike | None = None,
    out: PathLike | None = None,
    demo: PathLike | None = None,
    episodes: int = 1,
    above: float | None = None,
    seed: int | None = None,
    sample: bool | None = None,
    final: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Recording:
    """Write a GIF of the best of `episodes`, or of all that return more than `above`. With `demo`, write all there."""
    config, make_policy = _config_for(source, env, seed, settings), _policy_maker(source, sample, final)
    if demo is not None:
        if episodes < 1 or out is not None or user_path(demo).suffix != ".demo":
            raise BadInputError("--demo takes a name that ends in .demo, at least 1 episode, and no --out.")
        with speaking(), open_players(config.env, config.run.seed) as players:
            first = players.reset()
            if config.gif.brain is None and len({spec.behavior for spec in players.brains.values()}) > 1:
                raise BadInputError(
                    f"A demonstration is of one brain. Choose among {', '.join(players.brains)} with --brain."
                )
            spec, act = choose_view(players.brains, config.gif)[0], make_policy(players).act
            return Recording(
                user_path(demo), record_episodes(players, first, act, spec, user_path(demo), episodes, above)
            )
    folder = _split(source)[0]
    path = user_path(out) if out else (folder.path if folder else Path()) / "episode.gif"
    if episodes < 1 or path.suffix.lower() != ".gif":
        raise BadInputError("--episodes must be at least 1, and --out must end in .gif.")
    watched = config.env.model_copy(update={"no_graphics": bool((settings or {}).get("env.no_graphics"))})
    with speaking(), open_players(_at_real_speed(with_camera(watched), settings), config.run.seed) as players:
        return film(players, make_policy(players), config.gif, path, episodes, above)
