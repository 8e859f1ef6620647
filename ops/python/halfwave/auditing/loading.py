"""An audit's records from their JSON, in which null stands for a figure that is not finite."""

import math
from dataclasses import replace
from typing import Any

from halfwave.auditing.records import Errors, Layer, Trial
from halfwave.auditing.selection import Criteria


def _figure(saved: float | None) -> float:
    return math.inf if saved is None else float(saved)


def figures(saved: dict[str, Any]) -> dict[str, float]:
    return {name: _figure(value) for name, value in saved.items()}


def _trial(saved: dict[str, Any]) -> Trial:
    errors = Errors(**figures(saved["errors"]))
    estimate = saved["estimate"] and Errors(**figures(saved["estimate"]))
    worst_block = _figure(saved["worst_block"]) if "worst_block" in saved else None
    return replace(Trial(**saved), errors=errors, estimate=estimate, worst_block=worst_block)


def layer(saved: dict[str, Any]) -> Layer:
    return replace(
        Layer(**saved),
        input_shape=tuple(saved["input_shape"]),
        weight_shape=tuple(saved["weight_shape"]),
        cancellation=_figure(saved["cancellation"]),
        trials={label: _trial(each) for label, each in saved["trials"].items()},
    )


def criteria(saved: dict[str, Any]) -> Criteria:
    return replace(Criteria(**saved), tolerance=_figure(saved["tolerance"]))
