"""Lets `torch.ao.quantization.fuse_modules`, which goes by exact classes, take converted layers."""

import copy
from collections.abc import Callable
from typing import Any

from torch.ao.quantization.fuser_method_mappings import _DEFAULT_OP_LIST_TO_FUSER_METHOD as FUSERS

from halfwave.conversion import CONVERTED, convert_layer


def _for_ours(fuse: Callable[..., Any]) -> Callable[..., Any]:
    def fuse_ours(is_qat: bool, layer: Any, *followers: Any) -> Any:
        stock = copy.copy(layer)
        stock.become_stock()
        fused = fuse(is_qat, stock, *followers)
        for each in fused.modules():
            if type(each) in CONVERTED:
                convert_layer(each, layer.precision, layer.algorithm)
        return fused

    return fuse_ours


for (_first, *_rest), _fuse in list(FUSERS.items()):
    if _first in CONVERTED:
        FUSERS[(CONVERTED[_first], *_rest)] = _for_ours(_fuse)
