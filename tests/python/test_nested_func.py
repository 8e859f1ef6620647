"""Derivatives of derivatives under torch.func, against the same of torch's own functions."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import func

import halfwave
from sequence_support import by_definition

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def by_name(function):
    names = "input", "kernel", "pregate", "postgate", "skip"
    return lambda *operands: function(**dict(zip(names, operands, strict=False)))


def as_reals(transform):
    return lambda input: torch.view_as_real(transform(input))


def input_gradient(convolve):
    return lambda x, w, dy: func.vjp(lambda each: convolve(each, w), x)[1](dy)[0]


LINES, TAPS = (2, 2, 6), (2, 2, 3)
# Ours, torch's, and the operands' sizes.
FUNCTIONS = {
    "conv": (partial(halfwave.conv1d, algorithm="fft"), F.conv1d, [LINES, TAPS, (2,)]),
    "direct": (partial(halfwave.conv1d, algorithm="direct"), F.conv1d, [LINES, TAPS]),
    "transposed": (halfwave.conv_transpose1d, F.conv_transpose1d, [LINES, TAPS, (2,)]),
    "gradient": (*map(input_gradient, (halfwave.conv1d, F.conv1d)), [LINES, TAPS, (2, 2, 4)]),
    "long_conv": (
        *map(by_name, (halfwave.long_conv, partial(by_definition, mode="causal"))),
        [LINES, (2, 3), LINES, LINES, (2,)],
    ),
    "round_to": (partial(halfwave.round_to, format="fp64"), torch.clone, [LINES]),
    "fft": (*map(as_reals, (halfwave.fft.fft, torch.fft.fft)), [LINES]),
}


def jvp(function):
    return lambda at: func.jvp(function, (at,), (torch.ones_like(at),))[1]


NESTINGS = [
    (func.jacfwd, func.jacfwd),
    *itertools.product((jvp, func.grad), repeat=3),
]


def derivative(nesting, function, operands, varied):
    def along_a_curve(at):
        moved = [(at * each).sin() if i in varied else each for i, each in enumerate(operands)]
        return function(*moved).sin().sum()

    for transform in nesting:
        along_a_curve = transform(along_a_curve)
    return along_a_curve(operands[0].new_tensor(0.7))


def assert_matches_torch(name, nesting, varied, device):
    ours, stock, sizes = FUNCTIONS[name]
    operands = [torch.randn(each, dtype=torch.float64).to(device) for each in sizes]
    result, exact = (derivative(nesting, each, operands, varied) for each in (ours, stock))
    torch.testing.assert_close(result, exact, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize("nesting", NESTINGS, ids=lambda all: "-".join(f.__name__ for f in all))
@pytest.mark.parametrize("name", FUNCTIONS)
def test_transforms_nest_in_any_order(device, name, nesting):
    assert_matches_torch(name, nesting, range(5), device)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_forward_mode_nests_where_only_some_operands_vary(device, name):
    places = range(len(FUNCTIONS[name][2]))
    for varied in itertools.combinations_with_replacement(places, 2):
        assert_matches_torch(name, (jvp, jvp), varied, device)


@pytest.mark.parametrize("convolve", [halfwave.filter_bank, halfwave.fftconvolve])
@pytest.mark.parametrize("inner", [False, True])
def test_banks_refuse_a_tangent_of_either_level(convolve, inner):
    def of_outer(outer):
        return jvp(lambda at: at * convolve((at if inner else outer) * signal, filters).sum())(one)

    signal, filters, one = torch.randn(2, 9), torch.randn(2, 3), torch.tensor(1.0)
    with pytest.raises(RuntimeError, match=r"functorch|jvp"):
        jvp(of_outer)(one)
