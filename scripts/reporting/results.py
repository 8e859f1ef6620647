"""Reads results.jsonl. The statistics are the program's: nothing here tests anything again."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT_VERSION = 1
MAX_BYTES = 1 << 30
BASELINE = "fp32-direct"

MEASURES = {
    "test_accuracy": "Test accuracy (points)",
    "test_nll": "Test NLL (nats)",
    "train_test_gap": "Train-test gap (points)",
    "calibration_error": "Calibration error (points)",
    "noisy_accuracy": "Noisy-image accuracy (points)",
    "blurred_accuracy": "Blurred-image accuracy (points)",
}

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


@dataclass(frozen=True)
class Study:
    header: Record
    runs: list[Record]
    costs: list[Record]
    comparisons: list[Record]

    @property
    def settings(self) -> list[str]:
        return distinct(self.runs, "setting")

    @property
    def arms(self) -> dict[str, Record]:
        """The treatments of the arms that have a run, by name."""
        present = distinct(self.runs, "arm")
        return {arm["name"]: arm for arm in self.header["arms"] if arm["name"] in present}


def load_study(path: Path) -> Study:
    if not path.is_file():
        raise ResultsError(f"{path}: is missing. `halfwave study` writes it when it ends.")
    if path.stat().st_size > MAX_BYTES:
        raise ResultsError(f"{path}: passes the limit of 1 GiB")
    records: dict[str, list[Record]] = {"study": [], "run": [], "cost": [], "comparison": []}
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        try:
            record = json.loads(line)
            if record["format_version"] != FORMAT_VERSION:
                raise ResultsError(
                    f"{path}: line {number} has format version {record['format_version']}, "
                    f"but this script reads version {FORMAT_VERSION}"
                )
            records[record["type"]].append(record)
        except (KeyError, TypeError, ValueError) as error:
            raise ResultsError(f"{path}: line {number} is damaged ({error!r})") from error
    if len(records["study"]) != 1:
        raise ResultsError(f"{path}: must have one line of type 'study'")
    if not records["run"]:
        raise ResultsError(f"{path}: has no finished run")
    return Study(records["study"][0], records["run"], records["cost"], records["comparison"])
