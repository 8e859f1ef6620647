"""What `study` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from halfwave.auditing.table import aligned
from halfwave.studying.comparing import compare, values_of
from halfwave.studying.reporting.results import Record, change_text, where
from halfwave.studying.running import BASELINE, CONTROL, Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SEEDS_NEEDED = 10_000  # The library's estimate stops here.


def _label(arm: str) -> str:
    return f"{arm} (control)" if arm == CONTROL else arm


@dataclass(frozen=True, repr=False)
class Study:
    runs: list[Run]  # Seed by seed.
    precisions: list[str]
    margin: dict[str, float]
    environment: dict[str, str]

    @cached_property
    def comparisons(self) -> list[Record]:
        """The figures behind each verdict, the control's too."""
        return compare(self.runs, list(dict.fromkeys([CONTROL, *self.precisions])), self.margin)

    def _verdicts_of(self, arm: str) -> dict[str, str]:
        return {each["measure"]: each["verdict"] for each in where(self.comparisons, arm=arm)}

    @property
    def verdicts(self) -> dict[str, dict[str, str]]:
        """By precision and measure: "higher", "lower", "equivalent" or "too few seeds"."""
        return {precision: self._verdicts_of(precision) for precision in self.precisions}

    @property
    def control(self) -> dict[str, str]:
        """The null control's verdicts, by measure."""
        return self._verdicts_of(CONTROL)

    def _summary(self) -> str:
        return (
            f"Seeds: {self.runs[-1].seed + 1}. "
            "Device: {device}, with torch {torch}. ".format_map(self.environment)
            + "Each arm is paired with the baseline by seed."
        )

    def _remarks_on(self, comparison: Record) -> Iterator[str]:
        arm, needed = comparison["arm"], comparison["seeds_needed"]
        if needed and comparison["test"]["low"] is None:
            yield f"a verdict needs at least {needed} seeds."
        elif needed:
            bound = "over" if needed >= _MOST_SEEDS_NEEDED else "about"
            yield f"a verdict would need {bound} {needed:,} seeds."
        if arm == CONTROL and comparison["verdict"] in ("higher", "lower"):
            yield "the control differs too, so a difference need not come from lower precision."

    def _repeats_baseline(self, arm: str, measure: str) -> bool:
        values = (values_of(self.runs, each, measure) for each in (arm, BASELINE))
        return all(ours == theirs for ours, theirs in zip(*values, strict=True))

    def _remarks_on_repeats(self) -> Iterator[str]:
        if all(self._repeats_baseline(CONTROL, measure) for measure in self.margin):
            yield (
                "The control gave exactly the baseline's figures, so it shows no drift. Where the "
                'baseline is itself an fp32 FFT, the precision "fp64" can serve as the control.'
            )
        for measure in self.margin:
            if arms := [arm for arm in self.precisions if self._repeats_baseline(arm, measure)]:
                yield (
                    f"{measure} is exactly the baseline's in every seed of {', '.join(arms)}. "
                    "Check that it moves in steps much finer than its margin."
                )

    def _notes(self) -> list[str]:
        notes = [
            f"{_label(comparison['arm'])}, {comparison['measure']}: {remark}"
            for comparison in self.comparisons
            for remark in self._remarks_on(comparison)
        ]
        notes += self._remarks_on_repeats()
        if failures := [failure for run in self.runs if (failure := run.failure)]:
            notes += [
                "A comparison that left out a failed run has no verdict, since the survivors are "
                "no fair sample. These runs failed:",
                *failures,
            ]
        if others := {name for run in self.runs for name in run.measures} - set(self.margin):
            notes.append(f"With no margin, these have no verdict: {', '.join(sorted(others))}.")
        return notes

    def _labelled(self) -> list[Record]:
        return [each | {"arm": _label(each["arm"])} for each in self.comparisons]

    def __repr__(self) -> str:
        rows = [["measure", "margin", "arm", "mean", "change [95% interval]", "verdict"]]
        for each in self._labelled():
            mean = "-" if each["arm_mean"] is None else f"{each['arm_mean']:.5g}"
            figures = [f"{each['margin']:g}", each["arm"], mean, change_text(each, ".3g")]
            rows.append([each["measure"], *figures, each["verdict"]])
        return "\n".join([self._summary(), "", *aligned(rows), "", *self._notes()]).rstrip()

    def plot(self, path: str | PathLike[str] | None = None) -> "Figure":
        """Draws the differences with matplotlib, and saves them to `path` if one is given."""
        from halfwave.studying.reporting import figures, style  # matplotlib is optional.

        figure = figures.differences_by_measure(self._labelled()).figure
        if path is not None:
            with style.applied():
                figure.savefig(path)
        return figure

    def to_html(self, path: str | PathLike[str] | None = None) -> str:
        """A page that needs no other file, also written to `path` if one is given."""
        from halfwave.studying.reporting import figures, page

        comparisons = self._labelled()
        picture = figures.differences_by_measure(comparisons)
        text = page.render_page_by_measure(self._summary(), comparisons, self._notes(), picture)
        if path is not None:
            Path(path).write_text(text, encoding="utf-8")
        return text
