"""Where the package's messages go: the terminal, and a run's log."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from unity_rl.report.progress import printable

_logger = logging.getLogger("unity_rl")


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


_terminal = _Terminal(logging.INFO)
_logger.addHandler(_terminal)
_logger.setLevel(logging.INFO)


@contextlib.contextmanager
def speaking(quiet: bool = False, log_file: Path | None = None) -> Iterator[None]:
    """`quiet` keeps all but warnings off the terminal."""
    with contextlib.ExitStack() as stack:
        stack.callback(_terminal.setLevel, _terminal.level)
        _terminal.setLevel(logging.WARNING if quiet else logging.INFO)
        if log_file:
            log_file.parent.mkdir(parents=True, exist_ok=True)
            handler = logging.FileHandler(log_file, encoding="utf-8")
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            stack.callback(handler.close)
            stack.callback(_logger.removeHandler, handler)
            _logger.addHandler(handler)
        yield
