"""What a convolution would do: its plan and its error."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from halfwave import _arguments
from halfwave._arguments import Extents, Padding
from halfwave._library import ops


@dataclass(frozen=True)
class Explanation:
    """How a convolution would run. Printing it gives the summary."""

    engine: str
    precision: str
    sizes: tuple[int, ...]  # The transform's length on each axis; empty for "direct".
    workspace: int  # Bytes for spectra, at most.
    reason: str
    summary: str = field(repr=False)

    def __str__(self) -> str:
        return self.summary


class ErrorNorms(NamedTuple):
    """L2 norms of errors over the spatial axes, in float64. The gradients' need a `grad_output`."""

    output: Tensor  # [batch, out_channels]
    grad_input: Tensor | None  # [batch, in_channels]
    grad_weight: Tensor | None  # [out_channels, in_channels / groups]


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
) -> Explanation:
    """Plans a convolution without running it. The weight's rank gives the number of axes."""
    arguments = _arguments.convolution(
        input, weight, bias, stride, padding, dilation, groups, padding_mode, precision, algorithm
    )
    engine, operands, sizes, workspace, reason, summary = ops.explain.default(*arguments)
    return Explanation(engine, operands, tuple(sizes), workspace, reason, summary)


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
    grad_output: Tensor | None = None,
) -> ErrorNorms:
    """A ceiling on the error of this call against exact arithmetic."""
    arguments = _arguments.convolution(
        input, weight, bias, stride, padding, dilation, groups, padding_mode, precision, algorithm
    )
    gradient = None if grad_output is None else _arguments.tensor("grad_output", grad_output)
    return ErrorNorms(*ops.error_bound.default(*arguments, gradient))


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
    grad_output: Tensor | None = None,
) -> ErrorNorms:
    """The expected size of the error of this call, where roundings are independent."""
    arguments = _arguments.convolution(
        input, weight, bias, stride, padding, dilation, groups, padding_mode, precision, algorithm
    )
    gradient = None if grad_output is None else _arguments.tensor("grad_output", grad_output)
    return ErrorNorms(*ops.error_estimate.default(*arguments, gradient))
