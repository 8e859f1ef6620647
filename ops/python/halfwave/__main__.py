"""`python -m halfwave`: checks and times one convolution, and says if it is on the fast path."""

import argparse
import platform
import shutil
import sys
import warnings
from functools import partial

import torch
import torch.nn.functional as F

import halfwave
from halfwave._library import LIBRARY, ops
from halfwave._measures import milliseconds, relative_error

_ENGINES = ("fused", "staged", "vendor", "simulated", "toeplitz", "direct")
_TAPS = 31
# For each device: the input's sizes, its dtype, and the relative error that is allowed.
_TRIALS = {
    "cpu": ((2, 32, 56, 56), torch.float32, 2e-6),
    "cuda": ((64, 128, 56, 56), torch.bfloat16, 4e-3),
}


def _serves(engine: str, device: str) -> bool:
    """Whether it takes a depthwise image, a long line or a dense layer."""
    for input, weight in (
        ((4, 56, 56), (1, 7, 7)),
        ((4, 1 << 17), (1, 1 << 16)),
        ((4, 99), (4, 9)),
    ):
        x, w = (torch.empty(4, *sizes, device=device) for sizes in (input, weight))
        try:
            halfwave.explain(x, w, groups=4 // weight[0], algorithm=engine)
        except RuntimeError:
            continue
        return True
    return False


def _check(device: str) -> bool:
    sizes, dtype, limit = _TRIALS[device]
    input = torch.randn(sizes, device=device, dtype=dtype)
    weight = torch.randn(sizes[1], 1, _TAPS, _TAPS, device=device, dtype=dtype)
    geometry = input, weight, None, 1, _TAPS // 2, 1, sizes[1]
    ours, stock = partial(halfwave.conv2d, *geometry, algorithm="fft"), partial(F.conv2d, *geometry)

    print(f"  engines: {', '.join(each for each in _ENGINES if _serves(each, device))}")
    plan = halfwave.explain(*geometry, algorithm="fft")
    print(
        f"  depthwise {_TAPS}x{_TAPS} on {list(sizes)}, {dtype}: {plan.engine} in {plan.precision}"
    )
    exact = F.conv2d(input[:1].double(), weight.double(), *geometry[2:])
    error = relative_error(ours()[:1], exact)
    print(f"  error against float64: {error:.1e}, {'right' if error < limit else 'WRONG'}")
    stock()
    ms, stock_ms = (milliseconds(each, input.device) for each in (ours, stock))
    print(f"  {ms:.3g} ms, and torch's {stock_ms:.3g} ms: {stock_ms / ms:.1f} times its speed")
    return error < limit


def _gpu_obstacle() -> str | None:
    """Why this machine's NVIDIA card would not run Halfwave's kernels, and what to do."""
    if not torch.cuda.is_available():
        if not shutil.which("nvidia-smi"):
            return None
        if not torch.version.cuda:
            return "this torch has no CUDA. Install a CUDA build of it, and Halfwave again"
        return "torch sees no GPU. Check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES"
    if not ops._has_gpu_engines():
        return "it has no GPU engines. Install a wheel, or build without HALFWAVE_CUDA=OFF"
    if torch.cuda.get_device_capability() < (8, 0):
        return "the GPU kernels need a card from sm_80 on. This one has only cuFFT and cuDNN"
    return None


def main() -> int:
    argparse.ArgumentParser("python -m halfwave", description=__doc__).parse_args()
    python = platform.python_version()
    print(f"Halfwave {halfwave.__version__}, torch {torch.__version__}, Python {python}")
    print(f"Library: {LIBRARY}, {'with' if ops._has_gpu_engines() else 'without'} GPU engines")
    torch.manual_seed(0)
    print(f"CPU: {torch.backends.cpu.get_cpu_capability()}, threads: {torch.get_num_threads()}")
    right = _check("cpu")
    obstacle = _gpu_obstacle()
    if torch.cuda.is_available():
        print(f"GPU: {torch.cuda.get_device_name()}, CUDA {torch.version.cuda}", flush=True)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            right &= _check("cuda")
        failures = (str(each.message) for each in caught if "Falling back" in str(each.message))
        obstacle = obstacle or next(failures, None)
    else:
        print("GPU: none")
    print(f"Not on the fast path: {obstacle}." if obstacle else "This install is on the fast path.")
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
