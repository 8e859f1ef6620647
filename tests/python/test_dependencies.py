import re

import pytest

from support import ROOT

# Each folder may include its own files, and those of the folders that it lists.
BELOW = {
    "kernels/plan": [],
    "kernels/cpu": ["kernels/plan", "kernels/core/lru_cache.h"],
    "kernels/cuda": ["kernels/plan", "kernels/core/lru_cache.h"],
    "ops": ["kernels"],
    "models": [],
    "training": ["models"],
    "dft": [],
}


def includes(folder, brackets):
    pattern = re.compile(rf"^#include {brackets[0]}(.+){brackets[1]}$", re.MULTILINE)
    files = [each for each in (ROOT / folder).rglob("*") if each.suffix in (".h", ".cpp", ".cuh")]
    assert files
    # What follows a raw string's opening is a kernel's source, which names device headers.
    texts = {file: file.read_text().partition('R"(')[0] for file in files}
    return [(file.name, name) for file, text in texts.items() for name in pattern.findall(text)]


@pytest.mark.parametrize("folder", BELOW)
def test_includes_run_one_way(folder):
    allowed = (f"{folder}/", *BELOW[folder])
    assert [each for each in includes(folder, '""') if not each[1].startswith(allowed)] == []


def test_the_kernels_know_nothing_of_torch():
    above = ("ATen/", "c10/", "torch/", "halfwave/")
    assert [each for each in includes("kernels", "<>") if each[1].startswith(above)] == []
