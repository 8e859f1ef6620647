from functools import partial

import pytest
import torch

from support import LIMITS, convolve, leaves, relative_error, stock

GEOMETRIES = {
    "line": ((2, 2, 7), (2, 1, 3), {"padding": "causal", "dilation": 2, "groups": 2}),
    "plane": ((2, 2, 4, 5), (3, 2, 2, 3), {"stride": (1, 2), "padding": (1, 2)}),
    "plane-circular": ((2, 4, 4), (1, 2, 3, 2), {"padding": "same", "padding_mode": "circular"}),
    "volume": ((1, 2, 3, 4, 3), (2, 2, 2, 2, 2), {"stride": 2, "padding": 1}),
}


@pytest.mark.parametrize("check", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
@pytest.mark.parametrize("algorithm", ["vendor", "simulated", "direct"])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_derivatives_match_finite_differences(device, geometry, algorithm, check):
    input_shape, weight_shape, options = GEOMETRIES[geometry]
    tensors = leaves(input_shape, weight_shape, weight_shape[:1], device=device)
    function = partial(convolve, **options, algorithm=algorithm)
    # Only torch's own kernels may sum with atomics.
    drift = 1e-12 if algorithm == "direct" else 0.0
    assert check(function, tensors, fast_mode=True, nondet_tol=drift)


@pytest.mark.parametrize("wanted", [0, 1, 2], ids=["input", "weight", "bias"])
def test_one_gradient_alone(device, wanted):
    tensors = leaves((2, 2, 9), (3, 2, 4), (3,), device=device)
    for index, tensor in enumerate(tensors):
        tensor.requires_grad_(index == wanted)
    (ours,), (exact,) = (
        torch.autograd.grad(function(*tensors).square().sum(), tensors[wanted])
        for function in (partial(convolve, algorithm="vendor"), stock)
    )
    assert relative_error(ours, exact) < 1e-13


@pytest.mark.parametrize(
    ("device", "algorithm", "dtype"),
    [
        ("cpu", "vendor", torch.float32),
        pytest.param("cuda", "fused", torch.float16, marks=pytest.mark.gpu),
    ],
    ids=str,
)
def test_a_gradient_penalty_is_torchs(device, algorithm, dtype):
    def penalty_gradient(function, input, weight, grad_output):
        output = function(input, weight, padding=3, groups=8)
        (slope,) = torch.autograd.grad(output, input, grad_output, create_graph=True)
        return torch.autograd.grad(slope.double().square().sum(), weight)[0]

    shapes = (2, 8, 14, 14), (8, 1, 7, 7), (2, 8, 14, 14)
    tensors = leaves(*shapes, device=device, dtype=dtype)
    ours = penalty_gradient(partial(convolve, algorithm=algorithm), *tensors)
    exact = penalty_gradient(stock, *(tensor.double() for tensor in tensors))
    assert relative_error(ours, exact) < LIMITS[dtype]


def test_only_the_operands_are_saved_for_backward():
    input, weight = leaves((2, 2, 32), (2, 2, 9))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        convolve(input, weight, padding="same", algorithm="vendor")
    assert {tensor.data_ptr() for tensor in saved} == {input.data_ptr(), weight.data_ptr()}


def test_changing_an_operand_before_backward_is_caught():
    input, weight = leaves((1, 1, 8), (1, 1, 3))
    output = convolve(input, weight, algorithm="vendor")
    with torch.no_grad():
        weight.mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        output.sum().backward()


@pytest.mark.parametrize("shape", [(2, 2, 8), (2, 8)])
def test_the_output_may_be_changed_in_place(shape):
    input, weight = leaves(shape, (2, 2, 3))
    (ours,), (exact,) = (
        torch.autograd.grad(function(input, weight).relu_().sum(), input)
        for function in (partial(convolve, algorithm="vendor"), stock)
    )
    assert relative_error(ours, exact) < 1e-13


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_no_graph_is_kept_without_gradients(mode):
    tensors = leaves((1, 1, 8), (1, 1, 3))
    with mode():
        output = convolve(*tensors, algorithm="vendor")
    assert not output.requires_grad
    assert relative_error(output, stock(*tensors)) < 1e-13
