from .adapters.as_gymnasium import as_gymnasium, as_gymnasium_env
from .adapters.as_pettingzoo import as_pettingzoo
from .algorithms.base import Algorithm
from .algorithms.objective import Objective
from .algorithms.off_policy import OffPolicyAlgorithm
from .algorithms.optimiser import Optimiser, Target
from .algorithms.reward_signals.base import RewardSignal
from .algorithms.terms import Losses
from .api.check import check
from .api.doctor import doctor
from .api.evaluate import evaluate, load_policy
from .api.export import export
from .api.inspect import inspect, inspect_demos
from .api.ladder import history, ladder
from .api.load_reward import load_reward
from .api.make_agent import load_agent, make_agent
from .api.open_env import open_env, player
from .api.plot import plot
from .api.record import record
from .api.report import report
from .api.side_channels import (
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    IncomingMessage,
    OutgoingMessage,
    RawBytesChannel,
    SideChannel,
    StatsSideChannel,
)
from .api.sweep import sweep
from .api.train import train
from .api.trust import trust
from .errors import BadInputError, RunError, UnityRLError
from .experience.batches import Transitions
from .experience.samplers import Replay, Sampler
from .networks.heads import Head
from .onnx_export.user_actor import export_actor
from .reporting.sinks import Sink
from .settings.agent import ReplaySettings, RolloutSettings, TeamReplaySettings
from .settings.section import setting
from .spec import BrainSpec
from .steps import Actions, Step
from .training.outcome import Run
from .training.runner import Callback

__version__: str
eval = evaluate
__all__ = [
    "Actions",
    "Algorithm",
    "BadInputError",
    "BrainSpec",
    "Callback",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "FloatPropertiesChannel",
    "Head",
    "IncomingMessage",
    "Losses",
    "Objective",
    "OffPolicyAlgorithm",
    "Optimiser",
    "OutgoingMessage",
    "RawBytesChannel",
    "Replay",
    "ReplaySettings",
    "RewardSignal",
    "RolloutSettings",
    "Run",
    "RunError",
    "Sampler",
    "SideChannel",
    "Sink",
    "StatsSideChannel",
    "Step",
    "Target",
    "TeamReplaySettings",
    "Transitions",
    "UnityRLError",
    "as_gymnasium",
    "as_gymnasium_env",
    "as_pettingzoo",
    "check",
    "doctor",
    "evaluate",
    "export",
    "export_actor",
    "history",
    "inspect",
    "inspect_demos",
    "ladder",
    "load_agent",
    "load_policy",
    "load_reward",
    "make_agent",
    "open_env",
    "player",
    "plot",
    "record",
    "report",
    "setting",
    "sweep",
    "train",
    "trust",
]
