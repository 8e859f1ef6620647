"""Times the host's part of a call, beside that of torch's own convolution."""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

import halfwave
from benchmark import command
from benchmark.meters import synchronize

TARGET = 1.1  # Times torch's, at most.
PASSES = ("forward", "recorded", "with backward")

# A GPU has little to do for this layer, and queues a whole burst without making the host wait.
_INPUT_SHAPE = (2, 32, 14, 14)
_TAPS = 7
_BURST = 50

Convolve = Callable[[Tensor], Tensor]


@dataclass
class Row:
    interface: str
    work: str  # One of PASSES.
    torch_us: float
    halfwave_us: float
    ratio: float


def _pass(work: str, convolve: Convolve, input: Tensor, weight: Tensor) -> Callable[[], object]:
    if work != "with backward":
        return lambda: convolve(input)
    grad_output = torch.ones_like(input)
    return lambda: torch.autograd.grad(convolve(input), (input, weight), grad_output)


def _microseconds(calls: list[Callable[[], object]], device: str, rounds: int) -> list[float]:
    """The median over bursts for each call. They take turns, so a slow spell meets them all."""

    def burst(call: Callable[[], object]) -> float:
        synchronize(device)
        start = time.perf_counter()
        for _ in range(_BURST):
            call()
        return 1e6 * (time.perf_counter() - start) / _BURST

    _warming, *samples = [[burst(call) for call in calls] for _ in range(1 + rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def main(arguments: list[str]) -> int:
    parser = command.make_parser("host", __doc__, algorithm="auto")
    parser.add_argument("--rounds", type=command.positive, default=40, help=f"of {_BURST} calls")
    options = command.parse(parser, arguments)
    device = command.chosen_device(options)
    precision, algorithm = options.precision, options.algorithm

    torch.manual_seed(0)
    channels, padding = _INPUT_SHAPE[1], _TAPS // 2
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    input = torch.randn(_INPUT_SHAPE, device=device, dtype=dtype, requires_grad=True)
    stock = torch.nn.Conv2d(channels, channels, _TAPS, padding=padding, groups=channels, bias=False)
    weight = stock.to(device, dtype).weight
    interfaces: dict[str, list[Convolve]] = {
        "function": [
            lambda x: F.conv2d(x, weight, None, 1, padding, 1, channels),
            lambda x: halfwave.conv2d(
                x, weight, None, 1, padding, 1, channels, precision=precision, algorithm=algorithm
            ),
        ],
        # A shallow copy shares the weight.
        "module": [
            stock,
            halfwave.convert(
                copy.copy(stock), layers="all", precision=precision, algorithm=algorithm
            ),
        ],
    }
    engine = halfwave.explain(
        input, weight, None, 1, padding, 1, channels, precision=precision, algorithm=algorithm
    ).engine
    print(f"{command.describe(device)}, torch {torch.__version__}")
    print(f"Microseconds a call: input {_INPUT_SHAPE}, depthwise {_TAPS}x{_TAPS}, engine {engine}")
    print(f"{'':23} {'torch':>8} {'halfwave':>8} {'ratio':>6}")

    rows = []
    for interface, pair in interfaces.items():
        for work in PASSES:
            calls = [_pass(work, convolve, input, weight) for convolve in pair]
            with command.cudnn_flags(options), torch.set_grad_enabled(work != "forward"):
                theirs, ours = _microseconds(calls, device, options.rounds)
            rows.append(Row(interface, work, theirs, ours, ours / theirs))
            # On the CPU these times include the convolution itself.
            verdict = "" if device == "cpu" else " met" if ours <= TARGET * theirs else " MISS"
            print(f"{interface:9}{work:14} {theirs:8.1f} {ours:8.1f} {ours / theirs:6.2f}{verdict}")
    command.save(options, [device], engine=engine, rows=rows)
    print(f"Saved {options.out}")
    return 0
