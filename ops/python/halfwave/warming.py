"""Compiles the kernels that a model needs all at once, where first uses would take turns."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from halfwave._library import ops
from halfwave._state import contents, copied, preserved

_OPERATORS = tuple(
    getattr(ops, name).default
    for name in (
        "convolution",
        "convolution_backward",
        "long_conv",
        "long_conv_backward",
        "_convolve_bank",
        "fft",
        "rfft",
        "to_modes",
        "mix_modes",
        "from_modes",
        "round_to",
    )
)
_MOST_THREADS = 16  # Each holds one call's tensors.
_WIDEST_VECTOR = 8  # In elements. Kernels differ with the alignment up to this.
_NOISE_RANGE = 0.125, 0.875  # Clear of 0 and 1 in every dtype.
_NOISE_SEED = 0x85EBCA6B


class _Outline(NamedTuple):
    """All of a tensor that a kernel can depend on."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int


def _outline(value: Any) -> Any:
    if isinstance(value, Tensor):
        offset = int(value.storage_offset()) % _WIDEST_VECTOR
        return _Outline(tuple(value.shape), value.stride(), value.dtype, offset)
    return tuple(value) if isinstance(value, list) else value


def _empty(outline: _Outline, device: torch.device | str) -> Tensor:
    sizes, strides, dtype, offset = outline
    last = sum(max(size - 1, 0) * stride for size, stride in zip(sizes, strides, strict=True))
    memory = torch.empty(offset + last + 1, dtype=dtype, device=device)
    return memory.as_strided(sizes, strides, offset).detach()


def _blank(value: Any, device: torch.device | str) -> Any:
    return _empty(value, device).zero_() if isinstance(value, _Outline) else value


class _Request(NamedTuple):
    operator: Callable[..., Any]
    device: torch.device | str
    arguments: tuple[Any, ...]

    def run(self) -> Any:
        return self.operator(*(_blank(each, self.device) for each in self.arguments))


class CallRecorder(TorchDispatchMode):
    """While active, notes each distinct call that may compile, and answers it with noise.

    Threads could not simply make the calls, since autograd runs every backward pass of a GPU on one
    thread.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.requests: set[_Request] = set()
        self._generators: dict[torch.device, torch.Generator] = {}

    def _noise(self, like: Tensor | None, device: torch.device) -> Tensor | None:
        """Models divide by results, invert them, and take them for scales or probabilities."""
        if like is None:
            return None
        noise = _empty(_outline(like), device)
        if noise.is_meta:
            return noise
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(_NOISE_SEED)
        parts = torch.view_as_real(noise) if noise.is_complex() else noise
        parts.uniform_(*_NOISE_RANGE, generator=self._generators[device])
        return noise

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in _OPERATORS:
            return func(*args, **(kwargs or {}))
        device = args[0].device
        request = _Request(func, device, tuple(map(_outline, args)))
        self.requests.add(request)
        inferred = request._replace(device="meta").run()
        if isinstance(inferred, Tensor):
            return self._noise(inferred, device)
        return tuple(self._noise(each, device) for each in inferred)

    def perform(self) -> None:
        """Runs each call once. If some fail, raises the first failure after all have run."""

        def run(request: _Request) -> None:
            request.run()

        # The CPU compiles nothing, and its calls would disturb each other's timings.
        on_cpu = all(torch.device(each.device).type == "cpu" for each in self.requests)
        with ThreadPoolExecutor(1 if on_cpu else min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            outcomes = [pool.submit(run, request) for request in self.requests]
        for outcome in outcomes:
            outcome.result()


def _tracked(root: object) -> list[Tensor]:
    return [each for each in contents(root) if isinstance(each, Tensor) and each.requires_grad]


def _run_backward(outputs: list[Tensor], leaves: list[Tensor]) -> None:
    zeros = [torch.zeros_like(each) for each in outputs]
    try:
        # Unlike `backward`, this runs none of the hooks that follow a gradient's accumulation.
        torch.autograd.grad(outputs, leaves, zeros, retain_graph=True, allow_unused=True)
    except RuntimeError as error:
        if "use_reentrant" not in str(error):  # A reentrant checkpoint takes only `backward`.
            raise
        torch.autograd.backward(outputs, zeros)


def record_step(model: torch.nn.Module, inputs: Any, kwargs: dict[str, Any]) -> CallRecorder:
    """Goes through the forward pass, and through the backward pass if gradients are enabled."""
    recorder = CallRecorder()
    with torch.compiler.set_stance("force_eager"), recorder:
        outputs = _tracked(model(*inputs, **kwargs))
        leaves = _tracked((inputs, kwargs, list(model.parameters())))
        if torch.is_grad_enabled() and outputs and leaves:
            _run_backward(outputs, leaves)
    return recorder


def warmup(model: torch.nn.Module, *inputs: Any, **kwargs: Any) -> None:
    """Compiles, in parallel, the kernels that `model(*inputs, **kwargs)` needs.

    Call it as you will call the model: under the same autocast, and with gradients enabled if the
    backward pass is to be compiled too. The model, its gradients, the inputs and the random number
    generators are left as they were.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"argument 'model' must be a torch.nn.Module, not {type(model).__name__}")
    inputs, kwargs = copied((inputs, kwargs), keep_requires_grad=True)
    with preserved(model):
        recorder = record_step(model, inputs, kwargs)
    recorder.perform()
