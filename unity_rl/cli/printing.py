"""The lines that commands print."""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import unity_rl

if TYPE_CHECKING:
    from unity_rl.evaluation.scores import Evaluation


def say(*lines: object) -> None:
    from unity_rl.reporting.progress import say

    for line in lines:
        say(str(line), sys.stdout)


def say_json(value: Any) -> None:
    """Print strict JSON, in which NaN and infinity are null."""
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value, inf_nan_mode="null"), allow_nan=False))


def _held_out_lines(figures: dict[str, float]) -> list[str]:
    """Describe how a policy that learnt from recordings matches those that were held out."""
    lines = []
    if "agreement" in figures:
        cloning = f"cloning {figures['cloning_agreement']:.1%}, " if "cloning_agreement" in figures else ""
        commonest = figures["commonest_action_agreement"]
        lines.append(f"Held-out agreement: {figures['agreement']:.1%} ({cloning}commonest action {commonest:.1%}).")
    if "kl" in figures:
        lines.append(f"Held-out KL: {figures['kl']:.3f} (cloning {figures['cloning_kl']:.3f}).")
    if "action_error" in figures:
        lines.append(
            f"Held-out error of a continuous action: {figures['action_error']:.3f} "
            f"(always the median action {figures['median_action_error']:.3f})."
        )
    return lines


def _scores(scores: dict[str, Any], limits: Sequence[Any] = ()) -> list[str]:
    from unity_rl.evaluation.breakdown import described

    lines = []
    for brain, score in scores.items():
        lines.append(f"{brain}: {score}")
        lines += [f"  {line}" for line in described(score.reward_parts, score.events, score.mean)]
        lines += [f"  {verdict}" for verdict in limits if verdict.brain == brain]
    return lines


def say_models(paths: Sequence[Path]) -> None:
    """Print what each model costs, and then where the files are."""
    from unity_rl.onnx_export.cost import cost_of
    from unity_rl.onnx_export.model import read_onnx

    say(*(f"{path.name}: {cost_of(read_onnx(path))}." for path in paths))
    say(*(f"Model for Unity: {path}" for path in paths))


def closing_lines(run: "unity_rl.Run") -> list[str]:
    """Return how a run ended, what it scored, what the user has to do about it, and where its files are."""
    from unity_rl.api.export import PLAYS
    from unity_rl.runs.folder import RunFolder

    lines = [f"Stopped after {run.steps:,} steps and {run.seconds:.0f} s: {run.stopped_because}."]
    lines += _scores(run.scores, run.limits)
    lines += [f"{reading}." for reading in run.yardstick]
    lines += _held_out_lines(run.held_out)
    lines += [f"The doctor: {finding}" for finding in run.findings]
    if not run.models:
        return lines
    folder = RunFolder(run.path)
    measure = folder.config().eval.measure
    if measure and measure in run.stats:
        lines.append(f"{measure}: {run.stats[measure]:.4g} in the latest training episodes")
    if not (run.scores or run.held_out):
        lines.append(f"The models have no score yet: `unity-rl eval {run.path}` gives one.")
    if run.dials:
        lines.append(f"The scores span all values of {', '.join(run.dials)}. `unity-rl eval {run.path}` shows each.")
    if run.samples:
        lines.append(PLAYS[True])
    if folder.page.is_file():
        lines.append(f"See how it plays: {folder.page}")
    return lines + [f"Model for Unity: {path}" for path in run.models]


def say_evaluation(result: "Evaluation", source: list[str], against: list[str] | None, as_json: bool) -> None:
    """Print the scores of the policy `source`, and the outcomes of its matches if it played `against` another."""
    from unity_rl.evaluation.dials import dial_lines

    outcomes = result.outcomes if against else {}
    if as_json:
        scores: dict[str, dict[str, Any]] = {
            name: {"mean": s.mean, "std": s.std, "episodes": s.episodes} for name, s in result.brains.items()
        }
        for name, score in result.brains.items():
            jitters = {"continuous_jitter": score.continuous_jitter, "choice_jitter": score.choice_jitter}
            scores[name] |= {key: jitter for key, jitter in jitters.items() if jitter is not None}
            if score.unfinished:
                scores[name] |= {"unfinished": score.unfinished, "horizon": score.horizon}
            breakdown = {"reward_parts": score.reward_parts, "events": score.events}
            scores[name] |= {key: means for key, means in breakdown.items() if means}
        for name, rates in outcomes.items():
            scores[name] |= dataclasses.asdict(rates)
        sides = {"policy": source, "against": against} if against else {}
        optional = {"stats": result.stats, "dials": result.dials, "interrupted": result.interrupted}
        say_json({"brains": scores} | {key: value for key, value in optional.items() if value} | sides)
    else:
        if result.interrupted:
            say(f"Interrupted after {result.steps:,} decisions. So far:")
        ours, theirs = " + ".join(source), " + ".join(against or ())
        say(
            *_scores(result.brains),
            *(f"{ours} as {name} {rates}, against {theirs}" for name, rates in outcomes.items()),
        )
        say(*(f"{name}: {value:.4g}" for name, value in result.stats.items()))
        say(*dial_lines(result.dials))
