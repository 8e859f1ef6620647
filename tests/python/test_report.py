"""scripts/report, on the results of a real study of random images."""

import json
import math
import random
import struct
import subprocess
from html.parser import HTMLParser

import pytest

from halfwave.studying.reporting.__main__ import main
from halfwave.studying.reporting.figures import draw_all
from halfwave.studying.reporting.results import ResultsError, load_results, where
from support import BUILD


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
    counts = lines[0]["counts"]
    lines = change(lines)
    counts |= {kind: sum(dict(line).get("type") == kind for line in lines) for kind in counts}
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def figures_of(folder):
    study = load_results(folder / "results.jsonl")
    return {picture.name: picture.figure for picture in draw_all(study)}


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

    comparisons = load_results(folder / "results.jsonl").comparisons
    (nll,) = where(comparisons, measure="test_nll", evaluation="as_trained")
    assert (
        "{}{mean:+.3f} [{low:+.3f}, {high:+.3f}]".format(nll["verdict"], **nll["test"]) in page.text
    )


def test_the_tables_hold_both_evaluations(folder):
    def tell_apart(lines):
        for comparison in where(lines, type="comparison"):
            in_fp32 = comparison["evaluation"] == "fp32"
            comparison["verdict"] = "better" if in_fp32 else "worse"
            comparison["arm_mean"] = 77 if in_fp32 else 11
        return lines

    rewrite(folder, tell_apart)
    main([str(folder)])
    tables = Page(folder / "report.html").text.split("Evaluated as trained")[1]
    as_trained, in_fp32 = tables.split("Evaluated in fp32")
    assert [as_trained.count(text) for text in ("11.00%", "worse", "better")] == [1, 6, 0]
    assert [in_fp32.count(text) for text in ("77.00%", "worse", "better")] == [1, 0, 6]


def test_a_setting_with_no_pairs_says_so(folder):
    rewrite(folder, lambda lines: lines[:2])
    main([str(folder)])
    page = Page(folder / "report.html")
    assert "table" not in page.tags
    assert "no other arm has finished a seed that fp32-direct has" in page.text


def test_the_figures_plot_the_results(folder):
    study = load_results(folder / "results.jsonl")
    pictures = figures_of(folder)

    (nll,) = where(study.comparisons, measure="test_nll", evaluation="as_trained")
    point, _, (bar,) = pictures["differences-small"].axes[0].containers[0]
    assert point.get_xdata()[0] == nll["test"]["mean"]
    assert bar.get_segments()[0][:, 0] == pytest.approx([nll["test"]["low"], nll["test"]["high"]])

    last_losses = [run["curve"][-1]["train_loss"] for run in where(study.runs, arm="fp16-fft")]
    curve = pictures["learning-curves"].axes[0].lines[1]
    assert curve.get_ydata()[-1] == pytest.approx(sum(last_losses) / 3)

    widths = [bar.get_width() for bar in pictures["costs"].axes[0].patches]
    assert widths == pytest.approx([1e3 * cost["step_seconds"] for cost in study.costs])


def test_the_mantissa_figure_plots_accuracy_as_trained_at_each_arms_bits(folder):
    def add_a_coarser_arm(lines):
        runs, comparisons = where(lines, type="run"), where(lines, type="comparison")
        for run in where(runs, arm="fp32-direct"):
            run["evaluations"]["as_trained"]["test_accuracy"] = 79 + run["seed"]
        (fine,) = where(comparisons, evaluation="as_trained", measure="test_accuracy")
        fine["baseline_mean"] = 80
        fine["test"] |= {"mean": -1, "low": -1.5, "high": -0.5}
        test = fine["test"] | {"mean": -6, "low": -8, "high": -4}
        return [*lines, runs[-1] | {"arm": "e8m2-fft"}, fine | {"arm": "e8m2-fft", "test": test}]

    rewrite(folder, add_a_coarser_arm)
    (panel,) = figures_of(folder)["mantissa-bits"].axes
    bits = {label.get_position()[0]: label.get_text() for label in panel.get_xticklabels()}
    drawn = {
        bits[point.get_xdata()[0]]: (point.get_ydata()[0], *bar.get_segments()[0][:, 1])
        for point, _, (bar,) in panel.containers
    }
    assert drawn == {"10": (79, 78.5, 79.5), "2": (74, 72, 76)}
    assert list(panel.lines[-1].get_ydata()) == [80, 80]


def test_energy_is_drawn_where_it_was_measured(folder):
    def meter(lines):
        for cost, joules in zip(where(lines, type="cost"), (0.25, 1.5), strict=True):
            cost["step_joules"] = joules
        return lines

    assert len(figures_of(folder)["costs"].axes) == 2
    rewrite(folder, meter)
    energy = figures_of(folder)["costs"].axes[2]
    assert energy.get_xlabel() == "Energy (J)"
    assert [bar.get_width() for bar in energy.patches] == [0.25, 1.5]
    main([str(folder)])
    assert "no energy" not in Page(folder / "report.html").text


def test_a_mean_curve_goes_on_while_any_seed_does(folder):
    def diverge(lines):
        runs = where(lines, type="run")
        for run, loss in zip(runs, (None, 1, 2, None, None, None), strict=True):
            run["curve"][-1]["train_loss"] = loss
        return lines

    rewrite(folder, diverge)
    one_diverged, all_diverged = figures_of(folder)["learning-curves"].axes[0].lines
    assert one_diverged.get_ydata()[-1] == 1.5
    assert math.isnan(all_diverged.get_ydata()[-1])


def test_text_in_the_results_stays_text(folder, records):
    hostile = "<script>alert(1)</script> $^$"
    for name in ("CPU", "fp16-fft", "depthwise-small", "small"):
        records = records.replace(f'"{name}"', json.dumps(hostile + name))
    (folder / "results.jsonl").write_text(records)
    main([str(folder), "--figures", str(folder / "figures"), "--format", "svg"])
    assert len(list(folder.glob("figures/*.svg"))) == 6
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
            comparison["dropped"] = 1
        return [line for line in lines if line["type"] != "cost"]

    rewrite(folder, diverge)
    main([str(folder)])
    text = Page(folder / "report.html").text
    assert "fp32-direct diverged with seed 0" in text
    assert 'never "better" or "equivalent"' in text
    assert ", 1 left out" in text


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


def test_results_cut_at_any_lines_end_say_that_runs_are_missing(folder, records):
    lines = records.splitlines(keepends=True)
    for kept in range(1, len(lines)):
        (folder / "results.jsonl").write_text("".join(lines[:kept]))
        with pytest.raises(ResultsError, match="runs are missing"):
            load_results(folder / "results.jsonl")


def test_a_repeated_line_is_refused(folder, records):
    (folder / "results.jsonl").write_text(records + records.splitlines()[1])
    with pytest.raises(ResultsError, match="7 lines of type 'run', not 6"):
        load_results(folder / "results.jsonl")


def test_blank_lines_and_an_editors_marks_change_nothing(folder, records):
    path = folder / "results.jsonl"
    clean = load_results(path)
    for text in (records + "\n", "\ufeff" + records.replace("\n", "\r\n \r\n"), records.strip()):
        path.write_bytes(text.encode())
        assert load_results(path) == clean


def test_runs_that_finished_after_the_results_were_written_are_named(folder, capsys):
    (folder / "runs/small.dropout.0.json").mkdir(parents=True)
    for name in ("small.fp16-fft.2", "small.fp16-fft.2 copy", "._small.fp16-fft.2"):
        (folder / f"runs/{name}.json").touch()
    assert load_results(folder / "results.jsonl").warning is None
    (folder / "runs/small.fp16-fft.3.json").touch()
    main([str(folder)])
    for text in (capsys.readouterr().err, Page(folder / "report.html").text):
        assert (
            "missing from results.jsonl, and so from this report: 1, such as small.fp16-fft.3"
            in text
        )


def test_a_folder_with_no_results_is_named(tmp_path):
    with pytest.raises(SystemExit, match=r"results\.jsonl: is missing"):
        main([str(tmp_path)])
