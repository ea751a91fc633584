"""Ctrl-C and SIGTERM stop a run only where its state is whole."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self


class Interrupts:
    def __init__(self) -> None:
        self.requested = False
        self._allowed = False
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may handle signals
            self._previous = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _frame: object) -> None:
        if self.requested:
            os._exit(128 + number)  # files are replaced whole, and each player's watchdog ends it
        self.requested = True
        if self._allowed:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """Around waiting and other work that can be abandoned: raises KeyboardInterrupt if a stop is requested."""
        self._allowed = True
        try:
            if self.requested:
                raise KeyboardInterrupt
            yield
        finally:
            self._allowed = False
