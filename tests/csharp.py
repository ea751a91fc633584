"""Players that run Unity's own ML-Agents assemblies, built by ../shared/unity-csharp-player."""

import re
import subprocess
import sys
from pathlib import Path

SHARED = Path(__file__).resolve().parents[2] / "shared"
BUILDER = SHARED / "unity-csharp-player" / "unity-csharp-player"


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(scene, folder):
    """`scene` is one of the builder's own, or a .cs file."""
    out = Path(folder) / f"{Path(scene).stem.title()}.x86_64"
    output_of(sys.executable, BUILDER, scene, out)
    return out


def score_in_unity(player, *arguments, episodes=200):
    """Each brain's mean return, with the models that `--model` names played by Unity's model runner."""
    printed = output_of(player, "--episodes", episodes, *arguments)
    return {name: float(mean) for name, mean in re.findall(r"(\S+): mean return (\S+)", printed)}
