"""A progress bar on a terminal, and plain lines anywhere else."""

import contextlib
import math
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import monotonic
from typing import Self, TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

BAR_SECONDS, LINE_SECONDS = 0.25, 5.0
SPEED_SECONDS = 30.0  # speed is measured over about this long, so the fast start before learning is soon forgotten
output_closed = threading.Event()


def printable(text: str) -> str:
    """`text` with everything escaped that a terminal could take as a command."""
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in text)


@contextlib.contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """Once a terminal or pipe has closed, what is written goes nowhere, and a run is asked to stop."""
    try:
        yield
    except OSError:
        output_closed.set()
        with contextlib.suppress(OSError), Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())  # or Python fails at its exit, when it flushes the stream


def say(text: str, stream: TextIO) -> None:
    with writing_to(stream):
        print(printable(text), file=stream, flush=True)


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def standing(returns: Mapping[str, float], note: str, exploring: bool = True) -> str:
    """The evaluation comes first: a training return lags behind, and includes the exploration."""
    known = {name: value for name, value in returns.items() if not math.isnan(value)}
    parts = [f"{name} {value:,.2f}" if len(returns) > 1 else f"{value:,.2f}" for name, value in known.items()]
    return f"{note}  {'training ' * exploring}return {', '.join(parts) or '-'}".lstrip()


class Progress:
    def __init__(self, total_steps: int, start_steps: int = 0, quiet: bool = False, exploring: bool = False) -> None:
        self._total, self._quiet, self._exploring = total_steps, quiet, exploring
        self._shown_note = ""
        self._latest: tuple[int, Mapping[str, float], str] = (start_steps, {}, "")
        self._marks = deque([(monotonic(), start_steps)])
        self._live: Live | None = None
        self._due = math.inf

    def __enter__(self) -> Self:
        if self._quiet:
            return self
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        if sys.stderr.isatty() and console.is_interactive:
            # Live puts what else is written above the bar. Output that goes to a file must stay there.
            self._live = Live(console=console, auto_refresh=False, redirect_stdout=sys.stdout.isatty())
            self._live.start()
            console.show_cursor()  # a killed trainer could not bring it back
        self._due = monotonic() + (0 if self._live else LINE_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        if self._due != math.inf and (
            self._live or (self._latest[0], self._latest[2]) != (self._marks[-1][1], self._shown_note)
        ):
            self._show(finished=True)
        if self._live:
            with writing_to(sys.stderr):
                self._live.stop()
        self._live, self._due = None, math.inf

    def update(self, steps: int, returns: Mapping[str, float], note: str = "") -> None:
        self._latest = steps, returns, note
        if monotonic() >= self._due:
            self._show()

    def _show(self, finished: bool = False) -> None:
        now = monotonic()
        self._due = now + (BAR_SECONDS if self._live else LINE_SECONDS)
        steps, returns, note = self._latest
        speed, self._shown_note = self._speed(now, steps), note
        pace = f"{steps:,}/{self._total:,} steps  {speed:,.0f}/s"
        if speed > 0 and not finished:
            pace += f"  {_clock(max(self._total - steps, 0) / speed)} left"
        score = printable(standing(returns, note, self._exploring)).replace("\n", " ")
        with writing_to(sys.stderr):
            if self._live:
                self._live.update(self._bar(steps, pace, score), refresh=True)
            else:
                print(f"{pace}  {score}", file=sys.stderr, flush=True)

    def _speed(self, now: float, steps: int) -> float:
        self._marks.append((now, steps))
        while len(self._marks) > 2 and now - self._marks[1][0] > SPEED_SECONDS:
            self._marks.popleft()
        since, steps_then = self._marks[0]
        return (steps - steps_then) / max(now - since, 1e-3)

    def _bar(self, steps: int, pace: str, score: str) -> Group:
        row = Table.grid(padding=(0, 2))
        row.add_column(max_width=30)
        row.add_column(no_wrap=True)
        row.add_row(ProgressBar(max(self._total, 1), steps, complete_style="blue"), Text(pace))
        return Group(row, Text(score, style="bold"))
