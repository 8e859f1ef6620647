"""Compiles the kernels that a run needs on all cores at once, where first uses would take turns."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from halfwave._library import ops

_OPERATORS = (ops.convolution.default, ops.convolution_backward.default)
_MOST_THREADS = 16  # Each holds one call's tensors.


class _Outline(NamedTuple):
    """All of a tensor that a kernel can depend on."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


def _outline(value: Any) -> Any:
    if isinstance(value, Tensor):
        return _Outline(tuple(value.shape), value.stride(), value.dtype)
    return tuple(value) if isinstance(value, list) else value


def _blank(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, _Outline):
        return torch.empty_strided(value.sizes, value.strides, dtype=value.dtype, device=device)
    return value


class _Request(NamedTuple):
    operator: Callable[..., Any]
    device: torch.device | str
    arguments: tuple[Any, ...]

    def run(self) -> Any:
        return self.operator(*(_blank(each, self.device) for each in self.arguments))


class _Recorder(TorchDispatchMode):
    """Notes each distinct call of Halfwave's operators, and answers it with blank tensors."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.requests: set[_Request] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in _OPERATORS:
            return func(*args, **(kwargs or {}))
        request = _Request(func, args[0].device, tuple(map(_outline, args)))
        self.requests.add(request)
        inferred = request._replace(device="meta").run()
        if isinstance(inferred, Tensor):
            return _blank(_outline(inferred), request.device)
        return tuple(_blank(_outline(each), request.device) for each in inferred)


def _attempt(call: Callable[[], object]) -> None:
    with suppress(RuntimeError, ValueError):  # The measurement meets it again, and reports it.
        call()


def warm_up(calls: Iterable[Callable[[], object]]) -> int:
    """Rehearses `calls`, then runs each distinct convolution once. Returns how many there were.

    The calls see meaningless results. Threads could not simply make them, since autograd runs every
    backward pass of a GPU on one thread.
    """
    recorder = _Recorder()
    for call in calls:
        with recorder:
            _attempt(call)
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
        list(pool.map(_attempt, (request.run for request in recorder.requests)))
    return len(recorder.requests)
