"""An audit as a picture: a row for each layer, and a panel for each measure."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from halfwave.auditing.records import Layer, Trial
from halfwave.auditing.selection import Criteria

_ERRORS = {"output": "Output", "grad_input": "Input gradient", "grad_weight": "Weight gradient"}
_MARKERS = {"direct": "s", "own": "s", "native": "x", "fft": "o"}
_TOLERANCE: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
# For text that comes from the user, in which dollar signs would start a formula.
_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def _styles(trials: Sequence[Trial]) -> dict[str, dict[str, Any]]:
    """A colour for each precision and a marker for each algorithm."""
    named = list(dict.fromkeys(trial.precision for trial in trials if trial.precision != "auto"))
    return {
        trial.label: {
            "color": f"C{named.index(trial.precision)}" if trial.precision in named else "gray",
            "marker": _MARKERS[trial.algorithm],
            "markersize": 5,
            "linestyle": "none",
        }
        for trial in trials
    }


def _finish(panel: Axes, title: str, unit: str) -> None:
    panel.set_title(title)
    panel.set_xlabel(unit, **_LITERAL)
    panel.set_xscale("log", nonpositive="mask")
    panel.xaxis.set_minor_formatter(NullFormatter())
    panel.grid(color="0.92")
    panel.spines[["top", "right"]].set_visible(False)


def draw(
    layers: Sequence[Layer], changes: Mapping[str, float], criteria: Criteria, device: str
) -> Figure:
    figure = Figure(figsize=(14, 2.2 + 0.24 * len(layers)), layout="constrained")
    *panels, cancellation, speed = figure.subplots(1, 5, sharey=True, width_ratios=[3, 3, 3, 2, 2])
    for panel in panels[1:]:
        panel.sharex(panels[0])
    styles = _styles([trial for layer in layers for trial in layer.trials.values()])

    for row, layer in enumerate(layers):
        cancellation.plot(layer.cancellation, row, "D", color="black", markersize=4)
        for trial in layer.trials.values():
            style = styles[trial.label]
            for panel, result in zip(panels, _ERRORS, strict=True):
                panel.plot(getattr(trial.errors, result), row, **style)
                if trial.estimate:
                    estimate = getattr(trial.estimate, result)
                    panel.plot(estimate, row, "|", color=style["color"], markersize=12)
            if speedup := layer.speedup(trial):
                speed.plot(speedup, row, **style)

    for panel, title in zip(panels, _ERRORS.values(), strict=True):
        panel.axvline(criteria.tolerance, **_TOLERANCE)
        _finish(panel, title, "relative error")
    _finish(cancellation, "Cancellation", "|x||w| / |y|")
    ratios = [layer.cancellation for layer in layers if 0 < layer.cancellation < float("inf")]
    cancellation.set_xlim(min([0.2, *ratios]) / 2, max([5, *ratios]) * 2)
    _finish(speed, "Speed-up", f"over direct, on\n{device}")

    names = [f"{layer.name} ({layer.algorithm}, {layer.precision})" for layer in layers]
    panels[0].set_yticks(range(len(layers)), names, **_LITERAL)
    speed.set_ylim(len(layers) - 0.5, -0.5)
    panels[0].set_ylabel("layer (recommendation)")
    handles = [Line2D([], [], label=label, **style) for label, style in styles.items()]
    handles.append(Line2D([], [], label="estimate", color="black", marker="|", linestyle="none"))
    handles.append(Line2D([], [], label="tolerance", **_TOLERANCE))
    legend = figure.legend(
        handles=handles, loc="outside lower center", ncols=len(handles), frameon=False
    )
    for text in legend.get_texts():
        text.set(**_LITERAL)
    summary = ",   ".join(f"{label} {change:.1e}" for label, change in changes.items())
    figure.suptitle(f"Change in the model's output:   {summary}", fontsize="medium", **_LITERAL)
    return figure
