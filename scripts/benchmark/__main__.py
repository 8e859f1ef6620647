"""Times Halfwave's convolutions beside the best of PyTorch's own ways."""

import argparse
import json
import platform
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchmark import cases, peers, runner
from benchmark.meters import CudaMeter, Meter
from benchmark.table import Table
from halfwave.functional import check_settings

FORMAT_VERSION = 1
_DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", help="names or globs (default: the GPU's cases, or else the CPU's)")
    add("--list", action="store_true", help="show the cases and stop")
    add("--device", choices=["cpu", "cuda"], help="default: the CPU for cpu-*, else the GPU")
    add("--dtype", choices=_DTYPES, help="of the tensors (default: fp32 for cpu-*, else bf16)")
    add("--precision", default="auto")
    add("--algorithm", default="auto")
    add("--layout", choices=["contiguous", "channels-last"], default="contiguous")
    add("--peers", nargs="+", choices=[*peers.installed(), "none"], default=peers.installed())
    add("--autotune", action="store_true", help="let cuDNN search: minutes on large kernels")
    add("--out", type=Path, default=Path("build/bench.json"), help="default: %(default)s")
    return parser


def _chosen_cases(options: argparse.Namespace) -> list[cases.Case]:
    if options.cases or options.list:
        return cases.select(options.cases or ["*"])
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    return [case for case in cases.CASES if case.device == device]


def _describe(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} with {capability}, {torch.get_num_threads()} threads"


def _save(results: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(results, indent=1, default=asdict) + "\n")
    partial.replace(path)


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    try:
        check_settings(options.precision, options.algorithm)
        chosen = _chosen_cases(options)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        for case in chosen:
            input_shape = (case.batch, case.channels, *case.size)
            print(f"{case.name:18} input {input_shape!s:25} weight {case.weight_shape}")
        return 0
    devices = {options.device or case.device for case in chosen}
    if "cuda" in devices and not torch.cuda.is_available():
        parser.error("these cases need a GPU and there is none: choose 'cpu-*' or --device cpu")

    settings = runner.Settings(
        _DTYPES.get(options.dtype),
        options.precision,
        options.algorithm,
        options.layout == "channels-last",
        [name for name in options.peers if name != "none"],
    )
    meters = {device: CudaMeter() if device == "cuda" else Meter() for device in sorted(devices)}
    rates = {device: meter.copy_rate() for device, meter in meters.items()}
    for device, rate in rates.items():
        print(f"{_describe(device)}, torch {torch.__version__}: copies {rate / 1e6:.0f} GB/s")

    rows: list[runner.Row] = []
    recorded = ("precision", "algorithm", "layout", "peers", "autotune")
    results = {
        "version": FORMAT_VERSION,
        "torch": torch.__version__,
        "devices": {device: _describe(device) for device in meters},
        "copy_bytes_per_ms": rates,
        "settings": {name: getattr(options, name) for name in recorded},
        "rows": rows,
    }
    table = Table(settings.peers)
    print(table.header(), flush=True)
    with torch.backends.cudnn.flags(enabled=True, benchmark=options.autotune, allow_tf32=False):
        for case in chosen:
            device = options.device or case.device
            for row in runner.run(case, settings, meters[device], rates[device]):
                rows.append(row)
                print(table.row(row), flush=True)
            _save(results, options.out)
    print(f"{table.footer(rows)}\nSaved {options.out}")
    return int(any(runner.OURS in row.failures for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
