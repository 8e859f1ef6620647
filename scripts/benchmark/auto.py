"""Tests algorithm="auto" on random shapes, against torch's two ways and against each engine."""

import argparse
import itertools
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

import halfwave
from benchmark import command
from benchmark.meters import Call, Meter, meter_for
from benchmark.peers import fft_layer
from benchmark.shapes import Shape, random_shapes, tensors_for, wide_shapes
from benchmark.warm_up import warm_up

PEERS = "torch", "torch.fft"
LEAST_OF_PEER = 0.9  # Of the better one's speed, on every shape.
MOST_OF_BEST = 1.2  # Times the best engine's time, on nine shapes in ten.

_LIMITS = {"cuda": (1 << 26, 2.5e10), "cpu": (1 << 21, 3e8)}  # Values in a tensor, and work.
_ROUNDS = 41
_NO_CHANCE = 2  # An engine's estimate over the better peer's measured time.
_HOPELESS = 1.5  # An engine this much slower than the best gets few samples.
# So many rounds are enough, once "auto" has run for so many ms. Events jitter by about 0.5 us.
_ENOUGH = {3: 10, 7: 0.4}

Wanted = tuple[int, ...]  # The gradients to make after the output: 0 is the input's.
_PASSES: dict[Wanted, list[str]] = {(): ["output"], (0, 1): ["output", "grad_input", "grad_weight"]}


@dataclass
class Row:
    shape: str
    backward: bool
    ms: dict[str, float]  # Of the peers, each engine with a chance, "auto" and "timed".
    host_ms: dict[str, float]
    estimated_ms: dict[str, list[float]]  # Of each engine that was compared, for each result.
    choices: dict[str, list[str]]  # The engines of the output and the gradients.

    def of_peer(self, way: str) -> float:
        return min(self.ms[name] for name in PEERS if name in self.ms) / self.ms[way]

    def of_best(self, way: str) -> float:
        return self.ms[way] / min(ms for name, ms in self.ms.items() if name not in self.choices)


@contextmanager
def _flags(shape: Shape, timed: bool) -> Iterator[None]:
    # With a limit of 1, cuDNN keeps the kernel that it takes without a search.
    with torch.backends.cudnn.flags(
        enabled=True, benchmark=timed, benchmark_limit=1, allow_tf32=shape.tf32
    ):
        yield


def _call(shape: Shape, tensors: list[Tensor], way: str, wanted: Wanted) -> Call:
    name = f"conv{len(shape.size)}d"
    peers = {"torch": getattr(torch, name), "torch.fft": fft_layer}
    ours = partial(getattr(halfwave, name), algorithm=way.replace("timed", "auto"))
    convolve: Callable[..., Tensor] = partial(peers.get(way, ours), **shape.options)
    input, weight = (tensors[i].detach().requires_grad_(i in wanted) for i in range(2))
    leaves = [(input, weight)[i] for i in wanted]
    if not wanted:
        return lambda: [convolve(input, weight)]
    return lambda: torch.autograd.grad(convolve(input, weight), leaves, tensors[2])


def _peers(shape: Shape, device: str) -> list[str]:
    """Those that take neither minutes nor all of the memory. There is always one."""
    most_values, most_work = _LIMITS[device]
    by_fft = shape.spectra <= 4 * most_values
    return ["torch"] * (shape.work <= most_work or not by_fft) + ["torch.fft"] * by_fft


def _rivals(shape: Shape, meter: Meter) -> dict[str, list[Wanted]]:
    """The FFT engines that have a chance against the peers, and the passes in which they have one.

    Compiling and running the others would take most of the time. The peers are measured, so no
    fault in the model of direct convolution can hide an engine.
    """
    tensors = tensors_for(shape, meter.device)
    plan = halfwave.explain(tensors[0], tensors[1], **shape.options, algorithm="fft")
    rivals: dict[str, list[Wanted]] = {engine: [] for engine in plan.output.seconds}
    for wanted, results in _PASSES.items():
        calls = [_call(shape, tensors, way, wanted) for way in _peers(shape, meter.device)]
        with _flags(shape, timed=False):
            for call in calls:
                call()
            seconds = 1e-3 * min(meter.sample(call).ms for call in calls)
        for engine, passes in rivals.items():
            estimates = (getattr(plan, each).seconds.get(engine, 0) for each in results)
            if sum(estimates) < _NO_CHANCE * seconds:
                passes.append(wanted)
    return rivals


def _warm_up_calls(
    shape: Shape, rivals: dict[str, list[Wanted]], device: str, timed: bool
) -> Iterator[Call]:
    tensors = tensors_for(shape, device)
    for way, passes in {**rivals, "auto": list(_PASSES)}.items():
        alone = [(0,), (1,)] if timed and passes and way != "auto" else []
        for wanted in (*passes, *alone):
            yield _call(shape, tensors, way, wanted)


def _choices(
    shape: Shape, tensors: list[Tensor], timed: bool, backward: bool
) -> list[halfwave.EngineChoice]:
    with _flags(shape, timed):
        plan = halfwave.explain(tensors[0], tensors[1], **shape.options)
    return [plan.output, plan.grad_input, plan.grad_weight] if backward else [plan.output]


def _measure(
    shape: Shape, rivals: dict[str, list[Wanted]], autos: list[str], meter: Meter
) -> Iterator[Row]:
    tensors = tensors_for(shape, meter.device)
    for wanted in _PASSES:
        backward = bool(wanted)
        engines = (engine for engine in rivals if wanted in rivals[engine])
        ways = [*_peers(shape, meter.device), *autos, *engines]
        calls = {way: _call(shape, tensors, way, wanted) for way in ways}
        ms: dict[str, list[float]] = {way: [] for way in ways}
        host_ms: dict[str, list[float]] = {way: [] for way in ways}
        running = ways
        # The ways take turns, so that a slow spell meets them all.
        for turn in range(_ROUNDS):
            for way in running:
                with _flags(shape, way == "timed"):
                    if turn == 0:
                        calls[way]()
                    timing = meter.sample(calls[way])
                ms[way].append(timing.ms)
                host_ms[way].append(timing.host_ms)
            hopeless = _HOPELESS * min(map(min, ms.values())) * (3 if turn < 2 else 1)
            running = [way for way in running if way in autos or min(ms[way]) < hopeless]
            if any(turn + 1 >= n and sum(ms[autos[0]]) > spent for n, spent in _ENOUGH.items()):
                break
        medians = ({way: statistics.median(each[way]) for way in ways} for each in (ms, host_ms))
        choices = {way: _choices(shape, tensors, way == "timed", backward) for way in autos}
        estimates = [each.seconds for each in choices["auto"]]
        for_all = [engine for engine in estimates[0] if all(engine in each for each in estimates)]
        yield Row(
            str(shape),
            backward,
            next(medians),
            next(medians),
            {engine: [1e3 * each[engine] for each in estimates] for engine in for_all},
            {way: [each.engine for each in chosen] for way, chosen in choices.items()},
        )


def _line(row: Row) -> str:
    times = " ".join(f"{way} {ms:.4f}" for way, ms in row.ms.items() if way not in row.choices)
    verdicts = (
        f"{way} ({' '.join(engines)}) {row.of_peer(way):.2f}"
        + " MISS" * (row.of_peer(way) < LEAST_OF_PEER)
        + f" {row.of_best(way):.2f}"
        + " FAR" * (row.of_best(way) > MOST_OF_BEST)
        for way, engines in row.choices.items()
    )
    return f"{row.shape:52}{'fwd+bwd' if row.backward else 'fwd':8}{times} | {' | '.join(verdicts)}"


def _summary(rows: list[Row], way: str) -> str:
    speeds = [row.of_peer(way) for row in rows]
    worst = min(rows, key=lambda row: row.of_peer(way))
    return (
        f"{way:6}{'fwd+bwd' if rows[0].backward else 'fwd':8}"
        f"of the peer's speed: least {min(speeds):.2f} ({worst.shape}), geometric mean "
        f"{statistics.geometric_mean(speeds):.2f}, "
        f"{sum(each < LEAST_OF_PEER for each in speeds)} under {LEAST_OF_PEER}; "
        f"{sum(row.of_best(way) <= MOST_OF_BEST for row in rows)} of {len(rows)} "
        f"within {MOST_OF_BEST} of the best engine, "
        f"worst {max(row.of_best(way) for row in rows):.2f}"
    )


def _parser() -> argparse.ArgumentParser:
    parser = command.make_plain_parser("auto", __doc__)
    add = parser.add_argument
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--count", type=command.positive, default=100, help="of shapes; default: %(default)s")
    add("--timed", action="store_true", help="also choose by timing, as cudnn.benchmark does")
    add("--peers-only", action="store_true", help="time no engine by name, which is far quicker")
    return parser


def _sweep(options: argparse.Namespace) -> None:
    device = command.chosen_device(options)
    layers = random_shapes(options.seed, *_LIMITS[device])
    both = zip(layers, wide_shapes(options.seed, _LIMITS[device][0]), strict=True)
    shapes = list(itertools.islice(itertools.chain.from_iterable(both), options.count))
    autos = ["auto", "timed"] if options.timed else ["auto"]
    print(f"{command.describe(device)}, torch {torch.__version__}: medians in ms", flush=True)
    meter = meter_for(device)
    rivals = {shape: {} if options.peers_only else _rivals(shape, meter) for shape in shapes}
    for tf32 in (False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=tf32):
            warm_up(
                call
                for shape in shapes
                if shape.tf32 == tf32
                for call in _warm_up_calls(shape, rivals[shape], device, options.timed)
            )

    rows: list[Row] = []
    for shape in shapes:
        for row in _measure(shape, rivals[shape], autos, meter):
            rows.append(row)
            print(_line(row), flush=True)
        command.save(options, [device], rows=rows)
    for way, backward in itertools.product(autos, (False, True)):
        print(_summary([row for row in rows if row.backward == backward], way))
    print(f"Saved {options.out}")


def main(arguments: list[str]) -> int:
    options = command.parse(_parser(), arguments)
    with torch.autograd.set_multithreading_enabled(False):  # cuDNN plans anew on each thread.
        _sweep(options)
    return 0
