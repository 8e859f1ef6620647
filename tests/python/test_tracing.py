"""Shape inference, and the tools that rest on it."""

from functools import partial

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import halfwave
from support import assert_matches_float64, convolve, leaves, needs_jit, relative_error, stock

CALLS = {
    "line": ((2, 4, 19), (6, 2, 4), {"stride": 3, "padding": 2, "groups": 2}),
    "line-unbatched": ((3, 12), (2, 3, 4), {"padding": "causal"}),
    "plane": ((2, 2, 8, 7), (2, 1, 3, 5), {"padding": "same", "dilation": 2, "groups": 2}),
    "plane-empty": ((0, 2, 8, 7), (2, 2, 3, 3), {}),
    "volume": ((1, 2, 5, 6, 4), (3, 2, 3, 2, 3), {"padding": 1, "padding_mode": "reflect"}),
}


@pytest.mark.parametrize("call", CALLS)
def test_meta_tensors_get_shapes(call):
    input_shape, weight_shape, options = CALLS[call]
    tensors = leaves(input_shape, weight_shape, weight_shape[:1], device="meta")
    output = convolve(*tensors, **options, algorithm="fft")
    expected = stock(*tensors, **options)
    assert (output.shape, output.dtype, output.is_meta) == (expected.shape, expected.dtype, True)
    gradients = torch.autograd.grad(output.sum(), tensors)
    assert [gradient.shape for gradient in gradients] == [tensor.shape for tensor in tensors]


def test_meta_tensors_are_checked():
    with pytest.raises(RuntimeError, match="channels"):
        convolve(*leaves((2, 3, 8), (4, 2, 3), device="meta"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch", "ignore:dynamo_pgo force disabled")
def test_compiling_keeps_eagers_values_and_strides(device):
    def results(module):
        output = module(input)
        return output, *torch.autograd.grad(output, (input, layer.weight), grad_output)

    layer = halfwave.nn.Conv2d(16, 16, 13, padding=6, groups=16, bias=False, algorithm="fft")
    layer.to(device)
    input, grad_output = (
        torch.randn(2, 16, 32, 32, device=device).to(memory_format=torch.channels_last)
        for _ in range(2)
    )
    input.requires_grad_()
    # Inductor's cache does not notice a rebuilt operator.
    with torch.compiler.config.patch(force_disable_caches=True):
        compiled = results(torch.compile(layer, fullgraph=True))
    for result, eager in zip(compiled, results(layer), strict=True):
        assert torch.equal(result, eager)
        assert result.stride() == eager.stride()
    assert compiled[0].is_contiguous(memory_format=torch.channels_last)


def test_one_graph_serves_every_length():
    layer = halfwave.nn.Conv1d(2, 3, 5, padding="causal", algorithm="vendor").double()
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(torch.randn(4, 2, 20, dtype=torch.float64))
    input = torch.randn(6, 2, 33, dtype=torch.float64)
    with torch.compiler.set_stance("fail_on_recompile"):
        output = compiled(input)
    assert relative_error(output, stock(input, layer.weight, layer.bias, padding="causal")) < 1e-13


@pytest.mark.parametrize("algorithm", ["vendor", "simulated", "direct"])
@pytest.mark.parametrize("groups", [1, 2])
def test_a_dispatch_mode_does_not_change_the_results(device, groups, algorithm):
    # Beneath a mode, torch does not resolve a lazily conjugated or negated tensor.
    tensors = leaves((2, 2, 9, 8), (2, 2 // groups, 3, 4), device=device)
    with FlopCounterMode(display=False):
        assert_matches_float64(tensors, {"algorithm": algorithm}, 1e-13, groups=groups)


def test_fx_traces_through_a_layer():
    layer = halfwave.nn.Conv1d(2, 3, 5, algorithm="vendor")
    input = torch.randn(1, 2, 9)
    assert torch.equal(torch.fx.symbolic_trace(layer)(input), layer(input))


@needs_jit
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("algorithm", ["auto", "fft"])
def test_jit_traces_through_a_layer(algorithm):
    layer = halfwave.nn.Conv1d(2, 3, 5, algorithm=algorithm).double()
    traced = torch.jit.trace(layer, torch.randn(1, 2, 9, dtype=torch.float64))
    input = torch.randn(3, 2, 20, dtype=torch.float64)
    assert relative_error(traced(input), stock(input, layer.weight, layer.bias)) < 1e-13


@pytest.mark.parametrize("algorithm", ["fft", "direct"])
def test_forward_mode_raises_and_never_drops_a_tangent(algorithm):
    input, weight = torch.randn(1, 2, 9), torch.randn(3, 2, 5)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        halfwave.conv1d(forward_ad.make_dual(input, input), weight, algorithm=algorithm)


@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
def test_linearize_works_by_default_and_raises_on_a_named_engine():
    layer, input = halfwave.nn.Conv1d(2, 3, 5, bias=False).double(), torch.randn(1, 2, 9).double()
    _, linear = torch.func.linearize(layer, input)
    assert relative_error(linear(input.cos()), stock(input.cos(), layer.weight)) < 1e-13
    with pytest.raises(RuntimeError, match="jvp"):
        torch.func.linearize(halfwave.nn.Conv1d(2, 3, 1, algorithm="direct"), torch.randn(1, 2, 9))


def test_vectorised_jacobians_are_torchs():
    input, weight = leaves((1, 2, 9), (3, 2, 5))
    jacobian = partial(torch.autograd.functional.jacobian, inputs=(input, weight), vectorize=True)
    ours = jacobian(partial(convolve, algorithm="fft"))
    assert max(map(relative_error, ours, jacobian(stock))) < 1e-13


def test_vectorised_jacobians_of_long_conv_are_the_looped_ones():
    tensors = tuple(leaves((1, 2, 9), (2, 5)))
    jacobian = partial(torch.autograd.functional.jacobian, halfwave.long_conv, tensors)
    assert max(map(relative_error, jacobian(vectorize=True), jacobian())) < 1e-13
