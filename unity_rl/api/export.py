"""The `export` verb."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unity_rl.distilling.examples import Cast
from unity_rl.distilling.reworking import Reworking, rework
from unity_rl.errors import BadInputError
from unity_rl.evaluation.dials import check_styles
from unity_rl.evaluation.sources import Savable, config_for, frozen_files
from unity_rl.evaluation.standalone import horizon_for
from unity_rl.experience.team import Team
from unity_rl.files import PathLike, safe_name, user_path
from unity_rl.onnx_export.fixed_styles import with_fixed_styles
from unity_rl.onnx_export.importers import LEGACY_NOTE
from unity_rl.onnx_export.model import Model, read_onnx
from unity_rl.plugins import allow
from unity_rl.reporting.console import speaking
from unity_rl.runs import checkpoints
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.model_files import write_models
from unity_rl.runs.needs import FOR_LOADING
from unity_rl.settings.config import Config
from unity_rl.training.saving import load_trainers
from unity_rl.training.team_trainer import require_stochastic
from unity_rl.training.trainer_group import TrainerGroup, export_all, scored_by_sampling

log = logging.getLogger(__name__)
LOADED_BY = {
    3: "Format 3 is for ML-Agents 2.0 and later.",
    2: "Format 2 is for ML-Agents 1.x, and loads in later versions too.",
}
STEPS, EPISODES = 100_000, 50  # to play for --parameters or --with-value, and to score each model on
PLAYS = {
    False: "In Unity the models take their best action, with no box to tick.",
    True: "In Unity the models sample their actions, as long as Deterministic Inference stays unticked.",
}


def export(
    source: PathLike | TrainerGroup,
    out: PathLike | None = None,
    *,
    format: int = 3,
    final: bool = False,
    sample: bool | None = None,
    plugins: Sequence[Any] = (),
    styles: Mapping[str, float] | None = None,
    parameters: int | None = None,
    with_value: bool = False,
    env: PathLike | None = None,
    steps: int | None = None,
    episodes: int | None = None,
    seed: int | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[Path]:
    """Write a run's best policies (or its `final` ones), or an agent's current ones, into the folder `out`.

    `sample` chooses whether they sample in Unity or take their best action. The default is the form that was scored.
    `styles` fixes style dials at those values, whatever the game sets.

    `parameters` distils each model into one with at most that many, and `with_value` adds the outputs expected_return
    and choice_probabilities. Each plays the scene for `steps` decisions. Ctrl-C keeps what there is so far.
    """
    if out is not None and user_path(out).suffix == ".onnx":
        raise BadInputError(f"{out} should be a folder: the files in it are named after the behaviours.")
    for_playing = {"--env": env, "--steps": steps, "--episodes": episodes, "--seed": seed, "--set": settings or None}
    wanted = _reworking(parameters, with_value, format, for_playing)
    folder = None if isinstance(source, TrainerGroup) else RunFolder.find_policy(source)
    if out is None and folder is None:
        raise BadInputError("Exporting an agent needs `out`, the folder to write to.")
    if folder and folder.step is not None:
        models, is_other_form = _from_history(folder, format, final, sample), False
        if out is None and (wanted or styles):
            raise BadInputError("A policy from history has no folder for further models. Name one with --out.")
        if out is None:
            return [path for paths in folder.models().values() for path in paths]
    else:
        weights = source if isinstance(source, TrainerGroup) else RunFolder.find(source)
        models, is_other_form = _from_weights(weights, format, final, sample, plugins)
    if styles:
        teams = [trainer.team for trainer in source.trainers] if isinstance(source, TrainerGroup) else []
        models = _with_styles(models, folder.teams() if folder else teams, styles)
    if out is None:
        assert folder
        out = _usual_folder(folder, format, final, sample if is_other_form else None, wanted)
        for style, value in (styles or {}).items():
            out /= f"{safe_name(style)}-{value:g}"
    if styles and folder:
        _refuse_scored_folder(folder, user_path(out))
    if not wanted:
        return write_models(user_path(out), models)
    run = source.as_run() if isinstance(source, Savable) else source
    assert not isinstance(run, TrainerGroup)
    config = config_for(run, env, seed, settings)
    return _reworked(run, models, wanted, user_path(out), config, horizon_for(run, config.env))


def _with_styles(
    models: Mapping[str, list[bytes]], teams: Sequence[Team], styles: Mapping[str, float]
) -> dict[str, list[bytes]]:
    specs = {spec.behavior: spec for team in teams for role in team.roles for spec in role.brains}
    check_styles(styles, specs.values())
    return {name: [with_fixed_styles(data, specs[name], styles) for data in slots] for name, slots in models.items()}


def _refuse_scored_folder(run: RunFolder, target: Path) -> None:
    if target.resolve() in (run.path.resolve(), run.final.resolve()):
        raise BadInputError(f"{target} holds the models that the run has scored. Choose another --out.")


def _reworking(
    parameters: int | None, with_value: bool, format: int, for_playing: Mapping[str, Any]
) -> Reworking | None:
    """Return what is to be made of the models in their scene, if anything. `for_playing` is by flag."""
    given = [flag for flag, value in for_playing.items() if value is not None]
    if parameters is None and not with_value:
        if given:
            raise BadInputError(
                f"A plain export plays no scene, so it has no use for {', '.join(given)}. Leave that out, or add "
                "--parameters or --with-value."
            )
        return None
    steps, episodes = for_playing["--steps"], for_playing["--episodes"]
    if any(number is not None and number < 1 for number in (parameters, steps, episodes)):
        raise BadInputError("--parameters, --steps and --episodes must be at least 1.")
    if parameters is None and episodes is not None:
        raise BadInputError("--episodes is for scoring a distilled model. Leave it out, or add --parameters.")
    if with_value and format == 2:
        raise BadInputError("--with-value needs format 3, for ML-Agents 2.0 or later. Leave out one of the two.")
    return Reworking(parameters, with_value, steps or STEPS, episodes or EPISODES)


def _from_weights(
    source: RunFolder | TrainerGroup, format: int, final: bool, sample: bool | None, plugins: Sequence[Any]
) -> tuple[dict[str, list[bytes]], bool]:
    """Export an agent's policies, or those of a run's newest checkpoint, and say if their form is an unscored one."""
    if isinstance(source, TrainerGroup):
        trainers, config = source.trainers, source.config
    else:
        allow(plugins)
        source.trust().require(FOR_LOADING)
        trainers, config = load_trainers(checkpoints.newest(source)), source.config()
    scored_form = scored_by_sampling(trainers, config, best=not final)
    sample = scored_form if sample is None else sample
    if sample:
        require_stochastic(trainers)
    # In the scored form, only some of the behaviours may sample.
    models = export_all(trainers, format, not final, config.run.sample if sample == scored_form else sample)
    legacy = any(role.spec.runtime == "legacy" for trainer in trainers for role in trainer.team.roles)
    with speaking():
        log.info(LEGACY_NOTE if legacy else LOADED_BY[format])
        message = PLAYS[sample]
        if sample != scored_form:
            message += " The run's scores are of the other form; `unity-rl eval` scores this one."
        log.info(message)
    return models, sample != scored_form


def _from_history(folder: RunFolder, format: int, final: bool, sample: bool | None) -> dict[str, list[bytes]]:
    paths = folder.models(final)
    if format != 3 or sample not in (None, any(Model(first).meant_to_sample for first, *_ in paths.values())):
        raise BadInputError(
            "History holds only format 3, in the form that the run was scored in. For another, start a short run from "
            "it with --initialize-from, and export that."
        )
    return _read(paths)


def _read(paths: Mapping[str, Sequence[Path]]) -> dict[str, list[bytes]]:
    return {
        behavior: [bytes(read_onnx(path).SerializeToString()) for path in slots] for behavior, slots in paths.items()
    }


def _usual_folder(run: RunFolder, format: int, final: bool, sample: bool | None, wanted: Reworking | None) -> Path:
    """Return the run's own folder, or one inside it for each way in which the models differ from the run's.

    `sample` is None for the form that was scored.
    """
    target = run.final if final else run.path
    if format == 2:
        target /= "format-2"
    if sample is not None:
        target /= "sampled" if sample else "deterministic"
    if wanted and wanted.parameters:
        target /= f"{wanted.parameters}-parameters"
    if wanted and wanted.with_value:
        target /= "with-value"
    return target


def _reworked(
    run: PathLike, models: Mapping[str, list[bytes]], wanted: Reworking, target: Path, config: Config, horizon: int
) -> list[Path]:
    folder = RunFolder.find_policy(run)
    _refuse_scored_folder(folder, target)
    with speaking():
        return rework(Cast(models, _read(frozen_files(folder)), folder.teams()), wanted, config, horizon, target)
