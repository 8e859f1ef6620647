"""The general repair, on sizes that cut blocks short and on sums that are long."""

from functools import partial

import pytest
import torch

import halfwave
from promise_support import on_engines, on_the_cpu, with_gradients
from support import convolve, in_channels_last, stock

# The input, the weight and the options.
LAYERS = {
    "one row and column over": ((9, 24, 17, 25), (70, 24, 7, 7), {"padding": 3}),
    "two over": ((3, 8, 18, 10), (8, 8, 3, 5), {"padding": (1, 2)}),
    "a corner": ((1, 16, 11, 12), (16, 16, 9, 9), {"padding": 4}),
    "a line": ((10, 32, 77), (16, 16, 71), {"padding": 35, "groups": 2}),
    "a volume": ((2, 12, 5, 9, 10), (12, 12, 3, 5, 7), {"padding": (1, 2, 3)}),
    "gaps": ((2, 16, 7, 19, 17), (16, 16, 3, 5, 5), {"padding": 2, "stride": 2, "dilation": 2}),
    "folds": ((4, 24, 9, 10), (24, 24, 7, 7), {"padding": 3, "padding_mode": "reflect"}),
    "short filters": ((8, 6, 2000), (6, 1, 5), {"padding": 2, "stride": 2, "groups": 6}),
}


@on_engines("fft")
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_every_repaired_sum_is_exact(place, algorithm, layer, dtype):
    input_shape, weight_shape, options = LAYERS[layer]
    # A filter of integers has all its blocks flagged, and fp32 holds these sums exactly.
    input, weight = (torch.randint(-3, 4, shape).double() for shape in (input_shape, weight_shape))
    grad_output = torch.randint_like(stock(input, weight, **options), -3, 4)
    # Equal items with opposite gradients cancel, which has the weight's gradient flagged too.
    input, grad_output = torch.cat([input, input]), torch.cat([grad_output, -grad_output])
    grad_output[0].view(len(weight), -1)[:, -1] += 1
    exact = on_the_cpu(torch.float64, partial(stock, **options), (input, weight), grad_output)

    given = [each.to(place, dtype) for each in (input, weight, grad_output)]
    if dtype == torch.bfloat16:
        given = [in_channels_last(each) for each in given]
    leaves = [each.requires_grad_() for each in given[:2]]
    found = with_gradients(convolve(*leaves, algorithm=algorithm, **options), leaves, given[2])
    for result, reference in zip(found[:2], exact, strict=False):
        assert torch.equal(result.cpu(), reference.to(dtype))
    torch.testing.assert_close(found[2].cpu().double(), exact[2], rtol=0, atol=0.02)


@on_engines("fft")
def test_a_filter_that_is_not_finite_spoils_its_own_channel(place, algorithm):
    input, weight = (
        torch.randint(1, 4, shape).float() for shape in [(3, 24, 9, 18), (9, 24, 7, 7)]
    )
    weight[4, 5, 0, 6] = torch.inf
    output = convolve(input.to(place), weight.to(place), padding=3, algorithm=algorithm)
    exact = stock(input.double(), weight.double(), padding=3)
    torch.testing.assert_close(output.cpu().double(), exact, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("size", "taps"), [((1 << 19,) * 2, 31), ((1 << 13, 1 << 13, 1 << 12), 7)])
def test_a_plane_with_more_blocks_than_a_sum_can_count_is_planned(size, taps):
    input = torch.empty(1, 1, *size, device="meta")
    weight = input.new_empty(1, 1, *[taps] * len(size))
    assert halfwave.explain(input, weight, padding="same").output.seconds
