"""A run's folder: what is where."""

import contextlib
import glob
import itertools
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from unity_rl.config.loading import RUN_CONFIG, RUN_MANIFEST, load_job
from unity_rl.errors import BadInputError, suggest
from unity_rl.experience.team import Team
from unity_rl.files import PathLike, remove, safe_name, user_path, write_atomically
from unity_rl.reporting.metrics import HEADER
from unity_rl.runs import history, migrations
from unity_rl.runs.history import Snapshot
from unity_rl.runs.model_files import model_files, slot_files
from unity_rl.runs.trust import Trust
from unity_rl.settings.config import Config
from unity_rl.spec import behavior_of

FORMAT = 3
MANIFEST = RUN_MANIFEST
STATUS = "status.json"
LAUNCHES = "launches.json"
PAGE = "report.html"
PAGE_UPDATES = "logs/page-updates.js"  # what an open page loads while its run trains
STUDY = "study.json"

_EXPORT_FOLDERS = [
    Path(*parts)
    for parts in itertools.product(
        ("", "final"), ("", "format-2"), ("", "sampled", "deterministic"), ("", "[0-9]*-parameters"), ("", "with-value")
    )
]
NUMBERED = "[0-9]" * 8
CHECKPOINT_FILES = ("state.json", "trainer-*.safetensors", "squad-*.safetensors", ".*.partial")
SEGMENT_FILES = f"replay/{'[0-9a-f]' * 32}.safetensors"
OPPONENT_FILES = f"opponents/*-{'[0-9]' * 9}*-{'[0-9a-f]' * 8}-*.onnx"
_CHECKPOINTS = [
    *(f"{folder}/{file}" for folder in (NUMBERED, f"{NUMBERED}-damaged", ".partial*") for file in CHECKPOINT_FILES),
    SEGMENT_FILES,
    OPPONENT_FILES,
    "*/.*.partial",
]
_REPORTS = [
    "metrics.csv",
    "measures.csv",
    "rewards.png",
    "episode.gif",
    "worst.gif",
    PAGE,
    STUDY,
    f"gifs/{'[0-9]' * 9}*.gif",
    STATUS,
    ".*.partial",
    "tensorboard/*/events.out.tfevents.*.unity-rl",
    f"{history.FOLDER}/{history.INDEX}",
]


def read_versioned(path: Path) -> dict[str, Any]:
    """Read one of a run's JSON files, and refuse one of a later format."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        version = int(content["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BadInputError(f"{path} is missing or damaged ({error}). Restore it from a copy.") from None
    if version > FORMAT:
        raise BadInputError(f"{path} has format {version}, and this unity-rl reads up to {FORMAT}. Upgrade unity-rl.")
    return content


def write_versioned(path: Path, content: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"format": FORMAT, **content}, indent=1).encode())


class RunFolder:
    def __init__(self, path: Path, step: int | None = None) -> None:
        """Name the run's files. With a `step`, its models are those of its history."""
        self.path = path
        self.step = step
        self.logs = path / "logs"
        self.final = path / "final"
        self.checkpoints = path / "checkpoints"
        self.metrics = path / "metrics.csv"
        self.plot = path / "rewards.png"
        self.page = path / PAGE
        self.study = path / STUDY
        self.config_file = path / RUN_CONFIG

    @property
    def is_run(self) -> bool:
        return (self.path / MANIFEST).is_file()

    @classmethod
    def find(cls, name: PathLike, results_dir: PathLike = "results") -> "RunFolder":
        """Find a run by its path, or by its id under models/ or `results_dir`."""
        roots = dict.fromkeys([Path("models"), user_path(results_dir)])
        paths = [user_path(name), *(root / user_path(name) for root in roots)]
        for path in paths:
            if cls(path).is_run:
                return cls(path)
        for path in paths:
            refuse_mlagents_results(path)
        runs = [str(manifest.parent) for root in roots for manifest in sorted(root.glob(f"*/{MANIFEST}"))]
        remedy = suggest(str(name), runs) if runs else "Give the path of a folder that `unity-rl train` wrote."
        raise BadInputError(f"{name} is not a run folder: it has no {MANIFEST}. {remedy}")

    @classmethod
    def find_policy(cls, name: PathLike) -> "RunFolder":
        """Find a run as `find` does, or one step of its history as `RUN@STEP`."""
        found = re.fullmatch(r"(.+)@(\d[\d,_]{0,20})", os.fspath(name))
        if not found or any(cls(root / user_path(name)).is_run for root in map(Path, ("", "models", "results"))):
            return cls.find(name)
        folder = cls(cls.find(found[1]).path, int(re.sub("[,_]", "", found[2])))
        folder.models()  # refuses a step that the history lacks
        return folder

    def history(self) -> list[Snapshot]:
        index = self.path / history.FOLDER / history.INDEX
        return [Snapshot(**snapshot) for snapshot in read_versioned(index)["snapshots"]] if index.is_file() else []

    def write_history(self, snapshots: Sequence[Snapshot]) -> None:
        write_versioned(self.path / history.FOLDER / history.INDEX, {"snapshots": list(map(asdict, snapshots))})

    def config(self) -> Config:
        return load_job(self.config_file, None, "run").config

    def trust(self) -> Trust:
        """Return what the user has allowed this run to do. Ask it before acting on anything in `config`."""
        token = None
        with contextlib.suppress(BadInputError):  # a run that is being started may have no manifest yet
            token = read_versioned(self.path / MANIFEST).get("token")
        config = self.config() if self.config_file.exists() else Config()
        return Trust(self.path, config, str(token) if token else None)

    def teams(self) -> list[Team]:
        return [Team.from_dict(team) for team in migrations.teams_of(read_versioned(self.path / MANIFEST))]

    def models(self, final: bool = False) -> dict[str, list[Path]]:
        """Return each behaviour's model files: the best, the `final` ones, or those of this folder's step."""
        if self.step is not None:
            if final:
                raise BadInputError("@STEP and --final both choose among a run's policies. Give one.")
            return history.models_at(self.path, self.history(), self.step)
        manifest = read_versioned(self.path / MANIFEST)
        folder = self.final if final else self.path
        files = manifest.get("files") or {
            name: slot_files(safe_name(name), count) for name, count in manifest["models"].items()
        }
        return {behavior_of(name): [folder / Path(file).name for file in names] for name, names in files.items()}

    def status(self) -> dict[str, Any]:
        """Return the lessons, ratings and win rates at the latest checkpoint, in a run that has any."""
        return read_versioned(self.path / STATUS) if (self.path / STATUS).exists() else {}

    def write_status(self, status: Mapping[str, Any]) -> None:
        if any(status.values()) or (self.path / STATUS).exists():
            write_versioned(self.path / STATUS, status)

    def describe(self, config: Mapping[str, Any], teams: Sequence[Any], model_counts: Mapping[str, int]) -> None:
        """Write the settings and the manifest. The user is training with these settings, so they are allowed."""
        write_atomically(self.config_file, yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True).encode())
        manifest = {"teams": teams, "models": model_counts, "files": model_files(model_counts)}
        write_versioned(self.path / MANIFEST, manifest | {"token": self.trust().remember_as_own()})

    @property
    def has_results(self) -> bool:
        """Whether it holds anything that was learnt."""
        has_episodes = self.metrics.is_file() and self.metrics.stat().st_size > len(HEADER)
        return has_episodes or any(self.path.glob("*.onnx")) or any(self.final.glob("*.onnx"))

    def clear(self) -> None:
        """Remove what a run wrote, checkpoints first, and nothing else. Its manifest, settings and logs stay."""
        remove(self.path, [f"{self.checkpoints.name}/{pattern}" for pattern in _CHECKPOINTS])
        models: list[str] = []
        with contextlib.suppress(BadInputError, KeyError):  # without a whole manifest, no model is known to be ours
            models = [glob.escape(path.name) for paths in self.models().values() for path in paths]
        places = [*_EXPORT_FOLDERS, Path(history.FOLDER, "[0-9]" * 9 + "*")]
        remove(self.path, [*_REPORTS, *(str(place / name) for place in places for name in models)])

    def mark_as_new(self) -> None:
        write_versioned(self.path / MANIFEST, {"teams": [], "models": {}})


def refuse_mlagents_results(path: Path) -> None:
    if (path / "run_logs").is_dir():
        raise BadInputError(
            f"{path} was written by mlagents-learn, so it is left alone. To carry on from it, train under another "
            f"--run-id with --initialize-from {path}. Its .onnx files play with --inference or `unity-rl eval`."
        )
