"""Intercepts the convolutions and transforms that a model makes, by a layer or by a function."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.parametrize import type_before_parametrizations
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from halfwave import _stock
from halfwave._library import ops
from halfwave.auditing.calls import Call, Convolution, Operation
from halfwave.conversion import CONVERTED, Chooser, convert_layer, is_convertible

_CONVOLUTIONS = {getattr(ops, name).default: name for name in _stock.CONVOLUTION_NAMES}
_OPERATIONS = {getattr(ops, name).default: name for name in _stock.OPERATION_NAMES}
_EXPORTED = (
    *_stock.CONVOLUTION_NAMES,
    "convolution",
    *(f"fft_{each}" for each in _stock.TRANSFORMS.values()),
)
_UNSERVED = ("stft", "istft", "conv_tbc", "convolution", "_convolution")
_SKIPPED = {
    **{getattr(torch.ops.aten, name): "it is exported; audit the original" for name in _EXPORTED},
    **{getattr(torch, name): f"Halfwave has no torch.{name}" for name in _UNSERVED},
    **{
        getattr(torch.ops.quantized, f"{name}{ending}"): "it is quantised"
        for name in _stock.CONVOLUTION_NAMES
        for ending in ("", "_relu")[: 1 if "transpose" in name else 2]
    },
    ops.stream_step: "a stream has no precision to choose; audit its long_conv",
}
_BELOW = tuple(
    getattr(torch.ops.aten, name)
    for name in (
        "convolution",
        "_convolution",
        "convolution_backward",
        "_fft_c2c",
        "_fft_r2c",
        "_fft_c2r",
    )
)


@dataclass
class _Frame:
    name: str
    module: torch.nn.Module
    calls: int = 0


def _kind(name: str, given: dict[str, Any]) -> str:
    if name != "_transform":
        return name
    return f"{'i' * given['inverse']}{'r' * given['real']}fft{'n' * (given['rank'] != 1)}"


def _call(name: str, convertible: bool, func: Any, given: dict[str, Any]) -> Call:
    settings = given.pop("precision", "auto"), given.pop("algorithm", "auto")
    if kind := _stock.CONVOLUTIONS.get(func) or _CONVOLUTIONS.get(func):
        if rule := given.pop("padding_rule", None):
            given["padding"] = rule
        operands, bias = (given.pop("input"), given.pop("weight")), given.pop("bias", None)
        return Convolution(name, kind, convertible, operands, given, settings, bias)
    kind = _stock.TRANSFORMS.get(func) or _kind(_OPERATIONS[func], given)
    names = ["input"] if "fft" in kind and kind != "fftconvolve" else list(given)[:2]
    tensors = tuple(given.pop(each) for each in names)
    device = tensors[0].device.type
    is_cast = device != "meta" and torch.is_autocast_enabled(device)
    autocast = torch.get_autocast_dtype(device) if is_cast else None
    return Operation(name, kind, False, tensors, given, settings, func, autocast)


def _obstacle(call: Call) -> str | None:
    input = call.operands[0]
    if not (input.is_floating_point() or input.is_complex()) or input.numel() == 0:
        return "its input holds no floating-point values"
    if torch._C._are_functorch_transforms_active():
        return "it is within a transform of torch.func"
    return "it writes to out" if call.arguments.get("out") is not None else None


class _Watcher(TorchDispatchMode):
    """Tells of the calls that no Python function shows, such as those of TorchScript."""

    supports_higher_order_operators = True

    def __init__(self, tell: Callable[[], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tell = tell

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "overloadpacket", None) in _BELOW:
            self._tell()
        return func(*args, **(kwargs or {}))


class Interceptor(TorchFunctionMode):
    """While active, hands each call of `model` to `compute`. It converts layers, and adds hooks."""

    def __init__(
        self,
        model: torch.nn.Module,
        compute: Callable[[Call], Tensor],
        choose: Chooser = lambda _name, _module: True,
    ) -> None:
        super().__init__()
        self.skipped: dict[str, str] = {}
        self._compute = compute
        self._choose = choose
        self._is_in_call = False
        self._frames = [_Frame("", model)]
        for name, module in model.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                self.skipped[name] = "TorchScript hides its calls"
                continue
            module.register_forward_pre_hook(partial(self._enter, name))
            module.register_forward_hook(self._leave, prepend=True, always_call=True)
            # Converted layers pass their padding mode to the convolution, where it can be seen.
            if type_before_parametrizations(module) in CONVERTED and is_convertible(module):
                convert_layer(module)

    @contextmanager
    def active(self) -> Iterator[None]:
        with torch.compiler.set_stance("force_eager"), _Watcher(self._note_hidden), self:
            yield

    def _note_hidden(self) -> None:
        if not self._is_in_call:
            self.skipped.setdefault(self._frames[-1].name, "TorchScript or C++ hides a call in it")

    def _enter(self, name: str, module: torch.nn.Module, _inputs: object) -> None:
        self._frames.append(_Frame(name, module))

    def _leave(self, *_: object) -> None:
        self._frames.pop()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        frame = self._frames[-1]
        if func in _stock.CONVOLUTIONS or func in _stock.TRANSFORMS:
            given = _stock.by_name(func, args, kwargs)
        elif func in _CONVOLUTIONS or func in _OPERATIONS:
            names = (each.name for each in func._schema.arguments)
            given = dict(zip(names, args, strict=False)) | kwargs
        else:
            if reason := _SKIPPED.get(getattr(func, "overloadpacket", func)):
                self.skipped[frame.name] = reason
            return func(*args, **kwargs)

        is_layer = is_convertible(frame.module) and (
            func in _stock.CONVOLUTIONS or func in _CONVOLUTIONS
        )
        name = frame.name if is_layer else f"{frame.name}#{frame.calls}"
        frame.calls += 1
        call = _call(name, is_layer, func, given)
        obstacle = (
            _obstacle(call) if self._choose(frame.name, frame.module) else "layers leaves it out"
        )
        if obstacle:
            self.skipped[name] = obstacle
        self._is_in_call = True
        try:
            return func(*args, **kwargs) if obstacle else self._compute(call)
        finally:
            self._is_in_call = False
