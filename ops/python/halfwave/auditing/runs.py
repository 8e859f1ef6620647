"""Runs a model again and again from one state, and leaves it in that state."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from halfwave._measures import widened
from halfwave._state import contents, copied, preserved
from halfwave.auditing.calls import Call
from halfwave.auditing.interceptor import Interceptor
from halfwave.conversion import Chooser, is_convertible

# With a seed that users pick, the gradient could equal their input, which hides error.
_GRADIENT_SEED = 0x9E3779B9
_BYPASSED = "its weight is measured under another name: the model used it without calling the layer"


@dataclass(frozen=True)
class Sample:
    """A call, and the gradient that reached it."""

    call: Call
    grad_output: Tensor

    def results(self, precision: str, algorithm: str) -> tuple[Tensor, ...]:
        """The output, and the operands' gradients."""
        leaves = tuple(each.detach().requires_grad_() for each in self.call.operands)
        output = replace(self.call, operands=leaves).run(precision, algorithm)
        return output.detach(), *torch.autograd.grad(output, leaves, self.grad_output)


@dataclass(frozen=True)
class Recording:
    samples: dict[str, list[Sample]]
    skipped: dict[str, str]
    unreached: set[str]  # By the loss's gradient. Their samples have a Gaussian one.
    outputs: list[Tensor]
    device: str


def _floating_tensors(output: object) -> list[Tensor]:
    found = [each for each in contents(output) if isinstance(each, Tensor)]
    found = [each for each in found if each.is_floating_point() or each.is_complex()]
    if not found:
        raise ValueError(
            "audit needs a model that returns floating-point tensors, alone or in tuples, lists, "
            f"dicts or dataclasses, but found none in its {type(output).__name__}"
        )
    return found


def _values(output: object) -> list[Tensor]:
    # Copies, because an output may be part of the state that is about to be restored.
    return [widened(each.detach()).clone() for each in _floating_tensors(output)]


def _gaussian_like(tensor: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(_GRADIENT_SEED)
    dtype = torch.complex64 if tensor.is_complex() else torch.float32
    values = torch.randn(tensor.shape, dtype=dtype, generator=generator)
    return torch.empty_like(tensor).copy_(values)


def _projection(output: object) -> Tensor:
    parts = [widened(each.flatten()) for each in _floating_tensors(output)]
    values = torch.cat([part.to(parts[0].device) for part in parts])
    return (values @ _gaussian_like(values)).real


def _gradients(loss: Tensor, outputs: list[Tensor]) -> list[Tensor | None]:
    """None for a convolution that the loss does not depend on."""
    found: Sequence[Tensor | None] = [None] * len(outputs)
    # Those who train in fp16 scale their loss, as far as nothing overflows.
    has_fp16 = any(each.dtype.to_real() == torch.float16 for each in outputs)
    for exponent in range(32 if has_fp16 else 0, -1, -4) if loss.requires_grad else ():
        scaled = loss.double() * 2.0**exponent
        found = torch.autograd.grad(scaled, outputs, allow_unused=True, retain_graph=has_fp16)
        if all(each is None or each.isfinite().all() for each in found):
            break
    return [each if each is not None and each.any() else None for each in found]


class AuditedModel:
    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Sequence[Any],
        kwargs: Mapping[str, Any],
        choose: Chooser,
    ) -> None:
        self._model = model
        self._choose = choose
        self._arguments = inputs, dict(kwargs)

    @contextmanager
    def _run(self, convolve: Callable[[Call], Tensor]) -> Iterator[tuple[Any, dict[str, str]]]:
        """Gives the output and what was skipped. The model is restored when the block ends."""
        inputs, kwargs = copied(self._arguments)
        with preserved((self._model, inputs, kwargs)):
            interceptor = Interceptor(self._model, convolve, self._choose)
            with interceptor.active():
                output = self._model(*inputs, **kwargs)
            yield output, interceptor.skipped

    def outputs_with(self, convolve: Callable[[Call], Tensor]) -> list[Tensor]:
        """The model's floating-point outputs, when `convolve` computes its convolutions."""
        with torch.no_grad(), self._run(convolve) as (output, _):
            return _values(output)

    def record(self, loss: Callable[[Any], Tensor] | None) -> Recording:
        """Runs forward and backward with direct convolutions, keeping what each was given."""
        calls: list[Call] = []
        outputs: list[Tensor] = []
        weights: list[Tensor] = []

        def convolve(call: Call) -> Tensor:
            if torch.is_inference_mode_enabled():
                raise ValueError(
                    f"audit needs gradients, but the model runs convolution '{call.name}' under "
                    "torch.inference_mode; use torch.no_grad there"
                )
            weights.extend(call.operands[1:])
            calls.append(call.as_sample())
            outputs.append(call.run_baseline().requires_grad_())
            return outputs[-1].clone()  # The model may change it in place.

        with self._run(convolve) as (output, skipped):
            if not calls:
                reasons = "".join(f"; '{name}': {why}" for name, why in skipped.items())
                raise ValueError(
                    f"the model ran no convolution or transform that audit can measure{reasons}"
                )
            values = _values(output)
            gradients = _gradients((loss or _projection)(output), outputs)

        samples: dict[str, list[Sample]] = {}
        unreached = set()
        for call, result, gradient in zip(calls, outputs, gradients, strict=True):
            if gradient is None:
                unreached.add(call.name)
                gradient = _gaussian_like(result)
            samples.setdefault(call.name, []).append(Sample(call, gradient))
        for name, module in self._model.named_modules():
            if is_convertible(module) and name not in samples:
                bypassed = any(each is weight for each in module.parameters() for weight in weights)
                skipped.setdefault(name, _BYPASSED if bypassed else "these inputs did not call it")
        device = calls[0].operands[0].device
        device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        return Recording(samples, skipped, unreached, values, device_name)
