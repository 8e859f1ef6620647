"""mode="strict" is causal to the bit."""

import pytest
import torch

from halfwave import long_conv
from sequence_support import assert_accurate, bits, operands, with_gradients

SURPRISES = [1000.0, 3e38, torch.nan, torch.inf, -torch.inf]


def assert_past_keeps_its_bits(tensors, name, times, values, **settings):
    before = long_conv(**tensors, mode="strict", **settings)
    for time in times:
        for value in values:
            changed = tensors[name].clone()
            changed[..., time] = torch.tensor(value).to(changed)
            after = long_conv(**tensors | {name: changed}, mode="strict", **settings)
            assert torch.equal(bits(after[..., :time]), bits(before[..., :time])), (time, value)
            assert not torch.equal(after[..., time], before[..., time])


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (torch.float32, {}),
        (torch.float64, {}),
        (torch.bfloat16, {"algorithm": "fft"}),
        (torch.float16, {"algorithm": "vendor"}),
        (torch.float32, {"precision": "fp16"}),
        (torch.float32, {"algorithm": "direct"}),
    ],
)
def test_the_future_does_not_leak_into_the_past(device, dtype, settings):
    tensors = operands((2, 2, 1024), 1024, (), dtype=dtype, device=device)
    assert_past_keeps_its_bits(tensors, "input", [900], SURPRISES, **settings)


def test_plain_causal_convolution_does_leak(device):
    tensors = operands((2, 2, 1024), 1024, (), device=device)
    before = long_conv(**tensors, algorithm="fft")
    tensors["input"][..., 900] = 1000
    assert not torch.equal(long_conv(**tensors, algorithm="fft")[..., :900], before[..., :900])


@pytest.mark.parametrize(("length", "taps"), [(1100, 1100), (1100, 300), (1100, 7)])
@pytest.mark.parametrize("per_item", [False, True])
def test_no_time_leaks(device, length, taps, per_item):
    tensors = operands((2, 2, length), taps, per_item=per_item, device=device)
    times = [1, 15, 16, 17, 79, 80, 143, 144, 160, 319, 320, 576, 640, 641, length - 1]
    assert_past_keeps_its_bits(tensors, "input", times, [1e30, torch.nan])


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
    assert not long_conv(**tensors, mode="strict")[..., 157 : 157 + taps].isfinite().any()


def test_no_gradient_reaches_a_later_input(device):
    tensors = operands((2, 2, 1024), 1024, dtype=torch.bfloat16, device=device)
    grad_output = torch.randn(2, 2, 1024)
    grad_output[..., 700:] = 0
    results = with_gradients(lambda **each: long_conv(**each, mode="strict"), tensors, grad_output)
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
