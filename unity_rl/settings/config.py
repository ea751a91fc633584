"""Every setting outside the algorithms' own."""

import ipaddress
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import PrivateAttr, field_validator, model_validator

from unity_rl.settings.parameters import Lessons, ParameterName, ParameterValue
from unity_rl.settings.section import Plugins, Section, Sources, Whole, setting
from unity_rl.spec import Parameter

DEFAULT_STEPS = 500_000  # for whatever needs a length, in a run that was given none
RANDOM_SEED = -1
MOST_PLAYERS = 4096
ENGINE_KEYS = ("width", "height", "quality_level", "time_scale", "target_frame_rate", "capture_frame_rate")


class EnvSettings(Section):
    path: str = setting(
        "ball",
        "A build's path or its name under envs/, `editor`, a built-in scene, `gym:ID`, `pettingzoo:MODULE` or "
        "`python:MODULE:FACTORY`.",
        min_length=1,
    )
    args: tuple[str, ...] = setting((), "Further arguments for the player.")
    num_envs: Whole = setting(1, "Players to run side by side.", ge=1, le=MOST_PLAYERS)
    num_areas: Whole | None = setting(
        None,
        "Training areas in each player, or copies of a Gymnasium or PettingZoo environment. A build needs a Training "
        "Area Replicator. Default: 1, or a built-in scene's.",
        ge=1,
        le=10**5,
    )
    base_port: Whole | None = setting(
        None, "The first player's port. Default: a free one, or 5004 for the Editor.", ge=1, le=65535
    )
    listen_address: str | None = setting(
        None, "An IP address to listen on besides loopback, such as 0.0.0.0 in a container. The port has no password."
    )
    timeout_wait: float = setting(60.0, "Seconds to wait for a launched player.", gt=0)
    max_restarts: Whole = setting(10, "How many crashed or hung players a run may replace.", ge=0)
    no_graphics: bool = setting(False, "Launch without rendering. Camera sensors then see nothing.")
    time_scale: float = setting(20.0, "Unity's time scale.", gt=0, le=1e6)
    realtime: bool = setting(
        False, "Run at playing speed: time scale 1 in a large window, or a legacy build's inference mode."
    )
    width: Whole = setting(84, "The player window's width.", ge=1, le=16384)
    height: Whole = setting(84, "The player window's height.", ge=1, le=16384)
    quality_level: Whole = setting(5, "Unity's quality level.", ge=0, le=1000)
    target_frame_rate: Whole = setting(-1, "Unity's target frame rate; -1 is unlimited.", ge=-1, le=10**6)
    capture_frame_rate: Whole = setting(60, "Unity's capture frame rate; 0 follows the clock.", ge=0, le=10**6)
    train_mode: bool = setting(True, "Legacy builds: use the training speed and resolution, not the inference ones.")
    parameters: dict[ParameterName, ParameterValue] = setting(
        {},
        "Environment parameters, or a legacy build's reset parameters. Each is a number, {uniform: [low, high]}, "
        "{gaussian: [mean, deviation]} or {ranges: [[low, high], ...]}.",
    )
    record_only: tuple[str, ...] = setting(
        (), "Cameras that policies ignore, by name or pattern, besides those with RecordingCamera in their name."
    )
    critic_only: tuple[str, ...] = setting(
        (), "Vector sensors that only critics read, by name or pattern, besides those with CriticOnly in their name."
    )
    float_image_order: Literal["auto", "hwc", "chw"] = setting(
        "auto", "The order of an uncompressed image's floats. auto is hwc up to ML-Agents 4.0.0, and chw after it."
    )
    bad_numbers: Literal["stop", "drop"] = setting(
        "stop", "On a NaN or infinity from the scene: stop the run, or drop that agent's episode."
    )
    blank_cameras: Literal["stop", "warn"] = setting("stop", "When a policy's camera shows one flat colour throughout.")
    in_process: bool = setting(False, "Built-in scenes: simulate in this process instead of over Unity's wire.")
    ray: str | None = setting(None, "Host the players on the Ray cluster at this address; `local` starts one here.")
    players_per_actor: Whole | None = setting(
        None, "Ray: the players that each actor hosts. Default: an even share of them, at most 8.", ge=1
    )
    ship_build: bool | None = setting(
        None, "Ray: copy the build to each node. Default: to those that lack the same files at the same path."
    )
    pixels: Whole | None = setting(
        None, "Gymnasium: observe rendered frames, scaled to this side length.", ge=4, le=512
    )
    frame_stack: Whole = setting(1, "Gymnasium: observe this many recent observations, oldest first.", ge=1, le=64)

    @field_validator("listen_address")
    @classmethod
    def _is_an_ip_address(cls, address: str | None) -> str | None:
        try:
            return None if address is None else str(ipaddress.ip_address(address))
        except ValueError:
            raise ValueError("Give an IP address without a port, such as 0.0.0.0") from None

    @model_validator(mode="after")
    def _ray_keeps_to_loopback(self) -> Self:
        if self.listen_address and self.ray:
            raise ValueError("listen_address does not apply to players on Ray, which call their own node. Remove it")
        return self


class RunSettings(Section):
    id: str | None = setting(None, "The run folder's name. Default: the scene's name, numbered if that is taken.")
    results_dir: str = setting("models", "Where run folders go.", min_length=1)
    seed: Whole = setting(1, "Seeds the players, the networks and exploration; -1 picks one.", ge=-1, lt=2**31)
    steps: Whole | None = setting(
        None,
        "Stop after this many agent decisions. With no length at all, a run stops when it no longer improves.",
        ge=1,
    )
    minutes: float | None = setting(
        None, "Stop after this many minutes of training, resumed ones included.", gt=0, le=1e7
    )
    episodes: Whole | None = setting(None, "Stop after this many agent episodes.", ge=1)
    target_return: float | None = setting(
        None,
        "Stop when every brain, or eval.measure, reaches this. A built-in scene brings one unless a length is given.",
    )
    target_window: Whole | None = setting(
        None, "Judge the target by the mean of this many training episodes, and not by an evaluation.", ge=1, le=10**5
    )
    device: str = setting("auto", "auto, cpu, cuda, cuda:N or mps.", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    threads: Whole | None = setting(None, "Threads for learning. Default: from the cores that the players leave.", ge=1)
    checkpoint_seconds: float = setting(120.0, "Seconds between checkpoints.", gt=0)
    save_replay: bool = setting(True, "Keep replay in checkpoints. Without it, a resumed run fills replay anew.")
    sample: bool | None = setting(
        None,
        "Export and score models that sample their actions. Default: the best action, unless a policy that has learnt "
        "gets stuck in its best choices.",
    )
    live: bool = setting(False, "Open the run's page in the browser, where it updates as the run trains.")
    initialize_from: str | None = setting(
        None,
        "Start from this run, mlagents-learn results, .pt or .onnx file: an id in results_dir, or a path.",
        min_length=1,
    )
    callbacks: Plugins = setting((), "Your own callbacks.")
    sinks: Plugins = setting((), "Where else metrics go: `wandb`, `mlflow`, or your own.")
    unlisted_behaviors: Literal["train", "refuse"] = setting("train", "What to do with one that `brains` lacks.")
    ignore_unsupported: bool = setting(False, "Go on without what an mlagents-learn file asks for and unity-rl lacks.")


class EvalSettings(Section):
    measure: str | None = setting(
        None, "A statistic that picks the best model, meets the target and ranks a sweep. Default: the return."
    )
    minimise: bool = setting(False, "A lower measure is the better one.")
    episodes: Whole | None = setting(
        None,
        "For each brain, rounded up to an equal number for each agent. Default: 10 to 100, or fewer long ones.",
        ge=1,
    )
    every: Whole | None = setting(
        None, "Steps between evaluations. Default: a tenth of the steps so far, and at least 2,000.", ge=1
    )
    max_steps: Whole | None = setting(
        None,
        "Decisions for one evaluation, shared equally among the agents. Default: room for whole episodes.",
        ge=1,
    )


class GifSettings(Section):
    final: bool | None = setting(None, "Record episode.gif when training ends. Default: unless the scene is a build.")
    every_evaluation: bool = setting(False, "Record a GIF into gifs/ at each evaluation.")
    brain: str | None = setting(None, "The brain to follow. Default: the first that has a camera.")
    sensor: str | None = setting(None, "The camera, by name or position. Default: a recording camera, or the first.")
    max_frames: Whole = setting(500, "Longer episodes are thinned evenly to this many frames.", ge=2, le=5000)
    size: Whole | None = setting(None, "The longer side, in pixels. Default: from 240 to 480.", ge=16, le=2048)
    caption: str | None = setting(None, "A line of text under the picture.", max_length=200)
    fps: float | None = setting(None, "Frames a second. Default: the game's speed if known, or else 20.", ge=1, le=50)
    arenas: Whole | None = setting(
        None, "Copies of the arena in a scene that is drawn from poses. Default: as many as its agents allow.", ge=1
    )


class TeamSettings(Section):
    arenas: Whole = setting(
        1, "Splits a player's ungrouped agents into this many teams, by id within each brain.", fixed=True, ge=1
    )
    max_size: Whole | None = setting(
        None,
        "A team's slots for each policy. Default: as many as it needs; with networks that count them, the most seen "
        "before training.",
        fixed=True,
        ge=1,
        le=256,
    )
    join: tuple[tuple[Whole, ...], ...] = setting(
        (), "Lists of Unity group ids that one critic sees together.", fixed=True
    )
    ungrouped: Literal["together", "alone"] = setting(
        "together", "Under a team algorithm, whether the agents of a behaviour without groups form a team.", fixed=True
    )


class SelfPlaySettings(Section):
    save_steps: Whole | None = setting(
        None, "The behaviour's learning steps between snapshots. Default: a fifth of its steps so far.", ge=1
    )
    team_change: Whole | None = setting(
        None,
        "Its steps before the next team's turn. Default: five times a given save_steps, or a tenth of its steps.",
        ge=1,
    )
    swap_steps: Whole | None = setting(
        None,
        "Its steps as an opponent before another snapshot takes over. Default: a hundredth of its steps so far.",
        ge=1,
    )
    opponents: Literal["prioritised", "uniform"] = setting(
        "prioritised", "Draw snapshots by how often they beat the learner, or all alike."
    )
    window: Whole = setting(10, "Snapshots in the pool.", ge=1, le=10_000)
    play_against_latest_model_ratio: float = setting(
        0.5, "The chance that an opponent is the current policy, and not a snapshot.", ge=0, le=1
    )
    initial_elo: float = setting(1200.0, "The rating at the start.")


class Config(Section):
    """A whole configuration. `agent` and `brains` stay plain until the scene shows which algorithm each brain needs."""

    env: EnvSettings = EnvSettings()
    run: RunSettings = RunSettings()
    agent: dict[str, Any] = setting({}, "The algorithm and its settings.")
    brains: dict[str, dict[str, Any]] = setting(
        {}, "Overrides of `agent`, by behaviour name; `*` stands for all others."
    )
    curriculum: dict[ParameterName, Lessons] = setting({}, "The lessons of each environment parameter.")
    teams: TeamSettings = TeamSettings()
    eval: EvalSettings = EvalSettings()
    gif: GifSettings = GifSettings()
    _places: Sources = PrivateAttr(default_factory=dict)

    @model_validator(mode="after")
    def _one_source_for_each_parameter(self) -> Self:
        for name in self.curriculum.keys() & self.env.parameters.keys():
            raise ValueError(f"'{name}' is under both env.parameters and curriculum. Keep one")
        if self.eval.minimise and not self.eval.measure:
            raise ValueError("eval.minimise needs an eval.measure: a return is always maximised")
        if self.run.target_window and self.run.target_return is None:
            raise ValueError("run.target_window needs a run.target_return to judge")
        return self

    def __eq__(self, other: object) -> bool:
        """Compare the values, wherever they were written."""
        return isinstance(other, Config) and dict(self) == dict(other)

    __hash__ = None  # type: ignore[assignment]

    def written_at(self, places: Sources) -> Self:
        """Return a copy that knows where its keys were written."""
        copy = self.model_copy()
        copy._places = places
        return copy

    @property
    def places(self) -> Sources:
        return self._places

    def parameters_at(self, lessons: Mapping[str, int]) -> dict[str, Parameter]:
        """Return every environment parameter, with a curriculum's at the given lessons, or else at their first."""
        taught = {
            name: course[min(lessons.get(name, 0), len(course) - 1)].value for name, course in self.curriculum.items()
        }
        return self.env.parameters | taught

    def replace(self, **sections: dict[str, Any]) -> "Config":
        """Return a copy with some keys of some sections changed."""
        return self.model_copy(
            update={name: dict(self)[name].model_copy(update=values) for name, values in sections.items()}
        )
