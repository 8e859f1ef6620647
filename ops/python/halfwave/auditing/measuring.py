"""Measures the error, time and cancellation of recorded convolutions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

import torch
from torch import Tensor

from halfwave._measures import milliseconds, ratio, relative_error
from halfwave.auditing.calls import DTYPES, Call
from halfwave.auditing.records import Errors, Trial
from halfwave.auditing.runs import Sample
from halfwave.inspection import error_estimate, explain

NATIVE = ("fp16", "bf16")

_ESTIMATED_FILTERS = 16


def output_change(results: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """The worst relative error among a model's outputs, so that a large one hides no other."""
    if [each.shape for each in results] != [each.shape for each in exact]:
        return math.inf  # A detector, say, that now finds another number of objects.

    def change(result: Tensor, reference: Tensor) -> float:
        masked = reference.isinf() & (result == reference)
        return relative_error(result.masked_fill(masked, 0), reference.masked_fill(masked, 0))

    return max(map(change, results, exact))


def _results(sample: Sample, precision: str, algorithm: str) -> tuple[Tensor, ...]:
    operands = (sample.call.input, sample.call.weight)
    input, weight = (each.detach().requires_grad_() for each in operands)
    output = replace(sample.call, input=input, weight=weight).run(precision, algorithm)
    return output.detach(), *torch.autograd.grad(output, (input, weight), sample.grad_output)


def _cast(sample: Sample, dtype: torch.dtype) -> Sample:
    return Sample(sample.call.to(dtype), sample.grad_output.to(dtype))


def _swapped(weight: Tensor, groups: int) -> Tensor:
    """Exchanges each group's input and output channels."""
    grouped: Tensor = weight.unflatten(0, (groups, -1))
    return grouped.transpose(1, 2).flatten(0, 1)


def _by_filter(call: Call) -> Tensor:
    """The weight as [out_channels, in_channels / groups, ...], which a transposed one is not."""
    return _swapped(call.weight, call.geometry.get("groups", 1)) if call.transposed else call.weight


def _cancellation(call: Call, output: Tensor) -> float:
    """How much smaller the output is than white noise of the input's power would give."""
    axes = tuple(range(2 - call.weight.dim(), 0))
    groups = call.geometry.get("groups", 1)
    weight = _by_filter(call)
    filters, width = weight.shape[:2]
    power = call.input.square().mean(axes).reshape(-1, groups, 1, width).mean(0)
    # Taps that reach into zero padding carry no power, so count the ones that land on the input.
    gain = weight.square().reshape(groups, filters // groups, width, -1)
    taps = (gain * power.unsqueeze(-1)).sum((0, 1, 2)).reshape(1, 1, *call.weight.shape[2:])
    ones = call.input.new_ones(1, 1, *call.input.shape[-len(axes) :])
    spread = replace(call, input=ones, weight=taps, geometry=call.geometry | {"groups": 1})
    expected = spread.run("auto", "auto").mean() / filters
    return ratio(expected.sqrt(), output.square().mean().sqrt())


def _settings(sample: Sample, precisions: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield "auto", "direct"
    if sample.call.input.is_cuda and sample.call.input.dtype == torch.float32:
        yield "fp32", "direct"  # The first may use TF32.
    yield from ((each, "native") for each in NATIVE)
    yield from ((each, "fft") for each in precisions)


def _with_few_filters(sample: Sample) -> Sample:
    groups = sample.call.geometry.get("groups", 1)
    weight = _by_filter(sample.call)
    step = math.ceil(len(weight) / groups / _ESTIMATED_FILTERS)

    def thinned(tensor: Tensor, axis: int) -> Tensor:
        grouped: Tensor = tensor.movedim(axis, 0).unflatten(0, (groups, -1))
        return grouped[:, ::step].flatten(0, 1).movedim(0, axis)

    few = thinned(weight, 0)
    call = replace(sample.call, weight=_swapped(few, groups) if sample.call.transposed else few)
    return Sample(call, thinned(sample.grad_output, 1 - call.weight.dim()))


def _estimate(sample: Sample, precision: str, engine: str) -> Errors:
    """From a spread of each group's filters: float64 spectra of all of them would take minutes."""
    few = _with_few_filters(sample)
    options = few.call.options(precision, engine)
    norms = error_estimate(few.call.input, few.call.weight, **options, grad_output=few.grad_output)
    exact = _results(_cast(few, torch.float64), "auto", "auto")
    sizes = (each.norm() for each in norms if each is not None)
    return Errors(*map(ratio, sizes, (each.norm() for each in exact)))


def _trial(
    sample: Sample, exact: Sequence[Tensor], precision: str, algorithm: str, training: bool
) -> Trial:
    settings = precision, algorithm
    if algorithm == "native":
        sample, settings = _cast(sample, DTYPES[precision]), ("auto", "direct")
    call = sample.call
    engine = explain(call.input, call.weight, **call.options(*settings)).engine
    errors = Errors(*map(relative_error, _results(sample, *settings), exact))
    estimate = _estimate(sample, precision, engine) if algorithm == "fft" else None
    work = (lambda: _results(sample, *settings)) if training else (lambda: call.run(*settings))
    ms = None if engine == "simulated" else milliseconds(work, call.input.device)
    return Trial(precision, algorithm, engine, errors, estimate, ms)


def _worst(first: Errors, second: Errors) -> Errors:
    return Errors(*map(max, astuple(first), astuple(second)))


def _merge(first: Trial, second: Trial) -> Trial:
    return replace(
        first,
        engine=first.engine if second.engine in first.engine else f"{first.engine}+{second.engine}",
        errors=_worst(first.errors, second.errors),
        estimate=first.estimate and second.estimate and _worst(first.estimate, second.estimate),
        ms=first.ms and second.ms and first.ms + second.ms,
    )


def measure(
    samples: Sequence[Sample], precisions: Sequence[str], training: bool
) -> tuple[dict[str, Trial], float]:
    """The trials of one layer by label, and its cancellation ratio, over all of its calls."""
    trials: dict[str, Trial] = {}
    cancellation = 0.0
    for sample in samples:
        with torch.autocast(sample.call.input.device.type, enabled=False):
            wide = _cast(sample, torch.float64)
            exact = _results(wide, "auto", "auto")
            cancellation = max(cancellation, _cancellation(wide.call, exact[0]))
            for precision, algorithm in dict.fromkeys(_settings(sample, precisions)):
                trial = _trial(sample, exact, precision, algorithm, training)
                earlier = trials.get(trial.label)
                trials[trial.label] = _merge(earlier, trial) if earlier else trial
    return trials, cancellation
