"""Times torch's own convolution on random shapes with AVX2, for `scripts/bench fit`."""

import argparse
import multiprocessing
import os
import resource
import time
from pathlib import Path

import torch

import halfwave
from benchmark import command
from benchmark.direct_times import Record, traits
from benchmark.meters import Call, Meter
from benchmark.shapes import Shape, random_shapes, tensors_for

_MOST_BYTES = 8 << 30  # oneDNN can ask for 25 GB on a small shape.
_MOST_VALUES = 1 << 21
_MOST_WORK = 3e8
_MOST_NOMINAL_SECONDS = 0.4
_ONCE_OVER_MS = 80
_TWICE_OVER_MS = 10


def _passes(shape: Shape) -> list[Call]:
    """Through the direct engine, which is what the model stands for."""
    input, weight, grad_output = tensors_for(shape, "cpu")
    convolve = getattr(halfwave, f"conv{len(shape.size)}d")
    options = shape.options | {"algorithm": "direct"}
    leaves = input.requires_grad_(), weight.requires_grad_()
    output = convolve(*leaves, **options)
    return [
        lambda: [convolve(input.detach(), weight.detach(), **options)],
        lambda: torch.autograd.grad(output, input, grad_output, retain_graph=True),
        lambda: torch.autograd.grad(output, weight, grad_output, retain_graph=True),
    ]


def _milliseconds(call: Call) -> float:
    least = Meter().sample(call).ms
    repeats = 0 if least > _ONCE_OVER_MS else 1 if least > _TWICE_OVER_MS else 3
    return min([least, *(Meter().sample(call).ms for _ in range(repeats))])


def _limit_memory() -> None:
    """Beyond what is mapped already, which under a sanitizer is terabytes."""
    mapped = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (mapped + _MOST_BYTES,) * 2)


def _work(seed: int, seconds: int, out: Path) -> None:
    _limit_memory()
    threads, until = torch.get_num_threads(), time.monotonic() + seconds
    for shape in random_shapes(seed, _MOST_VALUES, _MOST_WORK, long_lines=True):
        if sum(traits(shape, threads).terms) > _MOST_NOMINAL_SECONDS:
            continue
        try:
            record = Record(shape, [_milliseconds(call) for call in _passes(shape)], threads)
        except RuntimeError as error:
            print(f"Left out {shape}: {error}")
            continue
        with out.open("a") as file:
            print(record, file=file)
        if time.monotonic() > until:
            return


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench calibrate-cpu", description=__doc__)
    add = parser.add_argument
    add("--seed", type=command.positive, default=1000, help="default: %(default)s; 0 is the test's")
    add("--seconds", type=command.positive, default=720, help="default: %(default)s")
    add("--out", type=Path, default=Path("build/cpu-direct-times.jsonl"), help="is added to")
    options = parser.parse_args(arguments)
    options.out.parent.mkdir(parents=True, exist_ok=True)

    # The libraries read these as they load, so the work has a process of its own.
    os.environ.update(
        ONEDNN_MAX_CPU_ISA="AVX2", MKL_ENABLE_INSTRUCTIONS="AVX2", ATEN_CPU_CAPABILITY="avx2"
    )
    work = options.seed, options.seconds, options.out
    worker = multiprocessing.get_context("spawn").Process(target=_work, args=work)
    worker.start()
    worker.join()
    print(f"Added to {options.out}")
    return int(bool(worker.exitcode))
