"""Runs a sweep on Ray Tune. Tune's trial is a whole variant, so its seeds are judged and stopped together."""

import contextlib
import dataclasses
import io
import math
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest import mock

import ray
from ray import tune

from unity_rl.adapters.remote.cluster import live_nodes, placed_on
from unity_rl.config import brains as routing
from unity_rl.config.arguments import with_length
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError
from unity_rl.reporting.metrics import read_metrics
from unity_rl.reporting.plots import WINDOW
from unity_rl.runs.comparing import best_score
from unity_rl.sweeps import processes
from unity_rl.sweeps.folder import Status, SweepFolder, Trial

RUNGS = (25, 50)  # percentages of a run's steps, at each of which the worse half is stopped
POLL_SECONDS = 2.0


def _return_at(trial: Trial, steps: float, running: bool) -> float | None:
    """The recent training return at that step, or the final score if it ended sooner. None while it is on its way."""
    series = read_metrics(trial.run.metrics) if trial.run.metrics.is_file() else {}
    if max((rows[-1, 0] for rows in series.values()), default=0) < steps:
        return None if running else (best_score(trial.run) or [math.nan])[0]
    trained = [rows[rows[:, 0] <= steps, 1][-WINDOW:] for (_, kind), rows in series.items() if kind == "train"]
    return fmean([own.mean() for own in trained if len(own)] or [math.nan])


class _Variant(tune.Trainable):  # type: ignore[misc]
    def setup(self, config: dict[str, Any]) -> None:
        job: _Job = config["job"]
        self._trials, self._rungs = job.trials, list(RUNGS)
        whole = with_length(load_config(job.trials[0].variant.config))
        self._length = whole.run.steps or routing.learning_length(
            whole, routing.listed_behaviors(whole) or [routing.OTHERS]
        )
        unfinished = [trial for trial in job.trials if trial.status != "done"]
        self._processes = [processes.TrialProcess(trial, job.program, job.directory) for trial in unfinished]

    def _running(self) -> list[Trial]:
        return [process.trial for process in self._processes if not process.has_ended()]

    def step(self) -> dict[str, Any]:
        """Returns often, because Tune can stop a trial only between steps."""
        running = self._running()
        if self._rungs:
            returns = [_return_at(t, self._length * self._rungs[0] / 100, t in running) for t in self._trials]
            if None not in returns:
                known = [value for value in returns if value is not None and math.isfinite(value)]
                rung = self._rungs.pop(0)
                return {"percent": rung if known else 0, "score": fmean(known or [0])}
        if running:
            time.sleep(POLL_SECONDS)
        return {"percent": 0, "score": 0, "done": not running}  # the scheduler passes over what is below the first rung

    def cleanup(self) -> None:
        processes.stop(self._processes)


@dataclasses.dataclass(frozen=True, repr=False)
class _Job:
    trials: Sequence[Trial]
    program: Sequence[str]
    directory: Path


class _Announcer(tune.Callback):  # type: ignore[misc]
    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._conclude(trial.config["job"], "stopped early")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        cause = str(trial.get_error() or "no cause given").strip().splitlines()[-1]
        self._conclude(trial.config["job"], "failed", f"Ray lost it: {cause}")

    def _conclude(self, job: _Job, status: Status, cause: str = "") -> None:
        for trial in job.trials:
            if trial.status == "unfinished":
                trial.mark(status, cause)
            processes.announce(trial)


def check_shared(results: Path) -> None:
    """Trials write their run folders themselves, and read builds and demonstrations where they are."""
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".seen-", dir=results.absolute()) as mark:
        paths = [mark, str(Path.cwd())]
        look = ray.remote(lambda: all(map(os.path.isdir, paths)))
        answers = {node: look.options(**placed_on(node)).remote() for node in live_nodes(ray)}
        for node in (node for node, answer in answers.items() if not ray.get(answer)):
            raise BadInputError(
                f"The Ray node {node.address} does not share {results.absolute()}, or lacks {Path.cwd()}. Run the "
                "sweep on a file system that every node mounts at the same path. Or keep the trials here and host "
                "only their players on the cluster: --set env.ray=ADDRESS instead of --ray."
            )


def run_on_tune(folder: SweepFolder, cores: int, jobs: int | None, early_stop: bool) -> None:
    """`cores` is what one trial needs."""
    variants = SweepFolder(folder.path.absolute()).trials()
    variants = [trials for trials in variants if not (early_stop and any(t.status == "stopped early" for t in trials))]
    # Finished variants go first and only report what they scored, so that a resumed sweep has them to compare with.
    variants.sort(key=lambda trials: any(trial.status != "done" for trial in trials))
    if all(trial.status == "done" for trials in variants for trial in trials):
        return
    seeds = len(variants[0])
    resources = {"cpu": min(seeds * cores, max(node.cpus for node in live_nodes(ray)))}
    if ray.cluster_resources().get("GPU") and any(_wants_gpu(trials[0]) for trials in variants):
        resources["gpu"] = 1
    scheduler = tune.schedulers.ASHAScheduler("percent", "score", "max", 2 * RUNGS[-1] - 1, RUNGS[0], 2)
    with (
        mock.patch.dict(os.environ, TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1"),  # each run folder has its own logs
        contextlib.redirect_stdout(io.StringIO()),  # Tune's banner points to a folder that will be gone
        tempfile.TemporaryDirectory(prefix=".tune-", dir=folder.path.absolute(), ignore_cleanup_errors=True) as scratch,
    ):
        tune.Tuner(
            tune.with_resources(_Variant, resources),
            param_space={"job": tune.grid_search([_Job(own, processes.PROGRAM, Path.cwd()) for own in variants])},
            tune_config=tune.TuneConfig(
                scheduler=scheduler if early_stop else None,
                max_concurrent_trials=jobs and jobs // seeds,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                callbacks=[_Announcer()],
                failure_config=tune.FailureConfig(max_failures=3),  # after a lost node, trials resume on another
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()


def _wants_gpu(trial: Trial) -> bool:
    return load_config(trial.variant.config).run.device.startswith("cuda")
