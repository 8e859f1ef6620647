"""The convolution functions."""

import warnings

import torch
from torch import Tensor

from halfwave import _arguments, _transforms  # noqa: F401  It registers with torch.
from halfwave._arguments import Extents, Padding
from halfwave._calling import convolve
from halfwave._library import ops


def conv1d(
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
) -> Tensor:
    """`torch.nn.functional.conv1d`, with the further arguments of `conv2d`."""
    settings = stride, padding, dilation, groups, padding_mode, precision, algorithm
    return convolve(1, input, weight, bias, settings)


def conv2d(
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
) -> Tensor:
    """Cross-correlation, with the arguments, results and errors of `torch.nn.functional.conv2d`.

    Args:
        padding: also takes "causal", which puts all of it before the first sample.
        padding_mode: "zeros", "reflect", "replicate" or "circular".
        precision: the format of the transform's operands: "auto", "fp64", "fp32", "fp16", "bf16"
            or "eXmY". "auto" sums directly what the transform's noise could spoil. A named format
            is not checked, and is simulated if no kernel has it. The output has the input's dtype.
        algorithm: "auto" for the fastest engine, "fft" for the fastest FFT engine, or one of
            "fused", "staged", "vendor", "simulated", "toeplitz" and "direct".
    """
    settings = stride, padding, dilation, groups, padding_mode, precision, algorithm
    return convolve(2, input, weight, bias, settings)


def conv3d(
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
) -> Tensor:
    """`torch.nn.functional.conv3d`, with the further arguments of `conv2d`."""
    settings = stride, padding, dilation, groups, padding_mode, precision, algorithm
    return convolve(3, input, weight, bias, settings)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Extents = 1,
    padding: Extents = 0,
    output_padding: Extents = 0,
    groups: int = 1,
    dilation: Extents = 1,
    *,
    precision: str = "auto",
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose1d`, with the precision and algorithm of `conv2d`."""
    settings = stride, padding, output_padding, groups, dilation, precision, algorithm
    return convolve(1, input, weight, bias, settings, transposed=True)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Extents = 1,
    padding: Extents = 0,
    output_padding: Extents = 0,
    groups: int = 1,
    dilation: Extents = 1,
    *,
    precision: str = "auto",
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose2d`, with the precision and algorithm of `conv2d`."""
    settings = stride, padding, output_padding, groups, dilation, precision, algorithm
    return convolve(2, input, weight, bias, settings, transposed=True)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Extents = 1,
    padding: Extents = 0,
    output_padding: Extents = 0,
    groups: int = 1,
    dilation: Extents = 1,
    *,
    precision: str = "auto",
    algorithm: str = "auto",
) -> Tensor:
    """`torch.nn.functional.conv_transpose3d`, with the precision and algorithm of `conv2d`."""
    settings = stride, padding, output_padding, groups, dilation, precision, algorithm
    return convolve(3, input, weight, bias, settings, transposed=True)


def round_to(tensor: Tensor, format: str, *, dtype: torch.dtype | None = None) -> Tensor:
    """Rounds to the nearest value of `format` ("fp16", "bf16", "e4m3", ...), ties to even.

    The result has `dtype`, or else the tensor's. Gradients pass through unchanged.
    """
    rounded: Tensor = ops.round_to.default(
        _arguments.tensor("tensor", tensor), _arguments.string("format", format), dtype
    )
    return rounded


def set_workspace_limit(bytes: int) -> int:
    """Caps the memory that spectra take at one time (1 GiB at first). Returns the previous cap."""
    return int(ops.set_workspace_limit.default(_arguments.integer("bytes", bytes)))


def check_settings(precision: str, algorithm: str) -> None:
    """Raises ValueError unless both are names that a convolution takes."""
    ops.check_settings.default(
        _arguments.string("precision", precision), _arguments.string("algorithm", algorithm)
    )


def is_simulated(precision: str, device: torch.device) -> bool:
    has_kernels = precision in ("fp16", "bf16") and device.type != "cpu"
    return not has_kernels and precision not in ("auto", "fp32", "fp64")


def warn_if_simulated(precision: str, device: torch.device, stacklevel: int = 1) -> bool:
    """Returns whether it has warned."""
    if not is_simulated(precision, device):
        return False
    where = " on a CPU" if precision in ("fp16", "bf16") else ""
    message = f"precision '{precision}' is simulated{where}: that shows its errors, but is slow"
    warnings.warn(message, RuntimeWarning, stacklevel=stacklevel + 1)
    return True
