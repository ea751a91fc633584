"""unity-rl against mlagents-learn over the wire: `python -m benchmarks.race [SCENE...]`. It needs Mono and MuJoCo.

Both train on the same executable and seed. No default was tuned on these games.
mlagents-learn gets Unity's files for the like scene, and we get no settings. Each exported model is timed from the
launch, and scored afterwards. The marks lie half and 95% of the way to its best model from the floor, which is the
better of random and idle play.
"""

import argparse
import math
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks import racing

MARKS = (0.5, 0.95)
TRIAL_SHARE = 1 / 3  # of the time, in which a second file must get ahead of the first to be given all of it
NEXT_TO_NOTHING = 0.2  # of the way from the floor to our best


class Race(NamedTuple):
    files: dict  # Unity's for the like scene, the likelier winner first, each with the steps between its exports
    episodes: int


# Where a game has one file, it is the only one for teams, or Unity's other trainer has lost to it there.
RACES = {
    "slalom": Race({"sac/3DBall.yaml": 10_000}, 16),
    "larder": Race({"ppo/PushBlock.yaml": 16_384, "sac/PushBlock.yaml": 5000}, 48),
    "pack": Race({"poca/PushBlockCollab.yaml": 20_480}, 108),
    # mlagents-learn 1.1.0 cannot read the C# player's cameras, which are channels last.
    "orchard": Race({"ppo/GridWorld.yaml": 8192}, 32),
    "Walker2d": Race({"sac/Crawler.yaml": 5000}, 10),
}


def seconds_of(export):
    """The CPU time where that is less than the clock's, so that a busy machine counts against neither trainer."""
    return min(export.seconds, export.cpu_seconds)


def best_by(seconds, curve):
    return max((export.score for export in curve.exports if seconds_of(export) <= seconds), default=curve.random)


def seconds_to(mark, curve):
    return next((seconds_of(export) for export in curve.exports if export.score >= mark), math.inf)


def their_best(scene, player, seed, options):
    """Return mlagents-learn's better file and its curve."""
    files, episodes = RACES[scene]
    trial = TRIAL_SHARE * options.limit

    def curve_of(file, limit):
        return racing.their_curve(player, file, files[file], episodes, seed, limit, options)

    first, *others = files
    curves = {first: curve_of(first, options.limit)}
    for file in others:
        if best_by(trial, curve_of(file, trial)) > best_by(trial, curves[first]):
            curves[file] = curve_of(file, options.limit)
    return max(curves.items(), key=lambda item: best_by(math.inf, item[1]))


def race(scene, player, seed, options):
    """Print one race, and return the ratio of the times to the last mark, or None if there is none to give."""
    file, theirs = their_best(scene, player, seed, options)
    floor = max(theirs.random, racing.idle_score(player, RACES[scene].episodes))
    their_top = best_by(math.inf, theirs)
    print(f"{scene}, seed {seed}: the floor is {floor:.3g}, and {file} scores up to {their_top:.3g}.", flush=True)
    if options.only_theirs:
        return None
    ours = racing.our_curve(player, (), RACES[scene].episodes, seed, options.our_limit or options.limit)
    our_top, last = best_by(options.limit, ours), ours.exports[-1]
    print(f"  We score up to {our_top:.3g}, and our last model is of {seconds_of(last):.0f} s.")
    if their_top - floor < NEXT_TO_NOTHING * (our_top - floor):
        print("  It learnt next to nothing, so there is no ratio.", flush=True)
        return None
    for share in MARKS:
        mark = floor + share * (their_top - floor)
        their_seconds, our_seconds = seconds_to(mark, theirs), seconds_to(mark, ours)
        ratio = their_seconds / our_seconds
        print(f"  To {mark:.3g} it takes {their_seconds:.0f} s, and we {our_seconds:.1f}: {ratio:.1f}x", flush=True)
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(RACES))
    racing.add_peer_options(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=[32, 33, 34])
    parser.add_argument("--limit", type=float, default=600, help="each trainer's seconds")
    parser.add_argument("--our-limit", type=float, help="fewer seconds for us, to save time")
    parser.add_argument("--only-theirs", action="store_true", help="only fill the folder of --kept")
    arguments, medians = parser.parse_args(), {}
    for name in arguments.scenes:
        with tempfile.TemporaryDirectory() as scratch:
            executable = racing.build(name, Path(scratch))
            ratios = [race(name, executable, seed, arguments) for seed in arguments.seeds]
        if ratios := [ratio for ratio in ratios if ratio is not None]:
            medians[name] = median(ratios)
    print(*(f"{name}: {ratio:.1f}x" for name, ratio in medians.items()), sep="\n")
    if medians and all(medians.values()):
        print(f"Geometric mean: {geometric_mean(medians.values()):.1f}x; worst: {min(medians.values()):.1f}x")
