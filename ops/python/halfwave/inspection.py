"""What a convolution would do: its plan and its error."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from halfwave import _arguments, _bound_shapes  # noqa: F401  It registers its kernels.
from halfwave._arguments import Extents, Padding
from halfwave._library import ops


@dataclass(frozen=True)
class EngineChoice:
    """The engine that makes one result, and why."""

    engine: str
    reason: str
    timed: bool  # Or else `seconds` are estimates.
    seconds: dict[str, float] = field(hash=False)  # Of each engine that was compared.


@dataclass(frozen=True)
class Explanation:
    """How a convolution would run, first its forward pass. Printing it gives the summary."""

    engine: str
    precision: str
    sizes: tuple[int, ...]  # The transform's length on each axis; empty for direct sums.
    workspace: int  # Bytes for spectra, at most.
    reason: str
    summary: str = field(repr=False)
    output: EngineChoice = field(repr=False)
    grad_input: EngineChoice = field(repr=False)
    grad_weight: EngineChoice = field(repr=False)

    def __str__(self) -> str:
        return self.summary


class ErrorNorms(NamedTuple):
    """L2 norms of errors over the spatial axes, in float64. The gradients' need a `grad_output`."""

    output: Tensor  # [batch, out_channels]
    grad_input: Tensor | None  # [batch, in_channels]
    grad_weight: Tensor | None  # [out_channels, in_channels / groups]


def _kind(transposed: bool, output_padding: Extents) -> tuple[Any, ...]:
    return bool(transposed), _arguments.extents("output_padding", output_padding)


def _choice(*arguments: Any) -> EngineChoice:
    engine, reason, timed, engines, seconds = ops.explain_choice.default(*arguments)
    return EngineChoice(engine, reason, timed, dict(zip(engines, seconds, strict=True)))


def explain(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Extents = 1,
    padding: Padding = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    precision: str = "auto",
    algorithm: str = "auto",
    transposed: bool = False,
    output_padding: Extents = 0,
) -> Explanation:
    """Plans a convolution. The weight's rank gives the number of axes.

    Nothing runs, unless `torch.backends.cudnn.benchmark` asks for the engines to be timed.
    """
    arguments = _arguments.convolution(
        input, weight, bias, stride, padding, dilation, groups, padding_mode, precision, algorithm
    )
    kind = _kind(transposed, output_padding)
    engine, operands, sizes, *rest = ops.explain.default(*arguments, *kind)
    choices = (_choice(*arguments, result, *kind) for result in range(3))
    return Explanation(engine, operands, tuple(sizes), *rest, *choices)


def error_bound(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Extents = 1,
    padding: Padding = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    precision: str = "auto",
    algorithm: str = "auto",
    transposed: bool = False,
    output_padding: Extents = 0,
    grad_output: Tensor | None = None,
) -> ErrorNorms:
    """A ceiling on the error of this call against exact arithmetic."""
    arguments = _arguments.convolution(
        input, weight, bias, stride, padding, dilation, groups, padding_mode, precision, algorithm
    )
    gradient = None if grad_output is None else _arguments.tensor("grad_output", grad_output)
    return ErrorNorms(
        *ops.error_bound.default(*arguments, gradient, *_kind(transposed, output_padding))
    )


def error_estimate(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Extents = 1,
    padding: Padding = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    precision: str = "auto",
    algorithm: str = "auto",
    transposed: bool = False,
    output_padding: Extents = 0,
    grad_output: Tensor | None = None,
) -> ErrorNorms:
    """The expected size of the error of this call, where roundings are independent."""
    arguments = _arguments.convolution(
        input, weight, bias, stride, padding, dilation, groups, padding_mode, precision, algorithm
    )
    gradient = None if grad_output is None else _arguments.tensor("grad_output", grad_output)
    return ErrorNorms(
        *ops.error_estimate.default(*arguments, gradient, *_kind(transposed, output_padding))
    )


def repaired_share(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Extents = 1,
    padding: Padding = 0,
    dilation: Extents = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
    precision: str = "auto",
    algorithm: str = "auto",
    transposed: bool = False,
    output_padding: Extents = 0,
    grad_output: Tensor | None = None,
) -> ErrorNorms:
    """Runs this call, and gives the share of each plane's samples that were summed directly."""
    arguments = _arguments.convolution(
        input, weight, bias, stride, padding, dilation, groups, padding_mode, precision, algorithm
    )
    gradient = None if grad_output is None else _arguments.tensor("grad_output", grad_output)
    return ErrorNorms(
        *ops.repaired_share.default(*arguments, gradient, *_kind(transposed, output_padding))
    )
