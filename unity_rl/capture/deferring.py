"""Calls that change weights. A recording leaves them out, and each replay makes them in their turn."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

Step = Callable[[], object]  # one part of a replay
Interceptor = Callable[[Callable[..., None], Sequence[Any]], None]  # takes a deferred function and its arguments
_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)


def deferred(change: Callable[..., None]) -> Callable[..., None]:
    """Mark a function that changes tensors in place, so that recordings and rehearsals do not run it."""

    @functools.wraps(change)
    def call(*arguments: Any) -> None:
        if interceptor := _interceptor.get():
            interceptor(call, arguments)
        else:
            change(*arguments)

    return call


@contextlib.contextmanager
def intercepted_by(interceptor: Interceptor | None) -> Iterator[None]:
    """Hand each deferred call to the interceptor meanwhile, in place of running it."""
    token = _interceptor.set(interceptor)
    try:
        yield
    finally:
        _interceptor.reset(token)


def rehearse(function: Callable[[], Any], device: torch.device) -> list[Any]:
    """Run a function without its deferred calls, and put the random generators back, so that nothing changes.

    It returns the arguments of each deferred call, and then the function's result.
    """
    skipped: list[Any] = []

    def skip(_change: Callable[..., None], arguments: Sequence[Any]) -> None:
        skipped.append(tree_map_only(Tensor, lambda tensor: tensor.detach().clone(), arguments))

    with intercepted_by(skip), torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        result = function()
    return [*skipped, result]
