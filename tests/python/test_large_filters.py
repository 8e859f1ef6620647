"""Filters that no tile on the chip holds: the staged engine's passes, and the vendor's tiles."""

import math
from contextlib import contextmanager
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import halfwave
from promise_support import FILTERS, SIGNALS, assert_promises
from support import convolve, in_channels_last, relative_error, widened

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


@contextmanager
def workspace_limit(limit):
    before = halfwave.set_workspace_limit(limit)
    try:
        yield
    finally:
        halfwave.set_workspace_limit(before)


def by_fft(
    input, weight, bias=None, *, padding, groups, padding_mode="zeros", stride=1, dilation=1
):
    """The convolution by `torch.fft`, since a direct sum in float64 would take minutes."""
    rank = input.dim() - 2
    mode = padding_mode.replace("zeros", "constant")
    padded = F.pad(input, [each for each in reversed(padding) for _ in range(2)], mode)
    spans = [dilation * (taps - 1) + 1 for taps in weight.shape[2:]]
    spread = weight.new_zeros(*weight.shape[:2], *spans)
    spread[(..., *[slice(None, None, dilation)] * rank)] = weight
    sizes = padded.shape[2:]
    signal = torch.fft.rfftn(padded, sizes).unflatten(1, (groups, -1))
    filters = torch.fft.rfftn(spread, sizes).unflatten(0, (groups, -1)).conj()
    whole = torch.fft.irfftn(torch.einsum("bgi...,goi...->bgo...", signal, filters), sizes)
    kept = (slice(0, size - span + 1, stride) for size, span in zip(sizes, spans, strict=True))
    output = whole.flatten(1, 2)[(..., *kept)]
    return output if bias is None else output + bias.view(-1, *[1] * rank)


# The input's sizes, the weight's, and the options.
LAYERS = {
    "global": ((3, 4, 64, 64), (4, 1, 127, 127), {"padding": (63, 63)}),
    "larger": ((2, 3, 130, 141), (3, 1, 259, 281), {"padding": (129, 140)}),
    "image": ((1, 2, 700, 904), (2, 1, 129, 140), {"padding": (0, 70)}),
    "one row": ((2, 2, 3, 5000), (2, 1, 1, 2001), {"padding": (0, 1000)}),
    "volume": ((1, 2, 40, 150, 136), (2, 1, 31, 31, 31), {"padding": (15, 15, 15)}),
    "dense": ((3, 6, 90, 100), (4, 3, 151, 131), {"padding": (75, 65)}),
    "multiplier": ((2, 1, 20, 60, 50), (5, 1, 9, 135, 7), {"padding": (4, 67, 0)}),
    "reflected": (
        (2, 2, 150, 160),
        (2, 1, 131, 129),
        {"padding": (65, 64), "padding_mode": "reflect"},
    ),
    "strided": (
        (2, 2, 200, 300),
        (2, 1, 70, 141),
        {"padding": (50, 200), "stride": 3, "dilation": 2, "padding_mode": "circular"},
    ),
}
# No tile of these filters fits the limit.
PARTS = {
    "parts of a plane": (
        (1, 4, 500, 460),
        (4, 2, 301, 290),
        {"padding": (330, 290), "stride": 2, "dilation": 2},
    ),
    "parts of a volume": (
        (2, 1, 50, 60, 60),
        (1, 1, 71, 85, 77),
        {"padding": (35, 40, 38), "padding_mode": "reflect"},
    ),
}


def operands(layer, device, dtype):
    input_sizes, weight_sizes, options = (LAYERS | PARTS)[layer]
    scale = math.prod(weight_sizes[1:]) ** -0.5
    tensors = (
        torch.randn(input_sizes),
        torch.randn(weight_sizes) * scale,
        torch.randn(weight_sizes[0]) / 10,
    )
    groups = input_sizes[1] // weight_sizes[1]
    return [each.to(device, dtype) for each in tensors], options | {"groups": groups}


def results(function, tensors, grad_output=None):
    leaves = [each.detach().requires_grad_() for each in tensors]
    output = function(*leaves)
    grad_output = torch.randn(output.shape).to(output) if grad_output is None else grad_output
    return (output.detach(), *torch.autograd.grad(output, leaves, grad_output)), grad_output


def ours_and_exact(tensors, options, **settings):
    ours, grad_output = results(partial(convolve, **options, **settings), tensors)
    doubles = [each.double() for each in tensors]
    exact, _ = results(partial(by_fft, **options), doubles, grad_output.double())
    return ours, exact, grad_output


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "precision", "least", "most"),
    [(BF16, "auto", 1e-3, 2.1e-3), (FP32, "auto", 0, 1e-6), (FP32, "bf16", 3e-3, 1.2e-2)],
    ids=str,
)
@pytest.mark.parametrize("layer", LAYERS)
def test_the_passes_match_float64_within_their_bound(layer, dtype, precision, least, most):
    tensors, options = operands(layer, "cuda", dtype)
    settings = {"algorithm": "staged", "precision": precision}
    ours, exact, grad_output = ours_and_exact(tensors, options, **settings)
    arguments = options | settings | {"grad_output": grad_output}
    bounds = halfwave.error_bound(*tensors, **arguments)
    estimates = halfwave.error_estimate(*tensors, **arguments)
    for result, expected, bound, estimate in zip(ours, exact, bounds, estimates, strict=False):
        assert least < relative_error(result, expected) < most
        errors = (result - expected).flatten(2).norm(dim=2)
        assert (errors <= bound).all()
        assert 1 / 3 < errors.norm() / estimate.norm() < 2


@pytest.mark.parametrize(
    ("place", "algorithm"),
    [
        ("cpu", "vendor"),
        *(pytest.param("cuda", each, marks=pytest.mark.gpu) for each in ("vendor", "staged")),
    ],
)
@pytest.mark.parametrize("layer", ["image", "volume"])
def test_a_channel_that_is_too_large_is_cut_into_tiles(place, algorithm, layer):
    tensors, options = operands(layer, place, FP32)
    limit = (4 if algorithm == "staged" else 10) << 20
    with workspace_limit(limit):
        text = str(halfwave.explain(*tensors, **options, algorithm=algorithm))
        ours, exact, _ = ours_and_exact(tensors, options, algorithm=algorithm)
        assert halfwave.explain(*tensors, **options, algorithm=algorithm).workspace <= limit
    assert "tiles:" in text
    assert max(map(relative_error, ours, exact)) < 2e-6


@pytest.mark.gpu
@pytest.mark.parametrize("layer", ["dense", "larger"])
def test_the_passes_keep_to_the_workspace_limit(layer):
    tensors, options = operands(layer, "cuda", BF16)
    tensors[0] = in_channels_last(tensors[0])
    limit = 2 << 20
    with workspace_limit(limit):
        ours, exact, _ = ours_and_exact(tensors, options, algorithm="staged")
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        output = convolve(*tensors, **options, algorithm="staged")
    assert (
        torch.cuda.max_memory_allocated() - before < limit + 3 * output.nbytes + tensors[0].nbytes
    )
    assert output.is_contiguous(memory_format=torch.channels_last)
    assert max(map(relative_error, ours, exact)) < 2.2e-3


@pytest.mark.parametrize(
    ("sizes", "taps", "dtype"),
    [
        ((8, 256, 128, 128), (255, 255), BF16),
        ((4, 3, 2048, 2048), (129, 129), FP32),
        ((1, 2, 64, 512, 512), (31, 31, 31), FP32),
        ((1, 1, 1024, 1024, 1024), (65, 65, 65), FP16),
        ((1, 1, 8192, 8192), (4095, 4095), FP32),
    ],
    ids=str,
)
def test_auto_takes_the_passes_within_the_limit(sizes, taps, dtype):
    input = torch.empty(sizes, dtype=dtype, device="meta")
    weight = input.new_empty(sizes[1], 1, *taps)
    plan = halfwave.explain(input, weight, padding="same", groups=sizes[1])
    assert {plan.output.engine, plan.grad_input.engine, plan.grad_weight.engine} == {"staged"}
    assert plan.workspace <= 1 << 30
    doubles = halfwave.explain(input.double(), weight.double(), padding="same", groups=sizes[1])
    assert doubles.engine == "staged"


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [BF16, FP32], ids=str)
@pytest.mark.parametrize("padding_mode", ["zeros", "circular"])
def test_a_wider_transform_stands_in_for_the_repairs_of_a_star_field(dtype, padding_mode):
    """Direct sums of so many flagged blocks would take a hundred times as long."""
    input = torch.zeros(3, 2, 400, 416, dtype=torch.float64)
    input[:2, :, :150, :150] = SIGNALS["stars"]((2, 2, 150, 150))
    input[2] = torch.randn(2, 400, 416)
    weight = FILTERS["bell"]((2, 1, 81, 81))
    tensors = [each.to("cuda", dtype) for each in (input, weight)]
    options = {"padding": (40, 40), "groups": 2, "padding_mode": padding_mode}
    call = partial(convolve, **options, algorithm="staged")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        ours, _ = results(call, tensors, tensors[0])
    assert any("stand_ins" in event.name for event in profile.events())
    exact, _ = results(
        partial(by_fft, **options), [each.double() for each in tensors], tensors[0].double()
    )
    tolerance, noise = (2**-6, 2**-19) if dtype == BF16 else (2**-12, 2**-45)
    for result, expected in zip(ours[:2], exact, strict=False):
        assert not result[:2, :, 200:350].any()
        assert (result[:2] >= 0).all()
        assert ((result - expected)[:2].abs() <= tolerance * expected[:2] + noise * 1000).all()
        assert relative_error(result[2], expected[2]) < tolerance / 4
    assert halfwave.repaired_share(*tensors, **options, algorithm="staged").output[:2].min() > 0.2


@pytest.mark.gpu
@pytest.mark.parametrize("signal", ["nan", "infinity", "gaussian", "zeros"])
def test_what_no_transform_can_stand_in_for_is_summed_directly(signal):
    input = SIGNALS[signal]((2, 2, 100, 96)).to("cuda", BF16)
    weight = FILTERS["gaussian"]((2, 1, 65, 65)).to(input)
    assert_promises(input, weight, torch.randn, algorithm="staged", padding=5, groups=2)


@pytest.mark.gpu
def test_counts_beyond_4096_taps_are_exact_in_fp32():
    board = (torch.rand(2, 1, 200, 200, device="cuda") < 0.3).float()
    ones = board.new_ones(1, 1, 71, 71)
    exact = by_fft(board.double(), ones.double(), padding=(35, 35), groups=1).round()
    assert torch.equal(widened(halfwave.conv2d(board, ones, padding=35)), exact.cpu())


@pytest.mark.gpu
def test_a_graph_replays_the_passes_and_their_stand_in():
    tensors, options = operands("larger", "cuda", BF16)
    call = partial(convolve, *tensors, **options, algorithm="staged")
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = call()
    for scale in (1, 1e6):
        tensors[0].normal_()[0, 0, 0, 0] = scale
        graph.replay()
        assert torch.equal(output, call())


@pytest.mark.parametrize(
    ("layer", "dtype", "limit"),
    [("parts of a plane", BF16, 1.8e-3), ("parts of a volume", FP32, 4e-8)],
    ids=str,
)
def test_a_filter_that_is_too_large_is_cut_into_parts(device, layer, dtype, limit):
    tensors, options = operands(layer, device, dtype)
    tensors[0] = in_channels_last(tensors[0])
    room = 20_000_000 if device == "cpu" else 3_000_000
    with workspace_limit(room):
        plan = halfwave.explain(*tensors, **options)
        assert " parts" in str(plan)
        assert "by direct" not in str(plan)
        assert plan.workspace <= room
        ours, exact, grad_output = ours_and_exact(tensors, options)
        bounds = halfwave.error_bound(*tensors, **options, grad_output=grad_output)
    for result, expected, bound in zip(ours, exact, bounds, strict=False):
        assert relative_error(result, expected) < limit
        assert ((result - expected).flatten(2).norm(dim=2) <= bound).all()
        assert bound.norm() < 10 * limit * expected.norm()


def test_parts_keep_zeros_and_confine_a_nan(device):
    input, weight = torch.zeros(1, 1, 500, 400, device=device), torch.rand(1, 1, 181, 181)
    input[..., 0, 0], input[..., -1, -1] = 1e20, math.nan
    expected = torch.zeros(500, 400)
    expected[:91, :91], expected[-91:, -91:] = 1e20 * weight[0, 0, :91, :91].flip(0, 1), math.nan
    with workspace_limit(1_000_000):
        assert " parts" in str(halfwave.explain(input, weight.to(device), padding="same"))
        output = halfwave.conv2d(input, weight.to(device), padding="same")
    torch.testing.assert_close(output[0, 0].cpu(), expected, rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("place", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("sizes", "taps"),
    [((256,) * 3, (511,) * 3), ((8192, 8192), (8191, 8191)), ((64, 512, 512), (63, 511, 511))],
    ids=str,
)
def test_auto_never_sums_a_huge_filter_directly(place, sizes, taps):
    input, weight = (torch.empty(1, 1, *each, device=place) for each in (sizes, taps))
    plan = halfwave.explain(input, weight, padding="same")
    assert "direct" not in {plan.output.engine, plan.grad_input.engine, plan.grad_weight.engine}
    assert plan.workspace <= 1 << 30
