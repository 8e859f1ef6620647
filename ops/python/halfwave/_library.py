"""Loads the shared library, which registers the operators in `torch.ops.halfwave`."""

import ctypes
import os
import warnings
from pathlib import Path

import torch

_REBUILD = (
    "Install the wheel for this torch, or build it: in Halfwave's source folder, run\n"
    "    pip install --no-build-isolation --force-reinstall --no-deps ."
)


PACKAGE = Path(__file__).parent
cmake_prefix_path = str(PACKAGE)


def cuda_libraries() -> list[Path]:
    """Those that torch's wheels bring, and that ours links. torch may lie in another folder."""
    wheels = Path(torch.__file__).parents[1] / "nvidia"
    major = (torch.version.cuda or "").partition(".")[0]
    return [
        file
        for name in (f"cudart.so.{major}", f"nvrtc.so.{major}")
        for file in wheels.glob(f"*/lib/lib{name}")
    ]


def load(library: Path) -> None:
    """Opens `library` if it was built for the running torch, whose C++ ABI changes each release."""
    stamp = library.with_name("torch_version.txt")
    for file in (library, stamp):
        if not file.is_file():
            raise ImportError(f"Halfwave's library is incomplete: {file} is missing. {_REBUILD}")
    built_for = stamp.read_text().strip()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"{library} was built for torch {built_for}, "
            f"but this is torch {torch.__version__}. {_REBUILD}"
        )
    for file in cuda_libraries():
        ctypes.CDLL(str(file))
    torch.ops.load_library(str(library))


LIBRARY = Path(os.environ.get("HALFWAVE_LIBRARY") or PACKAGE / "lib/libhalfwave.so")
load(LIBRARY)
ops = torch.ops.halfwave

# The library warns through this operator, so that Python's filters apply.
_warning = torch.library.Library("halfwave", "FRAGMENT")
_warning.define("_warn(str message) -> ()")
_warning.impl("_warn", lambda message: warnings.warn(message, RuntimeWarning, stacklevel=1), "CPU")
