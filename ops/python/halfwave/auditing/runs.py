"""Runs a model again and again from one state, without changing that state."""

import copy
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from halfwave.auditing.calls import Call, Interceptor
from halfwave.conversion import convert, is_convertible


@dataclass(frozen=True)
class Sample:
    """A call without its bias, which would dilute the error, and the gradient that reached it."""

    call: Call
    grad_output: Tensor


@dataclass(frozen=True)
class Recording:
    samples: dict[str, list[Sample]]
    skipped: dict[str, str]
    output: Tensor
    device: str


@contextmanager
def _same_random_numbers() -> Iterator[None]:
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with torch.random.fork_rng(gpus), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        yield


def _duplicate(model: torch.nn.Module) -> torch.nn.Module:
    # deepcopy refuses tensors that have a history, such as the weight that weight_norm computes.
    memo = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in tree_leaves(vars(module))
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, memo)


def _flatten(output: object) -> Tensor:
    tensors = [each for each in tree_leaves(output) if isinstance(each, Tensor)]
    parts = [each.flatten().double() for each in tensors if each.is_floating_point()]
    if not parts:
        raise ValueError(
            "audit needs a model that returns floating-point tensors, alone or in tuples, lists "
            f"or dicts, but found none in its {type(output).__name__}"
        )
    return torch.cat([part.to(parts[0].device) for part in parts])


def _gaussian_like(tensor: Tensor) -> Tensor:
    values = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0))
    return torch.empty_like(tensor).copy_(values)


def _projection(output: object) -> Tensor:
    values = _flatten(output)
    return values @ _gaussian_like(values)


def _gradients(loss: Tensor, outputs: list[Tensor]) -> list[Tensor]:
    """A convolution that the loss does not depend on gets a Gaussian gradient."""
    found: Sequence[Tensor | None] = [None] * len(outputs)
    if loss.requires_grad:
        found = torch.autograd.grad(loss, outputs, allow_unused=True)
    return [
        gradient if gradient is not None and gradient.any() else _gaussian_like(output)
        for gradient, output in zip(found, outputs, strict=True)
    ]


class Subject:
    def __init__(
        self, model: torch.nn.Module, inputs: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._model = model
        self._arguments = inputs, dict(kwargs)

    def _run(self, convolve: Callable[[Call], Tensor]) -> tuple[Any, dict[str, str]]:
        # Converted layers pass their padding mode to the convolution, where it can be seen.
        model = convert(_duplicate(self._model))
        inputs, kwargs = tree_map_only(Tensor, lambda each: each.detach().clone(), self._arguments)
        interceptor = Interceptor(model, convolve)
        with torch.compiler.set_stance("force_eager"), interceptor:
            return model(*inputs, **kwargs), interceptor.skipped

    def output_with(self, convolve: Callable[[Call], Tensor]) -> Tensor:
        """All of the model's outputs as one vector, when `convolve` computes its convolutions."""
        with _same_random_numbers(), torch.no_grad():
            return _flatten(self._run(convolve)[0])

    def record(self, loss: Callable[[Any], Tensor] | None) -> Recording:
        """Runs forward and backward with direct convolutions, keeping what each was given."""
        calls, outputs = [], []

        def convolve(call: Call) -> Tensor:
            input, weight = (each.detach().clone() for each in (call.input, call.weight))
            calls.append(replace(call, input=input, weight=weight, bias=None).to(call.dtype))
            outputs.append(call.run_directly().requires_grad_())
            return outputs[-1].clone()  # The model may change it in place.

        with _same_random_numbers():
            output, skipped = self._run(convolve)
            if not calls:
                reasons = "".join(f"; '{name}': {why}" for name, why in skipped.items())
                raise ValueError(f"the model ran no convolution that audit can measure{reasons}")
            values = _flatten(output).detach()
            gradients = _gradients((loss or _projection)(output), outputs)

        samples: dict[str, list[Sample]] = {}
        for call, gradient in zip(calls, gradients, strict=True):
            samples.setdefault(call.name, []).append(Sample(call, gradient))
        for name, module in self._model.named_modules():
            if is_convertible(module) and name not in samples:
                skipped.setdefault(name, "these inputs did not call it")
        device = calls[0].input.device
        device_name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        return Recording(samples, skipped, values, device_name)
