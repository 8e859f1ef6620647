"""Inputs on which FFT convolutions are known to go wrong, under the default precision."""

import math

import numpy
import pytest
import torch
import torch.nn.functional as F

import halfwave
from promise_support import TOLERANCES, assert_promises, block_norms, excess, on_engines
from support import relative_error

DENSE = "auto", "fft", "staged", "vendor", "simulated"
depthwise = on_engines(*DENSE, "fused", "toeplitz")
dense = on_engines(*DENSE)
both_widths = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def exact_2d(input, weight, **options):
    return F.conv2d(input.cpu().double(), weight.cpu().double(), padding="same", **options)


@depthwise
@both_widths
def test_counts_are_exact(place, algorithm, dtype):
    board = torch.randint(2, (1, 1, 64, 64)).to(place, dtype)
    ones = board.new_ones(1, 1, 3, 3)
    counts = halfwave.conv2d(board, ones, padding="same", algorithm=algorithm)
    assert torch.equal(counts.cpu().double(), exact_2d(board, ones))


@depthwise
def test_a_converted_layer_leaves_empty_windows_empty(place, algorithm):
    image = F.pad(torch.ones(1, 1, 40, 40, device=place), [100, 116, 90, 126])
    layer = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False, device=place)
    torch.nn.init.ones_(layer.weight)
    assert (
        int((halfwave.convert(layer, algorithm=algorithm, layers="all")(image) > 0).sum())
        == 42 * 42
    )


@dense
@pytest.mark.parametrize("tap", [1, 0.3])
def test_a_dense_layer_keeps_a_masks_holes(place, algorithm, tap):
    mask = torch.ones(2, 64, 32, 32, device=place)
    mask[0, :, 3:14, 5:19] = mask[1, :, 20:, 17:26] = 0
    weight = mask.new_full((64, 64, 5, 5), tap)
    holes = halfwave.conv2d(mask, weight, padding="same", algorithm=algorithm) == 0
    assert torch.equal(holes.cpu(), exact_2d(mask, weight) == 0)
    assert holes.any()


@depthwise
@both_widths
def test_a_blur_of_a_positive_image_is_right_in_every_pixel(place, algorithm, dtype):
    axis = torch.arange(-128.0, 128)
    disc = (axis[:, None].hypot(axis) < 50)[None, None].to(place, dtype)
    bell = torch.exp(-axis[121:136].square() / 12)
    blur = (bell[:, None] * bell / bell.sum() ** 2)[None, None].to(disc)
    blurred = halfwave.conv2d(disc, blur, padding="same", algorithm=algorithm).cpu().double()
    tolerance = 2**-12 if dtype == torch.float32 else 2**-6
    torch.testing.assert_close(blurred, exact_2d(disc, blur), rtol=tolerance, atol=0)


@depthwise
def test_a_fill_value_spoils_neither_earlier_frames_nor_gradients(place, algorithm):
    input, grad_output = torch.randn(2, 2, 16, 2048).to(place, torch.bfloat16)
    input[..., 1500:] = -1e4
    grad_output[..., 1400:] = 0
    weight = (torch.randn(16, 1, 129) / 11).to(input).requires_grad_()
    wide = weight.detach().cpu().double().requires_grad_()
    output = halfwave.conv1d(input, weight, padding="same", groups=16, algorithm=algorithm)
    exact = F.conv1d(input.cpu().double(), wide, padding="same", groups=16)
    output.backward(grad_output)
    exact.backward(grad_output.cpu().double())
    assert relative_error(output[..., :1400], exact[..., :1400]) < 3e-3
    assert relative_error(weight.grad, wide.grad) < 3e-3


@depthwise
@both_widths
def test_taps_that_never_meet_the_input_get_no_gradient(place, algorithm, dtype):
    input, grad_output = torch.randn(2, 8, 16, 7, 7).to(place, dtype)
    weight = torch.randn(16, 1, 31, 31).to(input).requires_grad_()
    output = halfwave.conv2d(input, weight, padding="same", groups=16, algorithm=algorithm)
    output.backward(grad_output)
    in_reach = F.pad(torch.ones(16, 1, 13, 13, dtype=torch.bool), [9] * 4)
    assert not weight.grad.cpu()[~in_reach].any()
    assert_promises(input, weight, grad_output, padding="same", groups=16, algorithm=algorithm)


@depthwise
@both_widths
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_value_that_is_not_finite_reaches_only_its_window(place, algorithm, dtype, value):
    input = torch.randn(1, 1, 96, 96).to(place, dtype)
    input[..., 40, 50] = value
    weight = torch.randn(1, 1, 15, 15).to(input)
    output = halfwave.conv2d(input, weight, padding="same", algorithm=algorithm)
    assert int(output.isfinite().logical_not().sum()) == 225
    assert_promises(input, weight, torch.randn, padding="same", algorithm=algorithm)


@depthwise
def test_a_difference_of_large_values_is_exact(place, algorithm):
    pressure = (101325 + 10 * torch.randn(1, 1, 4096)).to(place)
    weight = pressure.new_zeros(1, 1, 255)
    weight[..., 0], weight[..., -1] = 1, -1
    change = halfwave.conv1d(pressure, weight, algorithm=algorithm)
    assert torch.equal(change.double(), pressure[..., :-254].double() - pressure[..., 254:])


@depthwise
@both_widths
def test_a_masked_layer_sees_nothing_behind_its_mask(place, algorithm, dtype):
    input = torch.randn(1, 1, 96, 96).to(place, dtype)
    weight = torch.randn(1, 1, 15, 15).to(input)
    weight.view(-1)[112:] = 0
    before = halfwave.conv2d(input, weight, padding="same", algorithm=algorithm).flatten()
    pixel = 50 * 96 + 30
    input.view(-1)[pixel] = 1000
    after = halfwave.conv2d(input, weight, padding="same", algorithm=algorithm).flatten()
    assert torch.equal(before[: pixel + 1], after[: pixel + 1])
    assert before[pixel + 1] != after[pixel + 1]


@dense
@both_widths
@pytest.mark.parametrize("others", [0, 2**-24])
def test_a_filter_that_reads_only_a_quiet_channel_is_right(place, algorithm, dtype, others):
    input, weight = torch.randn(2, 8, 72, 72), torch.randn(8, 8, 27, 27)
    input[:, 3] *= 2**-20
    weight[0, torch.arange(8) != 3] *= others
    input, weight = input.to(place, dtype), weight.to(place, dtype)
    output = halfwave.conv2d(input, weight, padding="same", algorithm=algorithm).cpu().double()
    exact = exact_2d(input, weight)
    tolerance = 2**-12 if dtype == torch.float32 else 2**-6
    assert (block_norms(output - exact) <= tolerance * block_norms(exact)).all()


def test_a_convolution_of_integers_is_exact(device):
    factor = torch.tensor([4097, 1], device=device)
    square = halfwave.fftconvolve(factor, factor)
    assert square.dtype == torch.float64
    assert square.tolist() == [16785409, 8194, 1]


@pytest.mark.parametrize(
    ("dtype", "bits", "length"),
    [(torch.uint8, 8, 3000), (torch.int32, 21, 1000), (torch.int64, 25, 8), (torch.bool, 1, 500)],
    ids=str,
)
def test_integers_are_exact_up_to_2_to_the_53(device, dtype, bits, length):
    least = -(2**bits) if dtype.is_signed else 0
    x, y = torch.randint(least, 2**bits, (2, length))
    exact = F.pad(x, [length - 1] * 2).unfold(0, length, 1).mul(y.flip(0)).sum(1)
    assert torch.equal(halfwave.fftconvolve(x.to(device, dtype), y.to(device, dtype)).cpu(), exact)


def test_large_integers_that_cancel_are_exact(device):
    steps = torch.randint(-9, 9, (400,))
    x, y = (2**60 + steps).to(device), torch.tensor([1, -1], device=device)
    assert halfwave.fftconvolve(x, y, mode="valid").tolist() == steps.diff().tolist()


def test_small_results_beside_huge_ones_are_exact(device):
    x = torch.tensor([2**60, 0, 0, 0, 3, 1, 4, 1, 5, 2**63 - 1], device=device)
    exact = [
        sum(int(x[i]) * int(x[n - i]) for i in range(10) if 0 <= n - i < 10) for n in range(19)
    ]
    assert halfwave.fftconvolve(x, x).tolist() == pytest.approx(exact, rel=2**-51, abs=0)
    assert halfwave.fftconvolve(x[:-1], x[:-1])[-5] == 48


@pytest.mark.parametrize("taps", [999, 1001, 5000])
@pytest.mark.parametrize("swapped", [False, True])
def test_a_nan_in_either_signal_reaches_only_its_window(device, taps, swapped):
    x, y = torch.randn(1000, device=device), torch.randn(taps, device=device)
    x[500] = math.nan
    lost = halfwave.fftconvolve(*((y, x) if swapped else (x, y))).isnan()
    assert lost.nonzero().flatten().tolist() == list(range(500, 500 + taps))


@pytest.mark.parametrize("value", [math.nan, 1e9])
def test_padding_that_is_wider_than_a_tile_folds_no_noise_in(device, value):
    input, weight = torch.randn(1, 1, 64, 64).to(device), torch.randn(1, 1, 9, 9).to(device)
    grad_output = torch.randn(1, 1, 116, 116).to(device)
    grad_output[..., -1, -1] = value
    assert_promises(input, weight, grad_output, padding=30, padding_mode="reflect", algorithm="fft")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("shut", [0, 1e-12])
@pytest.mark.parametrize("algorithm", ["auto", "vendor"])
def test_a_gate_that_hides_a_fill_leaves_no_noise(device, dtype, shut, algorithm):
    valid = torch.arange(2048) < 1500
    noise = torch.randn(4, 1, 2, 2048)
    # The gradient meets its fill backwards in time.
    x, grad_output = noise[0].where(valid, -1e9), noise[1].where(valid.flip(0), 1e9)
    pregate, postgate = noise[2].where(valid.flip(0), shut), noise[3].where(valid, shut)
    given = [each.to(dtype) for each in (x, torch.randn(2, 129), pregate, postgate, grad_output)]

    def results(x, kernel, pregate, postgate, grad_output):
        output = halfwave.long_conv(x, kernel, postgate=postgate, algorithm=algorithm)
        x = torch.ones_like(x).requires_grad_()
        gated = halfwave.long_conv(x, kernel, pregate=pregate, algorithm=algorithm)
        return output, *torch.autograd.grad(gated, x, grad_output)

    x, kernel, pregate, postgate, grad_output = (each.double() for each in given)
    exact = (
        F.conv1d(F.pad(x, [128, 0]), kernel.flip(-1)[:, None], groups=2) * postgate,
        F.conv1d(F.pad(grad_output, [0, 128]), kernel[:, None], groups=2) * pregate,
    )
    for result, own in zip(results(*(each.to(device) for each in given)), exact, strict=True):
        assert (block_norms(result.cpu() - own) <= TOLERANCES[dtype] * block_norms(own)).all()


@pytest.mark.parametrize("part", [1, 1j])
@pytest.mark.parametrize("power", [False, True])
def test_a_complex_filter_with_one_part_leaves_empty_windows_empty(device, part, power):
    signal = torch.randn(3000, device=device) * (torch.arange(3000, device=device) < 1000)
    filters = (0.9 * part * torch.hann_window(65, device=device)).cfloat().expand(2, -1)
    result = halfwave.filter_bank(signal, filters, mode="valid", power=power).cpu()
    assert not result[:, 1024:].any()
    exact = signal.cpu().cdouble().unfold(0, 65, 1) @ filters.cpu().cdouble().flip(1).T
    assert relative_error(result, exact.T.abs().square() if power else exact.T) < 2e-6


@on_engines("fused", "vendor")
def test_the_noise_decides_no_overflow(place, algorithm):
    input = (40000 + 3000 * torch.randn(2, 2, 40, 40)).to(place, torch.half)
    weight = torch.rand(2, 1, 9, 9) - 0.1
    weight = (weight / weight.sum((2, 3), keepdim=True) * 65520 / 40000).to(input)
    exact = F.conv2d(input.cpu().double(), weight.cpu().double(), groups=2)
    output = halfwave.conv2d(input, weight, groups=2, algorithm=algorithm).cpu()
    clear = (exact - 65520).abs() > 0.5  # Of what a direct sum in fp32 can tell.
    assert torch.equal(output.isinf()[clear], (exact > 65520)[clear])


def test_long_counts_are_exact_in_fp64(device):
    x, y = (torch.randint(2, (each,)).to(device, torch.double) for each in (20000, 5000))
    counts = halfwave.fftconvolve(x, y)
    assert torch.equal(counts, halfwave.fftconvolve(x, y, precision="fp64").round())
    assert counts.tolist() == numpy.convolve(x.cpu().long(), y.cpu().long()).tolist()


def test_a_long_filter_that_is_not_finite_spoils_its_own_channel(device):
    kernel = torch.randn(2, 20000, device=device)
    kernel[0, 5] = math.inf
    output = halfwave.long_conv(torch.randn(1, 2, 20000, device=device), kernel)
    assert not output[0, 0].isfinite().any()
    assert output[0, 1].isfinite().all()


@depthwise
@pytest.mark.parametrize(("dtype", "mean"), [(torch.bfloat16, 100), (torch.float32, 1e5)], ids=str)
def test_a_transposed_layers_bias_may_cancel_its_sum(place, algorithm, dtype, mean):
    input, weight = mean + torch.randn(1, 1, 64, 64), torch.rand(1, 1, 15, 15)
    tensors = [each.to(dtype) for each in (input, weight / weight.sum(), torch.tensor([-mean]))]
    options = {"padding": 14, "algorithm": "fft" if algorithm == "auto" else algorithm}
    output = halfwave.conv_transpose2d(*(each.to(place) for each in tensors), **options)
    exact, terms = (
        F.conv_transpose2d(*map(each, tensors), padding=14)
        for each in (torch.Tensor.double, lambda tensor: tensor.double().abs())
    )
    assert excess(output, exact, terms, block_norms) <= 1
    if algorithm != "toeplitz":
        share = halfwave.repaired_share(
            *(each.to(place) for each in tensors), **options, transposed=True
        )
        assert share.output.item() == 1


@dense
def test_a_mask_hides_even_one_channel_of_many(place, algorithm):
    input, weight = torch.randn(1, 8, 40, 40).to(place), torch.randn(8, 8, 9, 9).to(place)
    weight *= torch.ones(8, 8).tril()[..., None, None].to(place)
    before = halfwave.conv2d(input, weight, algorithm=algorithm)
    input[:, 7] *= 3
    assert torch.equal(halfwave.conv2d(input, weight, algorithm=algorithm)[:, :7], before[:, :7])


@depthwise
@pytest.mark.parametrize("padding", ["same", "causal"])
def test_the_smallest_normal_numbers_keep_their_bits(place, algorithm, padding):
    input, weight = 1e-37 * torch.randn(2, 1, 600), 1e3 * torch.randn(1, 1, 200)
    grad_output = 1e3 * torch.randn(2, 1, 600)
    assert_promises(
        input.to(place), weight.to(place), grad_output, padding=padding, algorithm=algorithm
    )
