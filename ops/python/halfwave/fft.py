"""The transforms of `torch.fft`, at any size and in a chosen precision.

They take its arguments, and:

    precision: the format of the operands, as for `conv2d`. "auto" takes fp16 for a complex
        transform of complex32 on tensor cores, and otherwise fp32, or fp64 for doubles.

complex32 input stays complex32, float64 and complex128 give complex128, and any other dtype gives
complex64. The inverses of the real transforms give the real dtype of that.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.jit._trace import TracerWarning, is_tracing

from halfwave import _arguments, _transforms
from halfwave._arguments import Extents
from halfwave._library import ops

__all__ = [
    "ArgumentError",
    "Explanation",
    "explain",
    "fft",
    "fft2",
    "fftn",
    "ifft",
    "ifft2",
    "ifftn",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftn",
]

_ADJOINT_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class ArgumentError(ValueError, IndexError, RuntimeError):
    """A bad argument. It is caught as Halfwave's other errors are, and as those of `torch.fft`."""


def _last_axes(*arguments: Any) -> Tensor:
    """Only the real transform has a length among its settings."""
    result: Tensor = (ops.rfft if len(arguments) > 5 else ops.fft).default(*arguments)
    return result


class _Fft(torch.autograd.Function):
    """Stands in for the operators' own derivative under `torch.func`."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        return _last_axes(*arguments)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.complex, ctx.settings = inputs[0].is_complex(), inputs[1:]

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        axes, inverse, norm, precision, *rows = ctx.settings
        rows = [rows[0], not rows[1]] if rows else []
        gradient = _last_axes(*given, axes, not inverse, _ADJOINT_NORMS[norm], precision, *rows)
        return gradient if ctx.complex else gradient.real, *[None] * len(ctx.settings)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        with _transforms.outer_tangents(ctx):
            return _last_axes(tangents[0], *ctx.settings)

    @staticmethod
    def vmap(info: Any, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
        return _last_axes(arguments[0].movedim(dims[0], 0), *arguments[1:]), 0


_transforms.stand_in("fft", _Fft)
_transforms.stand_in("rfft", _Fft)
_transforms.decompose("_transform")


def _lengths(name: str, given: Extents | None) -> list[Any] | None:
    if given is None:
        return None
    each = given if isinstance(given, (tuple, list)) else [given]
    if any(isinstance(one, Tensor) for one in each) and is_tracing():
        message = f"the trace keeps today's value of {name}, and not how it was computed"
        warnings.warn(message, TracerWarning, stacklevel=4)
    return [one if isinstance(one, torch.SymInt) else _arguments.integer(name, one) for one in each]


def _transform(
    kind: tuple[int, bool, bool],
    input: Tensor,
    s: Sequence[int] | None,
    dims: Sequence[int] | None,
    norm: str | None,
    precision: str,
    out: Tensor | None,
) -> Tensor:
    norm = "backward" if norm is None else _arguments.string("norm", norm)
    operands = _arguments.tensor("input", input), s, dims, norm
    try:
        result: Tensor = ops._transform.default(
            *operands, _arguments.string("precision", precision), *kind
        )
    except (ValueError, IndexError) as error:
        raise ArgumentError(*error.args) from None
    return result if out is None else written(result, out)


def written(result: Tensor, out: Tensor) -> Tensor:
    out = _arguments.tensor("out", out)
    if (out.is_complex(), out.is_floating_point()) != (
        result.is_complex(),
        not result.is_complex(),
    ):
        raise ArgumentError(f"out must be able to hold {result.dtype}, but is {out.dtype}")
    if out.device != result.device:
        raise ArgumentError(f"out must be on {result.device}, but is on {out.device}")
    if result.requires_grad:
        raise ArgumentError("a call with out cannot be differentiated, but input requires grad")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


class _OfOneAxis(Protocol):
    def __call__(
        self,
        input: Tensor,
        n: int | None = None,
        dim: int = -1,
        norm: str | None = None,
        *,
        precision: str = "auto",
        out: Tensor | None = None,
    ) -> Tensor: ...


class _OfAxes(Protocol):
    def __call__(
        self,
        input: Tensor,
        s: Extents | None = None,
        dim: Extents | None = ...,
        norm: str | None = None,
        *,
        precision: str = "auto",
        out: Tensor | None = None,
    ) -> Tensor: ...


def _named(function: Callable[..., Tensor], name: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch.fft.{name}`, with a `precision`: see `halfwave.fft`."
    return function


def _of_one_axis(name: str) -> _OfOneAxis:
    kind = 1, "r" in name, name.startswith("i")

    def transform(
        input: Tensor,
        n: int | None = None,
        dim: int = -1,
        norm: str | None = None,
        *,
        precision: str = "auto",
        out: Tensor | None = None,
    ) -> Tensor:
        s = _lengths("n", None if n is None else [n])
        return _transform(kind, input, s, [_arguments.integer("dim", dim)], norm, precision, out)

    function: _OfOneAxis = _named(transform, name)
    return function


def _of_axes(name: str) -> _OfAxes:
    kind = 0, "r" in name, name.startswith("i")
    usual = (-2, -1) if name.endswith("2") else None

    def transform(
        input: Tensor,
        s: Extents | None = None,
        dim: Extents | None = usual,
        norm: str | None = None,
        *,
        precision: str = "auto",
        out: Tensor | None = None,
    ) -> Tensor:
        return _transform(kind, input, _lengths("s", s), _lengths("dim", dim), norm, precision, out)

    function: _OfAxes = _named(transform, name)
    return function


fft, ifft, rfft, irfft = map(_of_one_axis, ("fft", "ifft", "rfft", "irfft"))
fft2, ifft2, rfft2, irfft2 = map(_of_axes, ("fft2", "ifft2", "rfft2", "irfft2"))
fftn, ifftn, rfftn, irfftn = map(_of_axes, ("fftn", "ifftn", "rfftn", "irfftn"))


class Explanation(NamedTuple):
    engine: str  # "fused", "staged", "vendor" or "simulated".
    precision: str
    radices: list[list[int]]  # For each pass through main memory. The last axis comes first.


def explain(
    input: Tensor, *, axes: int = 1, real: bool = False, precision: str = "auto"
) -> Explanation:
    """How the last `axes` axes would be transformed: by `fftn`, or if `real` by `rfftn`."""
    fields = ops.fft_explain.default(
        _arguments.tensor("input", input),
        _arguments.integer("axes", axes),
        _arguments.string("precision", precision),
        real,
    )
    return Explanation(*fields)
