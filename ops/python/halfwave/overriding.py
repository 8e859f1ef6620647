"""Sends the convolutions and transforms of code that is not edited to Halfwave."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
import torch.utils.checkpoint
from torch._higher_order_ops.wrap import tag_activation_checkpoint, wrap_activation_checkpoint
from torch.overrides import (
    TorchFunctionMode,
    _get_current_function_mode_stack,
    _pop_mode,
    _push_mode,
)

from halfwave import _stock
from halfwave._library import ops
from halfwave._tools.tracing import wants_torchs_own
from halfwave.functional import check_settings, warn_if_simulated

_COMPUTING = (*_stock.CONVOLUTION_NAMES, *_stock.OPERATION_NAMES)
_DESCRIBING = (
    *(
        "explain",
        "explain_choice",
        "fft_explain",
        "error_bound",
        "error_estimate",
        "repaired_share",
    ),
    *(f"{name}_error_bound" for name in _stock.OPERATION_NAMES[1:]),
)
_CHECKPOINTS = (tag_activation_checkpoint, wrap_activation_checkpoint)
_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)


def _places(name: str) -> tuple[Any, tuple[dict[str, int], bool]]:
    operator = getattr(ops, name).default
    names = [each.name for each in operator._schema.arguments]
    places = {
        each: names.index(each) for each in ("stride", "precision", "algorithm") if each in names
    }
    return operator, (places, name in _COMPUTING)


# Where each of our operators has its settings, and whether it computes with them.
_OURS = dict(map(_places, (*_COMPUTING, *_DESCRIBING)))
_for_backward: ContextVar["Override | None"] = ContextVar("for_backward", default=None)


class Override(TorchFunctionMode):
    """`reached` tells whether any call has taken its precision."""

    def __init__(self, precision: str, algorithm: str) -> None:
        super().__init__()
        self.precision = precision
        self.algorithm = algorithm
        self.reached = False
        self._has_warned = precision == "auto"

    def _note(self, operand: torch.Tensor) -> None:
        self.reached = True
        if not torch.compiler.is_compiling() and not self._has_warned:
            self._has_warned = warn_if_simulated(self.precision, operand.device)

    def settings_for(self, precision: str, algorithm: str, weight: Any = None) -> tuple[str, str]:
        """Those of one of Halfwave's own calls. `weight` is a convolution's."""
        if algorithm in ("direct", "toeplitz") or _stock.has_one_tap(weight):
            return precision, algorithm
        return (
            self.precision if precision == "auto" else precision,
            self.algorithm if algorithm == "auto" else algorithm,
        )

    def _with_settings(self, func: Any, args: list[Any]) -> list[Any]:
        places, computes = _OURS[func]
        given = {"algorithm": "auto"} | {name: args[place] for name, place in places.items()}
        weight = args[1] if "stride" in places else None
        precision, algorithm = self.settings_for(given["precision"], given["algorithm"], weight)
        if computes and given["precision"] == "auto" and precision == self.precision:
            self._note(args[0])
        args[places["precision"]] = precision
        if "algorithm" in places:
            args[places["algorithm"]] = algorithm
        return args

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_stock = func in _stock.CONVOLUTIONS or func in _stock.TRANSFORMS
        if is_stock and wants_torchs_own(None, self.precision):
            return func(*args, **kwargs)
        if func in _stock.CONVOLUTIONS:
            given = _stock.by_name(func, args, kwargs)
            if _stock.takes_settings(given) and not _stock.has_one_tap(given["weight"]):
                self._note(given["input"])
                return _stock.convolve(func, given, self.precision, self.algorithm)
        elif func in _stock.TRANSFORMS:
            self._note(_stock.by_name(func, args, kwargs)["input"])
            return _stock.transform(func, args, kwargs, self.precision)
        elif func in _OURS and not kwargs:
            return func(*self._with_settings(func, list(args)))
        elif func in _CHECKPOINTS and torch.compiler.is_dynamo_compiling():
            torch._dynamo.graph_break("override cannot reach into a checkpoint that is compiled")
        elif func in _BACKWARD:
            token = _for_backward.set(self)
            try:
                return func(*args, **kwargs)
            finally:
                _for_backward.reset(token)
        return func(*args, **kwargs)


def _restack(modes: Sequence[TorchFunctionMode]) -> None:
    while _get_current_function_mode_stack():
        _pop_mode()
    for mode in modes:
        _push_mode(mode)


@contextmanager
def in_force(scope: Override | None) -> Iterator[None]:
    """Puts `scope` in place of this thread's override. torch keeps its modes for each thread."""
    before = _get_current_function_mode_stack()
    others = [mode for mode in before if not isinstance(mode, Override)]
    _restack([*others, scope] if scope else others)
    try:
        yield
    finally:
        _restack(before)


def current() -> Override | None:
    modes = _get_current_function_mode_stack()
    return next((mode for mode in modes if isinstance(mode, Override)), None)


@functools.cache
def _follow_autograd() -> None:
    """torch turns a mode off for the backward pass, and a checkpoint recomputes without it."""
    autograd: Any = torch.autograd
    checkpoint: Any = torch.utils.checkpoint
    run_engine = autograd._engine_run_backward
    reentrant = checkpoint.CheckpointFunction.apply
    other = checkpoint._checkpoint_without_reentrant_generator

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        scope = _for_backward.get()
        return (in_force(scope)(run_engine) if scope else run_engine)(*args, **kwargs)

    def binding(start: Callable[..., Any]) -> Callable[..., Any]:
        return lambda function, *args, **kwargs: start(
            in_force(current())(function), *args, **kwargs
        )

    autograd._engine_run_backward = run_backward
    checkpoint.CheckpointFunction.apply = staticmethod(binding(reentrant))
    checkpoint._checkpoint_without_reentrant_generator = binding(other)


@contextmanager
def override(precision: str = "auto", algorithm: str = "auto") -> Iterator[Override]:
    """Within it, `F.conv*`, `nn.Conv*` and `torch.fft.*` go to Halfwave, with these settings.

    Halfwave's own calls take each setting that they leave at "auto". Convolutions of one tap stay
    torch's. It is local to its thread, and an inner one takes the place of an outer one.
    """
    check_settings(precision, algorithm)
    _follow_autograd()
    scope = Override(precision, algorithm)
    with in_force(scope):
        yield scope
