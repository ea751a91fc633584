"""What a type checker and a newcomer see of the package."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import unity_rl


def test_every_public_name_has_a_type(tmp_path):
    pytest.importorskip("mypy", reason="mypy is not installed")
    program = "import unity_rl\n" + "".join(f"reveal_type(unity_rl.{name})\n" for name in unity_rl.__all__)
    command = [
        sys.executable,
        "-m",
        "mypy",
        "-c",
        program,
        "--config-file=",
        "--follow-imports=silent",
        "--no-site-packages",
    ]
    printed = subprocess.run(
        [*command, f"--cache-dir={tmp_path}"], cwd=Path(__file__).parents[2], capture_output=True, text=True
    ).stdout
    assert len(re.findall(r'Revealed type is "def (?:\[.*?\] )?\((?!\*Any)', printed)) == len(unity_rl.__all__), printed


def test_the_version_is_printed_without_torch():
    command = [sys.executable, "-X", "importtime", "-m", "unity_rl", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["unity-rl", unity_rl.__version__]
    assert " torch" not in done.stderr
