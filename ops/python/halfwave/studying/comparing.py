"""From runs to comparisons. The statistics are the library's, which the programs use too."""

import math
from collections.abc import Mapping, Sequence

from halfwave._library import ops
from halfwave.studying.reporting.results import Record
from halfwave.studying.running import BASELINE, Run

_TEST_FIGURES = ("mean", "low", "high", "p_difference", "p_equivalence")


def values_of(runs: Sequence[Run], arm: str, measure: str) -> list[float]:
    """In the order of the seeds. No measure of a run that failed is to be trusted."""
    return [math.nan if run.failure else run.measures[measure] for run in runs if run.arm == arm]


def compare(runs: Sequence[Run], arms: Sequence[str], margins: Mapping[str, float]) -> list[Record]:
    """Each arm against the baseline, in the form of the comparisons in results.jsonl."""
    comparisons = []
    for measure, margin in margins.items():
        values = [values_of(runs, arm, measure) for arm in arms]
        outcomes = ops._compare_arms.default(values, values_of(runs, BASELINE, measure), margin)
        for arm, verdict, (pairs, dropped, needed, *figures) in zip(arms, *outcomes, strict=True):
            arm_mean, baseline_mean, *test = (x if math.isfinite(x) else None for x in figures)
            comparisons.append(
                {
                    "arm": arm,
                    "measure": measure,
                    "margin": margin,
                    "arm_mean": arm_mean,
                    "baseline_mean": baseline_mean,
                    "dropped": int(dropped),
                    "test": {"pairs": int(pairs), **dict(zip(_TEST_FIGURES, test, strict=True))},
                    "verdict": verdict,
                    "seeds_needed": int(needed) or None,
                }
            )
    return comparisons
