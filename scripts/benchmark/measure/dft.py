"""Times halfwave-dft's back ends, with the transform apart from reading and writing."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmark import command
from benchmark.measure import common
from halfwave._library import LIBRARY

SIZES = (128, 256, 512, 1024, 2048)


def _write_input(path: Path, size: int) -> None:
    """Grey levels, as of an image."""
    levels = np.array([str(level) for level in range(256)], dtype=object)
    rows = levels[np.random.default_rng(0).integers(256, size=(size, size))]
    path.write_text("\n".join([f"{size} {size}", *map(" ".join, rows), ""]))


def main(arguments: list[str]) -> int:
    parser = common.make_parser("dft", __doc__)
    add = parser.add_argument
    build = LIBRARY.parents[1]
    add("sizes", nargs="*", type=command.positive, default=SIZES)
    add("--program", default=str(build / "bin/halfwave-dft"), help="default: %(default)s")
    add("--cores", type=command.positive, default=torch.get_num_threads(), help="threads or ranks")
    add("--mpirun", default="mpirun", help="with any flags that it needs")
    add("--ways", nargs="+", choices=["sum", "threads", "mpi", "cuda"], help="default: all here")
    options = parser.parse_args(arguments)

    threads = ["--threads", str(options.cores)]
    launcher = [*shlex.split(options.mpirun), "-n", str(options.cores)]
    # Unbound, new threads can share a core and spin through each other's time slices.
    bound = ["env", "OMP_PROC_BIND=true"]
    ways = {
        "sum": [options.program, "--method", "sum", *threads],
        "threads": [*bound, options.program, "--repeats", "5", *threads],
        "mpi": [*launcher, options.program, "--repeats", "5", "--backend", "mpi"],
        "cuda": [options.program, "--repeats", "5", "--backend", "cuda"],
    }
    absent = {"mpi": not shutil.which(launcher[0]), "cuda": not torch.cuda.is_available()}
    rows, failures = [], {}
    with tempfile.TemporaryDirectory() as folder:
        input, output = Path(folder, "in"), Path(folder, "out")
        for size in options.sizes:
            _write_input(input, size)
            for way in options.ways or [way for way in ways if not absent.get(way)]:
                if way in failures:
                    continue
                line = [*ways[way], "--timings", "forward", input, output]
                run = subprocess.run(line, capture_output=True, text=True, check=False)
                if run.returncode != 0:
                    failures[way] = run.stderr
                    print(f"{way} failed:\n{run.stderr}", file=sys.stderr)
                    continue
                seconds = json.loads(run.stderr[run.stderr.index('{"read"') :].splitlines()[0])
                times = {f"{step}_ms": 1e3 * value for step, value in seconds.items()}
                rows.append(common.show({"size": size, "way": way} | times))
    common.save(options, common.devices(), rows=rows, failures=failures)
    return 1 if failures else 0
