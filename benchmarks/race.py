"""unity-rl against mlagents-learn over the wire: `python -m benchmarks.race --configs ML-AGENTS/config [SCENE...]`.

Both train on the same executable and seed, one at a time, with nothing else running. mlagents-learn gets Unity's file
for the like scene, and we get no settings. Each exported model is timed from the launch, and scored afterwards as
Unity plays it. The mark is 95% of the way from random play to mlagents-learn's best model. It needs ../shared, and
Linux for the network namespace that keeps mlagents-learn's server off other interfaces.
"""

import argparse
import contextlib
import math
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, geometric_mean, median
from typing import NamedTuple

import psutil
import yaml

import unity_rl
from benchmarks.carrying_on import ISOLATED
from tests import csharp
from unity_rl.evaluation.play import play
from unity_rl.evaluation.survey import at_random
from unity_rl.onnx_export.weakening import weakened
from unity_rl.scenes import SCENES


class Race(NamedTuple):
    file: str  # Unity's, for the like scene
    interval: int  # steps between mlagents-learn's exports
    episodes: int = 200
    flags: tuple = ()


RACES = {
    "ball": Race("ppo/3DBall.yaml", 12_000, 12),
    "arms": Race("ppo/Crawler.yaml", 20_480, 20),
    "grid-vector": Race("ppo/PushBlock.yaml", 8192, 450),  # no scene here has rays
    "corners": Race("ppo/GridWorld.yaml", 1024),
    "dungeon": Race("poca/DungeonEscape.yaml", 20_000, 600),
    "tictactoe": Race("poca/SoccerTwos.yaml", 20_480, 400, ("--self-play",)),
}


class Export(NamedTuple):
    seconds: float
    cpu_seconds: float  # the trainer's own
    steps: int
    file: Path


def exports(command, folder, pattern, limit):
    """Runs a trainer for that long, and keeps each model as it appears."""
    began, found = time.time(), {}
    with (folder / "output.txt").open("w") as output:
        trainer = psutil.Popen([*ISOLATED, *map(str, command)], cwd=folder, stdout=output, stderr=output)
    while time.time() - began < limit and trainer.poll() is None:
        time.sleep(0.25)
        for file in set(folder.glob(pattern)) - found.keys():
            with contextlib.suppress(OSError, psutil.Error):
                if time.time() - (written := file.stat().st_mtime) > 0.2:
                    steps = int(re.findall(r"\d+", str(file.relative_to(folder)))[-1])
                    kept = Path(shutil.copy(file, folder / f"{steps}.onnx"))
                    found[file] = Export(written - began, sum(trainer.cpu_times()[:2]), steps, kept)
    assert trainer.poll() in (None, 0), (folder / "output.txt").read_text()
    with contextlib.suppress(psutil.Error):
        for process in [*trainer.children(recursive=True), trainer]:
            process.kill()
    return sorted(found.values())


def score(scene, player, model, random):
    named = {"episodes": RACES[scene].episodes, "seed": 999}
    named |= {"env": scene, "settings": {"env.in_process": True}} if scene in SCENES else {"env": player}
    named |= {"against": random} if "--self-play" in RACES[scene].flags else {}
    is_ours = b"unity-rl" in model.read_bytes()[:40]
    return fmean(
        own.mean for own in unity_rl.evaluate(model, sample=None if is_ours else True, **named).brains.values()
    )


def players_seconds(player, steps):
    """What the player and the wire alone need for that many decisions, which no trainer can beat."""
    with unity_rl.open_env(player) as env:
        began, done = time.time(), 0
        for exchange in play(env, at_random(env, 0)):
            if (done := done + exchange.step.decision_count) >= steps:
                return time.time() - began


def race(scene, seed, options, folder):
    own, ours, theirs = RACES[scene], folder / "ours", folder / "theirs"
    player = unity_rl.player(scene, folder / "player") if scene in SCENES else csharp.build(scene, folder)
    (settings,) = yaml.safe_load((options.configs / own.file).read_text())["behaviors"].values()
    settings |= {"checkpoint_interval": own.interval, "keep_checkpoints": 1000}
    ours.mkdir(), theirs.mkdir()
    (theirs / "file.yaml").write_text(yaml.safe_dump({"default_settings": settings}))
    common = ["--env", player, "--seed", seed]
    peer = exports([options.mlagents_learn, "file.yaml", *common], theirs, "results/*/*/*.onnx", options.limit)
    (random := folder / "random.onnx").write_bytes(weakened(peer[0].file.read_bytes(), 1.0))
    floor, scores = score(scene, player, random, random), [score(scene, player, one.file, random) for one in peer]
    print(
        f"{scene}: mlagents-learn's (CPU s, steps, score):",
        [(round(e.cpu_seconds), e.steps, round(s, 3)) for e, s in zip(peer, scores, strict=True)],
    )
    mark = floor + 0.95 * (max(scores) - floor)
    rival = next((one for one, value in zip(peer, scores, strict=True) if value >= mark), peer[-1])
    command = [sys.executable, "-m", "unity_rl", "train", *common, *own.flags]
    mine = exports(command, ours, "models/*/history/*/*.onnx", min(rival.seconds, options.our_limit))
    first = next((one for one in mine if score(scene, player, one.file, random) >= mark), None)
    if first is None:
        print(f"{scene} seed {seed}: it reached {mark:.3g} in {rival.seconds:.0f} s, and we had not when stopped")
        return math.nan
    print(
        f"{scene} seed {seed}: random {floor:.3g}, mark {mark:.3g}; {rival.seconds:.1f} s against our "
        f"{first.seconds:.1f} s ({first.steps:,} steps; the player alone {players_seconds(player, first.steps):.1f} s)",
        flush=True,
    )
    return rival.seconds / first.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(RACES))
    parser.add_argument("--configs", type=Path, required=True, help="the config folder of Unity's ml-agents repository")
    parser.add_argument("--mlagents-learn", type=Path, default=Path("peers/mlagents/bin/mlagents-learn").absolute())
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22, 23])
    parser.add_argument("--limit", type=float, default=600, help="mlagents-learn's seconds")
    parser.add_argument("--our-limit", type=float, default=200)
    arguments, medians = parser.parse_args(), {}
    for name in arguments.scenes:
        ratios = []
        for number in arguments.seeds:
            with tempfile.TemporaryDirectory() as scratch:
                ratios.append(race(name, number, arguments, Path(scratch)))
        medians[name] = math.nan if any(map(math.isnan, ratios)) else median(ratios)
    print(
        {name: round(ratio, 1) for name, ratio in medians.items()},
        f"geometric mean {geometric_mean(medians.values()):.1f}",
    )
