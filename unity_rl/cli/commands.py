"""One function for each command. Nothing heavy is imported until one runs."""

from typing import Annotated, Any

import typer
from typer import Argument, Context, Option

import unity_rl
from unity_rl.cli import mlagents_flags as upstream
from unity_rl.cli import steering
from unity_rl.cli.printing import closing_lines, say, say_evaluation, say_models
from unity_rl.errors import BadInputError

app = typer.Typer(
    help="Train agents in Unity ML-Agents builds, and take them back into Unity as ONNX.",
    epilog="--env-args passes the rest of the line to the player. --debug shows tracebacks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_PLAYER_ARGUMENTS = "--env-args ARGS... passes the rest of the line to the player."

Env = Annotated[
    str | None,
    Option(help="A build's path or its name under envs/, editor, a built-in scene, gym:ID or pettingzoo:MODULE."),
]
Source = Annotated[list[str], Argument(metavar="RUN | MODEL.onnx...")]
Against = Annotated[
    list[str] | None, Option(metavar="RUN | MODEL.onnx", help="Plays the other teams. Repeat it for more files.")
]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; see `unity-rl settings`.")]
Seed = Annotated[int | None, Option(help="Seeds the players and the learning.")]
NoGraphics = Annotated[bool, Option("--no-graphics", help="Launch without rendering; cameras then see nothing.")]
TimeoutWait = Annotated[float | None, Option(metavar="SECONDS", help="How long to wait for a launched player.")]
TimeScale = Annotated[float | None, Option(help="Unity's time scale.")]
BasePort = Annotated[int | None, Option(help="The first player's port. Default: a free one; 5004 for the Editor.")]
Sample = Annotated[
    bool | None,
    Option("--sample/--deterministic", help="Sample the actions, or take the best. Default: as the run was scored."),
]
Demos = Annotated[str | None, Option(metavar="PATH", help="A .demo file, or a folder of them.")]
Plugins = Annotated[
    list[str] | None, Option("--plugin", metavar="MODULE:NAME", help="Allow someone else's run to import this.")
]
Final = Annotated[bool, Option("--final", help="Take the run's last policies, not its best.")]

_FLAG_SECTIONS = {
    "env": ("num_envs", "num_areas", "base_port", "timeout_wait", "no_graphics", "time_scale", "ray"),
    "run": ("minutes", "device", "live", "initialize_from", "ignore_unsupported"),
    "agent": ("effort", "smooth"),
    "gif": ("brain", "sensor", "size", "fps", "caption"),
}


def _settings(context: Context, assignments: list[str] | None) -> dict[str, Any]:
    """The `--set` values, and the flags that are only another spelling of a setting."""
    from unity_rl.config.loading import parse_assignments

    flags = {f"{section}.{key}": context.params.get(key) for section, keys in _FLAG_SECTIONS.items() for key in keys}
    flags |= upstream.settings(context.params)
    given = {key: value for key, value in (flags | {"env.args": context.obj}).items() if value is not None}
    return parse_assignments(assignments or []) | {key: value for key, value in given.items() if value is not False}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"unity-rl {unity_rl.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command(epilog=_PLAYER_ARGUMENTS)
def train(
    context: Context,
    config: Annotated[str | None, Argument(metavar="[CONFIG.yaml]", help="Ours, or mlagents-learn's.")] = None,
    env: Env = None,
    algo: Annotated[str | None, Option(help="`unity-rl settings` lists them. Default: from the scene.")] = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="Agent decisions to train for. Default: while it improves.")
    ] = None,
    minutes: Annotated[float | None, Option(metavar="N", help="Minutes to train for.")] = None,
    effort: Annotated[
        str | None,
        Option(metavar="N", help="1 to 4, or auto; default 2. Higher takes longer, and learns from fewer steps."),
    ] = None,
    seed: Seed = None,
    run_id: Annotated[str | None, Option(help="The run folder's name.")] = None,
    results_dir: Annotated[str | None, Option(help="Where run folders go. Default: models.")] = None,
    num_envs: Annotated[int | None, Option(help="Players to run side by side.")] = None,
    num_areas: Annotated[int | None, Option(help="Training areas in each player.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Host the players on Ray; `local` starts it.")] = None,
    demos: Demos = None,
    resume: Annotated[bool, Option("--resume", "--load", help="Go on from the run's newest checkpoint.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the run if it exists.")] = False,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    device: Annotated[str | None, Option("--device", "--torch-device", help="auto, cpu, cuda or mps.")] = None,
    no_graphics: NoGraphics = False,
    time_scale: TimeScale = None,
    live: Annotated[bool, Option("--live", help="Open the run's page in the browser, where it updates.")] = False,
    self_play: Annotated[bool, Option("--self-play", help="Teams take turns against past policies.")] = False,
    sample: Annotated[
        bool | None,
        Option("--sample/--no-sample", help="Whether models sample their actions. Default: only if they get stuck."),
    ] = None,
    smooth: steering.Smooth = False,
    reward_weights: steering.RewardWeights = None,
    limits: steering.Limits = None,
    plugins: Plugins = None,
    initialize_from: upstream.InitializeFrom = None,
    inference: upstream.Inference = False,
    deterministic: upstream.Deterministic = False,
    ignore_unsupported: upstream.IgnoreUnsupported = False,
    width: upstream.Engine = None,
    height: upstream.Engine = None,
    quality_level: upstream.Engine = None,
    target_frame_rate: upstream.Engine = None,
    capture_frame_rate: upstream.Engine = None,
    max_lifetime_restarts: upstream.MaxRestarts = None,
    restarts_rate_limit_n: upstream.RateLimit = None,
    restarts_rate_limit_period_s: upstream.RateLimit = None,
    no_graphics_monitor: upstream.Monitor = False,
    obsolete: upstream.Obsolete = False,
    assignments: Set = None,
) -> None:
    """Train, and export the best policy. It takes mlagents-learn's files and flags too."""
    named: dict[str, Any] = {
        "env": env,
        "algo": algo,
        "steps": steps,
        "seed": seed,
        "run_id": run_id,
        "results_dir": results_dir,
    }
    mode: dict[str, Any] = {"resume": resume, "force": force, "inference": inference, "deterministic": deterministic}
    settings: dict[str, Any] = {"agent.self_play": {}} if self_play else {}
    settings |= _settings(context, assignments) | ({} if sample is None else {"run.sample": sample})
    settings |= steering.settings(reward_weights, limits)
    upstream.note_idle_flags(context.params)
    run = unity_rl.train(config, **named, **mode, demos=demos, settings=settings, plugins=plugins or ())
    say(*closing_lines(run))


@app.command("eval", epilog=_PLAYER_ARGUMENTS)
def evaluate(
    context: Context,
    source: Source,
    against: Against = None,
    env: Env = None,
    episodes: Annotated[int, Option(help="For each brain, rounded up to an equal number for each agent.")] = 10,
    max_steps: Annotated[int | None, Option(help="Decisions to share equally among the agents.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    realtime: Annotated[bool, Option("--realtime", help="Play at time scale 1, to watch.")] = False,
    styles: steering.Styles = None,
    sample: Sample = None,
    final: Final = False,
    seed: Seed = None,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    no_graphics: NoGraphics = False,
    time_scale: TimeScale = None,
    assignments: Set = None,
) -> None:
    """Score a run or ONNX files, or play two against each other."""
    if not against and len(source) == 2 and not any(name.lower().endswith(".onnx") for name in source):
        source, against = source[:1], source[1:]
    named = {name: context.params[name] for name in ("episodes", "max_steps", "realtime", "sample", "final")}
    named["styles"] = steering.styles(styles)
    settings = _settings(context, assignments)
    result = unity_rl.evaluate(source, against=against or None, env=env, seed=seed, **named, settings=settings)
    say_evaluation(result, source, against, as_json)


@app.command(epilog=_PLAYER_ARGUMENTS)
def record(
    context: Context,
    source: Source,
    against: Against = None,
    env: Env = None,
    out: Annotated[str | None, Option(metavar="FILE.gif", help="Default: episode.gif, in the run's folder.")] = None,
    episodes: Annotated[
        int | None, Option(help="Play this many, and keep the best. Default: 1, or 10 with --worst.")
    ] = None,
    worst: Annotated[bool, Option("--worst", help="Keep the episode with the lowest return, as worst.gif.")] = False,
    above: Annotated[float | None, Option(help="Keep every episode that returns more than this.")] = None,
    demo: Annotated[
        str | None, Option(metavar="FILE.demo", help="Write the episodes as a demonstration instead.")
    ] = None,
    brain: Annotated[str | None, Option(help="The brain to follow.")] = None,
    sensor: Annotated[str | None, Option(help="The camera sensor, by name or position.")] = None,
    size: Annotated[int | None, Option(help="The picture's longer side, in pixels.")] = None,
    fps: Annotated[
        float | None, Option(help="Frames a second. Default: the game's speed if known, or else 20.")
    ] = None,
    caption: Annotated[str | None, Option(help="A line of text under the picture.")] = None,
    sample: Sample = None,
    final: Final = False,
    seed: Seed = None,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    no_graphics: NoGraphics = False,
    time_scale: TimeScale = None,
    assignments: Set = None,
) -> None:
    """Record a run or ONNX files as a GIF, or as a Unity demonstration."""
    named = {name: context.params[name] for name in ("out", "demo", "episodes", "above", "worst", "sample", "final")}
    result = unity_rl.record(
        source, against=against or None, env=env, seed=seed, **named, settings=_settings(context, assignments)
    )
    count = len(result.returns)
    say(f"Wrote {result.path}: {count} episode(s), mean return {sum(result.returns) / count:.4g}")
    if result.speed and result.speed > 1.05:
        say(f"It plays {result.speed:.2g} times as fast as the game. A higher gif.max_frames slows it down.")
    elif not (result.speed or demo or fps):
        say("It may not play at the game's speed: --fps sets that.")


@app.command(epilog=_PLAYER_ARGUMENTS)
def export(
    context: Context,
    run: str,
    out: Annotated[
        str | None, Option(metavar="FOLDER", help="Default: the run's folder, or one in it for another form.")
    ] = None,
    model_format: Annotated[int, Option("--format", help="3, or 2 for ML-Agents 1.x.")] = 3,
    final: Final = False,
    sample: Sample = None,
    plugins: Plugins = None,
    styles: steering.Styles = None,
    parameters: Annotated[
        int | None, Option(metavar="N", help="Distil each model into one with at most N parameters, by playing.")
    ] = None,
    with_value: Annotated[
        bool, Option("--with-value", help="Add the expected return and the choices' probabilities, by playing.")
    ] = False,
    env: Env = None,
    steps: Annotated[int | None, Option(help="Decisions to play for either of those. Default: 100,000.")] = None,
    episodes: Annotated[int | None, Option(help="For each score of --parameters. Default: 50.")] = None,
    seed: Seed = None,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    no_graphics: NoGraphics = False,
    time_scale: TimeScale = None,
    assignments: Set = None,
) -> None:
    """Write a run's ONNX files again: as they are, smaller, or with further outputs."""
    names = ("final", "sample", "parameters", "with_value", "env", "steps", "episodes", "seed")
    named = {name: context.params[name] for name in names}
    named["styles"] = steering.styles(styles)
    settings = _settings(context, assignments)
    paths = unity_rl.export(run, out, format=model_format, plugins=plugins or (), settings=settings, **named)
    say_models(paths)


@app.command()
def trust(runs: Annotated[list[str], Argument(metavar="RUN...")]) -> None:
    """Allow someone else's run to launch and import what it names."""
    for run in runs:
        if actions := unity_rl.trust(run):
            say(f"{run} may now:", *(f"  {action}" for action in actions))
        else:
            say(f"{run} asks for nothing that needs your trust.")


@app.command(epilog=_PLAYER_ARGUMENTS)
def check(
    context: Context,
    model: Annotated[str, Argument(metavar="MODEL.onnx")],
    env: Env = None,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    no_graphics: NoGraphics = False,
    assignments: Set = None,
) -> None:
    """Say what an ONNX file lacks for Unity, or where it disagrees with a build."""
    report = unity_rl.check(model, env=env, settings=_settings(context, assignments))
    say(*(f"Problem: {problem}" for problem in report.problems), *(f"Note: {note}" for note in report.notes))
    if report.cost:
        say(f"Cost: {report.cost}.")
    if not report.ok:
        say(f"{model} is not ready for Unity. unity_rl.export_actor() writes a torch MLP in the form that it needs.")
        raise typer.Exit(2)
    say(f"{model} has all that Unity needs{f', and fits {env}' if env else ''}.")


@app.command(epilog=_PLAYER_ARGUMENTS)
def inspect(
    context: Context,
    env: Env = None,
    demos: Demos = None,
    exchanges: Annotated[int, Option(min=0, help="How long to play at random, waiting for late brains.")] = 100,
    timeout_wait: TimeoutWait = None,
    base_port: BasePort = None,
    no_graphics: NoGraphics = False,
    assignments: Set = None,
) -> None:
    """Print a build's brains, sensors, actions and groups, or what demonstrations hold."""
    if demos:
        say(*unity_rl.inspect_demos(demos))
    if demos and not (env or _settings(context, assignments)):
        return
    say(unity_rl.inspect(env, exchanges=exchanges, settings=_settings(context, assignments)))


@app.command(epilog="--env-args ARGS... builds the rest of the line into the player.")
def player(context: Context, scene: str, out: Annotated[str, Option(metavar="PATH")]) -> None:
    """Write an executable that serves a built-in scene to any ML-Agents client."""
    say(f"Wrote {unity_rl.player(scene, out, context.obj or ())}")


@app.command()
def settings(
    algo: Annotated[str | None, Argument()] = None,
    run: Annotated[str | None, Option(help="Print this run's settings, each with its source and reason.")] = None,
) -> None:
    """List every setting, with its default and meaning."""
    from unity_rl.config.listing import list_settings
    from unity_rl.runs.explaining import explain_settings

    if run and algo:
        raise BadInputError("A run has its algorithms already. Give either ALGO or --run.")
    say(explain_settings(run) if run else list_settings(algo))
