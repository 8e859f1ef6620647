"""Prints results a row at a time, so that a long run shows them as they come."""

import itertools
import statistics

from benchmark.runner import OURS, Row
from benchmark.workload import LAYOUTS

_LEGEND = """\
Times are medians in ms; "host" is the time until the call returns. "x floor" is the multiple of
the time to move each tensor once. "extra" is peak memory beyond the results. Errors are relative
L2 against float64, the worst of a pass's results; "~" marks the exact result's rounding error,
shown where direct convolution did not run."""

_WIDTHS = {
    "layout": 13,
    "pass": 7,
    "engine": 14,
    "ms": 8,
    "speed-up": 8,
    "target": 9,
    "x floor": 7,
    "host ms": 7,
    "peak MB": 7,
    "extra": 6,
    "error": 8,
    "direct's": 9,
}


def _number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def worst(errors: dict[str, float | None]) -> str:
    finite = [error for error in errors.values() if error is not None]
    return f"{max(finite):.2e}" if len(finite) == len(errors) else "nan"


class Table:
    def __init__(self, peers: list[str]) -> None:
        self._peers = peers
        self._widths = _WIDTHS | {peer: max(len(peer), 8) for peer in peers}

    def _line(self, case: str, cells: dict[str, str]) -> str:
        padded = (cells.get(title, "-").rjust(width) for title, width in self._widths.items())
        return " ".join([case.ljust(17), *padded])

    def header(self) -> str:
        return f"{_LEGEND}\n\n{self._line('case', {title: title for title in self._widths})}"

    def row(self, row: Row) -> str:
        cells = {"pass": "fwd+bwd" if row.backward else "fwd", "target": _number(row.target, ".3g")}
        cells["layout"] = row.layout
        if row.speedup and row.target:
            cells["target"] += " met" if row.speedup >= row.target else " MISS"
        for peer in self._peers:
            times = [way.ms for name, way in row.ways.items() if name.startswith(peer)]
            cells[peer] = _number(min(times, default=None), ".3f")
        if ours := row.ways.get(OURS):
            direct = row.ways.get("direct")
            rounding = {name: row.rounding_errors[name] for name in ours.errors}
            cells |= {
                "engine": f"{row.engine} {row.precision}",
                "ms": f"{ours.ms:.4f}",
                "speed-up": _number(row.speedup, ".2f"),
                "x floor": _number(row.floor_multiple, ".1f"),
                "host ms": f"{ours.host_ms:.3f}" if row.device == "cuda" else "-",
                "peak MB": f"{ours.peak_bytes / 1e6:.1f}",
                "extra": f"{ours.workspace_bytes / 1e6:.1f}",
                "error": worst(ours.errors),
                "direct's": worst(direct.errors) if direct else f"~{worst(rounding)}",
            }
        failures = (f"    {name} failed: {message}" for name, message in row.failures.items())
        return "\n".join([self._line(row.case, cells), *failures])

    def footer(self, rows: list[Row]) -> str:
        lines = []
        for layout, backward in itertools.product(LAYOUTS, (False, True)):
            alike = [row for row in rows if (row.layout, row.backward) == (layout, backward)]
            if speedups := [row.speedup for row in alike if row.speedup]:
                title = f"{layout}, {'with backward' if backward else 'forward'}"
                mean = statistics.geometric_mean(speedups)
                lines.append(f"Geometric mean of the speed-ups, {title}: {mean:.2f}")
        return "\n".join(lines)
