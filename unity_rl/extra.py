"""Gymnasium, PettingZoo and Ray are optional, and imported only when asked for."""

import importlib
from types import ModuleType

from unity_rl.errors import BadInputError

INSTALL = 'pip install ".[gym]"'


def require(package: str, extra: str = "gym") -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        remedy = f'pip install ".[{extra}]"'
        raise BadInputError(f"This needs {package} ({error}). In unity-rl's folder, run: {remedy}") from None
