"""Steps cross a cluster's network with their pictures as bytes, and arrive unchanged."""

import pickle

import numpy as np
import pytest

from unity_rl.adapters.remote.packing import packed, unpacked
from unity_rl.spec import ActionSpec, BrainSpec, SensorSpec
from unity_rl.steps import BrainStep, Records, Step

SPEC = BrainSpec("Eye", (SensorSpec("camera", (3, 84, 84), pixels=True), SensorSpec("vector", (2,))), ActionSpec(1))
PICTURES = np.random.default_rng(0).integers(256, size=(2, 3, 84, 84)).astype(np.float32) / np.float32(255)


def sent_and_received(pictures):
    decisions = Records.of(SPEC, [1, 2], [pictures, [[0, 1], [1, 0]]])
    message = pickle.dumps(packed(Step({"Eye": BrainStep(Records.empty(SPEC), decisions)}), {"Eye": SPEC}))
    received = unpacked(pickle.loads(message)).brains["Eye"]
    for got, sent in zip(received.decisions.observations, decisions.observations, strict=True):
        np.testing.assert_array_equal(got, sent, strict=True)
    assert received.terminals.observations[0].dtype == np.float32
    return len(message)


def test_a_camera_takes_a_byte_for_each_value():
    assert sent_and_received(PICTURES) < 1.05 * PICTURES.size


@pytest.mark.parametrize("odd_value", [0.123456, 2.0, -1.0, np.nan])
def test_a_picture_that_bytes_cannot_hold_arrives_unchanged(odd_value):
    pictures = PICTURES.copy()
    pictures[0, 0, 0, 0] = odd_value
    assert sent_and_received(pictures) > 4 * PICTURES.size
