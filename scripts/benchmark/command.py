"""What the commands share: their options, the description of the machine, and saving."""

import argparse
import json
import platform
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from benchmark.workload import LAYOUTS
from halfwave.functional import check_settings

FORMAT_VERSION = 1


def positive(text: str) -> int:
    if (value := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be positive, but got {value}")
    return value


def layouts(choice: str) -> list[str]:
    """Those that a value of --layout stands for."""
    return list(LAYOUTS) if choice == "both" else [choice]


def make_plain_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    """A parser with the options of every measuring command. `name` is empty for the cases."""
    parser = argparse.ArgumentParser(f"scripts/bench {name}".strip(), description=description)
    add = parser.add_argument
    out = Path("build", f"bench-{name}.json" if name else "bench.json")
    add("--device", choices=["cpu", "cuda"], help="default: the GPU, if there is one")
    add("--out", type=Path, default=out, help="default: %(default)s")
    return parser


def make_parser(name: str, description: str | None, algorithm: str) -> argparse.ArgumentParser:
    """The same, for a command that times Halfwave at the settings of the user's choice."""
    parser = make_plain_parser(name, description)
    add = parser.add_argument
    add("--precision", default="auto")
    add("--algorithm", default=algorithm, help="default: %(default)s")
    add("--autotune", action="store_true", help="set cudnn.benchmark: minutes on large kernels")
    return parser


def parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    options = parser.parse_args(arguments)
    try:
        if "precision" in options:
            check_settings(options.precision, options.algorithm)
    except ValueError as error:
        parser.error(str(error))
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU: choose --device cpu")
    return options


def chosen_device(options: argparse.Namespace) -> str:
    return options.device or ("cuda" if torch.cuda.is_available() else "cpu")


def cudnn_flags(options: argparse.Namespace) -> Any:
    return torch.backends.cudnn.flags(enabled=True, benchmark=options.autotune, allow_tf32=False)


def describe(device: str) -> str:
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{platform.machine()} with {capability}, {torch.get_num_threads()} threads"


def save(options: argparse.Namespace, devices: list[str], **results: Any) -> None:
    """Writes the results, with the options and the machine that gave them."""
    settings = dict(vars(options))
    path = settings.pop("out")
    record = {
        "version": FORMAT_VERSION,
        "torch": torch.__version__,
        "devices": {device: describe(device) for device in devices},
        "settings": settings,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(record | results, indent=1, default=asdict) + "\n")
    partial.replace(path)
