"""Ctrl-C, its kin and a closed output stop a run, but only where its state is whole."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

from unity_rl.reporting.progress import output_closed

HANG_UP = getattr(signal, "SIGHUP", None)


class Interrupts:
    def __init__(self) -> None:
        self.requested = False
        self._allowed = False
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # no other thread may handle signals
            numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
            numbers += [HANG_UP] if HANG_UP and signal.getsignal(HANG_UP) != signal.SIG_IGN else []  # as under nohup
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        output_closed.clear()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _frame: object) -> None:
        if self.requested and number == HANG_UP:  # a closing terminal and its shell each send one
            return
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
            if self.requested or output_closed.is_set():
                raise KeyboardInterrupt
            yield
        finally:
            self._allowed = False
