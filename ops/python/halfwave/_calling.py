"""Calls a convolution operator by the quickest way that is open.

`torch.ops` takes longer to convert eleven arguments than a GPU takes to launch a kernel. So a plain
eager call hands all but its tensors over as one string, which is made and checked only once.
Whatever watches or traces calls sees the public operator and its arguments.
"""

import functools
import marshal
from collections.abc import Callable
from typing import Any, cast

from torch import Tensor
from torch._C import _is_tracing
from torch.compiler import is_dynamo_compiling
from torch.fx import Proxy
from torch.overrides import has_torch_function_variadic

from halfwave import _arguments, _subclasses
from halfwave._library import ops
from halfwave._subclasses import ORDINARY
from halfwave._tools.tracing import wants_torchs_own

# The arguments after the bias, as the user gave them and in the public function's order.
Settings = tuple[Any, ...]

_NO_REFERENCES = 2  # The last version of marshal's format to depend on values alone.


def _operators(transposed: bool, rank: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    name = f"conv_transpose{rank}d" if transposed else f"conv{rank}d"
    return getattr(ops, name).default, getattr(ops, f"_{name}_from_text").default.op


_OPERATORS = {(kind, rank): _operators(kind, rank) for kind in (False, True) for rank in (1, 2, 3)}


@functools.lru_cache(maxsize=1024)
def _as_text(marshalled: bytes, transposed: bool) -> str:
    """In the form of ops/src/conv/settings_text.h. Raises unless they are plain integers and words.

    Marshalled settings can be hashed though they hold lists, and tell 1 from 1.0 and True.
    """
    given = marshal.loads(marshalled)
    if transposed:
        stride, padding, extra, groups, dilation, *names = _arguments.transposed_settings(*given)
        lists, names = [extra, stride, padding, dilation, [groups]], ["zeros", *names]
    else:
        stride, padding, rule, dilation, groups, *names = _arguments.settings(*given)
        lists = [stride, padding, dilation, [groups]]
        if rule is not None:
            names.append(rule)
    if not all(name.isascii() and name.isalnum() for name in names):
        raise ValueError(f"these are not words: {names}")
    return " ".join([*(",".join(map(str, each)) for each in lists), *names])


def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    settings: Settings,
    transposed: bool = False,
) -> Tensor:
    if (
        not (type(input) in ORDINARY and type(weight) in ORDINARY and type(bias) in ORDINARY)
        and settings[-2:] == ("auto", "auto")
        and any(_subclasses.defines_operators(each) for each in (input, weight, bias))
    ):
        return _subclasses.convolve(rank, input, weight, bias, settings, transposed)
    public, from_text = _OPERATORS[transposed, rank]
    if not (
        is_dynamo_compiling() or _is_tracing() or has_torch_function_variadic(input, weight, bias)
    ):
        try:
            text = _as_text(marshal.dumps(settings, _NO_REFERENCES), transposed)
        except (TypeError, ValueError):
            pass  # The public operator takes NumPy's integers too, and names what is wrong.
        else:
            try:
                return from_text(input, weight, bias, text)
            except RuntimeError:
                _arguments.tensors(input, weight, bias)  # One that is no tensor makes a TypeError.
                raise
    if wants_torchs_own(input, settings[-2]):
        return _subclasses.convolve(rank, input, weight, bias, settings, transposed)
    if isinstance(input, Proxy):
        # A pass that traces this graph again then comes through here, and is not passed by.
        arguments = rank, input, weight, bias, settings, transposed
        return cast(Tensor, input.tracer.create_proxy("call_function", convolve, arguments, {}))
    checked = _arguments.transposed_settings if transposed else _arguments.settings
    return public(*_arguments.tensors(input, weight, bias), *checked(*settings))
