"""torch's own convolutions and transforms, and Halfwave's calls that stand for them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from halfwave import _subclasses, fft, functional

_PLAIN = ("conv1d", "conv2d", "conv3d")
_TRANSPOSED = ("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
CONVOLUTION_NAMES = (*_PLAIN, *_TRANSPOSED)
OPERATION_NAMES = ("_transform", "long_conv", "spectral_conv", "fftconvolve", "filter_bank")
CONVOLUTIONS = {getattr(torch, name): name for name in CONVOLUTION_NAMES}
_ARGUMENTS = {
    False: ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    True: ("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"),
}

TRANSFORMS = {
    getattr(torch.fft, f"{kind}fft{axes}"): f"{kind}fft{axes}"
    for kind in ("", "i", "r", "ir", "h", "ih")
    for axes in ("", "2", "n")
}
_ALIASES = {"x": "input", "a": "input", "x1": "input", "axis": "dim"}  # NumPy's, which torch takes.
_OTHER_WAY = {None: "forward", "backward": "forward", "forward": "backward"}


def by_name(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    if func in CONVOLUTIONS:
        names = _ARGUMENTS[CONVOLUTIONS[func] in _TRANSPOSED]
    else:
        names = "input", "n" if TRANSFORMS[func].endswith("fft") else "s", "dim", "norm"
    named = {_ALIASES.get(name, name): value for name, value in kwargs.items()}
    return {**dict(zip(names, args, strict=False)), **named}


def has_one_tap(weight: Any) -> bool:
    """Such a filter has nothing to transform, and simulating that would take long."""
    return isinstance(weight, Tensor) and all(taps == 1 for taps in weight.shape[2:])


def takes_settings(given: dict[str, Any]) -> bool:
    """Other operands have no precision."""
    input, weight = given["input"], given["weight"]
    if not (isinstance(input, Tensor) and isinstance(weight, Tensor)):
        return True  # A trace's proxy.
    return (
        (input.is_floating_point() or input.is_complex())
        and input.layout == torch.strided
        and not (_subclasses.defines_operators(input) or _subclasses.defines_operators(weight))
    )


def convolve(func: Any, given: dict[str, Any], precision: str, algorithm: str) -> Tensor:
    ours: Callable[..., Tensor] = getattr(functional, CONVOLUTIONS[func])
    return ours(**given, precision=precision, algorithm=algorithm)


def transform(func: Any, args: Sequence[Any], kwargs: dict[str, Any], precision: str) -> Tensor:
    name = TRANSFORMS[func]
    given = by_name(func, args, kwargs)
    input, out = given.pop("input"), given.pop("out", None)
    # A Hermitian signal's transform is a real one, conjugated and in the other direction.
    hermitian = "h" in name
    if hermitian:
        given["norm"] = _OTHER_WAY.get(given.get("norm"), given.get("norm"))
        name = name.replace("ih", "r") if "ih" in name else name.replace("h", "ir")
    ours: Callable[..., Tensor] = getattr(fft, name)
    if not (input.is_floating_point() or input.is_complex()):
        input = input.to(torch.get_default_dtype())
    result = ours(input.conj() if hermitian else input, **given, precision=precision)
    if hermitian:
        result = result.conj_physical()
    if input.dtype == torch.float16 and input.is_cuda:
        result = result.to(torch.complex32 if result.is_complex() else torch.float16)
    return result if out is None else fft.written(result, out)
