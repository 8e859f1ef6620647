"""The times of torch's own convolution, a shape to a line, and what the model knows of a shape."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from benchmark.shapes import Shape, tensors_for
from halfwave._library import ops


class Record(NamedTuple):
    shape: Shape
    ms: Sequence[float]  # Of the output, the input's gradient and the weight's, each made alone.
    threads: int = 0  # A GPU has none.

    def __str__(self) -> str:
        ms = [float(f"{each:.3g}") for each in self.ms]
        threads = [self.threads] if self.threads else []
        return json.dumps([*astuple(self.shape), ms, *threads], separators=(",", ":"))


class Traits(NamedTuple):
    family: int
    features: list[float]
    terms: list[float]  # Nominal seconds, one pass after another.


def read(path: Path) -> list[Record]:
    count = len(Shape.__annotations__)
    rows = map(json.loads, path.read_text().splitlines())
    return [Record(Shape(*row[:count]), *row[count:]) for row in rows]


def traits(shape: Shape, threads: int) -> Traits:
    rank, padding = len(shape.size), [each for each in shape.padding for _ in range(2)]
    settings = [shape.stride] * rank, padding, [shape.dilation] * rank, shape.groups
    input, weight, _ = tensors_for(shape, "meta")
    rest = *settings, "zeros", "auto", "direct"
    return Traits(*ops._direct_traits(input, weight, shape.tf32, threads, *rest))
