"""Lets `torch.func` transform the convolutions and `round_to`.

It refuses an autograd function that is written in C++. So while a transform is active, and only
then, the operators go to these Python ones.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import FunctionalizeInterpreter
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter as interpreter
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.autograd import forward_ad

from halfwave._library import ops

Settings = tuple[Any, ...]  # The operators' arguments from `stride` on.
Mask = Sequence[bool]
Gradients = tuple[Any, Any, Any]  # Of input, weight and bias. None stands for zero.

_GROUPS = 3  # Its place among the settings.


@contextmanager
def outer_tangents(ctx: Any) -> Iterator[list[Any]]:
    """For the body of a `jvp`, in which torch turns forward mode off for the outer transforms too.

    Turns it on, and gives the saved tensors without this level's tangents, which would recurse.
    """
    with forward_ad._set_fwd_grad_enabled(True):
        yield [
            None if each is None else forward_ad.unpack_dual(each, level=0).primal
            for each in ctx.saved_tensors
        ]


def _convolve(input: Tensor | None, weight: Tensor | None, settings: Settings) -> Any:
    if input is None or weight is None:
        return None
    return ops.convolution.default(input, weight, None, *settings)


def _gradients(
    tensors: Sequence[Tensor | None], mask: Mask, settings: Settings, addend: Tensor | None = None
) -> Gradients:
    if any(each is None for each in tensors) or not any(mask):
        return None, None, None
    return tuple(ops.convolution_backward.default(*tensors, addend, mask, *settings))


def _sum(*terms: Tensor | None) -> Any:
    present = [each for each in terms if each is not None]
    return sum(present[1:], present[0]) if present else None


def _over_planes(bias: Tensor | None, like: Sequence[int]) -> Any:
    return None if bias is None else bias.reshape(-1, *[1] * (len(like) - 2)).expand(like)


def _change(operands: Sequence[Tensor], changes: Gradients, like: Any, settings: Settings) -> Any:
    """Of the output, which has the sizes `like`, for these changes of input, weight and bias."""
    (input, weight), (of_input, of_weight, of_bias) = operands, changes
    return _sum(
        _convolve(of_input, weight, settings),
        _convolve(input, of_weight, settings),
        _over_planes(of_bias, like),
    )


def mapped_count(info: Any) -> Any:
    if info.batch_size == 0:
        raise ValueError("vmap cannot map a Halfwave convolution over an empty axis")
    return info.batch_size


def merged(tensor: Any, dim: int | None, count: int, into: int) -> Any:
    """The mapped axis becomes the outer part of axis `into`. An unmapped tensor is repeated."""
    if tensor is None:
        return None
    if dim is None:
        tensor, dim = tensor.expand(count, *tensor.shape), 0
    return tensor.movedim(dim, into).flatten(into, into + 1)


def split(tensor: Any, count: int, axis: int) -> Any:
    return None if tensor is None else tensor.unflatten(axis, (count, tensor.shape[axis] // count))


def _with_more_groups(settings: Settings, count: int) -> Settings:
    return (*settings[:_GROUPS], count * settings[_GROUPS], *settings[_GROUPS + 1 :])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Any:
        return ops.convolution.default(input, weight, bias, *settings)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])
        ctx.settings, ctx.sizes = inputs[3:], output.shape

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        mask = ctx.needs_input_grad[:3]
        gradients = _gradients((*given, *ctx.saved_tensors), mask, ctx.settings)
        return *gradients, *[None] * len(ctx.settings)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with outer_tangents(ctx) as operands:
            return _change(operands, tangents[:3], ctx.sizes, ctx.settings)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
        """Mapped inputs are more items. Mapped filters make more groups."""
        count, (input, weight, bias), settings = mapped_count(info), arguments[:3], arguments[3:]
        axis = int(dims[1] is not None or dims[2] is not None)
        if axis == 1:
            weight, bias = merged(weight, dims[1], count, 0), merged(bias, dims[2], count, 0)
            settings = _with_more_groups(settings, count)
        input = merged(input, dims[0], count, axis)
        return split(ops.convolution.default(input, weight, bias, *settings), count, axis), axis


class _ConvolutionBackward(torch.autograd.Function):
    @staticmethod
    def forward(*arguments: Any) -> Gradients:
        return _gradients(arguments[:3], arguments[4], arguments[5:], arguments[3])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Gradients) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:3])
        ctx.save_for_forward(*inputs[:3])
        ctx.mask, ctx.settings = inputs[4], inputs[5:]

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        (grad_output, input, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _change((input, weight), given, grad_output.shape, ctx.settings) if needs[0] else None,
            _gradients((grad_output, input, given[1]), (needs[1], False, False), ctx.settings)[0],
            _gradients((grad_output, given[0], weight), (False, needs[2], False), ctx.settings)[1],
            given[0].sum((0, *range(2, input.dim())))
            if needs[3] and given[0] is not None
            else None,
            *[None] * (1 + len(ctx.settings)),
        )

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        mask, settings = ctx.mask, ctx.settings
        with outer_tangents(ctx) as (grad_output, input, weight):
            terms = (
                _gradients((tangents[0], input, weight), mask, settings),
                _gradients((grad_output, tangents[1], weight), (False, mask[1], False), settings),
                _gradients((grad_output, input, tangents[2]), (mask[0], False, False), settings),
                (_over_planes(tangents[3], input.shape), None, None),
            )
            changes = [_sum(*each) for each in zip(*terms, strict=True)]
        return tuple(
            weight.new_zeros(like) if wanted and change is None else change
            for change, wanted, like in zip(
                changes, mask, (input.shape, weight.shape, weight.shape[:1]), strict=True
            )
        )

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, Any]:
        count, (weight, addend, mask), settings = mapped_count(info), arguments[2:5], arguments[5:]
        axis = int(dims[2] is not None or dims[3] is not None or mask[1] or mask[2])
        if axis == 1:
            weight, addend = merged(weight, dims[2], count, 0), merged(addend, dims[3], count, 0)
            settings = _with_more_groups(settings, count)
        grad_output, input = (merged(arguments[i], dims[i], count, axis) for i in range(2))
        gradients = _gradients((grad_output, input, weight), mask, settings, addend)
        axes = axis, 0, 0
        return (
            tuple(split(each, count, at) for each, at in zip(gradients, axes, strict=True)),
            tuple(at if wanted else None for at, wanted in zip(axes, mask, strict=True)),
        )


class _RoundTo(torch.autograd.Function):
    """Gradients and tangents pass through unchanged."""

    @staticmethod
    def forward(*arguments: Any) -> Any:
        return ops.round_to.default(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.settings, ctx.dtype = inputs[1:], output.dtype

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        return *given, *[None] * len(ctx.settings)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        with outer_tangents(ctx):
            return tangents[0].to(ctx.dtype, copy=True)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Any, int]:
        return ops.round_to.default(*arguments), dims[0]


def _kernel(operator: Any, function: Any) -> Callable[..., Any]:
    def run(*given: Any) -> Any:
        # The dispatcher leaves out the last arguments if they are the defaults.
        arguments = (
            *given,
            *(each.default_value for each in operator._schema.arguments[len(given) :]),
        )
        transform = interpreter()
        if not isinstance(transform, FunctionalizeInterpreter):
            return function.apply(*arguments)
        # That transform takes no autograd function, and has nothing to do: no operand is changed.
        api: Any = FunctorchFunctionalizeAPI(transform)
        unwrapped = api.unwrap_tensors(arguments)
        with api.redispatch_to_next():
            return api.wrap_tensors(operator(*unwrapped))

    return run


def _register(library: torch.library.Library) -> None:
    key = "FuncTorchDynamicLayerFrontMode"  # Ahead of every transform.
    library.impl("convolution", _kernel(ops.convolution.default, _Convolution), key)
    backward = _kernel(ops.convolution_backward.default, _ConvolutionBackward)
    library.impl("convolution_backward", backward, key)
    library.impl("round_to", _kernel(ops.round_to.default, _RoundTo), key)
    for name in (f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)):
        for each in (name, f"_{name}_from_text"):
            library.impl(each, getattr(ops, each).default.decompose, key)


_LIBRARY = torch.library.Library("halfwave", "IMPL")
_register(_LIBRARY)


def stand_in(name: str, function: Any) -> None:
    """Sends another operator to a Python function while a transform is active."""
    kernel = _kernel(getattr(ops, name).default, function)
    _LIBRARY.impl(name, kernel, "FuncTorchDynamicLayerFrontMode")


def decompose(name: str) -> None:
    """Lets a transform see the operators that this one is made of."""
    _LIBRARY.impl(name, getattr(ops, name).default.decompose, "FuncTorchDynamicLayerFrontMode")
