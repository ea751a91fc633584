"""The commands `history` and `ladder`."""

import dataclasses
from typing import Annotated

from typer import Argument, Context, Option

import unity_rl
from unity_rl.cli.commands import (
    _PLAYER_ARGUMENTS,
    BasePort,
    Env,
    NoGraphics,
    Seed,
    Set,
    TimeoutWait,
    TimeScale,
    _settings,
    app,
)
from unity_rl.cli.printing import say, say_json
from unity_rl.cli.reading import AsJson


@app.command()
def history(run: str) -> None:
    """List the policies that a run has kept. RUN@STEP names one."""
    say("\n".join(map(str, unity_rl.history(run))) or f"{run} has no history.")


@app.command(epilog=_PLAYER_ARGUMENTS)
def ladder(
    context: Context,
    sources: Annotated[list[str], Argument(metavar="RUN | RUN@STEP | MODEL.onnx...")],
    env: Env = None,
    mode: Annotated[str | None, Option(help="solo, versus or partners. Default: from the scene.")] = None,
    brain: Annotated[str | None, Option(help="Rate only this behaviour, against a fixed other side.")] = None,
    episodes: Annotated[int | None, Option(help="For each policy. Default: 50, or 300 matches.")] = None,
    levels: Annotated[int | None, Option(help="Write this many levels of difficulty, weakest first.")] = None,
    out: Annotated[str | None, Option(metavar="FOLDER", help="For the levels and the picture.")] = None,
    as_json: AsJson = False,
    seed: Seed = None,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    no_graphics: NoGraphics = False,
    time_scale: TimeScale = None,
    assignments: Set = None,
) -> None:
    """Rate policies, and turn them into levels of difficulty."""
    options = {name: context.params[name] for name in ("env", "mode", "brain", "episodes", "levels", "out", "seed")}
    result = unity_rl.ladder(*sources, **options, settings=_settings(context, assignments))
    if as_json:
        say_json(dataclasses.asdict(result) | {"matrix": None if result.matrix is None else result.matrix.tolist()})
        return
    if result.interrupted:
        say("Interrupted. These have been rated so far:")
    say(result)
    if result.picture:
        say(f"Wrote {result.picture}")
    say(*(f"Model for Unity: {path}" for level in result.levels for path in level.models))
