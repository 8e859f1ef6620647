"""The tools that trace a model, and know only torch's own convolution."""

import traceback
import warnings
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

# These match the exact classes of layers, and would pass ours by without a word.
_FX_PASSES = {
    "torch.ao.quantization.quantize_fx": "FX quantisation",
    "torch.fx.experimental.optimization": "FX's fusion",
}


def wants_torchs_own(input: Any, precision: str) -> bool:
    """Whether the call is being exported to ONNX. Raises within a tool that cannot be served."""
    if is_dynamo_compiling():
        return False
    if isinstance(input, torch.fx.Proxy):
        for frame, _ in traceback.walk_stack(None):
            if tool := _FX_PASSES.get(frame.f_globals.get("__name__", "")):
                raise RuntimeError(
                    f"{tool} knows only torch's own layers: call halfwave.revert(model) first"
                )
    if not torch.onnx.is_in_onnx_export():
        return False
    if precision != "auto":
        message = (
            f"ONNX has no precision '{precision}': the model is exported with plain Conv nodes"
        )
        warnings.warn(message, stacklevel=1)
    return True
