"""References and measures that the tests share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import halfwave
from halfwave._library import LIBRARY

ROOT = Path(__file__).parents[2]
BUILD = LIBRARY.absolute().parents[1]
OURS = {1: halfwave.conv1d, 2: halfwave.conv2d, 3: halfwave.conv3d}
STOCK = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}

# Relative L2 errors allowed for tensors of each dtype, with operands no narrower than fp16.
LIMITS = {torch.float64: 1e-13, torch.float32: 2e-6, torch.float16: 2e-3, torch.bfloat16: 4e-3}

needs_jit = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch lacks jit.trace")


def widened(tensor):
    return tensor.detach().cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)


def relative_error(result, exact):
    assert (result.shape, result.is_complex()) == (exact.shape, exact.is_complex())
    result, exact = widened(result), widened(exact)
    return float((result - exact).norm() / exact.norm())


def convolve(input, weight, bias=None, **options):
    return OURS[weight.dim() - 2](input, weight, bias, **options)


def stock(input, weight, bias=None, *, padding=0, padding_mode="zeros", dilation=1, **options):
    """torch's convolution, padded by hand where its function cannot."""
    axes = weight.dim() - 2
    if padding == "causal" or padding_mode != "zeros":
        steps = torch.tensor(dilation).expand(axes).tolist()
        spans = [step * (taps - 1) for step, taps in zip(steps, weight.shape[2:], strict=True)]
        if padding == "causal":
            ends = [(span, 0) for span in spans]
        elif padding == "same":
            ends = [(span // 2, span - span // 2) for span in spans]
        else:
            ends = [(each, each) for each in torch.tensor(padding).expand(axes).tolist()]
        mode = "constant" if padding_mode == "zeros" else padding_mode
        input, padding = F.pad(input, [each for end in reversed(ends) for each in end], mode), 0
    return STOCK[axes](input, weight, bias, padding=padding, dilation=dilation, **options)


def in_channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def leaves(*shapes, device="cpu", dtype=torch.float64):
    return [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def assert_matches_float64(tensors, settings, limit, **options):
    """Compares the output and every gradient with torch's in float64, and returns the output."""
    output = convolve(*tensors, **options, **settings)
    grad_output = torch.randn(output.shape).to(output)
    results = output, *torch.autograd.grad(output, tensors, grad_output)

    wide = [tensor.detach().cpu().double().requires_grad_() for tensor in tensors]
    exact = stock(*wide, **options)
    references = exact, *torch.autograd.grad(exact, wide, grad_output.cpu().double())
    names = "output", "grad_input", "grad_weight", "grad_bias"
    for name, result, reference in zip(names, results, references, strict=False):
        assert relative_error(result, reference) < limit, name
    return output


def run_python(*arguments, **variables):
    """Runs another interpreter, which finds the package where this one does."""
    path = os.pathsep.join([str(Path(halfwave.__file__).parents[1]), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"} | variables
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def operators_run(call):
    """How many of ATen's operators the call runs."""
    with torch.autograd.profiler.profile() as profile:
        call()
    return sum(event.name.startswith("aten::") for event in profile.function_events)
