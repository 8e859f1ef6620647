"""Which of a model's calls will gain, by the estimates alone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from halfwave import fft
from halfwave._library import ops
from halfwave._state import copied, preserved
from halfwave.auditing.calls import Call, Convolution
from halfwave.auditing.interceptor import Interceptor
from halfwave.auditing.table import aligned, skipped
from halfwave.inspection import Explanation, explain
from halfwave.overriding import Override, current, in_force
from halfwave.warming import CallRecorder

Times = tuple[float, float]  # In ms: forward, and with backward.
_RESULTS = "output", "grad_input", "grad_weight"


@dataclass(frozen=True)
class Row:
    name: str
    kind: str
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    engine: str
    precision: str
    ms: Times | None = None  # None where there is no estimate.
    torch_ms: Times | None = None

    @property
    def gain(self) -> Times | None:
        if not (self.ms and self.torch_ms):
            return None
        return self.torch_ms[0] / self.ms[0], self.torch_ms[1] / self.ms[1]


def _cells(row: Row) -> list[str]:
    figures = zip(row.ms, row.gain, strict=True) if row.ms and row.gain else ()
    shapes = ("x".join(map(str, each)) for each in (row.input_shape, row.weight_shape))
    numbers = [f"{each:.3g}" for pair in figures for each in pair] or ["-"] * 4
    return [row.name or "(the model)", row.kind, *shapes, row.engine, row.precision, *numbers]


@dataclass(frozen=True, repr=False)
class Summary:
    rows: list[Row]  # In the order of the calls.
    skipped: dict[str, str]

    def __repr__(self) -> str:
        timed = [(row.ms, row.torch_ms) for row in self.rows if row.ms and row.torch_ms]
        sums: Any = [tuple(map(sum, zip(*each, strict=True))) for each in zip(*timed, strict=True)]
        heading = "call", "kind", "input", "weight", "engine", "precision"
        table = [
            [*heading, "ms", "gain", "with backward", "gain"],
            *map(_cells, [*self.rows, Row("All with an estimate", "", (), (), "", "", *sums)]),
        ]
        return "\n".join(
            ["Estimates, with gains over torch.", *aligned(table), *skipped(self.skipped)]
        )


def _times(plan: Explanation) -> Times | None:
    choices = [getattr(plan, each) for each in _RESULTS]
    each = [1e3 * choice.seconds.get(choice.engine, 0) for choice in choices]
    return (each[0], sum(each)) if all(each) else None


def _estimated(row: Row, plan: Callable[..., Explanation], call: Call, peers: Iterable[str]) -> Row:
    own = plan(*call.settings)
    theirs = [_times(plan("fp32" if each == "vendor" else "auto", each)) for each in peers]
    best = min(filter(None, theirs), default=None)
    return replace(row, engine=own.engine, precision=own.precision, ms=_times(own), torch_ms=best)


def _row(call: Call, recorder: CallRecorder) -> Row:
    input, *weights = call.operands
    shapes = tuple(input.shape), tuple(size for each in weights for size in each.shape)
    row = Row(call.name, call.kind, *shapes, "-", call.settings[0])
    if isinstance(call, Convolution):

        def plan(precision: str, algorithm: str) -> Explanation:
            return explain(input.real, weights[0].real, **call.options(precision, algorithm))

        return _estimated(row, plan, call, ["direct"])
    if call.kind == "long_conv":
        channels, taps = input.shape[1], min(weights[0].shape[-1], input.shape[-1])
        filters = input.new_empty(channels, 1, taps)
        padding = "causal" if call.arguments["mode"] in ("causal", "strict") else "same"

        def as_layer(precision: str, algorithm: str) -> Explanation:
            settings: dict[str, Any] = {"precision": precision, "algorithm": algorithm}
            return explain(input, filters, padding=padding, groups=channels, **settings)

        return _estimated(row, as_layer, call, ["direct", "vendor"])
    for operator, device, (source, axes, _, _, precision, *real) in (
        each for each in recorder.requests if each.operator in (ops.fft.default, ops.rfft.default)
    ):
        sizes = (*source.sizes[:-1], real[0]) if operator == ops.rfft.default else source.sizes
        dtype = source.dtype.to_real() if real and source.dtype.is_complex else source.dtype
        blank = torch.empty((), dtype=dtype, device=device).expand(sizes)
        found = fft.explain(blank, axes=axes, real=bool(real), precision=precision)
        return replace(row, engine=found.engine, precision=found.precision)
    return row


def summary(model: torch.nn.Module, *inputs: Any, **kwargs: Any) -> Summary:
    """The engine, precision, estimated time and gain of each call in `model(*inputs, **kwargs)`.

    torch's own calls are shown as `override` would run them. No convolution or transform is
    computed, and the model and the inputs are left as they were. Meta tensors stand for an H200.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"argument 'model' must be a torch.nn.Module, not {type(model).__name__}")
    rows = []

    scope = current() or Override("auto", "auto")

    def note(call: Call) -> Tensor:
        weight = call.operands[1] if isinstance(call, Convolution) else None
        call = replace(call, settings=scope.settings_for(*call.settings, weight))
        with (recorder := CallRecorder()):
            noise = call.run(*call.settings)
        rows.append(_row(call, recorder))
        return noise

    inputs, kwargs = copied((inputs, kwargs))
    with torch.no_grad(), preserved(model):
        interceptor = Interceptor(model, note)
        with in_force(None), interceptor.active():
            model(*inputs, **kwargs)
    return Summary(rows, interceptor.skipped)
