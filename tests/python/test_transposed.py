"""The transposed convolutions, against torch's in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F

import halfwave
from support import LIMITS, leaves, relative_error

DEPTHWISE = {"groups": 8, "padding": 2}
CALLS = {
    "line": ((2, 4, 9), (4, 3, 5), {"stride": 3, "padding": 2, "output_padding": 2, "groups": 2}),
    "line-unbatched": ((3, 12), (3, 2, 4), {"stride": 2}),
    "line-cropped": ((2, 2, 20), (2, 2, 3), {"padding": 7}),
    "line-beyond-the-stride": ((2, 2, 9), (2, 3, 3), {"dilation": 4, "output_padding": 3}),
    "plane": (
        (2, 4, 6, 7),
        (4, 3, 3, 4),
        {"stride": (2, 3), "padding": (1, 0), "output_padding": (0, 2), "dilation": (2, 1)},
    ),
    "plane-with-gaps": ((1, 2, 4, 4), (2, 2, 2, 2), {"stride": 3, "output_padding": 1}),
    "volume": ((1, 2, 3, 4, 5), (2, 3, 3, 2, 3), {"stride": 2, "padding": 1, "groups": 2}),
}
KERNEL_CALLS = {
    "line": ("fused", (2, 8, 300), (8, 1, 31), DEPTHWISE),
    "long-line": ("staged", (2, 8, 600), (8, 1, 200), DEPTHWISE),
    "plane": (
        "fused",
        (2, 8, 14, 15),
        (8, 1, 7, 7),
        DEPTHWISE | {"stride": 2, "output_padding": 1},
    ),
    "volume": ("fused", (1, 8, 6, 9, 8), (8, 1, 5, 5, 5), DEPTHWISE),
    "dense-line": ("staged", (2, 6, 300), (6, 5, 16), {"stride": 4, "padding": 6}),
    "dense-plane": ("staged", (2, 12, 9, 8), (12, 5, 6, 6), {"stride": 2, "groups": 2}),
}


def ours(input, weight, *rest, **options):
    return getattr(halfwave, f"conv_transpose{weight.dim() - 2}d")(input, weight, *rest, **options)


def stock(input, weight, *rest, **options):
    return getattr(F, f"conv_transpose{weight.dim() - 2}d")(input, weight, *rest, **options)


def operands(input, weight, options, **kind):
    return leaves(input, weight, (weight[1] * options.get("groups", 1),), **kind)


def results_and_references(tensors, options, **settings):
    """The output and the three gradients, ours and exact, and the gradient that they were given."""
    output = ours(*tensors, **options, **settings)
    grad_output = torch.randn(output.shape).to(output)
    wide = [each.detach().cpu().double().requires_grad_() for each in tensors]
    exact = stock(*wide, **options)
    return (
        (output, *torch.autograd.grad(output, tensors, grad_output)),
        (exact, *torch.autograd.grad(exact, wide, grad_output.cpu().double())),
        grad_output,
    )


def assert_accurate(tensors, options, **settings):
    results, references, _ = results_and_references(tensors, options, **settings)
    for result, reference in zip(results, references, strict=True):
        assert relative_error(result, reference) < LIMITS[result.dtype]
    return results


@pytest.mark.parametrize("algorithm", ["vendor", "simulated", "direct", "auto"])
@pytest.mark.parametrize("call", CALLS)
def test_results_and_gradients_are_torchs(device, call, algorithm):
    assert_accurate(operands(*CALLS[call], device=device), CALLS[call][2], algorithm=algorithm)


@pytest.mark.parametrize("call", KERNEL_CALLS)
def test_the_fused_and_staged_engines_serve_them(device, call):
    algorithm, *shapes, options = KERNEL_CALLS[call]
    tensors = operands(*shapes, options, device=device, dtype=torch.float16)
    assert_accurate(tensors, options, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ["fft", "direct", "auto"])
@pytest.mark.parametrize("last", [(), (0,), (1,), (0, 1)])
def test_strides_are_torchs(device, last, algorithm):
    options = {"stride": 2, "padding": 1}
    tensors = operands((2, 4, 6, 7), (4, 3, 3, 3), options, device=device, dtype=torch.float32)
    for i in last:
        tensors[i] = tensors[i].detach().to(memory_format=torch.channels_last).requires_grad_()
    output, grad_input, *_ = assert_accurate(tensors, options, algorithm=algorithm)
    expected = stock(*tensors, **options)
    assert output.stride() == expected.stride()
    (gradient,) = torch.autograd.grad(expected, tensors[0], torch.ones_like(expected))
    assert grad_input.stride() == gradient.stride()


@pytest.mark.parametrize("call", ["line-unbatched", "line-beyond-the-stride"])
def test_second_derivatives(call):
    options = CALLS[call][2] | {"algorithm": "vendor"}
    tensors = operands(*CALLS[call])
    assert torch.autograd.gradgradcheck(lambda *x: ours(*x, **options), tensors, fast_mode=True)


@pytest.mark.parametrize("algorithm", ["fft", "auto"])
def test_autocast_gives_torchs_dtype(device, algorithm):
    tensors = operands(*CALLS["line-unbatched"], device=device, dtype=torch.float32)
    with torch.autocast(device, torch.bfloat16):
        output, expected = ours(*tensors, algorithm=algorithm), stock(*tensors)
    assert output.dtype == expected.dtype == torch.bfloat16
    assert relative_error(output, stock(*(each.double() for each in tensors))) < 1e-2
    assert {each.dtype for each in torch.autograd.grad(output.sum(), tensors)} == {torch.float32}


@pytest.mark.parametrize("call", CALLS)
def test_meta_tensors_get_shapes(call):
    tensors, options = operands(*CALLS[call], device="meta"), CALLS[call][2]
    output = ours(*tensors, **options)
    assert (output.shape, output.is_meta) == (stock(*tensors, **options).shape, True)
    gradients = torch.autograd.grad(output.sum(), tensors)
    assert [each.shape for each in gradients] == [each.shape for each in tensors]


def test_an_empty_batch_gives_a_zero_weight_gradient(device):
    tensors = operands((0, 2, 5), (2, 3, 4), {}, device=device)
    output = ours(*tensors, stride=2)
    assert output.shape == (0, 3, 12)
    assert not torch.autograd.grad(output.sum(), tensors)[1].any()


@pytest.mark.parametrize("algorithm", ["auto", "fft", "direct"])
@pytest.mark.parametrize(
    ("sizes", "taps", "padding"),
    [
        ((1,), (2,), 1),
        ((0,), (2,), 0),
        ((0,), (1,), 0),
        ((4, 1), (2, 2), 1),
        ((1, 3, 3), (2,) * 3, 1),
    ],
)
def test_an_empty_batch_may_have_empty_axes(device, sizes, taps, padding, algorithm):
    tensors = operands((0, 1, *sizes), (1, 1, *taps), {}, device=device)
    output = ours(*tensors, padding=padding, algorithm=algorithm)
    assert output.shape == stock(*tensors, padding=padding).shape
    for gradient, tensor in zip(torch.autograd.grad(output.sum(), tensors), tensors, strict=True):
        assert torch.equal(gradient, torch.zeros_like(tensor))


WRONG = {
    "input-rank": ({"input": torch.ones(8, 8)}, "conv_transpose2d"),
    "input-channels": ({"input": torch.ones(2, 5, 8, 8)}, "4 channels"),
    "input-empty-axis": ({"input": torch.ones(2, 4, 0, 8)}, "input"),
    "input-dtype": ({"input": torch.ones(2, 4, 8, 8).double()}, "Double"),
    "weight-no-outputs": ({"weight": torch.ones(4, 0, 3, 3), "bias": torch.ones(1)}, "weight"),
    "bias-length": ({"bias": torch.ones(4)}, r"bias.*\[6\]"),
    "groups": ({"groups": 3}, "groups=3"),
    "stride-zero": ({"stride": 0}, "stride"),
    "padding-name": ({"padding": "same"}, "'padding'.*str"),
    "padding-crops-all": ({"padding": 6}, "too small"),
    "output-padding-large": ({"stride": 2, "output_padding": 2}, "output_padding"),
    "output-padding-negative": ({"output_padding": -1}, "output_padding.*-1"),
    "output-padding-length": ({"output_padding": (0, 0, 0)}, "output_padding"),
    "output-padding-float": ({"output_padding": 0.0}, "'output_padding'.*float"),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_argument_raises_what_torch_raises(case):
    changes, message = WRONG[case]
    arguments = {"input": torch.ones(2, 4, 8, 8), "weight": torch.ones(4, 6, 3, 3)} | changes
    with pytest.raises((RuntimeError, TypeError)) as expected:
        F.conv_transpose2d(**arguments)
    with pytest.raises(expected.type, match=message):
        halfwave.conv_transpose2d(**arguments)


def test_sizes_that_would_overflow_are_refused():
    input = torch.empty(1, 1, 1 << 40, device="meta")
    with pytest.raises(RuntimeError, match=r"2\^61"):
        halfwave.conv_transpose1d(input, input[..., :3], stride=1 << 30)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_modules_are_torchs(rank):
    def make(package, **settings):
        torch.manual_seed(1)
        kind = getattr(package.nn, f"ConvTranspose{rank}d")
        return kind(4, 6, 3, 3, 1, 1, 2, dtype=torch.float64, **settings)

    layer, expected = make(halfwave, algorithm="vendor"), make(torch)
    assert isinstance(layer, type(expected))
    torch.testing.assert_close(layer.state_dict(), expected.state_dict(), rtol=0, atol=0)
    assert "algorithm=vendor" in repr(layer)
    (input,) = leaves((2, 4, *[4] * rank))
    for size in (None, [12] * rank, [2, 6, *[10] * rank]):
        assert relative_error(layer(input, size), expected(input, size)) < 1e-13
    with pytest.raises(ValueError, match="valid sizes"):
        layer(input, output_size=[13] * rank)
    with pytest.raises(ValueError, match="zeros"):
        make(halfwave, padding_mode="reflect")


def test_convert_and_revert_take_them():
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.ConvTranspose2d(4, 2, 4, 2, 1))
    original, input = copy.deepcopy(model), torch.randn(2, 2, 8, 8)
    halfwave.convert(model, precision="bf16", layers="all")
    assert type(model[1]) is halfwave.nn.ConvTranspose2d
    hidden = original[0](input)
    assert 1e-4 < relative_error(model[1](hidden), original[1](hidden)) < 1e-2
    assert type(halfwave.revert(model)[1]) is torch.nn.ConvTranspose2d
    assert torch.equal(model(input), original(input))


def test_audit_measures_them():
    model = torch.nn.Sequential(torch.nn.ConvTranspose2d(4, 40, 4, 2, 1, groups=2))
    report = halfwave.audit(model, torch.randn(2, 4, 8, 8), precisions=["bf16"], tolerance=1)
    layer = report.layers["0"]
    trial = layer.trials["fft bf16"]
    assert (layer.convertible, report.skipped) == (True, {})
    assert 0.8 < layer.cancellation < 1.25
    assert 1e-3 < trial.errors.output < 1e-2
    assert 0.5 < trial.estimate.output / trial.errors.output < 2


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (torch.float32, {"precision": "bf16"}),
        (torch.bfloat16, {"algorithm": "fft"}),
        (torch.bfloat16, {}),
    ],
)
@pytest.mark.parametrize("call", ["line-beyond-the-stride", "plane"])
def test_the_bound_holds(device, call, dtype, settings):
    tensors, options = operands(*CALLS[call], device=device, dtype=dtype), CALLS[call][2]
    with torch.no_grad():
        tensors[2] *= 100  # Its rounding then counts.
    results, references, grad_output = results_and_references(tensors, options, **settings)
    keywords = options | settings | {"transposed": True}
    bounds = halfwave.error_bound(*tensors, **keywords, grad_output=grad_output)
    for bound, result, reference in zip(bounds, results, references, strict=False):
        error = (result.cpu() - reference).flatten(2).norm(dim=2)
        assert bound.shape == error.shape
        assert (error <= bound.cpu()).all()
        assert bound.norm() < reference.norm()
    assert halfwave.error_bound(*tensors, **keywords).grad_input is None


def test_explain_gives_their_plan():
    tensors = leaves((8, 16, 28, 28), (16, 1, 31, 31), device="meta", dtype=torch.bfloat16)
    plan = halfwave.explain(*tensors, stride=2, groups=16, transposed=True, output_padding=1)
    assert (plan.engine, len(plan.sizes)) == ("fused", 2)
    with pytest.raises(RuntimeError, match="output_padding"):
        halfwave.explain(*tensors, stride=2, padding=9, groups=16, output_padding=1)
