"""torch.func on a converted model, against the same transform of the stock one."""

import copy

import pytest
import torch
from torch import func, nn
from torch.utils._pytree import tree_leaves, tree_map

import halfwave
from support import relative_error

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def tangents(tree):
    return tree_map(lambda each: each.detach().flip(0).cos(), tree)


def stacked(tree):
    return tree_map(lambda each: torch.stack([each, each.flip(0), -2 * each]), tree)


def loss(run):
    return lambda *operands: run(*operands).sin().sum()


def only(names, weights):
    return {name: weights[name] for name in names}


# Each takes the model as a function of its weights and its input, and those two.
TRANSFORMS = {
    "grad": lambda run, w, x: func.grad(loss(run), (0, 1))(w, x),
    "jvp": lambda run, w, x: func.jvp(run, (w, x), tangents((w, x))),
    "vmap-inputs": lambda run, w, x: func.vmap(run, (None, 2))(w, stacked(x).movedim(0, 2)),
    "vmap-unbatched": lambda run, w, x: func.vmap(run, (None, 0))(w, x),
    "vmap-weights": lambda run, w, x: func.vmap(run, (0, None))(stacked(w), x),
    "vmap-biases": lambda run, w, x: func.vmap(run, (0, None))(
        stacked(only(["0.bias", "2.bias"], w)), x
    ),
    "per-sample-grad": lambda run, w, x: func.vmap(func.grad(loss(run)), (None, 0))(w, x),
    "jacrev": lambda run, w, x: func.jacrev(run, 1)(w, x[:1]),
    "jacfwd": lambda run, w, x: func.jacfwd(run)(only(["0.bias", "2.weight"], w), x),
    "hessian-product": lambda run, w, x: func.jvp(
        func.grad(loss(run), (0, 1)), (w, x), tangents((w, x))
    ),
    "grad-of-grad": lambda run, w, x: func.grad(
        lambda *both: sum(
            each.sin().sum() for each in tree_leaves(func.grad(loss(run), (0, 1))(*both))
        ),
        (0, 1),
    )(w, x),
    "functionalize": lambda run, w, x: func.functionalize(run)(w, x),
}


@pytest.mark.parametrize("algorithm", ["vendor", "auto"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_gives_the_stock_models_results(device, transform, algorithm):
    stock = nn.Sequential(
        nn.Conv2d(2, 4, 3, stride=2, padding=1, groups=2), nn.Tanh(), nn.ConvTranspose2d(4, 2, 3, 2)
    ).to(device, torch.float64)
    converted = halfwave.convert(copy.deepcopy(stock), algorithm=algorithm, layers="all")
    weights = {name: each.detach() for name, each in stock.named_parameters()}
    input = torch.randn(2, 2, 5, 4, device=device, dtype=torch.float64)

    def results(model):
        def run(weights, input):
            return func.functional_call(model, weights, (input,))

        return tree_leaves(TRANSFORMS[transform](run, weights, input))

    for result, expected in zip(results(converted), results(stock), strict=True):
        assert relative_error(result, expected) < 1e-12


@pytest.mark.parametrize(
    ("convolve", "taps"), [(halfwave.conv1d, (1, 1, 3)), (halfwave.long_conv, (1, 3))]
)
def test_an_empty_mapped_axis_is_refused(convolve, taps):
    with pytest.raises(ValueError, match="empty axis"):
        func.vmap(lambda x: convolve(x, torch.ones(taps), algorithm="fft"))(torch.ones(0, 2, 1, 9))
