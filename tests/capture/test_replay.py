"""What is replayed, what is read anew, and what is left to torch."""

import platform
from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from tests.toy_envs import CONTINUOUS, Cues, make, train
from unity_rl.algorithms.terms import Losses
from unity_rl.capture import recording
from unity_rl.capture.recording import deferred, live
from unity_rl.capture.replay import MOST_FORMS, Captured


def test_the_function_runs_once_for_each_shape_and_phase():
    calls = []
    double = Captured(lambda x: calls.append(len(x)) or x * 2)
    for size, phase in [(2, 0), (3, 0), (2, 0), (2, 1), (3, 0), (2, 1)]:
        x = torch.rand(size)
        assert_close(double(x, phase=phase), x * 2)
    assert calls == [2, 3, 2]
    for size in [*range(4, 4 + MOST_FORMS), 2]:
        double(torch.rand(size), phase=0)
    assert calls[-1] == 2 and len(calls) == 4 + MOST_FORMS


def test_a_deferred_change_happens_once_in_a_call_and_what_follows_sees_it():
    weight, rate = torch.ones(2, 2), [1.0]

    def update(x):
        before = x @ weight.T
        deferred(torch.Tensor.add_)(weight, x * live(lambda: rate[0]))
        return before, x @ weight.T

    captured, x = Captured(update), torch.eye(2)
    assert [own.trace() for own in captured(x)] == [2, 4]
    rate[0] = 10.0
    assert [own.trace() for own in captured(x)] == [4, 24] and captured.enabled


def test_noise_is_torchs_own_and_recording_draws_none():
    captured, x = Captured(lambda x: x + torch.randn_like(x)), torch.zeros(5)
    torch.manual_seed(0)
    drawn = torch.stack([captured(x) for _ in range(2)])
    torch.manual_seed(0)
    assert_close(drawn, torch.stack([torch.randn(5) for _ in range(2)]))


def through_a_view(x):
    (copy := x + 0)[0] = 7
    return copy


@pytest.mark.parametrize(
    "function",
    [torch.erf, lambda x: x * float(x.sum()), lambda x: x if x[0] > 1 else -x, lambda x: x.add_(1), through_a_view],
)
def test_what_cannot_be_replayed_runs_in_torch(function):
    captured = Captured(function)
    for x in (torch.tensor([0.5, 1.0]), torch.tensor([2.0, 3.0])):
        assert_close(captured(x.clone()), function(x))
    assert not captured.enabled


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(recording, "THREADS_FROM", 0)
    x, weight = torch.randn(256, 256), torch.randn(256, 256)

    def layer(x):
        return torch.layer_norm(x @ weight, [256]).relu().softmax(-1).sum(0), (x.T @ x).sum()

    assert_close(Captured(layer, threads=3)(x), Captured(layer)(x), rtol=0, atol=0)


def test_threads_lose_no_sum_over_a_repeated_index(monkeypatch):
    monkeypatch.setattr(recording, "THREADS_FROM", 0)
    index, rows = torch.arange(64) % 2, torch.ones(64, 512, 64)

    def sums(rows, index, spread):
        zeros = torch.zeros_like(rows)
        return zeros[:2].index_add(0, index, rows), zeros.scatter_add(0, spread, rows)[:2]

    captured, spread = Captured(sums, threads=4), index[:, None, None].expand_as(rows)
    assert all((own == 32).all() for _ in range(30) for own in captured(rows, index, spread)) and captured.enabled


def test_an_accumulating_assignment_runs_in_torch():
    captured = Captured(lambda x, index: torch.zeros(1).index_put((index,), x, accumulate=True))
    assert captured(torch.ones(3), torch.zeros(3, dtype=torch.long)) == 3 and not captured.enabled


def test_a_recording_that_grows_too_large_is_given_up(monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", 1000)
    captured = Captured(lambda x: x * 2 + 1)
    assert captured(torch.ones(200)).sum() == 600 and not captured.enabled


def test_a_users_loss_may_read_numbers_that_change_so_its_updates_stay_in_torch(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "AMD64")
    env = Cues({"A": (CONTINUOUS, 1)})
    agents = [make(env, "sac", **own) for own in ({}, {"losses": Losses})]
    assert [own.trainers[0].algorithm.captured_update.enabled for own in agents] == [True, False]


def test_a_copy_learns_by_itself():
    env = Cues({"A": (CONTINUOUS, 1)})
    algorithm = train(env, make(env, "sac"), 400).trainers[0].algorithm
    before, copy = deepcopy(algorithm.state_dict()), deepcopy(algorithm)
    copy.captured_update(algorithm.sample(), phase=copy.delay_is_over)
    assert_close(algorithm.state_dict(), before, rtol=0, atol=0)
    assert not torch.equal(copy.state_dict()["critic.twins.0.weight0"], before["critic.twins.0.weight0"])
