"""Random convolutions of every kind, for fitting the cost model and for testing its choices."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from benchmark.workload import in_layout

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}

_KERNELS = (1, 2, 3, 3, 4, 5, 5, 7, 7, 9, 11, 13, 15, 17, 21, 25, 27, 31, 41, 51, 63)
_SIZES = {
    1: (128, 256, 500, 1024, 2048, 3000, 4096, 8192, 16000, 65536),
    2: (7, 8, 14, 16, 20, 28, 32, 40, 56, 64, 75, 96, 112, 128, 224, 256),
    3: (8, 12, 16, 24, 32, 48, 64, 96),
}
_CHANNELS = (8, 16, 24, 32, 48, 64, 96, 100, 128, 192, 256, 384, 512, 768, 1024)
_BATCHES = (1, 1, 2, 4, 8, 16, 32, 64, 128)


@dataclass(frozen=True)
class Shape:
    batch: int
    groups: int
    group_inputs: int
    group_outputs: int
    size: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: int
    dilation: int
    channels_last: bool
    dtype: str
    tf32: bool  # Whether cuDNN may use it.

    @property
    def padding(self) -> list[int]:
        return [self.dilation * (taps - 1) // 2 for taps in self.kernel]

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of torch's convolution, and of Halfwave's."""
        steps = {"stride": self.stride, "dilation": self.dilation}
        return steps | {"padding": self.padding, "groups": self.groups}

    @property
    def tensors(self) -> list[tuple[int, ...]]:
        """The sizes of the input, the weight and the output."""
        outputs = (
            (size + 2 * padding - self.dilation * (taps - 1) - 1) // self.stride + 1
            for size, taps, padding in zip(self.size, self.kernel, self.padding, strict=True)
        )
        filters = self.groups * self.group_outputs
        return [
            (self.batch, self.groups * self.group_inputs, *self.size),
            (filters, self.group_inputs, *self.kernel),
            (self.batch, filters, *outputs),
        ]

    @property
    def work(self) -> float:
        """Multiply-adds, counting for less where matrix units can share them."""
        _, weight, output = self.tensors
        most = 8 if DTYPES[self.dtype].itemsize > 2 else 48
        sharing = min(math.sqrt(self.group_inputs * self.group_outputs), most)
        return math.prod(output) * math.prod(weight[1:]) / sharing

    @property
    def spectra(self) -> int:
        """About how many values a convolution by `torch.fft` holds."""
        points = math.prod(size + pad for size, pad in zip(self.size, self.padding, strict=True))
        return points * sum(math.prod(sizes[:2]) for sizes in self.tensors)

    def __str__(self) -> str:
        size, kernel = ("x".join(map(str, each)) for each in (self.size, self.kernel))
        return (
            f"b{self.batch} {self.groups}x{self.group_inputs}>{self.group_outputs} {size} "
            f"k{kernel} s{self.stride} d{self.dilation} {'tf32' if self.tf32 else self.dtype}"
            + " last"
            * self.channels_last
        )


def tensors_for(shape: Shape, device: str) -> list[Tensor]:
    """An input, a weight and the output's gradient."""
    made = (torch.randn(sizes, device=device, dtype=DTYPES[shape.dtype]) for sizes in shape.tensors)
    return [in_layout(each, shape.channels_last) for each in made]


def _channels(draw: random.Random) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of each."""
    channels, width = draw.choice(_CHANNELS), draw.choice((2, 4, 8, 16, 32, 64))
    kinds = {
        (channels, 1, 1): 45,
        (1, channels, draw.choice((channels, draw.choice(_CHANNELS)))): 30,
        (1, draw.choice((1, 3, 4)), min(channels, 128)): 7,
        (draw.choice((2, 4, 8, 32)), width, width * draw.choice((1, 1, 2))): 14,
        (channels, 1, draw.choice((2, 4))): 4,
    }
    return draw.choices(list(kinds), list(kinds.values()))[0]


def _shape(draw: random.Random, rank: int, channels: tuple[int, int, int], taps: int) -> Shape:
    size, kernel = [draw.choice(_SIZES[rank])] * rank, [taps] * rank
    if rank > 1 and draw.random() < 0.15:
        size[0] = draw.choice(_SIZES[rank])
    if rank > 1 and draw.random() < 0.15:
        kernel[draw.randrange(rank)] = draw.choice((1, 3, 5))
    dtype = draw.choices(list(DTYPES), (55, 15, 30, 0))[0]
    return Shape(
        draw.choice(_BATCHES),
        *channels,
        tuple(size),
        tuple(kernel),
        stride=draw.choices((1, 2, 3, 4), (72, 20, 3, 5))[0],
        dilation=draw.choices((1, 2, 4), (90, 7, 3))[0],
        channels_last=rank > 1 and draw.random() < 0.5,
        dtype=dtype,
        tf32=dtype == "fp32" and draw.random() < 0.6,
    )


def random_shapes(
    seed: int, most_values: int, most_work: float, long_lines: bool = False
) -> Iterator[Shape]:
    """Kernels have 1 to 63 taps an axis, or with `long_lines` up to 4097 in one dimension."""
    draw = random.Random(seed)
    while True:
        rank = draw.choices((1, 2, 3), (25, 60, 15))[0]
        channels = _channels(draw)
        taps = draw.choice([each for each in _KERNELS if rank < 3 or each <= 13])
        if long_lines and rank == 1 and draw.random() < 0.3:
            taps = draw.choice((100, 129, 251, 512, 1025, 4097))
        # The rest is drawn again until it fits, so that large kernels keep their share.
        for _ in range(50):
            shape = _shape(draw, rank, channels, taps)
            spans = zip(shape.kernel, shape.size, strict=True)
            if (
                all((each - 1) * shape.dilation < 2 * size for each, size in spans)
                and max(map(math.prod, shape.tensors)) <= most_values
                and shape.work <= most_work
            ):
                yield shape
                break


def _wide_shape(draw: random.Random, rank: int, channels: tuple[int, int, int]) -> Shape:
    def spread(least: float, most: float) -> int:
        return round(math.exp(draw.uniform(math.log(least), math.log(most))))

    side = spread(*{1: (64, 1 << 19), 2: (12, 2048), 3: (8, 256)}[rank])
    size = [spread(side / 2, 2 * side) if draw.random() < 0.3 else side for _ in range(rank)]
    dilation = draw.choices((1, 2, 3, 8), (80, 10, 5, 5))[0]
    taps = spread(3, 2 * side)
    kernel = [max(min(taps, 2 * each // dilation - 1) | 1, 3) for each in size]
    return Shape(
        draw.choice(_BATCHES),
        *channels,
        tuple(size),
        tuple(kernel),
        stride=draw.choices((1, 2), (90, 10))[0],
        dilation=dilation,
        channels_last=rank > 1 and draw.random() < 0.4,
        dtype=draw.choices(list(DTYPES), (40, 15, 35, 10))[0],
        tf32=False,
    )


def wide_shapes(seed: int, most_values: int) -> Iterator[Shape]:
    """Kernels have from 3 taps an axis to twice the input, evenly on a logarithmic scale."""
    draw = random.Random(seed)
    while True:
        rank = draw.choices((1, 2, 3), (30, 50, 20))[0]
        few = (draw.choice((1, 2, 3, 4)), 1, 1), (1, draw.choice((1, 2, 3)), draw.choice((2, 3, 8)))
        channels = draw.choice((*few, _channels(draw), _channels(draw)))
        for _ in range(50):
            shape = _wide_shape(draw, rank, channels)
            if shape.spectra <= 2 * most_values:
                yield shape
                break
