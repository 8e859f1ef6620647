"""The docs' examples run, their links lead somewhere, and the API page names all that is public."""

import re
import runpy
import textwrap

import pytest
import torch

import halfwave
from support import ROOT

PAGES = {page.name: page for page in (*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md")))}
GUIDE = "choosing-a-precision.md"  # Its example is about a model of the reader's.


def blocks(name, language):
    pattern = rf"```{language}\n(.*?) *```"
    return [textwrap.dedent(each) for each in re.findall(pattern, PAGES[name].read_text(), re.S)]


def pages_with_python():
    for name in PAGES:
        if code := "\n".join(blocks(name, "python")):
            yield pytest.param(name, code, id=name, marks=[pytest.mark.gpu] * ("cuda" in code))


@pytest.mark.parametrize(("name", "code"), list(pages_with_python()))
def test_the_python_runs(name, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    if name == GUIDE:
        example = runpy.run_path(str(ROOT / "examples/choosing_a_precision.py"))
        model, batch = example["echoes_in_noise"]()
        names = {"halfwave": halfwave, "model": model, "batch": batch[:2]}
    exec(compile(code, name, "exec"), names)
    assert name != GUIDE or names["report"].layers[""].precision == "fp16"


def test_the_api_pages_cpp_is_the_example_that_is_built_and_run():
    source = " ".join((ROOT / "examples/libtorch/main.cpp").read_text().split())
    (block,) = blocks("api.md", "cpp")
    for line in block.splitlines():
        assert " ".join(line.split()) in source


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / (path or name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_api_page_has_every_public_name():
    page = PAGES["api.md"].read_text()
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]*`", page, re.S))))
    for module in halfwave, halfwave.nn, halfwave.fft, halfwave.compat:
        assert set(module.__all__) - words == set()
    for header in ROOT.glob("ops/include/halfwave/*.h"):
        assert f"<halfwave/{header.name}>" in page


@pytest.mark.parametrize(
    ("sizes", "filters", "groups", "engine"),
    [
        ((128, 96, 56, 56), (96, 1, 5, 5), 96, "fused"),
        ((128, 128, 32, 32), (128, 128, 3, 3), 1, "direct"),
        ((128, 128, 32, 32), (128, 128, 9, 9), 1, "staged"),
    ],
)
def test_a_gpu_runs_the_engines_that_the_readme_says(sizes, filters, groups, engine):
    input, weight = (torch.empty(each, device="meta").bfloat16() for each in (sizes, filters))
    assert halfwave.explain(input, weight, padding="same", groups=groups).engine == engine
    named = halfwave.explain(input, weight, padding="same", groups=groups, precision="fp16")
    assert named.engine in ("fused", "staged")
    text = " ".join(" ".join(page.read_text() for page in PAGES.values()).split())
    assert not re.search(r"[Ss]mall kernels[^.]* torch|simulated in fp16 and bf16 on a GPU", text)
