"""The benchmark's arithmetic and records, on tiny cases. Nothing here depends on a time."""

import json
import sys
from functools import partial

import pytest
import torch

import halfwave
from benchmark import cases, host, models, networks, peers, plot, price, sweep
from benchmark.__main__ import main
from benchmark.cases import Case
from benchmark.meters import CudaMeter, Meter, Timing
from benchmark.warm_up import warm_up
from benchmark.workload import Workload
from support import leaves, relative_error, stock

TINY = (
    Case("tiny-plane", 2, 8, (14, 14), (7, 7), 2),
    Case("tiny-wide-kernel", 2, 20, (4, 9), (13, 3), 2),
    Case("tiny-dilated", 2, 4, (9, 12), (3, 5), 2, dilation=2),
    Case("tiny-causal", 2, 3, (32,), (32,), 2),
    Case("tiny-dense", 2, 3, (5, 6, 7), (3, 3, 5), 2, out_channels=4),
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
    exact = stock(*tensors, **case.options)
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
    ours = "halfwave", "toeplitz"
    for row in rows:
        rivals = {name: way["ms"] for name, way in row["ways"].items() if name not in ours}
        assert row["best_peer"] == min(rivals, key=rivals.get)
    assert "tiny-dense" in capsys.readouterr().out


def test_layouts_share_one_measurement_of_the_peers(bench):
    status, saved = bench("tiny-plane", "--algorithm", "fft", "--layout", "both", "--batch", "3")
    rows = saved["rows"]
    assert status == 0
    assert [row["layout"] for row in rows] == ["contiguous", "channels-last"] * 2
    assert {(row["batch"], row["target"]) for row in rows} == {(3, None)}
    for plain, last in (rows[:2], rows[2:]):
        assert plain["ways"].pop("halfwave") != last["ways"].pop("halfwave")
        assert plain["ways"] == last["ways"] != {}


@pytest.mark.parametrize(
    ("ms", "cap_ms", "count"), [(1, 1e9, 20), (600, 1e9, 3), (600, 30, 1), (4, 30, 8)]
)
def test_slow_calls_get_fewer_samples(monkeypatch, ms, cap_ms, count):
    monkeypatch.setattr(Meter, "sample", lambda _, call: call())
    calls = []
    assert Meter().time(lambda: calls.append(1) or Timing(ms, ms), cap_ms).ms == ms
    assert len(calls) == count


def test_warming_up_runs_each_distinct_pass_once(device):
    def differentiate(input):
        output = halfwave.conv2d(input, weight, groups=4, algorithm="fft")
        assert (output.shape, output.device) == ((2, 4, 7, 7), input.device)
        torch.autograd.grad(output, weight, torch.ones_like(output))

    input, weight = leaves((2, 4, 9, 9), (4, 1, 3, 3), device=device, dtype=torch.float32)
    inputs = input, input.clone(), input.contiguous(memory_format=torch.channels_last)
    assert warm_up(partial(differentiate, each) for each in inputs) == 4


def test_host_times_cover_each_interface_and_pass(bench, monkeypatch):
    monkeypatch.setattr(host, "_BURST", 1)
    status, saved = bench("host", "--rounds", "2")
    assert status == 0
    assert saved["engine"] != "direct"
    assert [row["work"] for row in saved["rows"]] == list(host.PASSES) * 2
    assert all(row["ratio"] == row["halfwave_us"] / row["torch_us"] for row in saved["rows"])


def depthwise_kernels(model):
    layers = (each for each in model.modules() if isinstance(each, torch.nn.Conv2d))
    return [layer.kernel_size[0] for layer in layers if layer.groups > 1]


@pytest.mark.parametrize(
    ("name", "millions", "kernels"),
    [
        (
            "replknet-31b",
            79,
            [3, 3, *[31, 5] * 2, 3, *[29, 5] * 2, 3, *[27, 5] * 18, 3, *[13, 5] * 2],
        ),
        ("convnext-tiny", 28, [7] * 18),
    ],
)
def test_the_networks_have_their_published_sizes(name, millions, kernels):
    with torch.device("meta"):
        model = models.MODELS[name].build()
    assert sum(each.numel() for each in model.parameters()) // 10**6 == millions
    assert depthwise_kernels(model) == kernels
    assert depthwise_kernels(networks.without_depthwise(model)) == []


def test_a_library_that_does_not_import_has_no_column(monkeypatch):
    monkeypatch.setitem(sys.modules, peers.LIBRARIES["subquadratic"], None)
    assert "subquadratic" not in peers.installed()


def test_training_steps_compare_the_best_layouts(bench, monkeypatch):
    tiny = models.Model(partial(networks.replknet, (8, 16), (1, 1), (9, 7)), batch=4, target=1)
    monkeypatch.setattr(models, "MODELS", {"tiny": tiny})
    status, saved = bench("models", "--size", "32", "--steps", "1", "--algorithm", "fft")
    assert status == 0
    stock, converted, limit = (
        [row for row in saved["rows"] if row["variant"] == variant] for variant in models.VARIANTS
    )
    assert len(stock) == len(converted) == len(limit) == 2
    best = [min(row["ms"] for row in rows) for rows in (stock, converted)]
    assert saved["speedups"] == {"tiny": best[0] / best[1]}
    assert converted[0]["first_loss"] == pytest.approx(stock[0]["first_loss"], rel=1e-2)
    assert limit[0]["first_loss"] != stock[0]["first_loss"]

    _, saved = bench("models", "--size", "32", "--steps", "1", "--rows", "limit")
    assert (len(saved["rows"]), saved["speedups"]) == (2, {"tiny": None})


def test_a_sweep_is_drawn_with_the_best_of_each_kind(bench, monkeypatch, tmp_path):
    monkeypatch.setattr(sweep, "IMAGES", {12: (2, 3)})
    status, saved = bench("sweep", "--kernels", "3", "13", "--algorithm", "fft", "--cap-ms", "1")
    assert status == 0
    points = saved["points"]
    assert [point["taps"] for point in points] == [3, 3, 13, 13]
    assert all(0 < max(point["errors"].values()) < 4e-3 for point in points)

    for axes, times in zip(plot.draw(saved).axes, (points[::2], points[1::2]), strict=True):
        lines = {line.get_label(): list(line.get_ydata()) for line in axes.lines}
        ms = [point["ms"] for point in times]
        assert lines["Halfwave"] == [each["halfwave"] for each in ms]
        assert lines["direct"] == [min(each["direct"], each["direct/channels-last"]) for each in ms]
    picture = tmp_path / "sweep.png"
    assert main(["plot", str(tmp_path / "results.json"), "--out", str(picture)]) == 0
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_plotting_other_results_says_so(tmp_path, capsys):
    (tmp_path / "other.json").write_text('{"rows": []}')
    with pytest.raises(SystemExit):
        main(["plot", str(tmp_path / "other.json")])
    assert "other.json as a sweep" in capsys.readouterr().err


def test_a_refusal_is_recorded_and_fails_the_run(bench):
    status, saved = bench("tiny-dense", "--algorithm", "fused", "--peers", "none")
    assert status == 1
    assert saved["rows"][0]["ways"] == {}
    assert "fused" in saved["rows"][0]["failures"]["halfwave"]


def test_an_unknown_case_is_named(capsys):
    with pytest.raises(SystemExit):
        main(["replk-*", "nothing-*"])
    assert "no case matches 'nothing-*'" in capsys.readouterr().err


def test_the_price_compares_the_default_with_its_named_precision(bench, monkeypatch):
    layers = [tuple(torch.randn(each) for each in ((2, 4, 9, 9), (4, 1, 7, 7), (2, 4, 9, 9)))] * 2
    monkeypatch.setattr(price, "convnext_operands", lambda path: layers)
    status, saved = bench("price", "tiny-plane", "--batch", "3")
    rows = {(row["data"], row["backward"]): row for row in saved["rows"]}
    assert status == 0
    assert len(rows) == 6
    assert all(row["ms"] > 0 and row["named_ms"] > 0 for row in rows.values())
    assert rows["flagged", False]["repaired"] == 1
    assert rows["flagged", False]["direct_ms"] > 0
    assert rows["gaussian", False]["repaired"] < 0.1
