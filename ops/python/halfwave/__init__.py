"""Mixed-precision FFT convolution for PyTorch."""

from halfwave import compat, fft, nn
from halfwave._library import cmake_prefix_path
from halfwave._tools import compiling, flops, fusion  # noqa: F401  They register with torch.
from halfwave._version import __version__
from halfwave.auditing import Report, audit
from halfwave.conversion import convert, revert
from halfwave.freezing import freeze
from halfwave.functional import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    round_to,
    set_workspace_limit,
)
from halfwave.inspection import (
    EngineChoice,
    ErrorNorms,
    Explanation,
    error_bound,
    error_estimate,
    explain,
    repaired_share,
)
from halfwave.overriding import override
from halfwave.sequences import long_conv, long_conv_error_bound
from halfwave.signals import (
    fftconvolve,
    fftconvolve_error_bound,
    filter_bank,
    filter_bank_error_bound,
)
from halfwave.spectral import spectral_conv, spectral_conv_error_bound
from halfwave.studying import Study, study
from halfwave.summarising import Summary, summary
from halfwave.warming import warmup

__all__ = [
    "EngineChoice",
    "ErrorNorms",
    "Explanation",
    "Report",
    "Study",
    "Summary",
    "__version__",
    "audit",
    "cmake_prefix_path",
    "compat",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "convert",
    "error_bound",
    "error_estimate",
    "explain",
    "fft",
    "fftconvolve",
    "fftconvolve_error_bound",
    "filter_bank",
    "filter_bank_error_bound",
    "freeze",
    "long_conv",
    "long_conv_error_bound",
    "nn",
    "override",
    "repaired_share",
    "revert",
    "round_to",
    "set_workspace_limit",
    "spectral_conv",
    "spectral_conv_error_bound",
    "study",
    "summary",
    "warmup",
]
