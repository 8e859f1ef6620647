"""The docs' examples run, their links and paths lead somewhere, and they name what is public."""

import re
import subprocess
import textwrap

import pytest
import torch

import halfwave
from support import BUILD, ROOT

PAGES = {
    page.relative_to(ROOT).as_posix(): page
    for page in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")))
}
GUIDE = [name for name in PAGES if name.startswith("docs/guide/")]
API = "docs/guide/api.md"
SOURCE_FOLDERS = ("kernels", "ops", "models", "training", "examples", "tests", "scripts", ".ci")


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
    exec(compile(code, name, "exec"), {})


@pytest.mark.parametrize("name", GUIDE)
def test_a_guide_page_starts_with_an_example_that_needs_no_gpu(name):
    opening = PAGES[name].read_text().partition("\n## ")[0]
    assert re.search(r"```(python|sh)\n", opening)
    assert "cuda" not in "".join(blocks(name, "python"))


@pytest.mark.parametrize("command", ["train", "study"])
def test_the_commands_that_take_minutes_have_the_options_shown(command):
    shell = "".join(block for name in PAGES for block in blocks(name, "sh"))
    calls = re.findall(rf"(?:scripts/run|bin/halfwave) {command} ([^#\n]*)", shell)
    shown = set(re.findall(r"--[\w-]+", " ".join(calls)))
    usage = subprocess.check_output([BUILD / "bin/halfwave", command, "--help"], text=True)
    assert shown
    assert shown <= set(re.findall(r"--[\w-]+", usage))


def test_the_api_pages_cpp_is_the_example_that_is_built_and_run():
    source = " ".join((ROOT / "examples/libtorch/main.cpp").read_text().split())
    (block,) = blocks(API, "cpp")
    for line in block.splitlines():
        assert " ".join(line.split()) in source


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[name].read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        assert not anchor or anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text()
    assert [name for name in PAGES if name.startswith("docs/") and f"({name})" not in readme] == []


@pytest.mark.parametrize("name", [name for name in PAGES if name != "CHANGELOG.md"])
def test_named_sources_exist(name):
    text = PAGES[name].read_text()
    folders = "|".join(map(re.escape, SOURCE_FOLDERS))
    for path in re.findall(rf"(?<![\w/.-])(?:{folders})/[\w/.*-]*[\w*]", text):
        assert any(ROOT.glob(path)), path
    # A file that is named without its folder is under a folder that the page names.
    named = [ROOT / each for each in re.findall(rf"`((?:{folders})(?:/\w+)*)`", text)]
    for file in re.findall(r"`(\w+\.(?:cpp|cuh|h|py))`", text):
        assert any(any(folder.rglob(file)) for folder in named), file


def names_in_sources(pattern):
    files = [file for folder in ("kernels", "ops") for file in (ROOT / folder).rglob("*")]
    sources = [file for file in files if file.suffix in (".h", ".cpp", ".py")]
    return {name for file in sources for name in re.findall(pattern, file.read_text())}


def test_the_docs_name_every_kernel_and_environment_variable():
    page = PAGES["docs/internals/gpu-kernels.md"].read_text()
    assert set(re.findall(r"`(halfwave_\w+)`", page)) == names_in_sources(r'"(halfwave_\w+)"')
    documented = set(re.findall(r"`(HALFWAVE_\w+)`", PAGES[API].read_text()))
    assert names_in_sources(r'"(HALFWAVE_\w+)"') <= documented


def test_the_api_page_has_every_public_name():
    page = PAGES[API].read_text()
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]*`", page, re.S))))
    for module in halfwave, halfwave.nn, halfwave.fft, halfwave.compat:
        assert set(module.__all__) - words == set()
    for header in ROOT.glob("ops/include/halfwave/*.h"):
        assert f"<halfwave/{header.name}>" in page


@pytest.mark.parametrize(
    ("sizes", "filters", "groups", "engine"),
    [
        ((128, 96, 56, 56), (96, 1, 5, 5), 96, "toeplitz"),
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
