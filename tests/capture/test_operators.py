"""For any arguments, a recorded operator and its gradient give what torch gives, or the recording refuses them.

Each case draws a call twice from one seed, with equal shapes and options but other values. The first is recorded, and
the second is replayed. `Replay` is used bare, so that no comparison or fallback can hide a wrong translation.
"""

import contextlib
import random

import pytest
import torch
from torch import Tensor
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from unity_rl.capture.decompositions import DECOMPOSITIONS
from unity_rl.capture.errors import CannotCaptureError
from unity_rl.capture.operators import TRANSLATIONS
from unity_rl.capture.recording import Recording
from unity_rl.capture.replay import Replay

SEEDS = 12  # for each case


class Draw(random.Random):
    """Draws shapes and options from `seed`, and the tensors' values from `values_seed`."""

    def __init__(self, seed, values_seed):
        super().__init__(seed)
        self._values = torch.Generator().manual_seed(values_seed)
        self.shape = [self.randint(1, 4) for _ in range(self.choice([0, 1, 2, 2, 3, 3]))]
        self.axis = self.randrange(-len(self.shape), len(self.shape)) if self.shape else 0
        self.size = self.shape[self.axis] if self.shape else 1

    def integers(self, shape=None, low=-9, high=10):
        return torch.randint(low, high, self.shape if shape is None else shape, generator=self._values)

    def floats(self, shape=None):
        """Multiples of a half, so that ties and bounds are met often."""
        return self.integers(shape) / 2

    def smooth(self, shape=None):
        return torch.randn(self.shape if shape is None else shape, generator=self._values)

    def flags(self, shape=None):
        return self.integers(shape) > 0

    def tensor(self, shape=None):
        """A tensor of any type."""
        kind = self.choice([torch.float32, torch.float32, torch.float64, torch.int64, torch.uint8, torch.bool])
        return self.floats(shape).to(kind) if kind.is_floating_point else self.integers(shape).to(kind)

    def broadcast(self):
        return [self.choice([size, size, 1]) for size in self.shape[self.randint(0, len(self.shape)) :]]

    def number(self):
        return self.choice([-3, -1.5, 0, 0.5, 1, 2, 2.5, 7])

    def operand(self):
        return self.tensor(self.broadcast()) if self.flag() else self.number()

    def flag(self):
        return self.random() < 0.5

    def axes(self):
        return self.choice([[self.axis], [self.axis], list(range(len(self.shape))), [0, -1]])

    def indices(self, shape=None):
        return self.integers(shape, 0, self.size)

    def end(self):
        return self.choice([None, *range(-5, 6)])

    def options(self, **choices):
        """Keyword arguments, most of which are left out."""
        return {name: self.choice(values) for name, values in choices.items() if self.random() < 0.3}


def call(function, *arguments, **options):
    return function, arguments, options


def layer_norm(draw):
    shape = [draw.randint(1, 3), *draw.shape, draw.randint(3, 5)]
    normalised = shape[-draw.randint(1, 2) :]
    weight, bias = (draw.smooth(normalised) if draw.flag() else None for _ in range(2))
    return call(functional.layer_norm, draw.smooth(shape), normalised, weight, bias, draw.choice([1e-2, 0.5]))


def attention(draw):
    mask = draw.flags([2, 1, 4, 2])  # about a quarter of its rows are wholly masked
    mask = mask if draw.flag() else torch.where(mask, 0, -torch.inf)
    parts = (draw.smooth([2, 1, rows, 3]) for rows in (4, 2, 2))
    return call(functional.scaled_dot_product_attention, *parts, mask, **draw.options(scale=[0.3]))


def clamp(draw):
    bounds = [draw.floats(draw.broadcast()) for _ in range(2)] if draw.flag() else [draw.number(), draw.number()]
    if draw.flag():
        bounds[draw.randrange(2)] = None
    return call(torch.clamp, draw.choice([draw.floats, draw.integers])(), *bounds)


def product(function, *shapes, **options):
    return lambda draw: call(function, *map(draw.floats, shapes), **draw.options(**options))


def unary(function, **options):
    return lambda draw: call(function, draw.tensor(), **draw.options(**options))


def binary(function, **options):
    return lambda draw: call(function, draw.tensor(), draw.operand(), **draw.options(**options))


def along_an_axis(function, **options):
    return lambda draw: call(function, draw.tensor(), draw.axis, **draw.options(**options))


def reduction(function, **options):
    return lambda draw: call(function, draw.tensor(), draw.axes(), draw.flag(), **draw.options(**options))


def scatter(function, **options):
    def case(draw):
        shape = [1 if axis == draw.axis % len(draw.shape) else size for axis, size in enumerate(draw.shape)]
        source = draw.choice([draw.floats(shape), draw.floats(shape), draw.floats(), draw.number()])
        return call(function, draw.floats(), draw.axis, draw.indices(shape), source, **draw.options(**options))

    return case


def index(draw):
    rows, columns = draw.integers([2], -3, 3), draw.integers(draw.choice([[2], [2], [1], [2, 1]]), -3, 3)
    indices = draw.choice([(rows,), (rows, columns), (rows, columns), (slice(None), rows), (draw.flags([3]),)])
    return call(lambda x, *indices: x[indices], draw.floats([3, 4, 2]), *indices)


def index_put(draw):
    rows = (draw.integers([1], 0, 3) + torch.arange(2)) % 3 - draw.choice([0, 3])
    values = draw.floats(draw.choice([[2, 4], [2, 4], [4], []]))
    return call(
        lambda x, rows, values, add: x.index_put((rows,), values, add),
        draw.floats([3, 4]),
        rows,
        values,
        draw.random() < 0.2,
    )


def changed_in_place(x, y, change):
    result = x**1
    change(result, y)
    return result, x * 2


def noise(x, like, **options):
    return x + like(x, **options)


IN_PLACE = [Tensor.add_, Tensor.mul_, Tensor.copy_, Tensor.copy_, lambda x, _: x.t_(), lambda x, _: x.unsqueeze_(0)]
UNARY = "neg abs exp log log1p sqrt reciprocal tanh sigmoid relu sgn bitwise_not logical_not t clone squeeze"
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
ALWAYS_HANDLED = {
    "layer norm": layer_norm,
    "attention": attention,
    "remainder of integers": lambda draw: call(torch.remainder, draw.integers(), draw.choice([-4, 1, 2, 3, 20])),
    "integers and fractions": lambda draw: call(
        getattr(torch, draw.choice(COMPARISONS)), draw.integers(), draw.choice([-1.5, 0.5, 2.5])
    ),
    "clamp": clamp,
    "index_add": lambda draw: call(
        torch.index_add, draw.floats([3]), 0, draw.integers([4], 0, 3), draw.floats([4]), alpha=draw.number()
    ),
}
CASES = {
    **ALWAYS_HANDLED,
    **{name: unary(getattr(torch, name)) for name in UNARY.split()},
    **{name: binary(getattr(torch, name)) for name in [*COMPARISONS, "mul"]},
    **{name: binary(getattr(torch, name), alpha=[2, -3]) for name in ("add", "sub", "rsub")},
    **{name: along_an_axis(getattr(torch, name)) for name in ("softmax", "log_softmax", "unsqueeze", "unbind")},
    **{name: along_an_axis(getattr(torch, name), keepdim=[True]) for name in ("argmin", "argmax", "min")},
    **{name: reduction(getattr(torch, name), dtype=[torch.float64]) for name in ("sum", "mean")},
    **{
        name: lambda draw, name=name: call(getattr(torch, name), draw.tensor(), draw.tensor(draw.broadcast()))
        for name in ("minimum", "logical_and", "logical_or")
    },
    "amin": reduction(torch.amin),
    "over all axes": lambda draw: call(draw.choice([torch.sum, torch.mean, torch.argmax, torch.min]), draw.floats()),
    "div": binary(torch.div, rounding_mode=["floor", "trunc"]),
    "remainder": lambda draw: call(
        torch.remainder, draw.choice([draw.tensor, draw.integers])(), draw.choice([draw.integers(None, 1), -2, 1.5])
    ),
    "pow": lambda draw: call(torch.pow, draw.tensor(), draw.choice([1, 2, 2.0, 3, draw.floats()])),
    "silu": unary(functional.silu),
    "leaky_relu": unary(functional.leaky_relu, negative_slope=[0.2]),
    "softplus": unary(functional.softplus, beta=[2], threshold=[1]),
    "threshold": lambda draw: call(torch.ops.aten.threshold_backward, draw.floats(), draw.floats(), draw.number()),
    "addcmul": lambda draw: call(torch.addcmul, draw.floats(), draw.floats(), draw.tensor(), value=draw.number()),
    "lerp": lambda draw: call(torch.lerp, draw.floats(), draw.floats(), draw.choice([draw.floats(), draw.number()])),
    "where": lambda draw: call(torch.where, draw.flags(), draw.operand(), draw.operand()),
    "masked_fill": lambda draw: call(torch.masked_fill, draw.tensor(), draw.flags(draw.broadcast()), draw.number()),
    "mm": product(torch.mm, [2, 3], [3, 4]),
    "mv": product(torch.mv, [2, 3], [3]),
    "bmm": product(torch.bmm, [2, 2, 3], [2, 3, 4]),
    "matmul": product(torch.matmul, [2, 2, 3], [3, 4]),
    "addmm": product(torch.addmm, [4], [2, 3], [3, 4], beta=[0, 2], alpha=[3]),
    "baddbmm": product(torch.baddbmm, [1, 4], [2, 2, 3], [2, 3, 4], beta=[0, 2], alpha=[3]),
    "conv2d": product(functional.conv2d, [1, 2, 5, 5], [2, 2, 2, 2], [2], stride=[2], padding=[1], dilation=[2]),
    "view": lambda draw: call(Tensor.view, draw.floats(), draw.choice([[-1], [1, -1], torch.int32, torch.uint8])),
    "view as another type": lambda draw: call(Tensor.view, draw.integers(), draw.choice([[-1], torch.float64])),
    "expand": lambda draw: call(Tensor.expand, draw.tensor(draw.broadcast()), [2, *draw.shape]),
    "to": lambda draw: call(
        Tensor.to, draw.floats(), draw.choice([torch.float64, torch.int64, torch.bool, torch.half])
    ),
    "transpose": lambda draw: call(torch.transpose, draw.tensor(), draw.axis, draw.choice([0, -1])),
    "permute": lambda draw: call(
        torch.permute, draw.tensor(), draw.sample(range(-len(draw.shape), 0), len(draw.shape))
    ),
    "slice": lambda draw: call(
        torch.ops.aten.slice, draw.floats(), draw.axis, draw.end(), draw.end(), draw.choice([1, 1, 2])
    ),
    "select": lambda draw: call(torch.select, draw.tensor(), draw.axis, draw.randrange(-draw.size, draw.size)),
    "split": lambda draw: call(torch.split, draw.tensor(), draw.choice([2, [1, draw.size - 1]]), draw.axis),
    "cat": lambda draw: call(lambda x, y, axis: torch.cat([x, y], axis), draw.tensor(), draw.tensor(), draw.axis),
    "stack": lambda draw: call(lambda x, y, axis: torch.stack([x, y], axis), draw.tensor(), draw.tensor(), draw.axis),
    "pad": lambda draw: call(
        functional.pad, draw.floats(), [draw.randint(-2, 2) for _ in range(draw.choice([2, 2, 4]))], value=draw.number()
    ),
    "gather": lambda draw: call(
        torch.gather, draw.tensor(), draw.axis, draw.indices([draw.randint(1, size) for size in draw.shape])
    ),
    "index_select": lambda draw: call(
        torch.index_select, draw.tensor(), draw.axis, draw.indices(draw.choice([[3], [3], []]))
    ),
    "scatter": scatter(torch.scatter, reduce=["multiply"]),
    "scatter_add": scatter(torch.scatter_add),
    "index": index,
    "index_put": index_put,
    "in place": lambda draw: call(
        changed_in_place, draw.floats(), draw.tensor(draw.broadcast()), draw.choice(IN_PLACE)
    ),
    "noise": lambda draw: call(
        noise, draw.tensor(), draw.choice([torch.rand_like, torch.randn_like]), **draw.options(dtype=[torch.float64])
    ),
}


def as_function_of_tensors(function, arguments, options, with_gradients):
    """Return the call as a function of its tensors alone, and those tensors."""

    def run(*tensors):
        inputs = [x.requires_grad_() if with_gradients and x.is_floating_point() else x for x in tensors]
        remaining = iter(inputs)
        result = function(*(next(remaining) if isinstance(given, Tensor) else given for given in arguments), **options)
        outputs = tree_leaves(result)
        if losses := [(output * output.detach().tanh()).sum() for output in outputs if output.requires_grad]:
            outputs += torch.autograd.grad(sum(losses), [x for x in inputs if x.requires_grad], materialize_grads=True)
        return [output.detach() for output in outputs]

    return run, [given for given in arguments if isinstance(given, Tensor)]


def compare(case, seed, with_gradients):
    """Say whether the drawn call was replayed, after checking its results. None means that torch refuses it."""
    function, recorded = as_function_of_tensors(*case(Draw(seed, 2 * seed)), with_gradients)
    _, replayed = as_function_of_tensors(*case(Draw(seed, 2 * seed + 1)), with_gradients)
    torch.manual_seed(seed)
    try:
        expected = function(*(tensor.clone() for tensor in replayed))
    except (RuntimeError, IndexError, TypeError, ValueError):
        return None
    try:
        replay = Replay(function, recorded, torch.device("cpu"), threads=1)
    except CannotCaptureError:
        return False
    torch.manual_seed(seed)
    with torch.no_grad():
        results = replay.run(replayed)
    for got, wanted in zip(results, expected, strict=True):
        got = torch.tensor(got, dtype=torch.float64) if isinstance(got, float) else got
        assert_close(got, wanted, rtol=1e-4, atol=1e-4, equal_nan=True, msg=lambda text: f"Seed {seed}: {text}")
    return True


@pytest.mark.filterwarnings("ignore:The reduce argument of torch.scatter")
@pytest.mark.parametrize("name", CASES)
def test_an_operator_is_replayed_as_torch_computes_it_or_is_refused(name):
    replayed = [compare(CASES[name], seed, with_gradients=False) for seed in range(SEEDS)]
    assert all(replayed) if name in ALWAYS_HANDLED else any(replayed)
    with_gradients = [compare(CASES[name], seed, with_gradients=True) for seed in range(SEEDS)]
    assert all(with_gradients) or name not in ("layer norm", "attention")


@pytest.mark.filterwarnings("ignore:The reduce argument of torch.scatter")
def test_the_cases_reach_every_operator(monkeypatch):
    reached, dispatch = set(), Recording.__torch_dispatch__

    def watched(self, func, *arguments, **options):
        result = dispatch(self, func, *arguments, **options)
        reached.add(func.overloadpacket.__name__)
        return result

    monkeypatch.setattr(Recording, "__torch_dispatch__", watched)
    monkeypatch.setattr(Recording, "steps", lambda *_: [])  # making sessions takes the time
    for case in CASES.values():
        for seed in range(SEEDS):
            with contextlib.suppress(Exception):  # the test above judges these
                Replay(
                    *as_function_of_tensors(*case(Draw(seed, seed)), with_gradients=seed % 2), torch.device("cpu"), 1
                )
    assert reached >= TRANSLATIONS.keys() | DECOMPOSITIONS.keys()
