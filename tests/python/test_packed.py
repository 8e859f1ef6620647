"""Nothing crosses between the sequences that `cu_seqlens` packs."""

import math
import random
from functools import partial

import pytest
import torch

import halfwave
from halfwave import long_conv
from sequence_support import assert_accurate, bits, by_definition, operands, with_gradients
from support import LIMITS, relative_error

OFFSETS = [0, 1, 1, 70, 128, 135, 900, 1500]
both_ways = pytest.mark.parametrize("mode", ["causal", "same"])


def offsets(device, values=OFFSETS, dtype=torch.int32):
    return torch.tensor(values, device=device, dtype=dtype)


@both_ways
@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize(("taps", "algorithm"), [(9, "auto"), (700, "fft")])
def test_each_sequence_is_convolved_alone(device, mode, dtype, taps, algorithm):
    tensors = operands((2, 3, 1500), taps, dtype=dtype, device=device)
    assert_accurate(tensors, mode, algorithm=algorithm, cu_seqlens=offsets(device))


@both_ways
@pytest.mark.parametrize("sizes", [(2, 300), (2, 4, 300), (2, 2, 4000)])
def test_with_any_kernel_and_a_transposed_view(device, mode, sizes):
    tensors = operands((2, 4, 1500), 1, device=device)
    tensors |= {
        "kernel": torch.randn(sizes).to(device),
        "input": tensors["input"].mT.contiguous().mT,
    }
    assert_accurate(tensors, mode, cu_seqlens=offsets(device, dtype=torch.int64))


@pytest.mark.parametrize("values", [[], [300], [200, 1000]])
def test_what_lies_outside_the_offsets_is_a_sequence_too(device, values):
    assert_accurate(
        operands((1, 2, 1500), 400, (), device=device), "causal", cu_seqlens=offsets(device, values)
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_long_sequences_beside_many_short_ones(device, dtype):
    values = [0, 9000, *range(9003, 12000, 37), 30011, 40000]
    tensors = operands((1, 2, 40000), 20000, (), dtype=dtype, device=device)
    grad_output = torch.randn_like(tensors["input"])

    def apart(input, kernel):
        sequences = input.tensor_split(values[1:-1], -1)
        return torch.cat([long_conv(each, kernel, precision="fp64") for each in sequences], -1)

    results = with_gradients(
        partial(long_conv, cu_seqlens=offsets(device, values)), tensors, grad_output
    )
    wide = {name: each.cpu().double() for name, each in tensors.items()}
    for name, exact in with_gradients(apart, wide, grad_output).items():
        assert relative_error(results[name], exact) < LIMITS[dtype], name
    assert not results["kernel"][:, 30011 - 11999 + 100 :].any()


@both_ways
@pytest.mark.parametrize("seed", range(12))
def test_a_sequence_changes_no_bit_of_another(device, mode, seed):
    draw = random.Random(seed)
    length = int(2 ** draw.uniform(7, 15))
    values = sorted({0, length, *(draw.randrange(length) for _ in range(draw.choice([1, 5, 40])))})
    dtype = draw.choice([*LIMITS])
    tensors = operands((1, 2, length), draw.choice([length, 20]), dtype=dtype, device=device)
    precision = draw.choice(["auto", "auto", "bf16"])
    function = partial(
        long_conv, mode=mode, precision=precision, cu_seqlens=offsets(device, values)
    )
    grad_output = torch.randn_like(tensors["input"])
    before = with_gradients(function, tensors, grad_output)

    index = draw.randrange(len(values) - 1)
    others = torch.ones(length, dtype=torch.bool, device=device)
    others[values[index] : values[index + 1]] = False
    for each in (tensors["input"], tensors["pregate"], tensors["postgate"], grad_output):
        each[..., ~others] = torch.tensor(draw.choice([math.nan, math.inf, 3e38, 1e4])).to(each)
    after = with_gradients(function, tensors, grad_output)
    for name in ("output", "input", "pregate", "postgate"):
        assert torch.equal(bits(after[name][..., others]), bits(before[name][..., others])), name


def test_a_fill_that_has_no_gradient_spoils_none(device):
    tensors = operands((1, 2, 1500), 400, (), dtype=torch.bfloat16, device=device)
    grad_output = torch.randn(1, 2, 1500).bfloat16()
    tensors["input"][..., 800:900], grad_output[..., 800:900] = -1e9, 0
    ours, exact = (
        with_gradients(partial(function, cu_seqlens=offsets(device)), own, grad_output)["kernel"]
        for function, own in (
            (long_conv, tensors),
            (by_definition, {name: each.double() for name, each in tensors.items()}),
        )
    )
    assert relative_error(ours, exact) < 2e-6


def test_an_overflowed_gradient_spoils_only_its_own_long_filter(device):
    tensors = operands((1, 2, 20000), 20000, (), dtype=torch.float16, device=device)
    convolve = partial(long_conv, cu_seqlens=offsets(device, [0, 2000, 20000]))
    grad_output = torch.randn(1, 2, 20000)
    before = with_gradients(convolve, tensors, grad_output)["kernel"]
    grad_output[0, 0, -5] = math.inf
    after = with_gradients(convolve, tensors, grad_output)["kernel"]
    assert not after[0, :18000].isfinite().any()
    assert torch.equal(after[1], before[1])


def test_two_sides_keep_counts_and_infinities(device):
    marks = (torch.rand(1, 1, 12000) < 0.1).to(device, torch.float64)
    convolve = partial(long_conv, mode="same", cu_seqlens=offsets(device, [0]))
    counts = convolve(marks, marks.new_ones(1, 9001))
    assert torch.equal(
        counts.cpu(), by_definition(marks.cpu(), torch.ones(1, 9001).double(), "same")
    )
    assert convolve(marks.new_ones(1, 1, 5), marks.new_tensor([[1, math.inf, 1]])).isposinf().all()


@both_ways
@pytest.mark.parametrize("sizes", [(6, 1301), (2, 1301), (2, 3, 1301)])
def test_two_sides_and_shared_filters_take_a_few_channels_at_a_time(device, mode, sizes):
    tensors = operands((2, 6, 1500), 1, device=device) | {"kernel": torch.randn(sizes).to(device)}
    tensors["pregate"] = tensors["pregate"][:, :1]
    limit = halfwave.set_workspace_limit(45_000)
    try:
        assert_accurate(tensors, mode, cu_seqlens=offsets(device))
    finally:
        halfwave.set_workspace_limit(limit)


@both_ways
def test_second_derivatives_and_transforms(mode):
    tensors = operands((2, 2, 30), 12, dtype=torch.float64)
    cu_seqlens = offsets("cpu", [0, 7, 9, 30])

    def function(*values, convolve=long_conv):
        return convolve(**dict(zip(tensors, values, strict=True)), mode=mode, cu_seqlens=cu_seqlens)

    ours, exact = (
        torch.func.jacrev(each, 1)(*tensors.values())
        for each in (function, partial(function, convolve=by_definition))
    )
    assert relative_error(ours, exact) < 1e-13
    leaves = [tensor.requires_grad_() for tensor in tensors.values()]
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


def test_one_graph_serves_any_offsets(device):
    def eager(**tensors):
        return long_conv(**tensors)

    torch.compiler.reset()
    compiled = torch.compile(eager, fullgraph=True, dynamic=True, backend="aot_eager")
    tensors = operands((1, 3, 1500), 200, device=device)
    compiled(**tensors, cu_seqlens=offsets(device))
    tensors["cu_seqlens"] = offsets(device, [0, 600, 601, 1500])
    with torch.compiler.set_stance("fail_on_recompile"):
        assert torch.equal(compiled(**tensors), long_conv(**tensors))


@pytest.mark.gpu
@pytest.mark.parametrize("taps", [100, 9000])
def test_a_captured_graph_follows_its_offsets(taps):
    tensors = operands((1, 4, 10000), taps, dtype=torch.bfloat16, device="cuda")
    grad_output, cu_seqlens = (
        torch.randn_like(tensors["input"]),
        offsets("cuda", [0, 10, 20, 10000]),
    )
    run = partial(with_gradients, partial(long_conv, cu_seqlens=cu_seqlens), tensors, grad_output)
    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = run()
    cu_seqlens.copy_(offsets("cuda", [0, 4000, 4001, 10000]))
    graph.replay()
    assert all(torch.equal(results[name], expected) for name, expected in run().items())


@pytest.mark.gpu
@both_ways
def test_bad_offsets_on_a_gpu_are_raised_to_the_highest_before_them(mode):
    tensors = operands((1, 2, 6000), 5000, device="cuda")
    grad_output = torch.randn_like(tensors["input"])
    bad, good = (
        with_gradients(
            partial(long_conv, mode=mode, cu_seqlens=offsets("cuda", each)), tensors, grad_output
        )
        for each in (
            [-7, 900, 300, -(2**31), 5000, 2**31 - 1, 0],
            [0, 900, 900, 900, 5000, 6000, 6000],
        )
    )
    assert all(torch.equal(bad[name], expected) for name, expected in good.items())


@both_ways
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_the_bound_holds(device, mode, precision):
    tensors = operands((2, 4, 1500), 400, device=device)
    tensors["kernel"] = tensors["kernel"][:2]
    settings = {"mode": mode, "cu_seqlens": offsets(device)}
    grad_output = torch.randn_like(tensors["input"])
    results = with_gradients(
        partial(long_conv, **settings, precision=precision), tensors, grad_output
    )
    wide = {name: each.double() for name, each in tensors.items()}
    exact = with_gradients(partial(by_definition, **settings), wide, grad_output)
    bounds = halfwave.long_conv_error_bound(
        **tensors, **settings, precision=precision, grad_output=grad_output
    )
    for name, bound in zip(("output", "input", "kernel"), bounds, strict=True):
        assert bound.isfinite().all()
        assert ((results[name] - exact[name]).norm(dim=-1) <= bound).all(), name
