"""Draws each measurement whose results are in a folder."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from halfwave.studying.reporting import style

Results = dict[str, Any]

_BLACK, _ORANGE, _BLUE, _GREEN, _GREY = "#000000", "#d55e00", "#0072b2", "#009e73", "#8c8c8c"


def _grouped(rows: list[Results], *keys: str) -> dict[Any, list[Results]]:
    groups: dict[Any, list[Results]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def _column(rows: list[Results], key: str) -> Any:
    return style.floats([row[key] for row in rows])


def _log_axis(axes: Any, ticks: Any) -> None:
    axes.set_xticks(ticks, [f"{tick:.0f}" for tick in ticks])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:g}")


def _dft(results: Results) -> Figure:
    figure, ((alone, moved, files),) = style.grid(1, 3, row_height=3.2, sharey=True)
    colours = {"sum": _BLACK, "threads": _ORANGE, "mpi": _GREEN, "cuda": _BLUE}
    ways = _grouped(results["rows"], "way")
    for (way,), rows in ways.items():
        sizes = _column(rows, "size")
        for axes, key in ((alone, "transform_ms"), (moved, "with_transfers_ms")):
            axes.loglog(sizes, _column(rows, key), "o-", color=colours[way], label=way)
    rows = next(iter(ways.values()))
    for step, line in (("read", "--"), ("write", ":")):
        files.loglog(sizes, _column(rows, f"{step}_ms"), line, color=_GREY, marker="o", label=step)
    titles = "The transform", "With transfers to the GPU or the ranks", "The text files"
    for axes, title in zip((alone, moved, files), titles, strict=True):
        axes.set(title=title, xlabel="width and height")
        _log_axis(axes, sizes)
    alone.set_ylabel("ms")
    return figure


def _radices(results: Results) -> Figure:
    figure, ((axes,),) = style.grid(1, 1, row_height=3.4)
    rows = results["rows"]
    for i, row in enumerate(rows):
        times = [ms for _radices, ms in row["tried"]]
        axes.plot([i] * len(times), times, "_", color=_GREY, markersize=14, label="other radices")
    axes.plot(_column(rows, "ms"), "o", color=_BLUE, label="the planner's")
    axes.plot(_column(rows, "unfused_ms"), "x", color=_ORANGE, label="those, a kernel a stage")
    axes.set_xticks(range(len(rows)), [row["length"] for row in rows])
    axes.set(xlabel="length", ylabel="ms for 2^26 points", ylim=(0, None))
    return figure


def _transfer(results: Results) -> Figure:
    works = _grouped(results["rows"], "work")
    figure, (panels,) = style.grid(1, len(works), row_height=3.2, sharey=True)
    lines = {
        "cpu_ms": ("the CPU alone", _BLACK),
        "transfer_ms": ("host transfer", _ORANGE),
        "memory_ms": ("device memory", _BLUE),
        "arithmetic_ms": ("arithmetic", _GREEN),
    }
    for axes, ((work,), rows) in zip(panels, works.items(), strict=True):
        batches = _column(rows, "batch")
        for key, (label, colour) in lines.items():
            axes.loglog(batches, _column(rows, key), "o-", color=colour, label=label)
        axes.set_yscale("log", nonpositive="mask")
        axes.set(title=work, xlabel="batch", ylabel="ms")
        _log_axis(axes, batches)
    return figure


def _energy(results: Results) -> Figure:
    layers = _grouped(results["rows"], "device", "taps")
    figure, (panels,) = style.grid(1, max(len(layers), 1), row_height=2.6, sharey=True)
    for axes, ((device, taps), rows) in zip(panels, layers.items(), strict=False):
        for row in rows:
            label, colour = ("direct", _BLACK) if "direct" in row["way"] else ("Halfwave", _BLUE)
            bar = axes.barh(row["way"], row["joules"], color=colour, label=label)
            axes.bar_label(bar, fmt="{:.3g}", padding=2)
        axes.set(title=f"Depthwise {taps}x{taps} on {device}", xlabel="joules", xmargin=0.1)
    panels[0].invert_yaxis()
    return figure


def _rounding(results: Results) -> Figure:
    trips = _grouped(results["rows"], "trip")
    least, most = results["exponents"]
    figure, (panels,) = style.grid(1, len(trips), row_height=2.8, sharey=True)
    for axes, ((trip,), rows) in zip(panels, trips.items(), strict=True):
        for row, colour in zip(rows, (_GREEN, _BLUE), strict=True):
            edges = np.exp2(np.linspace(least, most, len(row["shares"]) + 1))
            axes.stairs(
                row["shares"], edges, fill=True, alpha=0.6, color=colour, label=row["format"]
            )
        axes.set(title=trip, xscale="log", xlabel="relative error", ylabel="share of the values")
        axes.xaxis.set_major_formatter("{x:.0e}")
    return figure


def _threads(results: Results) -> Figure:
    figure, (panels,) = style.grid(1, 2, row_height=3.4, sharey=True)
    passes = {"ms": "Forward", "with_backward_ms": "With backward"}
    for axes, (key, title) in zip(panels, passes.items(), strict=True):
        for (case,), rows in _grouped(results["rows"], "case").items():
            threads, times = _column(rows, "threads"), _column(rows, key)
            axes.loglog(threads, times[0] / times, "o-", markersize=3, label=case)
        axes.loglog(threads, threads, ":", color=_GREY)
        axes.set(title=title, xlabel="threads", ylabel="speed-up over one thread")
        _log_axis(axes, threads)
        axes.set_yticks(threads)
    return figure


_FIGURES: dict[str, Callable[[Results], Figure]] = {
    "dft": _dft,
    "radices": _radices,
    "transfer": _transfer,
    "energy": _energy,
    "rounding": _rounding,
    "threads": _threads,
}


@style.applied()
def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("scripts/bench measure plot", description=__doc__)
    folder = Path("build/measure")
    parser.add_argument("results", nargs="?", type=Path, default=folder, help=f"default: {folder}")
    parser.add_argument("--out", type=Path, default=folder, help="default: %(default)s")
    options = parser.parse_args(arguments)
    paths = [path for name in _FIGURES if (path := options.results / f"{name}.json").exists()]
    if not paths:
        parser.error(f"{options.results} has no results to draw")
    for path in paths:
        picture = options.out / f"measure-{path.stem}.png"
        try:
            results = json.loads(path.read_text())
            figure = _FIGURES[path.stem](results)
            figure.suptitle("; ".join(results["devices"].values()))
            style.add_legend(figure)
            options.out.mkdir(parents=True, exist_ok=True)
            figure.savefig(picture)
        except OSError as error:
            parser.error(str(error))
        except (LookupError, StopIteration, TypeError, ValueError) as error:
            parser.error(f"cannot draw {path}: {error!r}")
        print(f"Saved {picture}")
    return 0
