"""`cmake --install`, and a project that uses what it installs."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support import BUILD, ROOT

pytestmark = pytest.mark.skipif(
    not (BUILD / "cmake_install.cmake").is_file(), reason="needs the library's build folder"
)


def run(*command):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)


def succeeds(*command):
    process = run(*command)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.fixture
def prefix(tmp_path):
    """It has been moved since it was installed."""
    succeeds("cmake", "--install", BUILD, "--prefix", tmp_path / "first")
    return (tmp_path / "first").rename(tmp_path / "prefix")


def configuring(prefix):
    variables = f"-DCMAKE_PREFIX_PATH={prefix}", f"-DPython_EXECUTABLE={sys.executable}"
    return "cmake", "-S", ROOT / "examples/libtorch", "-B", prefix.parent / "example", *variables


@pytest.fixture
def libtorch(tmp_path):
    """A folder like the one that PyTorch publishes for C++, with no CUDA headers beside it."""
    folder = tmp_path / "libtorch"
    folder.mkdir()
    for part in "include", "lib":
        (folder / part).symlink_to(Path(torch.__file__).with_name(part))
    (folder / "build-version").write_text(f"{torch.__version__}\n")
    return folder


WITHOUT_PYTHON = "-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON"


def test_the_programs_run_and_the_example_trains_on_plain_libtorch(prefix, libtorch):
    for program in BUILD.glob("bin/halfwave*"):
        assert "--help" in succeeds(prefix / "bin" / program.name, "--help")
    succeeds(*configuring(prefix)[:-2], f"-DCMAKE_PREFIX_PATH={prefix};{libtorch}", WITHOUT_PYTHON)
    succeeds("cmake", "--build", prefix.parent / "example")
    assert "The blur is found" in succeeds(prefix.parent / "example/deblur")


def test_the_example_finds_pythons_torch(prefix):
    assert str(Path(torch.__file__).parent) in succeeds(*configuring(prefix))


@pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
def test_a_build_with_no_gpu_engines_must_be_asked_for(libtorch, tmp_path):
    hidden = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    command = "cmake", "-S", ROOT, "-B", tmp_path / "build", hidden, "-DHALFWAVE_PROGRAMS=OFF"
    plain = *command, f"-DCMAKE_PREFIX_PATH={libtorch}", WITHOUT_PYTHON
    refused = run(*plain)
    assert refused.returncode != 0
    assert "Cannot build the GPU engines: there is no CUDA" in " ".join(refused.stderr.split())
    assert "without the GPU engines" in succeeds(*plain, "-DHALFWAVE_CUDA=OFF")
    shutil.rmtree(tmp_path / "build")
    assert "with torch's own CUDA" in succeeds(*command, f"-DPython_EXECUTABLE={sys.executable}")


def test_another_torch_is_refused(prefix):
    (config,) = prefix.rglob("halfwaveConfig.cmake")
    config.write_text(config.read_text().replace(torch.__version__, "1.0.0"))
    process = run(*configuring(prefix))
    assert process.returncode != 0
    assert "built for torch 1.0.0" in " ".join(process.stderr.split())
