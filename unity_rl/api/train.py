"""The `train` verb."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from unity_rl.adapters.guard import Guard
from unity_rl.adapters.opening import open_players
from unity_rl.config.arguments import as_overrides, with_length
from unity_rl.config.brains import learns_offline
from unity_rl.config.mlagents.translation import Mode
from unity_rl.errors import BadInputError
from unity_rl.evaluation.inference import infer
from unity_rl.files import PathLike
from unity_rl.plugins import allow
from unity_rl.reporting.console import recorded, speaking
from unity_rl.runs import resuming
from unity_rl.runs.checkpoints import Checkpoint
from unity_rl.runs.claiming import claim
from unity_rl.runs.folder import RunFolder
from unity_rl.runs.needs import FOR_RESUMING
from unity_rl.runs.starting import (
    check_before_launch,
    given_keys,
    load_users_job,
    refuse_to_replace_by_accident,
    refuse_to_replace_inputs,
    settle_mode,
)
from unity_rl.settings.config import Config
from unity_rl.spec import Constraints
from unity_rl.training.outcome import Run
from unity_rl.training.step_counter import StepCounter


def train(
    config: PathLike | Mapping[str, Any] | None = None,
    *,
    env: PathLike | object | None = None,
    algo: str | type | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    effort: int | Literal["auto"] | None = None,
    seed: int | None = None,
    run_id: str | None = None,
    results_dir: PathLike | None = None,
    num_envs: int | None = None,
    demos: PathLike | None = None,
    constraints: Constraints | None = None,
    settings: Mapping[str, Any] | None = None,
    side_channels: Sequence[Any] = (),
    callbacks: Sequence[Any] = (),
    sinks: Sequence[Any] = (),
    plugins: Sequence[Any] = (),
    resume: bool = False,
    force: bool = False,
    inference: bool = False,
    deterministic: bool = False,
    quiet: bool = False,
) -> Run:
    """Train, and leave a run folder. `config` is a YAML file or a mapping like one; `settings` takes dotted keys.

    With no `steps`, `minutes` or other length, the run goes on while it improves.
    The file may be one for mlagents-learn. With `inference`, the run's policies play, and nothing is learnt or written.
    For inverse-q, `constraints` takes one array for each sensor and returns which choices the policy may make.
    `callbacks` and `sinks` serve this call only. `plugins` are names or objects that another's run may import.
    """
    allow(plugins)
    named = {"env": env, "algo": algo, "steps": steps, "seed": seed, "run_id": run_id, "results_dir": results_dir}
    with speaking(quiet), recorded() as said:
        job = load_users_job(
            config, as_overrides(settings, **named, num_envs=num_envs, demos=demos, effort=effort, minutes=minutes)
        )
        job.speak()
        flags = Mode(resume, force, inference, deterministic)
        given, mode = settle_mode(job, flags, bool((settings or {}).get("run.initialize_from")))
        if mode.inference:
            played = infer(given, mode.deterministic, quiet, side_channels)
            return Run(**played._asdict(), models=[], held_out={})
    with claim(given, mode.force, mode.resume) as folder, speaking(quiet, folder.logs / "trainer.log", said):
        saved = resuming.find_checkpoint(folder) if mode.resume else None
        if saved:
            folder.trust().require(FOR_RESUMING - given_keys(given))
        stored = folder.config() if saved else None
        whole = with_length(resuming.merge(stored, given) if stored else given)
        if saved and stored and _is_finished(folder, saved, stored, whole):
            from unity_rl.training.session import hand_over_again

            return hand_over_again(folder, saved)
        if constraints and not learns_offline(whole):
            raise BadInputError("`constraints` is for inverse-q. Other algorithms obey the scene's action masks.")
        check_before_launch(whole, fresh=not saved)
        if mode.force and folder.is_run:
            refuse_to_replace_by_accident(given, folder)
            refuse_to_replace_inputs(whole, folder.path)
        with _launched(whole, folder, saved, side_channels) as players:
            from unity_rl.training.session import UserExtensions, run_session  # torch loads while the players do

            extensions = UserExtensions(callbacks, sinks, constraints)
            return run_session(whole, folder, players, (saved, given) if saved else None, extensions, mode.force, quiet)


def _launched(
    config: Config, folder: RunFolder, saved: Checkpoint | None, side_channels: Sequence[Any]
) -> contextlib.AbstractContextManager[Guard | None]:
    if learns_offline(config) and "path" not in config.env.model_fields_set:
        return contextlib.nullcontext()
    steps = saved.state["steps"] if saved else 0  # a resumed run must not meet its first episodes again
    return open_players(config.env, (config.run.seed + steps) % 2**31, folder.logs, side_channels)


def _is_finished(folder: RunFolder, saved: Checkpoint, stored: Config, config: Config) -> bool:
    """Return whether the run has come to its end under `config`, and was evaluated there."""
    counter = StepCounter(config, saved.state["behavior_steps"])
    counter.add_behaviors(behavior for plan in saved.plans for behavior in plan.team.role_of)
    counter.episodes = saved.state["episodes"]["count"]
    callbacks = saved.state["callbacks"]
    counter.seconds = callbacks.get("reports", {}).get("seconds", 0)
    has_levelled_off = counter.is_open_ended and callbacks.get("plateau", {}).get("has_ended_the_run", False)
    has_met_its_target = folder.status().get("target_reached") == saved.state["steps"]
    is_unchanged = config.model_dump() == stored.model_dump()
    has_ended = counter.progress() >= 1 or has_levelled_off or (has_met_its_target and is_unchanged)
    return has_ended and callbacks["evaluation"]["at"] == saved.state["steps"]
