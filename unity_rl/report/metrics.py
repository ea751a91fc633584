"""metrics.csv: one row for each training episode and each evaluation."""

import csv
import functools
from array import array
from collections import defaultdict
from pathlib import Path
from typing import Literal

import numpy as np

from unity_rl.spec import Array

HEADER = b"step,seconds,brain,kind,return,length\n"
LONGEST_ROW = 2**20
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_GUARDED_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ", "'")


@functools.cache
def _cell(name: str) -> str:
    text = f"'{name}" if name.startswith(_GUARDED_STARTS) else name
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',;"\t\r\n') else text


class MetricsFile:
    def __init__(self, path: Path, keep_bytes: int = 0) -> None:
        """`keep_bytes` is what `flush` returned at the checkpoint that the run resumes from."""
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("a+b")
        # The file can be shorter than the checkpoint remembers, and then ends anywhere.
        end = min(keep_bytes, path.stat().st_size)
        start = self._file.seek(max(end - LONGEST_ROW, 0))
        whole_lines = start + self._file.read(end - start).rfind(b"\n") + 1
        self._file.truncate(whole_lines)
        self._file.seek(whole_lines)
        if not whole_lines:
            self._file.write(HEADER)
        self.flush()

    def add(
        self,
        step: int,
        seconds: float,
        brain: str,
        kind: Literal["train", "eval"],
        episode_return: float,
        length: float,
    ) -> None:
        row = f"{step},{seconds:.2f},{_cell(brain)},{kind},{episode_return:.7g},{length:.8g}\n"
        self._file.write(row.encode(errors="replace"))

    def flush(self) -> int:
        """Returns the bytes on disk."""
        self._file.flush()
        self.flushed = self._file.tell()
        return self.flushed

    def close(self) -> None:
        self._file.close()


def read_metrics(path: Path) -> dict[tuple[str, str], Array]:
    """Rows of (step, return) for each (brain, kind). The file may still be growing."""
    series: dict[tuple[str, str], array[float]] = defaultdict(lambda: array("d"))  # a tenth of a list's memory
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        for row in csv.reader(line for line in file if line.endswith(("\n", "\r"))):
            try:
                step, _, brain, kind, episode_return, _ = row
                point = float(step), float(episode_return)
            except ValueError:  # the header, or a row that was cut inside a quoted name
                continue
            series[brain.removeprefix("'"), kind].extend(point)
    return {key: np.frombuffer(points).reshape(-1, 2) for key, points in series.items()}
