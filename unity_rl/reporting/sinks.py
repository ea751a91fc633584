"""Where a run's metrics go."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Sink:
    """One that fails in mid-run gets a warning, and training goes on."""

    def start(self, run: Path, settings: Mapping[str, Any]) -> None:
        """At every start. `settings` has the dotted keys, and `resumed`."""

    def scalars(self, name: str, step: int, values: Mapping[str, float]) -> None:
        """One behaviour's values, by TensorBoard tag."""

    def flush(self) -> None: ...

    def close(self) -> None: ...
