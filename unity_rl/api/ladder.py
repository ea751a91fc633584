"""The verbs `history` and `ladder`."""

import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.errors import BadInputError, suggest
from unity_rl.evaluation.jitter import Jitter
from unity_rl.evaluation.matches import Partners
from unity_rl.evaluation.sources import config_for
from unity_rl.evaluation.standalone import Scorer, horizon_for
from unity_rl.evaluation.survey import census, survey
from unity_rl.evaluation.tracked_env import TrackedEnv, tracked
from unity_rl.files import PathLike, user_path, write_atomically
from unity_rl.ranking.entrants import Entrant, candidates, enter
from unity_rl.ranking.levels import MOST_JITTER, choose_levels, choose_other_side, twitches
from unity_rl.ranking.other_side import OtherSide, only_behavior
from unity_rl.ranking.raters import Rater, Solo, Versus, fair_scores, strength_of
from unity_rl.reporting.console import speaking
from unity_rl.reporting.matrix import as_table, matrix_picture, matrix_text
from unity_rl.reporting.progress import Display
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.history import Snapshot
from unity_rl.runs.model_files import write_models
from unity_rl.spec import Array, behavior_of, side_of
from unity_rl.steps import player_of

log = logging.getLogger(__name__)
MODES = ("solo", "versus", "partners")
MOST_LEVELS = 20
MOST_ENTRANTS = 200
EPISODES = {"solo": 50, "versus": 300, "partners": 50}
TITLES = {"versus": "The row's share of the points against the column", "partners": "Return of the row with the column"}


def history(run: PathLike) -> list[Snapshot]:
    """Return the policies that a run has kept. `f"{run}@{step}"` names one."""
    return RunFolder.find(run).history()


@dataclass(frozen=True)
class Rung:
    """One rated policy."""

    name: str
    strength: float  # a mean return, or an Elo rating
    interval: float  # half the width of its 95% interval
    models: list[Path] = field(default_factory=list)  # of a level
    continuous_jitter: float | None = None  # of a level; with several brains, the highest
    choice_jitter: float | None = None  # likewise
    twitches: bool = False  # whether a level's jitter is over its bound


def _table(rungs: Sequence[Rung], place_title: str, unit: str) -> str:
    rows = [[place_title, "policy", unit, "95%"]]
    for place, rung in enumerate(rungs, 1):
        rows.append([str(place), rung.name, f"{rung.strength:.4g}", f"+-{rung.interval:.2g}"])
    jitters = [str(Jitter(rung.continuous_jitter, rung.choice_jitter)) for rung in rungs]
    if any(jitters):
        rows = [[*row, jitter] for row, jitter in zip(rows, ["jitter", *jitters], strict=True)]
    return as_table(rows)


@dataclass(frozen=True)
class Ladder:
    """Policies in order of their strength, and any levels that were chosen among them."""

    mode: str
    rungs: list[Rung]  # the strongest first
    matrix: Array | None = None  # in that order: shares of the points, or returns together
    circle: list[str] = field(default_factory=list)  # each beats the next, and the last the first
    levels: list[Rung] = field(default_factory=list)  # the weakest first, measured anew
    picture: Path | None = None
    other_side: str | None = None  # in a ladder of one behaviour, the models that it played against
    interrupted: bool = False  # by Ctrl-C, so it holds the policies that had been rated by then, and no levels

    def levels_table(self) -> str:
        lines = [_table(self.levels, "level", "Elo" if self.mode == "versus" else "return")]
        if self.other_side:
            lines.append(f"They played against {self.other_side}.")
        for number, (lower, upper) in enumerate(itertools.pairwise(self.levels), 1):
            if lower.strength + lower.interval >= upper.strength - upper.interval:
                lines.append(
                    f"Levels {number} and {number + 1} are not clearly apart: ask for fewer, or raise --episodes."
                )
        for number, level in enumerate(self.levels, 1):
            if level.twitches:
                lines.append(
                    f"On new episodes, level {number} has over {MOST_JITTER:g} times the jitter of the strongest: "
                    "raise --episodes, and make the levels again."
                )
        return "\n".join(lines)

    def __str__(self) -> str:
        parts = [_table(self.rungs, "rank", "Elo" if self.mode == "versus" else "return")]
        if self.matrix is not None:
            number_format = ".0%" if self.mode == "versus" else ".3g"
            parts.append(f"{TITLES[self.mode]}:\n{matrix_text(self.matrix, number_format)}")
        if self.circle:
            parts.append(
                f"The order is a circle, which no rating can show: {' beats '.join([*self.circle, self.circle[0]])}."
            )
        if self.levels:
            parts.append(self.levels_table())
        return "\n\n".join(parts)


def ladder(
    *sources: PathLike,
    env: PathLike | None = None,
    mode: str | None = None,
    brain: str | None = None,
    episodes: int | None = None,
    levels: int | None = None,
    out: PathLike | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Ladder:
    """Rate runs with their history, or ONNX files. With `levels`, write that many into `out`, weakest first.

    With `brain`, only that behaviour is rated, by its return against the first source's models for all the others.
    """
    _check(sources, mode, episodes, levels, out)
    if brain is not None:
        if mode not in (None, "solo"):
            raise BadInputError(f"--brain rates one behaviour by its return, so it takes no --mode {mode}.")
        mode = "solo"
    first_policies = [next(iter(candidates(source, False).values())) for source in sources]
    run = next((folder.path for _, folder in first_policies if folder), None)
    first_files, _ = first_policies[0]
    scene_source = run or next(iter(first_files.values()))  # the scene's settings come from a run, if any is given
    config = config_for(scene_source, env, seed, settings)
    onnxruntime.set_seed(config.run.seed)
    with speaking(), open_players(config.env, config.run.seed) as players, Display() as display:
        display.show(0, 1, "waiting for the player")
        scorer = Scorer(tracked(players), display, horizon_for(scene_source, config.env))
        sizes = _team_sizes(scorer.scene, config.run.seed)
        mode = mode or _usual_mode(players, sizes, len(sources) > 1 and not levels)
        found = {
            name: candidate for source in sources for name, candidate in candidates(source, mode != "partners").items()
        }
        if len(found) > MOST_ENTRANTS:
            raise BadInputError(
                f"That makes {len(found)} policies, and {MOST_ENTRANTS} is the most. Name some as RUN@STEP."
            )
        entrants = enter(found, players)
        episodes = episodes or EPISODES[mode]
        other_side = None
        if brain is not None:
            other_side = _other_side(scorer, brain, sources, episodes, levels)
            entrants = only_behavior(brain, entrants)
        log.info(f"Rating {len(entrants)} policies ({mode}), with about {episodes} episodes each.")
        if mode == "partners":
            result = _cross_play(scorer, entrants, sizes, episodes)
        else:
            result = _rate(scorer, mode, entrants, episodes, config.run.seed, levels, out, other_side)
    if result.matrix is None:
        return result
    if out:
        picture = user_path(out) / "ladder.png"
    elif run and len(sources) == 1:
        picture = run / "ladder.png"
    else:
        picture = Path("ladder.png")
    names = [rung.name for rung in result.rungs]
    write_atomically(picture, matrix_picture(names, result.matrix, TITLES[mode], mode == "versus"))
    return replace(result, picture=picture)


def _other_side(
    scorer: Scorer, brain: str, sources: Sequence[PathLike], episodes: int, levels: int | None
) -> OtherSide:
    """Return the sources' own models for the other side; or, for levels, earlier ones if those are too strong."""
    scene = scorer.scene
    named = [entrant for source in sources for entrant in enter(candidates(source, False), scene)]
    side = OtherSide.of(brain, named, scene.brains)
    if (levels or 1) > 1:
        newest_first = enter(candidates(sources[0], True), scene)[::-1]
        earlier = [OtherSide.of(brain, [version, *named], scene.brains) for version in newest_first]
        sides = [side, *(other for other in earlier if other.models.files != side.models.files)]
        chosen = choose_other_side(scorer, sides, only_behavior(brain, named)[0], episodes, levels or 1)
        if chosen is not side:
            log.info(f"{side.models.name} leaves too little room between {brain} and random play for {levels} levels.")
        side = chosen
    log.info(f"The other side is {side.models.name}.")
    return side


def _rate(
    scorer: Scorer,
    mode: str,
    entrants: Sequence[Entrant],
    episodes: int,
    seed: int,
    levels: int | None,
    out: PathLike | None,
    other_side: OtherSide | None,
) -> Ladder:
    """Rate the entrants and write any levels. After Ctrl-C, rank those that have been rated."""
    rater = _rater(scorer, mode, episodes, seed, other_side)
    result = None
    try:
        if mode == "versus" and len(entrants) == 1:  # a lone policy is rated against random play
            entrants = [entrants[0], entrants[0].at_random()]
        rater.rate(entrants)
        result = _ranked(rater, mode)
        if levels and out:
            chosen = choose_levels(rater, levels)
            fresh_rater = _rater(scorer, mode, 2 * episodes, seed + 1, other_side)
            result = replace(result, levels=_write_levels(chosen, fresh_rater if levels > 1 else rater, user_path(out)))
            write_atomically(user_path(out) / "levels.txt", f"{result.levels_table()}\n".encode(errors="replace"))
    except KeyboardInterrupt:
        rater.drop_unrated()
        if not rater.entrants:
            raise
        return replace(result or _ranked(rater, mode), interrupted=True)
    return result


def _check(
    sources: Sequence[PathLike], mode: str | None, episodes: int | None, levels: int | None, out: PathLike | None
) -> None:
    if not sources or (episodes is not None and episodes < 2):
        raise BadInputError("Give at least one run or ONNX file, and at least 2 --episodes.")
    if mode not in (None, *MODES):
        raise BadInputError(f"There is no mode '{mode}'. {suggest(mode or '', MODES)}")
    if levels is None:
        return
    if not (1 <= levels <= MOST_LEVELS and out) or mode == "partners":
        raise BadInputError(f"--levels takes 1 to {MOST_LEVELS}, a folder as --out, and a solo or versus ladder.")
    if taken := sorted(user_path(out).glob("[0-9]*/*.onnx")):
        raise BadInputError(f"{taken[0]} exists, and levels replace nothing. Remove them, or choose another --out.")


def _team_sizes(env: TrackedEnv, seed: int) -> dict[str, int]:
    """Return the most members of each behaviour in a group. Without groups, a player with just two agents is one."""
    sizes: Counter[str] = Counter()
    for playing in census(list(islice(survey(env, env.latest, seed), 30))):
        teams: dict[tuple[int, int], Counter[str]] = {}
        for (brain, agent), group in playing.items():
            teams.setdefault((player_of(agent), group), Counter())[behavior_of(brain)] += 1
        for (_, group), members in teams.items():
            if group or members.total() == 2 or "PettingZoo" in env.inner.description:
                sizes |= members
    return sizes


def _usual_mode(env: Env, sizes: Mapping[str, int], several: bool) -> str:
    if len(set(map(side_of, env.brains))) > 1:
        return "versus"
    return "partners" if several and sum(sizes.values()) > 1 else "solo"


def _rater(scorer: Scorer, mode: str, episodes: int, seed: int, other_side: OtherSide | None) -> Rater:
    if mode == "versus" and len(set(map(side_of, scorer.scene.brains))) < 2:
        raise BadInputError("The scene has only one team, so there is nobody to play against. Use another --mode.")
    return Versus(scorer, episodes, seed) if mode == "versus" else Solo(scorer, episodes, other_side)


def _ranked(rater: Rater, mode: str) -> Ladder:
    strengths = rater.strengths()
    order = sorted(range(len(strengths)), key=lambda index: -strengths[rater.entrants[index]].value)
    rungs = [Rung(rater.entrants[index].name, *strengths[rater.entrants[index]]) for index in order]
    if not isinstance(rater, Versus):
        side = rater.other_side if isinstance(rater, Solo) else None
        return Ladder(mode, rungs, other_side=side.models.name if side else None)
    circle = [rater.entrants[index].name for index in rater.tournament.circle()]
    return Ladder(mode, rungs, rater.tournament.shares[np.ix_(order, order)], circle)


def _cross_play(scorer: Scorer, entrants: Sequence[Entrant], sizes: Mapping[str, int], episodes: int) -> Ladder:
    """Play each policy with every other. A policy's strength is its mean return with the others, in either place."""
    if len(entrants) < 2 or sum(sizes.values()) < 2:
        raise BadInputError("Partners need two different policies, and a scene with groups or just two agents.")
    scores = np.zeros((len(entrants), len(entrants), 2))  # each pair's return, and its interval
    rated = 0
    try:
        for newest in range(len(entrants)):  # so that those before it always make a whole table
            pairs = [(other, newest) for other in range(newest)]
            pairs += [(newest, other) for other in range(newest + 1)]
            for row, column in pairs:
                scorer.title = f"{entrants[row].name} with {entrants[column].name}"
                partners = Partners(entrants[row].policy(scorer.scene), entrants[column].policy(scorer.scene), sizes)
                scores[row, column] = strength_of(fair_scores(scorer, partners, episodes))
            rated += 1
    except KeyboardInterrupt:
        if rated < 2:
            raise
    interrupted = rated < len(entrants)
    entrants = entrants[:rated]
    scores = scores[:rated, :rated]
    rungs = []
    for index, entrant in enumerate(entrants):
        in_either_place = np.stack([scores[index], scores[:, index]])
        with_others = np.delete(in_either_place, index, 1)
        values, intervals = with_others.reshape(-1, 2).T
        rungs.append(Rung(entrant.name, float(values.mean()), float(np.linalg.norm(intervals) / len(values))))
    order = sorted(range(len(rungs)), key=lambda index: -rungs[index].strength)
    return Ladder(
        "partners", [rungs[index] for index in order], scores[..., 0][np.ix_(order, order)], interrupted=interrupted
    )


def _write_levels(chosen: Sequence[Entrant], rater: Rater, out: Path) -> list[Rung]:
    """Write each level's models, and return the levels.

    They are measured on new episodes, since the old ones chose them.
    """
    if not rater.entrants:
        rater.rate(chosen)
    strengths = rater.strengths()
    strongest = chosen[-1]
    scores = {entrant: rater.scores(entrant, strongest) for entrant in chosen}  # before any file, in case of Ctrl-C
    levels = []
    for number, entrant in enumerate(chosen, 1):
        models = write_models(out / str(number), entrant.files)
        jitter = Jitter.highest(score.jitter for score in scores[entrant].values())
        is_over_bound = twitches(scores[entrant], scores[strongest])
        levels.append(Rung(entrant.name, *strengths[entrant], models, *jitter, twitches=is_over_bound))
    return levels
