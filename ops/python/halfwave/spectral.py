"""A convolution whose weights are its spectrum, as in Fourier operators and global filters."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from halfwave import _arguments, _mode_transforms  # noqa: F401
from halfwave._arguments import Extents
from halfwave._library import ops
from halfwave.functional import check_settings
from halfwave.inspection import ErrorNorms

_spectral_conv: Callable[..., Tensor] = ops.spectral_conv.default


def spectral_conv(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, precision: str = "auto"
) -> Tensor:
    """irfftn(mix(kept modes of rfftn(input))), in the input's dtype.

    Args:
        input: [batch, channels, ...], with up to three more axes of any size.
        weight: complex [in, out, *modes], or [channels, *modes] for a depthwise layer. The last
            axis keeps the frequencies 0 .. m - 1, and the others -(m // 2) .. m - m // 2 - 1, in
            that order. Modes that the input is too small to have are dropped.
        bias: real [out].
        precision: as for `conv2d`. "auto" takes fp16 for 16-bit input on tensor cores, and
            otherwise fp32, or fp64 for doubles.
    """
    tensors = _arguments.tensors(input, weight, bias)
    return _spectral_conv(*tensors, _arguments.string("precision", precision))


def spectral_conv_error_bound(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    precision: str = "auto",
    grad_output: Tensor | None = None,
) -> ErrorNorms:
    """A ceiling on the error of this call of `spectral_conv` against exact arithmetic.

    Each norm is over a plane, and `grad_weight`'s over the modes.
    """
    call = *_arguments.tensors(input, weight, bias), _arguments.string("precision", precision)
    gradient = _arguments.optional_tensor("grad_output", grad_output)
    return ErrorNorms(*ops.spectral_conv_error_bound.default(*call, gradient))


class _SpectralConv(torch.nn.Module):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        modes: Extents,
        bias: bool = True,
        *,
        depthwise: bool = False,
        precision: str = "auto",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_settings(precision, "auto")
        counts = tuple(_arguments.extents("modes", modes))
        if len(counts) not in (1, self._rank):
            raise ValueError(f"modes must be one number or {self._rank}, but are {modes}")
        self.in_channels = _arguments.integer("in_channels", in_channels)
        self.out_channels = _arguments.integer("out_channels", out_channels)
        self.modes = counts * (self._rank // len(counts))
        self.depthwise = depthwise
        self.precision = precision
        self.weight = torch.nn.Parameter(self._first_weight())
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None
        self.to(device or torch.get_default_device(), dtype or torch.get_default_dtype())

    def _first_weight(self) -> Any:
        sizes = self.in_channels, self.out_channels, self.modes
        return ops._spectral_conv_weight.default(*sizes, self.depthwise)

    def reset_parameters(self) -> None:
        with torch.no_grad():
            self.weight.copy_(self._first_weight())
            if self.bias is not None:
                self.bias.zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The weight stays complex, and in fp32 or better: `to` would drop its imaginary part."""

        def convert(tensor: Tensor) -> Tensor:
            if not tensor.is_complex():
                return fn(tensor).real.contiguous()
            # What becomes of a real tensor shows what is wanted.
            probe = fn(tensor.real.new_empty(0))
            if probe.dtype == tensor.dtype.to_real():
                parts = torch.view_as_real(tensor.resolve_conj())
                moved = fn(parts.flatten()).view_as(parts)
                return torch.view_as_complex(moved)
            wide = probe.dtype.to_real() == torch.float64
            return tensor.to(probe.device, torch.complex128 if wide else torch.complex64)

        stock: Any = super()
        stock._apply(convert, recurse)
        return self

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, Tensor) and input.dim() != self._rank + 2:
            raise ValueError(
                f"input must be [batch, channels] and {self._rank} more, but has the sizes "
                f"{list(input.shape)}"
            )
        return spectral_conv(input, self.weight, self.bias, precision=self.precision)

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, modes={self.modes}, "
            f"bias={self.bias is not None}, depthwise={self.depthwise}, precision={self.precision}"
        )


class SpectralConv1d(_SpectralConv):
    """`spectral_conv` of lines, with a complex `weight` and a `bias`."""

    _rank = 1


class SpectralConv2d(_SpectralConv):
    """`spectral_conv` of planes, with a complex `weight` and a `bias`."""

    _rank = 2


class SpectralConv3d(_SpectralConv):
    """`spectral_conv` of volumes, with a complex `weight` and a `bias`."""

    _rank = 3
