"""scripts/report, on the results of a real study of random images."""

import json
import os
import random
import struct
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from reporting.__main__ import main
from reporting.figures import draw_all
from reporting.results import load_study, where

BUILD = Path(os.environ.get("HALFWAVE_BUILD", Path(__file__).parents[2] / "build"))


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    generator = random.Random(0)
    for split in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, 20, 8, 8) + generator.randbytes(20 * 64)
        labels = struct.pack(">2I", 0x801, 20) + bytes([0, 1] * 10)
        (folder / f"{split}-images-idx3-ubyte").write_bytes(images)
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(labels)
    options = (
        "--device cpu --settings small --arms fp16-fft --seeds 3 --epochs 2 --cost-seconds .01"
    )
    command = [BUILD / "bin/halfwave", "study", "--data", folder, "--out", folder / "out"]
    subprocess.run([*command, *options.split()], check=True)
    return (folder / "out/results.jsonl").read_text()


@pytest.fixture
def folder(tmp_path, records):
    (tmp_path / "results.jsonl").write_text(records)
    return tmp_path


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def rewrite(folder, change):
    path = folder / "results.jsonl"
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(line) + "\n" for line in change(lines)))


def test_the_page_holds_every_figure_and_the_programs_numbers(folder):
    main([str(folder), "--figures", str(folder / "figures")])
    page = Page(folder / "report.html")
    figures = sorted((folder / "figures").iterdir())
    assert [path.stem for path in figures] == [
        "costs",
        "differences-small",
        "differences",
        "errors",
        "learning-curves",
        "mantissa-bits",
    ]
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in figures)
    assert len(page.links) == len(figures)
    assert all(link.startswith("data:image/svg+xml") for link in page.links)

    comparisons = load_study(folder / "results.jsonl").comparisons
    (nll,) = where(comparisons, measure="test_nll", evaluation="as_trained")
    assert (
        "{}{mean:+.3f} [{low:+.3f}, {high:+.3f}]".format(nll["verdict"], **nll["test"]) in page.text
    )


def test_the_figures_plot_the_results(folder):
    study = load_study(folder / "results.jsonl")
    pictures = {picture.name: picture.figure for picture in draw_all(study)}

    (nll,) = where(study.comparisons, measure="test_nll", evaluation="as_trained")
    point, _, (bar,) = pictures["differences-small"].axes[0].containers[0]
    assert point.get_xdata()[0] == nll["test"]["mean"]
    assert bar.get_segments()[0][:, 0] == pytest.approx([nll["test"]["low"], nll["test"]["high"]])

    last_losses = [run["curve"][-1]["train_loss"] for run in where(study.runs, arm="fp16-fft")]
    curve = pictures["learning-curves"].axes[0].lines[1]
    assert curve.get_ydata()[-1] == pytest.approx(sum(last_losses) / 3)

    widths = [bar.get_width() for bar in pictures["costs"].axes[0].patches]
    assert widths == pytest.approx([1e3 * cost["step_seconds"] for cost in study.costs])


def test_text_in_the_results_stays_text(folder, records):
    hostile = "<script>alert(1)</script> $^$"
    for name in ("CPU", "fp16-fft", "depthwise-small", "small"):
        records = records.replace(f'"{name}"', json.dumps(hostile + name))
    (folder / "results.jsonl").write_text(records)
    main([str(folder)])
    page = Page(folder / "report.html")
    assert "script" not in page.tags
    for name in ("CPU", "fp16-fft", "depthwise-small", "small"):
        assert hostile + name in page.text


def test_a_diverged_run_and_missing_intervals_are_drawn(folder):
    def diverge(lines):
        run = where(lines, type="run")[0]
        run["evaluations"]["as_trained"]["test_nll"] = run["curve"][-1]["train_loss"] = None
        for comparison in where(lines, type="comparison"):
            comparison["test"] |= {"low": None, "high": None}
        return [line for line in lines if line["type"] != "cost"]

    rewrite(folder, diverge)
    main([str(folder)])
    assert "fp32-direct diverged with seed 0" in Page(folder / "report.html").text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [lines[0] | {"format_version": 2}], "format version 2"),
        (lambda lines: [lines[0], []], "line 2 is damaged"),
        (lambda lines: lines[:1], "no finished run"),
        (lambda lines: lines[1:], "one line of type 'study'"),
        (lambda lines: [lines[0], {"format_version": 1, "type": "run"}], "a record is damaged"),
    ],
)
def test_bad_results_are_named_and_leave_the_old_page(folder, change, message):
    (folder / "report.html").write_text("old")
    rewrite(folder, change)
    with pytest.raises(SystemExit, match=rf"results\.jsonl.*{message}"):
        main([str(folder)])
    assert (folder / "report.html").read_text() == "old"


def test_a_folder_with_no_results_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"results\.jsonl: is missing"):
        main([str(tmp_path)])
