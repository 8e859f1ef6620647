"""What all the figures share."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray


@contextmanager
def applied() -> Iterator[None]:
    """Both drawing and saving need it, since matplotlib makes some parts only as it saves."""
    with matplotlib.rc_context(
        {
            "axes.axisbelow": True,
            "axes.grid": True,
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": 10,
            "axes.formatter.use_mathtext": False,
            "font.size": 9,
            "grid.color": "#e8e8e8",
            "legend.frameon": False,
            "savefig.dpi": 110,
            "svg.hashsalt": "halfwave",
            "text.parse_math": False,
            "text.usetex": False,
        }
    ):
        yield


VERDICT_COLOURS = {
    "better": "#0072b2",
    "equivalent": "#009e73",
    "worse": "#d55e00",
    "higher": "#9b45b2",
    "lower": "#e69f00",
    "too few seeds": "#8c8c8c",
}

_ARM_STYLES = {
    "fp32-direct": ("#000000", "-"),
    "fp32-fft": ("#8c8c8c", "-"),
    "bf16-autocast": ("#56b4e9", "--"),
    "fp16-fft": ("#009e73", "-"),
    "bf16-fft": ("#0072b2", "-"),
    "e4m3-fft": ("#9b45b2", "-"),
    "e8m6-fft": ("#f5d06b", "-"),
    "e8m5-fft": ("#f2a93b", "-"),
    "e8m4-fft": ("#e87722", "-"),
    "e8m3-fft": ("#c8401e", "-"),
    "e8m2-fft": ("#7f1d1d", "-"),
    "e4m3-noise": ("#9b45b2", "--"),
    "dropout": ("#000000", ":"),
}


def arm_style(arm: str) -> dict[str, Any]:
    colour, line = _ARM_STYLES.get(arm, ("#8c8c8c", "--"))
    return {"color": colour, "linestyle": line, "linewidth": 1.3, "label": arm}


def floats(values: list[Any]) -> NDArray[np.float64]:
    """JSON's null becomes NaN, which a plot leaves out."""
    return np.array(values, dtype=np.float64)


def grid(rows: int, columns: int, row_height: float, **sharing: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(11, 0.6 + rows * row_height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def add_legend(figure: Figure) -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=7)


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    figure: Figure

    @applied()
    def render(self, image_format: str) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=image_format, metadata={"Date": None})
        return buffer.getvalue()
