"""Convolution modules, with the initialisation, attributes and state_dict of torch's."""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.modules.conv import _ConvNd, _ConvTransposeNd
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from halfwave import functional
from halfwave._arguments import Extents, Padding
from halfwave._calling import convolve
from halfwave.sequences import StreamingConv1d
from halfwave.spectral import SpectralConv1d, SpectralConv2d, SpectralConv3d

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "SpectralConv1d",
    "SpectralConv2d",
    "SpectralConv3d",
    "StreamingConv1d",
]


def become(layer: torch.nn.Module, kind: type) -> None:
    if is_parametrized(layer):
        # torch made this layer a subclass, which its copies share, to hold the properties.
        kind = type(f"Parametrized{kind.__name__}", (kind,), dict(vars(type(layer))))
    layer.__class__ = kind


class Converted(torch.nn.Module):
    """What a layer gains beside torch's class, which is the last of its bases."""

    precision: str
    algorithm: str

    def extra_repr(self) -> str:
        stock: Any = super()
        return f"{stock.extra_repr()}, precision={self.precision}, algorithm={self.algorithm}"

    def stock_class(self) -> type:
        """Raises ValueError if torch's layer could not stand for this one."""
        kind: type = type_before_parametrizations(self)
        if not kind.__module__.startswith("halfwave."):
            raise ValueError("it is of a subclass of Halfwave's layer")
        if vars(self).get("padding") == "causal":
            raise ValueError("torch has no 'causal' padding")
        return kind.__bases__[1]

    def become_stock(self) -> None:
        become(self, self.stock_class())
        del self.precision, self.algorithm

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # Eager quantisation configures each layer, and then knows only torch's classes.
        if name == "qconfig" and value is not None:
            self.become_stock()


class _Layer(Converted, _ConvNd):
    _rank: ClassVar[int]


class _Conv(_Layer):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Extents,
        stride: Extents = 1,
        padding: Padding = 0,
        dilation: Extents = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        precision: str = "auto",
        algorithm: str = "auto",
    ) -> None:
        functional.check_settings(precision, algorithm)
        causal = isinstance(padding, str) and padding == "causal"
        stock: Any = super()  # torch.nn.Conv1d, 2d or 3d, whose arguments are not _ConvNd's.
        stock.__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            0 if causal else padding,
            dilation,
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )
        if causal:
            self.padding = "causal"
        self.precision = precision
        self.algorithm = algorithm

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        geometry = self.stride, self.padding, self.dilation, self.groups, self.padding_mode
        return convolve(
            self._rank, input, weight, bias, (*geometry, self.precision, self.algorithm)
        )


class _ConvTranspose(_Layer, _ConvTransposeNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Extents,
        stride: Extents = 1,
        padding: Extents = 0,
        output_padding: Extents = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Extents = 1,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        precision: str = "auto",
        algorithm: str = "auto",
    ) -> None:
        functional.check_settings(precision, algorithm)
        stock: Any = super()  # torch.nn.ConvTranspose1d, 2d or 3d.
        geometry = kernel_size, stride, padding, output_padding, groups
        stock.__init__(
            in_channels, out_channels, *geometry, bias, dilation, padding_mode, device, dtype
        )
        self.precision = precision
        self.algorithm = algorithm

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if self.padding_mode != "zeros":
            raise ValueError(f"Only `zeros` padding mode is supported for {type(self).__name__}")
        stock: Any = self  # Its method asks for lists, and takes the tuples.
        extra = stock._output_padding(
            input,
            output_size,
            self.stride,
            self.padding,
            self.kernel_size,
            self._rank,
            self.dilation,
        )
        geometry = self.stride, self.padding, extra, self.groups, self.dilation
        settings = (*geometry, self.precision, self.algorithm)
        return convolve(self._rank, input, self.weight, self.bias, settings, transposed=True)


class Conv1d(_Conv, torch.nn.Conv1d):
    """`torch.nn.Conv1d`, with "causal" padding, a precision and an algorithm."""

    _rank = 1


class Conv2d(_Conv, torch.nn.Conv2d):
    """`torch.nn.Conv2d`, with "causal" padding, a precision and an algorithm."""

    _rank = 2


class Conv3d(_Conv, torch.nn.Conv3d):
    """`torch.nn.Conv3d`, with "causal" padding, a precision and an algorithm."""

    _rank = 3


class ConvTranspose1d(_ConvTranspose, torch.nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d`, with a precision and an algorithm."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose, torch.nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d`, with a precision and an algorithm."""

    _rank = 2


class ConvTranspose3d(_ConvTranspose, torch.nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d`, with a precision and an algorithm."""

    _rank = 3
