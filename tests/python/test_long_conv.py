"""long_conv's values, gradients, layouts and errors, and its place among torch's tools."""

import numpy
import pytest
import torch

import halfwave
from halfwave import long_conv
from sequence_support import (
    EXTRAS,
    MODES,
    assert_accurate,
    bits,
    by_definition,
    in_float64,
    operands,
    with_gradients,
)
from support import LIMITS, relative_error

every_mode = pytest.mark.parametrize("mode", MODES)


def transposed(tensor):
    return tensor.mT.contiguous().mT


@every_mode
@pytest.mark.parametrize("dtype", LIMITS)
@pytest.mark.parametrize("per_item", [False, True])
def test_every_dtype_matches_float64(device, mode, dtype, per_item):
    assert_accurate(operands((2, 3, 300), 300, per_item=per_item, dtype=dtype, device=device), mode)


@every_mode
@pytest.mark.parametrize(
    ("length", "taps"), [(1, 1), (1, 4), (5, 128), (37, 100), (64, 1), (131, 2), (701, 150)]
)
def test_kernels_longer_and_shorter_than_the_input(device, mode, length, taps):
    assert_accurate(operands((2, 3, length), taps, dtype=torch.float64, device=device), mode)


@every_mode
@pytest.mark.parametrize("extras", [(), ("pregate",), ("postgate",), ("skip",)])
def test_each_operand_is_optional(device, mode, extras):
    assert_accurate(operands((2, 3, 140), 90, extras, device=device), mode)


@pytest.mark.parametrize("taps", [1, 4, 7, 30])
def test_same_is_centred_as_scipy_centres_it(device, taps):
    x, k = torch.randn(11, dtype=torch.float64), torch.randn(taps, dtype=torch.float64)
    full = torch.from_numpy(numpy.convolve(x, k))
    output = long_conv(x[None, None].to(device), k[None].to(device), mode="same")
    assert relative_error(output[0, 0], full[(taps - 1) // 2 :][:11]) < 1e-13


@every_mode
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("sizes", [(2, 290), (1, 3, 290), (3, 2, 290), (1, 290), (1, 6, 290)])
def test_groups_of_channels_and_items_share_kernels(device, mode, dtype, sizes):
    tensors = operands((3, 6, 300), 1, dtype=dtype, device=device)
    assert_accurate(tensors | {"kernel": torch.randn(sizes).to(device)}, mode)


@every_mode
@pytest.mark.parametrize("sizes", [(), (300,), (3, 1), (2, 1, 300), (1, 3, 300)])
def test_gates_broadcast(device, mode, sizes):
    tensors = operands((2, 3, 300), 300, dtype=torch.float64, device=device)
    gates = {name: torch.randn(sizes).to(tensors["input"]) for name in ("pregate", "postgate")}
    assert_accurate(tensors | gates, mode)


@pytest.mark.parametrize("wanted", ["input", "kernel", *EXTRAS])
@pytest.mark.parametrize("mode", ["causal", "strict"])
def test_one_operand_alone_gets_its_gradient(mode, wanted):
    tensors = operands((2, 3, 20), 9, dtype=torch.float64)
    leaf = tensors[wanted].requires_grad_()
    ours, exact = (
        torch.autograd.grad(function(**tensors, mode=mode).sum(), leaf)[0]
        for function in (long_conv, by_definition)
    )
    assert relative_error(ours, exact) < 1e-13


@every_mode
@pytest.mark.parametrize(
    ("dtype", "algorithm", "precision", "least", "most"),
    [
        (torch.float32, "direct", "auto", 0, 2e-6),
        (torch.bfloat16, "direct", "bf16", 0, 4e-3),
        (torch.float32, "auto", "auto", 0, 2e-6),
        (torch.float32, "fft", "fp16", 5e-5, 2e-3),
        (torch.float32, "simulated", "bf16", 5e-4, 1e-2),
        (torch.float16, "simulated", "fp16", 2.5e-4, 2e-3),
    ],
)
def test_settings_are_honoured(device, mode, dtype, algorithm, precision, least, most):
    # A strict call sums its first 256 taps directly, in fp32.
    tensors = operands((2, 3, 1500), 1500, (), dtype=dtype, device=device)
    output = assert_accurate(tensors, mode, most, algorithm, precision=precision)["output"]
    assert relative_error(output, by_definition(**in_float64(tensors), mode=mode)) > least


def test_the_default_simulates_fp16_operands_for_16_bit_tensors(device):
    tensors = operands((2, 3, 300), 300, (), dtype=torch.float16, device=device)
    output = assert_accurate(tensors, "circular", algorithm="simulated")["output"]
    assert relative_error(output, by_definition(**in_float64(tensors), mode="circular")) > 3e-4


@every_mode
@pytest.mark.parametrize("kernel_dtype", [torch.float32, torch.bfloat16])
def test_bf16_is_as_accurate_as_rounding_the_exact_result(device, mode, kernel_dtype):
    tensors = operands((2, 4, 1024), 1024, dtype=torch.bfloat16, device=device)
    tensors["kernel"] = tensors["kernel"].to(kernel_dtype)
    exact = by_definition(**in_float64(tensors), mode=mode)
    error = relative_error(long_conv(**tensors, mode=mode, algorithm="fft"), exact)
    assert error < 1.1 * relative_error(exact.bfloat16(), exact)


@every_mode
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_tiny_and_huge_inputs(device, mode, scale):
    tensors = operands((2, 3, 300), 300, dtype=torch.bfloat16, device=device)
    assert_accurate(tensors | {"input": tensors["input"] * scale}, mode)


def test_gates_do_not_overflow_fp16(device):
    large = torch.full((1, 2, 64), 1000.0, dtype=torch.float16, device=device)
    kernel = torch.full((2, 4), 2.0**-12, device=device)
    output = long_conv(large, kernel, pregate=large, mode="circular", algorithm="fft")
    assert relative_error(output, torch.full((1, 2, 64), 1e6 / 1024)) < 2e-3


def test_a_mean_does_not_overflow_fp16(device):
    fives = torch.full((1, 1, 16384), 5.0, dtype=torch.float16, device=device)
    output = long_conv(fives, fives.new_full((1, 64), 1 / 64), mode="circular", algorithm="fft")
    assert relative_error(output, fives) < 2e-3


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("causal", [0, 0, 0, 1]), ("strict", [0, 0, 0, 1]), ("circular", [2, 0, 0, 1])],
)
def test_the_mode_decides_what_wraps_around(device, mode, expected):
    input, kernel = torch.tensor([[[0.0, 0, 0, 1]]]), torch.tensor([[1.0, 2]])
    output = long_conv(input.to(device), kernel.to(device), mode=mode, algorithm="fft")
    assert relative_error(output, torch.tensor([[expected]])) < 2e-6


@every_mode
def test_odd_lengths_and_misaligned_views(device, mode):
    tensors = operands((2, 3, 14113), 40, (), dtype=torch.bfloat16, device=device)
    assert_accurate(tensors, mode)
    assert_accurate({name: tensor[..., 1:] for name, tensor in tensors.items()}, mode)


@every_mode
@pytest.mark.parametrize("per_item", [False, True])
def test_a_transposed_input_gives_transposed_results(device, mode, per_item):
    tensors = operands((2, 3, 150), 150, per_item=per_item, device=device)
    projection = transposed(torch.cat([tensors["input"], tensors["pregate"]], 1))
    tensors["input"], tensors["pregate"] = projection.chunk(2, 1)
    results = assert_accurate(tensors, mode)
    assert results["output"].mT.is_contiguous()
    assert results["input"].mT.is_contiguous()
    tensors["input"] = tensors["input"].contiguous()
    assert long_conv(**tensors, mode=mode).is_contiguous()


@every_mode
def test_a_nan_stays_in_its_line_and_is_not_lost(device, mode):
    tensors = operands((3, 2, 400), 400, device=device)
    clean = long_conv(**tensors, mode=mode, algorithm="fft")
    tensors["input"][1, 0, 70] = torch.nan
    spoilt = long_conv(**tensors, mode=mode, algorithm="fft")
    assert spoilt[1, 0, 70 : 270 if mode == "same" else None].isnan().all()
    spoilt[1, 0] = clean[1, 0]
    assert torch.equal(bits(spoilt), bits(clean))


@pytest.mark.gpu
@every_mode
def test_repeats_give_the_same_bits(mode):
    def run():
        return with_gradients(lambda **each: long_conv(**each, mode=mode), tensors, grad_output)

    tensors = operands((8, 111, 4096), 4096, dtype=torch.bfloat16, device="cuda")
    grad_output = torch.randn_like(tensors["input"])
    first = run()
    for _ in range(100):
        assert all(torch.equal(bits(result), bits(first[name])) for name, result in run().items())


@every_mode
@pytest.mark.parametrize("sizes", [(0, 2, 16), (2, 0, 16), (2, 2, 0)])
def test_empty_inputs_give_zero_gradients(device, mode, sizes):
    tensors = operands(sizes, 5, device=device)
    results = with_gradients(
        lambda **each: long_conv(**each, mode=mode), tensors, torch.ones(sizes)
    )
    assert results["output"].shape == sizes
    for name, tensor in tensors.items():
        assert torch.equal(results[name], torch.zeros_like(tensor))


@every_mode
def test_second_derivatives(mode):
    tensors = operands((2, 2, 35), 3 if mode == "strict" else 40, dtype=torch.float64)

    def function(*values):
        return long_conv(**dict(zip(tensors, values, strict=True)), mode=mode, algorithm="fft")

    leaves = [tensor.requires_grad_() for tensor in tensors.values()]
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


@every_mode
def test_autocast_rounds_the_sequences_and_not_the_kernel(device, mode):
    tensors = operands((2, 3, 200), 200, device=device)
    with torch.autocast(device, torch.bfloat16):
        results = with_gradients(
            lambda **each: long_conv(**each, mode=mode), tensors, torch.ones(2, 3, 200)
        )
    cast = {name: each.bfloat16() if each.dim() == 3 else each for name, each in tensors.items()}
    assert torch.equal(bits(results.pop("output")), bits(long_conv(**cast, mode=mode)))
    assert {gradient.dtype for gradient in results.values()} == {torch.float32}


@every_mode
def test_meta_tensors_get_shapes_and_strides(mode):
    tensors = operands((2, 3, 50), 70, per_item=True, dtype=torch.bfloat16)
    tensors["input"] = transposed(tensors["input"])
    real, meta = (
        with_gradients(
            lambda **each: long_conv(**each, mode=mode),
            {name: tensor.to(device) for name, tensor in tensors.items()},
            torch.ones(2, 3, 50),
        )
        for device in ("cpu", "meta")
    )
    for ours, theirs in zip(meta.values(), real.values(), strict=True):
        assert ours.is_meta
        assert (ours.shape, ours.stride(), ours.dtype) == (
            theirs.shape,
            theirs.stride(),
            theirs.dtype,
        )


@pytest.mark.parametrize(("mode", "extras"), [("circular", EXTRAS), ("strict", ("postgate",))])
def test_opcheck_passes(device, mode, extras):
    tensors = operands((2, 3, 40), 9, extras, device=device)
    tensors["input"] = transposed(tensors["input"])
    for tensor in tensors.values():
        tensor.requires_grad_()
    arguments = (
        *(tensors.get(name) for name in ("input", "kernel", *EXTRAS)),
        mode,
        "auto",
        "fft",
        None,
    )
    results = torch.library.opcheck(torch.ops.halfwave.long_conv.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@every_mode
def test_one_graph_serves_every_length_and_kernel(device, mode):
    def eager(**tensors):
        return long_conv(**tensors, mode=mode)

    torch.compiler.reset()
    compiled = torch.compile(eager, fullgraph=True, dynamic=True, backend="aot_eager")
    with_gradients(compiled, operands((2, 3, 20), 11, device=device), torch.ones(2, 3, 20))
    tensors, grad_output = operands((4, 3, 300), 170, device=device), torch.randn(4, 3, 300)
    with torch.compiler.set_stance("fail_on_recompile"):
        results = with_gradients(compiled, tensors, grad_output)
    for name, expected in with_gradients(eager, tensors, grad_output).items():
        assert torch.equal(results[name], expected), name


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": torch.ones(3, 8)}, RuntimeError, r"\[batch, channels, length\]"),
        ({"input": torch.ones(2, 3, 8).long()}, NotImplementedError, "float"),
        ({"kernel": torch.ones(4, 5)}, RuntimeError, "3 channels"),
        ({"kernel": torch.ones(2, 2, 5)}, RuntimeError, "3 channels"),
        ({"kernel": torch.ones(3, 3, 5)}, RuntimeError, "batch of 2"),
        ({"kernel": torch.ones(3, 0)}, RuntimeError, "at least one tap"),
        ({"kernel": torch.ones(3, 5).half()}, RuntimeError, "kernel must have input's dtype"),
        ({"kernel": torch.ones(3, 5, device="meta")}, RuntimeError, "kernel must be on"),
        ({"pregate": torch.ones(2, 3, 7)}, RuntimeError, "pregate must have input's sizes"),
        ({"postgate": torch.ones(2, 3, 8).double()}, RuntimeError, "postgate must have input's"),
        ({"skip": torch.ones(3, 1)}, RuntimeError, r"skip must have sizes \[3\]"),
        ({"skip": 1.0}, TypeError, "'skip' must be Tensor"),
        ({"mode": "full"}, ValueError, "mode must be"),
        ({"cu_seqlens": torch.ones(2)}, RuntimeError, "int32 or int64 offsets"),
        ({"cu_seqlens": torch.tensor([0, 9])}, ValueError, "length of 8"),
        ({"cu_seqlens": torch.tensor([0, 5, 4, 8])}, ValueError, "never fall"),
        ({"cu_seqlens": torch.tensor([0, 8]), "mode": "circular"}, ValueError, "no cu_seqlens"),
        ({"precision": "fp12"}, ValueError, "precision must be"),
        ({"algorithm": "fused", "precision": "fp16"}, RuntimeError, "algorithm='fused' cannot"),
    ],
)
@pytest.mark.parametrize("function", [long_conv, halfwave.long_conv_error_bound])
def test_a_wrong_argument_is_named(function, change, error, message):
    with pytest.raises(error, match=message):
        function(**operands((2, 3, 8), 5) | change)
