"""The examples run, and show what their pages say they do."""

import gzip
import math
import runpy

import pytest
import torch

from support import ROOT, relative_error


def test_the_guides_two_cases(capsys):
    reports = runpy.run_path(str(ROOT / "examples/choosing_a_precision.py"))["main"]()
    echoes, ripples, centred = (report.layers[""] for report in reports.values())

    assert echoes.cancellation < 2
    assert (echoes.precision, echoes.within_tolerance) == ("fp16", True)
    assert "16 of 16 delays" in capsys.readouterr().out

    assert ripples.cancellation > 1000
    assert ripples.trials["fft fp16"].errors.output > 0.1
    assert (centred.precision, centred.within_tolerance) == ("fp16", True)


def test_a_small_pulsar_search(device, tmp_path):
    picture = tmp_path / "plane.png"
    arguments = ["--device", device, "--log2-samples", "14", "--picture", str(picture)]
    rows = runpy.run_path(str(ROOT / "examples/pulsar_search.py"))["main"](arguments)
    assert {row.found for row in rows.values()} == {14}
    assert rows["torch.fft"].worst_snr_change < 1e-5
    assert 1e-5 < rows["fp16"].worst_snr_change < 2e-3 < rows["bf16"].worst_snr_change < 3e-2
    assert rows["fp16"].same_cell == 1
    assert rows["fp16"].mean_snr_change < rows["fp16 plane"].mean_snr_change < 1e-3
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_a_language_model_learns_with_no_leak_and_streams_its_own_logits(device):
    example = runpy.run_path(str(ROOT / "examples/hyena.py"))
    outcome = example["main"](["--device", device, "--steps", "150"])
    assert outcome.first_loss > math.log(example["SYMBOLS"]) - 0.01
    assert outcome.later_loss < 0.3
    phrase = example["PHRASE"]
    assert torch.equal(outcome.tokens[:, phrase : 2 * phrase], outcome.tokens[:, :phrase])
    whole = outcome.model.double()(outcome.tokens[:, :-1])
    assert relative_error(outcome.logits, whole[:, phrase - 1 :]) < 1e-5


def test_the_solver_of_burgers_equation_matches_an_exact_solution():
    example = runpy.run_path(str(ROOT / "examples/burgers.py"))
    viscosity, phase = example["VISCOSITY"], torch.arange(256).double() * 2 * math.pi / 256

    def exact(time):  # By the Cole-Hopf transform.
        height = 0.99 * math.exp(-4 * math.pi**2 * viscosity * time)
        return 4 * math.pi * viscosity * height * phase.sin() / (1 + height * phase.cos())

    assert relative_error(example["solve"](exact(0)), exact(1)) < 1e-6


def test_a_fourier_operator_learns_as_well_in_bf16(device, capsys):
    main = runpy.run_path(str(ROOT / "examples/burgers.py"))["main"]
    sizes = ["--samples", "200", "--epochs", "12", "--seeds", "1", "--width", "8"]
    (stock,), (ours,) = main(["--device", device, *sizes]).values()
    assert stock.error < 0.2
    assert ours.error == pytest.approx(stock.error, rel=0.25)
    assert 0 < ours.peak_bytes < stock.peak_bytes
    assert f"{ours.error:.4f}" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:precision .* is simulated")
@pytest.mark.parametrize("model", ["cnn", "hyena", "fno"])
def test_the_studies_of_the_findings_run(device, model, tmp_path, monkeypatch):
    for part in "train", "t10k":
        pixels = torch.randint(256, (16 + 4 * 28 * 28,)).tolist()
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(pixels)))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(12)))
    monkeypatch.syspath_prepend(ROOT / "examples")
    example = runpy.run_path(str(ROOT / "examples/findings.py"))
    share = {"cnn": "0.0002", "hyena": "0.003", "fno": "0.1"}[model]
    options = ["--share", share, "--seeds", "1", "--data", str(tmp_path), "--out", str(tmp_path)]
    found = example["main"]([model, "--device", device, *options])
    assert found.verdicts["bf16"] == dict.fromkeys(example["MARGINS"][model], "too few seeds")
    assert "raised" not in str(found)
    assert (tmp_path / f"{model}.html").exists()
