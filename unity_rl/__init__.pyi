from .adapters.as_gymnasium import as_gymnasium
from .adapters.as_pettingzoo import as_pettingzoo
from .api.check import check
from .api.doctor import doctor
from .api.evaluate import evaluate, load_policy
from .api.export import export
from .api.inspect import inspect, inspect_demos
from .api.ladder import history, ladder
from .api.load_reward import load_reward
from .api.make_agent import make_agent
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
from .api.train import Run, train
from .errors import BadInputError, RunError, UnityRLError
from .onnx_export.user_actor import export_actor
from .spec import Actions, BrainSpec, Step

__version__: str
eval = evaluate
__all__ = [
    "Actions",
    "BadInputError",
    "BrainSpec",
    "EngineConfigurationChannel",
    "EnvironmentParametersChannel",
    "FloatPropertiesChannel",
    "IncomingMessage",
    "OutgoingMessage",
    "RawBytesChannel",
    "Run",
    "RunError",
    "SideChannel",
    "StatsSideChannel",
    "Step",
    "UnityRLError",
    "as_gymnasium",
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
    "load_policy",
    "load_reward",
    "make_agent",
    "open_env",
    "player",
    "plot",
    "record",
    "report",
    "sweep",
    "train",
]
