"""Records the operators of one call, and turns them into steps that ONNX Runtime replays."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from onnx import NodeProto
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from unity_rl.capture.decompositions import DECOMPOSITIONS
from unity_rl.capture.deferring import Step, intercepted_by
from unity_rl.capture.errors import CannotCaptureError, TooLargeError, refuse_if
from unity_rl.capture.graph import ReplayGraph, Session, Value, needed_for
from unity_rl.capture.operators import TRANSLATIONS

T = TypeVar("T")
THREADS_FROM = 4_000_000  # numbers that a session computes; with fewer, waking a thread costs what it saves
MOST_BYTES = 2**29  # a recording holds every result at once, and calls cost little beside operators that large
_RANDOM = ("rand_like", "randn_like")
# oneDNN is good at convolutions, and ONNX Runtime's threads race on an index that repeats.
_LEFT_TO_TORCH = (
    *("convolution", "convolution_backward", "index_add"),
    *("max_pool2d_with_indices", "max_pool2d_with_indices_backward"),
)
_SHAPE_ONLY = ("zeros_like", "ones_like", "new_zeros", "new_ones", "new_full", "new_empty_strided", "empty_like")
_active: ContextVar["Recording | None"] = ContextVar("recording", default=None)


def left_to_torch(function: Callable[..., T]) -> Callable[..., T]:
    """Mark a function that a replay calls as it is. It takes no gradient, draws nothing and returns new tensors."""

    @functools.wraps(function)
    def call(*arguments: Any) -> T:
        recording = _active.get()
        result: T = recording.call_between_sessions(function, arguments, {}) if recording else function(*arguments)
        return result

    return call


def record_sessions(function: Callable[[], T], threads: int) -> tuple[T, list[Step]]:
    """Return the function's result, whose tensors each replay overwrites, and the steps of a replay."""
    recording = Recording()
    with recording.running():
        result = function()
    return recording.kept(result), recording.steps(threads)


def _call_if_it_fits(func: Any, replacement: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call an operator's translation or decomposition, unless that does not take these arguments."""
    try:
        inspect.signature(replacement).bind(*args, **kwargs)
    except TypeError:
        raise CannotCaptureError(f"it uses {func} with arguments that are not handled") from None
    return replacement(*args, **kwargs)


def _place(tensor: Tensor) -> Hashable:
    """Autograd hands a saved tensor back as another object, so tensors are known by where their values lie."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _buffer_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype)


class Recording(TorchDispatchMode):
    """The recorded call changes nothing: no weight, and not the random generator."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._graph = ReplayGraph()
        self._values: dict[Hashable, Value] = {}
        self._made: dict[int, list[Tensor]] = {}  # by storage; holding them also keeps their addresses from reuse
        self._examples: dict[str, Tensor] = {}  # by value
        self._buffers: dict[str, Tensor] = {}  # by value: the call's inputs, and the results that leave a session
        self._inputs_drawn: list[Step] = []
        self._stages: list[tuple[list[NodeProto], Step]] = []  # the nodes before each deferred call
        self._results: set[str] = set()
        self._is_paused, self._bytes = False, 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, which takes seconds

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        token = _active.set(self)
        try:  # attention's fused kernel has no gradient in ONNX
            with intercepted_by(self.defer), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), self:
                yield
        finally:
            _active.reset(token)

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._is_paused = True
        try:
            yield
        finally:
            self._is_paused = False

    def defer(self, change: Callable[..., None], arguments: Sequence[Any]) -> None:
        with self._paused():
            kept = self.kept(arguments)
        self._stages.append((self._graph.nodes, functools.partial(change, *kept)))
        self._graph.nodes = []

    def kept(self, results: Any) -> Any:
        """These, with each tensor replaced by one in which a replay leaves its value."""

        def keep(tensor: Tensor) -> Tensor:
            name = self._value(tensor).name
            if name in self._graph.constants:
                return self._graph.constants[name]
            self._results.add(name)
            return self._buffers.setdefault(name, _buffer_like(tensor))

        return tree_map_only(Tensor, keep, results)

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if self._is_paused or name in ("detach", "alias"):
            return func(*args, **kwargs)
        with self:  # autograd has taken apart the caller's composite operators, but not those of a decomposition
            if name not in DECOMPOSITIONS and (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if name in _RANDOM:  # drawn by torch, in the same order as without capture
            noise = torch.full(args[0].shape, 0.5, dtype=kwargs.get("dtype") or args[0].dtype)
            self._inputs_drawn.append(lambda: noise.copy_(func(*args, **kwargs)))
            with self:
                return noise.clone()
        if name in _LEFT_TO_TORCH:
            return self.call_between_sessions(func, args, kwargs)
        if name.endswith("_") and func._schema.is_mutable:
            refuse_if(torch.Tag.inplace_view in func.tags or not isinstance(args[0], Tensor), str(func))
            return self._overwrite(getattr(torch.ops.aten, name[:-1]), args, kwargs) if args[0].numel() else args[0]
        inputs = tree_map_only(Tensor, self._value, (args, kwargs))
        names = {self._value(leaf).name for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)}
        is_constant = name in _SHAPE_ONLY or names <= self._graph.constants.keys()
        if name in DECOMPOSITIONS and not is_constant:
            with self:
                return _call_if_it_fits(func, DECOMPOSITIONS[name], *args, **kwargs)
        if torch.Tag.nondeterministic_seeded in func.tags or not (is_constant or name in TRANSLATIONS):
            raise CannotCaptureError(f"it uses {func}")
        refuse_if(name == "_efficientzerotensor", "a gradient that is zero everywhere")  # it has no memory to read
        result = func(*args, **kwargs)
        outputs = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        may_grow = torch.Tag.dynamic_output_shape in func.tags  # as what a mask picks does
        if is_constant or not (may_grow or any(output.numel() for output in outputs)):
            made: str | Sequence[str] = [self._graph.constant(output, output.dtype) for output in outputs]
        else:
            made = _call_if_it_fits(func, TRANSLATIONS[name], self._graph, result, *inputs[0], **inputs[1])
        for output, value_name in zip(outputs, [made] if isinstance(made, str) else made, strict=True):
            self._name(output, value_name)
        return result

    def call_between_sessions(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Call a function in torch, and have each replay do so. What follows reads its results as inputs."""
        refuse_if("out" in kwargs, str(func))
        with self._paused():
            results = tree_map_only(Tensor, Tensor.contiguous, func(*args, **kwargs))

        def call(*arguments: Any) -> None:
            for kept, new in zip(tree_leaves(results), tree_leaves(func(*arguments, **kwargs)), strict=True):
                if kept is not None:
                    kept.detach().copy_(new)

        self.defer(torch.no_grad()(call), args)
        return results

    def _overwrite(self, plain_form: Any, args: Any, kwargs: Any) -> Tensor:
        target: Tensor = args[0]
        if (
            any(_storage(buffer) == _storage(target) for buffer in self._buffers.values())
            or _storage(target) not in self._made
        ):
            raise CannotCaptureError(f"it changes an input in place, with {plain_form}")
        with self:
            result = plain_form(*args, **kwargs).to(target.dtype)
        name = self._value(result).name
        for view in self._made[_storage(target)]:
            self._values.pop(_place(view), None)
        self._name(target.copy_(result), name)
        return target

    def _name(self, tensor: Tensor, name: str) -> None:
        """A weight's view is named anew each time, since a deferred call may have changed it."""
        known = self._values.get(_place(tensor))
        if tensor.numel() and not (known and known.name in self._buffers):
            self._values[_place(tensor)] = Value(name, tuple(tensor.shape), tensor.dtype)
            self._bytes += tensor.nbytes * (_storage(tensor) not in self._made)
            self._made.setdefault(_storage(tensor), []).append(tensor)
            self._examples[name] = tensor
        if self._bytes > MOST_BYTES:
            raise TooLargeError(f"its results take over {MOST_BYTES // 2**20} MiB")

    def _value(self, tensor: Tensor) -> Value:
        if not tensor.numel():
            return Value(self._graph.constant(tensor.detach(), tensor.dtype), tuple(tensor.shape), tensor.dtype)
        if _place(tensor) not in self._values:
            if _storage(tensor) in self._made or not tensor.is_contiguous():
                raise CannotCaptureError("it reads a view of a tensor that has changed, or an input with gaps")
            self._buffers[name := self._graph.new_name()] = tensor
            self._values[_place(tensor)] = Value(name, tuple(tensor.shape), tensor.dtype)
        return self._values[_place(tensor)]

    def steps(self, threads: int) -> list[Step]:
        """From the last stage back, since a later one says what an earlier one must leave for it."""
        steps, wanted, constants = list[Step](), set(self._results), self._graph.constants
        for nodes, change in reversed([*self._stages, (self._graph.nodes, None)]):
            steps += [change] if change else []
            if outputs := wanted.intersection(name for node in nodes for name in node.output):
                kept, read = needed_for(outputs, nodes)
                wanted |= read
                for name in read.difference(constants, self._buffers):
                    self._buffers[name] = _buffer_like(self._examples[name])
                stored = {name: constants[name] for name in sorted(read & constants.keys())}
                inputs = {name: self._buffers[name] for name in sorted(read - stored.keys())}
                results = {name: self._buffers[name] for name in sorted(outputs)}
                work = sum(self._examples[node.output[0]].numel() for node in kept if node.output[0] in self._examples)
                steps.append(Session(kept, stored, inputs, results, threads if work > THREADS_FROM else 1))
        return [*self._inputs_drawn, *reversed(steps)]
