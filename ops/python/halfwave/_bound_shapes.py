"""The sizes of error norms, for tracing and for meta tensors. Arguments are checked as they run."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import register_fake

from halfwave._library import ops

Sizes = Sequence[int]
Inference = Callable[..., Any]


def _infers(operator: Any) -> Callable[[Inference], Inference]:
    names = [each.name for each in operator._schema.arguments]

    def register(infer: Inference) -> Inference:
        # One meta operand brings a whole call here, and a real one would get uninitialised norms.
        def checked(first: Tensor, *rest: Any) -> Any:
            for name, each in zip(names[1:], rest, strict=False):
                if isinstance(each, Tensor) and each.device != first.device:
                    raise RuntimeError(
                        f"{name} must be on {names[0]}'s device {first.device}, "
                        f"but is on {each.device}"
                    )
            return infer(first, *rest)

        register_fake(operator, checked)
        return infer

    return register


def _norms(like: Tensor, grad_output: Tensor | None, output: Sizes, *rest: Sizes | None) -> Any:
    def empty(sizes: Sizes | None) -> Tensor | None:
        return None if sizes is None else like.new_empty(sizes, dtype=torch.float64)

    return empty(output), *(None if grad_output is None else empty(each) for each in rest)


@_infers(ops.error_bound.default)
@_infers(ops.error_estimate.default)
@_infers(ops.repaired_share.default)
def _convolution(input: Tensor, weight: Tensor, *rest: Any) -> Any:
    groups, grad_output, transposed = rest[5], rest[9], len(rest) > 10 and rest[10]
    channels = input.shape[: 2 - weight.dim()]
    outputs = weight.shape[1] * groups if transposed else weight.shape[0]
    return _norms(input, grad_output, (*channels[:-1], outputs), channels, weight.shape[:2])


@_infers(ops.long_conv_error_bound.default)
def _long_conv(input: Tensor, *rest: Any) -> Any:
    *with_length, skip = input, *rest[:4]
    sizes = [None if each is None else each.shape[:-1] for each in with_length]
    return _norms(input, rest[7], input.shape[:2], *sizes, None if skip is None else skip.shape)


@_infers(ops.stream_error_bound.default)
def _stream(signal: Tensor, *rest: Any) -> Any:
    return _norms(signal, None, signal.shape[:2])[0]


@_infers(ops.filter_bank_error_bound.default)
def _filter_bank(signal: Tensor, filters: Tensor, *rest: Any) -> Any:
    items, count = signal.shape[:-1], filters.shape[:1]
    return _norms(signal, rest[-1], (*items, *count), items, count)


@_infers(ops.fftconvolve_error_bound.default)
def _fftconvolve(x: Tensor, y: Tensor, mode: str, dims: Sizes | None, *rest: Any) -> Any:
    rank = max(x.dim(), y.dim())
    named = range(rank) if dims is None else [dim % rank for dim in dims]
    kept = [
        [size for dim, size in enumerate(each.shape, rank - each.dim()) if dim not in named]
        for each in (x, y)
    ]
    return _norms(x, rest[-1], torch.broadcast_shapes(*kept), *kept)


@_infers(ops.spectral_conv_error_bound.default)
def _spectral_conv(input: Tensor, weight: Tensor, *rest: Any) -> Any:
    filters = weight.shape[: 2 - input.dim()]
    return _norms(input, rest[2], (input.shape[0], filters[-1]), input.shape[:2], filters)
