"""Times whole training steps, before and after `halfwave.convert`."""

import argparse
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import halfwave
from benchmark import command, networks
from benchmark.meters import synchronize
from benchmark.warm_up import warm_up
from benchmark.workload import LAYOUTS

VARIANTS = ("stock", "converted", "limit")  # The limit has no depthwise layers.


@dataclass(frozen=True)
class Model:
    build: Callable[[], torch.nn.Module]
    batch: int
    target: float  # Speed-up of the best converted step over the best stock one.


MODELS = {
    "replknet-31b": Model(networks.replknet, 64, 6),
    "convnext-tiny": Model(partial(networks.from_timm, "convnext_tiny"), 128, 1.12),
    "resnet-50": Model(partial(networks.from_timm, "resnet50"), 128, 1),
    "dense-stack": Model(networks.dense_stack, 128, 1),
}
_IMAGE_SIZE = 224


@dataclass
class Row:
    model: str
    variant: str
    layout: str
    ms: float | None = None
    host_ms: float | None = None  # Until the step is queued. Near `ms`, the host is the limit.
    first_loss: float | None = None  # Stock and converted start alike, so theirs should agree.
    failure: str | None = None


class _Training:
    """One row's network, with a batch of noise and an optimiser."""

    def __init__(self, row: Row, options: argparse.Namespace) -> None:
        model = MODELS[row.model]
        batch = options.batch or model.batch
        self._device = command.chosen_device(options)
        torch.manual_seed(0)
        with torch.device(self._device):
            self._images = torch.randn(batch, 3, options.size, options.size)
            self._labels = torch.randint(networks.CLASSES, (batch,))
            self._network = model.build()
        if row.variant == "converted":
            halfwave.convert(
                self._network,
                layers=options.layers,
                precision=options.precision,
                algorithm=options.algorithm,
            )
        elif row.variant == "limit":
            networks.without_depthwise(self._network)
        if row.layout == "channels-last":
            self._images = self._images.contiguous(memory_format=torch.channels_last)
            self._network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._forward: Callable[[Tensor], Tensor] = self._network
        if options.compile:
            torch.compiler.reset()
            # `Module.compile` leaves a Sequential of torch's own layers as it is.
            self._forward = torch.compile(self._network)
        self._optimiser = torch.optim.AdamW(self._network.parameters(), lr=1e-4, fused=True)

    def differentiate(self) -> Tensor:
        self._optimiser.zero_grad()
        with torch.autocast(self._device, torch.bfloat16):
            loss = F.cross_entropy(self._forward(self._images), self._labels)
        loss.backward()
        return loss.detach()

    def step(self) -> Tensor:
        loss = self.differentiate()
        self._optimiser.step()
        return loss


def _measure(row: Row, options: argparse.Namespace) -> None:
    """The mean wall time of steps that follow each other, so the host's gaps count."""
    device = command.chosen_device(options)
    training = _Training(row, options)
    row.first_loss = float(training.step())
    training.step()  # The first to run beside the optimiser's state, so it still allocates.
    synchronize(device)
    start = time.perf_counter()
    for _ in range(options.steps):
        loss = training.step()
    queued = time.perf_counter()
    synchronize(device)
    end = time.perf_counter()
    if not math.isfinite(float(loss)):
        raise RuntimeError("the loss is not finite")
    row.ms, row.host_ms = (1e3 * (each - start) / options.steps for each in (end, queued))


def speedup(rows: list[Row], model: str) -> float | None:
    """Of the best converted step over the best stock one."""
    stock, converted = (
        [row.ms for row in rows if (row.model, row.variant) == (model, variant) and row.ms]
        for variant in ("stock", "converted")
    )
    return min(stock) / min(converted) if stock and converted else None


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser("models", __doc__, algorithm="auto")
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS)[:2])
    add("--rows", nargs="+", choices=VARIANTS, default=VARIANTS, help="limit: no depthwise layers")
    add("--layout", choices=[*LAYOUTS, "both"], default="both")
    add("--batch", type=command.positive, help="in place of each model's own")
    add("--size", type=command.positive, default=_IMAGE_SIZE, help="of the images")
    add("--compile", action="store_true", help="with torch.compile")
    add("--layers", choices=["all"], help="to convert; default: those that can gain")
    add("--steps", type=command.positive, default=4, help="timed, after two that are not")
    return parser


def _line(row: Row) -> str:
    name = f"{row.model:14}{row.variant:10}{row.layout:14}"
    if row.failure:
        return f"{name} failed: {row.failure}"
    return f"{name}{row.ms:8.1f}{row.host_ms:9.1f}{row.first_loss:12.4f}"


def main(arguments: list[str]) -> int:
    options = command.parse(_parser(), arguments)
    device = command.chosen_device(options)
    rows = [
        Row(model, variant, layout)
        for model in options.models
        for variant in options.rows
        for layout in command.layouts(options.layout)
    ]
    print(f"{command.describe(device)}, torch {torch.__version__}: AdamW under bf16 autocast")
    print(f"{'ms':>46}{'host ms':>9}{'first loss':>12}", flush=True)

    def run_once(row: Row) -> None:
        with torch.compiler.set_stance("force_eager"):
            _Training(row, options).differentiate()

    warm_up(partial(run_once, row) for row in rows if row.variant == "converted")
    for row in rows:
        try:
            with command.cudnn_flags(options):
                _measure(row, options)
        except (RuntimeError, ValueError) as error:
            row.failure = str(error)
        print(_line(row), flush=True)
        speedups = {model: speedup(rows, model) for model in options.models}
        command.save(options, [device], rows=rows, speedups=speedups)

    has_target = device == "cuda" and options.batch is None and options.size == _IMAGE_SIZE
    for model, ratio in speedups.items():
        if ratio:
            target = f" (target {MODELS[model].target})" if has_target else ""
            print(f"{model}: the best converted step is {ratio:.2f} times as fast{target}")
    print(f"Saved {options.out}")
    return int(any(row.failure for row in rows))
