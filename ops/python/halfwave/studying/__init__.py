"""What lower precision does to the results of the user's own training function."""

import inspect
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from os import PathLike
from pathlib import Path

from tqdm import tqdm

from halfwave import _arguments
from halfwave.functional import check_settings
from halfwave.studying import running, settings
from halfwave.studying.folder import Folder
from halfwave.studying.result import Study
from halfwave.studying.running import BASELINE, CONTROL, Run, Train

__all__ = ["Study", "study"]


def _checked_precisions(precisions: Iterable[str]) -> list[str]:
    is_list = isinstance(precisions, Iterable) and not isinstance(precisions, str)
    listed = list(precisions) if is_list else []
    if not listed or "auto" in listed:
        raise ValueError(f"precisions must list formats, such as ['fp16'], not {precisions!r}")
    for precision in listed:
        check_settings(precision, "auto")
    return list(dict.fromkeys(listed))


def _checked_margins(margin: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(margin, Mapping) or not all(isinstance(name, str) for name in margin):
        raise TypeError(
            "margin must map each measure's name to the least change that matters, "
            f"such as {{'loss': 0.01}}, not {margin!r}"
        )
    if not margin:
        raise ValueError("margin must name at least one measure")
    for name, value in margin.items():
        if not (isinstance(value, Real) and 0 < float(value) < math.inf):
            raise ValueError(f"the margin of {name!r} must be a positive number, not {value!r}")
    return {name: float(value) for name, value in margin.items()}


def study(
    train: Train,
    precisions: Iterable[str] = ("fp16", "bf16"),
    *,
    seeds: int = 10,
    margin: Mapping[str, float],
    out: str | PathLike[str] | None = None,
) -> Study:
    """Runs `train` in each precision, and compares it, seed by seed, with `train` as it is.

    A null control, in fp32, shows how far runs drift apart with no loss of precision.

    Args:
        train: takes a seed, builds and trains a model, and returns numbers by name.
        precisions: operand formats, each given to `override` for one arm of the study.
        seeds: each arm runs with the seeds 0 to `seeds - 1`.
        margin: for each measure that is to have a verdict, the least change that matters.
        out: a folder that keeps each run as it ends. The runs that it holds are not made again.
    """
    try:
        inspect.signature(train, follow_wrapped=False).bind(0)
    except TypeError as error:
        raise TypeError(f"train must be a function of one argument, the seed: {error}") from None
    precisions = _checked_precisions(precisions)
    seeds = _arguments.integer("seeds", seeds)
    if seeds < 1:
        raise ValueError(f"seeds must be positive, not {seeds}")
    margins = _checked_margins(margin)

    environment = settings.describe_environment()
    folder = None if out is None else Folder(Path(out), environment | settings.describe(train))
    runs: dict[tuple[str, int], Run] = folder.finished_runs(margins) if folder else {}
    # Seed by seed, so that a study that is cut short is balanced. A precision goes first, so that
    # one run shows whether it changes any call.
    arms = list(dict.fromkeys([*precisions, CONTROL, BASELINE]))
    wanted = [(arm, seed) for seed in range(seeds) for arm in arms]
    pending = [key for key in wanted if key not in runs]

    runner = running.Runner(train, margins)
    done = len(wanted) - len(pending)
    with tqdm(desc="Study", unit="run", total=len(wanted), initial=done) as bar:
        for arm, seed in pending:
            bar.set_postfix_str(f"{arm}, seed {seed}")
            run = runs[arm, seed] = runner.run(arm, seed)
            if folder:
                folder.save(run)
            if run.failure:
                bar.write(run.failure, file=bar.fp)
            bar.update()
    if all(runs[key].error for key in wanted):
        raise RuntimeError(f"every run raised an error. The first:\n{runner.first_traceback}")
    return Study([runs[key] for key in wanted], precisions, margins, environment)
