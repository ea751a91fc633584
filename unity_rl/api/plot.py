"""The `plot` verb."""

import logging
from dataclasses import replace
from pathlib import Path

from unity_rl.errors import BadInputError
from unity_rl.files import PathLike, user_path
from unity_rl.report.console import speaking
from unity_rl.runs.comparing import Comparison, group_by_settings
from unity_rl.runs.folder import RunFolder
from unity_rl.sweeps.folder import SweepFolder

log = logging.getLogger(__name__)


def plot(*runs: PathLike, out: PathLike | None = None) -> Path:
    """Draw the returns of runs or sweeps together, with a band over the runs that differ only in their seed.

    The default is rewards.png: in the folder that was given, or for several, here.
    """
    sweeps = [SweepFolder.find(run) for run in runs]
    folders = [RunFolder.find(run) for run, sweep in zip(runs, sweeps, strict=True) if not sweep]
    own = [folder.path for folder in [*folders, *sweeps] if folder]
    path = user_path(out) if out else (own[0] if len(own) == 1 else Path()) / "rewards.png"
    if not runs or path.suffix.lower() != ".png":
        raise BadInputError("Give at least one run, and an --out that ends in .png.")
    groups = group_by_settings(folders)
    for sweep in filter(None, sweeps):
        groups += [replace(g, name=f"{sweep.path.name}/{g.name}") if len(own) > 1 else g for g in sweep.groups()]
    comparison = Comparison(groups)
    comparison.plot(path)
    if len(folders) > 1 or any(sweeps):
        with speaking():
            log.info(comparison)
    return path
