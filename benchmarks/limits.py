"""Memory and time at ten times the usual size: `python benchmarks/limits.py`. It needs Linux."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from unity_rl.adapters.unity.demos import encode_record, write_demo
from unity_rl.config.loading import load_config
from unity_rl.errors import BadInputError
from unity_rl.reporting.metrics import HEADER
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import Actions, Records


def peak_megabytes(code):
    """Of a new Python process."""
    report = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"  # getrusage's is inherited
    printed = subprocess.run([sys.executable, "-c", f"{code}\n{report}"], capture_output=True, text=True, check=True)
    return int(printed.stdout) * 1024 / 1e6


def demonstration(folder):
    spec = BrainSpec("Roller", (SensorSpec("vector", (8,)),), ActionSpec(2))
    record, action = Records.of(spec, [0], [np.ones(8)]), Actions.zeros(spec.actions, 1)
    episode = [encode_record(spec, record, False, action)] * 49 + [encode_record(spec, record, True, action)]
    write_demo(path := folder / "long.demo", spec, [episode] * 6000, 0)
    start = "from unity_rl.adapters.unity.demos import read_demos"
    added, size = (
        peak_megabytes(f"{start}; read_demos({str(path)!r})") - peak_megabytes(start),
        path.stat().st_size / 1e6,
    )
    print(f"A .demo file of {size:.0f} MB takes {added / size:.1f} times that")


def plot(folder):
    with (path := folder / "metrics.csv").open("wb") as file:
        file.write(HEADER)
        file.writelines(b"%d,1.00,Ball?team=0,train,%d,10\n" % (10 * row, row % 97) for row in range(3_000_000))
    code = f"from unity_rl.reporting.plots import *; render_runs({{'run': Path({str(path)!r})}})"
    print(f"Plotting 3 million episodes takes {peak_megabytes(code):.0f} MB")


def runaway_yaml(folder):
    for name, text in {
        "aliases": f"a: &a {'x' * 400_000}\nb: [{'*a,' * 50_000}]",
        "list": f"a: [{'1,' * 500_000}]",
    }.items():
        (path := folder / "run.yaml").write_text(text)
        began = time.process_time()
        try:
            load_config(path)
        except BadInputError:
            print(f"Over-limit YAML ({name}) is refused in {time.process_time() - began:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for check in (runaway_yaml, demonstration, plot):
            check(Path(temporary))
