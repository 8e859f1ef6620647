"""The real transforms, and the arguments that `halfwave.fft` shares with `torch.fft`."""

import math
from functools import partial

import pytest
import torch

from halfwave import fft
from support import relative_error, run_python, widened

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support is experimental")

ALL = [f"{way}{kind}fft{rank}" for way in ("", "i") for kind in ("", "r") for rank in ("", 2, "n")]
# The least and the most relative error. A precision that is not honoured falls under the first.
ERRORS = {
    "auto": (1e-9, 5e-7),
    "fp64": (1e-9, 5e-8),
    "fp16": (2e-4, 1.5e-3),
    "bf16": (2e-3, 1.2e-2),
}


# Importing torch's tests changes its global flags, so another process does it.
SAVE_SAMPLES = """
import sys, torch
from torch.testing._internal.opinfo.definitions.fft import op_db

dtypes = torch.float32, torch.complex64, torch.float64, torch.bfloat16, torch.int32
def call(sample):
    return sample.input, sample.args, sample.kwargs
torch.save({
    info.name.removeprefix("fft."): (
        [call(each) for dtype in dtypes for each in info.sample_inputs("cpu", dtype)],
        [(call(e.sample_input), e.error_type, e.error_regex) for e in info.error_inputs("cpu")],
    )
    for info in op_db if info.error_inputs_func
}, sys.argv[1])
"""


@pytest.fixture(scope="module")
def torchs_samples(tmp_path_factory):
    path = tmp_path_factory.mktemp("samples") / "fft.pt"
    saved = run_python("-c", SAVE_SAMPLES, path)
    assert saved.returncode == 0, saved.stderr
    return torch.load(path, weights_only=False)


@pytest.mark.parametrize("name", ALL)
def test_torchs_own_samples_give_its_results_and_gradients(device, torchs_samples, name):
    samples = [
        each for each in torchs_samples[name][0] if name[0] != "r" or not each[0].is_complex()
    ]
    assert len(samples) > 20
    for given, arguments, keywords in samples:
        dtype, tracked = given.dtype, given.dtype != torch.int32
        input = given.to(device, copy=True).requires_grad_(tracked)
        wide = widened(input).requires_grad_()
        result = getattr(fft, name)(input, *arguments, **keywords)
        exact = getattr(torch.fft, name)(wide, *arguments, **keywords)
        narrow = torch.complex64 if exact.is_complex() else torch.float32
        assert result.dtype == (exact.dtype if dtype == torch.float64 else narrow)
        limit = 1e-14 if dtype == torch.float64 else 1e-6
        assert relative_error(result, exact) < limit
        if tracked:
            grad_output = torch.randn_like(result)
            (gradient,) = torch.autograd.grad(result, input, grad_output)
            (expected,) = torch.autograd.grad(exact, wide, widened(grad_output))
            assert gradient.dtype == dtype
            assert relative_error(gradient, expected) < (4e-3 if dtype.itemsize == 2 else limit)


@pytest.mark.parametrize("name", ALL)
def test_torchs_own_bad_samples_give_its_errors(torchs_samples, name):
    assert torchs_samples[name][1]
    for (input, arguments, keywords), kind, message in torchs_samples[name][1]:
        with pytest.raises(kind, match=message):
            getattr(fft, name)(input, *arguments, **keywords)


@pytest.mark.parametrize(
    ("name", "input", "options", "message"),
    [
        ("rfft", torch.ones(4) * 1j, {}, "expects a real input tensor"),
        ("rfft2", torch.ones(4, 4) * 1j, {}, "expects a real-valued input tensor"),
        ("irfft", torch.ones(1), {}, r"Invalid number of data points \(0\)"),
        ("fft", torch.ones(4), {"n": -1}, r"Invalid number of data points \(-1\)"),
        ("fft", torch.ones(4), {"dim": 1}, "Dimension out of range"),
        ("fftn", torch.ones(4, 4), {"dim": (0, -2)}, "dims must be unique"),
        ("fft2", torch.ones(4, 4), {"s": (4,)}, "must have the same length"),
        ("ifftn", torch.ones(4), {"s": (4, 4)}, "Got shape with 2 values"),
        ("rfftn", torch.ones(4), {"dim": ()}, "must transform at least one axis"),
        ("irfft2", torch.ones(4, 4), {"norm": "unit"}, "Invalid normalization mode"),
    ],
)
def test_other_bad_arguments_raise_as_torch_does(name, input, options, message):
    with pytest.raises((RuntimeError, IndexError), match=message) as stock:
        getattr(torch.fft, name)(input, **options)
    with pytest.raises(stock.type, match=message):
        getattr(fft, name)(input, **options)


def test_no_axes_and_an_out_tensor():
    input = torch.randn(3, 4)
    assert torch.equal(fft.fftn(input, dim=()), torch.fft.fftn(input, dim=()))
    out = torch.empty(0, dtype=torch.complex64)
    assert fft.rfft(input, out=out) is out
    assert torch.equal(out, fft.rfft(input))
    with pytest.raises(RuntimeError, match=r"out must be able to hold torch\.complex64"):
        fft.rfft(input, out=torch.empty(0))


SIZES = [(4096,), (250,), (14, 14), (90, 180), (360, 256), (7, 9), (421, 38), (12, 20, 62)]


@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_each_precision_is_honoured_both_ways_at_any_size(device, sizes, precision):
    least, most = ERRORS[precision]
    items = max(20000 // math.prod(sizes), 1) + 1
    options = {"s": sizes, "norm": "ortho" if len(sizes) == 2 else None}
    input = torch.randn(items, *sizes).to(device, torch.bfloat16)
    exact = torch.fft.rfftn(widened(input), **options)
    assert least < relative_error(fft.rfftn(input, **options, precision=precision), exact) < most
    # No real rows have such a spectrum, so a part of it must be ignored.
    spectrum = torch.randn(exact.shape, dtype=torch.complex64).to(device)
    before = spectrum.clone()
    exact = torch.fft.irfftn(widened(spectrum), **options)
    result = fft.irfftn(spectrum, **options, precision=precision)
    assert least < relative_error(result, exact) < most
    assert torch.equal(spectrum, before)


def test_even_rows_with_small_factors_take_our_passes():
    def plan(*sizes, precision="auto"):
        input = torch.empty(8, *sizes, dtype=torch.bfloat16, device="meta")
        return fft.explain(input, axes=len(sizes), real=True, precision=precision)

    assert plan(90, 180)[:2] == ("fused", "fp32")
    assert math.prod(plan(90, 180).radices[0]) == 90 * 90
    assert plan(512, 512, precision="fp16")[:2] == ("staged", "fp16")
    assert plan(7, 9).engine == plan(421, 38).engine == "vendor"


@pytest.mark.parametrize(
    ("given", "spectrum", "back"),
    [
        (torch.float16, torch.complex64, torch.float32),
        (torch.bool, torch.complex64, torch.float32),
        (torch.float64, torch.complex128, torch.float64),
    ],
)
def test_dtypes_with_and_without_autocast(device, given, spectrum, back):
    input = torch.randn(3, 10, 12).relu().to(device, given)
    for enabled in (False, True):
        with torch.autocast(device, torch.bfloat16, enabled=enabled):
            there = fft.rfft2(input)
            result = fft.irfft2(there)
        assert (there.dtype, result.dtype) == (spectrum, back)
        assert relative_error(result, input.double()) < 1e-6
    halves = fft.irfft2(there.to(torch.complex32))
    assert halves.dtype == torch.float16
    assert relative_error(halves, input.double()) < 1e-3


@pytest.mark.parametrize("precision", ["auto", "fp16"])
@pytest.mark.parametrize("sizes", [(64, 64), (512, 256), (35, 37)], ids=str)
def test_nothing_overflows_or_underflows_on_the_way_to_a_result_that_fits(device, sizes, precision):
    limit = ERRORS[precision][1] * 4
    scales = torch.tensor([1e-37, 1, 1e38], dtype=torch.float64).view(3, 1, 1)
    ones = torch.ones(3, *sizes, dtype=torch.float64)
    mean = fft.rfft2((ones * scales).to(device, torch.float32), norm="forward", precision=precision)
    flat = torch.ones(mean.shape) * scales
    pulse = fft.irfft2(flat.to(device, torch.complex64), sizes, precision=precision)
    for result in (mean, pulse):
        exact = torch.zeros_like(widened(result[0]))
        exact[0, 0] = 1
        assert max(relative_error(each, exact) for each in widened(result) / scales) < limit
    loud = torch.full(sizes, 60000, device=device, dtype=torch.float16)
    total = fft.rfft2(loud, precision=precision)[0, 0].real
    assert total.item() == pytest.approx(60000 * math.prod(sizes), rel=limit)


@pytest.mark.parametrize("length", [64, 63, 1031])
def test_a_spike_at_the_top_of_the_range_has_a_flat_spectrum(device, length):
    input = torch.zeros(length, device=device, dtype=torch.bfloat16)
    input[2] = 3e38
    assert relative_error(fft.rfft(input), torch.fft.rfft(widened(input))) < 1e-6
    assert relative_error(fft.fft(input), torch.fft.fft(widened(input))) < 1e-6


def test_out_follows_torchs_rules():
    input, out = torch.randn(8), torch.empty(5, dtype=torch.complex128)
    compiled = torch.compile(lambda: fft.rfft(input, out=out), fullgraph=True, backend="eager")
    assert relative_error(compiled(), torch.fft.rfft(input.double())) < 1e-6
    with pytest.raises(RuntimeError, match="must be on cpu"):
        fft.rfft(input, out=out.to("meta"))
    with pytest.raises(RuntimeError, match="cannot be differentiated"):
        fft.rfft(input.requires_grad_(), out=out)


def test_a_trace_warns_that_it_keeps_a_size():
    with pytest.warns(torch.jit.TracerWarning, match="value of s"):
        torch.jit.trace(lambda each: fft.irfft2(fft.rfft2(each), each.shape), torch.randn(4, 8))


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_a_bad_value_stays_in_its_plane(device, precision):
    input = torch.randn(50, 14, 14, device=device)
    clean = fft.rfft2(input, precision=precision)
    input[7, 3, 3] = math.nan
    spoilt = fft.rfft2(input, precision=precision)
    assert spoilt[7].isnan().all()
    spoilt[7] = clean[7]
    assert torch.equal(spoilt, clean)


def test_views_and_an_empty_batch(device):
    whole = torch.randn(1 + 6 * 20 * 8, device=device, dtype=torch.bfloat16)
    for view in (whole[1:].view(6, 20, 8), whole[1:].view(6, 20, 8).mT, whole[:8].expand(6, 4, 8)):
        for dim in ((1, 2), (1, 0)):
            exact = torch.fft.rfft2(widened(view), dim=dim)
            assert relative_error(fft.rfft2(view, dim=dim), exact) < 1e-6
    assert fft.irfft2(fft.rfft2(whole[:0].view(0, 4, 6))).shape == (0, 4, 6)


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("s", [(3, 4), (4, 5), (2, 1)], ids=str)
@pytest.mark.parametrize(("name", "dtype"), [("rfft2", torch.float64), ("irfft2", torch.cdouble)])
def test_derivatives(device, name, dtype, s, norm):
    input = torch.randn(2, 3, 4, dtype=dtype).to(device).requires_grad_()
    transform = partial(getattr(fft, name), s=s, norm=norm)
    assert torch.autograd.gradcheck(transform, input, fast_mode=True)
    assert torch.autograd.gradgradcheck(transform, input, fast_mode=True)


@pytest.mark.parametrize("precision", ["auto", "fp16", "e5m7"])
@pytest.mark.parametrize("sizes", [(20, 24), (256, 256), (9, 7)], ids=str)
def test_a_global_filter_has_torchs_gradients(device, sizes, precision):
    def results(module, input, weight, **options):
        leaves = input.requires_grad_(), weight.requires_grad_()
        output = module.irfft2(module.rfft2(input, **options) * weight, sizes, **options)
        return output, *torch.autograd.grad(output.square().sum(), leaves)

    input = torch.randn(3, *sizes, device=device)
    weight = torch.randn(sizes[0], sizes[1] // 2 + 1, dtype=torch.complex64, device=device)
    exact = results(torch.fft, widened(input), widened(weight))
    ours = results(fft, input, weight, precision=precision)
    limit = {"auto": 1e-6, "fp16": 3e-3, "e5m7": 2e-2}[precision]
    assert max(map(relative_error, ours, exact)) < limit


def filtered(module, x):
    spectrum = module.rfft2(x, s=(4, 6), dim=(0, -1), norm="ortho")
    return module.irfft(spectrum * spectrum.abs(), n=5, dim=0) + module.ifftn(x).real.sum()


def test_torch_func_transforms_them_as_it_does_torchs():
    input = torch.randn(3, 2, 5, dtype=torch.float64)

    def results(module):
        function = partial(filtered, module)
        return (
            torch.func.vmap(torch.func.grad(lambda x: function(x).pow(3).sum()), 1)(input),
            torch.func.hessian(lambda x: function(x).pow(2).sum())(input[:, 0]),
            torch.func.jacfwd(torch.func.jacfwd(function))(input[:, 0]),
            torch.func.functionalize(function)(input),
        )

    assert max(map(relative_error, results(fft), results(torch.fft))) < 1e-12


@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_they_compile_whole_at_changing_sizes(device, backend):
    def blur(module, x):
        return module.irfft2(0.5 * module.rfft2(x), s=x.shape[-2:]) + module.fft(x, 12).real.sum()

    torch.compiler.reset()
    compiled = torch.compile(partial(blur, fft), fullgraph=True, dynamic=True, backend=backend)
    for sizes in ((3, 8, 10), (4, 6, 9)):
        input = torch.randn(sizes, device=device, requires_grad=True)
        wide = widened(input).requires_grad_()
        result, exact = compiled(input), blur(torch.fft, wide)
        assert relative_error(result, exact) < 1e-5
        gradients = torch.autograd.grad(
            [result.square().sum(), exact.square().sum()], [input, wide]
        )
        assert relative_error(*gradients) < 1e-5


def test_opcheck_passes_on_the_inverse(device):
    input = torch.randn(3, 6, 5).to(device, torch.complex64).requires_grad_()
    arguments = input, 2, True, "ortho", "auto", 8, False
    results = torch.library.opcheck(torch.ops.halfwave.rfft.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(20, 48), (256, 256), (9, 7)], ids=str)
def test_a_graph_replays_the_same_bits(sizes):
    input = torch.randn(3, *sizes, device="cuda")

    def call():
        return fft.irfft2(fft.rfft2(input, precision="fp16"), sizes)

    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    input.normal_()
    graph.replay()
    assert torch.equal(result, call())
