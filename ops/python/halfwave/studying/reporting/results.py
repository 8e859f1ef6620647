"""Reads results.jsonl. The statistics are the program's: nothing here tests anything again."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
MAX_BYTES = 1 << 30
BASELINE = "fp32-direct"
EVALUATIONS = {"as_trained": "Evaluated as trained", "fp32": "Evaluated in fp32"}

MEASURES = {
    "test_accuracy": "Test accuracy (points)",
    "test_nll": "Test NLL (nats)",
    "train_test_gap": "Train-test gap (points)",
    "calibration_error": "Calibration error (points)",
    "noisy_accuracy": "Noisy-image accuracy (points)",
    "blurred_accuracy": "Blurred-image accuracy (points)",
}

REMEDY = "Run the same `halfwave study` command again, which writes the file anew."

Record = dict[str, Any]


class ResultsError(Exception):
    """The message names the file and its fault."""


def where(records: list[Record], **wanted: str) -> list[Record]:
    return [record for record in records if all(record[k] == v for k, v in wanted.items())]


def distinct(records: list[Record], key: str) -> list[str]:
    return list(dict.fromkeys(record[key] for record in records))


def contrast_name(comparison: Record) -> str:
    arm, baseline = comparison["arm"], comparison["baseline"]
    return str(arm) if baseline == BASELINE else f"{arm} vs {baseline}"


def change_text(comparison: Record, number_format: str) -> str:
    """The mean difference and its interval, as far as they exist."""
    number, test = f"{{:+{number_format}}}".format, comparison["test"]
    parts = [] if test["mean"] is None else [number(test["mean"])]
    if test["low"] is not None:
        parts[0] += f" [{number(test['low'])}, {number(test['high'])}]"
    if comparison["dropped"]:
        parts.append(f"{int(comparison['dropped'])} left out")
    return ", ".join(parts)


@dataclass(frozen=True)
class Results:
    header: Record
    runs: list[Record]
    costs: list[Record]
    comparisons: list[Record]
    left_out: list[str]  # Runs that have finished since the file was written.
    may_be_cut: bool = False  # Nothing says how many lines the file should have.

    @property
    def warning(self) -> str | None:
        if self.may_be_cut:
            return (
                "results.jsonl has no comparisons, and nothing shows whether it was cut short. "
                f"If the study had more than one arm, runs are missing from this report. {REMEDY}"
            )
        if not self.left_out:
            return None
        return (
            "Finished runs are missing from results.jsonl, and so from this report: "
            f"{len(self.left_out)}, such as {self.left_out[0]}. {REMEDY}"
        )

    @property
    def settings(self) -> list[str]:
        return distinct(self.runs, "setting")

    @property
    def arms(self) -> dict[str, Record]:
        """The treatments of the arms that have a run, by name."""
        present = distinct(self.runs, "arm")
        return {arm["name"]: arm for arm in self.header["arms"] if arm["name"] in present}


def _expected_counts(header: Record, runs: list[Record]) -> dict[str, int]:
    if "counts" in header:
        return dict(header["counts"])
    # Release 0.1.0 wrote no counts. But comparisons come last, and the runs say how many are due.
    contrasts = 0
    for setting in distinct(runs, "setting"):
        present = distinct(where(runs, setting=setting), "arm")
        for arm in header["arms"]:
            if arm["name"] in present and arm["name"] != BASELINE:
                contrasts += (BASELINE in present) + (f"{arm['noise_format']}-fft" in present)
    return {"comparison": contrasts * len(EVALUATIONS) * len(MEASURES)}


def _require_whole(path: Path, records: dict[str, list[Record]]) -> None:
    for kind, count in _expected_counts(records["study"][0], records["run"]).items():
        found = len(records[kind])
        if found != count:
            fault = "is cut short, so runs are missing or their verdicts are"
            raise ResultsError(
                f"{path}: {fault if found < count else 'has lines that the study did not write'}: "
                f"it has {found} lines of type '{kind}', not {count}. {REMEDY}"
            )


def _left_out(folder: Path, runs: list[Record]) -> list[str]:
    """A study that is running, or was killed, has runs that its results lack."""
    listed = {"{setting}.{arm}.{seed}".format_map(run) for run in runs}
    finished = {path.stem for path in folder.glob("runs/*.json") if path.is_file()}
    return sorted(name for name in finished - listed if re.fullmatch(r"\w+\.[\w-]+\.\d+", name))


def load_results(path: Path) -> Results:
    if not path.is_file():
        raise ResultsError(f"{path}: is missing. `halfwave study` writes it when it ends.")
    if path.stat().st_size > MAX_BYTES:
        raise ResultsError(f"{path}: passes the limit of 1 GiB")
    records: dict[str, list[Record]] = {"study": [], "run": [], "cost": [], "comparison": []}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            if record["format_version"] != FORMAT_VERSION:
                raise ResultsError(
                    f"{path}: line {number} has format version {record['format_version']!r}, "
                    f"but this script reads version {FORMAT_VERSION}"
                )
            records[record["type"]].append(record)
        except (KeyError, TypeError, ValueError) as error:
            raise ResultsError(f"{path}: line {number} is damaged ({error!r}). {REMEDY}") from error
    if len(records["study"]) != 1:
        raise ResultsError(f"{path}: must have one line of type 'study'. {REMEDY}")
    try:
        _require_whole(path, records)
        left_out = _left_out(path.parent, records["run"])
    except (LookupError, TypeError, ValueError) as error:
        raise ResultsError(f"{path}: a record is damaged ({error!r})") from error
    if not records["run"]:
        raise ResultsError(f"{path}: has no finished run")
    header, comparisons = records["study"][0], records["comparison"]
    may_be_cut = not ("counts" in header or comparisons or (path.parent / "runs").is_dir())
    return Results(header, records["run"], records["cost"], comparisons, left_out, may_be_cut)
