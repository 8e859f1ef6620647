"""The bounds of long_conv and of streams hold, and are not idle."""

import pytest
import torch

from halfwave import long_conv_error_bound
from halfwave.nn import StreamingConv1d
from sequence_support import (
    EXTRAS,
    MODES,
    by_definition,
    in_float64,
    operands,
    results_and_references,
    streamed,
)

SIGNALS = {
    "gaussian": lambda x: x,
    "large-mean": lambda x: x + 30,
    "constant": torch.ones_like,
    "impulse": lambda x: x * (torch.arange(x.shape[-1]) == 3).to(x),
    "tone": lambda x: (0.7 * torch.arange(x.shape[-1])).sin().to(x).expand_as(x),
    "tiny": lambda x: x * (1e-6 if x.dtype == torch.float16 else 1e-38),
    "huge": lambda x: x * (10 if x.dtype == torch.float16 else 1e25),
}


def errors(result, exact):
    return (result.cpu().double() - exact).norm(dim=-1)


def assert_covers(bound, error):
    assert bound.dtype == torch.float64
    assert bound.shape == error.shape
    assert bound.isfinite().all()
    assert (error <= bound.cpu()).all()
    return float(bound.norm() / error.norm())


def margins(tensors, mode, **settings):
    """Bound over error for the output and each gradient."""
    grad_output = torch.randn(tensors["input"].shape).to(tensors["input"])
    results, exact = results_and_references(tensors, grad_output, mode, **settings)
    bounds = long_conv_error_bound(**tensors, mode=mode, **settings, grad_output=grad_output)
    named = dict(zip(("output", "input", "kernel"), bounds, strict=True))
    for name in EXTRAS:
        bound = getattr(bounds, f"grad_{name}")
        assert (bound is None) == (name not in tensors)
        named |= {} if bound is None else {name: bound}
    if "skip" in tensors:  # Each channel has one number.
        results["skip"], exact["skip"] = results["skip"][:, None], exact["skip"][:, None]
    return {
        name: assert_covers(bound, errors(results[name], exact[name]))
        for name, bound in named.items()
    }


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        (torch.float32, {"algorithm": "fft"}),
        (torch.float32, {"algorithm": "direct"}),
        (torch.float32, {"precision": "fp16"}),
        (torch.float16, {"precision": "bf16"}),
        (torch.bfloat16, {}),
    ],
)
def test_long_convs_bound_holds(device, mode, dtype, settings):
    tensors = operands((2, 2, 270), 140, dtype=dtype, device=device)
    for signal in SIGNALS.values():
        margins(tensors | {"input": signal(tensors["input"])}, mode, **settings)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("length", "taps"), [(1, 1), (20, 75), (300, 5)])
@pytest.mark.parametrize("per_item", [False, True])
def test_it_holds_for_any_kernel(device, mode, length, taps, per_item):
    tensors = operands((2, 3, length), taps, per_item=per_item, device=device)
    margins(tensors, mode, precision="bf16")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("extras", "most"), [((), 100), (EXTRAS, 300)])
def test_it_is_near_the_error_of_fp16_operands(device, mode, extras, most):
    tensors = operands((2, 2, 1024), 1024, extras, dtype=torch.float16, device=device)
    found = margins(tensors, mode, precision="fp16")
    assert max(found[name] for name in found.keys() - {"kernel", "skip"}) < most


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("taps", "per_item"), [(300, False), (3, False), (90, True)])
def test_a_streams_bound_holds_for_any_chunks(device, dtype, taps, per_item):
    tensors = operands((2, 2, 500), taps, (), per_item=per_item, dtype=dtype, device=device)
    for kind, make in SIGNALS.items():
        signal = make(tensors["input"])
        exact = by_definition(**in_float64(tensors | {"input": signal}))
        stream = StreamingConv1d(tensors["kernel"])
        bound = stream.error_bound(signal).output
        for size in (37, 500):
            stream.reset()
            margin = assert_covers(bound, errors(streamed(stream, signal, size), exact))
            assert kind != "gaussian" or margin < (3000 if dtype == torch.float32 else 4)


def test_nothing_is_promised_of_what_may_overflow():
    signal, kernel = operands((2, 2, 100), 50, ()).values()
    signal[0, 0, 5], signal[0, 1, 5] = torch.nan, 3e38
    kernel[:] = 2
    bounds = [long_conv_error_bound(signal, kernel, mode=mode) for mode in MODES]
    for bound in (*bounds, StreamingConv1d(kernel).error_bound(signal)):
        assert bound.output.isinf().tolist() == [[True, True], [False, False]]
        assert bound.grad_input is None


def test_an_empty_batch_has_no_error():
    tensors = operands((0, 2, 16), 5)
    bound = long_conv_error_bound(**tensors, grad_output=tensors["input"])
    assert bound.output.shape == (0, 2)
    assert bound.grad_weight.tolist() == [0, 0]
    assert bound.grad_skip.tolist() == [0, 0]
    assert bound.grad_pregate.shape == bound.grad_postgate.shape == (0, 2)
