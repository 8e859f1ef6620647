import runpy

import pytest

import halfwave
from halfwave import _commands, _library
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


@pytest.mark.parametrize(
    ("has_driver", "cuda", "verdict"),
    [
        (False, "13.0", "This install is on the fast path"),
        (True, None, "Not on the fast path: this torch has no CUDA"),
        (True, "13.0", "Not on the fast path: torch sees no GPU"),
    ],
)
def test_the_package_says_what_keeps_it_off_the_fast_path(
    monkeypatch, capsys, has_driver, cuda, verdict
):
    monkeypatch.setattr("sys.argv", ["halfwave"])
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", cuda)
    monkeypatch.setattr("shutil.which", lambda _: has_driver)
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module("halfwave", run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1].startswith(verdict)


def test_a_command_that_was_not_built_says_how_to_get_it():
    with pytest.raises(SystemExit, match="without the program halfwave-dft"):
        _commands.halfwave_dft()
