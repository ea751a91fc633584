"""A function that is recorded once for each form of its arguments, and then replayed."""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from unity_rl.capture.comparison import agree
from unity_rl.capture.cuda_graphs import record_graphs
from unity_rl.capture.deferring import rehearse
from unity_rl.capture.errors import CannotCaptureError
from unity_rl.capture.recording import record_sessions

T = TypeVar("T")
_CPU = torch.device("cpu")
MOST_FORMS = 8  # each holds its own working memory
FIRST_RECHECK, RECHECK_GROWTH = 16, 1.25  # in calls
MOST_MISMATCHES = 3  # in a row; a near tie can make one, since rounding then decides a choice


def _with_each_tensor(change: Callable[[Tensor], Any], nested: Any) -> Any:
    if isinstance(nested, Tensor):
        return change(nested)
    if isinstance(nested, list | tuple):
        return type(nested)(_with_each_tensor(change, part) for part in nested)
    if isinstance(nested, dict):
        return {key: _with_each_tensor(change, part) for key, part in nested.items()}
    if dataclasses.is_dataclass(nested) and not isinstance(nested, type):
        return type(nested)(**_with_each_tensor(change, vars(nested)))
    return nested


def _tensors_of(nested: Any) -> list[Tensor]:
    if isinstance(nested, Tensor):
        return [nested]
    if nested is None:
        return []
    parts = (
        nested if isinstance(nested, list | tuple) else (nested if isinstance(nested, dict) else vars(nested)).values()
    )
    return [tensor for part in parts for tensor in _tensors_of(part)]


class Replay(Generic[T]):
    """One recording of a function, which can be run on any arguments of the same shapes and types."""

    def __init__(
        self, function: Callable[..., T], arguments: Sequence[Any], device: torch.device, threads: int
    ) -> None:
        copies = _with_each_tensor(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), arguments)
        self._inputs = _tensors_of(copies)
        call = functools.partial(function, *copies)
        recorded = record_graphs(call, device) if device.type == "cuda" else record_sessions(call, threads)
        self._result, self._steps = recorded

    def run(self, given: Sequence[Tensor]) -> T:
        """Replay the function on these tensors, which are those of its arguments in order."""
        for recorded, values in zip(self._inputs, given, strict=True):
            recorded.copy_(values)
        for step in self._steps:
            step()
        result: T = _with_each_tensor(Tensor.clone, self._result)  # the next replay overwrites them
        return result


class Captured(Generic[T]):
    """Calls a function by replaying it, once that replay has been seen to agree with torch.

    The arguments hold only tensors, in lists, dicts and dataclasses. If the function cannot be replayed, it runs in
    torch from then on, and `on_fallback` is told why. With `rechecks`, a replay is compared with torch again at ever
    longer intervals, which finds a changing number that the function read as a plain one and the recording froze.
    """

    def __init__(
        self,
        function: Callable[..., T],
        on_fallback: Callable[[Exception], None],
        enabled: bool = True,
        threads: int = 1,
        rechecks: bool = False,
        device: torch.device = _CPU,
    ) -> None:
        self.enabled = enabled
        self._function = function
        self._on_fallback = on_fallback
        self._threads = threads
        self._device = device
        self._calls = 0
        self._next_check = FIRST_RECHECK if rechecks else math.inf
        self._replays: dict[Hashable, Replay[T]] = {}
        self._mismatches: Counter[Hashable] = Counter()

    def __getstate__(self) -> dict[str, Any]:
        """A copy records anew, on its own tensors."""
        return vars(self) | {"_replays": {}}

    def __call__(self, *arguments: Any, **switches: Hashable) -> T:
        """Call the function. `switches` are plain values that decide its path, so each has a recording of its own."""
        function = functools.partial(self._function, **switches)
        if not self.enabled:
            return function(*arguments)
        given = _tensors_of(arguments)
        form = *switches.values(), *((tensor.shape, tensor.dtype) for tensor in given)
        self._calls += 1
        if form not in self._replays or self._calls >= self._next_check or self._mismatches[form]:
            try:
                self._record_and_compare(form, function, arguments)
            except Exception as reason:  # recording uses torch's private parts, which may fail in any way
                self.enabled, self._replays = False, {}
                result = function(*arguments)  # first, since an error of the function itself is no fallback
                self._on_fallback(reason)
                return result
        return function(*arguments) if self._mismatches[form] else self._replays[form].run(given)

    def _record_and_compare(self, form: Hashable, function: Callable[..., T], arguments: Sequence[Any]) -> None:
        """Record the function if need be, and keep the replay if its results and its deferred calls are torch's."""
        replay = self._replays.get(form) or Replay(function, arguments, self._device, self._threads)
        expected = rehearse(lambda: function(*arguments), self._device)
        replayed = rehearse(lambda: replay.run(_tensors_of(arguments)), self._device)
        if self._calls >= self._next_check:
            self._next_check *= RECHECK_GROWTH
        if len(replayed) == len(expected) and all(map(agree, replayed, expected)):
            self._replays = dict([*self._replays.items(), (form, replay)][-MOST_FORMS:])
            del self._mismatches[form]
            return
        self._mismatches[form] += 1
        if self._mismatches[form] >= MOST_MISMATCHES:
            raise CannotCaptureError("its replay gives other results than torch")
