"""References and measures for filter_bank and fftconvolve."""

import torch

from support import widened

# Relative L2 errors allowed with each precision of operands.
LIMITS = {"fp64": 1e-13, "fp32": 2e-6, "fp16": 2e-3, "bf16": 1e-2}


def gaussian(shape, dtype, device="cpu"):
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return torch.randn(shape, dtype=wide).to(dtype).to(device)


def exact_convolution(x, y, mode, dims):
    """By torch.fft in the operands' precision. `dims` are negative."""
    sizes = [x.shape[dim] + y.shape[dim] - 1 for dim in dims]
    result = torch.fft.ifftn(
        torch.fft.fftn(x, sizes, dims) * torch.fft.fftn(y, sizes, dims), dim=dims
    )
    for dim, size in zip(dims, sizes, strict=True):
        kept = {"full": size, "same": x.shape[dim], "valid": abs(x.shape[dim] - y.shape[dim]) + 1}
        result = result.narrow(dim, (size - kept[mode]) // 2, kept[mode])
    return result if x.is_complex() or y.is_complex() else result.real


def exact_bank(signal, filters, mode="same", power=False):
    result = exact_convolution(signal[..., None, :], filters, mode, [-1])
    return (result * result.conj()).real if power else result


def with_gradients(function, operands, grad_output):
    leaves = [operand.detach().requires_grad_() for operand in operands]
    output = function(*leaves)
    return output.detach(), *torch.autograd.grad(output, leaves, grad_output)


def results_and_references(ours, exact, operands):
    """Output and both gradients from each function, and the output's gradient that gave them."""
    output = ours(*operands)
    grad_output = gaussian(output.shape, output.dtype, output.device)
    references = with_gradients(exact, map(widened, operands), widened(grad_output))
    return with_gradients(ours, operands, grad_output), references, grad_output
