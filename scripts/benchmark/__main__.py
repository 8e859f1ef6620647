"""Chooses the command. With none, the cases are measured."""

import importlib
import sys

# Only the chosen one is imported, so that plotting needs no library and measuring no matplotlib.
_COMMANDS = (
    "auto",
    "bank",
    "calibrate",
    "calibrate-cpu",
    "fit",
    "host",
    "measure",
    "models",
    "plot",
    "sweep",
)


def main(arguments: list[str]) -> int:
    name = "layers"
    if arguments and arguments[0] in _COMMANDS:
        name, *arguments = arguments
    status: int = importlib.import_module(f"benchmark.{name.replace('-', '_')}").main(arguments)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
