"""fp32 stays fp32 whatever torch's flags allow, and no call changes them."""

import threading
from contextlib import contextmanager

import pytest
import torch

import halfwave
from support import assert_matches_float64, convolve, leaves, relative_error

DIRECT_FP32 = {"algorithm": "direct", "precision": "fp32"}


@contextmanager
def reduced_matmuls(library="default"):
    torch.set_float32_matmul_precision("medium")
    torch.backends.cuda.preferred_blas_library(library)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.backends.cuda.preferred_blas_library("default")


def test_another_thread_never_sees_the_flag_change(device):
    tensors = leaves((8, 16, 40, 40), (16, 16, 5, 5), device=device, dtype=torch.float32)
    done, seen = threading.Event(), set()

    def watch():
        while not done.is_set():
            try:
                seen.add(torch.backends.cudnn.allow_tf32)
            except RuntimeError as error:
                seen.add(str(error))

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            for _ in range(10):
                torch.autograd.grad(convolve(*tensors, **DIRECT_FP32).sum(), tensors)
        finally:
            done.set()
            watcher.join()
    assert seen == {True}


@pytest.mark.parametrize("cudnn", [True, False])
@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 2, "padding": "causal"}, {"padding": 2, "padding_mode": "reflect"}],
    ids=["plain", "causal", "reflect"],
)
def test_direct_fp32_ignores_the_flags(device, cudnn, options):
    tensors = leaves((8, 64, 20, 20), (64, 64, 3, 3), (64,), device=device, dtype=torch.float32)
    with torch.backends.cudnn.flags(enabled=cudnn, allow_tf32=True), reduced_matmuls():
        assert_matches_float64(tensors, DIRECT_FP32, 2e-6, **options)


@pytest.mark.parametrize("library", ["cublas", "cublaslt"])
@pytest.mark.parametrize("algorithm", ["vendor", "simulated"])
def test_products_of_spectra_ignore_the_flag(device, library, algorithm):
    tensors = leaves((32, 32, 12, 12), (32, 32, 5, 5), device=device, dtype=torch.float32)
    with reduced_matmuls(library):
        assert_matches_float64(tensors, {"algorithm": algorithm}, 2e-6)


def second_derivative(input, kernel):
    output = halfwave.long_conv(input, kernel, mode="strict")
    (gradient,) = torch.autograd.grad(output.square().sum(), input, create_graph=True)
    return torch.autograd.grad(gradient.square().sum(), kernel)[0]


def streamed(input, kernel):
    return halfwave.nn.StreamingConv1d(kernel.detach())(input.detach())


@pytest.mark.parametrize("library", ["cublas", "cublaslt"])
@pytest.mark.parametrize("function", [streamed, second_derivative])
def test_direct_sums_of_sequences_ignore_the_flag(device, library, function):
    tensors = leaves((32, 8, 512), (8, 512), device=device, dtype=torch.float32)
    exact = function(*(each.detach().cpu().double().requires_grad_() for each in tensors))
    with reduced_matmuls(library):
        assert relative_error(function(*tensors), exact) < 1e-6
