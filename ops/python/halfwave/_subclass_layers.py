"""Converts a subclass of torch's layers, whose own `forward` calls `F.conv*`."""

import functools
from collections.abc import Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

from halfwave import _stock
from halfwave.nn import Converted


class _Redirection(TorchFunctionMode):
    def __init__(self, precision: str, algorithm: str) -> None:
        super().__init__()
        self.precision = precision
        self.algorithm = algorithm

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _stock.CONVOLUTIONS:
            given = _stock.by_name(func, args, kwargs or {})
            if _stock.takes_settings(given):
                return _stock.convolve(func, given, self.precision, self.algorithm)
        return func(*args, **(kwargs or {}))


class Redirected(Converted):
    """It comes before the subclass among a converted layer's bases."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        own: Any = super()
        with _Redirection(self.precision, self.algorithm):
            return own.forward(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """pickle could not find the class by its name."""
        own: Any = self
        return _blank, (self.stock_class(),), own.__getstate__()


@functools.cache
def redirected(subclass: type) -> type:
    return type(subclass.__name__, (Redirected, subclass), {})


def _blank(subclass: type) -> Any:
    return object.__new__(redirected(subclass))
