"""What a real convolution's operands foretell of its error."""

import math
from dataclasses import replace

from torch import Tensor

from halfwave._measures import ratio, widened
from halfwave.auditing.calls import Convolution
from halfwave.auditing.records import Errors
from halfwave.auditing.runs import Sample
from halfwave.inspection import error_estimate

_ESTIMATED_FILTERS = 16


def _swapped(weight: Tensor, call: Convolution) -> Tensor:
    """Between a layer's own weight and [out_channels, in_channels / groups, ...]."""
    grouped: Tensor = weight.unflatten(0, (call.arguments.get("groups", 1), -1))
    return grouped.transpose(1, 2).flatten(0, 1) if call.transposed else weight


def cancellation(call: Convolution, output: Tensor) -> float:
    """How much smaller the output is than white noise of the input's power would give."""
    input, weight = call.operands[0], _swapped(call.operands[1], call)
    axes = tuple(range(2 - weight.dim(), 0))
    groups = call.arguments.get("groups", 1)
    filters, width = weight.shape[:2]
    power = input.square().mean(axes).reshape(-1, groups, 1, width).mean(0)
    # Taps that reach into zero padding carry no power, so count the ones that land on the input.
    gain = weight.square().reshape(groups, filters // groups, width, -1)
    taps = (gain * power.unsqueeze(-1)).sum((0, 1, 2)).reshape(1, 1, *weight.shape[2:])
    ones = input.new_ones(1, 1, *input.shape[-len(axes) :])
    spread = replace(call, operands=(ones, taps), arguments=call.arguments | {"groups": 1})
    expected = spread.run("auto", "auto").mean() / filters
    return ratio(expected.sqrt(), output.square().mean().sqrt())


def estimate(call: Convolution, grad_output: Tensor, precision: str, engine: str) -> Errors:
    """From a spread of each group's filters: float64 spectra of all of them would take minutes."""
    input, weight = call.operands[0], _swapped(call.operands[1], call)
    groups = call.arguments.get("groups", 1)
    step = math.ceil(len(weight) / groups / _ESTIMATED_FILTERS)

    def thinned(tensor: Tensor, axis: int) -> Tensor:
        grouped: Tensor = tensor.movedim(axis, 0).unflatten(0, (groups, -1))
        return grouped[:, ::step].flatten(0, 1).movedim(0, axis)

    few, gradient = _swapped(thinned(weight, 0), call), thinned(grad_output, 1 - weight.dim())
    norms = error_estimate(input, few, **call.options(precision, engine), grad_output=gradient)
    wide = replace(call, operands=(input, few)).in_float64()
    exact = Sample(wide, widened(gradient)).results("auto", "auto")
    sizes = (each.norm() for each in norms if each is not None)
    return Errors(*map(ratio, sizes, (each.norm() for each in exact)))
