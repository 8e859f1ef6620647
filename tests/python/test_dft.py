"""The halfwave-dft program. tests/dft has the file format's own tests."""

import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from support import BUILD

PROGRAM = BUILD / "bin/halfwave-dft"

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason="needs the built program")
needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")

# CI is root, and has fewer cores than ranks. The ranks need no network.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(arguments, ranks=0, **options):
    launcher = ["mpirun", "-n", str(ranks)] if ranks else []
    command = [*launcher, PROGRAM.absolute(), *arguments.split()]
    environment = os.environ | OPEN_MPI
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=120, **options
    )


def write_input(height, width):
    """Every third value is real, and is written as such."""
    values = np.random.default_rng(0).normal(size=(height, width, 2)) @ [1, 1j]
    values.imag.flat[::3] = 0
    rows = [
        " ".join(f"({z.real!r},{z.imag!r})" if z.imag else repr(z.real) for z in row)
        for row in values.tolist()
    ]
    Path("in").write_text("\n".join([f"{width} {height}", *rows]))
    return values


def error_of(direction, shape, options, ranks=0):
    values = write_input(*shape)
    result = run(f"{direction} in out {options}", ranks)
    assert result.returncode == 0, result.stderr
    header, *rows = Path("out").read_text().splitlines()
    assert header == f"{shape[1]} {shape[0]}"
    pairs = [[pair.strip("()").split(",") for pair in row.split()] for row in rows]
    exact = np.fft.fft2(values) if direction == "forward" else np.fft.ifft2(values)
    return np.linalg.norm(np.array(pairs, dtype=float) @ [1, 1j] - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("direction", "shape", "options", "least", "most"),
    [
        ("forward", (37, 12), "", 0, 1e-14),
        ("reverse", (1, 9), "--backend threads --threads 3 --repeats 2", 0, 1e-14),
        ("forward", (20, 48), "--precision fp16", 1e-4, 1e-3),
        ("forward", (37, 12), "--method sum --threads 5", 0, 1e-14),
        ("reverse", (6, 11), "--method sum --precision fp32", 1e-9, 2e-6),
        pytest.param("forward", (37, 12), "--backend cuda", 0, 1e-14, marks=pytest.mark.gpu),
        pytest.param(
            "reverse",
            (20, 48),
            "--backend cuda --precision fp16",
            1e-4,
            1e-3,
            marks=pytest.mark.gpu,
        ),
    ],
)
def test_it_matches_numpy(direction, shape, options, least, most):
    assert least <= error_of(direction, shape, options) < most


@needs_mpi
@pytest.mark.parametrize(
    ("ranks", "direction", "shape"),
    [(1, "forward", (4, 6)), (3, "reverse", (22, 35)), (8, "forward", (5, 19))],
)
def test_any_number_of_ranks_matches_numpy(ranks, direction, shape):
    assert error_of(direction, shape, "--backend mpi", ranks) < 1e-14


@needs_mpi
def test_a_bad_file_ends_all_ranks():
    Path("in").write_text("2 2\n1 2\n3\n")
    result = run("forward in out --backend mpi", ranks=3)
    assert result.returncode != 0
    assert "rank 0: in:3:2: the row ends" in result.stderr
    assert os.listdir() == ["in"]


@needs_mpi
def test_an_error_on_another_rank_ends_all_ranks():
    write_input(4, 4)
    same = "forward in out --backend mpi"
    result = run(f"{same} : -n 1 {PROGRAM.absolute()} {same} --precision fp7", ranks=1)
    assert result.returncode != 0
    assert "rank 1: precision must be" in result.stderr
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method sum --backend cuda", "only with --backend threads"),
        ("--method sum --precision fp16", "only the precisions"),
        pytest.param(
            "--backend cuda",
            "needs a GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_bad_options_are_refused_before_the_file_is_read(options, message):
    result = run(f"forward missing out {options}")
    assert result.returncode == 1
    assert message in result.stderr


def test_a_failed_write_keeps_the_old_output():
    write_input(30, 30)
    Path("out").write_text("old")
    result = run(
        "forward in out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))
    )
    assert (result.returncode, result.stderr) == (
        1,
        "halfwave-dft: cannot write out: File too large\n",
    )
    assert sorted(os.listdir()) == ["in", "out"]
    assert Path("out").read_text() == "old"


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("", "the output's name is empty"),
        ("circle", "cannot write circle: Too many levels of symbolic links"),
        ("astray", "cannot write astray: No such file or directory"),
        ("n" * 256, f"cannot write {'n' * 256}: File name too long"),
    ],
    ids=["empty", "circle", "astray", "long"],
)
def test_a_bad_output_is_refused_before_the_file_is_read(output, message):
    Path("circle").symlink_to("circle")
    Path("astray").symlink_to("no/folder")
    command = [PROGRAM.absolute(), "forward", "missing", output]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, f"halfwave-dft: {message}\n")


def test_links_to_a_file_that_is_not_there_are_written_through():
    Path("in").write_text("1 1\n5\n")
    Path("folder").mkdir()
    Path("out").symlink_to("folder/link")
    Path("folder/link").symlink_to("file")
    assert run("forward in out").returncode == 0
    assert Path("out").is_symlink()
    assert Path("folder/file").read_text() == "1 1\n(5,0)\n"


def test_the_output_may_have_the_longest_name():
    Path("in").write_text("1 1\n5\n")
    name = "n" * os.pathconf(".", "PC_NAME_MAX")
    assert run(f"forward in {name}").returncode == 0
    assert sorted(os.listdir()) == ["in", name]


@pytest.mark.skipif(
    "libasan" in os.environ.get("LD_PRELOAD", ""), reason="ASan cannot start under a memory limit"
)
def test_threads_that_cannot_start_are_named():
    write_input(4, 4)
    result = run(
        "forward in out --method sum --threads 4096",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 31, 1 << 31)),
    )
    assert result.returncode == 1
    assert "cannot start 4096 threads, so lower --threads: " in result.stderr


def test_an_overflow_is_laid_to_the_transform():
    Path("in").write_text("2 1\n1e308 1e308\n")
    assert run("reverse in out").returncode == 0  # Its result is finite.
    result = run("forward in other")
    assert result.stderr == "halfwave-dft: the transform overflows, so nothing was written\n"


def test_an_interrupted_write_leaves_nothing():
    # A result of a million long values takes a while to write.
    Path("in").write_text("1000 1000\n" + "".join(f"{row} " * 999 + "0.1\n" for row in range(1000)))
    with subprocess.Popen([PROGRAM.absolute(), "forward", "in", "out"]) as program:
        while os.listdir() == ["in"] and program.poll() is None:
            time.sleep(0.001)
        program.terminate()
    assert (program.returncode, os.listdir()) == (-signal.SIGTERM, ["in"])


def test_appending_to_a_log_keeps_the_log():
    Path("in").write_text("1 1\n5\n")
    Path("log").write_text("old\n")
    with Path("log").open("a") as log:
        subprocess.run([PROGRAM.absolute(), "forward", "in", "/dev/stdout"], stdout=log, check=True)
    assert Path("log").read_text() == "old\n1 1\n(5,0)\n"


def test_the_standard_output_may_be_a_socket():
    Path("in").write_text("1 1\n5\n")
    ours, its = socket.socketpair()
    with ours, its:
        subprocess.run([PROGRAM.absolute(), "forward", "in", "/dev/stdout"], stdout=its, check=True)
        assert ours.recv(99) == b"1 1\n(5,0)\n"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[1, -2.5]], "(-1.5,0) (3.5,0)"),
        ([1, -2.5], "(-1.5,0) (3.5,0)"),
        ([[1 + 2j, -2.5 - 0.5j]], "(-1.5,1.5) (3.5,2.5)"),
    ],
    ids=["row", "vector", "complex"],
)
def test_it_reads_what_numpy_saves(values, expected):
    np.savetxt("in", values, header="2 1", footer="The end")
    assert run("forward in /dev/stdout").stdout == f"2 1\n{expected}\n"


@pytest.mark.parametrize("option", ["--threads", "--repeats"])
def test_whole_numbers_are_decimal(option):
    Path("in").write_text("1 1\n5\n")
    assert run(f"forward in out {option} 08").returncode == 0
    assert "Value 2000000 not in range" in run(f"forward in out {option} 02000000").stderr


@pytest.mark.parametrize("arguments", ["--help", "--version", "forward in /dev/stdout"])
def test_output_that_cannot_be_written_is_an_error(arguments):
    Path("in").write_text("1 1\n5\n")
    with Path("/dev/full").open("w") as full:
        command = [PROGRAM.absolute(), *arguments.split()]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "No space left on device" in result.stderr


def test_it_works_in_a_pipe_and_times_its_steps():
    result = run("forward /dev/stdin /dev/stdout --timings", input="2 1\n1 (2,1)\n")
    assert result.stdout == "2 1\n(3,1) (-1,-1)\n"
    seconds = json.loads(result.stderr)
    assert list(seconds) == ["read", "transform", "with_transfers", "write"]
    assert 0 < seconds["transform"] <= seconds["with_transfers"]
