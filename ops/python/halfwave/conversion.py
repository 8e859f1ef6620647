"""Switches a model between torch's convolutions and Halfwave's.

A layer keeps its identity and changes only its class, so its Parameters, hooks and state_dict stay.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.nn import Module
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils.parametrize import type_before_parametrizations

from halfwave import nn
from halfwave._subclass_layers import redirected
from halfwave.freezing import freeze
from halfwave.functional import check_settings, warn_if_simulated

Model = TypeVar("Model", bound=Module)
Chooser = Callable[[str, Module], bool]

CONVERTED: dict[type, type] = {
    torch.nn.Conv1d: nn.Conv1d,
    torch.nn.Conv2d: nn.Conv2d,
    torch.nn.Conv3d: nn.Conv3d,
    torch.nn.ConvTranspose1d: nn.ConvTranspose1d,
    torch.nn.ConvTranspose2d: nn.ConvTranspose2d,
    torch.nn.ConvTranspose3d: nn.ConvTranspose3d,
}
_STOCK: tuple[type[Module], ...] = tuple(CONVERTED)


def _obstacle(layer: Module) -> str | None:
    if isinstance(layer, nn.Converted):
        return None
    if isinstance(layer, LazyModuleMixin):
        return "it is lazy, so run the model first"
    if getattr(layer, "qconfig", None) is not None:
        return "it is being quantised"
    if hasattr(layer, "precision") or hasattr(layer, "algorithm"):
        return "it has its own attribute precision or algorithm, so use halfwave.override"
    return None


def is_convertible(module: Module) -> bool:
    return isinstance(module, _STOCK) and _obstacle(module) is None


def weight_shape(layer: Any) -> tuple[int, ...]:
    """Of a convertible layer. Reading a parametrized weight could change the layer's state."""
    whole, split = (layer.out_channels, layer.in_channels)[:: -1 if layer.transposed else 1]
    return whole, split // layer.groups, *layer.kernel_size


def can_gain(layer: Any) -> bool:
    """At some size, on some device. A transform saves only where many taps meet each sample."""
    steps = zip(layer.kernel_size, layer.stride, strict=True)
    taps = math.prod(math.ceil(size / stride) for size, stride in steps)
    depthwise = layer.in_channels == layer.out_channels == layer.groups
    return taps > (4 if depthwise else 9)


def convert_layer(layer: Module, precision: str = "auto", algorithm: str = "auto") -> None:
    if not isinstance(layer, nn.Converted):
        kind: type = type_before_parametrizations(layer)
        nn.become(layer, CONVERTED.get(kind) or redirected(kind))
    vars(layer).update(precision=precision, algorithm=algorithm)


def _chooser(layers: str | Chooser | None, has_settings: bool) -> Chooser:
    def by_default(name: str, layer: Any) -> bool:
        is_meant = has_settings and not name and max(layer.kernel_size) > 1
        return is_meant or isinstance(layer, nn.Converted) or can_gain(layer)

    if callable(layers):
        return layers
    if layers not in (None, "all"):
        raise ValueError(f"layers must be None, 'all' or a function of (name, module): {layers!r}")
    return by_default if layers is None else lambda _name, _layer: True


def convert(
    model: Model,
    *,
    layers: str | Chooser | None = None,
    precision: str = "auto",
    algorithm: str = "auto",
) -> Model:
    """Makes convolution layers in `model` run through Halfwave, in place. Returns `model`.

    Args:
        layers: None for those that can gain and those that are Halfwave's already; "all"; or a
            function of a layer's name and module, which says whether to take it.
    """
    if not isinstance(model, Module):
        raise TypeError(f"argument 'model' must be a torch.nn.Module, not {type(model).__name__}")
    check_settings(precision, algorithm)
    has_settings = (precision, algorithm) != ("auto", "auto")
    choose = _chooser(layers, has_settings)
    chosen: dict[str, Any] = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, _STOCK) and choose(name, layer)
    }
    if left := [f"'{name}': {why}" for name, each in chosen.items() if (why := _obstacle(each))]:
        warnings.warn(f"convert leaves some layers as they are: {'; '.join(left)}", stacklevel=2)
    elif has_settings and not chosen:
        message = "convert took no layer, so its settings change nothing: see its argument layers"
        warnings.warn(message, stacklevel=2)
    taken = list(filter(is_convertible, chosen.values()))
    for layer in taken:
        convert_layer(layer, precision, algorithm)
    for device in {each.device for layer in taken for each in layer.parameters()}:
        if warn_if_simulated(precision, device, stacklevel=2):
            break
    return model


def revert(model: Model) -> Model:
    """Makes every Halfwave layer in `model` torch's own again, in place. Returns `model`.

    Raises ValueError, and changes nothing, if one has "causal" padding, which torch lacks, or is
    of a subclass of Halfwave's, which would go on running through Halfwave.
    """
    layers = {name: each for name, each in model.named_modules() if isinstance(each, nn.Converted)}
    for name, layer in layers.items():
        try:
            layer.stock_class()
        except ValueError as error:
            raise ValueError(
                f"cannot revert layer '{name}' ({type(layer).__name__}): {error}"
            ) from None
    freeze(model, False)
    for layer in layers.values():
        layer.become_stock()
    return model
