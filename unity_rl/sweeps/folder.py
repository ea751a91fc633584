"""A sweep's folder: its plan, a run folder for each trial, and how each trial ended."""

import contextlib
import glob
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from unity_rl.errors import BadInputError
from unity_rl.files import PathLike, remove, safe_name, user_path
from unity_rl.runs.claiming import LOCK, locked
from unity_rl.runs.comparing import Group
from unity_rl.runs.folder import RunFolder, read_versioned, write_versioned

MANIFEST = "sweep.json"
TRIALS = "v[0-9]*-seed[0-9]*"  # the pattern of their names
Status = Literal["done", "failed", "stopped early", "unfinished"]


@dataclass(frozen=True)
class Variant:
    """One combination of settings, with the seeds to train it with."""

    name: str
    values: dict[str, Any]  # those that are varied
    config: dict[str, Any]  # all that was given, without the run's seed and place
    seeds: list[int]


@dataclass(frozen=True)
class Trial:
    """One seed of a variant, in the sweep at that path."""

    sweep: Path
    variant: Variant
    seed: int

    @property
    def name(self) -> str:
        return f"{self.variant.name}-seed{self.seed}"

    @property
    def run(self) -> RunFolder:
        return RunFolder(self.sweep / self.name)

    def file(self, suffix: str) -> Path:
        """Return the path of this trial's log or outcome.

        Those are kept apart from the run folder, which a trial that fails at its start does not get.
        """
        return self.sweep / "trials" / f"{self.name}{suffix}"

    def outcome(self) -> tuple[Status, str]:
        """Return the trial's status, with the cause if it failed."""
        if self.file(".json").is_file():
            outcome = read_versioned(self.file(".json"))
            if outcome["status"] != "done" or self.run.is_run:  # a run folder that was deleted is trained again
                return outcome["status"], outcome["cause"]
        return "unfinished", ""

    @property
    def status(self) -> Status:
        return self.outcome()[0]

    def mark(self, status: Status, cause: str = "") -> None:
        """Write down the trial's outcome."""
        write_versioned(self.file(".json"), {"status": status, "cause": cause})


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = path / MANIFEST

    @classmethod
    def find(cls, name: PathLike) -> "SweepFolder | None":
        """Find a sweep by its path, or by its id under models/."""
        folder = cls(user_path(name) if user_path(name).exists() else "models" / user_path(name))
        return folder if folder.manifest.is_file() else None

    def variants(self) -> list[Variant]:
        variants = [Variant(**variant) for variant in read_versioned(self.manifest)["variants"]]
        if any(safe_name(variant.name) != variant.name for variant in variants):
            raise BadInputError(f"{self.manifest} names a variant outside the sweep's folder. Restore it from a copy.")
        return variants

    def trials(self) -> list[list[Trial]]:
        """List the trials of each variant."""
        return [[Trial(self.path, variant, seed) for seed in variant.seeds] for variant in self.variants()]

    def groups(self) -> list[Group]:
        """Return each variant's runs as a group to compare, with a note that counts those that are not done."""
        groups = []
        for trials in self.trials():
            counts = Counter(trial.status for trial in trials)
            note = ", ".join(f"{count} {status}" for status, count in counts.items() if status != "done")
            variant = trials[0].variant
            groups.append(Group(variant.name, variant.values, [trial.run for trial in trials], note))
        return groups

    @contextlib.contextmanager
    def claimed(self, variants: Sequence[Variant], force: bool, resume: bool) -> Iterator[None]:
        """Lock the folder for a sweep of these variants, and write its plan."""
        self._check_claim(force, resume)
        with locked(self.path):
            if resume:
                variants = self._extended(variants)
            elif self.manifest.is_file():
                self._clear()
            write_versioned(self.manifest, {"variants": [asdict(variant) for variant in variants]})
            yield

    def clear_best(self) -> None:
        """Remove the copies of the best trial's files."""
        runs = [RunFolder(manifest.parent) for manifest in self.path.glob(f"{TRIALS}/run.json")]
        copies = {path.name for run in runs for path in run.final.glob("*.onnx")}
        remove(self.path, [f"best/{glob.escape(name)}" for name in ("config.yaml", *copies)])

    def _clear(self) -> None:
        """Remove what a sweep wrote, and nothing else."""
        self.clear_best()
        for manifest in list(self.path.glob(f"{TRIALS}/run.json")):
            RunFolder(manifest.parent).clear()
        in_runs = (
            f"{TRIALS}/{name}" for name in ("run.json", "config.yaml", LOCK, "logs/trainer.log", "logs/player-*")
        )
        remove(self.path, ["results.csv", "rewards.png", f"trials/{TRIALS}.*", *in_runs])

    def _check_claim(self, force: bool, resume: bool) -> None:
        if force and resume:
            raise BadInputError("--resume goes on with a sweep and --force replaces it. Give one of them.")
        if self.manifest.is_file():
            if not (force or resume):
                raise BadInputError(
                    f"The sweep {self.path} exists. Go on with --resume, replace it with --force, or give another "
                    "--run-id."
                )
        elif self.path.is_file() or any(entry.name != LOCK for entry in self.path.glob("*")):
            raise BadInputError(f"{self.path} exists and is not a sweep, so it is left alone. Choose another --run-id.")
        elif resume:
            raise BadInputError(f"There is no sweep {self.path} to resume. Check --run-id, or leave --resume out.")

    def _extended(self, planned: Sequence[Variant]) -> list[Variant]:
        """Return the saved variants under their old names, and then the new ones."""
        variants = []
        new = list(planned)
        for saved in self.variants():
            same = next((variant for variant in new if variant.config == saved.config), None)
            if same is None or not set(saved.seeds) <= set(same.seeds):
                raise BadInputError(
                    f"{saved.name} of {self.path} has other settings or seeds than are now given. Resume with the same "
                    "file and flags (values, samples and seeds may be added), or give another --run-id."
                )
            new.remove(same)
            variants.append(replace(same, name=saved.name))
        for variant in new:
            variants.append(replace(variant, name=variant_name(len(variants))))
        return variants


def variant_name(index: int) -> str:
    return f"v{index + 1:02}"
