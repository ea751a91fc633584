"""On a processor other than x86, a timing decides about capture, once."""

import platform

import pytest
import torch

from unity_rl.algorithms.capturing import gains_from_capture
from unity_rl.capture import timing

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def on_a_new_arm_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setenv("UNITY_RL_STATE_DIR", str(tmp_path))
    timing.replay_is_faster.cache_clear()
    yield
    timing.replay_is_faster.cache_clear()


def in_a_new_process():
    timing.replay_is_faster.cache_clear()
    return gains_from_capture(CPU)


@pytest.mark.parametrize(("speed_up", "is_captured"), [(1.4, True), (0.8, False)])
def test_the_first_timing_holds_for_later_runs(speed_up, is_captured, monkeypatch):
    monkeypatch.setattr(timing, "measure_speed_up", iter([speed_up, 1 / speed_up]).__next__)
    assert [in_a_new_process(), in_a_new_process()] == [is_captured] * 2


@pytest.mark.parametrize("damaged", ["", "[]", '{"speed_up": "high"}'])
def test_a_damaged_note_is_timed_again(damaged, monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "measure_speed_up", iter([0.5, 2.0]).__next__)
    assert not in_a_new_process()
    (note,) = tmp_path.rglob("*.json")
    note.write_text(damaged)
    assert in_a_new_process()


def test_the_timing_replays_and_leaves_the_runs_generator_alone():
    before = torch.get_rng_state()
    assert timing.measure_speed_up() > 0
    assert torch.equal(torch.get_rng_state(), before)
