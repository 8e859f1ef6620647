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
    algorithm: str  # "direct", "fft", or "native": direct convolution of tensors cast to 16 bits.
    engine: str
    errors: Errors
    estimate: Errors | None  # From `error_estimate`, for the FFT engines.
    ms: float | None  # None for a simulation, whose time says nothing of a kernel's.

    @property
    def label(self) -> str:
        return self.algorithm if self.precision == "auto" else f"{self.algorithm} {self.precision}"


@dataclass(frozen=True)
class Layer:
    name: str
    input_shape: tuple[int, ...]
    weight_shape: tuple[int, ...]
    calls: int
    convertible: bool  # False for a subclass or a bare function call, which `apply` leaves alone.
    cancellation: float  # |x||w|/|y|, scaled so that white noise gives 1.
    trials: dict[str, Trial]  # By label.
    precision: str  # Recommended, with the algorithm.
    algorithm: str
    within_tolerance: bool  # If not, nothing was, and the most accurate is recommended.
    gaussian_gradient: bool = False  # No gradient of the loss reached it, so noise stood in.

    def speedup(self, trial: Trial) -> float | None:
        """Over direct convolution."""
        direct = self.trials["direct"]
        return direct.ms and trial.ms and direct.ms / trial.ms
