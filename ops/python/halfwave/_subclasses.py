"""Leaves to torch the tensor subclasses that define their own operators, and so know none of ours.

C++ cannot tell them from the tensors that torch traces with, which must see our operators.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from halfwave import _arguments

ORDINARY = frozenset({Tensor, torch.nn.Parameter, type(None), FakeTensor, FunctionalTensor})


def defines_operators(operand: Any) -> bool:
    return isinstance(operand, Tensor) and any(
        "__torch_dispatch__" in vars(base) or "__torch_function__" in vars(base)
        for base in type(operand).__mro__
        if issubclass(base, Tensor) and base not in ORDINARY
    )


def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    settings: tuple[Any, ...],
    transposed: bool,
) -> Tensor:
    """Calls what torch's own layer would."""
    stock: Callable[..., Tensor] = getattr(F, f"conv{'_transpose' * transposed}{rank}d")
    if transposed:
        return stock(input, weight, bias, *settings[:5])
    stride, padding, dilation, groups, mode = settings[:5]
    _, amounts, rule, steps, *_ = _arguments.settings(*settings)
    if rule == "causal" or (mode != "zeros" and rule in (None, "same")):
        ends: list[int] = []
        for axis in range(rank):
            reach = (weight.shape[2 + axis] - 1) * steps[axis % len(steps)]
            total = reach if rule else 2 * amounts[axis % len(amounts)]
            before = total if rule == "causal" else total // 2
            ends = [before, total - before, *ends]
        input, padding = F.pad(input, ends, "constant" if mode == "zeros" else mode), 0
    return stock(input, weight, bias, stride, padding, dilation, groups)
