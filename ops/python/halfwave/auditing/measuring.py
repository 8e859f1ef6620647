"""Measures the error and the time of recorded calls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

import torch
from torch import Tensor

from halfwave._measures import milliseconds, relative_error, widened, worst_block_error
from halfwave.auditing import predictions
from halfwave.auditing.calls import DTYPES, Call, Convolution
from halfwave.auditing.records import Errors, Trial
from halfwave.auditing.runs import Sample
from halfwave.functional import is_simulated
from halfwave.inspection import explain

NATIVE = ("fp16", "bf16")

_LEAST_MASK = 9900  # -1e4 is the smallest in use, and bf16 rounds it.
_MASK_GAP = 100


def _change(result: Tensor, reference: Tensor) -> float:
    """Entries that are masked with a huge value are judged apart, or they would hide the rest."""
    kept = ~(reference.isinf() & (result == reference))
    result, reference = result[kept], reference[kept]
    sizes = reference.abs()
    if sizes.numel() and (peak := sizes.max()) > _LEAST_MASK:
        masked = sizes > peak / _MASK_GAP
        if sizes[masked].min() > peak / 2 and sizes[~masked].any():
            rest = _change(result[~masked], reference[~masked])
            return max(rest, relative_error(result[masked], reference[masked]))
    return relative_error(result, reference)


def output_change(results: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """The worst relative error among a model's outputs, so that a large one hides no other."""
    if [each.shape for each in results] != [each.shape for each in exact]:
        return math.inf  # A detector, say, that now finds another number of objects.
    return max(map(_change, results, exact))


def _settings(call: Call, precisions: Sequence[str]) -> Iterator[tuple[str, str]]:
    input = call.operands[0]
    yield "auto", "direct" if isinstance(call, Convolution) else "own"
    if isinstance(call, Convolution) and call.is_real:
        if input.is_cuda and input.dtype == torch.float32:
            yield "fp32", "direct"  # The first may use TF32.
        yield from ((each, "native") for each in NATIVE)
    yield from ((each, "fft") for each in precisions)


def _engine(call: Call, precision: str, algorithm: str) -> str:
    if isinstance(call, Convolution):
        input, weight = (each.real for each in call.operands)
        return explain(input, weight, **call.options(precision, algorithm)).engine
    named = call.settings[0] if algorithm == "own" else precision
    return "simulated" if is_simulated(named, call.operands[0].device) else "-"


def _loss_scale(sample: Sample, exact: Sequence[Tensor]) -> float:
    """What a gradient scaler settles on: the highest power of two that leaves fp16 some room."""
    peak = max(float(each.abs().max()) for each in (sample.grad_output, *exact[1:]))
    return 2.0 ** (14 - math.frexp(peak)[1])


def _trial(
    sample: Sample, exact: Sequence[Tensor], precision: str, algorithm: str, training: bool
) -> Trial:
    call, settings = sample.call, (precision, algorithm)
    if isinstance(call, Convolution) and algorithm == "native":
        call, settings = call.to(DTYPES[precision]), ("auto", "direct")
    dtype = DTYPES[precision] if algorithm == "native" else sample.grad_output.dtype
    scale = _loss_scale(sample, exact) if dtype.to_real() == torch.float16 else 1
    tried = Sample(call, (widened(sample.grad_output) * scale).to(dtype))
    output, *gradients = tried.results(*settings)
    results = output, *(widened(each) / scale for each in gradients)
    errors = Errors(*[*map(relative_error, results, exact), 0.0][:3])
    axes = call.operands[1].dim() - 2 if isinstance(call, Convolution) else 1

    engine = _engine(call, *settings)
    estimate = None
    if isinstance(call, Convolution) and call.is_real and algorithm == "fft":
        estimate = predictions.estimate(call, tried.grad_output, precision, engine)
    work = (lambda: tried.results(*settings)) if training else (lambda: call.run(*settings))
    ms = None if engine == "simulated" else milliseconds(work, output.device)
    worst_block = worst_block_error(output, exact[0], axes)
    return Trial(precision, algorithm, engine, errors, estimate, ms, worst_block)


def _worst(first: Errors, second: Errors) -> Errors:
    return Errors(*map(max, astuple(first), astuple(second)))


def _merge(first: Trial, second: Trial) -> Trial:
    return replace(
        first,
        engine=first.engine if second.engine in first.engine else f"{first.engine}+{second.engine}",
        errors=_worst(first.errors, second.errors),
        estimate=first.estimate and second.estimate and _worst(first.estimate, second.estimate),
        ms=first.ms and second.ms and first.ms + second.ms,
        worst_block=max(first.worst_block or 0.0, second.worst_block or 0.0),
    )


def measure(
    samples: Sequence[Sample], precisions: Sequence[str], training: bool
) -> tuple[dict[str, Trial], float]:
    """The trials of one layer by label, and its cancellation ratio, over all of its calls."""
    trials: dict[str, Trial] = {}
    cancellation = 0.0
    for sample in samples:
        with torch.autocast(sample.grad_output.device.type, enabled=False):
            wide = sample.call.in_float64()
            exact = Sample(wide, widened(sample.grad_output)).results("auto", "auto")
            if isinstance(wide, Convolution) and wide.is_real:
                cancellation = max(cancellation, predictions.cancellation(wide, exact[0]))
            for precision, algorithm in dict.fromkeys(_settings(sample.call, precisions)):
                trial = _trial(sample, exact, precision, algorithm, training)
                earlier = trials.get(trial.label)
                trials[trial.label] = _merge(earlier, trial) if earlier else trial
    return trials, cancellation
