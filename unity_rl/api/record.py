"""The `record` verb."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from unity_rl.adapters.opening import open_players
from unity_rl.errors import BadInputError
from unity_rl.evaluation.demos import record_episodes
from unity_rl.evaluation.gifs import Recording, choose_view, record_gif, with_camera
from unity_rl.evaluation.matches import match_on, meet_teams, require_match
from unity_rl.evaluation.sources import Savable, Source, at_real_speed, config_for, policy_maker, split_source
from unity_rl.evaluation.standalone import horizon_for
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.files import PathLike, user_path
from unity_rl.reporting.console import speaking
from unity_rl.reporting.progress import Display
from unity_rl.runs.folder import RunFolder
from unity_rl.spec import side_of

EPISODES_FOR_THE_WORST = 10


def record(
    source: Source,
    *,
    against: Source | None = None,
    env: PathLike | None = None,
    out: PathLike | None = None,
    demo: PathLike | None = None,
    episodes: int | None = None,
    above: float | None = None,
    worst: bool = False,
    seed: int | None = None,
    sample: bool | None = None,
    final: bool = False,
    settings: Mapping[str, Any] | None = None,
) -> Recording:
    """Write a GIF of the best of `episodes`, of the `worst`, or of all that return more than `above`.

    By default it plays one episode, or ten for the worst. With `demo`, it writes all of them there instead.
    With `against`, that plays the other teams, and the picture says who won.
    """
    if against and demo is not None:
        raise BadInputError("--demo records one policy in its own scene, so it takes no --against.")
    if worst and (demo is not None or above is not None):
        raise BadInputError("--worst films one episode, so it takes neither --above nor --demo. Leave one out.")
    if episodes is None:
        episodes = EPISODES_FOR_THE_WORST if worst else 1
    config = config_for(source, env, seed, settings)
    make_policy = policy_maker(source, sample, final, bool(against))
    make_rival = policy_maker(against, sample, final, in_match=True) if against else None
    if demo is not None:
        if episodes < 1 or out is not None or user_path(demo).suffix != ".demo":
            raise BadInputError("--demo takes a name that ends in .demo, at least 1 episode, and no --out.")
        with speaking(), open_players(config.env, config.run.seed) as players, Display() as display:
            first = players.reset()
            if config.gif.brain is None and len({spec.behavior for spec in players.brains.values()}) > 1:
                raise BadInputError(
                    f"A demonstration is of one brain. Choose among {', '.join(players.brains)} with --brain."
                )
            spec, _ = choose_view(players.brains, config.gif)
            act = make_policy(players).act
            returns = record_episodes(players, first, act, spec, user_path(demo), episodes, above, display)
            return Recording(user_path(demo), returns)
    folder = None if isinstance(source, Savable) else split_source(source)[0]
    stem = "match" if against else "episode"
    path = user_path(out) if out else _default_path(folder, "worst" if worst else stem)
    if episodes < 1:
        raise BadInputError("--episodes must be at least 1.")
    if path.suffix.lower() != ".gif":
        raise BadInputError(f"A recording is a GIF, so --out must end in .gif, as in {path.stem}.gif.")
    watched = config.env.model_copy(update={"no_graphics": bool((settings or {}).get("env.no_graphics"))})
    played = at_real_speed(with_camera(watched), settings)
    horizon = horizon_for(source, config.env)
    with speaking(), open_players(played, config.run.seed) as players, Display() as display:
        scene = tracked(players, recording=True)
        film = partial(record_gif, out=path, horizon=horizon, episodes=episodes, above=above, worst=worst)
        if not (make_rival and against):
            return film(scene, make_policy(players), config, display=display)
        meet_teams(scene, config.run.seed)
        sides = require_match(players, partial(make_policy, players), partial(make_rival, players))
        policy = make_policy(players)
        rival = make_rival(players)
        playable = {name: spec for name, spec in players.brains.items() if side_of(name) in sides}
        followed = choose_view(playable, config.gif)[0].name
        match = match_on(side_of(followed), policy, rival)
        names = f"{_name(source)} ({followed})", _name(against)
        return film(scene, match, config.replace(gif={"brain": followed}), contestants=names, display=display)


def _default_path(folder: RunFolder | None, stem: str) -> Path:
    if folder is None:
        return Path(f"{stem}.gif")
    if folder.step is not None:
        stem += f"-{folder.step}"
    return folder.path / f"{stem}.gif"


def _name(source: Source) -> str:
    """Return a contestant's name for the caption: a run's folder, or each model file with its folder."""
    if isinstance(source, Savable):
        return "the agent"
    paths = [source] if isinstance(source, str | os.PathLike) else source
    names = []
    for path in map(Path, paths):
        shown_parts = 2 if path.suffix == ".onnx" else 1
        names.append("/".join(path.parts[-shown_parts:]))
    return " + ".join(names)
