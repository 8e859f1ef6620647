"""Times Fourier layers and real transforms, beside the lines of torch.fft that they replace."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial

import torch
from torch import Tensor

import halfwave
from benchmark import command
from benchmark.meters import Call, Meter, meter_for
from benchmark.shapes import DTYPES


@dataclass(frozen=True)
class Case:
    name: str
    sizes: tuple[int, ...]
    target: float
    modes: tuple[int, ...] = ()  # There are none for a transform there and back.


CASES = (
    Case("fno-1d-8192", (64, 64, 8192), 6, (64,)),
    Case("fno-128", (32, 64, 128, 128), 8, (32, 17)),
    Case("fno-421", (8, 32, 421, 421), 16, (24, 12)),
    Case("fno-3d", (8, 32, 64, 64, 40), 10, (16, 16, 8)),
    Case("rfft2-14", (128, 384, 14, 14), 2.5),
    Case("rfft2-64", (16, 192, 64, 64), 3),
    Case("rfft2-90x180", (4, 768, 90, 180), 3),
    Case("rfft2-512", (8, 32, 512, 512), 2),
)


@dataclass
class Measurement:
    ms: float
    host_ms: float
    peak_bytes: int
    error: float  # The largest of the results', against float64.


@dataclass
class Row:
    case: str
    backward: bool
    target: float
    floor_ms: float
    halfwave: Measurement
    peer: Measurement


def _wide(input: Tensor) -> Tensor:
    return input.to(torch.promote_types(input.dtype, torch.float32))


def stock_layer(input: Tensor, weight: Tensor) -> Tensor:
    """As FNOs write it: each corner of the half spectrum is mixed into a spectrum of zeros."""
    axes = tuple(range(2, input.dim()))
    spectrum = torch.fft.rfftn(_wide(input), dim=axes)
    mixed = spectrum.new_zeros(len(input), weight.shape[1], *spectrum.shape[2:])
    sides = [
        [(slice(-(m // 2), None), slice(m // 2)), (slice(m - m // 2), slice(m // 2, None))]
        for m in weight.shape[2:-1]
    ]
    for corner in itertools.product(*sides, [(slice(weight.shape[-1]), slice(None))]):
        kept, own = ((..., *each) for each in zip(*corner, strict=True))
        mixed[kept] = torch.einsum("bi...,io...->bo...", spectrum[kept], weight[own])
    output: Tensor = torch.fft.irfftn(mixed, input.shape[2:], axes)
    return output.to(input.dtype)


def _stock_round_trip(input: Tensor) -> Tensor:
    output: Tensor = torch.fft.irfft2(torch.fft.rfft2(_wide(input)), input.shape[-2:])
    return output.to(input.dtype)


def _our_round_trip(input: Tensor, precision: str) -> Tensor:
    spectrum = halfwave.fft.rfft2(input, precision=precision)
    return halfwave.fft.irfft2(spectrum, input.shape[-2:], precision=precision).to(input.dtype)


def _call(way: Callable[..., Tensor], tensors: Sequence[Tensor], backward: bool) -> Call:
    grad_output, *leaves = (each.detach() for each in tensors)
    if not backward:
        return lambda: [way(*leaves)]

    def with_backward() -> list[Tensor]:
        output = way(*(each.requires_grad_() for each in leaves))
        return [output, *torch.autograd.grad(output, leaves, grad_output)]

    return with_backward


def measure(case: Case, dtype: torch.dtype, precision: str, meter: Meter) -> list[Row]:
    noise = partial(torch.randn, device=meter.device)
    tensors = [noise(case.sizes, dtype=dtype), noise(case.sizes, dtype=dtype)]
    ways: list[Callable[..., Tensor]] = [
        partial(_our_round_trip, precision=precision),
        _stock_round_trip,
    ]
    if case.modes:
        channels = case.sizes[1]
        tensors.append(noise(channels, channels, *case.modes, dtype=torch.complex64))
        ways = [partial(halfwave.spectral_conv, precision=precision), stock_layer]
    doubles = [each.to(torch.promote_types(each.dtype, torch.float64)) for each in tensors]
    exact = _call(ways[1], doubles, backward=True)()
    copy = torch.empty_like(tensors[0])
    floor_ms = meter.time(lambda: [copy.copy_(tensors[0])]).ms

    def measured(call: Call) -> Measurement:
        call()
        results, peak = meter.peak(call)
        errors = ((a.detach() - b).norm() / b.norm() for a, b in zip(results, exact, strict=False))
        return Measurement(*meter.time(call), peak, max(each.item() for each in errors))

    return [
        Row(
            case.name,
            backward,
            case.target,
            floor_ms * (2.5 if backward and case.modes else 1 + backward),
            *(measured(_call(way, tensors, backward)) for way in ways),
        )
        for backward in (False, True)
    ]


def _line(row: Row) -> str:
    ours, peer = row.halfwave, row.peer
    return (
        f"{row.case:14}{'fwd+bwd' if row.backward else 'fwd':8}{ours.ms:9.4f}{peer.ms:9.4f}"
        f"{peer.ms / ours.ms:9.2f}{row.target:7}{ours.ms / row.floor_ms:7.1f}"
        f"{ours.peak_bytes / peer.peak_bytes:8.2f}{ours.error:9.1e}{peer.error:9.1e}"
    )


def main(arguments: list[str]) -> int:
    parser = command.make_plain_parser("fourier", __doc__)
    add = parser.add_argument
    add("cases", nargs="*", default=["*"], help="names or globs; default: all")
    add("--dtype", choices=DTYPES, help="default: bf16 on a GPU, and fp32 on a CPU")
    add("--precision", default="auto")
    add("--batch", type=command.positive, help="default: the case's own")
    parser.set_defaults(algorithm="auto")
    options = command.parse(parser, arguments)
    for pattern in options.cases:
        if not any(fnmatchcase(case.name, pattern) for case in CASES):
            parser.error(f"no case matches '{pattern}': there are {[c.name for c in CASES]}")
    device = command.chosen_device(options)
    dtype = DTYPES[options.dtype or ("bf16" if device == "cuda" else "fp32")]
    torch.manual_seed(0)
    print(f"{command.describe(device)}, torch {torch.__version__}: ms, and ratios to the peer")
    print(f"{'':22}{'Halfwave':>9}{'peer':>9} speed-up target  floor  memory    error   peer's")
    meter = meter_for(device)
    rows = []
    for case in CASES:
        if any(fnmatchcase(case.name, pattern) for pattern in options.cases):
            sizes = (options.batch or case.sizes[0], *case.sizes[1:])
            for row in measure(replace(case, sizes=sizes), dtype, options.precision, meter):
                rows.append(row)
                print(_line(row), flush=True)
            command.save(options, [device], rows=rows)
    return 0
