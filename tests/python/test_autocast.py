import pytest
import torch

import halfwave
from support import LIMITS, convolve, leaves, relative_error, stock

SHAPES = (2, 8, 14, 14), (8, 1, 7, 7), (8,)
OPTIONS = {"padding": 3, "groups": 8}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_gives_a_narrow_output_and_fp32_gradients(device, dtype):
    # The values are exact in `dtype`, so that the cast adds no error of its own.
    narrow = leaves(*SHAPES, device=device, dtype=dtype)
    tensors = [tensor.detach().float().requires_grad_() for tensor in narrow]
    with torch.autocast(device, dtype):
        output = convolve(*tensors, **OPTIONS, algorithm="fft")
    grad_output = torch.randn_like(output)
    gradients = torch.autograd.grad(output, tensors, grad_output)
    assert output.dtype == dtype
    assert [gradient.dtype for gradient in gradients] == [torch.float32] * 3

    exact = stock(*(tensor.double() for tensor in tensors), **OPTIONS)
    references = exact, *torch.autograd.grad(exact, tensors, grad_output.double())
    for result, reference in zip((output, *gradients), references, strict=True):
        assert relative_error(result, reference) < LIMITS[dtype]


@pytest.mark.parametrize("algorithm", ["auto", "vendor", "simulated", "direct"])
@pytest.mark.parametrize(
    ("input_dtype", "weight_dtype"),
    [
        (torch.float32, torch.float32),
        (torch.bfloat16, torch.float32),
        (torch.float16, torch.float32),
        (torch.float64, torch.float64),
    ],
    ids=str,
)
def test_the_output_has_the_dtype_of_torchs(device, input_dtype, weight_dtype, algorithm):
    input = torch.randn(2, 2, 16, device=device, dtype=input_dtype)
    weight, bias = leaves((3, 2, 5), (3,), device=device, dtype=weight_dtype)
    with torch.autocast(device, torch.bfloat16):
        output = convolve(input, weight, bias, algorithm=algorithm)
        assert output.dtype == stock(input, weight, bias).dtype


@pytest.mark.parametrize("algorithm", ["vendor", "simulated"])
def test_autocast_does_not_reach_inside_an_engine(device, algorithm):
    def results():
        output = convolve(*tensors, padding=2, precision="fp32", algorithm=algorithm)
        return output, *torch.autograd.grad(output, tensors, output.detach())

    tensors = leaves((2, 4, 32), (4, 4, 5), device=device, dtype=torch.bfloat16)
    plain = results()
    with torch.autocast(device, torch.bfloat16):
        assert all(map(torch.equal, results(), plain))


@pytest.mark.parametrize("function", [halfwave.error_bound, halfwave.error_estimate])
def test_errors_describe_the_call_that_autocast_makes(device, function):
    # The values are exact in bf16, so that the cast adds no error of its own.
    tensors = [each.float() for each in leaves(*SHAPES, device=device, dtype=torch.bfloat16)]
    cast = function(*(tensor.bfloat16() for tensor in tensors), **OPTIONS, algorithm="fft")
    with torch.autocast(device, torch.bfloat16):
        norms = function(*tensors, **OPTIONS, algorithm="fft")
    assert relative_error(norms.output, cast.output) < 1e-6


def test_explain_describes_the_call_that_autocast_makes(device):
    tensors = leaves(*SHAPES, device=device, dtype=torch.float32)
    cast = halfwave.explain(*(tensor.bfloat16() for tensor in tensors), **OPTIONS)
    with torch.autocast(device, torch.bfloat16):
        assert halfwave.explain(*tensors, **OPTIONS) == cast


def test_overflowed_gradients_stay_visible_to_loss_scaling(device):
    input, weight, bias = leaves(*SHAPES, device=device, dtype=torch.float32)
    with torch.autocast(device, torch.float16):
        output = convolve(input, weight, bias, **OPTIONS, precision="fp16")
    (output.float().sum() * 2**20).backward()
    assert not weight.grad.isfinite().any()
