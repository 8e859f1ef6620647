"""`python -m halfwave.precompile`: compiles a model's kernels for a named card, with no GPU."""

import argparse
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from torch._subclasses import fake_tensor

from halfwave._library import ops
from halfwave.warming import CallRecorder, record_step

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


@contextmanager
def rehearsal(card: str, *, compiles: bool) -> Iterator[list[str]]:
    """In it, calls on meta tensors note the card's kernels, whose names it lists at its end."""
    names: list[str] = []
    ops._begin_rehearsal(card)
    try:
        yield names
        names += ops._rehearsed_kernels(compiles)
    finally:
        ops._begin_rehearsal(None)


def _steps(returned: Any) -> Iterator[tuple[Any, ...]]:
    is_many = isinstance(returned, list | Iterator)
    for step in returned if is_many else [returned]:
        if not (isinstance(step, tuple) and step and isinstance(step[0], torch.nn.Module)):
            raise SystemExit(
                "error: each step must be a tuple (model, input, ...), but one is a "
                + type(step).__name__
            )
        yield step


def _record(step: tuple[Any, ...], options: argparse.Namespace) -> CallRecorder:
    """On the CPU, since autocast passes over meta tensors."""
    sizes_only = fake_tensor.FakeTensorMode(allow_non_fake_inputs=True)
    with (
        nullcontext() if options.with_values else sizes_only,
        torch.set_grad_enabled(not options.no_grad),
        torch.autocast("cpu", _AUTOCAST.get(options.autocast), enabled=bool(options.autocast)),
    ):
        try:
            return record_step(step[0], step[1:], {})
        except (
            fake_tensor.DataDependentOutputException,
            fake_tensor.DynamicOutputShapeException,
        ) as error:
            raise SystemExit(
                f"error: the model needs its tensors' values for {error.func}. Add --with-values"
            ) from None


def _compile(recorders: Iterable[CallRecorder], card: str) -> int:
    requests = set().union(*(each.requests for each in recorders))
    with rehearsal(card, compiles=True) as kernels:
        for request in requests:
            request._replace(device="meta").run()
    return len(kernels)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m halfwave.precompile", description=__doc__)
    add = parser.add_argument
    add("function", help="module:name of one that returns (model, input, ...), or yields several")
    add("--card", required=True, choices=ops._card_names())
    add("--out", required=True, type=Path, help="the folder, for HALFWAVE_CACHE_DIR")
    add("--autocast", choices=_AUTOCAST, help="as the model will run")
    add("--no-grad", action="store_true", help="leave out the backward pass")
    add("--with-values", action="store_true", help="run the other layers too, which is slower")
    return parser


def main(arguments: list[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    if not ops._has_gpu_engines():
        parser.error("this Halfwave was built without GPU engines")
    try:
        function = pkgutil.resolve_name(options.function)
        options.out.mkdir(parents=True, exist_ok=True)
    except (ImportError, AttributeError, ValueError, OSError) as error:
        parser.error(str(error))
    if not callable(function):
        parser.error(f"{options.function} is not a function: give module:name")
    if not os.access(options.out, os.W_OK):
        parser.error(f"{options.out} cannot be written")

    os.environ["HALFWAVE_CACHE_DIR"] = str(options.out)
    recorders = [_record(step, options) for step in _steps(function())]
    if not any(each.requests for each in recorders):
        sys.exit("error: the model has nothing to compile. It is not converted, or no layer suits")
    count = _compile(recorders, options.card)
    if len(list(options.out.glob("*.cubin"))) < count:
        sys.exit(f"error: not all kernels could be written to {options.out}")
    print(f"Kernels for {options.card} in {options.out}: {count}")


if __name__ == "__main__":
    main()
