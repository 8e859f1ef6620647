"""No later sample changes a bit of an earlier output, and no gradient reaches the future."""

import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import halfwave
from halfwave import long_conv
from promise_support import FILTERS, SIGNALS, TOLERANCES, assert_promises, block_norms, on_engines
from sequence_support import EXTRAS, assert_accurate, bits, by_torch, operands, with_gradients
from support import LIMITS, relative_error, stock

SURPRISES = [1000.0, 3e38, torch.nan, torch.inf, -torch.inf]
DTYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
every_engine = on_engines("auto", "fft", "fused", "staged", "vendor", "simulated", "toeplitz")


def assert_past_keeps_its_bits(tensors, name, times, values, **settings):
    before = long_conv(**tensors, **settings)
    for time in times:
        for value in values:
            changed = tensors[name].clone()
            changed[..., time] = torch.tensor(value).to(changed)
            after = long_conv(**tensors | {name: changed}, **settings)
            assert torch.equal(bits(after[..., :time]), bits(before[..., :time])), (time, value)
            assert not torch.equal(after[..., time], before[..., time])


def with_another_future(signal, cut, draw):
    kind = draw.choice([*SIGNALS.values(), lambda shape: torch.full(shape, draw.choice(SURPRISES))])
    future = kind(signal.shape) * 10 ** draw.uniform(-6, 6)
    return torch.cat([signal[..., :cut], future[..., cut:].to(signal)], -1)


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (torch.float32, {}),
        (torch.float64, {}),
        (torch.bfloat16, {}),
        (torch.bfloat16, {"algorithm": "fft"}),
        (torch.float16, {"algorithm": "vendor"}),
        (torch.float32, {"mode": "strict", "precision": "fp16"}),
        (torch.bfloat16, {"mode": "strict", "precision": "e4m3"}),
        (torch.float32, {"mode": "strict", "algorithm": "direct"}),
    ],
)
def test_the_future_does_not_leak_into_the_past(device, dtype, settings):
    tensors = operands((2, 2, 1024), 1024, (), dtype=dtype, device=device)
    assert_past_keeps_its_bits(tensors, "input", [900, 1023], [1e4, *SURPRISES], **settings)


def test_a_last_nan_takes_the_last_output_alone(device):
    tensors = operands((2, 2, 1024), 1024, (), dtype=torch.bfloat16, device=device)
    tensors["input"][..., -1] = math.nan
    assert long_conv(**tensors).isnan().sum((0, 1)).tolist() == [0] * 1023 + [4]


def test_one_transform_in_a_named_precision_does_leak(device):
    tensors = operands((2, 2, 1024), 1024, (), device=device)
    before = long_conv(**tensors, precision="fp32")
    tensors["input"][..., 900] = 1000
    assert not torch.equal(long_conv(**tensors, precision="fp32")[..., :900], before[..., :900])


@pytest.mark.parametrize("seed", range(40))
def test_any_future_at_any_cut_changes_no_bit(device, seed):
    """Nor does the gradient of an earlier output change a bit of a later input's."""
    draw = random.Random(seed)
    length = int(2 ** draw.uniform(3, 17))
    taps = draw.choice([length, int(length ** draw.uniform(0.5, 1))])
    extras = draw.choice([(), EXTRAS])
    tensors = operands((2, 2, length), taps, extras, dtype=DTYPES[seed % 4], device=device)
    tensors["input"] = draw.choice([*SIGNALS.values()])((2, 2, length)).to(tensors["input"])
    kernel = draw.choice([*FILTERS.values()])((2, 1, taps))[:, 0]
    tensors["kernel"] = kernel.to(tensors[draw.choice(["input", "kernel"])])
    function = partial(long_conv, algorithm=draw.choice(["auto", "fft"]))

    def gradient(grad_output):
        leaf = tensors["input"].detach().requires_grad_()
        return torch.autograd.grad(
            function(**tensors | {"input": leaf}), leaf, grad_output.flip(-1)
        )[0].flip(-1)

    grad_output = torch.randn_like(tensors["input"])
    before = function(**tensors), gradient(grad_output)
    for _ in range(4):
        cut = draw.randrange(1, length)
        changed = {
            name: with_another_future(each, cut, draw)
            for name, each in tensors.items()
            if each.dim() == 3
        }
        after = function(**tensors | changed), gradient(with_another_future(grad_output, cut, draw))
        for old, new in zip(before, after, strict=True):
            old, new = old[..., :cut], new[..., :cut]
            assert torch.equal(old.isnan(), new.isnan()), cut
            assert torch.equal(bits(old.nan_to_num()), bits(new.nan_to_num())), cut


# Each gives the outputs up to the input's last time.
SPELLINGS = {
    "causal": lambda conv, x, reach: conv(x, padding="causal"),
    "pad before": lambda conv, x, reach: conv(F.pad(x, [reach, 0])),
    "crop after": lambda conv, x, reach: conv(x, padding=reach)[..., :-reach],
}


@every_engine
@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
@pytest.mark.parametrize(("dtype", "taps"), [(torch.bfloat16, 700), (torch.float32, 400)], ids=str)
def test_every_spelling_of_conv1d_is_causal_and_right(place, algorithm, spelling, dtype, taps):
    input, weight, bias = (
        torch.randn(each).to(place, dtype) for each in ((2, 3, 1500), (3, 1, taps), 3)
    )

    def call(input, weight, bias, function=halfwave.conv1d, **options):
        return spelling(
            partial(function, weight=weight, bias=bias, groups=3, **options), input, taps - 1
        )

    assert_promises(
        input,
        weight,
        torch.randn,
        bias,
        algorithm=algorithm,
        call=call,
        reference=partial(call, function=stock),
    )
    before = call(input, weight, bias, algorithm=algorithm)
    for value in SURPRISES:
        input[..., 1234] = value
        assert torch.equal(
            bits(call(input, weight, bias, algorithm=algorithm)[..., :1234]),
            bits(before[..., :1234]),
        )


@pytest.mark.parametrize("algorithm", ["auto", "fft"])
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((4, 1, 300), {"groups": 4, "dilation": 3}),
        ((4, 1, 300), {"groups": 4, "stride": 2}),
        ((4, 1, 300), {"groups": 4, "stride": 3, "dilation": 2, "padding_mode": "replicate"}),
        ((8, 1, 600), {"groups": 4}),
        ((6, 2, 6000), {"groups": 2}),
        ((5, 4, 40), {}),
        ((5, 4, 1), {}),
    ],
)
def test_any_layer_with_causal_padding_is_causal_and_right(device, algorithm, sizes, options):
    input, weight, bias = (torch.randn(each).to(device) for each in ((1, 4, 6500), sizes, sizes[0]))
    options = options | {"padding": "causal", "algorithm": algorithm}
    assert_promises(input, weight, torch.randn, bias, **options)
    before = halfwave.conv1d(input, weight, bias, **options)
    input[..., 6000] = math.nan
    past = 6000 // options.get("stride", 1)
    assert torch.equal(
        halfwave.conv1d(input, weight, bias, **options)[..., :past], before[..., :past]
    )


@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_causal_padding_of_planes_is_causal_on_each_axis(device, algorithm):
    input, weight = (
        torch.randn(each).to(device, torch.bfloat16) for each in ((2, 4, 48, 48), (4, 1, 21, 21))
    )
    convolve = partial(
        halfwave.conv2d, weight=weight, padding="causal", groups=4, algorithm=algorithm
    )
    before = convolve(input)
    input[..., 30:, :] = input[..., 40:] = 1e4
    assert torch.equal(convolve(input)[..., :30, :40], before[..., :30, :40])


@pytest.mark.parametrize("algorithm", ["auto", "fft"])
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((4, 1, 1200), {"padding": 1199}),
        ((4, 1, 200), {}),
        ((1, 1, 1200), {"padding": 1199, "padding_mode": "replicate"}),
    ],
)
def test_a_layer_of_one_input_channel_is_depthwise(device, algorithm, sizes, options):
    input, weight = (torch.randn(each).to(device) for each in ((2, 1, 1500), sizes))
    convolve = partial(halfwave.conv1d, weight=weight, algorithm=algorithm, **options)
    assert_promises(input, weight, torch.randn, algorithm=algorithm, **options)
    before = convolve(input)
    input[..., 1200:] = 1e4
    assert torch.equal(convolve(input)[..., :1000], before[..., :1000])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("taps", [3, 5, 15])
def test_dense_planes_are_causal_whatever_cudnn_would_choose(device, dtype, taps):
    input = torch.randn(8, 64, 32, 32).to(device, dtype).requires_grad_()
    weight = torch.randn(64, 64, taps, taps).to(input).div(500).requires_grad_()
    if device == "cpu":
        input, weight = input[:1, :4], weight[:4, :4]
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        before = halfwave.conv2d(input, weight, padding="causal")
        later = input.detach().clone()
        later[..., 17:, :] = later[..., 17:] = 1e3
        after = halfwave.conv2d(later, weight, padding="causal")
        gradients = torch.autograd.grad(before[..., :17, :17].sum(), (input, weight))
    assert torch.equal(after[..., :17, :17], before[..., :17, :17])
    assert not gradients[0][..., 17:, :].any()
    wide = [each.detach().double().requires_grad_() for each in (input, weight)]
    exact = torch.autograd.grad(stock(*wide, padding="causal")[..., :17, :17].sum(), wide)
    for ours, reference in zip(gradients, exact, strict=True):
        assert relative_error(ours, reference) < 2e-3


@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_a_converted_layers_gradient_reaches_no_later_input(device, algorithm):
    layer = torch.nn.Conv1d(8, 8, 64, padding=63, groups=8, device=device)
    input = torch.randn(2, 8, 1000, device=device, requires_grad=True)
    halfwave.convert(layer, algorithm=algorithm, layers="all")(input)[..., 100].sum().backward()
    assert not input.grad[..., 101:].any()
    assert input.grad[..., 37:101].all()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("signal", SIGNALS)
def test_the_other_promises_hold_too(device, dtype, signal):
    draw = random.Random(f"{signal} {dtype}")
    for kind in draw.sample(sorted(FILTERS), 3):
        input, grad_output = (SIGNALS[signal]((1, 2, 2100)).to(device, dtype) for _ in range(2))
        weight = FILTERS[kind]((2, 1, draw.randrange(300, 1500))).to(input)
        assert_promises(input, weight, grad_output, padding="causal", groups=2, algorithm="fft")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_beyond_4096_taps_counts_zeros_signs_and_reach_are_right(device, dtype):
    signal = (torch.rand(1, 3, 12000) < 0.02) * torch.ones(3, 1)
    signal[..., 1000:7000] = 0
    signal[0, 2, 500] = math.nan
    kernel = torch.stack([torch.randint(-1, 2, [4500]), *torch.rand(2, 4500) + 0.1])
    signal, kernel = signal.to(dtype), kernel.to(dtype)
    output = long_conv(signal.to(device), kernel.to(device), algorithm="fft").cpu().double()
    exact = by_torch(signal.double(), kernel.double())
    assert torch.equal(output[0, 0], exact[0, 0])
    torch.testing.assert_close(output, exact, rtol=TOLERANCES[dtype], atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_block_that_a_gate_cuts_to_one_sample_is_right(device, dtype):
    tensors = operands((4, 4, 4000), 1500, (), dtype=dtype, device=device)
    gate = (torch.arange(4000) % 64 == 0).to(tensors["input"])
    exact = by_torch(*(each.cpu().double() for each in tensors.values())) * gate.cpu()
    output = long_conv(**tensors, postgate=gate, algorithm="fft").cpu()
    assert (block_norms(output - exact) <= TOLERANCES[dtype] * block_norms(exact) + 1e-6).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("length", "taps"), [(8193, 8193), (32770, 32770), (300000, 300000), (70001, 5000)]
)
@pytest.mark.parametrize("transposed", [False, True])
def test_long_lines_are_right_in_any_workspace(device, dtype, length, taps, transposed):
    signal, kernel = operands(
        (2, 9 if length < 99999 else 1, length), taps, (), dtype=dtype, device=device
    ).values()
    size = 1 << (length + taps).bit_length()
    spectra = (torch.fft.rfft(each.double(), size) for each in (signal, kernel))
    exact = torch.fft.irfft(math.prod(spectra))[..., :length]
    signal = signal.mT.contiguous().mT if transposed else signal
    output = long_conv(signal, kernel)
    assert relative_error(output, exact) < LIMITS[dtype]
    limit = halfwave.set_workspace_limit(1 << 20)
    try:
        assert torch.equal(long_conv(signal, kernel), output)
    finally:
        halfwave.set_workspace_limit(limit)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["causal", "same"])
def test_shared_filters_and_two_sides_stay_under_the_workspace_limit(mode):
    signal = torch.randn(1, 128, 65536, device="cuda", dtype=torch.bfloat16)
    kernel, offsets = signal[0, :2], torch.tensor([9000], device="cuda")
    limit = halfwave.set_workspace_limit(8 << 20)
    try:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        output = long_conv(signal, kernel, mode=mode, cu_seqlens=offsets)
    finally:
        halfwave.set_workspace_limit(limit)
    # The allocator may hand out a block that is up to 1 MiB too large.
    assert torch.cuda.max_memory_allocated() - before - output.nbytes <= 10 << 20


@pytest.mark.gpu
@pytest.mark.parametrize("transposed", [False, True])
def test_four_million_samples_stay_under_the_workspace_limit(transposed):
    signal, kernel = torch.randn(2, 32, 1 << 22, device="cuda", dtype=torch.bfloat16)
    signal = signal.T.contiguous().T[None] if transposed else signal[None]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    output = long_conv(signal, kernel)
    assert torch.cuda.max_memory_allocated() - before - output.nbytes <= 1 << 30
    last = (signal[0].double() * kernel.double().flip(-1)).sum(-1)
    assert relative_error(output[0, :, -1], last) < 4e-3


@pytest.mark.parametrize(("length", "taps"), [(1100, 1100), (1100, 300), (1100, 7)])
@pytest.mark.parametrize("per_item", [False, True])
def test_no_time_leaks(device, length, taps, per_item):
    tensors = operands((2, 2, length), taps, per_item=per_item, device=device)
    times = [1, 15, 16, 17, 63, 64, 127, 128, 129, 255, 256, 257, 512, 1024, length - 1]
    assert_past_keeps_its_bits(tensors, "input", times, [1e30, torch.nan], algorithm="fft")


@pytest.mark.parametrize("gate", ["pregate", "postgate"])
def test_gates_do_not_leak(device, gate):
    tensors = operands((2, 2, 600), 600, dtype=torch.bfloat16, device=device)
    assert_past_keeps_its_bits(tensors, gate, [5, 500], SURPRISES)


def test_the_sign_of_a_zero_does_not_leak(device):
    tensors = {"input": torch.zeros(1, 1, 40), "kernel": -torch.ones(1, 40)}
    tensors = {name: tensor.to(device) for name, tensor in tensors.items()}
    assert_past_keeps_its_bits(tensors, "input", [20], [1.0, -1.0])


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("taps", [600, 7])
def test_what_is_not_finite_never_becomes_finite(device, value, taps):
    tensors = operands((1, 2, 600), taps, (), device=device)
    tensors["input"][..., 157] = value
    assert not long_conv(**tensors)[..., 157 : 157 + taps].isfinite().any()


def test_no_gradient_reaches_a_later_input(device):
    tensors = operands((2, 2, 1024), 1024, dtype=torch.bfloat16, device=device)
    grad_output = torch.randn(2, 2, 1024)
    grad_output[..., 700:] = 0
    results = with_gradients(long_conv, tensors, grad_output)
    for name in ("input", "pregate", "postgate"):
        assert not results[name][..., 700:].any()
        assert results[name][..., 699].all()


@pytest.mark.parametrize(("length", "taps"), [(2049, 2049), (1500, 751), (1500, 750), (999, 17)])
def test_every_way_of_cutting_the_line_is_accurate(device, length, taps):
    assert_accurate(operands((2, 2, length), taps, (), device=device), "strict")


@pytest.mark.parametrize("length", [16, 600])
@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (torch.float64, {"algorithm": "staged"}),
        (torch.float64, {"algorithm": "fused"}),
        (torch.float32, {"algorithm": "vendor", "precision": "e4m3"}),
        (torch.float32, {"algorithm": "direct", "precision": "fp16"}),
    ],
)
def test_an_engine_that_would_refuse_the_gradients_refuses_at_once(device, dtype, settings, length):
    tensors = operands((2, 2, length), length, (), dtype=dtype, device=device)
    with pytest.raises(RuntimeError, match=f"algorithm='{settings['algorithm']}' cannot"):
        long_conv(**tensors, mode="strict", **settings)


def test_many_filters_are_taken_in_pieces(device):
    tensors = operands((35, 30, 128), 128, (), per_item=True, device=device)
    causal = long_conv(**tensors, precision="fp64")
    assert (long_conv(**tensors, mode="strict") - causal).norm() < 2e-6 * causal.norm()


def test_tf32_stays_out(device):
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        assert_accurate(operands((4, 2, 512), 512, (), device=device), "strict")
    finally:
        torch.set_float32_matmul_precision(before)
