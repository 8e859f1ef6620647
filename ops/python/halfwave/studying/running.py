"""One run of the user's training function."""

import math
import random
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, SupportsFloat

import torch

from halfwave._state import preserved
from halfwave.overriding import override

BASELINE = "baseline"
CONTROL = "fp32"

Train = Callable[[int], Mapping[str, SupportsFloat]]


@dataclass(frozen=True)
class Run:
    arm: str  # A precision, or BASELINE.
    seed: int
    measures: dict[str, float]
    error: str | None = None  # What `train` raised.

    @property
    def failure(self) -> str | None:
        name = f"{self.arm} with seed {self.seed}"
        if self.error:
            return f"{name} raised {self.error}"
        lost = [measure for measure, value in self.measures.items() if not math.isfinite(value)]
        return f"{name} diverged: {lost[0]} is not finite" if lost else None


def _seed_generators(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    with suppress(ImportError):  # NumPy is optional.
        import numpy

        numpy.random.seed(seed)


@contextmanager
def _without_tf32() -> Iterator[None]:
    # The old switch also sets the new ones, but cannot be read once the user has set those.
    cudnn: Any = torch.backends.cudnn
    before = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32 = "tf32" in before
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


def _to_number(name: str, value: Any) -> float:
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, RuntimeError):
            return float(value.detach() if isinstance(value, torch.Tensor) else value)
    raise TypeError(f"train must return one real number for {name!r}, not {value!r:.80}")


def _to_measures(returned: object, required: Iterable[str]) -> dict[str, float]:
    if not isinstance(returned, Mapping) or not all(isinstance(name, str) for name in returned):
        raise TypeError(
            f"train must return numbers by name, such as {{'loss': 0.3}}, not {returned!r:.80}"
        )
    for name in required:
        if name not in returned:
            raise ValueError(f"margin names {name!r}, but train returned only {list(returned)}")
    return {name: _to_number(name, value) for name, value in returned.items()}


class Runner:
    def __init__(self, train: Train, required: Iterable[str]) -> None:
        self.first_traceback = ""  # As text, since an exception would keep its run's tensors.
        self._train = train
        self._required = list(required)
        self._has_warned = False

    @contextmanager
    def _warning_once(self) -> Iterator[None]:
        """Every override says that it is simulated. A filter would forget that between runs."""
        show = warnings.showwarning

        def show_once(message: Warning | str, category: type[Warning], *place: Any) -> None:
            is_notice = category is RuntimeWarning and "simulated" in str(message)
            if not (is_notice and self._has_warned):
                show(message, category, *place)
            self._has_warned |= is_notice

        warnings.showwarning = show_once  # type: ignore[assignment]
        try:
            yield
        finally:
            warnings.showwarning = show

    def run(self, arm: str, seed: int) -> Run:
        """An error in `train` is part of the run. A fault that every run would have is raised."""
        # Left to choose, fp32 would often take torch's convolution, and so repeat the baseline.
        algorithm = "fft" if arm == CONTROL else "auto"
        arithmetic = nullcontext() if arm == BASELINE else override(arm, algorithm)
        with preserved(None), _without_tf32(), self._warning_once(), arithmetic as scope:
            _seed_generators(seed)
            try:
                returned = self._train(seed)
            except Exception as error:
                self.first_traceback = self.first_traceback or traceback.format_exc()
                return Run(arm, seed, {}, f"{type(error).__name__}: {error}")
        measures = _to_measures(returned, self._required)
        if scope and not scope.reached:
            raise RuntimeError(
                f"train({seed}) made no call that the precision {arm!r} could change, so there is "
                "nothing to study. A precision reaches convolutions of more than one tap, "
                'torch.fft, and Halfwave\'s own calls that are left at "auto", in this thread.'
            )
        return Run(arm, seed, measures)
