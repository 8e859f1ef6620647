"""Lets `FlopCounterMode` count a convolution as it counts torch's: by its direct sums."""

import math
from collections.abc import Sequence
from typing import Any

from torch.utils.flop_counter import conv_backward_flop, register_flop_formula

from halfwave._library import ops

Sizes = Sequence[int]


def _forward(input: Sizes, weight: Sizes, *_: Any, out_shape: Sizes) -> int:
    return 2 * math.prod(out_shape) * math.prod(weight[1:])


def _backward(
    grad_output: Sizes,
    input: Sizes,
    weight: Sizes,
    addend: Any,
    mask: Sequence[bool],
    *_: Any,
    **__: Any,
) -> int:
    """By torch's own formula, so that converting a model changes no count."""
    count: Any = conv_backward_flop
    sizes = [input, weight, None]
    unused = [None] * 4
    flops: int = count(grad_output, input, weight, *unused, False, None, None, mask, out_val=sizes)
    return flops


register_flop_formula(ops.convolution)(_forward)
register_flop_formula(ops.convolution_backward)(_backward)
