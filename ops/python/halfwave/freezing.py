"""Lets inference keep the filters' spectra."""

from typing import TypeVar

import torch
from torch.nn.utils.parametrize import is_parametrized

from halfwave._library import ops
from halfwave.nn import Converted

Model = TypeVar("Model", bound=torch.nn.Module)


def freeze(model: Model, mode: bool = True) -> Model:
    """Lets Halfwave's layers keep their filters' spectra. `mode=False` frees them.

    Each call checks the weight's values, and makes the spectra again if they have changed. Moving
    or replacing a weight ends its freeze. Returns `model`.
    """
    for layer in model.modules():
        if isinstance(layer, Converted) and not is_parametrized(layer, "weight"):
            ops.freeze.default(layer.weight, bool(mode))
    return model
