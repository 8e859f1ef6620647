"""Joules for one convolution in each precision, and for direct convolution."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

import torch

import halfwave
from benchmark.measure import common, counters
from benchmark.meters import synchronize
from benchmark.workload import in_layout

_CHANNELS, _SIZE = 128, 56
_BATCH = {"cuda": 64, "cpu": 8}
# The tensors' dtype, the precision and the algorithm.
_WAYS = {
    "direct fp32": (torch.float32, "auto", "direct"),
    "direct bf16": (torch.bfloat16, "auto", "direct"),
    "direct bf16, channels-last": (torch.bfloat16, "auto", "direct"),
    "FFT fp64": (torch.float64, "fp64", "fft"),
    "FFT fp32": (torch.float32, "fp32", "fft"),
    "FFT fp16": (torch.bfloat16, "fp16", "fft"),
    "FFT bf16": (torch.bfloat16, "bf16", "fft"),
}


def _watts(counter: counters.Counter, done: Event) -> float:
    """A GPU's count moves about ten times a second, so this times its moves."""
    moves = [(0.0, counter())]
    while not done.wait(0.005):
        if (joules := counter()) != moves[-1][1]:
            moves.append((time.perf_counter(), joules))
    # The first move still counts what came before the work.
    if len(moves) < 4:
        raise OSError("the energy counter moved too seldom: raise --seconds")
    (start, first), (end, last) = moves[2], moves[-1]
    return (last - first) / (end - start)


def measure(
    call: Callable[[], object], device: str, counter: counters.Counter, seconds: float
) -> common.Row:
    call()
    synchronize(device)
    done, calls = Event(), 0
    with ThreadPoolExecutor(1) as sampler:
        power = sampler.submit(_watts, counter, done)
        start = time.perf_counter()
        try:
            while (spent := time.perf_counter() - start) < seconds:
                # Bursts of about 20 ms keep the GPU busy, and its queue short.
                burst = max(round(0.02 * calls / spent), 1) if calls else 1
                for _ in range(burst):
                    call()
                synchronize(device)
                calls += burst
        finally:
            done.set()
    watts = power.result()
    return {"ms": 1e3 * spent / calls, "watts": watts, "joules": watts * spent / calls}


def _rows(device: str, counter: counters.Counter, taps: int, seconds: float) -> list[common.Row]:
    input = torch.randn(_BATCH[device], _CHANNELS, _SIZE, _SIZE, device=device)
    weight = torch.randn(_CHANNELS, 1, taps, taps, device=device)
    rows = []
    for way, (dtype, precision, algorithm) in _WAYS.items():
        call = partial(
            halfwave.conv2d,
            in_layout(input.to(dtype), "channels-last" in way),
            in_layout(weight.to(dtype), "channels-last" in way),
            padding="same",
            groups=_CHANNELS,
            precision=precision,
            algorithm=algorithm,
        )
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            cost = measure(call, device, counter, seconds)
        rows.append(common.show({"device": device, "taps": taps, "way": way} | cost))
    return rows


def main(arguments: list[str]) -> int:
    parser = common.make_parser("energy", __doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each way")
    parser.add_argument("--taps", type=int, nargs="+", default=[7, 31], help="kernel sizes")
    options = parser.parse_args(arguments)
    if not options.seconds > 0 or min(options.taps) < 1:
        parser.error("--seconds and --taps must be positive")
    torch.manual_seed(0)
    rows, unread = [], {}
    for device in common.devices():
        # A virtual machine may show a counter that never moves.
        try:
            counter = counters.nvml() if device == "cuda" else counters.rapl()
            for taps in options.taps:
                rows += _rows(device, counter, taps, options.seconds)
        except OSError as error:
            unread[device] = str(error)
            print(f"The energy of the {device} device cannot be read: {error}")
    return common.save(options, common.devices(), rows=rows, unread=unread)
