"""Measures Halfwave and its peers on one case."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

import halfwave
from benchmark import peers
from benchmark.cases import Case
from benchmark.meters import Meter
from benchmark.peers import Way
from benchmark.workload import Workload, in_layout

OURS = "halfwave"


@dataclass(frozen=True)
class Settings:
    dtype: torch.dtype | None = None  # None for the case's own.
    precision: str = "auto"
    algorithm: str = "auto"
    channels_last: bool = False
    peers: list[str] = field(default_factory=peers.installed)


@dataclass
class Measurement:
    ms: float
    host_ms: float
    peak_bytes: int
    workspace_bytes: int  # The peak, less the results.
    errors: dict[str, float | None]


@dataclass
class Row:
    """One case, forward or with backward."""

    case: str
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


def _compare(row: Row, case: Case, channels_last: bool) -> None:
    """Fills in the speed-up over the best of PyTorch's own ways, and the multiple of the floor."""
    rivals = [name for name in row.ways if name not in (OURS, "flashfftconv")]
    if case.suits_direct:
        same_layout = peers.DIRECT_CHANNELS_LAST if channels_last else "direct"
        rivals = [name for name in rivals if name == same_layout]
    row.best_peer = min(rivals, key=lambda name: row.ways[name].ms, default=None)
    if ours := row.ways.get(OURS):
        row.floor_multiple = ours.ms / row.floor_ms
        row.speedup = row.ways[row.best_peer].ms / ours.ms if row.best_peer else None


def run(case: Case, settings: Settings, meter: Meter, copy_rate: float) -> list[Row]:
    dtype = settings.dtype or case.dtype
    workload = Workload(case, meter.device, dtype)
    options: dict[str, Any] = {
        "padding": case.padding,
        "groups": case.groups,
        "precision": settings.precision,
        "algorithm": settings.algorithm,
    }
    function = (halfwave.conv1d, halfwave.conv2d, halfwave.conv3d)[len(case.size) - 1]
    ours = Way(OURS, partial(function, **options), settings.channels_last)
    ways = [ours, *peers.ways(case, settings.peers, meter.device, dtype)]

    rows = []
    for backward in (False, True):
        row = Row(
            case.name,
            meter.device,
            str(dtype).removeprefix("torch."),
            backward,
            floor_ms=workload.least_traffic(backward) / copy_rate,
            target=case.target_for(meter.device, dtype, settings.channels_last),
            rounding_errors=workload.rounding_errors(),
        )
        for way in ways:
            # An engine that refuses this case, or a lack of memory, need not end a long run.
            try:
                row.ways[way.name] = _measure(workload, way, backward, meter)
            except (RuntimeError, ValueError) as error:
                row.failures[way.name] = str(error)
        if OURS in row.ways:
            operands = (workload.input, workload.weight)
            input, weight = (in_layout(each, settings.channels_last) for each in operands)
            plan = halfwave.explain(input, weight, **options)
            row.engine, row.precision = plan.engine, plan.precision
        _compare(row, case, settings.channels_last)
        rows.append(row)
    return rows
