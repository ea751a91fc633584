"""The `sweep` command."""

from typing import Annotated

import typer
from typer import Argument, Context, Option

import unity_rl
from unity_rl.cli.commands import _PLAYER_ARGUMENTS, Env, NoGraphics, Set, TimeoutWait, TimeScale, _settings, app
from unity_rl.cli.printing import say


@app.command(epilog=_PLAYER_ARGUMENTS)
def sweep(
    context: Context,
    config: Annotated[str | None, Argument(metavar="[CONFIG.yaml]", help="It may hold a `sweep` section.")] = None,
    vary: Annotated[
        list[str] | None, Option(metavar="KEY=VALUES", help="A list, [a, b], or a range, {log_uniform: [a, b]}.")
    ] = None,
    seeds: Annotated[int | None, Option(help="Trials of each variant. Default: 3.")] = None,
    samples: Annotated[int | None, Option(help="Variants to draw at random. Default: the whole grid.")] = None,
    jobs: Annotated[int | None, Option(help="Trials at a time. Default: as many as the cores allow.")] = None,
    address: Annotated[
        str | None, Option("--ray", metavar="ADDRESS", help="Run on Ray Tune, which stops poor variants early.")
    ] = None,
    env: Env = None,
    algo: Annotated[str | None, Option(help="`unity-rl settings` lists them. Default: from the scene.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="Agent decisions in each trial.")] = None,
    seed: Annotated[int | None, Option(help="The first seed.")] = None,
    run_id: Annotated[str | None, Option(help="The sweep folder's name. Default: CONFIG-sweep.")] = None,
    results_dir: Annotated[str | None, Option(help="Where that folder goes. Default: models.")] = None,
    num_envs: Annotated[int | None, Option(help="Players in each trial.")] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the trials that are not done.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the sweep if it exists.")] = False,
    timeout_wait: TimeoutWait = None,
    no_graphics: NoGraphics = False,
    time_scale: TimeScale = None,
    assignments: Set = None,
) -> None:
    """Train variants of the settings with several seeds each, and rank them."""
    from unity_rl.config.arguments import as_overrides
    from unity_rl.config.loading import parse_assignments

    settings = as_overrides(_settings(context, assignments), env=env, algo=algo, steps=steps, seed=seed)
    options = {name: context.params[name] for name in ("seeds", "samples", "jobs", "run_id", "results_dir")}
    # A bare key is given an empty value, so that its refusal speaks of varying and not of --set.
    varied = parse_assignments(text if "=" in text else f"{text}=" for text in vary or [])
    result = unity_rl.sweep(config, vary=varied, **options, ray=address, settings=settings, resume=resume, force=force)
    say(result.table, f"The table and the plot are in {result.path}.")
    if result.best:
        say(f"Best trial: {result.best}", *(f"Model for Unity: {path}" for path in result.models))
    if result.failed or result.unfinished:
        say(f"{len(result.failed)} trial(s) failed and {len(result.unfinished)} did not finish. --resume goes on.")
    if result.failed:
        raise typer.Exit(1)
