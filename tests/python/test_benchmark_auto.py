"""The commands that fit and test the choices of algorithm="auto"."""

import itertools
import json
import math
from pathlib import Path
from unittest import mock

import pytest
import torch

from benchmark import auto, calibrate_cpu, direct_times, fit
from benchmark.peers import fft_layer
from benchmark.shapes import random_shapes, tensors_for, wide_shapes
from support import relative_error, run_python

TIMES = {
    each: Path(fit.__file__).with_name(f"{each}_direct_times.jsonl") for each in ("cpu", "gpu")
}
NEEDS_AVX2 = pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"), reason="needs AVX2"
)


def test_the_sweep_is_varied():
    shapes = list(itertools.islice(random_shapes(0, *auto._LIMITS["cuda"]), 100))
    assert {1, 63} <= {max(shape.kernel) for shape in shapes}
    assert {1, 128} <= {shape.batch for shape in shapes}
    assert {len(shape.size) for shape in shapes} == {1, 2, 3}
    assert 20 < sum(shape.channels_last for shape in shapes) < 80
    assert 10 < sum(shape.stride > 1 for shape in shapes) < 50
    for shape in shapes:
        input, weight, output = tensors_for(shape, "meta")
        convolve = getattr(torch, f"conv{len(shape.size)}d")
        assert convolve(input, weight, **shape.options).shape == output.shape


def test_the_wide_shapes_reach_twice_the_input_and_their_peer_is_right():
    shapes = list(itertools.islice(wide_shapes(0, 1 << 12), 60))
    assert {shape.dtype for shape in shapes} == {"bf16", "fp16", "fp32", "fp64"}
    assert any(shape.kernel[0] > 1.5 * shape.size[0] for shape in shapes)
    assert any(shape.kernel[0] == 3 for shape in shapes)
    for shape in shapes:
        input, weight, _ = (each.double() for each in tensors_for(shape, "cpu"))
        exact = getattr(torch, f"conv{len(shape.size)}d")(input, weight, **shape.options)
        assert relative_error(fft_layer(input, weight, **shape.options), exact) < 1e-13


@pytest.mark.parametrize(("kind", "device"), [("cpu", "cpu"), ("gpu", "cuda")])
def test_none_of_the_sweep_was_fitted(kind, device):
    fitted = {str(record.shape) for record in direct_times.read(TIMES[kind])}
    shapes = itertools.islice(random_shapes(0, *auto._LIMITS[device]), 100)
    assert not fitted & set(map(str, shapes))


@pytest.mark.parametrize("kind", [pytest.param("cpu", marks=NEEDS_AVX2), "gpu"])
def test_the_estimates_of_direct_follow_the_recorded_times(kind):
    """This fails if the features or terms change, and the weights are not fitted again."""
    script = f"""if True:
        import pathlib, torch, halfwave
        from benchmark import direct_times, shapes
        for shape, ms, threads in direct_times.read(pathlib.Path({str(TIMES[kind])!r}))[::3]:
            torch.set_num_threads(threads or 1)
            torch.backends.cudnn.allow_tf32 = shape.tf32
            device = "cpu" if threads else "meta"
            hollow = shapes.tensors_for(shape, "meta")
            x, w, _ = (torch.empty_like(each, device=device) for each in hollow)
            plan = halfwave.explain(x, w, **shape.options, algorithm="direct")
            for choice, each in zip((plan.output, plan.grad_input, plan.grad_weight), ms):
                print(1e3 * choice.seconds["direct"] / each)"""
    child = run_python("-c", script, ATEN_CPU_CAPABILITY="avx2")
    assert child.returncode == 0, child.stderr
    ratios = torch.tensor([float(each) for each in child.stdout.split()])
    low, middle, high = ratios.quantile(torch.tensor([0.1, 0.5, 0.9]))
    assert 0.4 < low < 0.8 < middle < 1 < high < 1.3


@NEEDS_AVX2
def test_a_cpus_calibration_writes_times_that_the_fit_reads(tmp_path):
    times = tmp_path / "times.jsonl"
    with mock.patch.dict("os.environ"):
        assert calibrate_cpu.main(["--seconds=1", f"--out={times}"]) == 0
    first, recorded = (direct_times.read(each)[0] for each in (times, TIMES["cpu"]))
    assert first.shape == recorded.shape
    assert min(*first.ms, first.threads) > 0


def test_the_fit_writes_the_weights_of_the_device_that_was_timed(tmp_path, capsys):
    lines = {kind: path.read_text().splitlines(keepends=True)[:80] for kind, path in TIMES.items()}
    times, header = tmp_path / "times.jsonl", tmp_path / "weights.h"
    times.write_text("".join(lines["cpu"]))
    assert fit.main([str(times), f"--out={header}"]) == 0
    assert "kCpuDirectHidden" in header.read_text()
    times.write_text("".join(lines["cpu"] + lines["gpu"]))
    with pytest.raises(SystemExit):
        fit.main([str(times), f"--out={header}"])
    assert "either a CPU's times or a GPU's" in capsys.readouterr().err


def test_the_sweep_times_torch_each_engine_and_both_choices(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(auto, "_LIMITS", {"cpu": (1 << 14, 1e5)})
    monkeypatch.setattr(auto, "_NO_CHANCE", math.inf)
    out = tmp_path / "auto.json"
    assert auto.main(["--device=cpu", "--count=2", "--timed", f"--out={out}"]) == 0
    rows = json.loads(out.read_text())["rows"]
    assert [len(row["choices"]["timed"]) for row in rows] == [1, 3, 1, 3]
    assert all({"auto", "timed", "vendor"} < row["ms"].keys() for row in rows)
    assert set(auto.PEERS) < {way for row in rows for way in row["ms"]}
    assert capsys.readouterr().out.count(" of 2 within 1.2 of the best engine") == 4


def test_a_choice_is_judged_against_torch_and_the_engines_alone():
    ms = {"torch": 5.0, "torch.fft": 4.0, "fused": 2.0, "auto": 3.0, "timed": 1.9}
    row = auto.Row("", False, ms, {}, {}, {"auto": ["direct"], "timed": ["fused"]})
    assert (row.of_peer("auto"), row.of_best("auto")) == (4 / 3, 1.5)


def test_the_fit_finds_factors_and_ignores_rare_cliffs():
    features, terms = torch.rand(300, 3) + 5, torch.randn(300, 3, 4)
    times = terms.logsumexp(2) + features[:, :1] - 5
    measured = times + math.log(20) * (torch.rand(300, 3) < 0.1)
    errors = fit._errors(fit._fit(features, terms, measured), features, terms, times)
    assert errors.abs().mean() < 0.08
