"""long_conv on the line kernels, which apply its gates as they read and write.

They take a whole causal call only in a named precision, and otherwise the kernel's gradient.
"""

from functools import partial

import pytest
import torch

from halfwave import long_conv
from sequence_support import (
    EXTRAS,
    assert_accurate,
    by_definition,
    in_float64,
    operands,
    with_gradients,
)
from support import LIMITS, relative_error

pytestmark = pytest.mark.gpu

SEQUENCES = ("input", "pregate", "postgate")

OPERANDS = {torch.float16: "fp16", torch.bfloat16: "fp16", torch.float32: "fp32"}
with_either_precision = pytest.mark.parametrize("named", [False, True], ids=["auto", "named"])


def precision(named, dtype):
    return OPERANDS[dtype] if named else "auto"


def transposed(tensors, names=SEQUENCES):
    return tensors | {name: tensors[name].mT.contiguous().mT for name in names if name in tensors}


@pytest.mark.parametrize(
    ("algorithm", "length", "mode"),
    [("fused", 2048, "causal"), ("staged", 1001, "causal"), ("staged", 1000, "circular")],
)
@with_either_precision
def test_gates_in_a_team_and_in_the_passes(algorithm, length, mode, named):
    tensors = operands((2, 3, length), length, dtype=torch.float16, device="cuda")
    assert_accurate(tensors, mode, 2e-3, algorithm, precision=precision(named, torch.float16))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@with_either_precision
def test_views_of_one_projection(dtype, named):
    tensors = operands((2, 67, 130), 130, dtype=dtype, device="cuda")
    projection = torch.cat([tensors[name] for name in SEQUENCES], 1)
    for layout in (projection, projection.mT.contiguous().mT):
        views = dict(zip(SEQUENCES, layout.chunk(3, 1), strict=True))
        assert_accurate(
            tensors | views, "causal", algorithm="fused", precision=precision(named, dtype)
        )


@pytest.mark.parametrize("wanted", ["input", "kernel", *EXTRAS])
@with_either_precision
def test_one_operand_alone_gets_its_gradient(wanted, named):
    tensors = operands((2, 16, 64), 64, dtype=torch.float16, device="cuda")
    wide = in_float64(tensors)
    leaves = tensors[wanted].requires_grad_(), wide[wanted].requires_grad_()
    output = long_conv(**tensors, algorithm="fused", precision=precision(named, torch.float16))
    (ours,) = torch.autograd.grad(output.sum(), leaves[0])
    (exact,) = torch.autograd.grad(by_definition(**wide, mode="causal").sum(), leaves[1])
    assert relative_error(ours, exact) < 2e-3


@pytest.mark.parametrize(
    ("sizes", "taps", "mode", "dtype", "extras", "names"),
    [
        ((3, 40, 250), 250, "causal", torch.bfloat16, EXTRAS, SEQUENCES),
        ((3, 3, 250), 250, "causal", torch.bfloat16, (), SEQUENCES),
        ((3, 24, 1000), 1000, "causal", torch.float32, (), SEQUENCES),
        ((5, 18, 2048), 2048, "causal", torch.float16, EXTRAS, ["input"]),
        ((5, 18, 4096), 4096, "causal", torch.bfloat16, EXTRAS, SEQUENCES),
        ((2, 17, 3001), 3001, "circular", torch.float16, (), SEQUENCES),
        ((2, 16, 8192), 8192, "causal", torch.bfloat16, EXTRAS, SEQUENCES),
        ((2, 10, 30001), 129, "causal", torch.bfloat16, EXTRAS, ["pregate", "postgate"]),
        ((2, 22, 16384), 16384, "causal", torch.bfloat16, EXTRAS, [*SEQUENCES, "kernel"]),
        ((1, 9, 70001), 70001, "causal", torch.float32, (), SEQUENCES),
        ((3, 20, 1000), 1000, "strict", torch.bfloat16, EXTRAS, SEQUENCES),
    ],
)
@with_either_precision
def test_transposed_views_give_the_results_of_contiguous_tensors(
    sizes, taps, mode, dtype, extras, names, named
):
    def run(operands, grad_output, precision="auto"):
        call = partial(long_conv, mode=mode, algorithm="fft", precision=precision)
        return with_gradients(call, operands, grad_output)

    tensors = operands(sizes, taps, extras, dtype=dtype, device="cuda")
    grad_output = torch.randn_like(tensors["input"])
    exact = run({name: tensor.double() for name, tensor in tensors.items()}, grad_output)
    views = transposed(tensors, names), grad_output.mT.contiguous().mT
    for name, result in run(*views, precision(named, dtype)).items():
        assert relative_error(result, exact[name]) < LIMITS[dtype], name


@with_either_precision
def test_a_kernel_for_each_item_of_a_transposed_view(named):
    tensors = operands((3, 40, 250), 250, per_item=True, dtype=torch.bfloat16, device="cuda")
    assert_accurate(
        transposed(tensors), "causal", algorithm="fused", precision=precision(named, torch.bfloat16)
    )


@pytest.mark.parametrize(
    ("length", "mode", "per_item", "precision"),
    [
        (250, "causal", False, "fp16"),
        (250, "causal", True, "fp16"),
        (4096, "causal", False, "fp16"),
        (16384, "causal", False, "fp16"),
        (1024, "circular", False, "auto"),
    ],
)
def test_a_transposed_view_is_not_copied(length, mode, per_item, precision):
    # Autograd's own thread would free one call's gradients during the next.
    @torch.autograd.set_multithreading_enabled(False)
    def extra_bytes(tensors):
        """What the call holds beyond its results, forward and then backward."""
        leaves = {name: tensor.detach().requires_grad_() for name, tensor in tensors.items()}
        torch.cuda.reset_peak_memory_stats()
        output = long_conv(**leaves, mode=mode, algorithm="fft", precision=precision)
        forward = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        gradients = torch.autograd.grad(output, list(leaves.values()), tensors["postgate"])
        assert len(gradients) == len(leaves)
        return forward, torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    tensors = operands(
        (32, 16, length),
        length,
        SEQUENCES[1:],
        per_item=per_item,
        dtype=torch.bfloat16,
        device="cuda",
    )
    size = tensors["input"].nbytes
    for each in (tensors, transposed(tensors)):
        extra_bytes(each)  # A first call also rehearses its backward pass.
    for plain, view in zip(extra_bytes(tensors), extra_bytes(transposed(tensors)), strict=True):
        assert view < plain + size / 4
