"""Operands and the float64 reference for the tests of sequences."""

import torch

import halfwave
from support import LIMITS, relative_error, stock

MODES = ["causal", "circular", "strict", "same"]
EXTRAS = ("pregate", "postgate", "skip")


def operands(sizes, taps, extras=EXTRAS, *, per_item=False, dtype=torch.float32, device="cpu"):
    """Gaussian keyword arguments for long_conv. The kernel and skip are at least fp32."""
    batch, channels, _ = sizes
    wide = torch.promote_types(dtype, torch.float32)
    kernel = torch.randn((batch, channels, taps) if per_item else (channels, taps)) / taps**0.5
    made = {
        "input": torch.randn(sizes).to(dtype),
        "kernel": kernel.to(wide),
        "pregate": torch.randn(sizes).to(dtype),
        "postgate": torch.randn(sizes).to(dtype),
        "skip": torch.randn(channels).to(wide),
    }
    return {name: made[name].to(device) for name in ("input", "kernel", *extras)}


def by_definition(input, kernel, mode="causal", pregate=1, postgate=1, skip=None, cu_seqlens=None):
    """long_conv as a sum of shifted copies of the signal."""
    signal, length = input * pregate, input.shape[-1]
    result = 0 if skip is None else skip[:, None] * signal
    if cu_seqlens is not None:
        sequences = signal.tensor_split(cu_seqlens.tolist(), -1)
        apart = [by_definition(each, kernel, mode) for each in sequences if each.numel()]
        return (result + torch.cat(apart, -1)) * postgate
    kernel = kernel.repeat_interleave(input.shape[1] // kernel.shape[-2], -2)
    outside = signal if mode == "circular" else torch.zeros_like(signal)
    extended = torch.cat([outside, signal, outside], -1)
    ahead = (kernel.shape[-1] - 1) // 2 if mode == "same" else 0
    for lag, tap in enumerate(kernel.split(1, -1), -ahead):
        if abs(lag) < length or mode == "circular":
            start = length - (lag % length if mode == "circular" else lag)
            result = result + tap * extended[..., start : start + length]
    return result * postgate


def by_torch(input, kernel):
    """The causal convolution by torch's direct sums, which is quicker for long kernels."""
    return stock(input, kernel.flip(-1)[:, None], padding="causal", groups=len(kernel))


def with_gradients(function, tensors, grad_output):
    """The output and each operand's gradient, by name."""
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
    output = function(**leaves)
    gradients = torch.autograd.grad(output, list(leaves.values()), grad_output.to(output))
    return {"output": output.detach(), **dict(zip(leaves, gradients, strict=True))}


def in_float64(tensors):
    return {name: tensor.cpu().double() for name, tensor in tensors.items()}


def results_and_references(tensors, grad_output, mode, **settings):
    return (
        with_gradients(
            lambda **each: halfwave.long_conv(**each, mode=mode, **settings), tensors, grad_output
        ),
        with_gradients(
            lambda **each: by_definition(**each, mode=mode, cu_seqlens=settings.get("cu_seqlens")),
            in_float64(tensors),
            grad_output,
        ),
    )


def assert_accurate(tensors, mode, limit=None, algorithm="fft", **settings):
    """Compares the output and every gradient with float64, and returns them."""
    input = tensors["input"]
    grad_output = torch.randn(input.shape).to(input)
    results, exact = results_and_references(
        tensors, grad_output, mode, algorithm=algorithm, **settings
    )
    for name, result in results.items():
        assert result.dtype == tensors.get(name, input).dtype, name
        assert relative_error(result, exact[name]) < (limit or LIMITS[input.dtype]), name
    return results


def bits(tensor):
    return tensor.contiguous().view(torch.uint8)


def streamed(stream, signal, sizes):
    return torch.cat([stream(chunk) for chunk in signal.split(sizes, -1)], -1)
