"""Lets inference keep the filters' spectra, until a weight changes."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch.nn.utils.parametrize import is_parametrized
from torch.optim.optimizer import register_optimizer_step_post_hook

from halfwave._library import ops
from halfwave.nn import _Layer

Model = TypeVar("Model", bound=torch.nn.Module)

# The ids of frozen weights. A weak reference would stop torch from swapping a tensor.
_frozen: set[int] = set()


def _count_step(optimiser: torch.optim.Optimizer, *_: Any) -> None:
    """Fused optimisers change weights without counting the change, which a freeze would outlast."""
    if torch.compiler.is_compiling() or not _frozen:
        return
    for group in optimiser.param_groups:
        for weight in group["params"]:
            if id(weight) in _frozen and weight.grad is not None:
                _frozen.discard(id(weight))
                torch.autograd.graph.increment_version(weight)


@functools.cache
def _watch_optimisers() -> None:
    register_optimizer_step_post_hook(_count_step)


def freeze(model: Model, mode: bool = True) -> Model:
    """Lets inference keep the filters' spectra of Halfwave's layers. `mode=False` frees them.

    Recording a weight's gradient, or moving, loading or changing it, ends that for the layer. A
    change that torch does not count, such as one through `.data`, goes unseen: freeze again after
    it. Returns `model`.
    """
    for layer in model.modules():
        if isinstance(layer, _Layer) and not is_parametrized(layer, "weight"):
            ops.freeze.default(layer.weight, bool(mode))
            if mode:
                _watch_optimisers()
                _frozen.add(id(layer.weight))
            else:
                _frozen.discard(id(layer.weight))
    return model


@contextmanager
def set_aside(model: torch.nn.Module) -> Iterator[None]:
    """Meanwhile the model is not frozen, so training it does not end its freeze."""
    # Inference tensors cannot be trained, nor take other data.
    held = [
        (weight, weight.data)
        for weight in model.parameters()
        if id(weight) in _frozen and not weight.is_inference()
    ]
    try:
        for weight, data in held:
            weight.data = data[...]  # `.data` carries the freeze, and a view does not.
        yield
    finally:
        for weight, data in held:
            weight.data = data
