"""Lets `torch.func` transform `long_conv`.

The sum of `grad_output * output` is linear in each of six operands: the call's five and
`grad_output`. The gradients and the output are its partial derivatives, so they give every order.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from halfwave import _transforms
from halfwave._library import ops

Settings = tuple[Any, ...]  # Mode, precision, algorithm and `cu_seqlens`.

_TAPS = (1, 4)  # The places of kernel and skip, which add and so count as one operand.
_CHANNEL_AXES = (-2, -2, -2, -2, -1, -2)


def _partials(operands: Sequence[Any], mask: Sequence[bool], settings: Settings) -> list[Any]:
    call = (*operands[:5], *settings)
    gradients = [None] * 5
    if any(mask[:5]):
        gradients = ops.long_conv_backward.default(*call, operands[5], mask[:5])
    return [*gradients, ops.long_conv.default(*call) if mask[5] else None]


def _changes(
    saved: Sequence[Any], changes: Sequence[Any], mask: Sequence[bool], settings: Settings
) -> list[Any]:
    """Of the partial derivatives in `mask`, for these changes of the operands. None is zero."""
    totals: list[Any] = [None] * 6
    for place, change in enumerate(changes):
        if change is None:
            continue
        own = _TAPS if place in _TAPS else (place,)
        operands = [
            torch.zeros_like(each) if i in own and each is not None else each
            for i, each in enumerate(saved)
        ]
        operands[place] = change
        others = [wanted and i not in own for i, wanted in enumerate(mask)]
        for i, term in enumerate(_partials(operands, others, settings)):
            if term is not None:
                totals[i] = term if totals[i] is None else totals[i] + term
    return totals


def _save(ctx: Any, operands: Sequence[Any], settings: Settings) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*operands)
    ctx.save_for_forward(*operands)
    ctx.settings = settings


def _mapped(
    info: Any, operands: Sequence[Any], dims: Sequence[Any], mask: Sequence[bool], rest: Settings
) -> tuple[list[Any], list[Any]]:
    """The partial derivatives and their mapped axes. Mapped operands make more channels."""
    *dims, of_offsets = dims
    if of_offsets is not None:
        raise ValueError("vmap cannot map over cu_seqlens")
    count, merged = _transforms.mapped_count(info), []
    for each, dim, axis in zip(operands, dims, _CHANNEL_AXES, strict=True):
        if each is not None and dim is None:
            each, dim = each.expand(count, *each.shape), 0
        merged.append(each if each is None else each.movedim(dim, axis - 1).flatten(axis - 1, axis))
    results, axes = _partials(merged, mask, rest), []
    for i, (each, axis) in enumerate(zip(results, _CHANNEL_AXES, strict=True)):
        axes.append(None if each is None else each.dim() + axis)
        if each is not None:
            results[i] = each.unflatten(axis, (count, each.shape[axis] // count))
    return results, axes


class _LongConv(torch.autograd.Function):
    _OUTPUT = (*[False] * 5, True)

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return ops.long_conv.default(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _save(ctx, (*inputs[:5], None), inputs[5:])

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        if (grad_output := given[0]) is None:
            return (None,) * 9
        # Autocast, which comes after the transforms, has cast all but fp32 taps.
        operands = [
            each
            if each is None or (i in _TAPS and each.dtype == torch.float32)
            else each.to(grad_output.dtype)
            for i, each in enumerate(ctx.saved_tensors[:5])
        ]
        mask = (*ctx.needs_input_grad[:5], False)
        return *_partials((*operands, grad_output), mask, ctx.settings), None, None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with _transforms.outer_tangents(ctx) as saved:
            return _changes(saved, tangents[:5], _LongConv._OUTPUT, ctx.settings)[5]

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
        operands, dims = (*arguments[:5], None), (*dims[:5], None, dims[8])
        results, axes = _mapped(info, operands, dims, _LongConv._OUTPUT, arguments[5:])
        return results[5], axes[5]


class _LongConvBackward(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return tuple(ops.long_conv_backward.default(*arguments))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, (*inputs[:5], inputs[9]), inputs[5:9])
        ctx.mask = (*inputs[10], False)

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        mask = (*ctx.needs_input_grad[:5], ctx.needs_input_grad[9])
        changes = _changes(ctx.saved_tensors, given, mask, ctx.settings)
        return *changes[:5], None, None, None, None, changes[5], None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        with _transforms.outer_tangents(ctx) as saved:
            changes = _changes(saved, (*tangents[:5], tangents[9]), ctx.mask, ctx.settings)
        return tuple(
            torch.zeros_like(like) if wanted and change is None else change
            for change, wanted, like in zip(changes[:5], ctx.mask, ctx.saved_tensors, strict=False)
        )

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
        operands, dims = (*arguments[:5], arguments[9]), (*dims[:5], dims[9], dims[8])
        mask = (*arguments[10], False)
        results, axes = _mapped(info, operands, dims, mask, arguments[5:9])
        return tuple(results[:5]), tuple(axes[:5])


def register() -> None:
    _transforms.stand_in("long_conv", _LongConv)
    _transforms.stand_in("long_conv_backward", _LongConvBackward)
