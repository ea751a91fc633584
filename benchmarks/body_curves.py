"""Both trainers on the hard bodies, over the wire and for the same CPU time: `python -m benchmarks.body_curves`.

We get no setting but 150,000 steps. mlagents-learn gets Unity's two files for Crawler. Seconds include the player's.
"""

import argparse
import math
import tempfile
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import racing

STEPS, EPISODES = 150_000, 10
FILES = {"ppo/Crawler.yaml": 20_480, "sac/Crawler.yaml": 10_000}  # each with the steps between its exports


def curves_of(body, options):
    with tempfile.TemporaryDirectory() as scratch:
        player = racing.build(body, Path(scratch))
        ours = partial(racing.our_curve, player, ("--steps", STEPS), EPISODES, options.seed, math.inf)
        curves = {"unity-rl": racing.kept(options.kept, f"{body}-ours-{options.seed}", ours).exports}
        seconds = curves["unity-rl"][-1].cpu_seconds
        limit = max(60 * math.ceil(seconds / 60), 240)
        for file, interval in FILES.items():
            theirs = racing.their_curve(player, file, interval, EPISODES, options.seed, limit, options)
            curves[f"mlagents-learn, {Path(file).parent.name.upper()}"] = theirs.exports
    for name, exports in curves.items():
        best = max(export.score for export in exports)
        print(
            f"{body}, {name}: best {best:.0f}, last {exports[-1].score:.0f} after {exports[-1].steps:,} steps "
            f"and {exports[-1].cpu_seconds:.0f} s",
            flush=True,
        )
    return curves


def draw(by_body, picture):
    figure = Figure((3.6 * len(by_body), 3), layout="constrained")
    for axes, (body, curves) in zip(figure.subplots(1, len(by_body), squeeze=False)[0], by_body.items(), strict=True):
        for name, exports in curves.items():
            axes.plot([own.cpu_seconds for own in exports], [own.score for own in exports], marker=".", label=name)
        axes.set(title=f"{body}-v4", xlabel="CPU seconds", xlim=0)
    figure.axes[0].set_ylabel("The exported model's return")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bodies", nargs="*", default=["Hopper", "Ant", "HalfCheetah"])
    racing.add_peer_options(parser)
    parser.add_argument("--seed", type=int, default=51)
    parser.add_argument("--picture", type=Path, default=Path("bodies.png"))
    arguments = parser.parse_args()
    draw({body: curves_of(body, arguments) for body in arguments.bodies}, arguments.picture)
