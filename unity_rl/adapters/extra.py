"""Gymnasium and PettingZoo are optional, and imported only when asked for."""

import importlib
from types import ModuleType

from unity_rl.errors import BadInputError

INSTALL = 'pip install ".[gym]"'


def require(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise BadInputError(f"This needs {package} ({error}). In unity-rl's folder, run: {INSTALL}") from None
