import pytest

import halfwave
from halfwave import _library
from support import BUILD, run_python


def test_the_version_is_the_one_that_cmake_built():
    cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
    assert f"CMAKE_PROJECT_VERSION:STATIC={halfwave.__version__}" in cache


def test_a_library_for_another_torch_is_refused_before_it_is_opened(tmp_path):
    (tmp_path / "libhalfwave.so").write_text("not a library")
    (tmp_path / "torch_version.txt").write_text("1.13.0\n")
    result = run_python("-c", "import halfwave", HALFWAVE_LIBRARY=str(tmp_path / "libhalfwave.so"))
    assert "ImportError" in result.stderr
    assert "built for torch 1.13.0" in result.stderr
    assert "pip install --no-build-isolation" in result.stderr


def test_a_missing_file_is_named(tmp_path):
    library = tmp_path / "libhalfwave.so"
    with pytest.raises(ImportError, match=r"libhalfwave\.so is missing"):
        _library.load(library)
    library.touch()
    with pytest.raises(ImportError, match=r"torch_version\.txt is missing"):
        _library.load(library)
