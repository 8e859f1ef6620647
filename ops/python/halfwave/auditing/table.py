"""An audit as text."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

from halfwave.auditing.records import Layer, Trial
from halfwave.auditing.selection import Criteria


def _line(mark: str, way: str, engine: str, errors: Sequence[str], ms: str, speedup: str) -> str:
    columns = "".join(f"{each:19}" for each in errors)
    return f"{mark:>2} {way:12} {engine:10} {columns}{ms:>9} {speedup:>9}"


def _trial(layer: Layer, trial: Trial, criteria: Criteria) -> str:
    chosen = (trial.precision, trial.algorithm) == (layer.precision, layer.algorithm)
    mark = (">" if chosen else "") + ("" if criteria.accepts(trial) else "!")
    errors = [f"{each:.1e}" for each in astuple(trial.errors)]
    if trial.estimate:
        pairs = zip(errors, astuple(trial.estimate), strict=True)
        errors = [f"{error} ({estimate:.1e})" for error, estimate in pairs]
    times = (f"{trial.ms:.3f}", f"{layer.speedup(trial):.3g}") if trial.ms else ("-", "-")
    return _line(mark, trial.label, trial.engine, errors, *times)


def _heading(layer: Layer) -> str:
    facts = [
        f"input {list(layer.input_shape)}",
        f"weight {list(layer.weight_shape)}",
        f"cancellation {layer.cancellation:.3g}",
    ]
    if layer.calls > 1:
        facts.append(f"{layer.calls} calls")
    if layer.gaussian_gradient:
        facts.append("Gaussian output gradient (none came from the loss)")
    if not layer.convertible:
        facts.append("not convertible")
    return f"{layer.name or '(the model)'}: {', '.join(facts)}"


def layers(layers: Sequence[Layer], criteria: Criteria, device: str) -> str:
    work = "forward and backward" if criteria.training else "forward only"
    lines = [
        f"Relative L2 error against float64 (and its estimate). Times on {device}, {work}.",
        f"> recommended ({criteria.prefer})   ! over the tolerance of {criteria.tolerance:g}",
        "",
        _line("", "", "engine", ["output", "input gradient", "weight gradient"], "ms", "speed-up"),
    ]
    for layer in layers:
        lines += [_heading(layer), *(_trial(layer, t, criteria) for t in layer.trials.values())]
    return "\n".join(lines)


def output_changes(changes: Mapping[str, float]) -> str:
    rows = (f"   {label:12} {change:.1e}" for label, change in changes.items())
    return "\n".join(["", "Change in the model's output, with every convolution as:", *rows])
