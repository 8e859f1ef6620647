"""Direct sums on tensor cores."""

import pytest
import torch

import halfwave
from promise_support import FILTERS, SIGNALS, assert_promises
from support import (
    assert_matches_float64,
    convolve,
    in_channels_last,
    leaves,
    relative_error,
    stock,
)

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
# Little over one rounding of the result.
LIMITS = {BF16: 2.5e-3, FP16: 3e-4, FP32: 4e-7}

LAYERS = [
    ((5, 3, 56, 56), (7, 7), "same", BF16),
    ((9, 3, 28, 28), (7, 7), "same", FP16),
    ((37, 2, 14, 14), (7, 7), "same", BF16),
    ((20, 2, 7, 7), (13, 13), "same", BF16),
    ((4, 2, 131, 77), (31, 4), (2, 9), BF16),
    ((7, 3, 27, 19), (7, 7), "same", BF16),
    ((8, 3, 27, 19), (7, 7), "same", BF16),
    ((4, 2, 1111), (31,), "same", FP16),
    ((2, 2, 70, 90), (1, 64), 0, FP16),
    ((3, 2, 29, 40), (5, 5), 2, FP32),
    ((3, 2, 5000), (257,), "causal", BF16),
    ((3, 2, 5000), (257,), "same", BF16),
    ((30, 2, 99), (4,), 5, FP32),
    ((2, 2, 9, 20, 24), (5, 5, 5), "same", BF16),
    ((2, 2, 40, 40), (31, 31), "same", FP32),
    ((1, 2, 6, 11, 13), (2, 3, 4), (1, 0, 2), FP32),
]


def operands(sizes, taps, dtype):
    return leaves(sizes, (sizes[1], 1, *taps), sizes[1:2], device="cuda", dtype=dtype)


@pytest.mark.gpu
@pytest.mark.parametrize(("sizes", "taps", "padding", "dtype"), LAYERS, ids=str)
def test_it_has_direct_convolutions_error(sizes, taps, padding, dtype):
    options = {"padding": padding, "groups": sizes[1]}
    tensors = operands(sizes, taps, dtype)[:2]
    assert_matches_float64(tensors, {"algorithm": "toeplitz"}, LIMITS[dtype], **options)
    for signal, filter, gradient in [
        ("nan", "gaussian", "infinity"),
        ("infinity", "masked", "ramp"),
        ("disc", "bell", "stars"),
    ]:
        input = SIGNALS[signal](sizes).to(tensors[0])
        weight = FILTERS[filter](tensors[1].shape).to(input)
        assert_promises(input, weight, SIGNALS[gradient], algorithm="toeplitz", **options)


# Small batches would get other tiles.
LARGE_BATCHES = [
    ((70, 512, 14, 14), (27, 27), "same", BF16, "16 a warp, in groups of 14 rows"),
    ((130, 384, 14, 14), (7, 7), "same", FP16, "16 a warp, in groups of 14 rows"),
    ((67, 1024, 7, 7), (13, 13), "same", BF16, "16 a warp, in groups of 7 rows"),
    ((99, 640, 10, 12), (11, 4), (3, 0), BF16, "16 a warp, in groups of 6 rows"),
    ((128, 256, 7, 7), (7, 7), 0, BF16, "16 a warp, in groups of 1 rows"),
    ((2, 64, 31, 37, 45), (3, 3, 3), 2, BF16, "with a plane each"),
    ((1, 64, 24, 64, 128), (5, 5, 5), (1, 2, 2), FP16, "with a plane each"),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("sizes", "taps", "padding", "dtype", "tiles"), LARGE_BATCHES, ids=str)
def test_it_takes_compact_planes_and_stacks(sizes, taps, padding, dtype, tiles):
    def as_last_channels(input, weight, bias, *, groups, **options):
        """Float64 would take long over all of them."""
        whole = []
        for own, axis in (input, 1), (weight, 0), (bias, 0):
            others = [own.detach()] * (sizes[1] // groups - 1)
            whole.append(torch.cat([*others, own], axis))
        assert tiles in str(halfwave.explain(*whole, groups=sizes[1], **options)).split("grad_")[0]
        return convolve(*whole, groups=sizes[1], **options)[:, -groups:]

    few = sizes[0], 2, *sizes[2:]
    input, weight, bias = operands(few, taps, dtype)
    options = {"padding": padding, "groups": 2}
    output = as_last_channels(input, weight, bias, algorithm="toeplitz", **options)
    grad_output = torch.randn_like(output)
    wide = [each.detach().double().requires_grad_() for each in (input, weight, bias)]
    exact = stock(*wide, **options)
    results = output, *torch.autograd.grad(output, (input, weight, bias), grad_output)
    references = exact, *torch.autograd.grad(exact, wide, grad_output.double())
    for result, reference in zip(results, references, strict=True):
        assert relative_error(result, reference) < 1.5 * LIMITS[dtype]

    options |= {"algorithm": "toeplitz", "call": as_last_channels}
    assert_promises(SIGNALS["nan"](few).to(input), weight, SIGNALS["ramp"], bias, **options)
    assert_promises(input, weight, SIGNALS["infinity"], bias, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("arrange", [in_channels_last, lambda input: input[..., 1:, 3:]])
def test_it_takes_any_layout_and_a_bias(arrange):
    input, *rest = operands((3, 40, 20, 24), (7, 7), BF16)
    input = arrange(input.detach()).requires_grad_()
    options = {"padding": 3, "groups": 40}
    output = assert_matches_float64([input, *rest], {"algorithm": "toeplitz"}, 2.5e-3, **options)
    assert (output.stride(1) == 1) == (input.stride(1) == 1)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("sizes", "taps", "dilation", "dtype"),
    [
        ((5, 32, 56, 56), (7, 7), 3, BF16),
        ((3, 48, 33, 47), (3, 5), (12, 2), FP16),
        ((2, 16, 7, 12, 18), (2, 3, 3), (3, 2, 4), BF16),
        ((3, 4, 30, 30), (5, 5), (2, 1), FP32),
        ((3, 16, 999), (3,), 64, BF16),
    ],
    ids=str,
)
@pytest.mark.parametrize("arrange", [torch.clone, in_channels_last])
def test_it_takes_dilated_filters(sizes, taps, dilation, dtype, arrange):
    options = {"padding": 4, "dilation": dilation, "groups": sizes[1]}
    input, weight, bias = operands(sizes, taps, dtype)
    tensors = [arrange(input.detach()).requires_grad_(), weight, bias]
    assert_matches_float64(tensors, {"algorithm": "toeplitz"}, LIMITS[dtype], **options)
    spoilt = arrange(SIGNALS["nan"](sizes).to(input))
    assert_promises(spoilt, weight.detach(), SIGNALS["infinity"], algorithm="toeplitz", **options)


CHANNELS_LAST = [
    ((9, 96, 56, 56), (7, 7), "same", BF16),
    ((37, 48, 28, 28), (7, 7), "same", FP16),
    ((70, 124, 14, 14), (13, 13), "same", BF16),
    ((99, 70, 7, 7), (7, 7), "same", BF16),
    ((3, 40, 67, 45), (9, 4), (2, 5), BF16),
    ((4, 32, 30, 70), (1, 21), 0, FP16),
    ((2, 16, 6, 20, 24), (3, 5, 5), "same", BF16),
]


@pytest.mark.gpu
@pytest.mark.parametrize(("sizes", "taps", "padding", "dtype"), CHANNELS_LAST, ids=str)
def test_it_reads_channels_last_tensors_where_they_lie(sizes, taps, padding, dtype):
    options = {"padding": padding, "groups": sizes[1]}
    input, weight, bias = operands(sizes, taps, dtype)
    input = in_channels_last(input.detach()).requires_grad_()
    found = halfwave.explain(input, weight, algorithm="toeplitz", **options)
    assert "with a channel each" in str(found)
    tensors = [input, weight, bias]
    assert_matches_float64(tensors, {"algorithm": "toeplitz"}, LIMITS[dtype], **options)
    spoilt = in_channels_last(SIGNALS["nan"]((2, *sizes[1:])).to(input))
    assert_promises(spoilt, weight.detach(), SIGNALS["infinity"], algorithm="toeplitz", **options)


@pytest.mark.gpu
@pytest.mark.parametrize("first", [0, 1, 2, 4])
def test_it_takes_a_slice_of_channels_last_channels(first):
    input, _, _ = operands((20, 40, 14, 14), (7, 7), BF16)
    _, weight, bias = operands((20, 32, 14, 14), (7, 7), BF16)
    input = in_channels_last(input.detach())[:, first : first + 32].requires_grad_()
    options = {"padding": 3, "groups": 32}
    assert_matches_float64([input, weight, bias], {"algorithm": "toeplitz"}, 2.5e-3, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(3, 71, 100), (2, 9, 7, 7), (2, 17, 3, 9, 10)], ids=str)
@pytest.mark.parametrize("dtype", [FP16, FP32], ids=str)
def test_transposed_tensors_give_the_bits_of_contiguous_ones(sizes, dtype):
    input, weight, _ = operands(sizes, (3,) * (len(sizes) - 2), dtype)
    options = {"padding": 1, "groups": sizes[1], "algorithm": "toeplitz"}
    output = convolve(in_channels_last(input), weight, **options)
    assert torch.equal(output, convolve(input, weight, **options))


def explained(sizes, weight_sizes, dtype=BF16, **options):
    input, weight = (
        torch.empty(each, device="meta", dtype=dtype) for each in (sizes, weight_sizes)
    )
    return halfwave.explain(input, weight, groups=sizes[1] // weight_sizes[1], **options)


@pytest.mark.parametrize(("taps", "engine"), [(3, "toeplitz"), (7, "toeplitz"), (31, "fused")])
def test_auto_takes_it_for_short_filters(taps, engine):
    found = explained((128, 96, 56, 56), (96, 1, taps, taps), padding="same")
    assert found.engine == engine
    assert (found.sizes == ()) == (engine == "toeplitz")


@pytest.mark.parametrize(
    ("weight_sizes", "options", "reason"),
    [
        ((4, 4, 7, 7), {}, "only depthwise"),
        ((4, 1, 7, 7), {"stride": 2}, "no stride"),
        ((4, 1, 7, 7), {"padding": 3, "padding_mode": "reflect"}, "only with zeros"),
        ((4, 1, 65, 7), {}, "up to 64 taps"),
        ((4, 1, 3, 3), {"dilation": 32}, "gaps count"),
        ((4, 1, 7, 7), {"dtype": torch.float64}, "fp64"),
        ((4, 1, 7, 7), {"precision": "e4m3"}, "own precision"),
    ],
)
def test_it_says_what_it_cannot_do(weight_sizes, options, reason):
    with pytest.raises(RuntimeError, match=reason):
        explained((2, 4, 80, 80), weight_sizes, algorithm="toeplitz", **options)
