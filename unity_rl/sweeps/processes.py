"""Runs trials in processes of their own, so that a crash takes only one."""

import logging
import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

from unity_rl import plugins
from unity_rl.lifeline import start_helper
from unity_rl.runs.comparing import best_score
from unity_rl.sweeps.folder import Trial

log = logging.getLogger(__name__)
# A fresh interpreter: multiprocessing would run the caller's script again.
PROGRAM: Sequence[str] = ("-P", "-m", "unity_rl.sweeps.trial")
POLL_SECONDS = 0.1


def _environment() -> dict[str, str]:
    """A trial finds plug-ins wherever this process has. Trials fill the cores, so none has any to spare."""
    path = os.pathsep.join([*plugins.folders(), *filter(None, [os.environ.get("PYTHONPATH")])])
    return {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": path}


class TrialProcess:
    def __init__(self, trial: Trial, program: Sequence[str], directory: Path) -> None:
        self.trial = trial
        trial.mark("unfinished")
        command = [sys.executable, *program, trial.sweep, trial.variant.name, str(trial.seed)]
        with trial.file(".log").open("ab") as output:
            self._process = start_helper(command, output, cwd=directory, env=_environment())

    def has_ended(self) -> bool:
        if (status := self._process.poll()) is None:
            return False
        self.ask_to_stop()
        if status and self.trial.status == "unfinished":
            self.trial.mark("failed", f"Its process ended with status {status}; it may have run out of memory.")
        return True

    def ask_to_stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def wait(self) -> None:
        self._process.wait()


def stop(processes: Sequence[TrialProcess]) -> None:
    """Each saves a checkpoint first."""
    for process in processes:
        process.ask_to_stop()
    for process in processes:
        process.wait()


def announce(trial: Trial) -> None:
    status, cause = trial.outcome()
    if status == "failed":
        log.warning(f"{trial.name} failed: {cause}\nIts output is in {trial.file('.log')}.")
    else:
        result = best_score(trial.run)
        log.info(f"{trial.name} {status}" + (f": {result[0]:.4g} after {result[1]:,} steps." if result else "."))


def run_here(trials: Iterable[Trial], jobs: int) -> None:
    waiting = deque(trials)
    running: list[TrialProcess] = []
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                running.append(TrialProcess(waiting.popleft(), PROGRAM, Path.cwd()))
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.has_ended()]:
                running.remove(process)
                announce(process.trial)
    finally:
        stop(running)
