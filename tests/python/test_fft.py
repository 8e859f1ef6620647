import math
import re

import pytest
import torch

from halfwave import fft
from support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")

NAMES = ("fft", "ifft", "fft2", "ifft2")
# The least and the most relative error. A precision that is not honoured falls under the first.
ERRORS = {
    "fp64": (0, 1e-14),
    "fp32": (1e-9, 1e-6),
    "fp16": (1e-4, 1e-3),
    "bf16": (1e-3, 8e-3),
    "e4m3": (1e-2, 1e-1),
}


def gaussian(*shape, device="cpu", dtype=torch.complex64):
    return torch.randn(shape, dtype=torch.complex128).to(device, dtype)


def wide(tensor):
    return tensor.detach().to(torch.complex128).cpu()


def error(result, exact):
    assert result.shape == exact.shape
    return float((wide(result) - exact).norm() / exact.norm())


def error_of(name, input, precision="auto", norm=None):
    result = getattr(fft, name)(input, norm=norm, precision=precision)
    assert result.is_contiguous()
    return error(result, getattr(torch.fft, name)(wide(input), norm=norm))


@pytest.mark.parametrize("norm", [None, "backward", "ortho", "forward"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("precision", ERRORS)
def test_each_precision_is_honoured(device, precision, name, norm):
    least, most = ERRORS[precision]
    input = gaussian(3, 20, 48, device=device, dtype=torch.complex128)
    assert least <= error_of(name, input, precision, norm) < most


# One stage, with and without padding; odd radices; up to four stages; two passes.
@pytest.mark.parametrize(
    "length", [2, 13, 32, 105, 256, 961, 1000, 3000, 4096, 16384, 83521, 2**20]
)
def test_lengths_with_small_factors_take_matrix_stages(device, length):
    input = gaussian(max(20000 // length, 1) + 1, length, device=device, dtype=torch.complex32)
    plan = fft.explain(input, precision="fp16")
    on_gpu = "fused" if len(plan.radices) == 1 else "staged"
    assert plan.engine == (on_gpu if device == "cuda" else "simulated")
    assert math.prod(math.prod(radices) for radices in plan.radices) == length
    assert 1e-4 < error_of("fft", input, "fp16") < 1e-3
    assert 1e-4 < error_of("ifft", input, "fp16", "ortho") < 1e-3


@pytest.mark.parametrize("shape", [(1, 48), (48, 1), (7, 3), (256, 256), (8192, 6)], ids=str)
def test_planes_of_any_shape(device, shape):
    input = gaussian(3, *shape, device=device, dtype=torch.complex32)
    assert 1e-4 < error_of("fft2", input, "fp16") < 1e-3


@pytest.mark.parametrize("precision", ["fp16", "bf16", "e4m3"])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("ifft", (1009,)),
        ("ifft", (4099,)),
        ("fft2", (37, 16)),
        ("fft2", (421, 421)),
        ("fftn", (6, 41, 10)),
    ],
)
def test_other_lengths_are_transformed_in_the_precision_too(device, name, shape, precision):
    input = gaussian(max(20000 // math.prod(shape), 1), *shape, device=device)
    plan = fft.explain(input, axes=len(shape), precision=precision)
    assert plan.precision == precision
    on_gpu = "staged" if shape == (4099,) else "fused"
    assert plan.engine == (on_gpu if device == "cuda" and precision != "e4m3" else "simulated")
    options = {} if name == "ifft" else {"dim": tuple(range(1, input.dim()))}
    result = getattr(fft, name)(input, **options, precision=precision)
    found = error(result, getattr(torch.fft, name)(wide(input), **options))
    # Rounding only the input would give 0.42 of a roundoff.
    roundoff = {"fp16": 2**-11, "bf16": 2**-8, "e4m3": 2**-4}[precision]
    assert 0.5 * roundoff < found < 3 * roundoff


def test_auto_leaves_other_lengths_to_the_vendor(device):
    halves = gaussian(50, 1009, device=device, dtype=torch.complex32)
    assert fft.explain(halves) == ("vendor", "fp32", [])
    assert error_of("fft", halves) < 3e-4


def test_one_point_is_only_rounded(device):
    input = gaussian(50, 1, device=device)
    assert 1e-3 < error_of("fft", input, "bf16") < 2e-3


@pytest.mark.parametrize(
    ("given", "result", "limit"),
    [
        (torch.complex32, torch.complex32, 1e-3),
        (torch.complex64, torch.complex64, 1e-6),
        (torch.complex128, torch.complex128, 1e-14),
        (torch.float16, torch.complex64, 1e-6),
        (torch.bfloat16, torch.complex64, 1e-6),
        (torch.float32, torch.complex64, 1e-6),
        (torch.float64, torch.complex128, 1e-14),
        (torch.int64, torch.complex64, 1e-6),
    ],
)
def test_dtypes(device, given, result, limit):
    input = (10 * torch.randn(2, 48)).to(device, given)
    for precision in ("auto", "fp64", "fp16", "bf16"):
        assert fft.fft(input, precision=precision).dtype == result
    assert fft.fft(input.to("meta")).dtype == result
    assert error_of("fft", input) < limit
    assert error_of("fft", input, "bf16") < 8e-3


def test_auto_takes_tensor_cores_and_never_simulates():
    halves = torch.empty(4, 1000, dtype=torch.complex32)
    assert fft.explain(halves) == ("vendor", "fp32", [])
    assert fft.explain(halves.to("meta"))[:2] == ("fused", "fp16")
    assert fft.explain(torch.empty(2**20, device="meta"), precision="bf16")[:2] == (
        "staged",
        "bf16",
    )
    assert fft.explain(halves.to("meta"), precision="e4m3")[:2] == ("simulated", "e4m3")


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(("dtype", "power"), [(torch.complex64, 30), (torch.complex128, 250)])
def test_each_item_has_its_own_scale(device, dtype, power, precision):
    scales = torch.tensor([10.0**-power, 1, 10.0**power], dtype=torch.float64).view(3, 1, 1)
    input = (gaussian(3, 20, 48, dtype=torch.complex128) * scales).to(device, dtype)
    results = wide(fft.fft2(input, precision=precision)) / scales
    for result, exact in zip(results, torch.fft.fft2(wide(input) / scales), strict=True):
        assert error(result, exact) < ERRORS[precision][1]


def test_no_stage_overflows_where_the_result_fits(device):
    loud = torch.full((2, 4096), 60000 + 60000j).to(device, torch.complex32)
    assert error_of("ifft", loud, "fp16") < 1e-3
    # A chirp's spectrum is flat, but a stage on its own can gather it.
    chirp = 60000 * torch.exp(1j * math.pi * torch.arange(4096.0).double() ** 2 / 4096)
    assert error_of("fft", chirp.to(device, torch.complex32), "fp16", "ortho") < 1e-3


@pytest.mark.parametrize("precision", ["auto", "fp64", "fp16", "bf16", "e4m3"])
@pytest.mark.parametrize(
    ("name", "norm"), [("ifft", None), ("fft", "forward"), ("fft", "ortho"), ("ifft2", "ortho")]
)
@pytest.mark.parametrize(("dtype", "value"), [(torch.complex64, 1e36), (torch.complex128, 1e306)])
@pytest.mark.parametrize("length", [1024, 1021])
def test_a_scaled_transform_overflows_only_where_its_result_does(
    device, length, dtype, value, name, norm, precision
):
    ones = torch.ones(4, length, dtype=torch.complex128)
    result = getattr(fft, name)((value * ones).to(device, dtype), norm=norm, precision=precision)
    limit = ERRORS["fp32" if precision in ("auto", "fp64") else precision][1]
    assert error(wide(result) / value, getattr(torch.fft, name)(ones, norm=norm)) < limit


@pytest.mark.parametrize("beside", [1, 1e36])
def test_a_quiet_item_does_not_underflow_under_the_scale(device, beside):
    scales = torch.tensor([[1e-37], [beside]], dtype=torch.float64)
    result = fft.ifft(scales.expand(2, 2**20).to(device, torch.complex64))
    impulse = torch.zeros(2, 2**20, dtype=torch.complex128).index_fill_(1, torch.tensor(0), 1)
    assert error(wide(result) / scales, impulse) < 1e-6


def test_nor_does_its_gradient(device):
    input = gaussian(1024, device=device).requires_grad_()
    (gradient,) = torch.autograd.grad(fft.ifft(input), input, torch.full_like(input, 1e36))
    assert error(gradient, 1e36 * torch.eye(1024, dtype=torch.complex128)[0]) < 1e-6


def test_small_halves_keep_their_digits(device):
    input = (1e-4 * gaussian(4, 4096)).to(device, torch.complex32)
    assert error_of("fft", input, "fp16") < 1e-3


@pytest.mark.parametrize("dtype", [torch.complex32, torch.complex64])
@pytest.mark.parametrize("poison", [math.nan, math.inf])
def test_a_bad_value_stays_in_its_line(device, dtype, poison):
    input = gaussian(9, 105)
    clean = wide(fft.fft(input.to(device, dtype), precision="fp16"))
    input[4, 17] = poison
    spoilt = wide(fft.fft(input.to(device, dtype), precision="fp16"))
    assert not spoilt[4].isfinite().any()
    spoilt[4] = clean[4]
    assert torch.equal(spoilt, clean)


def test_views_are_read_and_left_unchanged(device):
    whole = gaussian(1 + 20 * 48, device=device, dtype=torch.complex32)
    before = wide(whole)
    misaligned = whole[1:].view(20, 48)
    for view in (misaligned, misaligned.t(), misaligned.conj(), whole[:48].expand(20, 48)):
        assert error_of("fft2", view, "fp16") < 1e-3
    for precision in ("fp16", "fp32"):
        for view in (whole[:960].view(20, 48), whole[:1].view(1, 1)):
            fft.fft2(view, precision=precision).zero_()
    assert torch.equal(wide(whole), before)


def test_an_empty_batch(device):
    assert fft.fft2(torch.empty(0, 4, 6, device=device), precision="fp16").shape == (0, 4, 6)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_derivatives(dtype, name, norm):
    input = torch.randn(2, 3, dtype=dtype, requires_grad=True)

    def transform(x):
        return getattr(fft, name)(x, norm=norm)

    assert torch.autograd.gradcheck(transform, input, fast_mode=True)
    assert torch.autograd.gradgradcheck(transform, input, fast_mode=True)


@pytest.mark.parametrize(("name", "norm"), [("fft", None), ("ifft2", None), ("ifft", "ortho")])
def test_torch_func_transforms_them_as_it_does_torchs(name, norm):
    input, weights = torch.randn(4, 3, 5, dtype=torch.float64), wide(gaussian(4, 5))

    def results(module):
        def transform(x):
            return getattr(module, name)(x, norm=norm)

        def loss(x):
            return (transform(x) * weights).real.pow(3).sum()

        return (
            torch.func.vmap(torch.func.grad(loss), 1)(input),
            torch.func.hessian(loss)(input[:, 0]),
            torch.func.jvp(transform, (input,), (input.flip(0),))[1],
        )

    assert max(map(error, results(fft), results(torch.fft))) < 1e-13
    with pytest.raises(ValueError, match="beside the mapped one"):
        torch.func.vmap(getattr(fft, name))(torch.ones(4))


@pytest.mark.parametrize("dtype", [torch.complex32, torch.complex64, torch.bfloat16])
def test_gradients_take_the_same_precision(device, dtype):
    input = torch.randn(4, 256).to(device, dtype).requires_grad_()
    output = fft.fft(input, precision="bf16")
    grad_output = gaussian(4, 256, device=device, dtype=output.dtype)
    output.backward(grad_output)
    exact = torch.fft.ifft(wide(grad_output), norm="forward")
    assert input.grad.dtype == dtype
    assert 2e-3 < error(input.grad, exact if dtype.is_complex else exact.real) < 8e-3


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("length", [1000, 2**17])
def test_the_simulation_predicts_the_kernel(length, precision):
    input = gaussian(2**18 // length, length)
    measured = error_of("fft", input.cuda(), precision)
    assert measured == pytest.approx(error_of("fft", input, precision), rel=0.03)


@pytest.mark.gpu
def test_a_graph_replays_the_same_bits():
    input = gaussian(20, 48, device="cuda")
    fft.fft2(input, precision="fp16")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fft.fft2(input, precision="fp16")
    input.copy_(gaussian(20, 48))
    graph.replay()
    assert torch.equal(result, fft.fft2(input, precision="fp16"))


@pytest.mark.gpu
def test_more_than_2_to_the_31_points():
    if torch.cuda.mem_get_info()[0] < 20 << 30:
        pytest.skip("needs 20 GiB")
    lines = gaussian(3, 4096, device="cuda", dtype=torch.complex32)
    result = fft.fft(lines.view(torch.int32).repeat(175000, 1).view(torch.complex32))
    assert torch.equal(wide(result[-3:]), wide(fft.fft(lines)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_opcheck_passes(device, dtype):
    input = torch.randn(20, 48, device=device, dtype=dtype, requires_grad=True)
    results = torch.library.opcheck(
        torch.ops.halfwave.fft.default, (input, 2, True, "ortho", "fp16")
    )
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: fft.fft(torch.ones(())), ValueError, "at least 1 axis"),
        (lambda: fft.fft2(torch.ones(4)), ValueError, "at least 2 axes"),
        (lambda: fft.fft2(torch.ones(0, 4)), ValueError, "must not be empty"),
        (lambda: fft.fft(torch.ones(4), norm="none"), ValueError, "norm must be"),
        (lambda: fft.fft(torch.ones(4), precision="fp7"), ValueError, "precision must be"),
        (lambda: fft.explain(torch.ones(2, 2, 2), axes=0), ValueError, "axes must be"),
        (lambda: fft.fft([1.0]), TypeError, "'input' must be Tensor"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_the_example_in_the_docs_runs(capsys):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/guide/fft.md").read_text(), re.DOTALL
    )
    exec(example)
    assert "engine='simulated'" in capsys.readouterr().out
