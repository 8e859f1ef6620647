"""A case's tensors, the calls that are timed on them, and their float64 results."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from benchmark.cases import Case
from benchmark.meters import Call
from benchmark.peers import Way, fft_convolve

LAYOUTS = ("contiguous", "channels-last")

_CHECKED_CHANNELS = 8
_RESULTS = {"output": 1, "grad_input": 1, "grad_weight": 0}  # The channel axis of each.


def in_layout(tensor: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return tensor.detach()
    return tensor.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


class Workload:
    def __init__(self, case: Case, device: str, dtype: torch.dtype) -> None:
        generator = torch.Generator(device).manual_seed(0)

        def gaussian(*shape: int, scale: float = 1) -> Tensor:
            return torch.randn(shape, device=device, generator=generator).mul_(scale).to(dtype)

        self.case = case
        self.input = gaussian(case.batch, case.channels, *case.size)
        self.weight = gaussian(*case.weight_shape, scale=math.prod(case.weight_shape[1:]) ** -0.5)
        self.grad_output = gaussian(case.batch, case.weight_shape[0], *case.size)

    @cached_property
    def _exact(self) -> list[Tensor]:
        input = self._checked(self.input, 1).requires_grad_()
        weight = self._checked(self.weight, 0).requires_grad_()
        output = fft_convolve(self.case, torch.float64, input, weight)
        gradients = torch.autograd.grad(output, (input, weight), self._checked(self.grad_output, 1))
        return [output.detach(), *gradients]

    def _checked(self, tensor: Tensor, axis: int) -> Tensor:
        """In float64. Depthwise channels are independent, so a few, first to last, will do."""
        if self.case.depthwise:
            count = min(_CHECKED_CHANNELS, self.case.channels)
            picked = torch.linspace(0, self.case.channels - 1, count, device=tensor.device)
            tensor = tensor.index_select(axis, picked.round().long())
        return tensor.detach().double()

    def call(self, way: Way, backward: bool) -> Call:
        input, weight, grad_output = (
            in_layout(tensor, way.channels_last)
            for tensor in (self.input, self.weight, self.grad_output)
        )
        leaves = input.requires_grad_(backward), weight.requires_grad_(backward)

        def results() -> list[Tensor]:
            output = way.convolve(*leaves)
            return [output, *(torch.autograd.grad(output, leaves, grad_output) if backward else ())]

        autotuned = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)
        return autotuned(results) if way.autotunes else results

    def least_traffic(self, backward: bool) -> int:
        """Bytes moved if each pass touches its operands and results once."""
        operands = self.input.nbytes + self.weight.nbytes
        output = self.grad_output.nbytes
        return 3 * operands + 2 * output if backward else operands + output

    def errors(self, results: Sequence[Tensor]) -> dict[str, float | None]:
        """Relative L2 errors against float64; None for a result that is not finite throughout."""
        return {
            name: _relative(self._checked(result, axis), exact) if result.isfinite().all() else None
            for (name, axis), result, exact in zip(
                _RESULTS.items(), results, self._exact, strict=False
            )
        }

    def rounding_errors(self) -> dict[str, float | None]:
        """The least errors that results in this dtype can have."""
        return {
            name: _relative(exact.to(self.input.dtype).double(), exact)
            for name, exact in zip(_RESULTS, self._exact, strict=True)
        }


def _relative(result: Tensor, exact: Tensor) -> float:
    return float((result - exact).norm() / exact.norm())
