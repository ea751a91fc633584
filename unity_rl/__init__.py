"""Train agents in Unity ML-Agents builds. The names in `__all__` are the public API, and nothing else is."""

import importlib
import os
from typing import Any

from unity_rl.wire import import_hook as _import_hook

_import_hook.install()
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime keeps a device id and reports to Microsoft

# `export` is a subpackage as well as a verb. Python binds a subpackage's name only at its first import: get that done.
importlib.import_module("unity_rl.export")
del globals()["export"]

# Each name is imported on first use, so that `--help` and the stand-in player start without torch.
_NAMES = {
    "unity_rl.training.train": ["train", "Run"],
    "unity_rl.training.sweeps.sweep": ["sweep"],
    "unity_rl.training.playing": ["evaluate", "record", "load_policy"],
    "unity_rl.training.looking": ["open_env", "inspect", "check", "plot", "player"],
    "unity_rl.training.exporting": ["export"],
    "unity_rl.training.agent": ["make_agent"],
    "unity_rl.training.demonstrating": ["inspect_demos"],
    "unity_rl.training.learned_reward": ["load_reward"],
    "unity_rl.export.user_actor": ["export_actor"],
    "unity_rl.adapters.as_gymnasium": ["as_gymnasium"],
    "unity_rl.adapters.as_pettingzoo": ["as_pettingzoo"],
    "unity_rl.spec": ["Actions", "BrainSpec", "Step"],
    "unity_rl.errors": ["UnityRLError", "BadInputError", "RunError"],
    "mlagents_envs.side_channel": ["SideChannel", "IncomingMessage", "OutgoingMessage"],
    "mlagents_envs.side_channel.engine_configuration_channel": ["EngineConfigurationChannel"],
    "mlagents_envs.side_channel.environment_parameters_channel": ["EnvironmentParametersChannel"],
    "mlagents_envs.side_channel.float_properties_channel": ["FloatPropertiesChannel"],
    "mlagents_envs.side_channel.raw_bytes_channel": ["RawBytesChannel"],
    "mlagents_envs.side_channel.stats_side_channel": ["StatsSideChannel"],
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    name = "evaluate" if name == "eval" else name  # the command line's spelling
    if name not in _MODULES:
        raise AttributeError(f"unity_rl has no '{name}'. It offers: {', '.join(__all__)}.")
    return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
