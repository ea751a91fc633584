"""The verbs `evaluate` and `load_policy`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from unity_rl.adapters.base import Env
from unity_rl.adapters.opening import open_players
from unity_rl.errors import BadInputError
from unity_rl.evaluation.dials import check_styles, held_at, turn_dials
from unity_rl.evaluation.matches import meet_teams, play_each_side
from unity_rl.evaluation.scores import Evaluation
from unity_rl.evaluation.sources import FINAL_NEEDS_RUN, Source, at_real_speed, config_for, policy_maker, split_source
from unity_rl.evaluation.standalone import Scorer, horizon_for
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.files import PathLike
from unity_rl.onnx_export.policy import Policy
from unity_rl.reporting.console import speaking
from unity_rl.reporting.progress import Display
from unity_rl.spec import behavior_of

log = logging.getLogger(__name__)


def load_policy(source: Source, env: Env, *, sample: bool | None = None, final: bool = False) -> Policy:
    """Load a run's best policies, or ONNX files, ready to answer the steps of `env`."""
    return policy_maker(source, sample, final)(env)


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
    styles: Mapping[str, float] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Score a run or ONNX files. `episodes` is for each brain, rounded up to an equal number for each agent.

    With `against`, `source` plays each team that it can while that other run, or those files, play the rest.
    `styles` holds style dials at those values. Without it, each dial that a run was trained for is also scored at
    five values, which gives `dials`.
    After Ctrl-C it returns what it has so far, with `interrupted` set.
    """
    if episodes < 1 or (max_steps is not None and max_steps < 1):
        raise BadInputError("--episodes and --max-steps must be at least 1.")
    runs = [contestant for contestant in (source, against) if contestant is not None and split_source(contestant)[0]]
    if final and not runs:
        raise BadInputError(FINAL_NEEDS_RUN)
    config = config_for(runs[0] if runs else source, env, seed, settings)
    make_policy = policy_maker(source, sample, final, in_match=bool(against))
    make_rival = policy_maker(against, sample, final, in_match=True) if against else None
    run_in_its_scene = split_source(source)[0] if env is None and not against else None
    expected = set(run_in_its_scene.models() if run_in_its_scene else ())
    with (
        speaking(),
        open_players(at_real_speed(config.env, settings) if realtime else config.env, config.run.seed) as players,
        Display() as display,
    ):
        display.show(0, 1, "waiting for the player")
        scene = tracked(players)
        if styles:
            check_styles(styles, scene.brains.values())
            scene.set_styles(held_at(styles))
        scorer = Scorer(scene, display, horizon_for(runs[0] if runs else source, config.env), max_steps)
        if make_rival:
            meet_teams(scene, config.run.seed)
            score = partial(scorer.score, episodes=episodes)
            evaluation = play_each_side(scene, partial(make_policy, players), partial(make_rival, players), score)
        else:
            evaluation = scorer.score(make_policy(players), episodes, expected)
            folder = split_source(source)[0]
            if folder and not (styles or evaluation.interrupted):
                dials, interrupted = turn_dials(
                    scene,
                    folder.status().get("dials", []),
                    lambda: scorer.score(make_policy(players), episodes, expected),
                )
                evaluation = replace(evaluation, dials=dials, interrupted=interrupted)
        for behavior in sorted(expected - set(map(behavior_of, evaluation.brains))):
            log.warning(f"{behavior} began no episode, so it has no score.")
        has_unfinished = any(score.unfinished for score in evaluation.brains.values())
        if max_steps and evaluation.steps >= max_steps and has_unfinished:
            log.warning(
                f"The evaluation was cut short after {max_steps:,} decisions. Raise --max-steps to let it finish."
            )
        return evaluation
