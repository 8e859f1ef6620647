"""One function for each figure."""

import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from halfwave.studying.reporting.results import (
    BASELINE,
    MEASURES,
    Record,
    Results,
    contrast_name,
    distinct,
    where,
)
from halfwave.studying.reporting.style import (
    VERDICT_COLOURS,
    Picture,
    add_legend,
    applied,
    arm_style,
    floats,
    grid,
)

_FOREST_CAPTION = (
    "Each arm minus {}, with 95% intervals. Colours are the Holm-corrected verdicts, "
    "and the band is the margin of equivalence."
)


@applied()
def draw_all(study: Results) -> list[Picture]:
    pictures = [differences(study, "differences", ["test_accuracy"], study.settings)]
    pictures += [mantissa_bits(study), learning_curves(study)]
    pictures += [
        differences(study, f"differences-{setting}", list(MEASURES)[1:], [setting])
        for setting in study.settings
    ]
    pictures += [error_histograms(study), costs(study)]
    return [picture for picture in pictures if picture]


def _interval(comparison: Record) -> tuple[float, list[list[float]]]:
    """The mean, and its error bars as matplotlib takes them."""
    mean, low, high = floats([comparison["test"][key] for key in ("mean", "low", "high")])
    return mean, [[mean - low], [high - mean]]


def _draw_interval(axes: Axes, comparison: Record, row: float, hollow: bool = False) -> None:
    mean, bars = _interval(comparison)
    axes.errorbar(
        mean,
        row,
        xerr=bars,
        fmt="o",
        markersize=4,
        linewidth=0.7 if hollow else 1.4,
        color=VERDICT_COLOURS[comparison["verdict"]],
        markerfacecolor="white" if hollow else None,
    )


def _finish_forest(axes: Axes, family: list[Record], rows: list[str]) -> None:
    if family:
        axes.axvspan(-family[0]["margin"], family[0]["margin"], color="#009e73", alpha=0.12, lw=0)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(rows)), rows)
    axes.set_ylim(len(rows) - 0.5, -0.5)


def _add_verdict_keys(axes: Axes, rise: str, fall: str) -> None:
    for verdict in (rise, "equivalent", fall, "too few seeds"):
        axes.plot([], [], "o-", color=VERDICT_COLOURS[verdict], markersize=4, label=verdict)


def differences(
    study: Results, name: str, measures: list[str], settings: list[str]
) -> Picture | None:
    shown = [one for one in study.comparisons if one["setting"] in settings]
    rows = list(dict.fromkeys(map(contrast_name, shown)))
    if not rows:
        return None
    panels = [(setting, measure) for setting in settings for measure in measures]
    figure, axes = grid(1, len(panels), 0.9 + 0.28 * len(rows), sharey=True)
    for panel, (setting, measure) in zip(axes[0], panels, strict=True):
        family = where(shown, setting=setting, measure=measure)
        for comparison in family:
            in_fp32 = comparison["evaluation"] == "fp32"
            row = rows.index(contrast_name(comparison)) + (0.17 if in_fp32 else -0.17)
            _draw_interval(panel, comparison, row, hollow=in_fp32)
        _finish_forest(panel, family, rows)
        panel.set_title(setting)
        panel.set_xlabel(MEASURES[measure].replace(" (", "\n(change in "))
    _add_verdict_keys(axes[0][0], "better", "worse")
    axes[0][0].plot([], [], "ko", markerfacecolor="white", markersize=4, label="evaluated in fp32")
    add_legend(figure)
    subject = "test accuracy" if len(measures) == 1 else f"the other measures: {settings[0]}"
    return Picture(
        name,
        f"Paired differences in {subject}",
        _FOREST_CAPTION.format(BASELINE),
        figure,
    )


@applied()
def differences_by_measure(comparisons: list[Record]) -> Picture:
    """For measures with any names, of which neither direction is known to be the better."""
    measures, rows = distinct(comparisons, "measure"), distinct(comparisons, "arm")
    columns = min(len(measures), 4)
    figure, axes = grid(-(-len(measures) // columns), columns, 0.9 + 0.4 * len(rows), sharey=True)
    for panel, measure in zip(axes.flat, measures, strict=False):
        family = where(comparisons, measure=measure)
        for comparison in family:
            _draw_interval(panel, comparison, rows.index(comparison["arm"]))
        _finish_forest(panel, family, rows)
        panel.set(title=measure, xlabel="Change")
        panel.xaxis.set_major_locator(MaxNLocator(5))
    for panel in axes.flat[len(measures) :]:
        panel.remove()
    _add_verdict_keys(axes[0][0], "higher", "lower")
    add_legend(figure)
    caption = _FOREST_CAPTION.format("the baseline")
    return Picture("differences", "Paired differences", caption, figure)


def _mantissa(arm: Record) -> int | None:
    if arm["algorithm"] != "fft":
        return None
    if match := re.fullmatch(r"e\d+m(\d+)", arm["precision"]):
        return int(match[1])
    return {"bf16": 7, "fp16": 10, "fp32": 23}.get(arm["precision"])


def mantissa_bits(study: Results) -> Picture | None:
    bits = {name: count for name, arm in study.arms.items() if (count := _mantissa(arm))}
    if not bits:
        return None
    ticks = sorted(set(bits.values()))
    figure, axes = grid(1, len(study.settings), 3.2)
    for panel, setting in zip(axes[0], study.settings, strict=True):
        accuracies = where(
            study.comparisons, setting=setting, evaluation="as_trained", measure="test_accuracy"
        )
        for comparison in where(accuracies, baseline=BASELINE):
            arm = comparison["arm"]
            if arm not in bits:
                continue
            # e4m3 has as many bits as e8m3, so it stands a little aside.
            place = ticks.index(bits[arm]) + (0.2 if arm == "e4m3-fft" else 0)
            mean, bars = _interval(comparison)
            style = arm_style(arm) | {"linestyle": "none"}
            baseline = floats([comparison["baseline_mean"]])[0]
            panel.errorbar(place, baseline + mean, yerr=bars, marker="o", markersize=5, **style)
        if runs := where(study.runs, setting=setting, arm=BASELINE):
            scores = floats([run["evaluations"]["as_trained"]["test_accuracy"] for run in runs])
            panel.axhline(scores.mean(), **arm_style(BASELINE))
        panel.set_xticks(range(len(ticks)), map(str, ticks))
        panel.set(title=setting, xlabel="Mantissa bits of the operands")
    axes[0][0].set_ylabel("Test accuracy (%)")
    add_legend(figure)
    return Picture(
        "mantissa-bits",
        "Accuracy against mantissa bits",
        f"Means over seeds. A bar is the 95% interval of the difference from {BASELINE}.",
        figure,
    )


def learning_curves(study: Results) -> Picture:
    columns = {
        "train_loss": "Training loss",
        "test_accuracy": "Test accuracy (%)",
        "test_nll": "Test NLL",
    }
    figure, axes = grid(len(study.settings), len(columns), 2.6)
    for row, setting in zip(axes, study.settings, strict=True):
        for panel, (key, label) in zip(row, columns.items(), strict=True):
            for arm in study.arms:
                if runs := where(study.runs, setting=setting, arm=arm):
                    curves = floats([[point[key] for point in run["curve"]] for run in runs])
                    epochs = [point["epoch"] for point in runs[0]["curve"]]
                    # Like nanmean, but silent where every seed has diverged.
                    means = np.ma.masked_invalid(curves).mean(0).filled(np.nan)
                    panel.plot(epochs, means, marker=".", markersize=3, **arm_style(arm))
            panel.set(title=setting, xlabel="Epoch", ylabel=label)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        row[0].set_yscale("log")
        # The usual labels of a log axis are math text, which is off to keep names as they are.
        row[0].yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        row[0].yaxis.set_major_formatter("{x:g}")
        row[0].yaxis.set_minor_formatter("")
    add_legend(figure)
    return Picture(
        "learning-curves",
        "Learning curves",
        "Means over seeds. Once a seed diverges, it is left out of the loss and the NLL, and its "
        "predictions count as wrong. The test curves are evaluated in fp32, on at most 1,000 "
        "images.",
        figure,
    )


def error_histograms(study: Results) -> Picture:
    scale = study.header["histogram"]
    layers = len(study.runs[0]["layers"])
    figure, axes = grid(layers, 1, 2.0, sharex=True)
    for layer, (panel,) in enumerate(axes):
        for name, arm in study.arms.items():
            if arm["noise_format"] or arm["dropout"]:
                continue  # Their convolutions are the baseline's.
            runs = where(study.runs, arm=name)
            counts = floats([run["layers"][layer]["histogram"] for run in runs]).sum(0)
            edges = scale["lowest_log10"] + scale["bin_width"] * np.arange(len(counts) + 1)
            panel.stairs(100 * counts / counts.sum(), edges, **arm_style(name))
        panel.set(title=f"Layer {layer + 1}", ylabel="Outputs (%)")
    axes[-1][0].set_xlabel("log10(|error| / RMS of the output)")
    add_legend(figure)
    return Picture(
        "errors",
        "Convolution error",
        "Each output's error against float64, in the trained networks of all settings and seeds.",
        figure,
    )


def costs(study: Results) -> Picture | None:
    if not study.costs:
        return None
    columns = [("step_seconds", 1e3, "Time (ms)"), ("peak_bytes", 1e-6, "Peak memory (MB)")]
    if any(cost["step_joules"] is not None for cost in study.costs):
        columns.append(("step_joules", 1, "Energy (J)"))
    figure, axes = grid(1, len(columns), 0.6 + 0.24 * len(study.costs), sharey=True)
    for panel, (key, factor, label) in zip(axes[0], columns, strict=True):
        bars = panel.barh(
            [f"{cost['arm']} ({cost['engine']})" for cost in study.costs],
            factor * floats([cost[key] for cost in study.costs]),
            color=["#d0d0d0" if cost["simulated"] else "#0072b2" for cost in study.costs],
        )
        panel.bar_label(bars, fmt="%.3g" if key == "step_joules" else "%.1f", padding=3)
        panel.margins(x=0.15)
        panel.set_xlabel(label)
    axes[0][0].invert_yaxis()
    energy = "" if len(columns) == 3 else " This device reported no energy."
    return Picture(
        "costs",
        "The cost of a training step",
        "Grey bars are simulated arms: they show the cost of the simulation, not of the format."
        + energy,
        figure,
    )
