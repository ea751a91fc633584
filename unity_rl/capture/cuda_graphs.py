"""Records one call as CUDA graphs, which launch all its kernels at once."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from unity_rl.capture.deferring import Step, intercepted_by, rehearse
from unity_rl.capture.errors import CannotCaptureError

T = TypeVar("T")


def record_graphs(function: Callable[[], T], device: torch.device) -> tuple[T, list[Step]]:
    """Return the function's result, whose tensors each replay overwrites, and the steps of a replay.

    There is one graph up to each deferred call. Recording runs no kernel, so it changes nothing.
    """
    stream = torch.cuda.Stream(device)  # CUDA cannot record the default one
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")  # as between two deferred calls
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        # Libraries set themselves up at their first use, which a graph cannot hold.
        with _refusing_to_wait():
            rehearse(function, device)
        torch.cuda.synchronize()
        chain = _GraphChain()
        try:
            with intercepted_by(chain.defer):
                result = function()
        finally:
            chain.end_graph()
    return result, chain.steps


@contextlib.contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Refuse a function that waits for the GPU. Trying to record it would leave torch's generator unusable."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing CUDA operation" not in str(error):
            raise
        raise CannotCaptureError("it passes values between the GPU and Python as it goes") from error
    finally:
        torch.cuda.set_sync_debug_mode(mode)


class _GraphChain:
    """Graphs that are recorded one after another, and share their memory."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._pool = torch.cuda.graph_pool_handle()
        self._begin_graph()

    def _begin_graph(self) -> None:
        self._graph = torch.cuda.CUDAGraph()
        self._graph.capture_begin(self._pool, capture_error_mode="thread_local")

    def end_graph(self) -> None:
        self._graph.capture_end()
        self.steps.append(self._graph.replay)

    def defer(self, change: Callable[..., None], arguments: Sequence[Any]) -> None:
        self.end_graph()
        self.steps.append(functools.partial(change, *arguments))
        self._begin_graph()
