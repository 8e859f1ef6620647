"""Times a depthwise layer against the size of its kernel. `scripts/bench plot` draws the result."""

import argparse
from dataclasses import dataclass, field

import torch

from benchmark import command, peers, runner
from benchmark.cases import Case
from benchmark.meters import Meter, meter_for
from benchmark.table import worst
from benchmark.warm_up import warm_up
from benchmark.workload import Workload

IMAGES = {56: (64, 128), 256: (4, 128)}  # The batch and channels for each size.
_KERNELS = (3, 5, 7, 9, 13, 17, 23, 31, 41, 51, 71, 101)


@dataclass
class Point:
    batch: int
    channels: int
    size: int
    taps: int
    backward: bool
    dtype: str
    ms: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float | None] = field(default_factory=dict)  # Halfwave's, against float64.
    failures: dict[str, str] = field(default_factory=dict)


def _case(size: int, taps: int) -> Case:
    return Case(f"sweep-{size}-k{taps}", *IMAGES[size], (size, size), (taps, taps))


def _measure(case: Case, settings: runner.Settings, meter: Meter, cap_ms: float) -> list[Point]:
    workload = runner.workload_for(case, settings, meter.device)
    dtype = workload.input.dtype
    ways = [runner.our_way(case, settings), *peers.ways(case, settings.peers, meter.device, dtype)]
    points = []
    for backward in (False, True):
        shape = workload.case.batch, case.channels, case.size[0], case.kernel[0]
        point = Point(*shape, backward, str(dtype).removeprefix("torch."))
        for way in ways:
            try:
                _time(point, workload, way, meter, cap_ms)
            except (RuntimeError, ValueError) as error:
                point.failures[way.name] = str(error)
        points.append(point)
    return points


def _time(point: Point, workload: Workload, way: peers.Way, meter: Meter, cap_ms: float) -> None:
    call = workload.call(way, point.backward)
    results = call()  # Makes plans.
    if way.name == runner.OURS:
        point.errors = workload.errors(results)
    del results
    point.ms[way.name] = meter.time(call, cap_ms).ms


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser("sweep", __doc__, algorithm="fused")
    add = parser.add_argument
    add("--sizes", nargs="+", type=int, choices=IMAGES, default=list(IMAGES), help="of the images")
    add("--kernels", nargs="+", type=command.positive, default=_KERNELS, help="odd sizes")
    add("--batch", type=command.positive, help="in place of each image's own")
    add("--peers", nargs="+", choices=[*peers.TORCH, "none"], default=peers.TORCH)
    add("--cap-ms", type=command.positive, default=30, help="sampling stops at this total")
    return parser


def _line(point: Point) -> str:
    name = f"{point.size:4} k{point.taps:<4}{'fwd+bwd' if point.backward else 'fwd':8}"
    times = [f"{way} {ms:.3f}" for way, ms in point.ms.items()]
    error = [f"error {worst(point.errors)}"] if point.errors else []
    failures = [f"{way} failed: {message}" for way, message in point.failures.items()]
    return name + ", ".join(times + error + failures)


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = command.parse(parser, arguments)
    if any(taps % 2 == 0 for taps in options.kernels):
        parser.error(f"--kernels must be odd, but got {options.kernels}")
    device = command.chosen_device(options)
    settings = runner.Settings(
        dtype=torch.bfloat16 if device == "cuda" else torch.float32,
        precision=options.precision,
        algorithm=options.algorithm,
        peers=options.peers,
        batch=options.batch,
    )
    cases = [_case(size, taps) for size in options.sizes for taps in options.kernels]
    print(f"{command.describe(device)}, torch {torch.__version__}: medians in ms", flush=True)
    warm_up(call for case in cases for call in runner.our_calls(case, settings, device))

    meter = meter_for(device)
    points: list[Point] = []
    with command.cudnn_flags(options):
        for case in cases:
            for point in _measure(case, settings, meter, options.cap_ms):
                points.append(point)
                print(_line(point), flush=True)
            command.save(options, [device], points=points)
    print(f"Saved {options.out}")
    return int(any(runner.OURS in point.failures for point in points))
