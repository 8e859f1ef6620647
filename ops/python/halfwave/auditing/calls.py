"""One convolution or transform that a model makes, and the ways in which it can be computed."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from halfwave import _stock, functional
from halfwave._measures import widened

DTYPES = {
    "fp64": torch.float64,
    "fp32": torch.float32,
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
}


def _copied(tensors: Any) -> Any:
    return tree_map_only(Tensor, lambda each: each.detach().clone(), tensors)


@dataclass(frozen=True)
class Call(ABC):
    name: str
    kind: str  # The function's name.
    convertible: bool  # Made by a layer that `convert` can take.
    operands: tuple[Tensor, ...]  # The input, and the weight if there is one.
    arguments: dict[str, Any]  # The rest, without the settings.
    settings: tuple[str, str]  # The precision and the algorithm that the model asked for.

    @abstractmethod
    def run(self, precision: str, algorithm: str) -> Tensor: ...

    @abstractmethod
    def run_baseline(self) -> Tensor:
        """What the other ways are compared with, in the whole model."""

    @abstractmethod
    def as_sample(self) -> "Call":
        """A copy that can be run outside the model, with no bias, which would dilute the error."""

    @abstractmethod
    def in_float64(self) -> "Call": ...


@dataclass(frozen=True)
class Convolution(Call):
    bias: Tensor | None

    @property
    def transposed(self) -> bool:
        return "transpose" in self.kind

    @property
    def dtype(self) -> torch.dtype:
        """Of the output, and of the operands once autocast has cast them."""
        input = self.operands[0]
        is_cast = input.is_floating_point() and input.dtype != torch.float64
        if is_cast and input.device.type != "meta" and torch.is_autocast_enabled(input.device.type):
            return torch.get_autocast_dtype(input.device.type)
        return input.dtype

    def to(self, dtype: torch.dtype) -> "Convolution":
        bias = None if self.bias is None else self.bias.to(dtype)
        return replace(self, operands=tuple(each.to(dtype) for each in self.operands), bias=bias)

    def options(self, precision: str, algorithm: str) -> dict[str, Any]:
        """The keywords of `explain` and `error_estimate`."""
        settings = {"precision": precision, "algorithm": algorithm, "transposed": self.transposed}
        return self.arguments | settings

    def run(self, precision: str, algorithm: str) -> Tensor:
        convolve: Callable[..., Tensor] = getattr(functional, self.kind)
        settings = {"precision": precision, "algorithm": algorithm}
        return convolve(*self.operands, self.bias, **self.arguments, **settings)

    def run_baseline(self) -> Tensor:
        """torch's own convolution, without TF32."""
        return self.run("fp32" if self.dtype.to_real() == torch.float32 else "auto", "direct")

    def run_natively(self, format: str) -> Tensor:
        """torch's own convolution of tensors cast to `format`, and cast back."""
        dtype = self.dtype
        with torch.autocast(self.operands[0].device.type, enabled=False):
            return self.to(DTYPES[format]).run_baseline().to(dtype)

    def as_sample(self) -> "Convolution":
        return replace(self, operands=_copied(self.operands), bias=None).to(self.dtype)

    def in_float64(self) -> "Convolution":
        return self.to(widened(self.operands[0].new_empty(0)).dtype)

    @property
    def is_real(self) -> bool:
        return not self.operands[0].is_complex()


@dataclass(frozen=True)
class Operation(Call):
    """A call of `torch.fft`, or of Halfwave's sequences, signals, transforms or Fourier layers."""

    function: Any
    autocast: torch.dtype | None

    def _run(self, precision: str | None, algorithm: str) -> Tensor:
        device = self.operands[0].device.type
        if device != "meta" and self.autocast and not torch.is_autocast_enabled(device):
            with torch.autocast(device, self.autocast):
                return self._run(precision, algorithm)
        if self.function not in _stock.TRANSFORMS:
            settings = {"precision": precision or self.settings[0]}
            settings |= {"algorithm": algorithm} if self.kind == "long_conv" else {}
            result: Tensor = self.function(*self.operands, **self.arguments, **settings)
        elif precision is None:
            result = self.function(*self.operands, **self.arguments)
        else:
            result = _stock.transform(self.function, self.operands, self.arguments, precision)
        return result

    def run(self, precision: str, algorithm: str) -> Tensor:
        return self.run_baseline() if algorithm == "own" else self._run(precision, algorithm)

    def run_baseline(self) -> Tensor:
        """As the model has it."""
        return self._run(None, self.settings[1])

    def as_sample(self) -> "Operation":
        arguments = self.arguments | ({"bias": None} if "bias" in self.arguments else {})
        return replace(self, operands=_copied(self.operands), arguments=_copied(arguments))

    def in_float64(self) -> "Operation":
        def wide(each: Tensor) -> Tensor:
            return widened(each) if each.is_floating_point() or each.is_complex() else each

        operands, arguments = tree_map_only(Tensor, wide, (self.operands, self.arguments))
        return replace(self, operands=operands, arguments=arguments, autocast=None)
