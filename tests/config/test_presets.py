"""The presets in envs/."""

from pathlib import Path

import pytest

from unity_rl.config.loading import load_config
from unity_rl.scenes import SCENES

PRESETS = sorted((Path(__file__).resolve().parents[2] / "envs").glob("*.yaml"))


def test_there_are_presets():
    assert PRESETS


@pytest.mark.parametrize("path", PRESETS, ids=lambda path: path.stem)
def test_a_preset_loads_and_names_its_scene(path):
    scene = load_config(path).env.path
    assert scene == path.stem or scene in SCENES or scene.startswith(("gym:", "pettingzoo:"))
