"""filter_bank against float64. On a GPU, short filters run its own kernel."""

from functools import partial

import pytest
import torch

from halfwave import filter_bank, filter_bank_error_bound
from signal_support import LIMITS, exact_bank, gaussian, results_and_references
from support import relative_error, widened

REAL, COMPLEX = torch.float32, torch.complex64
KINDS = [(REAL, REAL), (REAL, COMPLEX), (COMPLEX, REAL), (COMPLEX, COMPLEX)]
pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf")


def operands(kinds, device, signal=(2, 2001), filters=(3, 136)):
    return gaussian(signal, kinds[0], device), gaussian(filters, kinds[1], device)


def both(signal, filters, precision, **options):
    ours = partial(filter_bank, precision=precision, **options)
    return results_and_references(ours, partial(exact_bank, **options), (signal, filters))


@pytest.mark.parametrize("kinds", KINDS)
@pytest.mark.parametrize("power", [False, True])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_results_and_gradients_match_float64_within_the_bound(device, kinds, power, precision):
    signal, filters = operands(kinds, device)
    results, references, grad_output = both(signal, filters, precision, power=power)
    bounds = filter_bank_error_bound(
        signal, filters, power=power, precision=precision, grad_output=grad_output
    )
    assert results[0].dtype == (REAL if power or kinds == (REAL, REAL) else COMPLEX)
    assert results[0].is_contiguous()
    for result, exact, bound in zip(results, references, bounds, strict=True):
        # The lower limit shows that the precision is honoured.
        assert LIMITS[precision] / 50 < relative_error(result, exact) < LIMITS[precision]
        errors = (widened(result) - exact).norm(dim=-1)
        assert bound.shape == errors.shape
        assert (errors <= bound.cpu()).all()
    if precision != "fp32":
        assert (
            bounds.output.cpu() < 300 * (widened(results[0]) - references[0]).norm(dim=-1)
        ).all()


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("length", "taps"), [(1, 1), (5, 40), (864, 136), (3000, 1), (2500, 897), (2500, 898)]
)
@pytest.mark.parametrize("kinds", [(REAL, REAL), (COMPLEX, COMPLEX)])
def test_every_mode_at_any_length(device, mode, length, taps, kinds):
    signal, filters = operands(kinds, device, (2, 1, 2, length), (3, taps))
    results, references, _ = both(signal, filters, "auto", mode=mode)
    for result, exact in zip(results, references, strict=True):
        assert relative_error(result, exact) < LIMITS["fp32"]


@pytest.mark.parametrize(
    ("kinds", "power", "dtype", "limit"),
    [
        ((torch.float64, COMPLEX), False, torch.complex128, 1e-13),
        ((torch.complex128, torch.complex128), True, torch.float64, 1e-13),
        ((torch.bfloat16, torch.bfloat16), False, torch.bfloat16, 4e-3),
        ((torch.float16, torch.float16), True, torch.float16, 2e-3),
        ((torch.complex32, torch.float16), False, torch.complex32, 2e-3),
        ((torch.bfloat16, COMPLEX), False, COMPLEX, 2e-6),
        ((torch.int16, torch.int64), False, REAL, 2e-6),
    ],
)
@pytest.mark.parametrize("length", [2000, 2003])
def test_dtypes_are_promoted(device, kinds, power, dtype, limit, length):
    signal, filters = operands(kinds, device, (length,))
    with torch.autocast(device, torch.bfloat16):
        result = filter_bank(signal, filters, power=power)
    exact = exact_bank(widened(signal), widened(filters), power=power)
    assert result.dtype == dtype
    assert relative_error(result, exact) < limit
    bound = filter_bank_error_bound(signal, filters, power=power).output
    assert ((widened(result) - exact).norm(dim=-1) <= bound.cpu()).all()


def test_a_format_that_no_kernel_has_is_simulated(device):
    signal, filters = operands(KINDS[3], device, (300,), (2, 20))
    result = filter_bank(signal, filters, precision="e5m4")
    assert 1e-2 < relative_error(result, exact_bank(widened(signal), widened(filters))) < 1e-1


HARD = {
    "constant": torch.ones_like,
    "large mean": lambda x: x + 1000,
    "impulse": lambda x: x * (torch.arange(x.shape[-1]) == 1000),
    "tone": lambda x: torch.exp(0.3j * torch.arange(x.shape[-1])).expand_as(x),
    "tiny": lambda x: x * 1e-30,
    "subnormal": lambda x: x * 1e-41,
    "huge": lambda x: x * 1e30,
}


@pytest.mark.parametrize("name", HARD)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_hard_signals_stay_within_the_bound(device, name, precision):
    signal, filters = operands(KINDS[3], "cpu")
    filters[0] = 1  # All of a constant goes to one frequency, where this filter's gain peaks.
    filters[1] *= 1e-6
    signal, filters = HARD[name](signal).to(device), filters.to(device)
    result = filter_bank(signal, filters, precision=precision)
    exact = exact_bank(widened(signal), widened(filters))
    bound = filter_bank_error_bound(signal, filters, precision=precision).output.cpu()
    assert bound.isfinite().all()
    assert ((widened(result) - exact).norm(dim=-1) <= bound).all()
    if name not in ("tone", "subnormal"):
        assert relative_error(result, exact) < LIMITS[precision]


@pytest.mark.parametrize("kinds", [(REAL, REAL), (COMPLEX, COMPLEX)])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_what_is_not_finite_stays_with_its_item_or_filter(device, kinds, value):
    signal, filters = operands(kinds, device)
    clean = filter_bank(signal, filters, precision="fp16")
    signal[0, 1000] = value
    filters[2, 5] = value
    spoilt = filter_bank(signal, filters, precision="fp16")
    assert torch.equal(spoilt[1, :2], clean[1, :2])
    assert not spoilt[0, :, 1000 - 67 : 1000 + 69].isfinite().any()
    assert not spoilt[:, 2, 100:-100].isfinite().any()
    bound = filter_bank_error_bound(signal, filters, precision="fp16").output
    assert bound[0].isinf().all()
    assert bound[:, 2].isinf().all()


def test_views_and_lazy_conjugates(device):
    signal, filters = operands(KINDS[3], device, (700, 4), (40, 3))
    signal, filters = signal.t()[1:, 1::2].conj(), filters.t().conj()
    results, references, _ = both(signal, filters, "auto")
    for result, exact in zip(results, references, strict=True):
        assert relative_error(result, exact) < LIMITS["fp32"]


@pytest.mark.parametrize("kinds", [(torch.float64, torch.complex128), 2 * (torch.complex128,)])
@pytest.mark.parametrize("power", [False, True])
def test_second_derivatives(kinds, power):
    leaves = [each.requires_grad_() for each in operands(kinds, "cpu", (2, 7), (2, 4))]
    assert torch.autograd.gradgradcheck(partial(filter_bank, power=power), leaves, fast_mode=True)


@pytest.mark.parametrize(("items", "count"), [(0, 3), (2, 0)])
def test_no_items_or_no_filters(device, items, count):
    signal, filters = operands(KINDS[3], device, (items, 9), (count, 4))
    result = filter_bank(signal.requires_grad_(), filters.requires_grad_(), power=True)
    assert result.shape == (items, count, 9)
    assert not any(each.any() for each in torch.autograd.grad(result.sum(), (signal, filters)))
    assert filter_bank_error_bound(signal, filters).output.shape == (items, count)


def test_meta_tensors_and_tracing(device):
    signal, filters = operands(KINDS[3], device, (2, 50), (3, 8))
    planned = filter_bank(signal.to("meta"), filters.to("meta"), mode="full", power=True)
    assert (planned.shape, planned.dtype, planned.is_meta) == ((2, 3, 57), REAL, True)
    arguments = signal.requires_grad_(), filters.requires_grad_(), "valid", True, "auto"
    torch.library.opcheck(torch.ops.halfwave.filter_bank.default, arguments)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"signal": torch.ones(())}, ValueError, "signal must be"),
        ({"signal": torch.ones(2, 0)}, ValueError, "at least one sample"),
        ({"signal": [1.0]}, TypeError, "'signal' must be Tensor"),
        ({"filters": torch.ones(3)}, ValueError, r"filters must be \[count, taps\]"),
        ({"filters": torch.ones(3, 0)}, ValueError, "at least one tap"),
        ({"filters": torch.ones(1, 3, device="meta")}, RuntimeError, "on one device"),
        ({"mode": "causal"}, ValueError, "mode must be 'full', 'same' or 'valid'"),
        ({"precision": "half"}, ValueError, "precision"),
    ],
)
def test_bad_arguments_name_their_cause(change, error, cause):
    with pytest.raises(error, match=cause):
        filter_bank(**{"signal": torch.ones(9), "filters": torch.ones(2, 3)} | change)


@pytest.mark.parametrize("power", [False, True])
@pytest.mark.parametrize(
    "kinds",
    [
        (torch.bfloat16, REAL),
        (COMPLEX, torch.float16),
        (torch.float16, torch.bfloat16),
        (COMPLEX, torch.float64),
    ],
)
def test_the_bound_covers_a_gradients_return_to_a_narrower_dtype(device, kinds, power):
    signal, filters = operands(kinds, device, (2, 200), (3, 9))
    results, references, grad_output = both(signal, filters, "auto", power=power)
    bounds = filter_bank_error_bound(signal, filters, power=power, grad_output=grad_output)
    for result, exact, bound in zip(results, references, bounds, strict=True):
        assert bound.isfinite().all()
        assert ((widened(result) - exact).norm(dim=-1) <= bound.cpu()).all()


def test_the_bound_takes_an_operand_of_integers():
    norms = filter_bank_error_bound(torch.arange(9), torch.ones(2, 3), grad_output=torch.ones(2, 9))
    assert 0 < norms.grad_weight.min() <= norms.grad_weight.max() < 1


def test_the_bound_checks_its_gradient():
    with pytest.raises(ValueError, match="grad_output must be like the result"):
        filter_bank_error_bound(torch.ones(9), torch.ones(2, 3), grad_output=torch.ones(9, 2))


@pytest.mark.gpu
def test_many_filters_need_no_memory_for_their_products_and_repeat_their_bits():
    signal, filters = operands(KINDS[3], "cuda", (2, 20001), (1100, 33))
    run = partial(filter_bank, signal, filters, power=True, precision="fp16")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = run()
    assert torch.cuda.max_memory_allocated() - before - result.nbytes < 16e6
    some = [0, 500, 1023, 1024, 1099]
    exact = exact_bank(widened(signal), widened(filters[some]), power=True)
    assert relative_error(result[:, some], exact) < LIMITS["fp16"]
    assert all(torch.equal(run(), result) for _ in range(20))

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = run()
    graph.replay()
    assert torch.equal(replayed, result)


@pytest.mark.gpu
@pytest.mark.parametrize("kinds", [(REAL, REAL), (COMPLEX, COMPLEX)])
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("length", [20000, 20004, 20001])  # Each has its own way of storing.
def test_the_simulation_predicts_the_kernels_error(kinds, precision, length):
    signal, filters = operands(kinds, "cpu", (2, length))
    exact = exact_bank(widened(signal), widened(filters), power=True)
    run = partial(filter_bank, power=True, precision=precision)
    simulated = relative_error(run(signal, filters), exact)
    found = relative_error(run(signal.cuda(), filters.cuda()), exact)
    assert found == pytest.approx(simulated, rel=0.05)


@pytest.mark.gpu
def test_more_than_2_to_the_31_results():
    signal, filters = operands(KINDS[3], "cuda", (1 << 22,), (520, 16))
    result = filter_bank(signal, filters, power=True, precision="fp16")
    exact = exact_bank(widened(signal[-5000:]), widened(filters[-2:]), power=True)
    assert relative_error(result[-2:, -4000:], exact[:, -4000:]) < LIMITS["fp16"]
