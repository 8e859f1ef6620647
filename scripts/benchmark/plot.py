"""Draws time against kernel size from the results of `scripts/bench sweep`."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from halfwave.studying.reporting import style

# Each line is the best of the ways whose names start so.
_LINES = {
    "direct": ("direct", "#000000"),
    "torch.fft": ("fft", "#d55e00"),
    "Halfwave": ("halfwave", "#0072b2"),
}
_LABELLED_KERNELS = (3, 5, 7, 13, 31, 51, 101)

Point = dict[str, Any]


def _best(point: Point, prefix: str) -> float:
    """NaN, which leaves a gap, where no such way ran."""
    return min((ms for way, ms in point["ms"].items() if way.startswith(prefix)), default=math.nan)


def _draw_panel(axes: Any, points: list[Point]) -> None:
    points = sorted(points, key=lambda point: point["taps"])
    kernels = [point["taps"] for point in points]
    for label, (prefix, colour) in _LINES.items():
        times = [_best(point, prefix) for point in points]
        axes.loglog(kernels, times, "o-", color=colour, label=label, markersize=3)
    shape = "{batch} x {channels} x {size} x {size}, {dtype}".format(**points[0])
    axes.set_title(f"{shape}, {'with backward' if points[0]['backward'] else 'forward'}")
    axes.set_xticks([taps for taps in _LABELLED_KERNELS if kernels[0] <= taps <= kernels[-1]])
    axes.minorticks_off()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set(xlabel="kernel size", ylabel="ms")


def draw(results: dict[str, Any]) -> Figure:
    points = results["points"]
    sizes = sorted({point["size"] for point in points})
    figure, panels = style.grid(len(sizes), 2, row_height=3, sharey="row")
    for size, row in zip(sizes, panels, strict=True):
        for backward, axes in zip((False, True), row, strict=True):
            _draw_panel(axes, [p for p in points if (p["size"], p["backward"]) == (size, backward)])
    machine = ", ".join(results["devices"].values())
    figure.suptitle(f"Depthwise convolution on {machine}, torch {results['torch']}")
    style.add_legend(figure)
    return figure


@style.applied()
def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench plot", description=__doc__)
    add = parser.add_argument
    add("results", nargs="?", type=Path, default=Path("build/bench-sweep.json"))
    add("--out", type=Path, default=Path("build/kernel-sizes.png"), help="default: %(default)s")
    options = parser.parse_args(arguments)
    try:
        figure = draw(json.loads(options.results.read_text()))
        options.out.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(options.out)
    except OSError as error:
        parser.error(str(error))
    except (LookupError, TypeError, ValueError) as error:
        parser.error(f"cannot draw {options.results} as a sweep: {error!r}")
    print(f"Saved {options.out}")
    return 0
