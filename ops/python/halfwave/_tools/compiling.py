"""Under `torch.compile`, a call that goes to `direct` is torch's own convolution.

Inductor can then fuse it and lay it out. Direct convolution is right at every size, so the sizes of
the first call decide, and no guard is added.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._guards import TracingContext
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from halfwave import _subclasses, nn
from halfwave._library import ops


def _first_call(tensor: Tensor | None) -> Tensor | None:
    """A fake tensor with fixed sizes, unless they depend on data."""
    if tensor is None:
        return None
    lengths: list[Any] = [*tensor.shape, *tensor.stride()]
    hints = [each.node.hint if isinstance(each, torch.SymInt) else each for each in lengths]
    if None in hints:
        return None
    fixed = tensor.new_empty_strided(hints[: tensor.dim()], hints[tensor.dim() :]).detach()
    return fixed.requires_grad_(tensor.requires_grad)


def _decomposition(operator: Any, rank: int, transposed: bool) -> Callable[..., Any]:
    def decompose(input: Tensor, weight: Tensor, bias: Tensor | None, *given: Any) -> Any:
        if transposed:
            stride, padding, extra, groups, dilation, *names = settings = given
            described = stride, padding, None, dilation, groups, "zeros", *names, True, extra
        else:
            stride, padding, rule, *rest = described = given
            settings = stride, rule or padding, *rest
        if torch.onnx.is_in_onnx_export():  # Of a program that was exported before.
            return _subclasses.convolve(rank, input, weight, bias, settings, transposed)
        if TracingContext.try_get() is not None and not torch.compiler.is_exporting():
            with disable_proxy_modes_tracing():
                operands = [_first_call(each) for each in (input, weight, bias)]
                is_known = operands[0] is not None and operands[1] is not None
                is_torchs = is_known and ops._is_direct.default(*operands, *described)
            if is_torchs:
                return _subclasses.convolve(rank, input, weight, bias, settings, transposed)
        return operator._op_dk(DispatchKey.CompositeImplicitAutograd, input, weight, bias, *given)

    return decompose


for _transposed, _name in enumerate(("conv", "conv_transpose")):
    for _rank in (1, 2, 3):
        _operator = getattr(ops, f"{_name}{_rank}d").default
        _operator.py_impl(DispatchKey.CompositeImplicitAutograd)(
            _decomposition(_operator, _rank, bool(_transposed))
        )

# Where Dynamo runs a model's own code eagerly, torch's layers run so too. A graph for each of ours
# would only cost the host time. Within a frame that is compiled, this has no effect.
_frames: Any = torch._C._dynamo.eval_frame
_frames.set_code_exec_strategy(
    nn._Conv._conv_forward.__code__,
    _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP),
)
