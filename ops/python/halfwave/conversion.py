"""Switches a model between torch's convolutions and Halfwave's.

A layer keeps its identity and changes only its class, so its Parameters, hooks and state_dict stay.
"""

from typing import TypeVar

import torch

from halfwave import nn
from halfwave.functional import check_settings

Model = TypeVar("Model", bound=torch.nn.Module)

_CONVERTED: dict[type, type] = {
    torch.nn.Conv1d: nn.Conv1d,
    torch.nn.Conv2d: nn.Conv2d,
    torch.nn.Conv3d: nn.Conv3d,
}
_STOCK = {ours: stock for stock, ours in _CONVERTED.items()}


def is_convertible(module: torch.nn.Module) -> bool:
    """Whether `convert` takes this layer. A subclass may compute anything, so it takes none."""
    return type(module) in _CONVERTED or type(module) in _STOCK


def convert(model: Model, *, precision: str = "auto", algorithm: str = "auto") -> Model:
    """Makes every Conv1d, Conv2d and Conv3d in `model` run through Halfwave, in place.

    Layers that already do take the new settings. Subclasses are left alone. Returns `model`.
    """
    check_settings(precision, algorithm)
    for layer in filter(is_convertible, model.modules()):
        layer.__class__ = _CONVERTED.get(type(layer), type(layer))
        vars(layer).update(precision=precision, algorithm=algorithm)
    return model


def revert(model: Model) -> Model:
    """Makes every Halfwave layer in `model` torch's own again, in place. Returns `model`.

    Raises ValueError, and changes nothing, if one has "causal" padding, which torch lacks.
    """
    layers = {name: layer for name, layer in model.named_modules() if type(layer) in _STOCK}
    for name, layer in layers.items():
        if layer.padding == "causal":
            raise ValueError(f"cannot revert layer '{name}': torch has no 'causal' padding")
    for layer in layers.values():
        layer.__class__ = _STOCK[type(layer)]
        del layer.precision, layer.algorithm
    return model
