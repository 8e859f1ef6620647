"""long_conv on the line kernels, which apply its gates as they read and write."""

import pytest
import torch

from halfwave import long_conv
from sequence_support import EXTRAS, assert_accurate, by_definition, in_float64, operands
from support import relative_error

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("algorithm", "length", "mode"),
    [("fused", 2048, "causal"), ("staged", 1001, "causal"), ("staged", 1000, "circular")],
)
def test_gates_in_a_team_and_in_the_passes(algorithm, length, mode):
    tensors = operands((2, 3, length), length, dtype=torch.float16, device="cuda")
    assert_accurate(tensors, mode, 2e-3, algorithm)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_views_of_one_projection(dtype):
    tensors = operands((2, 67, 130), 130, dtype=dtype, device="cuda")
    names = "input", "pregate", "postgate"
    projection = torch.cat([tensors[name] for name in names], 1)
    for layout in (projection, projection.mT.contiguous().mT):
        views = dict(zip(names, layout.chunk(3, 1), strict=True))
        assert_accurate(tensors | views, "causal", algorithm="fused")


@pytest.mark.parametrize("wanted", ["input", "kernel", *EXTRAS])
def test_one_operand_alone_gets_its_gradient(wanted):
    tensors = operands((2, 16, 64), 64, dtype=torch.float16, device="cuda")
    wide = in_float64(tensors)
    leaves = tensors[wanted].requires_grad_(), wide[wanted].requires_grad_()
    (ours,) = torch.autograd.grad(long_conv(**tensors, algorithm="fused").sum(), leaves[0])
    (exact,) = torch.autograd.grad(by_definition(**wide, mode="causal").sum(), leaves[1])
    assert relative_error(ours, exact) < 2e-3
