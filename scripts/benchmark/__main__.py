"""Chooses the command. With none, the cases are measured."""

import importlib
import sys
import warnings

# Only the chosen one is imported, so that measuring needs no matplotlib.
_COMMANDS = (
    "auto",
    "bank",
    "calibrate",
    "calibrate-cpu",
    "fit",
    "fourier",
    "freeze",
    "host",
    "measure",
    "models",
    "plot",
    "price",
    "sequences",
    "sweep",
)


def main(arguments: list[str]) -> int:
    # A kernel that fails must not be timed as another engine.
    warnings.filterwarnings("error", "Falling back", RuntimeWarning)
    name = "layers"
    if arguments and arguments[0] in _COMMANDS:
        name, *arguments = arguments
    elif arguments and arguments[0].startswith(("fno", "rfft2")):
        name = "fourier"
    status: int = importlib.import_module(f"benchmark.{name.replace('-', '_')}").main(arguments)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
