"""A function that is recorded once for each form of its arguments, and then replayed."""

import dataclasses
import logging
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from unity_rl.capture.recording import Recording, Step

log = logging.getLogger(__name__)
T = TypeVar("T")
MOST_FORMS = 8  # each holds its own working memory


class _Replay(NamedTuple):
    inputs: list[Tensor]
    steps: list[Step]
    result: Any


def _with_each_tensor(change: Callable[[Tensor], Any], nested: Any) -> Any:
    if isinstance(nested, Tensor):
        return change(nested)
    if isinstance(nested, list | tuple):
        return type(nested)(_with_each_tensor(change, own) for own in nested)
    if isinstance(nested, dict):
        return {key: _with_each_tensor(change, own) for key, own in nested.items()}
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
    return [tensor for own in parts for tensor in _tensors_of(own)]


def _copied(result: Tensor) -> Tensor | float:
    """The next replay overwrites it. A double is what stood in for a `live` number."""
    return result.item() if result.dtype == torch.float64 and not result.ndim else result.clone()


class Captured(Generic[T]):
    """The arguments hold only tensors, in lists, dicts and dataclasses."""

    def __init__(self, function: Callable[..., T], enabled: bool = True, threads: int = 1) -> None:
        self._function, self.enabled, self._threads = function, enabled, threads
        self._replays: dict[Hashable, _Replay] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy records anew, on its own tensors."""
        return vars(self) | {"_replays": {}}

    def __call__(self, *arguments: Any, phase: Hashable = None) -> T:
        """`phase` tells apart the calls that take another path through the function."""
        if not self.enabled:
            return self._function(*arguments)
        given = _tensors_of(arguments)
        form = phase, *(own.shape for own in given)
        if form not in self._replays:
            try:
                self._replays = dict([*self._replays.items(), (form, self._record(arguments))][-MOST_FORMS:])
            except Exception as reason:  # such as another version's operator; the function's own is raised again below
                log.debug(f"The update runs in torch: {reason!r}")
                self.enabled = False
                return self._function(*arguments)
        replay = self._replays[form]
        for own, values in zip(replay.inputs, given, strict=True):
            own.copy_(values)
        for step in replay.steps:
            step()
        result: T = _with_each_tensor(_copied, replay.result)
        return result

    def _record(self, arguments: Any) -> _Replay:
        own = _with_each_tensor(lambda x: x.clone(memory_format=torch.contiguous_format), arguments)
        with (recording := Recording()).running():
            result = self._function(*own)
        kept = recording.kept(result)
        return _Replay(_tensors_of(own), recording.steps(self._threads), kept)
