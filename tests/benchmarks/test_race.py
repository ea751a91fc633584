"""The race's bookkeeping, on which its published figures rest."""

from pathlib import Path

import pytest

from benchmarks import racing


@pytest.mark.parametrize(
    "model",
    [
        "models/Walker2d/history/4996/Walker2d.onnx",
        "models/3DBall/history/4996/3DBall.onnx",
        "results/ppo/Walker2d/Walker2d-4996.onnx",
    ],
)
def test_digits_in_a_name_are_not_taken_for_the_step(model):
    assert racing.steps_of(Path(model)) == 4996
