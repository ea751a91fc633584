"""What is replayed, what is read anew, and what is left to torch."""

import platform
from copy import deepcopy

import pytest
import torch
from torch.testing import assert_close

from tests.toy_envs import CONTINUOUS, Cues, make, train
from unity_rl.algorithms.terms import Losses
from unity_rl.capture import recording
from unity_rl.capture.comparison import agree
from unity_rl.capture.deferring import deferred
from unity_rl.capture.operators import TRANSLATIONS
from unity_rl.capture.replay import MOST_FORMS, MOST_MISMATCHES, Captured


def capture(function, reasons=None, **options):
    """Capture a function. A fallback is added to `reasons`, and fails the test if none is expected."""
    return Captured(
        function, (lambda reason: pytest.fail(repr(reason))) if reasons is None else reasons.append, **options
    )


def test_the_function_is_recorded_and_rehearsed_once_for_each_shape_and_phase():
    calls = []
    double = capture(lambda x, phase: calls.append(len(x)) or x * 2)
    for size, phase in [(2, 0), (3, 0), (2, 0), (2, 1), (3, 0), (2, 1)]:
        x = torch.rand(size)
        assert_close(double(x, phase=phase), x * 2)
    assert calls == [2, 2, 3, 3, 2, 2]
    for size in [*range(4, 4 + MOST_FORMS), 2]:
        double(torch.rand(size), phase=0)
    assert calls[-1] == 2 and len(calls) == 2 * (4 + MOST_FORMS)


def test_a_deferred_change_happens_once_in_a_call_and_what_follows_sees_it():
    weight, rate = torch.ones(2, 2), torch.ones(())

    def update(x):
        before = x @ weight.T
        deferred(torch.Tensor.add_)(weight, x * rate)
        return before, x @ weight.T

    captured, x = capture(update), torch.eye(2)
    assert [result.trace() for result in captured(x)] == [2, 4]
    rate.fill_(10)
    assert [result.trace() for result in captured(x)] == [4, 24] and captured.enabled


def test_a_recheck_finds_a_changing_number_that_the_recording_froze():
    factor, reasons = [1.0], []
    captured, x = capture(lambda x: x * factor[0], reasons, rechecks=True), torch.ones(3)
    captured(x)
    factor[0] = 2.0
    results = [captured(x)[0].item() for _ in range(30)]
    assert results[-10:] == [2.0] * 10 and len(reasons) == 1


def test_noise_is_torchs_own_and_recording_draws_none():
    captured, x = capture(lambda x: x + torch.randn_like(x)), torch.zeros(5)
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
    captured = capture(function, reasons := [])
    for x in (torch.tensor([0.5, 1.0]), torch.tensor([2.0, 3.0])):
        assert_close(captured(x.clone()), function(x))
    assert not captured.enabled and len(reasons) == 1


def test_arguments_of_another_type_get_a_recording_of_their_own():
    halve = capture(lambda x: x / 2)
    assert [halve(torch.tensor([x])).item() for x in (3, 0.5)] == [1.5, 0.25]


def test_an_error_of_the_function_itself_is_raised_and_is_no_fallback():
    with pytest.raises(RuntimeError, match="size of tensor"):
        capture(lambda x: x + x[:2])(torch.ones(3))


def test_a_wrong_replay_is_never_used_and_is_given_up(monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "tanh", TRANSLATIONS["sigmoid"])
    captured, x = capture(torch.tanh, reasons := []), torch.linspace(-1, 1, 5)
    for _ in range(MOST_MISMATCHES + 1):
        assert_close(captured(x), x.tanh())
    assert [str(reason) for reason in reasons] == ["its replay gives other results than torch"]


def test_a_replay_that_is_wrong_only_in_what_it_defers_changes_no_weight(monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "tanh", TRANSLATIONS["sigmoid"])
    weight, x = torch.zeros(5), torch.linspace(-1, 1, 5)
    captured = capture(lambda x: deferred(torch.Tensor.add_)(weight, x.tanh()), reasons=[])
    for _ in range(MOST_MISMATCHES):
        captured(x)
    assert_close(weight, MOST_MISMATCHES * x.tanh())
    assert not captured.enabled


def test_one_mismatch_does_not_end_capture(monkeypatch):
    monkeypatch.setitem(TRANSLATIONS, "abs", TRANSLATIONS["relu"])  # these agree on positive numbers
    captured = capture(torch.abs)
    assert [captured(torch.tensor([x])).item() for x in (-1.0, 2.0)] == [1, 2]
    assert captured.enabled


@pytest.mark.parametrize(
    ("replayed", "expected", "is_same"),
    [
        ([1.0, 2.001], [1.0, 2.0], True),
        ([1.0, 2.1], [1.0, 2.0], False),
        ([1e-3, 2e-3], [2e-3, 1e-3], False),
        ([1e-8], [-1e-8], True),
        ([1000, 1001], [1000, 1000], False),
        ([1.0, torch.nan], [1.0, 1.0], False),
        ([-torch.inf, torch.nan], [-torch.inf, torch.nan], True),
        ([torch.inf], [-torch.inf], False),
        ([1.0, 1.0], [1.0], False),
    ],
)
def test_a_comparison_forgives_only_rounding(replayed, expected, is_same):
    assert agree({"loss": torch.tensor(replayed)}, {"loss": torch.tensor(expected)}) == is_same


def test_threads_change_no_bit(monkeypatch):
    monkeypatch.setattr(recording, "THREADS_FROM", 0)
    x, weight = torch.randn(256, 256), torch.randn(256, 256)

    def layer(x):
        return torch.layer_norm(x @ weight, [256]).relu().softmax(-1).sum(0), (x.T @ x).sum()

    assert_close(capture(layer, threads=3)(x), capture(layer)(x), rtol=0, atol=0)


def test_threads_lose_no_sum_over_a_repeated_index(monkeypatch):
    monkeypatch.setattr(recording, "THREADS_FROM", 0)
    index, rows = torch.arange(64) % 2, torch.ones(64, 512, 64)

    def sums(rows, index, spread):
        zeros = torch.zeros_like(rows)
        return zeros[:2].index_add(0, index, rows), zeros.scatter_add(0, spread, rows)[:2]

    captured, spread = capture(sums, threads=4), index[:, None, None].expand_as(rows)
    assert all((total == 32).all() for _ in range(30) for total in captured(rows, index, spread)) and captured.enabled


def test_an_accumulating_assignment_runs_in_torch():
    captured = capture(lambda x, index: torch.zeros(1).index_put((index,), x, accumulate=True), reasons=[])
    assert captured(torch.ones(3), torch.zeros(3, dtype=torch.long)) == 3 and not captured.enabled


def test_a_recording_that_grows_too_large_is_given_up(monkeypatch):
    monkeypatch.setattr(recording, "MOST_BYTES", 1000)
    captured = capture(lambda x: x * 2 + 1, reasons=[])
    assert captured(torch.ones(200)).sum() == 600 and not captured.enabled


def test_a_users_loss_may_read_numbers_that_change_so_its_updates_stay_in_torch(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "AMD64")
    env = Cues({"A": (CONTINUOUS, 1)})
    agents = [make(env, "sac", **given) for given in ({}, {"losses": Losses})]
    assert [agent.trainers[0].algorithm.learner.run_stages.enabled for agent in agents] == [True, False]


def test_a_copy_learns_by_itself():
    env = Cues({"A": (CONTINUOUS, 1)})
    algorithm = train(env, make(env, "sac"), 400).trainers[0].algorithm
    before, copy = deepcopy(algorithm.state_dict()), deepcopy(algorithm)
    copy.learner.update(algorithm.sample())
    assert_close(algorithm.state_dict(), before, rtol=0, atol=0)
    assert not torch.equal(copy.state_dict()["critic.twins.0.weight0"], before["critic.twins.0.weight0"])
