"""Lets `torch.func` transform the three steps of `spectral_conv`: see `_transforms`."""

from typing import Any

import torch
from torch import Tensor

from halfwave import _transforms
from halfwave._library import ops
from halfwave._transforms import mapped_count, merged, outer_tangents, split


class _ToModes(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return ops.to_modes.default(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.sizes, ctx.dtype, ctx.settings = inputs[0].shape[2:], inputs[0].dtype, inputs[1:]

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        gradient = ops.from_modes.default(*given, None, ctx.sizes, ctx.dtype, *ctx.settings[1:])
        return gradient, None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with outer_tangents(ctx):
            return ops.to_modes.default(tangents[0], *ctx.settings)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
        count = mapped_count(info)
        modes = ops.to_modes.default(merged(arguments[0], dims[0], count, 0), *arguments[1:])
        return split(modes, count, 0), 0


class _FromModes(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return ops.from_modes.default(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.kept, ctx.dtype, ctx.settings = inputs[0].shape[2:-1], inputs[0].dtype, inputs[2:]

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        modes, bias = ctx.needs_input_grad[:2]
        return (
            ops.to_modes.default(*given, ctx.kept, *ctx.settings[2:]) if modes else None,
            given[0].flatten(2).sum((0, 2), dtype=ctx.dtype) if bias else None,
            *[None] * len(ctx.settings),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with outer_tangents(ctx):
            return ops.from_modes.default(*tangents[:2], *ctx.settings)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
        """The mapped axis makes more channels, since each has its bias."""
        count, (modes, bias) = mapped_count(info), arguments[:2]
        operands = merged(modes, dims[0], count, 1), merged(bias, dims[1], count, 0)
        return split(ops.from_modes.default(*operands, *arguments[2:]), count, 1), 1


class _MixModes(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return ops.mix_modes.default(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])
        ctx.conjugates = inputs[2:]

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        first, second = (each.transpose(0, 2) for each in ctx.saved_tensors)
        (of_first, of_second), needs = ctx.conjugates, ctx.needs_input_grad
        alike = of_first == of_second
        return (
            ops.mix_modes.default(*given, second, of_first, alike) if needs[0] else None,
            ops.mix_modes.default(first, *given, alike, of_second) if needs[1] else None,
            None,
            None,
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with outer_tangents(ctx) as (first, second):
            of_first = ops.mix_modes.default(tangents[0], second, *ctx.conjugates)
            return of_first + ops.mix_modes.default(first, tangents[1], *ctx.conjugates)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
        """One mapped factor has more items or more channels. Two make more groups."""
        count, factors = mapped_count(info), list(arguments[:2])
        axis = 0 if dims[1] is None else 2 if dims[0] is None else 1
        for i, dim in enumerate(dims[:2]):
            if dim is not None:
                factors[i] = merged(factors[i], dim, count, axis)
        return split(ops.mix_modes.default(*factors, *arguments[2:]), count, axis), axis


_transforms.stand_in("to_modes", _ToModes)
_transforms.stand_in("from_modes", _FromModes)
_transforms.stand_in("mix_modes", _MixModes)
_transforms.decompose("spectral_conv")
