"""Measures Halfwave and its peers on one case."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

import halfwave
from benchmark import peers
from benchmark.cases import Case
from benchmark.meters import Call, Meter
from benchmark.peers import Way
from benchmark.workload import Workload, in_layout

OURS = "halfwave"


@dataclass(frozen=True)
class Settings:
    dtype: torch.dtype | None = None  # None for the case's own.
    precision: str = "auto"
    algorithm: str = "auto"
    layouts: list[str] = field(default_factory=lambda: ["contiguous"])  # Halfwave's.
    peers: list[str] = field(default_factory=peers.installed)
    batch: int | None = None  # None for the case's own.


@dataclass
class Measurement:
    ms: float
    host_ms: float
    peak_bytes: int
    workspace_bytes: int  # The peak, less the results.
    errors: dict[str, float | None]


@dataclass
class Row:
    """One case in one of Halfwave's layouts, forward or with backward."""

    case: str
    batch: int
    layout: str
    device: str
    dtype: str
    backward: bool
    floor_ms: float
    target: float | None
    rounding_errors: dict[str, float | None]
    engine: str | None = None
    precision: str | None = None
    best_peer: str | None = None
    speedup: float | None = None
    floor_multiple: float | None = None
    ways: dict[str, Measurement] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


def _measure(workload: Workload, way: Way, backward: bool, meter: Meter) -> Measurement:
    call = workload.call(way, backward)
    call()  # Compiles kernels and makes plans.
    results, peak = meter.peak(call)
    workspace = max(peak - sum(result.nbytes for result in results), 0)
    errors = workload.errors(results)
    return Measurement(*meter.time(call), peak, workspace, errors)


def _compare(row: Row) -> None:
    """Fills in the speed-up over the best of PyTorch's own ways, and the multiple of the floor."""
    rivals = [name for name in row.ways if name not in (OURS, peers.TOEPLITZ, *peers.LIBRARIES)]
    row.best_peer = min(rivals, key=lambda name: row.ways[name].ms, default=None)
    if ours := row.ways.get(OURS):
        row.floor_multiple = ours.ms / row.floor_ms
        row.speedup = row.ways[row.best_peer].ms / ours.ms if row.best_peer else None


def _measure_each(
    workload: Workload, ways: list[Way], backward: bool, meter: Meter
) -> tuple[dict[str, Measurement], dict[str, str]]:
    measurements, failures = {}, {}
    for way in ways:
        # An engine that refuses this case, or a lack of memory, need not end a long run.
        try:
            measurements[way.name] = _measure(workload, way, backward, meter)
        except (RuntimeError, ValueError) as error:
            failures[way.name] = str(error)
    return measurements, failures


def options_of(case: Case, settings: Settings) -> dict[str, Any]:
    return case.options | {"precision": settings.precision, "algorithm": settings.algorithm}


def workload_for(case: Case, settings: Settings, device: str) -> Workload:
    resized = replace(case, batch=settings.batch or case.batch)
    return Workload(resized, device, settings.dtype or case.dtype)


def our_way(case: Case, settings: Settings, layout: str = "contiguous") -> Way:
    function = (halfwave.conv1d, halfwave.conv2d, halfwave.conv3d)[len(case.size) - 1]
    return Way(OURS, partial(function, **options_of(case, settings)), layout == "channels-last")


def our_calls(case: Case, settings: Settings, device: str) -> Iterator[Call]:
    """Calls that between them use each kernel that this case needs."""
    workload = workload_for(case, settings, device)
    for layout in settings.layouts:
        yield workload.call(our_way(case, settings, layout), backward=True)
    if peers.TOEPLITZ in settings.peers:
        for way in peers.ways(case, [peers.TOEPLITZ], device, workload.input.dtype):
            yield workload.call(way, backward=True)


def run(case: Case, settings: Settings, meter: Meter, copy_rate: float) -> list[Row]:
    """A row for each pass and layout. The layouts share one measurement of the peers."""
    workload = workload_for(case, settings, meter.device)
    dtype, batch = workload.input.dtype, workload.case.batch
    rivals = list(peers.ways(case, settings.peers, meter.device, dtype))

    rows = []
    for backward in (False, True):
        theirs, their_failures = _measure_each(workload, rivals, backward, meter)
        for layout in settings.layouts:
            way = our_way(case, settings, layout)
            ours, our_failures = _measure_each(workload, [way], backward, meter)
            target = case.target_for(meter.device, dtype, way.channels_last)
            row = Row(
                case.name,
                batch,
                layout,
                meter.device,
                str(dtype).removeprefix("torch."),
                backward,
                floor_ms=workload.least_traffic(backward) / copy_rate,
                target=target if batch == case.batch else None,
                rounding_errors=workload.rounding_errors(),
                ways=ours | theirs,
                failures=our_failures | their_failures,
            )
            if ours:
                operands = (workload.input, workload.weight)
                input, weight = (in_layout(each, way.channels_last) for each in operands)
                plan = halfwave.explain(input, weight, **options_of(case, settings))
                row.engine, row.precision = plan.engine, plan.precision
            _compare(row)
            rows.append(row)
    return rows
