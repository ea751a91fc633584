"""The `sweep` verb."""

import contextlib
import json
import logging
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unity_rl.adapters.opening import check_players, speaks_unity
from unity_rl.config import brains as routing
from unity_rl.config.arguments import as_overrides
from unity_rl.config.sweeps import Source, SweepSettings, split_sweep
from unity_rl.errors import BadInputError
from unity_rl.extra import require
from unity_rl.files import PathLike, safe_name, user_path
from unity_rl.plugins import require_importable
from unity_rl.reporting.console import speaking
from unity_rl.runs.claiming import path_of_id
from unity_rl.runs.comparing import Comparison, Row
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.starting import load_users_job, refuse_to_replace_inputs
from unity_rl.settings.config import RANDOM_SEED, Config
from unity_rl.sweeps.folder import SweepFolder, Variant, variant_name
from unity_rl.sweeps.processes import run_here

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sweep:
    """A sweep that has ended. It can be passed to `plot`."""

    path: Path
    rows: list[Row]  # one for each variant, the best first
    table: str
    best: Path | None  # the best trial's run folder
    models: list[Path]  # copies of its ONNX files
    failed: dict[str, str]  # the cause, by trial
    unfinished: list[str]

    def __fspath__(self) -> str:
        return str(self.path)


def sweep(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    samples: int | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    run_id: str | None = None,
    results_dir: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    force: bool = False,
    quiet: bool = False,
) -> Sweep:
    """Train each variant of `config` with several seeds, and rank them. `vary` gives dotted keys a list or a range."""
    named = {"sweep.seeds": seeds, "sweep.samples": samples, "sweep.jobs": jobs, "sweep.ray": ray}
    overrides = as_overrides(settings, run_id=run_id, results_dir=results_dir)
    overrides |= {key: value for key, value in named.items() if value is not None}
    overrides |= {f"sweep.vary.{key}": values for key, values in (vary or {}).items()}
    sweep_settings, source, overrides = split_sweep(config, overrides)
    with speaking(quiet), contextlib.ExitStack() as stack:
        variants, configs = _plan(sweep_settings, source, overrides)
        folder = SweepFolder(_choose_path(config, configs[0]))
        cores = max(map(_cores_for, configs))
        self_play = any(
            run_settings.self_play
            for variant_config in configs
            for run_settings in routing.all_run_settings(variant_config)
        )
        by_returns = not (self_play or any(variant_config.eval.measure for variant_config in configs))
        if sweep_settings.early_stop and not by_returns:
            raise BadInputError(
                "sweep.early_stop goes by training returns, which self-play and eval.measure set aside. Remove it."
            )
        if self_play:
            log.info("Self-play is ranked by points against the untrained policy: 1 for a win, and 0.5 for a draw.")
        if force and folder.manifest.is_file():
            for variant_config in configs:
                refuse_to_replace_inputs(variant_config, folder.path)
        if sweep_settings.ray:  # before --force has removed anything
            _connect(sweep_settings, stack, folder)
        stack.enter_context(folder.claimed(variants, force, resume))
        log.info(f"Sweeping {len(variants)} variant(s) with {sweep_settings.seeds} seed(s) each into {folder.path}.")
        with contextlib.suppress(KeyboardInterrupt):
            if sweep_settings.ray:
                from unity_rl.sweeps.tuning import run_on_tune

                run_on_tune(folder, cores, sweep_settings.jobs, sweep_settings.early_stop is not False and by_returns)
            else:
                trials = [trial for trials in folder.trials() for trial in trials if trial.status != "done"]
                run_here(trials, sweep_settings.jobs or max(1, (os.cpu_count() or 1) // cores))
        return _conclude(folder)


def _cores_for(config: Config) -> int:
    """Return the cores that one trial keeps busy: one to train, and one for each player that it launches here."""
    launches_players = speaks_unity(config.env) and not config.env.ray
    return 1 + config.env.num_envs if launches_players else 1


def _connect(settings: SweepSettings, stack: contextlib.ExitStack, folder: SweepFolder) -> None:
    from unity_rl.adapters.remote.cluster import connected

    assert settings.ray
    if settings.jobs and settings.jobs < settings.seeds:
        raise BadInputError(f"On Ray a variant's seeds run together, so --jobs must be at least {settings.seeds}.")
    stack.enter_context(connected(settings.ray))
    require("ray.tune", "ray")
    from unity_rl.sweeps.tuning import check_shared

    check_shared(folder.path.parent)


def _plan(settings: SweepSettings, source: Source, overrides: Mapping[str, Any]) -> tuple[list[Variant], list[Config]]:
    """Return the variants and their configurations. Every variant is checked before any is trained."""
    job = load_users_job(source, overrides)
    job.speak()
    seed = job.config.run.seed
    first_seed = 1 if seed == RANDOM_SEED else seed  # a resumed sweep must plan the same trials
    variants: dict[str, Variant] = {}
    configs = []
    for index, values in enumerate(settings.variants(first_seed)):
        config = load_users_job(source, {**overrides, **values, "run.seed": first_seed + settings.seeds - 1}).config
        _check_fits_a_sweep(config)
        content = config.model_dump(mode="json", exclude_unset=True, exclude={"run": {"seed", "id", "results_dir"}})
        key = json.dumps(content, sort_keys=True)
        if key in variants:
            raise BadInputError(f"sweep.vary gives the same settings twice: {values}. Remove the repeated value.")
        require_importable(content, "A sweep's trial")
        shown = json.loads(json.dumps(values, default=lambda value: getattr(value, "__name__", str(value))))
        variants[key] = Variant(
            variant_name(index), shown, content, list(range(first_seed, first_seed + settings.seeds))
        )
        configs.append(config)
    return list(variants.values()), configs


def _check_fits_a_sweep(config: Config) -> None:
    if config.env.path == "editor":
        raise BadInputError("A sweep launches its own players, so it cannot use the Editor. Name a build with --env.")
    if config.env.base_port:
        raise BadInputError("Trials cannot share env.base_port. Remove it, and each player finds a free port.")
    if config.run.live:
        raise BadInputError("Trials open no browser. Remove run.live, and open a trial's report.html to follow it.")
    check_players(config.env)


def _choose_path(source: Source, config: Config) -> Path:
    stem = user_path(source).stem if isinstance(source, str | os.PathLike) else None
    name = config.run.id or safe_name(f"{stem}-sweep" if stem else "sweep")
    return path_of_id(name, user_path(config.run.results_dir))


def _conclude(folder: SweepFolder) -> Sweep:
    """Write the sweep's table and plot, copy its best models, and return its results."""
    comparison = Comparison(folder.groups())
    comparison.write_csv(folder.path / "results.csv")
    comparison.plot(folder.path / "rewards.png")
    scores = comparison.rows[0].scores
    minimises = any(RunFolder(path).status().get("minimises") for path in scores)
    choose = min if minimises else max
    best = choose(scores, key=scores.__getitem__, default=None)
    folder.clear_best()
    outcomes = {trial.name: trial.outcome() for trials in folder.trials() for trial in trials}
    return Sweep(
        path=folder.path,
        rows=comparison.rows,
        table=str(comparison),
        best=best,
        models=_copy_best(RunFolder(best), folder.path / "best") if best else [],
        failed={name: cause for name, (status, cause) in outcomes.items() if status == "failed"},
        unfinished=[name for name, (status, _) in outcomes.items() if status == "unfinished"],
    )


def _copy_best(run: RunFolder, out: Path) -> list[Path]:
    out.mkdir(exist_ok=True)
    shutil.copy(run.config_file, out)
    return [Path(shutil.copy(model, out)) for models in run.models().values() for model in models]
