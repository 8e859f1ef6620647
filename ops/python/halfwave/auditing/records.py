"""The figures of an audit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Errors:
    """Relative L2 errors against float64. A result that is not finite has an infinite one."""

    output: float
    grad_input: float
    grad_weight: float


@dataclass(frozen=True)
class Trial:
    """One layer computed in one way. Over several calls, errors are the worst and times the sum."""

    precision: str
    algorithm: str  # "direct", "fft", "native" (direct, cast to 16 bits), or the model's "own".
    engine: str
    errors: Errors
    estimate: Errors | None  # From `error_estimate`, for the FFT engines.
    ms: float | None  # None for a simulation, whose time says nothing of a kernel's.
    worst_block: float | None = None  # Of the output. None if a saved report lacks it.

    @property
    def label(self) -> str:
        return self.algorithm if self.precision == "auto" else f"{self.algorithm} {self.precision}"


@dataclass(frozen=True)
class Layer:
    name: str
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]  # Empty for a transform, whose grad_weight error is then 0.
    calls: int
    convertible: bool  # False for a bare function call, which `apply` leaves alone.
    cancellation: float  # |x||w|/|y|, where white noise gives 1. It is 0 if not measured.
    trials: dict[str, Trial]  # By label.
    precision: str  # Recommended, with the algorithm.
    algorithm: str
    within_tolerance: bool  # If not, nothing was, and the most accurate is recommended.
    gaussian_gradient: bool = False  # No gradient of the loss reached it, so noise stood in.
    kind: str = "conv"  # The function's name.

    @property
    def baseline(self) -> Trial:
        return next(iter(self.trials.values()))

    def speedup(self, trial: Trial) -> float | None:
        """Over direct convolution, or over the model's own way for any other call."""
        return self.baseline.ms and trial.ms and self.baseline.ms / trial.ms
