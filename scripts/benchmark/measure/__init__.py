"""The measurements of docs/benchmarks.md. Each saves JSON, from which `plot` draws."""

import argparse
import importlib

_COMMANDS = ("fft", "radices", "dft", "transfer", "energy", "rounding", "threads", "plot")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench measure", description=__doc__)
    parser.add_argument("command", choices=_COMMANDS, help="each has its own --help")
    name = parser.parse_args(arguments[:1]).command
    status: int = importlib.import_module(f"benchmark.measure.{name}").main(arguments[1:])
    return status
