"""fftconvolve against SciPy's conventions, and against float64."""

from functools import partial

import pytest
import torch

from halfwave import fftconvolve, fftconvolve_error_bound
from signal_support import LIMITS, exact_convolution, gaussian, results_and_references
from support import relative_error, widened

MODES = ["full", "same", "valid"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize(
    ("x", "y", "dims"),
    [
        ((), (), None),
        ((9,), (1,), None),
        ((9,), (4,), None),
        ((10,), (4,), None),
        ((10,), (5,), None),
        ((6,), (6,), None),
        ((9, 8), (4, 3), None),
        ((1, 10), (4, 3), None),
        ((6, 7, 8), (2, 5, 4), None),
        ((3, 6, 7, 8), (1, 2, 5, 4), None),
        ((9, 3), (4, 3), 0),
        ((7, 2, 8), (3, 2, 2), (-1, 0)),
    ],
)
def test_sizes_and_centring_are_scipys(mode, swap, x, y, dims):
    signal = pytest.importorskip("scipy.signal")
    for kinds in (2 * [torch.float64], 2 * [torch.complex128], [torch.float64, torch.complex128]):
        operands = list(map(gaussian, (y, x) if swap else (x, y), kinds))
        theirs = signal.fftconvolve(*(each.numpy() for each in operands), mode, dims)
        assert relative_error(fftconvolve(*operands, mode, dims=dims), torch.tensor(theirs)) < 1e-13


def test_same_with_an_even_filter():
    result = fftconvolve(torch.arange(1, 6), torch.tensor([1, 10]), "same")
    assert result.round().tolist() == [1, 12, 23, 34, 45]


@pytest.mark.parametrize(
    ("x", "y", "dims", "mode"),
    [
        ((2, 1, 300), (3, 40), [-1], "same"),
        ((2, 40), (3, 2, 300), [-1], "same"),
        ((20, 3, 2, 1), (7, 1, 2, 4), [-4], "valid"),
        ((2, 30, 6), (2, 5, 21), [-2, -1], "same"),
        ((2, 1, 14), (1, 6, 5), [-2, -1], "full"),
        ((3, 4, 5), (2, 9, 10, 11), [-3, -2, -1], "valid"),
    ],
)
@pytest.mark.parametrize("complex_x", [False, True])
@pytest.mark.parametrize("complex_y", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_broadcast_results_and_gradients_match_float64_within_the_bound(
    device, x, y, dims, mode, complex_x, complex_y, precision
):
    operands = [
        gaussian(shape, torch.complex64 if is_complex else torch.float32, device)
        for shape, is_complex in ((x, complex_x), (y, complex_y))
    ]
    options = {"mode": mode, "dims": dims}
    results, references, grad_output = results_and_references(
        partial(fftconvolve, precision=precision, **options),
        partial(exact_convolution, **options),
        operands,
    )
    bounds = fftconvolve_error_bound(
        *operands, precision=precision, grad_output=grad_output, **options
    )
    assert results[0].is_contiguous()
    for result, exact, bound in zip(results, references, bounds, strict=True):
        assert LIMITS[precision] / 50 < relative_error(result, exact) < LIMITS[precision]
        errors = torch.linalg.vector_norm(widened(result) - exact, dim=dims)
        assert bound.shape == errors.shape
        assert (errors <= bound.cpu()).all()
        if precision == "fp16":
            assert (bound.cpu() < 1000 * errors).all()


@pytest.mark.parametrize("narrow", [0, 1])
@pytest.mark.parametrize("sizes", [[(2, 1, 99), (3, 9)], [(3, 9), (2, 1, 99)]])
def test_only_the_narrower_operands_gradient_has_its_rounding_in_the_bound(device, sizes, narrow):
    operands = [gaussian(each, torch.float32, device) for each in sizes]
    operands[narrow] = operands[narrow].bfloat16()
    options = {"mode": "full", "dims": [-1]}
    results, references, grad_output = results_and_references(
        partial(fftconvolve, **options), partial(exact_convolution, **options), operands
    )
    bounds = fftconvolve_error_bound(*operands, grad_output=grad_output, **options)
    errors = (widened(results[1 + narrow]) - references[1 + narrow]).norm(dim=-1)
    assert (errors <= bounds[1 + narrow].cpu()).all()
    assert (bounds[1 + narrow].cpu() < 10 * errors).all()
    wide = (each.float() for each in operands)
    alike = fftconvolve_error_bound(*wide, grad_output=grad_output, **options)
    assert torch.equal(bounds[2 - narrow], alike[2 - narrow])


def test_bf16_images_keep_their_dtype(device):
    x, y = (gaussian(shape, torch.bfloat16, device) for shape in ((2, 3, 40, 40), (3, 9, 9)))
    result = fftconvolve(x, y, "same", dims=(-2, -1))
    assert result.dtype == torch.bfloat16
    assert (
        relative_error(result, exact_convolution(widened(x), widened(y), "same", [-2, -1])) < 4e-3
    )


def test_an_empty_batch():
    assert fftconvolve(torch.ones(0, 9), torch.ones(1, 4), dims=1).shape == (0, 12)


def test_it_compiles_with_dynamic_sizes():
    def loss(x, y):
        return fftconvolve(x, y, "same", dims=-1).abs().sum()

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for length in (20, 31):
        x, y = gaussian((2, 1, length), torch.complex128), gaussian((3, 6), torch.float64)
        leaves = x.requires_grad_(), y.requires_grad_()
        ours, eager = (torch.autograd.grad(each(*leaves), leaves) for each in (compiled, loss))
        assert max(map(relative_error, ours, eager)) < 1e-13


@pytest.mark.parametrize(
    ("x", "y", "options", "error", "cause"),
    [
        ((5, 3), (3, 5), {"mode": "valid"}, ValueError, "at least as large"),
        ((2, 5), (3, 5), {"dims": 1}, ValueError, "must broadcast"),
        ((2, 2, 2, 2), (2, 2, 2, 2), {}, ValueError, "at most three axes"),
        ((5,), (0,), {}, ValueError, "cannot be empty"),
        ((5, 5), (3, 3), {"dims": (1, -1)}, ValueError, "an axis twice"),
        ((5,), (3,), {"dims": ()}, ValueError, "must name an axis"),
        ((5,), (3,), {"dims": 1}, IndexError, "out of range"),
        ((5,), (3,), {"dims": 0.0}, TypeError, "'dims' must be"),
        ((5,), (3,), {"mode": "circular"}, ValueError, "mode must be"),
    ],
)
def test_bad_arguments_name_their_cause(x, y, options, error, cause):
    with pytest.raises(error, match=cause):
        fftconvolve(torch.ones(x), torch.ones(y), **options)
