"""Benchmarks are too long to run here, but none may break unnoticed when what it imports changes."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "benchmarks"


@pytest.mark.parametrize("script", sorted(FOLDER.glob("*.py")), ids=lambda script: script.stem)
def test_a_benchmark_loads_and_says_what_it_measures(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)  # as when it is run as a script
    assert runpy.run_path(str(script))["__doc__"]
