"""The files that each release wrote still open whole. tests/released says how they were made."""

import json
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn

import halfwave
from halfwave.studying.reporting.__main__ import main
from halfwave.studying.reporting.results import ResultsError, load_results, where
from support import BUILD, ROOT

RELEASED = ROOT / "tests/released/0.1.0"
OPTIONS = "--device cpu --settings small --arms e4m3-fft,e4m3-noise --seeds 3 --epochs 2"


@pytest.fixture
def study(tmp_path):
    folder = shutil.copytree(RELEASED / "study", tmp_path / "study")
    # A folder belongs to one version of torch, and the tests run under several.
    header = json.loads((folder / "study.json").read_text())
    header["versions"]["torch"] = re.match(r"\d+\.\d+\.\d+", torch.__version__)[0]
    (folder / "study.json").write_text(json.dumps(header))
    return folder


def resume(folder, *more):
    command = [BUILD / "bin/halfwave", "study", "--data", RELEASED / "data", "--out", folder]
    return subprocess.run([*command, *OPTIONS.split(), *more], capture_output=True, text=True)


def test_a_study_resumes_with_every_record(study):
    (study / "results.jsonl").unlink()
    shutil.copy(study / "runs/small.e4m3-fft.0.json", study / "runs/run copy.json")
    assert "9 runs are done and 0 are to do" in resume(study).stderr
    then, now = (load_results(each / "results.jsonl") for each in (RELEASED / "study", study))
    assert (len(now.runs), len(now.costs), len(now.comparisons)) == (9, 3, 36)
    assert (now.runs, now.costs) == (then.runs, then.costs)
    for ours, theirs in zip(now.comparisons, then.comparisons, strict=True):
        assert ours.pop("test") == pytest.approx(theirs.pop("test"), rel=1e-9)
        assert ours == theirs


def test_other_margins_need_no_run(study):
    result = resume(study, "--margin", "test_nll=7,test_accuracy=0.5")
    assert "9 runs are done and 0 are to do" in result.stderr
    assert "test_accuracy=0.5  test_nll=7  train_test_gap=0.2" in result.stdout
    comparisons = where(load_results(study / "results.jsonl").comparisons, measure="test_nll")
    assert {(each["margin"], each["verdict"]) for each in comparisons} == {(7, "equivalent")}
    main([str(study)])
    assert "Test NLL (nats): 7;" in (study / "report.html").read_text()


def test_a_study_says_how_many_runs_it_cannot_check(study):
    (study / "runs/small.fp32-direct.1.json").unlink()
    assert "8 runs do not record their configuration" in resume(study).stdout


def test_a_study_outlasts_the_release_that_started_it(study):
    header = json.loads((study / "study.json").read_text())
    header["versions"]["halfwave"] = "0.0.9"
    (study / "study.json").write_text(json.dumps(header))
    assert "9 runs are done and 0 are to do" in resume(study).stderr


def test_a_run_that_is_added_is_measured_as_the_others_were(study):
    path = study / "runs/small.fp32-direct.1.json"
    then = json.loads(path.read_text())["evaluations"]["fp32"]
    path.unlink()
    assert "8 runs are done and 1 are to do" in resume(study).stderr
    now = json.loads(path.read_text())["evaluations"]["fp32"]
    assert now["test_nll"] == pytest.approx(then["test_nll"], rel=1e-3)
    assert "9 runs are done" in resume(study).stderr


@pytest.mark.parametrize("change", [{"curve": []}, {"test_images": 19}], ids=str)
def test_a_run_of_other_sizes_is_refused(study, change):
    run = json.loads((study / "runs/small.e4m3-fft.0.json").read_text())
    (study / "runs/other.json").write_text(json.dumps(run | {"seed": 7} | change))
    result = resume(study)
    assert result.returncode == 1
    assert "other.json: comes from a study of another configuration" in result.stderr


def test_a_new_folder_refuses_runs_that_name_no_configuration(tmp_path):
    assert resume(tmp_path, "--time-limit", "0", "--cost-seconds", "0").returncode == 0
    shutil.copy(RELEASED / "study/runs/small.e4m3-fft.0.json", tmp_path / "runs")
    assert "e4m3-fft.0.json: comes from a study of another" in resume(tmp_path).stderr


def test_a_studys_report_has_every_run_and_figure(study, capsys):
    main([str(study), "--figures", str(study / "figures"), "--format", "svg"])
    assert "9 runs of 3 arms" in (study / "report.html").read_text()
    assert {path.stem for path in (study / "figures").iterdir()} == {
        "costs",
        "differences",
        "differences-small",
        "errors",
        "learning-curves",
        "mantissa-bits",
    }
    assert capsys.readouterr().err == ""


def test_results_alone_warn_that_they_may_be_cut(study):
    shutil.rmtree(study / "runs")
    path = study / "results.jsonl"
    assert load_results(path).warning is None
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:4]))
    assert "cut short" in load_results(path).warning


def test_results_that_were_cut_say_that_runs_are_missing(study):
    path = study / "results.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    for kept in range(2, len(lines)):
        path.write_text("".join(lines[:kept]))
        if kept <= 4:  # The baseline's runs alone would be a whole study, but for runs/.
            assert len(load_results(path).left_out) == 10 - kept
        else:
            with pytest.raises(ResultsError, match="runs are missing"):
                load_results(path)


def without_later_fields(now, then):
    if not isinstance(then, dict):
        return now
    return {key: without_later_fields(now[key], value) for key, value in then.items()}


def test_an_audit_loads_with_every_field():
    saved = json.loads((RELEASED / "audit.json").read_text())
    report = halfwave.Report.from_json(RELEASED / "audit.json")
    again = json.loads(report.to_json())
    assert without_later_fields(again, saved) | {"torch": saved["torch"]} == saved
    assert report.layers["0"].trials["native fp16"].errors.output == float("inf")
    assert "Skipped '2.spare'" in str(report)
    assert len(report.plot().axes[0].get_yticks()) == 2


def test_an_audit_applies():
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.Conv1d(4, 4, 9, groups=4))
    input = torch.randn(2, 2, 32)
    before = model(input)
    halfwave.Report.from_json(RELEASED / "audit.json").apply(model)
    assert [(layer.precision, layer.algorithm) for layer in model[::2]] == [("fp16", "fft")] * 2
    assert 1e-5 < (model(input) - before).norm() / before.norm() < 2e-3
