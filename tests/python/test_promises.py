"""Attacks the default precision's promises with hard operands, block by block against float64."""

import os
import random
import zlib
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import halfwave
from promise_support import (
    FILTERS,
    SIGNALS,
    assert_promises,
    block_norms,
    excess,
    excesses,
    on_engines,
)
from support import convolve, in_channels_last, stock

# More rounds attack harder.
ROUNDS = int(os.environ.get("PROMISE_ROUNDS", "1"))
BF16, FP16, FP32, FP64 = torch.bfloat16, torch.float16, torch.float32, torch.float64

# The input's sizes, the weight's, the options, and each engine's dtypes.
LAYERS = {
    "planes": (
        (2, 4, 56, 56),
        (4, 1, 21, 21),
        {"padding": "same"},
        {"fused": (BF16, FP16, FP32), "vendor": (BF16, FP32, FP64), "staged": (BF16,)},
    ),
    "global planes": (
        (2, 2, 40, 44),
        (2, 1, 63, 63),
        {"padding": "same"},
        {"staged": (BF16, FP16, FP32)},
    ),
    "large planes": (
        (1, 2, 300, 280),
        (2, 1, 9, 13),
        {"padding": "same"},
        {"staged": (BF16, FP32)},
    ),
    "large volumes": ((1, 2, 24, 40, 70), (2, 1, 5, 5, 5), {"padding": 2}, {"staged": (BF16,)}),
    "wide dense": ((2, 3, 12, 200), (2, 3, 3, 141), {"padding": "same"}, {"staged": (BF16, FP32)}),
    "tiled planes": ((1, 2, 150, 141), (2, 1, 13, 13), {}, {"fused": (BF16, FP32)}),
    "reflected": (
        (2, 3, 40, 44),
        (3, 1, 9, 9),
        {"padding": 4, "padding_mode": "reflect"},
        {"fused": (BF16,), "vendor": (FP32,)},
    ),
    "strided": (
        (2, 3, 40, 44),
        (3, 1, 9, 9),
        {"padding": 4, "padding_mode": "replicate", "stride": 2},
        {"fused": (BF16,), "simulated": (BF16,)},
    ),
    "dilated": ((2, 3, 70, 66), (3, 1, 7, 7), {"padding": 9, "dilation": 3}, {"fused": (BF16,)}),
    "volumes": ((2, 2, 12, 24, 24), (2, 1, 5, 9, 9), {"padding": "same"}, {"fused": (BF16, FP32)}),
    "lines": ((4, 4, 512), (4, 1, 511), {"padding": "same"}, {"fused": (BF16, FP32)}),
    "causal lines": ((4, 4, 512), (4, 1, 512), {"padding": "causal"}, {"fused": (BF16, FP32)}),
    "long lines": (
        (2, 2, 8000),
        (2, 1, 301),
        {"padding": "same"},
        {"fused": (BF16,), "vendor": (FP32,)},
    ),
    "staged lines": ((1, 2, 20000), (2, 1, 101), {"padding": 50}, {"staged": (BF16,)}),
    "rings": (
        (2, 3, 1000),
        (3, 1, 65),
        {"padding": "same", "padding_mode": "circular"},
        {"fused": (BF16,)},
    ),
    "dense": (
        (4, 6, 24, 24),
        (10, 6, 9, 9),
        {"padding": "same"},
        {"staged": (BF16, FP32), "vendor": (FP64,), "simulated": (BF16,)},
    ),
    "grouped lines": ((3, 8, 700), (8, 4, 65), {"padding": 32, "stride": 2}, {"staged": (FP16,)}),
    "dense volumes": ((2, 3, 8, 16, 16), (4, 3, 3, 5, 5), {"padding": "same"}, {"staged": (BF16,)}),
}


def hard_operands(input_sizes, weight_sizes, device, dtype):
    """Each kind of signal, with a filter and a kind of gradient that are drawn for it."""
    seed = zlib.crc32(str((input_sizes, weight_sizes, dtype)).encode())
    draw = random.Random(seed).choice
    torch.manual_seed(seed)
    for signal in ROUNDS * list(SIGNALS):
        names = signal, draw(list(FILTERS)), draw(list(SIGNALS))
        input = SIGNALS[signal](input_sizes).to(device, dtype).contiguous()
        weight = FILTERS[names[1]](weight_sizes).to(device, dtype).contiguous()
        yield names, input, weight, SIGNALS[names[2]]


def assert_no_excess(operands, measure):
    found = {names: measure(*own) for names, *own in operands}
    assert {names: own for names, own in found.items() if max(own.values()) > 1} == {}


@pytest.mark.parametrize(
    ("layer", "engine", "dtype"),
    [
        (name, engine, dtype)
        for name, (*_, engines) in LAYERS.items()
        for engine, dtypes in engines.items()
        for dtype in dtypes
    ],
    ids=str,
)
def test_each_block_is_right(device, layer, engine, dtype):
    input_sizes, weight_sizes, options, _ = LAYERS[layer]
    groups = input_sizes[1] // weight_sizes[1]
    assert_no_excess(
        hard_operands(input_sizes, weight_sizes, device, dtype),
        partial(excesses, algorithm=engine, groups=groups, **options),
    )


def test_a_named_precision_is_not_repaired_and_fails_the_same_judge(device):
    input = SIGNALS["gaussian"]((2, 4, 56, 56)).to(device, BF16)
    input[..., 0, 0] = 1e6
    weight = FILTERS["gaussian"]((4, 1, 21, 21)).to(input)
    options = {"padding": "same", "groups": 4, "algorithm": "fft"}
    named = partial(convolve, precision="fp16")
    assert excesses(input, weight, torch.randn, call=named, **options)["output"] > 10
    assert not halfwave.repaired_share(input, weight, precision="fp16", **options).output.any()
    assert halfwave.repaired_share(input, weight, **options).output.all()


@pytest.mark.parametrize(
    ("input_sizes", "weight_sizes", "engine"),
    [((2, 16, 28, 28), (16, 1, 13, 13), "fused"), ((2, 8, 24, 24), (8, 8, 9, 9), "staged")],
)
def test_channels_last_layers_with_a_bias_are_right(device, input_sizes, weight_sizes, engine):
    options = {"padding": "same", "groups": input_sizes[1] // weight_sizes[1], "algorithm": engine}
    bias = (torch.randn(weight_sizes[0]) * 10 ** torch.linspace(-5, 1, weight_sizes[0])).to(BF16)
    assert_no_excess(
        hard_operands(input_sizes, weight_sizes, device, BF16),
        lambda input, *rest: excesses(in_channels_last(input), *rest, bias.to(device), **options),
    )


@pytest.mark.parametrize(("weight_sizes", "groups"), [((4, 1, 9, 9), 4), ((4, 3, 9, 9), 1)])
def test_transposed_layers_are_right(device, weight_sizes, groups):
    assert_no_excess(
        hard_operands((2, 4, 20, 22), weight_sizes, device, BF16),
        partial(
            excesses,
            call=halfwave.conv_transpose2d,
            reference=F.conv_transpose2d,
            algorithm="fft",
            **{"stride": 2, "padding": 3, "output_padding": 1, "groups": groups},
        ),
    )


@pytest.mark.parametrize("mode", ["causal", "circular"])
@pytest.mark.parametrize("gated", [False, True])
def test_long_conv_is_right(device, mode, gated):
    # Gates that are powers of two round nothing. Some are shut.
    gates = (2.0 ** torch.randint(-3, 3, (2, 2, 4, 512)) * (torch.rand(2, 2, 4, 512) > 0.1)).to(
        BF16
    )

    def call(input, weight, algorithm):
        named = dict(zip(("pregate", "postgate"), gates.to(device), strict=True)) if gated else {}
        return halfwave.long_conv(input, weight[:, 0], mode=mode, algorithm=algorithm, **named)

    def reference(input, weight):
        pregate, postgate = gates.to(input) if gated else (1, 1)
        padded = F.pad(input * pregate, [299, 0], "constant" if mode == "causal" else mode)
        return F.conv1d(padded, weight.flip(-1), groups=4) * postgate

    assert_no_excess(
        hard_operands((2, 4, 512), (4, 1, 300), device, BF16),
        partial(excesses, call=call, reference=reference, algorithm="fft"),
    )


@pytest.mark.parametrize("dtype", [FP16, FP32], ids=str)
@pytest.mark.parametrize("power", [False, True])
def test_a_bank_is_right(device, dtype, power):
    def call(input, weight, algorithm):
        return halfwave.filter_bank(input[:, 0], weight[:, 0], mode="valid", power=power)

    def reference(input, weight):
        return F.conv1d(input, weight.flip(-1)) ** (2 if power else 1)

    assert_no_excess(
        hard_operands((2, 1, 3000), (3, 1, 101), device, dtype),
        partial(excesses, call=call, reference=reference, algorithm="fft", backward=not power),
    )


def test_a_complex_bank_is_right(device):
    def as_complex(parts):
        return torch.complex(*parts.unbind(1))

    def call(input, weight, algorithm):
        result = halfwave.filter_bank(as_complex(input), as_complex(weight), mode="valid")
        return torch.cat([result.real, result.imag], 1)

    def reference(input, weight):
        real, imag = weight.flip(-1).unbind(1)
        return F.conv1d(
            input, torch.cat([torch.stack(row, 1) for row in ((real, -imag), (imag, real))])
        )

    assert_no_excess(
        hard_operands((2, 2, 3000), (3, 2, 101), device, FP32),
        partial(
            excesses, call=call, reference=reference, algorithm="fft", backward=False, signs=False
        ),
    )


def test_fftconvolve_is_right(device):
    def call(input, weight, algorithm):
        return halfwave.fftconvolve(input, weight.transpose(0, 1), mode="valid", dims=(-2, -1))

    assert_no_excess(
        hard_operands((2, 1, 60, 70), (2, 1, 15, 11), device, FP32),
        partial(
            excesses,
            call=call,
            reference=lambda input, weight: F.conv2d(input, weight.flip(-2, -1)),
            algorithm="fft",
        ),
    )


@on_engines("fused", "staged", "vendor", "simulated", "toeplitz")
def test_the_bound_holds_with_repairs(place, algorithm):
    options = {"padding": "same", "groups": 4}
    for names, input, weight, _ in hard_operands((2, 4, 56, 56), (4, 1, 21, 21), place, BF16):
        if not input.isfinite().all():
            continue
        grad_output = SIGNALS["burst"](input.shape).to(input)
        bounds = halfwave.error_bound(
            input, weight, grad_output=grad_output, algorithm=algorithm, **options
        )
        results = []
        for call, dtype in (partial(convolve, algorithm=algorithm), BF16), (F.conv2d, FP64):
            leaves = [each.to(dtype).detach().requires_grad_() for each in (input, weight)]
            output = call(*leaves, **options)
            results.append((output, *torch.autograd.grad(output, leaves, grad_output.to(dtype))))
        for bound, result, exact in zip(bounds, *results, strict=False):
            assert ((result - exact).flatten(2).norm(dim=2) <= bound).all(), names


@on_engines("fused", "staged", "vendor")
def test_only_the_blocks_in_danger_are_repaired(place, algorithm):
    input, grad_output = torch.randn(2, 2, 4, 56, 56).to(place, BF16)
    weight = torch.randn(4, 1, 21, 21).to(input)
    input[1, 2, :, 22:] = 0
    shares = halfwave.repaired_share(
        input, weight, padding="same", groups=4, grad_output=grad_output, algorithm=algorithm
    )
    # Three of its seven columns of blocks are empty. A tile that is all empty needs no repair.
    assert shares.output.nonzero().tolist() == [[1, 2]]
    assert float(shares.output[1, 2]) in (1 / 7, 2 / 7, 3 / 7)
    assert shares.grad_input.shape == (2, 4)
    assert not shares.grad_input.any()
    assert shares.grad_weight.shape == (4, 1)
    assert not shares.grad_weight.any()


@pytest.mark.gpu
def test_a_graph_repairs_what_each_replay_needs_and_repeats_its_bits():
    input = torch.randn(2, 4, 56, 56).to("cuda", BF16).requires_grad_()
    weight = FILTERS["bell"]((4, 1, 21, 21)).to(input).contiguous().requires_grad_()
    options = {"padding": "same", "groups": 4, "algorithm": "fused"}

    def step():
        output = halfwave.conv2d(input, weight, **options)
        return output.detach(), *torch.autograd.grad(output, (input, weight), output)

    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        captured = step()
    for signal in "disc", "gaussian", "nan", "fill":
        input.data.copy_(SIGNALS[signal](input.shape))
        graph.replay()
        torch.testing.assert_close(captured, step(), rtol=0, atol=0, equal_nan=True)
        assert_promises(input, weight, captured[0], **options)


def test_a_compiled_call_is_repaired(device):
    input = SIGNALS["disc"]((2, 4, 56, 56)).to(device, BF16)
    weight = FILTERS["bell"]((4, 1, 21, 21)).to(input).contiguous()
    call = torch.compile(halfwave.conv2d, backend="aot_eager", fullgraph=True)
    assert_promises(
        input, weight, SIGNALS["burst"], call=call, padding="same", groups=4, algorithm="fft"
    )


def test_a_frozen_layer_is_repaired(device):
    layer = torch.nn.Conv2d(6, 10, 9, padding="same", bias=False).to(device, BF16)
    halfwave.freeze(halfwave.convert(layer, algorithm="staged", layers="all"))

    def call(input, weight, **options):
        with torch.no_grad():
            return layer(input)

    for signal in "gaussian", "ramp", "nan":
        input = SIGNALS[signal]((4, 6, 24, 24)).to(layer.weight)
        options = {"padding": "same", "algorithm": "staged", "backward": False}
        assert_promises(input, layer.weight, None, call=call, **options)


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=str)
def test_filters_of_over_4096_taps_keep_the_promises(device, dtype):
    input = SIGNALS["ramp"]((1, 1, 4600)).flip(-1).to(device, dtype)
    weight = FILTERS["gaussian"]((1, 1, 4200)).to(input)
    call = partial(convolve, padding="causal", algorithm="fft")
    assert_promises(input, weight, SIGNALS["fill"], padding="causal", algorithm="fft")

    counts = torch.randint(2, input.shape).to(input), torch.randint(2, weight.shape).to(input)
    exact = stock(*(each.cpu().double() for each in counts), padding="causal")
    assert torch.equal(call(*counts).cpu(), exact.to(dtype))
    input[..., 4000] = torch.nan
    assert torch.equal(call(input, weight).isnan().cpu().flatten(), torch.arange(4600) >= 4000)


@pytest.mark.parametrize("dtype", [BF16, FP32], ids=str)
@pytest.mark.parametrize("causal", [False, True])
def test_lines_that_pass_through_memory_are_right(device, dtype, causal):
    length = 40000

    def reference(input, weight):
        spectra = (torch.fft.rfft(each.cpu().double(), 2 * length) for each in (input, weight))
        return torch.fft.irfft(next(spectra) * next(spectra)[:, 0])[..., :length]

    for signal, filter in [
        ("burst", "delta"),
        ("spike", "edge"),
        ("tone", "bell"),
        ("blob", "tone"),
    ]:
        input = SIGNALS[signal]((2, 2, length)).to(device, dtype)
        weight = FILTERS[filter]((2, 1, length)).to(input)
        # With a block more of padding than a causal call has, the line is transformed whole.
        padding, first = ("causal", 0) if causal else (length + 63, 64)
        output = halfwave.conv1d(
            input, weight.flip(-1), padding=padding, groups=2, algorithm="staged"
        )[..., first : first + length]
        exact, terms = reference(input, weight), reference(input.abs(), weight.abs())
        # The reference has a transform's noise too.
        noise = 2**-28 * float(terms.max())
        assert excess(output, exact, terms.abs() + noise, block_norms) <= 1, (signal, filter)
