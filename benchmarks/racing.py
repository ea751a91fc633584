"""Runs either trainer against an executable, and gives each exported model's time and score.

It needs Linux, for the network namespace that keeps mlagents-learn's server off other interfaces.
"""

import contextlib
import json
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import psutil
import yaml

import unity_rl
from benchmarks.carrying_on import ISOLATED
from benchmarks.players import launching
from tests import csharp
from unity_rl.evaluation.matches import meet_teams
from unity_rl.evaluation.sources import policy_maker
from unity_rl.evaluation.standalone import UNKNOWN_SCENE_HORIZON, Scorer
from unity_rl.evaluation.tracked_env import tracked
from unity_rl.onnx_export.policy import Policy
from unity_rl.onnx_export.weakening import at_random as random_model
from unity_rl.reporting.progress import Display
from unity_rl.scenes import SCENES

SCORING_SEED = 999
ENDLESS_STEPS = 10**9


class Export(NamedTuple):
    seconds: float  # since the launch
    cpu_seconds: float  # of the trainer and the player
    steps: int
    score: float


class Curve(NamedTuple):
    random: float
    exports: list[Export]


class IdlePolicy(Policy):
    """A policy with no models, whose idle agents are scored all the same."""

    def is_scored(self, brain):
        return True


def add_peer_options(parser):
    parser.add_argument("--configs", type=Path, default=Path("ml-agents/config"), help="of Unity's repository")
    parser.add_argument("--mlagents-learn", type=Path, default=Path("peers/mlagents/bin/mlagents-learn"))
    parser.add_argument("--kept", type=Path, help="a folder for the long curves, which are then not run again")


def build(scene, folder):
    if scene in SCENES:
        return unity_rl.player(scene, folder / scene)
    return launching.build(scene, folder) if scene in launching.NAMES else csharp.build(scene, folder)


def _cpu_seconds(trainer):
    return sum(sum(process.cpu_times()[:2]) for process in [trainer, *trainer.children(recursive=True)])


def steps_of(model):
    """The step in an exported model's path: the last number that stands alone, since a name can hold digits too."""
    return int(re.findall(r"\b\d+\b", str(model))[-1])


def _exports(command, folder, pattern, limit):
    """Each model as it appears, until both the clock and the CPU time are past the limit."""
    began, found, cpu = time.time(), {}, 0
    with (folder / "output.txt").open("w") as output:
        trainer = psutil.Popen([*ISOLATED, *map(str, command)], cwd=folder, stdout=output, stderr=output)
    try:
        while (status := trainer.poll()) is None and min(time.time() - began, cpu) < limit:
            time.sleep(0.5)
            with contextlib.suppress(OSError, psutil.Error):  # a process or a model can go at any time
                cpu = max(cpu, _cpu_seconds(trainer))
                for file in set(folder.glob(pattern)) - found.keys():
                    if time.time() - (written := file.stat().st_mtime) > 0.2:
                        copy = Path(shutil.copy(file, folder / f"export-{len(found)}.onnx"))
                        found[file] = written - began, cpu, steps_of(file.relative_to(folder)), copy
    finally:
        with contextlib.suppress(psutil.Error):
            for process in [*trainer.children(recursive=True), trainer]:
                process.kill()
    assert status in (None, 0) and found, (folder / "output.txt").read_text()
    return sorted(found.values())


def _scores(player, policy_makers, episodes):
    """The mean return of each policy, one after another in one player."""
    with unity_rl.open_env(player, seed=SCORING_SEED) as env:
        scorer = Scorer(tracked(env), Display(), UNKNOWN_SCENE_HORIZON)
        meet_teams(scorer.scene, SCORING_SEED)
        evaluations = [scorer.score(make_policy(env), episodes) for make_policy in policy_makers]
    return [fmean(own.mean for own in evaluation.brains.values()) for evaluation in evaluations]


def idle_score(player, episodes):
    """What agents earn by doing nothing."""
    return _scores(player, [lambda env: IdlePolicy(env.brains, {})], episodes)[0]


def _curve(player, exports, episodes, sample):
    """Score each export, and random play."""
    models = [model for *_, model in exports]
    (random := models[0].with_name("random.onnx")).write_bytes(random_model(models[0].read_bytes()))
    makers = [policy_maker(model, sample, final=False) for model in (random, *models)]
    random_score, *scores = _scores(player, makers, episodes)
    return Curve(random_score, [Export(*when, score) for (*when, _), score in zip(exports, scores, strict=True)])


def kept(folder, name, measure):
    """The curve that `folder` holds under this name, or else the one that `measure` gives, which it then holds."""
    if folder is None:
        return measure()
    if not (file := folder / f"{name}.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(measure()))
    random, exports = json.loads(file.read_text())
    return Curve(random, [Export(*own) for own in exports])


def their_curve(player, file, interval, episodes, seed, limit, options):
    """mlagents-learn with one of Unity's files, exporting every `interval` steps. Its models sample, as in Unity."""

    def measure():
        (settings,) = yaml.safe_load((options.configs / file).read_text())["behaviors"].values()
        settings |= {"checkpoint_interval": interval, "keep_checkpoints": 1000}
        if settings["hyperparameters"]["learning_rate_schedule"] == "constant":
            settings["max_steps"] = ENDLESS_STEPS  # no schedule depends on them, and the time limit is to end the run
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "file.yaml").write_text(yaml.safe_dump({"default_settings": settings}))
            command = [options.mlagents_learn.absolute(), "file.yaml", "--env", player, "--seed", seed]
            exports = _exports(command, Path(scratch), "results/*/*/*.onnx", limit)
            return _curve(player, exports, episodes, True)

    return kept(options.kept, f"{player.stem}-{Path(file).parent}-{Path(file).stem}-{seed}-{limit:.0f}", measure)


def our_curve(player, flags, episodes, seed, limit):
    """The models are those of the run's history."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "unity_rl", "train", "--env", player, "--seed", seed, *flags]
        exports = _exports(command, Path(scratch), "models/*/history/*/*.onnx", limit)
        return _curve(player, exports, episodes, None)
