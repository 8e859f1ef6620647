"""How wrong a result is, and how long a call takes."""

import math
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_ROUND_SECONDS = 0.005
_MOST_ROUNDS = 7
_PATIENCE_SECONDS = 0.2


def ratio(size: Tensor, reference: Tensor) -> float:
    value = 0.0 if size == 0 else float(size / reference)
    return math.inf if math.isnan(value) else value


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def relative_error(result: Tensor, exact: Tensor) -> float:
    return ratio((widened(result) - exact).norm(), exact.norm())


def worst_block_error(result: Tensor, exact: Tensor, axes: int) -> float:
    """The largest relative error in 64 aligned samples of a line, or in 8x8 of a plane."""
    block = (1, 64) if axes == 1 else (8, 8)

    def energies(values: Tensor) -> Tensor:
        planes = values.abs().square().reshape(-1, *(1, *values.shape)[-2:])
        return F.avg_pool2d(planes, block, ceil_mode=True)

    errors = energies(widened(result) - exact)
    ratios = (errors / energies(exact)).masked_fill(errors == 0, 0)
    return float(ratios.nan_to_num(math.inf, math.inf).max().sqrt())


def milliseconds(work: Callable[[], object], device: torch.device) -> float:
    """The median time of `work`, which is warm. Short calls are queued in runs, as in a model."""

    def seconds(repeats: int) -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return (time.perf_counter() - start) / repeats

    deadline = time.perf_counter() + _PATIENCE_SECONDS
    rounds = [seconds(1)]
    repeats = math.ceil(_ROUND_SECONDS / rounds[0])
    while len(rounds) < _MOST_ROUNDS and time.perf_counter() < deadline:
        rounds.append(seconds(repeats))
    return 1e3 * statistics.median(rounds)
