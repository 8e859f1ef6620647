"""Times what the default's check and repairs add to the same FFT with its precision named."""

import itertools
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

import halfwave
from benchmark import cases, command, peers, runner
from benchmark.activations import Operands, convnext_operands
from benchmark.cases import Case
from benchmark.meters import Call, Meter, meter_for
from benchmark.warm_up import warm_up
from benchmark.workload import LAYOUTS, Workload, in_layout

_DATA = ("gaussian", "convnext", "flagged")
_TURNS = 3


@dataclass
class Row:
    case: str
    data: str
    backward: bool
    ms: float
    named_ms: float
    direct_ms: float  # Of torch's convolution, where every block is flagged.
    repaired: float  # The share of the output, or the highest of the three results'.


class Comparison:
    """Some layers, whose times are added up."""

    def __init__(
        self, name: str, data: str, workloads: list[Workload], settings: runner.Settings
    ) -> None:
        self.name, self.data, self.workloads, self.settings = name, data, workloads, settings

    def calls(self, workload: Workload, backward: bool) -> Iterator[Call]:
        """The default, and then the same with its FFT's precision named."""
        case, (layout,) = workload.case, self.settings.layouts
        options = runner.options_of(case, replace(self.settings, algorithm="fft"))
        named = halfwave.explain(workload.input, workload.weight, **options).precision
        for settings in self.settings, replace(self.settings, precision=named):
            yield workload.call(runner.our_way(case, settings, layout), backward)

    def _times(self, workload: Workload, backward: bool, meter: Meter) -> list[float]:
        calls = list(self.calls(workload, backward))
        for call in calls:
            call()
        turns = [[meter.time(call).ms for call in calls] for _ in range(_TURNS)]
        direct = []
        if self.data == "flagged":
            for way in peers.ways(workload.case, ["direct"], meter.device, workload.input.dtype):
                call = workload.call(way, backward)
                call()
                direct.append(meter.time(call).ms)
        return [*map(min, zip(*turns, strict=True)), min(direct, default=0)]

    def _repaired(self, workload: Workload, backward: bool) -> float:
        arrange = partial(in_layout, channels_last=self.settings.layouts != ["contiguous"])
        shares = halfwave.repaired_share(
            arrange(workload.input),
            arrange(workload.weight),
            grad_output=arrange(workload.grad_output) if backward else None,
            **runner.options_of(workload.case, self.settings),
        )
        return max(float(share.mean()) for share in shares if share is not None)

    def row(self, backward: bool, meter: Meter) -> Row:
        times = (self._times(workload, backward, meter) for workload in self.workloads)
        ms, named_ms, direct_ms = map(sum, zip(*times, strict=True))
        repaired = statistics.mean(self._repaired(each, backward) for each in self.workloads)
        return Row(self.name, self.data, backward, ms, named_ms, direct_ms, repaired)


def _convnext(layers: list[Operands], device: str, batch: int) -> Iterator[list[Workload]]:
    """Each stage's layers, with their images repeated to fill the batch."""
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    for (channels, *size), stage in itertools.groupby(layers, lambda layer: layer[0].shape[1:]):
        case = Case(f"convnext-t-{size[0]}", batch, channels, tuple(size), (7, 7))
        workloads = []
        for input, weight, grad_output in stage:
            own, items = Workload(case, device, dtype), torch.arange(batch) % len(input)
            own.input.copy_(input.to(device)[items])
            own.weight.copy_(weight)
            own.grad_output.copy_(grad_output.to(device)[items])
            workloads.append(own)
        yield workloads


def main(arguments: list[str]) -> int:
    parser = command.make_plain_parser("price", __doc__)
    add = parser.add_argument
    add("cases", nargs="*", help="names or globs (default: all the device's)")
    add("--data", nargs="+", choices=_DATA, default=_DATA, help="'flagged' has integer filters")
    add("--algorithm", choices=["auto", "fft"], default="fft", help="default: %(default)s")
    add("--layout", choices=LAYOUTS, default="contiguous")
    add("--batch", type=command.positive, help="in place of each case's own")
    add("--activations", default="build/convnext.pt", help="is made if it is missing")
    options = command.parse(parser, arguments)
    device = command.chosen_device(options)
    try:
        chosen = cases.select(options.cases) or [c for c in cases.CASES if c.device == device]
    except ValueError as error:
        parser.error(str(error))
    settings = runner.Settings(
        algorithm=options.algorithm, layouts=[options.layout], batch=options.batch
    )

    def comparisons() -> Iterator[Comparison]:
        for data, case in itertools.product(options.data, chosen):
            # With a filter as long as the input, a direct sum is quadratic.
            if data == "convnext" or (data == "flagged" and case.padding == "causal"):
                continue
            workload = runner.workload_for(case, settings, device)
            if data == "flagged":
                workload.weight.sign_()
            yield Comparison(case.name, data, [workload], settings)
        if "convnext" in options.data:
            batch = options.batch or (128 if device == "cuda" else 8)
            for stage in _convnext(convnext_operands(Path(options.activations)), device, batch):
                yield Comparison(stage[0].case.name, "convnext", stage, settings)

    warm_up(call for each in comparisons() for call in each.calls(each.workloads[0], True))
    print(f"{command.describe(device)}, torch {torch.__version__}")
    print(f"{'case':18} {'data':9} {'pass':8} {'ms':>8} {'named':>8} {'direct':>8} ratio repaired")
    meter, rows = meter_for(device), []
    for comparison in comparisons():
        for row in (comparison.row(backward, meter) for backward in (False, True)):
            rows.append(row)
            print(
                f"{row.case:18} {row.data:9} {'fwd+bwd' if row.backward else 'fwd':8} "
                f"{row.ms:8.4f} {row.named_ms:8.4f} {row.direct_ms:8.3f} "
                f"{row.ms / (row.named_ms + row.direct_ms):5.2f} {row.repaired:8.2%}",
                flush=True,
            )
        command.save(options, [device], rows=rows)
    print(f"Saved {options.out}")
    return 0
