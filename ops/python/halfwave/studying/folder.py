"""A study's folder: its settings, and a file for each run."""

import json
import math
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from halfwave.studying.running import Run
from halfwave.studying.settings import checksum

FORMAT_VERSION = 1


def _write_atomically(path: Path, record: dict[str, Any]) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with partial.open("w") as file:
        json.dump(record | {"format_version": FORMAT_VERSION}, file, indent=1)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@contextmanager
def _reading(path: Path, remedy: str) -> Iterator[dict[str, Any]]:
    """Blames the file for anything that is wrong with its record."""
    try:
        record = json.loads(path.read_bytes())
        if record["format_version"] != FORMAT_VERSION:
            raise ValueError(f"its version is {record['format_version']!r}, not {FORMAT_VERSION}")
        yield record
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path}: cannot be read ({error!r}). {remedy}") from error


class Folder:
    """Starts a new or empty folder, or resumes one of the same settings. Refuses any other."""

    def __init__(self, path: Path, settings: dict[str, str]) -> None:
        self._runs = path / "runs"
        header = path / "settings.json"
        path.mkdir(parents=True, exist_ok=True)
        if not header.exists() and any(path.glob("[!.]*")):
            raise ValueError(
                f"{path}: is not empty and has no {header.name}. Choose another `out`."
            )
        self._stamp = checksum(json.dumps(settings, sort_keys=True))
        saved = self._read_runs()
        # With nothing to keep, as after a mistake in `train`, any settings may take the folder.
        if header.exists() and any(run.error is None for _, run in saved.values()):
            self._require_same(header, settings)
        else:
            for file in saved:
                file.unlink()
            _write_atomically(header, settings | {"stamp": self._stamp})
        self._runs.mkdir(exist_ok=True)

    def _require_same(self, header: Path, settings: dict[str, str]) -> None:
        with _reading(header, "Choose another `out`.") as stored:
            self._stamp = stored["stamp"]
        for key, value in settings.items():
            if stored.get(key, value) != value:
                raise ValueError(
                    f"{header.parent}: holds a study of other settings: {key} is {stored[key]} "
                    f"there and {value} now. Choose another `out`, or, if that changes no figure, "
                    f"delete its line from {header.name}."
                )

    def _read_runs(self) -> dict[Path, tuple[str, Run]]:
        """Each run with the stamp of its settings."""
        saved = {}
        for file in sorted(self._runs.glob("[!.]*.json")):
            with _reading(file, "Remove it to make that run again.") as record:
                values = record["measures"].items()
                measures = {name: math.nan if x is None else float(x) for name, x in values}
                run = Run(str(record["arm"]), int(record["seed"]), measures, record["error"])
                saved[file] = record["stamp"], run
        return saved

    def finished_runs(self, required: Collection[str]) -> dict[tuple[str, int], Run]:
        """By arm and seed. A run that raised is to be made again, since its cause may be gone."""
        runs: dict[tuple[str, int], Run] = {}
        for file, (stamp, run) in self._read_runs().items():
            if stamp != self._stamp:
                raise ValueError(f"{file}: comes from a study of other settings. Move it away.")
            if run.error:
                continue
            for name in required:
                if name not in run.measures:
                    raise ValueError(f"margin names {name!r}, but {file} has {list(run.measures)}")
            # As text, in which NaN equals itself.
            if repr(runs.setdefault((run.arm, run.seed), run)) != repr(run):
                raise ValueError(
                    f"{file}: another file has other figures for {run.arm} with seed {run.seed}. "
                    "Move one of them away."
                )
        return runs

    def save(self, run: Run) -> None:
        measures = {name: x if math.isfinite(x) else None for name, x in run.measures.items()}
        record = vars(run) | {"measures": measures, "stamp": self._stamp}
        _write_atomically(self._runs / f"{run.arm}.{run.seed}.json", record)
