"""The ways in which an audit could mislead."""

import io
import math
import sys
from dataclasses import astuple, replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import halfwave
from halfwave.auditing import Errors, Trial
from halfwave.auditing.selection import Criteria, recommend
from support import relative_error, widened


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.taps = nn.Parameter(torch.randn(4, 48) / 7)
        self.up = nn.ConvTranspose1d(4, 4, 5, padding=2)
        self.fourier = halfwave.nn.SpectralConv1d(4, 4, 6)
        self.complex = nn.Conv1d(4, 4, 5, padding=2, dtype=torch.complex64)

    def forward(self, x):
        x = halfwave.long_conv(x, self.taps, mode="circular", postgate=x.sigmoid())
        x = self.up(F.conv1d(x, self.taps[:, None, :9], padding=4, groups=4))
        x = (x + self.fourier(x)).float()  # On a GPU, autocast does not widen it for torch.fft.
        x = torch.fft.irfft(self.complex(torch.fft.rfft(x, norm="ortho")))
        x = halfwave.fftconvolve(x, self.taps[None, :, :7], "same", dims=-1)
        return halfwave.fft.fft2(halfwave.filter_bank(x, self.taps[:2, :9]))


KINDS = {
    "#0": "long_conv",
    "#1": "conv1d",
    "up": "conv_transpose1d",
    "fourier#0": "spectral_conv",
    "#2": "rfft",
    "complex": "conv1d",
    "#3": "irfft",
    "#4": "fftconvolve",
    "#5": "filter_bank",
    "#6": "fftn",
}


@pytest.mark.parametrize("autocast", [False, True])
def test_every_convolution_and_transform_is_measured(device, autocast, tmp_path):
    model, input = Everything().to(device), torch.randn(2, 4, 48, device=device)
    with torch.autocast(device, torch.bfloat16, autocast):
        report = halfwave.audit(model, input, precisions=["fp32", "bf16"])
    assert {name: layer.kind for name, layer in report.layers.items()} == KINDS
    assert report.skipped == {}
    for layer in report.layers.values():
        wide, narrow = (astuple(layer.trials[f"fft {each}"].errors) for each in ("fp32", "bf16"))
        results = 3 if layer.weight_shape else 2
        assert all(1e-3 < each < 3e-2 for each in narrow[:results])
        assert all(0 < each < (1e-2 if autocast else 2e-6) for each in wide[:results])
        assert layer.within_tolerance
    assert 1e-3 < report.output_change["fft bf16"] < 0.1
    report.to_json(tmp_path / "audit.json")
    assert halfwave.Report.from_json(tmp_path / "audit.json") == report
    report.plot(tmp_path / "audit.png")


def test_what_is_not_measured_is_named():
    class Listener(nn.Module):
        def forward(self, x):
            return torch.stft(x[0], 16, window=torch.ones(16), return_complex=True).abs()

    model = nn.Sequential(
        nn.Conv1d(2, 2, 5), halfwave.nn.StreamingConv1d(torch.ones(2, 3)), Listener()
    )
    model[1].register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    report = halfwave.audit(model, torch.randn(1, 2, 64))
    assert list(report.skipped) == ["1", "2"]
    assert "Skipped '2': Halfwave has no torch.stft." in str(report)


@pytest.mark.parametrize(
    "layers", ["1", ["1.*"], lambda name, _: name.startswith("1.")], ids=range(3)
)
def test_layers_chooses_what_is_measured(layers):
    model = nn.Sequential(nn.Conv1d(2, 2, 5), nn.Sequential(nn.Conv1d(2, 2, 5)), nn.Conv1d(2, 2, 5))
    report = halfwave.audit(model, torch.randn(1, 2, 64), layers=layers, precisions=["fp32"])
    assert list(report.layers) == ["1.0"]
    assert report.skipped == dict.fromkeys(["0", "2"], "layers leaves it out")
    summary = str(report).partition("\n\n")[0].splitlines()
    assert len(summary) <= 5
    assert summary[0] == "Measured 1 of the model's convolutions and transforms, and skipped 2."


def test_a_terminal_sees_progress(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stderr", Terminal())
    halfwave.audit(nn.Conv1d(2, 2, 5), torch.randn(1, 2, 64))
    assert "Layers" in sys.stderr.getvalue()


def test_an_override_does_not_reach_the_reference():
    with halfwave.override("e4m3"):
        report = halfwave.audit(nn.Conv1d(2, 2, 5), torch.randn(1, 2, 64), precisions=["fp32"])
    assert report.layers[""].trials["fft fp32"].errors.output < 1e-6


def test_the_default_tolerance_admits_the_models_own_error(device):
    layer, input = nn.Conv2d(16, 8, 1).to(device), torch.randn(2, 16, 16, 16, device=device)
    with torch.autocast(device, torch.bfloat16):
        default = halfwave.audit(layer, input, precisions=["fp32"])
    (measured,) = default.layers.values()
    own = measured.trials["direct"]
    slower = replace(measured.trials["fft fp32"], errors=Errors(1e-3, 1e-3, 1e-3), ms=4 * own.ms)
    trials = {"direct": replace(own, errors=Errors(2.05e-3, 0, 0)), "fft fp32": slower}
    assert recommend(trials, default.criteria) == ("auto", "direct", True)
    assert recommend(trials, Criteria(2e-3, "fastest", True)) == ("fp32", "fft", True)
    assert measured.within_tolerance


@pytest.mark.parametrize("autocast", [False, True])
def test_a_small_loss_is_scaled_for_fp16(device, autocast):
    layer, input = nn.Conv2d(4, 4, 5).to(device), torch.randn(8, 4, 64, 64, device=device)
    with torch.autocast(device, torch.float16, autocast):
        report = halfwave.audit(
            layer, input, loss=lambda y: y.float().square().mean() / 1e4, precisions=["fp32"]
        )
    (measured,) = report.layers.values()
    assert not measured.gaussian_gradient
    assert max(astuple(measured.trials["native fp16"].errors)) < 2e-3


@pytest.mark.parametrize(
    ("exact_ms", "fft_ms", "tolerance", "expected"),
    [
        (0.04, 0.045, 2e-3, ("auto", "direct")),
        (0.01, 0.035, 2e-3, ("auto", "direct")),
        (0.04, 0.015, 2e-3, ("fp64", "fft")),
        (0.06, 0.055, 1e-5, ("fp32", "direct")),
    ],
)
def test_a_layer_changes_only_for_a_clear_gain_or_its_tolerance(
    exact_ms, fft_ms, tolerance, expected
):
    trials = [
        Trial("auto", "direct", "direct", Errors(3e-4, 3e-4, 3e-4), None, 0.05),
        Trial("fp32", "direct", "direct", Errors(2e-7, 2e-7, 2e-7), None, exact_ms),
        Trial("fp64", "fft", "vendor", Errors(3e-8, 3e-8, 3e-8), None, fft_ms),
    ]
    criteria = Criteria(tolerance, "fastest", True)
    assert recommend({each.label: each for each in trials}, criteria) == (*expected, True)


@pytest.mark.parametrize("fill", [-1e4, -1e9, torch.finfo(torch.float32).min])
def test_a_huge_mask_hides_no_change(fill):
    layer, input = nn.Conv1d(2, 4, 9), torch.randn(2, 2, 64)
    mask = torch.rand(2, 4, 56) < 0.7
    changes = []
    for value in -math.inf, fill:
        handle = layer.register_forward_hook(
            lambda _, __, y, value=value: y.masked_fill(mask, value)
        )
        changes.append(halfwave.audit(layer, input, precisions=["bf16"]).output_change["fft bf16"])
        handle.remove()
    assert changes[0] > 1e-3
    assert changes[1] == pytest.approx(changes[0])


def test_the_worst_block_shows_zeros_that_are_lost(device):
    box = nn.Conv2d(1, 1, 15, padding=7, bias=False).to(device)
    nn.init.constant_(box.weight, 1 / 225)
    mask = F.pad(torch.ones(1, 1, 5, 5, device=device), [18, 41] * 2)
    report = halfwave.audit(box, mask, precisions=["fp32"], prefer="narrowest")
    trials = report.layers[""].trials
    assert trials["fft fp32"].errors.output < 1e-6
    assert trials["fft fp32"].worst_block > 1
    assert "Single blocks are far worse" in str(report)
    assert trials["direct"].worst_block < 1e-5 or device == "cuda"  # cuDNN may take an FFT.


def test_a_prime_size_has_the_arithmetic_that_it_names(device):
    input = torch.randn(421, 421).bfloat16().to(device)
    assert halfwave.fft.explain(input, axes=2, precision="bf16").precision == "bf16"
    result = halfwave.fft.fft2(input, precision="bf16")
    assert 1e-3 < relative_error(result, torch.fft.fft2(widened(input))) < 8e-3


def test_a_summary_tells_which_calls_will_gain():
    model = nn.Sequential(nn.Conv2d(64, 64, 31, padding=15, groups=64), nn.Conv2d(64, 64, 1))
    input = torch.empty(32, 64, 56, 56, device="meta", dtype=torch.bfloat16)
    found = halfwave.summary(model.to("meta", torch.bfloat16), input)
    large, pointwise = found.rows
    plan = halfwave.explain(input, model[0].weight, padding=15, groups=64).output
    assert (large.name, large.engine, large.precision) == ("0", "fused", "fp16")
    assert large.ms[0] == pytest.approx(1e3 * plan.seconds["fused"])
    assert large.gain[0] == pytest.approx(plan.seconds["direct"] / plan.seconds["fused"])
    assert (pointwise.engine, pointwise.gain) == ("direct", (1, 1))
    assert f"{large.gain[1]:.3g}" in str(found).splitlines()[2]
    assert type(model[0]) is nn.Conv2d


def test_a_summary_has_every_call_and_computes_none(device):
    model, input = Everything().to(device), torch.randn(2, 4, 48, device=device)
    with torch.profiler.profile() as profile, halfwave.override("fp32"):
        found = halfwave.summary(model, input)
    assert {row.name: row.kind for row in found.rows} == KINDS
    assert {row.precision for row in found.rows} == {"fp32"}
    assert found.rows[0].gain is not None
    assert found.rows[4].engine in ("vendor", "fused")
    names = {event.name for event in profile.events()}
    assert not names & {"aten::_fft_r2c", "aten::_fft_c2c", "aten::_convolution"}


def test_calls_that_cannot_be_reached_are_named():
    class Hidden(nn.Module):
        def forward(self, x):
            return torch.nn.grad.conv1d_input((1, 2, 64), torch.ones(2, 2, 5), x)

    class Mapped(nn.Module):
        def forward(self, x):
            return torch.vmap(torch.fft.fft)(x).real

    model, input = nn.Sequential(nn.Conv1d(2, 2, 5), Hidden(), Mapped()), torch.randn(1, 2, 64)
    for found in halfwave.audit(model, input, precisions=["fp32"]), halfwave.summary(model, input):
        assert list(found.skipped) == ["1", "2#0"]
