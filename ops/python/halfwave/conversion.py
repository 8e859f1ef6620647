"""Switches a model between torch's convolutions and Halfwave's.

A layer keeps its identity and changes only its class, so its Parameters, hooks and state_dict stay.
"""

import warnings
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from halfwave import nn
from halfwave.freezing import freeze
from halfwave.functional import check_settings

Model = TypeVar("Model", bound=torch.nn.Module)

_CONVERTED: dict[type, type] = {
    torch.nn.Conv1d: nn.Conv1d,
    torch.nn.Conv2d: nn.Conv2d,
    torch.nn.Conv3d: nn.Conv3d,
    torch.nn.ConvTranspose1d: nn.ConvTranspose1d,
    torch.nn.ConvTranspose2d: nn.ConvTranspose2d,
    torch.nn.ConvTranspose3d: nn.ConvTranspose3d,
}
_STOCK = {ours: stock for stock, ours in _CONVERTED.items()}


def _kind(module: torch.nn.Module) -> type:
    kind: type = type_before_parametrizations(module)
    return kind


def _become(layer: torch.nn.Module, kind: type) -> None:
    if is_parametrized(layer):
        # torch made this layer a subclass, which its copies share, to hold the properties.
        kind = type(f"Parametrized{kind.__name__}", (kind,), dict(vars(type(layer))))
    layer.__class__ = kind


def is_convertible(module: torch.nn.Module) -> bool:
    """Whether `convert` takes this layer. A subclass may compute anything, so it takes none."""
    if _kind(module) in _CONVERTED:
        return not any(each.is_complex() for each in module.parameters())
    return _kind(module) in _STOCK


def weight_shape(layer: Any) -> tuple[int, ...]:
    """Of a convertible layer. Reading a parametrized weight could change the layer's state."""
    whole, split = (layer.out_channels, layer.in_channels)[:: -1 if layer.transposed else 1]
    return whole, split // layer.groups, *layer.kernel_size


def _subclassed(model: torch.nn.Module, bases: Iterable[type]) -> str:
    """Lists the layers whose classes derive from `bases`, and that `convert` does not take."""
    classes = tuple(bases)
    return ", ".join(
        f"'{name}' ({type(layer).__name__})"
        for name, layer in model.named_modules()
        if not is_convertible(layer) and isinstance(layer, classes)
    )


def convert(model: Model, *, precision: str = "auto", algorithm: str = "auto") -> Model:
    """Makes every convolution layer in `model`, transposed or not, run through Halfwave, in place.

    Layers that already do take the new settings. Subclasses and complex layers are left alone, with
    one warning that names them. Returns `model`.
    """
    check_settings(precision, algorithm)
    if names := _subclassed(model, _CONVERTED):
        message = f"convert leaves convolution subclasses and complex layers as they are: {names}"
        warnings.warn(message, stacklevel=2)
    for layer in filter(is_convertible, model.modules()):
        _become(layer, _CONVERTED.get(_kind(layer), _kind(layer)))
        vars(layer).update(precision=precision, algorithm=algorithm)
    return model


def revert(model: Model) -> Model:
    """Makes every Halfwave layer in `model` torch's own again, in place. Returns `model`.

    Raises ValueError, and changes nothing, if one has "causal" padding, which torch lacks, or is
    of a subclass, which would go on running through Halfwave.
    """
    if names := _subclassed(model, _STOCK):
        raise ValueError(f"cannot revert subclasses of Halfwave's layers: {names}")
    layers = {name: layer for name, layer in model.named_modules() if _kind(layer) in _STOCK}
    for name, layer in layers.items():
        if layer.padding == "causal":
            raise ValueError(f"cannot revert layer '{name}': torch has no 'causal' padding")
    freeze(model, False)
    for layer in layers.values():
        _become(layer, _STOCK[_kind(layer)])
        del layer.precision, layer.algorithm
    return model
