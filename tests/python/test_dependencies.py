import collections
import re

import pytest

from support import ROOT

SOURCES = (".h", ".cpp", ".cuh")
SHARED = ["kernels/core", "kernels/device"]
FAMILIES = sorted(
    {each.name for each in (ROOT / "kernels").iterdir() if each.is_dir()}
    - {"core", "device", "jit", "choose"}
)
ENGINES = sorted({each.name for each in (ROOT / "ops/src/engines").glob("*/")} - {"common"})

# Each folder may include its own files, and those of the folders that it lists.
BELOW = {
    "kernels/core": [],
    "kernels/device": ["kernels/core"],
    "kernels/jit": ["kernels/core"],
    **{f"kernels/{family}": SHARED for family in FAMILIES},
    "kernels/choose": ["kernels/core", *(f"kernels/{family}/" for family in FAMILIES)],
    "ops": ["kernels"],
    "models": [],
    "training": ["models", "ops/src/study/statistics.h"],
    "examples/dft": [],
}


def includes(folder, brackets='""'):
    pattern = re.compile(rf"^#include {brackets[0]}(.+){brackets[1]}$", re.MULTILINE)
    files = [each for each in (ROOT / folder).rglob("*") if each.suffix in SOURCES]
    assert files
    return [(file.name, name) for file in files for name in pattern.findall(file.read_text())]


@pytest.mark.parametrize("folder", BELOW)
def test_includes_run_one_way(folder):
    allowed = (f"{folder}/", *BELOW[folder])
    assert [each for each in includes(folder) if not each[1].startswith(allowed)] == []


@pytest.mark.parametrize("engine", [*ENGINES, "common"])
def test_no_engine_knows_another(engine):
    others = [each for each in ENGINES if each != engine]
    folders = tuple(f"{root}/{each}/" for root in ("kernels", "ops/src/engines") for each in others)
    found = includes(f"ops/src/engines/{engine}")
    assert [each for each in found if each[1].startswith((*folders, "kernels/choose/"))] == []


def test_each_engine_has_its_kernels_folder():
    assert len(ENGINES) >= 6
    assert set(ENGINES) <= set(FAMILIES)


def test_one_file_of_the_operators_knows_cuda():
    assert {file for file, name in includes("ops") if name.startswith("kernels/jit/")} == {
        "gpu.cpp"
    }


def test_one_file_writes_entry_points():
    files = [each for each in (ROOT / "kernels").rglob("*") if each.suffix in SOURCES]
    assert [each.name for each in files if "__global__" in each.read_text()] == ["kernel_call.cpp"]


def test_the_kernels_know_nothing_of_torch():
    above = ("ATen/", "c10/", "torch/", "halfwave/")
    assert [each for each in includes("kernels", "<>") if each[1].startswith(above)] == []


def test_a_folder_can_be_taken_in_at_a_glance():
    folders = ("kernels", "ops", "models", "training", "scripts", "examples")
    files = [each for folder in folders for each in (ROOT / folder).rglob("*")]
    sizes = collections.Counter(each.parent for each in files if each.suffix in (*SOURCES, ".py"))
    assert max(sizes.values()) <= 30, sizes.most_common(1)
