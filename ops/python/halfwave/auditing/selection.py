"""Chooses a layer's settings from its trials."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass, replace

from halfwave.auditing.records import Trial

# A layer changes only for a gain beyond the noise in the times.
_MARGIN = 1.2
_LEAST_GAIN_MS = 0.02
_ROOM_OVER_BASELINE = 1.1
_AS_EXMY = {"fp64": "e11m52", "fp32": "e8m23", "fp16": "e5m10", "bf16": "e8m7"}


@dataclass(frozen=True)
class Criteria:
    tolerance: float
    prefer: str
    training: bool
    admits_baseline: bool = False  # The tolerance rises to the error that a layer has today.

    def for_layer(self, trials: Mapping[str, Trial]) -> "Criteria":
        own = _ROOM_OVER_BASELINE * self.error(next(iter(trials.values())))
        rises = self.admits_baseline and self.tolerance < own < math.inf
        return replace(self, tolerance=own) if rises else self

    def error(self, trial: Trial) -> float:
        return max(astuple(trial.errors)) if self.training else trial.errors.output

    def accepts(self, trial: Trial) -> bool:
        return self.error(trial) <= self.tolerance


def _fastest(trials: list[Trial]) -> Trial:
    """Turning TF32 off is never quicker, whatever the timer says."""
    plain = next((trial for trial in trials if trial.algorithm != "fft"), None)
    transforms = [trial for trial in trials if trial.algorithm == "fft"]
    best = min(transforms, key=lambda trial: trial.ms or math.inf, default=trials[0])
    if plain is None:
        return best
    gains = _MARGIN * (best.ms or math.inf) + _LEAST_GAIN_MS < (plain.ms or math.inf)
    return best if gains else plain


def _width(trial: Trial) -> tuple[int, int]:
    exponent, mantissa = map(int, _AS_EXMY.get(trial.precision, trial.precision)[1:].split("m"))
    return exponent + mantissa, mantissa


def _narrowest(trials: list[Trial]) -> Trial:
    transforms = [trial for trial in trials if trial.algorithm == "fft"]
    return min(transforms, key=_width, default=trials[0])


CHOOSERS = {"fastest": _fastest, "narrowest": _narrowest}


def recommend(trials: Mapping[str, Trial], criteria: Criteria) -> tuple[str, str, bool]:
    """A precision, an algorithm, and whether they are within the tolerance."""
    criteria = criteria.for_layer(trials)
    # A layer cannot be set to "native", and a simulation, which has no time, is never fast.
    usable = [
        trial
        for trial in trials.values()
        if trial.algorithm != "native" and (trial.ms or criteria.prefer != "fastest")
    ]
    accepted = list(filter(criteria.accepts, usable))
    choice = CHOOSERS[criteria.prefer](accepted) if accepted else min(usable, key=criteria.error)
    return choice.precision, choice.algorithm, bool(accepted)
