"""Times torch's own convolution on random shapes, for `scripts/bench fit`. It needs a GPU."""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path

import torch

from benchmark import command
from benchmark.direct_times import Record
from benchmark.shapes import Shape, random_shapes, tensors_for

_MOST_VALUES = 1 << 26
_MOST_WORK = 1.2e10
_MOST_BYTES = 4 << 30  # That one process holds.
_PLANNING_SECONDS = 4
_SLEEP_CYCLES = 700_000
_ONCE_OVER_MS = 1.0

Passes = list[Callable[[], object]]


def _passes(shape: Shape) -> Passes:
    """The output, the input's gradient and the weight's, each made alone."""
    input, weight, grad_output = tensors_for(shape, "cuda")
    rank = len(shape.size)
    steps = [shape.stride] * rank, shape.padding, [shape.dilation] * rank
    rest = input, weight, None, *steps, False, [0] * rank, shape.groups
    backward = torch.ops.aten.convolution_backward.default
    return [
        lambda: torch.convolution(*rest),
        lambda: backward(grad_output, *rest, [True, False, False]),
        lambda: backward(grad_output, *rest, [False, True, False]),
    ]


def _milliseconds(passes: Passes, flush: torch.Tensor) -> list[float]:
    def sample() -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in passes]
        torch.cuda._sleep(_SLEEP_CYCLES)
        for run, (start, end) in zip(passes, events, strict=True):
            flush.zero_()
            start.record()
            run()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in events]

    first = sample()
    return first if min(first) > _ONCE_OVER_MS else list(map(min, first, sample()))


def _work(seed: int, rounds: int, out: Path, together: Barrier, alone: Lock) -> None:
    """cuDNN takes far longer to plan a shape than to run it, so the processes plan side by side."""
    shapes = random_shapes(seed, _MOST_VALUES, _MOST_WORK, long_lines=True)
    flush = torch.empty(128 << 20, dtype=torch.uint8, device="cuda")
    for _ in range(rounds):
        planned: list[tuple[Shape, Passes]] = []
        together.wait()
        until = time.monotonic() + _PLANNING_SECONDS
        while time.monotonic() < until and torch.cuda.memory_allocated() < _MOST_BYTES:
            shape = next(shapes)
            torch.backends.cudnn.allow_tf32 = shape.tf32
            planned.append((shape, _passes(shape)))
            for run in planned[-1][1]:
                run()
        torch.cuda.synchronize()
        together.wait()
        with alone, out.open("a") as file:
            for shape, passes in planned:
                torch.backends.cudnn.allow_tf32 = shape.tf32
                print(Record(shape, _milliseconds(passes, flush)), file=file)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench calibrate", description=__doc__)
    add = parser.add_argument
    add("--seed", type=command.positive, default=1000, help="of the first process; 0 is the test's")
    add("--rounds", type=command.positive, default=4, help="of about 8 seconds")
    add("--jobs", type=command.positive, default=min(os.cpu_count() or 1, 12), help="of 5 GB each")
    add("--out", type=Path, default=Path("build/gpu-direct-times.jsonl"), help="is added to")
    options = parser.parse_args(arguments)
    if torch.cuda.device_count() == 0:
        parser.error("there is no GPU")
    options.out.parent.mkdir(parents=True, exist_ok=True)

    context = multiprocessing.get_context("fork")
    shared = options.rounds, options.out, context.Barrier(options.jobs, timeout=120), context.Lock()
    seeds = range(options.seed, options.seed + options.jobs)
    workers = [context.Process(target=_work, args=(seed, *shared)) for seed in seeds]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(f"Added to {options.out}")
    return int(any(worker.exitcode for worker in workers))
