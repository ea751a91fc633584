"""Says why each of a run's settings has its value."""

import json

from unity_rl.algorithms.recipe import Choice
from unity_rl.files import PathLike
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.migrations import Json

_SOURCES = {
    "user": "you",
    "file": "a file",
    "earlier run": "an earlier run",
    "measured": "a measurement",
    "rule": "a rule",
    "default": "the default",
}


def explain_settings(run: PathLike) -> str:
    """Return each trainer's settings with their sources and reasons. It imports none of the run's plug-ins."""
    trainers = checkpoints.newest(RunFolder.find(run)).state["trainers"]
    return "\n\n".join(map(_explain_trainer, trainers))


def _explain_trainer(trainer: Json) -> str:
    policies = " + ".join(role["name"] for role in trainer["team"]["roles"])
    choices = {key: Choice(*trainer["choices"].get(key, ["default"])) for key in trainer["settings"]}
    lines = [f"{policies}: {trainer['algo']}, {trainer['reason']}."]
    for source, chooser in _SOURCES.items():
        for key in sorted(key for key, choice in choices.items() if choice.source == source):
            reason = f": {choices[key].reason}" if choices[key].reason else ""
            lines.append(f"  agent.{key} = {json.dumps(trainer['settings'][key])}  (from {chooser}{reason})")
    return "\n".join(lines)
