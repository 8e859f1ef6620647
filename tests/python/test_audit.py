"""What an audit measures and recommends."""

import copy
import json
import math
from dataclasses import astuple, replace
from xml.etree import ElementTree

import matplotlib
import pytest
import torch
from torch import nn

import halfwave
from halfwave.auditing import Errors, Trial
from halfwave.auditing.selection import Criteria, recommend
from support import relative_error, stock


def network(device="cpu"):
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, stride=2, padding=1, padding_mode="reflect"),
        nn.ReLU(inplace=True),
        nn.Conv2d(8, 8, 7, padding=3, groups=8),
    ).to(device)


def batch(device="cpu"):
    return torch.randn(2, 2, 28, 28, device=device)


@pytest.fixture(scope="module")
def report():
    torch.manual_seed(0)
    return halfwave.audit(network(), batch())


def test_errors_are_those_of_the_real_operands_and_gradients(device):
    model, input = network(device), batch(device)
    layer = halfwave.audit(model, input, loss=lambda y: y.pow(3).sum()).layers["2"]

    hidden = model[:2](input).detach()
    grad_output = 3 * model(input).detach().square()

    def results(function, dtype, **settings):
        operands = [each.detach().to(dtype).requires_grad_() for each in (hidden, model[2].weight)]
        output = function(*operands, padding=3, groups=8, **settings)
        return output, *torch.autograd.grad(output, operands, grad_output.to(dtype))

    exact = results(stock, torch.float64)
    for label, ours in {
        "fft fp16": results(halfwave.conv2d, torch.float32, precision="fp16", algorithm="fft"),
        "native bf16": results(stock, torch.bfloat16),
    }.items():
        expected = tuple(map(relative_error, ours, exact))
        assert astuple(layer.trials[label].errors) == pytest.approx(expected, rel=0.02)
    assert max(astuple(layer.trials["fft fp32"].errors)) < 2e-6
    assert layer.trials["fft fp16"].engine == {"cpu": "simulated", "cuda": "fused"}[device]


def test_estimates_lie_near_the_errors(report):
    for layer in report.layers.values():
        assert layer.trials["direct"].estimate is None
        for trial in (layer.trials["fft fp16"], layer.trials["fft bf16"]):
            for estimate, error in zip(astuple(trial.estimate), astuple(trial.errors), strict=True):
                assert 0.5 < estimate / error < 2


@pytest.mark.parametrize("shape", [(4, 8, 64), (8, 64)], ids=["batched", "unbatched"])
def test_a_wide_layers_estimate_comes_from_some_of_its_filters(shape):
    report = halfwave.audit(nn.Conv1d(8, 100, 9, groups=2), torch.randn(shape), precisions=["fp16"])
    trial = report.layers[""].trials["fft fp16"]
    assert astuple(trial.estimate) == pytest.approx(astuple(trial.errors), rel=0.3)


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 3}, {"groups": 4, "dilation": 2}, {"kernel_size": 401, "padding": "same"}],
    ids=str,
)
def test_white_noise_has_a_cancellation_of_one(options):
    layer = nn.Conv1d(4, 8, **({"kernel_size": 9} | options))
    report = halfwave.audit(layer, 7 * torch.randn(16, 4, 256), precisions=["fp32"])
    assert report.layers[""].cancellation == pytest.approx(1, rel=0.05)


def test_a_filter_that_removes_an_offset_keeps_its_precision():
    layer = nn.Conv1d(1, 1, 2, bias=False)
    layer.load_state_dict({"weight": torch.tensor([[[1.0, -1.0]]])})
    result = halfwave.audit(layer, 100 + torch.randn(8, 1, 512), prefer="narrowest").layers[""]
    assert result.cancellation == pytest.approx(100, rel=0.05)
    assert result.precision == "fp32"


def test_an_overflow_is_an_infinite_error_and_null_in_json():
    report = halfwave.audit(nn.Conv1d(1, 1, 3), 1e6 * torch.randn(2, 1, 32))
    trials = report.layers[""].trials
    assert trials["native fp16"].errors.output == report.output_change["native fp16"] == math.inf
    assert trials["fft fp16"].errors.output < 2e-3
    assert json.loads(report.to_json())["output_change"]["native fp16"] is None


@pytest.mark.parametrize(
    ("tolerance", "precision"), [(1e-5, "fp32"), (2e-3, "fp16"), (0.1, "bf16")]
)
def test_apply_sets_the_narrowest_format_within_the_tolerance(device, tolerance, precision):
    model, input = network(device), batch(device)
    before = model(input)
    report = halfwave.audit(model, input, tolerance=tolerance, prefer="narrowest")
    assert report.apply(model) is model
    assert [(layer.precision, layer.algorithm) for layer in model[::2]] == [(precision, "fft")] * 2
    change = relative_error(model(input), before)
    assert report.output_change["recommended"] == pytest.approx(change, rel=0.02, abs=2e-6)
    assert report.output_change[f"fft {precision}"] == report.output_change["recommended"]


def test_precisions_may_be_an_iterator():
    report = halfwave.audit(nn.Conv1d(1, 1, 3), torch.randn(1, 32), precisions=iter(["fp16"]))
    assert "fft fp16" in report.layers[""].trials.keys() & report.output_change.keys()


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_the_default_gradient_is_unrelated_to_a_seeded_input(seed):
    layer, gradients = nn.Conv1d(1, 1, 3, padding=1), []

    def watch(_layer, _inputs, output):
        if output.requires_grad:
            output.register_hook(gradients.append)

    layer.register_forward_hook(watch)
    torch.manual_seed(seed)
    input = torch.randn(1, 1, 1024)
    halfwave.audit(layer, input, precisions=["fp32"])
    assert abs(torch.cosine_similarity(gradients[0], input, dim=-1)) < 0.2


def trials(*rows):
    made = (
        Trial(precision, algorithm, engine, Errors(*errors), None, ms)
        for precision, algorithm, engine, errors, ms in rows
    )
    return {trial.label: trial for trial in made}


CHOICES = trials(
    ("auto", "direct", "direct", (1e-7, 1e-7, 1e-6), 10),
    ("fp16", "native", "direct", (3e-4, 3e-4, 3e-4), 0.1),
    ("fp32", "fft", "vendor", (2e-7, 2e-7, 2e-7), 9.5),
    ("fp16", "fft", "fused", (5e-4, 5e-4, 3e-3), 2),
    ("e4m3", "fft", "simulated", (6e-2, 6e-2, 6e-2), None),
)


@pytest.mark.parametrize(
    ("criteria", "expected"),
    [
        (Criteria(1, "fastest", True), ("fp16", "fft", True)),  # Not native, not simulated.
        (Criteria(1e-3, "fastest", True), ("auto", "direct", True)),  # fp32's gain is noise.
        (Criteria(1e-3, "fastest", False), ("fp16", "fft", True)),
        (Criteria(5e-7, "fastest", True), ("fp32", "fft", True)),
        (Criteria(1e-9, "fastest", True), ("fp32", "fft", False)),
        (Criteria(1, "narrowest", True), ("e4m3", "fft", True)),
        (Criteria(1.5e-7, "narrowest", False), ("auto", "direct", True)),
    ],
    ids=str,
)
def test_recommendations(criteria, expected):
    assert recommend(CHOICES, criteria) == expected


@pytest.mark.parametrize("other", [nn.Identity(), nn.Conv2d(8, 8, 5)], ids=["kind", "shape"])
def test_apply_refuses_another_model_and_changes_nothing(report, other):
    model = network()
    model[2] = other
    with pytest.raises(ValueError, match="'2'"):
        report.apply(model)
    assert type(model[0]) is nn.Conv2d


def test_the_table_has_a_line_for_each_trial(report):
    lines = str(report).splitlines()
    for layer in report.layers.values():
        for label, trial in layer.trials.items():
            parts = (
                label,
                f"{trial.errors.grad_weight:.1e}",
                f"{trial.ms:.3f}" if trial.ms else " -",
            )
            assert any(all(part in line for part in parts) for line in lines)
    assert sum(line.startswith(" >") for line in lines) == 2
    assert f"{report.output_change['fft bf16']:.1e}" in lines[-2]


def test_json_holds_the_figures(report, tmp_path):
    report.to_json(tmp_path / "audit.json")
    saved = json.loads((tmp_path / "audit.json").read_text())
    assert saved["version"] == 1
    assert saved["output_change"] == report.output_change
    trial = report.layers["2"].trials["fft fp16"]
    assert Errors(**saved["layers"]["2"]["trials"]["fft fp16"]["errors"]) == trial.errors


def test_the_plot_shows_the_figures(report, tmp_path):
    figure = report.plot(tmp_path / "audit.png")
    assert (tmp_path / "audit.png").read_bytes().startswith(b"\x89PNG")
    points = {tuple(line.get_xydata()[0]) for line in figure.axes[0].lines}
    assert (report.layers["2"].trials["fft bf16"].errors.output, 1) in points


def test_names_in_the_plot_stay_text(tmp_path):
    model = nn.Sequential()
    model.add_module("cost$^$", nn.Conv1d(1, 1, 3))
    report = halfwave.audit(model, torch.randn(1, 32), precisions=["fp32"])
    report = replace(report, device="card$^$", output_change={"row$^$": 0.5})
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": True}):
        report.plot(tmp_path / "audit.svg")
    shown = " ".join(ElementTree.parse(tmp_path / "audit.svg").getroot().itertext())
    assert [name for name in ("cost$^$", "card$^$", "row$^$") if name not in shown] == []


def test_json_reads_back_the_same(report, tmp_path):
    overflowing = halfwave.audit(nn.Conv1d(1, 1, 3), 1e6 * torch.randn(1, 32), tolerance=math.inf)
    for each in (report, overflowing):
        each.to_json(tmp_path / "audit.json")
        assert halfwave.Report.from_json(tmp_path / "audit.json") == each


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "Expecting"), ('{"version": 2}', "is 2"), ('{"version": 1}', "layers")],
)
def test_other_json_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(ValueError, match=rf"other\.json: .*{cause}"):
        halfwave.Report.from_json(tmp_path / "other.json")


def test_a_converted_model_is_audited_from_direct_convolution():
    model, input = network(), batch()
    converted = halfwave.convert(copy.deepcopy(model), precision="e4m3", layers="all")
    reports = [halfwave.audit(each, input, precisions=["fp16"]) for each in (model, converted)]
    assert reports[0].output_change["fft fp16"] == reports[1].output_change["fft fp16"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"precisions": ["fp7"]}, "fp7"),
        ({"precisions": "fp16"}, "precisions"),
        ({"precisions": ["auto"]}, "auto"),
        ({"precisions": iter([])}, "precisions"),
        ({"tolerance": 0}, "tolerance"),
        ({"tolerance": math.nan}, "tolerance"),
        ({"prefer": "best"}, "best"),
    ],
)
def test_wrong_options_are_named(keywords, message):
    with pytest.raises(ValueError, match=message):
        halfwave.audit(network(), batch(), **keywords)
