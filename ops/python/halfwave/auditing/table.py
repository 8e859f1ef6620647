"""An audit as text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import astuple

from halfwave.auditing.records import Layer, Trial
from halfwave.auditing.selection import Criteria

_MOST_NAMES = 3
_SPOILT_BLOCK = 0.1


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _line(mark: str, way: str, engine: str, errors: Sequence[str], *figures: str) -> str:
    columns = "".join(f"{each:19}" for each in errors)
    return f"{mark:>2} {way:12} {engine:10} {columns}" + "".join(f"{each:>12}" for each in figures)


def _is_chosen(layer: Layer, trial: Trial) -> bool:
    return (trial.precision, trial.algorithm) == (layer.precision, layer.algorithm)


def _trial(layer: Layer, trial: Trial, criteria: Criteria) -> str:
    accepted = criteria.for_layer(layer.trials).accepts(trial)
    mark = (">" if _is_chosen(layer, trial) else "") + ("" if accepted else "!")
    errors = [f"{each:.1e}" for each in astuple(trial.errors)]
    if trial.estimate:
        pairs = zip(errors, astuple(trial.estimate), strict=True)
        errors = [f"{error} ({estimate:.1e})" for error, estimate in pairs]
    if not layer.weight_shape:
        errors[2] = "-"
    block = "-" if trial.worst_block is None else f"{trial.worst_block:.1e}"
    times = (f"{trial.ms:.3f}", f"{layer.speedup(trial):.3g}") if trial.ms else ("-", "-")
    return _line(mark, trial.label, trial.engine, errors, block, *times)


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    return ", ".join(f"'{name}'" for name in names[:_MOST_NAMES]) + more


def summary(
    layers: Sequence[Layer],
    changes: Mapping[str, float],
    skipped: Mapping[str, str],
    criteria: Criteria,
) -> str:
    chosen = {
        layer.name: trial
        for layer in layers
        for trial in layer.trials.values()
        if _is_chosen(layer, trial)
    }
    counts = Counter(trial.label for trial in chosen.values())
    lines = [
        f"Measured {len(layers)} of the model's convolutions and transforms, and skipped "
        f"{len(skipped)}.",
        f"Recommended ({criteria.prefer}): "
        + ", ".join(f"{label} for {count}" for label, count in counts.most_common())
        + f". apply sets {sum(layer.convertible for layer in layers)} of them, which changes the "
        f"model's output by {changes['recommended']:.1e}.",
    ]
    before, after = (
        [each.ms or 0 for each in trials]
        for trials in ((layer.baseline for layer in layers), chosen.values())
    )
    if all(before + after):
        lines.append(f"Their time would be {sum(after):.3g} ms, against {sum(before):.3g}.")
    if over := [layer.name for layer in layers if not layer.within_tolerance]:
        lines.append(f"Nothing is within the tolerance for {_some(over)}.")
    spoilt = [
        name
        for name, trial in chosen.items()
        if trial.algorithm == "fft" and (trial.worst_block or 0) > _SPOILT_BLOCK
    ]
    if spoilt:
        lines.append(f"Single blocks are far worse than the whole for {_some(spoilt)}.")
    return "\n".join([*lines, ""])


def _heading(layer: Layer) -> str:
    facts = [layer.kind, f"input {list(layer.input_shape)}"]
    if layer.weight_shape:
        facts.append(f"weight {list(layer.weight_shape)}")
    if layer.cancellation:
        facts.append(f"cancellation {layer.cancellation:.3g}")
    if layer.calls > 1:
        facts.append(f"{layer.calls} calls")
    if layer.gaussian_gradient:
        facts.append("Gaussian output gradient (none came from the loss)")
    if not layer.convertible:
        facts.append("not convertible")
    return f"{layer.name or '(the model)'}: {', '.join(facts)}"


def layers(layers: Sequence[Layer], criteria: Criteria, device: str) -> str:
    work = "forward and backward" if criteria.training else "forward only"
    results = ["output", "input gradient", "weight gradient"]
    lines = [
        f"Relative L2 error against float64 (and its estimate). Times on {device}, {work}.",
        f"> recommended ({criteria.prefer})   ! over the tolerance of {criteria.tolerance:g}"
        + ", and over the first row's error" * criteria.admits_baseline,
        "",
        _line("", "", "engine", results, "worst block", "ms", "speed-up"),
    ]
    for layer in layers:
        lines += [_heading(layer), *(_trial(layer, t, criteria) for t in layer.trials.values())]
    return "\n".join(lines)


def output_changes(changes: Mapping[str, float]) -> str:
    rows = (f"   {label:12} {change:.1e}" for label, change in changes.items())
    return "\n".join(["", "Change in the model's output, with every measured call as:", *rows])


def skipped(reasons: Mapping[str, str]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(f"'{name}'")
    return [f"Skipped {', '.join(each)}: {reason}." for reason, each in names.items()]
