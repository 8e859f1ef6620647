"""The FFT's rivals: PyTorch's ways, our own direct sums, and other libraries where they import."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import halfwave
from benchmark.cases import Case

TORCH = ("direct", "fft32", "fft16")
TOEPLITZ = "toeplitz"
LIBRARIES = {
    "flashfftconv": "flashfftconv",
    "subquadratic": "subquadratic_ops_torch.fft_causal_conv1d",
    "cudnn-causal": "cudnn.ops",
}
NAMES = (*TORCH, TOEPLITZ, *LIBRARIES)
DIRECT_CHANNELS_LAST = "direct/channels-last"
_MOST_AUTOTUNED_TAPS = 81  # On larger filters, cuDNN's search takes minutes.


@dataclass(frozen=True)
class Way:
    name: str
    convolve: Callable[[Tensor, Tensor], Tensor]
    channels_last: bool = False
    autotunes: bool = False


def _imports(module: str) -> bool:
    try:
        import_module(module)
    except ImportError:  # Also where it is installed, but finds no driver.
        return False
    return True


def installed() -> list[str]:
    return [*TORCH, TOEPLITZ, *(name for name, module in LIBRARIES.items() if _imports(module))]


def fast_size(least: int) -> int:
    """The first size from `least` with no prime factor above 7."""
    return next(n for n in itertools.count(least) if pow(2 * 3 * 5 * 7, n.bit_length(), n) == 0)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _sum_channels(signal: Tensor, filters: Tensor) -> Tensor:
    contract = partial(torch.einsum, "bi...,oi...->bo...")
    if signal.dtype != torch.complex32:
        return contract(signal, filters)
    # torch has no matrix product of complex halves.
    a, b = torch.view_as_real(signal).unbind(-1)
    c, d = torch.view_as_real(filters).unbind(-1)
    parts = contract(a, c) - contract(b, d), contract(a, d) + contract(b, c)
    return torch.view_as_complex(torch.stack(parts, -1))


def _dilated(taps: Tensor, dilation: int) -> Tensor:
    if dilation == 1:
        return taps
    spans = [dilation * (count - 1) + 1 for count in taps.shape[2:]]
    spread = taps.new_zeros(*taps.shape[:2], *spans)
    places: tuple[Any, ...] = ..., *[slice(None, None, dilation)] * len(spans)
    spread[places] = taps
    return spread


def fft_convolve(case: Case, dtype: torch.dtype, input: Tensor, weight: Tensor) -> Tensor:
    """Convolution by `torch.fft` in `dtype`, padded just enough to keep wrap-around out."""
    axes = tuple(range(2, input.dim()))
    causal = case.padding == "causal"
    round_up = power_of_two if dtype == torch.float16 else fast_size
    weight = _dilated(weight, case.dilation)
    sizes, kept = [], [slice(None), slice(None)]
    for size, taps in zip(case.size, weight.shape[2:], strict=True):
        sizes.append(round_up(size + (taps - 1 if causal else taps // 2)))
        start = 0 if causal else taps // 2
        kept.append(slice(start, start + size))
    signal = torch.fft.rfftn(input.to(dtype), sizes, axes)
    filters = torch.fft.rfftn(weight.flip(axes).to(dtype), sizes, axes)
    product = signal * filters.squeeze(1) if case.depthwise else _sum_channels(signal, filters)
    whole: Tensor = torch.fft.irfftn(product, sizes, axes)
    return whole[tuple(kept)].to(input.dtype).contiguous()


def fft_layer(
    input: Tensor, weight: Tensor, *, stride: int, dilation: int, padding: list[int], groups: int
) -> Tensor:
    """Any of torch's convolutions by `torch.fft`, in fp32 or better, and in the input's layout."""
    axes = tuple(range(2, input.dim()))
    wide = torch.promote_types(input.dtype, torch.float32)
    taps = _dilated(weight.flip(axes).to(wide), dilation)
    sizes, kept = [], [slice(None), slice(None)]
    for size, span, pad in zip(input.shape[2:], taps.shape[2:], padding, strict=True):
        sizes.append(fast_size(max(size + pad, span)))
        kept.append(slice(span - 1 - pad, size + pad, stride))
    signal = torch.fft.rfftn(input.to(wide), sizes, axes).unflatten(1, (groups, -1))
    filters = torch.fft.rfftn(taps, sizes, axes).unflatten(0, (groups, -1))
    if weight.shape[1] == 1:
        product = signal * filters.squeeze(2)
    else:
        product = torch.einsum("bgi...,goi...->bgo...", signal, filters)
    whole: Tensor = torch.fft.irfftn(product.flatten(1, 2), sizes, axes)[tuple(kept)]
    if input.is_contiguous() or len(axes) == 1:
        return whole.to(input.dtype).contiguous()
    return whole.movedim(1, -1).to(input.dtype).contiguous().movedim(-1, 1)


def _flash_fft_conv(case: Case, dtype: torch.dtype) -> Callable[[Tensor, Tensor], Tensor]:
    from flashfftconv import FlashFFTConv

    convolve = FlashFFTConv(2 * case.size[0], dtype=dtype).cuda()
    return lambda input, weight: convolve(input, weight.squeeze(1).flip(-1).float())


def _subquadratic(input: Tensor, weight: Tensor) -> Tensor:
    convolve = import_module(LIBRARIES["subquadratic"]).fft_causal_conv1d
    output: Tensor = convolve(input, weight.squeeze(1).flip(-1))
    return output


def _cudnn_causal(input: Tensor, weight: Tensor) -> Tensor:
    convolve = import_module(LIBRARIES["cudnn-causal"]).causal_conv1d
    output: Tensor = convolve(input, weight.squeeze(1))
    return output


def ways(case: Case, names: list[str], device: str, dtype: torch.dtype) -> Iterator[Way]:
    """Those of the named peers that can compute `case` in a reasonable time."""
    axes = len(case.size)
    causal = case.padding == "causal"
    # With a filter as large as the input it is quadratic.
    if "direct" in names and not causal and math.prod(case.kernel) <= 8192:
        function = (F.conv1d, F.conv2d, F.conv3d)[axes - 1]
        direct = partial(function, **case.options)
        autotunes = math.prod(case.kernel) <= _MOST_AUTOTUNED_TAPS
        yield Way("direct", direct, autotunes=autotunes)
        if axes > 1:
            yield Way(DIRECT_CHANNELS_LAST, direct, channels_last=True, autotunes=autotunes)
    short = max(case.kernel) <= (257 if axes == 1 else 64) and math.prod(case.kernel) <= 8192
    if TOEPLITZ in names and device == "cuda" and case.depthwise and short and dtype.itemsize < 8:
        ours = (halfwave.conv1d, halfwave.conv2d, halfwave.conv3d)[axes - 1]
        yield Way(TOEPLITZ, partial(ours, **case.options, algorithm=TOEPLITZ))
    if "fft32" in names:
        yield Way("fft32", partial(fft_convolve, case, torch.float32))
    # 16-bit transforms are no rival for wider tensors, and cuFFT's can fault on volumes.
    if device == "cuda" and dtype.itemsize == 2:
        if "fft16" in names and axes < 3:
            yield Way("fft16", partial(fft_convolve, case, torch.float16))
        if "flashfftconv" in names and causal:
            yield Way("flashfftconv", _flash_fft_conv(case, dtype))
    if "subquadratic" in names and causal and device == "cuda":
        yield Way("subquadratic", _subquadratic)
    if "cudnn-causal" in names and causal and device == "cuda" and case.kernel[0] <= 256:
        yield Way("cudnn-causal", _cudnn_causal)
