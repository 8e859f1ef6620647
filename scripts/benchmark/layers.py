"""Times Halfwave's convolutions beside the best of PyTorch's own ways."""

import argparse

import torch

from benchmark import cases, command, peers, runner
from benchmark.meters import meter_for
from benchmark.table import Table
from benchmark.warm_up import warm_up
from benchmark.workload import LAYOUTS

_DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser("", __doc__, algorithm="auto")
    parser.epilog = (
        "The cases named cpu-* run on the CPU unless --device is given. "
        "The commands host, models, price, sweep and plot each have their own --help."
    )
    add = parser.add_argument
    add("cases", nargs="*", help="names or globs (default: the GPU's cases, or else the CPU's)")
    add("--list", action="store_true", help="show the cases and stop")
    add("--dtype", choices=_DTYPES, help="of the tensors (default: fp32 for cpu-*, else bf16)")
    add("--batch", type=command.positive, help="in place of each case's own")
    add("--layout", choices=[*LAYOUTS, "both"], default="contiguous", help="of Halfwave's tensors")
    add("--peers", nargs="+", choices=[*peers.installed(), "none"], default=peers.installed())
    return parser


def _chosen_cases(options: argparse.Namespace) -> list[cases.Case]:
    if options.cases or options.list:
        return cases.select(options.cases or ["*"])
    return [case for case in cases.CASES if case.device == command.chosen_device(options)]


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = command.parse(parser, arguments)
    try:
        chosen = {case: options.device or case.device for case in _chosen_cases(options)}
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        for case in chosen:
            input_shape = (options.batch or case.batch, case.channels, *case.size)
            print(f"{case.name:18} input {input_shape!s:25} weight {case.weight_shape}")
        return 0
    devices = sorted(set(chosen.values()))
    if "cuda" in devices and not torch.cuda.is_available():
        parser.error("these cases need a GPU and there is none: choose 'cpu-*' or --device cpu")

    settings = runner.Settings(
        _DTYPES.get(options.dtype),
        options.precision,
        options.algorithm,
        command.layouts(options.layout),
        [name for name in options.peers if name != "none"],
        options.batch,
    )
    meters = {device: meter_for(device) for device in devices}
    rates = {device: meter.copy_rate() for device, meter in meters.items()}
    for device, rate in rates.items():
        machine = f"{command.describe(device)}, torch {torch.__version__}"
        print(f"{machine}: copies {rate / 1e6:.0f} GB/s")
    warm_up(
        call for case, device in chosen.items() for call in runner.our_calls(case, settings, device)
    )

    rows: list[runner.Row] = []
    table = Table(settings.peers)
    print(table.header(), flush=True)
    with command.cudnn_flags(options):
        for case, device in chosen.items():
            for row in runner.run(case, settings, meters[device], rates[device]):
                rows.append(row)
                print(table.row(row), flush=True)
            command.save(options, devices, copy_bytes_per_ms=rates, rows=rows)
    print(f"{table.footer(rows)}\nSaved {options.out}")
    return int(any(runner.OURS in row.failures for row in rows))
