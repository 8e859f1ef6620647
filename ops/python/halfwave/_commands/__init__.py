"""The commands `halfwave` and `halfwave-dft` of an installed package."""

import os
import sys
from pathlib import Path
from typing import NoReturn

import torch

from halfwave._commands import fashion_mnist
from halfwave._library import PACKAGE, cuda_libraries


def _run(name: str) -> NoReturn:
    program = PACKAGE / "bin" / name
    if not program.is_file():
        sys.exit(
            f"error: this Halfwave was built without the program {name}. Install a wheel, or "
            "install CLI11, nlohmann_json and zlib with their headers, and build it again."
        )
    folders = [Path(torch.__file__).with_name("lib"), *(each.parent for each in cuda_libraries())]
    given = os.environ.get("LD_LIBRARY_PATH")
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, filter(None, [*folders, given])))
    os.execv(program, [name, *sys.argv[1:]])


def halfwave() -> NoReturn:
    options = {each.partition("=")[0] for each in sys.argv[1:]}
    has_data = os.environ.get("HALFWAVE_DATA") or options & {"--data", "-h", "--help", "--version"}
    if not has_data and options & {"train", "compare", "study"}:
        os.environ["HALFWAVE_DATA"] = str(fashion_mnist.default_folder())
    _run("halfwave")


def halfwave_dft() -> NoReturn:
    _run("halfwave-dft")
