"""The benchmark's arithmetic and records, on tiny cases. Nothing here depends on a time."""

import json
from functools import partial

import pytest
import torch

from benchmark import cases, peers
from benchmark.__main__ import main
from benchmark.cases import Case
from benchmark.meters import CudaMeter, Meter
from benchmark.workload import Workload
from support import leaves, relative_error, stock

TINY = (
    Case("tiny-plane", 2, 8, (14, 14), (7, 7), 2),
    Case("tiny-wide-kernel", 2, 20, (4, 9), (13, 3), 2),
    Case("tiny-causal", 2, 3, (32,), (32,), 2),
    Case("tiny-dense", 2, 3, (5, 6, 7), (3, 3, 5), 0.95, out_channels=4),
    Case("tiny-bank", 2, 1, (50,), (11,), 2, out_channels=4),
)


@pytest.fixture
def bench(monkeypatch, tmp_path, device):
    def run(*arguments):
        path = tmp_path / "results.json"
        status = main([*arguments, "--device", device, "--out", str(path)])
        return status, json.loads(path.read_text())

    monkeypatch.setattr(cases, "CASES", TINY)
    monkeypatch.setattr(Meter, "copy_bytes", 1 << 20)
    return run


@pytest.mark.parametrize(
    ("case", "device", "dtype", "limit"),
    [pytest.param(case, "cpu", torch.float64, 1e-13, id=case.name) for case in TINY]
    + [
        pytest.param(case, "cuda", torch.half, 5e-3, id=f"{case.name}-half", marks=pytest.mark.gpu)
        for case in TINY
        if len(case.size) < 3
    ],
)
def test_the_fft_peer_convolves(case, device, dtype, limit):
    tensors = leaves((case.batch, case.channels, *case.size), case.weight_shape, device=device)
    exact = stock(*tensors, padding=case.padding, groups=case.groups)
    assert relative_error(peers.fft_convolve(case, dtype, *tensors), exact) < limit


def test_transform_sizes():
    assert [peers.fast_size(n) for n in (1, 27, 41, 71, 2047)] == [1, 27, 42, 72, 2048]
    assert [peers.power_of_two(n) for n in (1, 64, 65)] == [1, 64, 128]


def test_errors_notice_wrong_results():
    case = TINY[1]
    workload = Workload(case, "cpu", torch.float32)
    way = peers.Way("stock", partial(stock, padding="same", groups=case.groups))
    output, grad_input, grad_weight = (each.detach() for each in workload.call(way, True)())
    assert max(workload.errors([output, grad_input, grad_weight]).values()) < 2e-6
    grad_weight[1] = torch.nan  # In a channel that is not compared.
    errors = workload.errors([output * 1.5, grad_input * 0, grad_weight])
    assert errors == {"output": pytest.approx(0.5), "grad_input": 1, "grad_weight": None}


def test_peak_memory_counts_temporaries(device):
    meter = CudaMeter() if device == "cuda" else Meter()
    _, peak = meter.peak(lambda: [torch.ones(1 << 16, device=device).neg()])
    assert peak == 2 * 4 << 16


def test_a_run_saves_every_figure(bench, capsys):
    status, saved = bench("tiny-plane", "*dense", "--algorithm", "fft")
    assert (status, saved["version"]) == (0, 1)
    rows = saved["rows"]
    assert [row["case"] for row in rows] == ["tiny-plane"] * 2 + ["tiny-dense"] * 2
    assert [len(row["ways"]["halfwave"]["errors"]) for row in rows] == [1, 3, 1, 3]
    for row in rows:
        ways = row["ways"]
        assert not row["failures"]
        assert row["speedup"] == ways[row["best_peer"]]["ms"] / ways["halfwave"]["ms"]
        assert 0 < ways["halfwave"]["errors"]["output"] < 4e-3
    rivals = {name: way["ms"] for name, way in rows[0]["ways"].items() if name != "halfwave"}
    assert rows[0]["best_peer"] == min(rivals, key=rivals.get)
    assert rows[2]["best_peer"] == "direct"
    assert "tiny-dense" in capsys.readouterr().out


def test_a_refusal_is_recorded_and_fails_the_run(bench):
    status, saved = bench("tiny-causal", "--algorithm", "fused", "--peers", "none")
    assert status == 1
    assert saved["rows"][0]["ways"] == {}
    assert "fused" in saved["rows"][0]["failures"]["halfwave"]


def test_an_unknown_case_is_named(capsys):
    with pytest.raises(SystemExit):
        main(["replk-*", "nothing-*"])
    assert "no case matches 'nothing-*'" in capsys.readouterr().err
