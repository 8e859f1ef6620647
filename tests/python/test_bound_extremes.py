"""The bounds where sums overflow, where autocast casts, and where filters are mostly gaps."""

import pytest
import torch
import torch.nn.functional as F

import halfwave
from sequence_support import MODES, by_definition, in_float64, operands, with_gradients
from support import convolve, leaves, stock

# Four times each is beyond its dtype.
LOUD = {torch.float64: 1e308, torch.float32: 2e38, torch.bfloat16: 2e38, torch.float16: 4e4}


def cancelling(dtype, device):
    return torch.tensor([LOUD[dtype], -LOUD[dtype]], dtype=dtype, device=device)


def assert_covers(bound, result, exact):
    error = (result.detach().cpu() - exact.detach()).reshape(*bound.shape, -1).norm(dim=-1)
    assert (error.nan_to_num(torch.inf, torch.inf) <= bound.cpu()).all()


@pytest.mark.parametrize("dtype", LOUD, ids=str)
def test_direct_sums_that_may_overflow_have_no_finite_bound(device, dtype):
    def bound(input, weight, grad_output=None, **options):
        options |= {"algorithm": "direct", "grad_output": grad_output}
        return halfwave.error_bound(input, weight, **options)

    loud = cancelling(dtype, device)
    channels, fours = loud.view(1, 2, 1, 1).repeat(1, 1, 4, 4), loud.new_full((2, 2, 1, 1), 4)
    assert bound(channels, fours).output.isposinf().all()
    assert bound(channels, fours, transposed=True).output.isposinf().all()
    assert bound(torch.zeros_like(channels), fours, channels).grad_input.isposinf().all()
    assert bound(channels / 16, fours).output.isfinite().all()

    items, fours = loud.view(2, 1, 1, 1), loud.new_full((2, 1, 1, 1), 4)
    assert bound(items, fours[:1] / 8, fours).grad_weight.isposinf().all()
    assert bound(items / 16, fours[:1] / 8, fours).grad_weight.isfinite().all()


def test_an_operand_that_torch_may_round_to_infinity_has_no_finite_bound():
    input, weight = torch.full((1, 1, 4), 3.4e38), torch.full((1, 1, 1), 0.25)
    assert halfwave.error_bound(input, weight, algorithm="direct").output.isfinite().all()
    flags = torch.backends.mkldnn.conv
    before, flags.fp32_precision = flags.fp32_precision, "bf16"
    try:
        assert halfwave.error_bound(input, weight, algorithm="direct").output.isposinf().all()
    finally:
        flags.fp32_precision = before


@pytest.mark.parametrize("algorithm", ["fft", "vendor", "simulated"])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("sizes", [(300,), (16, 16)])
def test_fft_engines_bounds_hold_where_loud_terms_cancel(device, sizes, groups, algorithm):
    signs = cancelling(torch.float32, device).repeat_interleave(16)
    input = signs.view(32, 1, *[1] * len(sizes)).repeat(1, 2, *sizes).requires_grad_()
    weight = input.new_full((2, 2 // groups, *[1] * len(sizes)), 2.0**-4).requires_grad_()
    grad_output, options = torch.full_like(input, 4), {"groups": groups, "algorithm": algorithm}
    before = halfwave.set_workspace_limit(1)  # The items are then summed in parts.
    try:
        output = convolve(input, weight, **options)
        (gradient,) = torch.autograd.grad(output, weight, grad_output)
        bound = halfwave.error_bound(input, weight, **options, grad_output=grad_output)
    finally:
        halfwave.set_workspace_limit(before)
    assert bound.output.isfinite().all()
    assert_covers(
        bound.output, output, stock(input.cpu().double(), weight.cpu().double(), groups=groups)
    )
    assert_covers(bound.grad_weight, gradient, torch.zeros(weight.shape, dtype=torch.float64))


@pytest.mark.parametrize("algorithm", ["auto", "direct", "fft"])
@pytest.mark.parametrize("mode", MODES)
def test_long_convs_bound_holds_where_loud_terms_cancel(device, mode, algorithm):
    # The signal rises slowly, so its differences are small.
    signal = 2e38 * torch.hann_window(200, device=device).view(1, 1, -1)
    tensors = {"input": signal, "kernel": torch.tensor([[4.0, -4.0]], device=device)}
    settings = {"mode": mode, "algorithm": algorithm}
    exact = by_definition(**in_float64(tensors), mode=mode)
    assert exact.abs().max() < 2e37
    bound = halfwave.long_conv_error_bound(**tensors, **settings)
    assert_covers(bound.output, halfwave.long_conv(**tensors, **settings), exact)


def test_a_banks_bound_holds_where_loud_terms_cancel(device):
    signal = 2e38 * torch.hann_window(200, device=device)
    filters = torch.tensor([[4.0, -4.0]], device=device)
    exact = 4 * signal.cpu().double().diff()
    # By default these taps are summed directly, and each term overflows.
    settings = {"mode": "valid", "precision": "fp32"}
    bound = halfwave.filter_bank_error_bound(signal, filters, **settings).output
    assert bound.isfinite().all()
    assert_covers(bound, halfwave.filter_bank(signal, filters, **settings)[0], exact)


@pytest.mark.parametrize(
    ("channels", "size", "dilation", "stride"),
    [(256, 33, 36, 1), (2, 8, 10**4, 1), (2, 8, 1, 10**5)],
)
@pytest.mark.parametrize("function", [halfwave.error_bound, halfwave.error_estimate])
def test_gaps_between_taps_or_outputs_take_no_memory(function, channels, size, dilation, stride):
    shapes = (1, channels, size, size), (channels, channels, 3, 3)
    input, weight = leaves(*shapes, dtype=torch.float32)
    options = {"padding": max(dilation, stride), "dilation": dilation, "stride": stride}
    exact = stock(input.double(), weight.double(), **options)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        norms = function(input, weight, **options, grad_output=torch.ones(exact.shape))
    columns = 9 * exact.numel() * exact.element_size()
    assert max(each.self_cpu_memory_usage for each in profile.function_events) < 4 * columns + 10**5
    assert all(each.isfinite().all() for each in norms)
    if function is halfwave.error_bound:
        assert_covers(norms.output, convolve(input, weight, **options), exact)


@pytest.mark.parametrize("algorithm", ["auto", "fft"])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_bound_counts_autocasts_casts(device, transposed, algorithm):
    def run(module, input, weight, **options):
        return (module.conv_transpose1d if transposed else module.conv1d)(input, weight, **options)

    # The cast takes away all that the filter does not cancel.
    tensors = {
        "input": 1 + 1e-3 * torch.rand(2, 2, 50, device=device),
        "weight": torch.tensor([1.003, -1.0], device=device).repeat(2, 2, 1),
    }
    options = {"padding": int(transposed), "algorithm": algorithm}
    grad_output = torch.ones(2, 2, 49, device=device)
    with torch.autocast(device, torch.bfloat16):
        results = with_gradients(lambda **x: run(halfwave, **x, **options), tensors, grad_output)
        options |= {"transposed": transposed}
        bounds = halfwave.error_bound(**tensors, **options, grad_output=grad_output)
        estimate = halfwave.error_estimate(**tensors, **options).output
    exact = with_gradients(
        lambda **x: run(F, **x, padding=int(transposed)), in_float64(tensors), grad_output
    )
    for bound, name in zip(bounds, results, strict=True):
        assert bound.isfinite().all()
        assert_covers(bound, results[name], exact[name])
    assert 0.5 < estimate.norm().cpu() / (results["output"].cpu() - exact["output"]).norm() < 2


@pytest.mark.parametrize("mode", MODES)
def test_long_convs_bound_counts_autocasts_casts(device, mode):
    tensors = operands((2, 2, 40), 2, ("postgate",), device=device)
    tensors["input"] = 1 + 1e-3 * tensors["input"]
    tensors["kernel"] = torch.tensor([[1.0, -1.0]] * 2, device=device)
    tensors["postgate"][..., 0] = 0
    grad_output = torch.ones_like(tensors["input"])
    grad_output[..., 0] = 0
    with torch.autocast(device, torch.bfloat16):
        results = with_gradients(
            lambda **x: halfwave.long_conv(**x, mode=mode), tensors, grad_output
        )
        bounds = halfwave.long_conv_error_bound(**tensors, mode=mode, grad_output=grad_output)
    exact = with_gradients(
        lambda **x: by_definition(**x, mode=mode), in_float64(tensors), grad_output
    )
    for bound, name in zip((*bounds, bounds.grad_postgate), results, strict=True):
        assert bound.isfinite().all()
        assert_covers(bound, results[name], exact[name])


def test_a_bound_counts_the_cast_of_a_gradient_back(device):
    input = torch.ones(1, 1, 8, dtype=torch.float16, device=device)
    weight, grad_output = torch.full((1, 1, 1), 512.0, device=device), 512 * input.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        bound = halfwave.error_bound(input, weight, grad_output=grad_output)
    assert bound.grad_input.isposinf().all()
    assert bound.grad_weight.isfinite().all()
