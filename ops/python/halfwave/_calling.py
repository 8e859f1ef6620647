"""Calls a convolution operator by the quickest way that is open.

`torch.ops` takes longer to convert eleven arguments than a GPU takes to launch a kernel. So a plain
eager call hands all but its tensors over as one string, which is made and checked only once.
Whatever watches or traces calls sees the public operator and its arguments.
"""

import functools
import marshal
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_variadic

from halfwave import _arguments
from halfwave._library import ops

# Stride, padding, dilation, groups, padding_mode, precision and algorithm, as the user gave them.
Settings = tuple[Any, ...]

_PUBLIC: dict[int, Callable[..., Tensor]] = {
    rank: getattr(ops, f"conv{rank}d").default for rank in (1, 2, 3)
}
_FROM_TEXT: dict[int, Callable[..., Tensor]] = {
    rank: getattr(ops, f"_conv{rank}d_from_text").default.op for rank in (1, 2, 3)
}
_NO_REFERENCES = 2  # The last version of marshal's format to depend on values alone.


@functools.lru_cache(maxsize=1024)
def _as_text(marshalled: bytes) -> str:
    """In the form of ops/src/settings_text.h. Raises unless they are plain integers and words.

    Marshalled settings can be hashed though they hold lists, and tell 1 from 1.0 and True.
    """
    stride, padding, rule, dilation, groups, *names = _arguments.settings(
        *marshal.loads(marshalled)
    )
    if rule is not None:
        names.append(rule)
    if not all(name.isascii() and name.isalnum() for name in names):
        raise ValueError(f"these are not words: {names}")
    lists = (",".join(map(str, each)) for each in (stride, padding, dilation, [groups]))
    return " ".join([*lists, *names])


def convolve(
    rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, settings: Settings
) -> Tensor:
    if not (is_dynamo_compiling() or has_torch_function_variadic(input, weight, bias)):
        try:
            text = _as_text(marshal.dumps(settings, _NO_REFERENCES))
        except (TypeError, ValueError):
            pass  # The public operator takes NumPy's integers too, and names what is wrong.
        else:
            try:
                return _FROM_TEXT[rank](input, weight, bias, text)
            except RuntimeError:
                _arguments.tensors(input, weight, bias)  # One that is no tensor makes a TypeError.
                raise
    return _PUBLIC[rank](*_arguments.convolution(input, weight, bias, *settings))
