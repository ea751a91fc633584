"""The commands that read runs: `doctor`, `plot` and `report`."""

from typing import Annotated

from typer import Argument, Context, Option

import unity_rl
from unity_rl.cli.commands import _PLAYER_ARGUMENTS, BasePort, Env, NoGraphics, Seed, Set, TimeoutWait, _settings, app
from unity_rl.cli.printing import say, say_json

Measure = Annotated[str | None, Option(help="Any name in measures.csv. Default: the return.")]
Labels = Annotated[list[str] | None, Option("--label", help="A name for each run or set of seeds, in order.")]
Axis = Annotated[str, Option("--axis", "--x", help="steps, episodes or seconds.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


@app.command(epilog=_PLAYER_ARGUMENTS)
def doctor(
    context: Context,
    run: Annotated[str | None, Argument()] = None,
    env: Env = None,
    steps: Annotated[
        int | None, Option(help="Decisions of random play. Default: 20,000, or until an episode ends.")
    ] = None,
    as_json: AsJson = False,
    seed: Seed = None,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    no_graphics: NoGraphics = False,
    assignments: Set = None,
) -> None:
    """Say why a run did not learn, or examine a scene by random play."""
    diagnosis = unity_rl.doctor(run, env=env, steps=steps, seed=seed, settings=_settings(context, assignments))
    if as_json:
        say_json(diagnosis.to_dict())
    else:
        say(diagnosis)


@app.command()
def plot(
    runs: list[str],
    out: Annotated[str | None, Option(metavar="FILE", help="A .png, .svg or .pdf file.")] = None,
    measure: Measure = None,
    labels: Labels = None,
    axis: Axis = "steps",
) -> None:
    """Plot the returns, or any measure, of one or more runs."""
    say(f"Wrote {unity_rl.plot(*runs, out=out, measure=measure, labels=labels or (), axis=axis)}")


@app.command()
def report(
    runs: list[str],
    out: Annotated[str | None, Option(metavar="FILE.html")] = None,
    measure: Measure = None,
    target: Annotated[float | None, Option(help="Count the steps to this value of the measure.")] = None,
    labels: Labels = None,
    axis: Axis = "steps",
    include_private: Annotated[
        bool, Option("--include-private", help="Keep player arguments, addresses and whole paths in the page.")
    ] = False,
) -> None:
    """Write one HTML file that compares runs, and opens offline."""
    page = unity_rl.report(
        *runs, out=out, measure=measure, target=target, labels=labels or (), axis=axis, include_private=include_private
    )
    say(f"Wrote {page}")
